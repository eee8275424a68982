"""Kernels that numba compiles once, and that later processes run without importing numba."""
