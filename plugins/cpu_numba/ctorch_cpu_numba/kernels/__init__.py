"""The kernels, a module per family. Each plans a call once per layout, then only launches."""
