"""numba decorators, their on-disk cache, and SIMD intrinsics."""
