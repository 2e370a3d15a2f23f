"""The serving process: the only part of the proxy that owns sockets.

A request passes `access`. `turns` finds its session and its arm, and `attempt` has it relayed and
logs what came of that.
"""
