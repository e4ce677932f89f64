"""`debug()` and the pauses at which a debugger takes over."""
