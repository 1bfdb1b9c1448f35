"""The runtime of compiled kernels: the thread pool, the launcher and their memory."""
