"""The serving process: the only part of the proxy that owns sockets.

A request passes `access`, is placed in a session by `sessions` and on an arm by `enrolment`, goes
out through `upstream` and comes back through `relay`. `turns` ties these together.
"""
