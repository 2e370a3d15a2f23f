"""The log.

The request path waits only for `directory`: assignments, and the links that find a session again.
Turns go through `writer`, behind the reply. Everything else opens a `Log` and reads it.
"""
