# mypy: implicit-reexport=True
# ruff: noqa: I001, E501, RUF100
# fmt: off
from voxmill._base.arrays import digest  # noqa: F401  # MOVED
from voxmill._base.arrays import fingerprint  # noqa: F401  # MOVED
from voxmill._base.arrays import hash64  # noqa: F401  # MOVED
from voxmill._base.arrays import random_bits  # noqa: F401  # MOVED
from voxmill._storage.reading import digest_file  # noqa: F401  # MOVED
