"""Turns staged Python functions into cached machine code, and runs it on the thread pool."""
