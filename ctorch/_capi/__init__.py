"""The C library: `include/ctorch.h` declares it, and `build` compiles it.

A C call goes through `runtime.c` and cffi to the function of the same name in one of the modules
that `connection` lists.
"""
