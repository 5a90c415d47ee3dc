"""The `opencl` and `cuda` backends: one set of kernels in C, and a thin `Driver` for each."""
