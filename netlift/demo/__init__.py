"""The demo: simulated users talk to simulated models through the real proxy.

`models` and `users` hold the simulation and do no I/O. `traffic` plays it over HTTP, and `truth`
works out its exact expected result, against which the report can be read.
"""
