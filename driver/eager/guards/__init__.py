"""Guards: the conditions under which a trace of a Python function is still true.

`watcher` sees which code runs during the trace, `bytecode` says what that code can read, `reach`
finds those values, and `conditions` writes the function that checks them at each later call.
"""
