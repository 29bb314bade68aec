"""Signal processing: arrays in, arrays out.

Each module here checks its arguments and plans the work in NumPy. The computing is in `_kernels`,
which is imported on first use, so that reading a recipe or a store never loads Numba.
"""

from voxmill.dsp._pyin import pyin

__all__ = ["pyin"]
