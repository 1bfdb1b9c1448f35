"""What runs compiled kernels: the thread pool, the launcher and their memory."""
