"""Memory, streams, compiling and launching: all that goes through CuPy."""
