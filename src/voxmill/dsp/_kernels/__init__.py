"""Numba kernels. They trust their arguments, release the GIL and are cached on disk."""
