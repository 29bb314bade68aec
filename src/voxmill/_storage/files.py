# mypy: implicit-reexport=True
# ruff: noqa: I001, E501, RUF100
# fmt: off
from voxmill._storage.writing import FILLING_LOCK  # noqa: F401  # MOVED
from voxmill._storage.writing import TEMPORARY_NAMES  # noqa: F401  # MOVED
from voxmill._storage.writing import is_vacant  # noqa: F401  # MOVED
from voxmill._storage.writing import remove_leftovers  # noqa: F401  # MOVED
from voxmill._storage.writing import sync  # noqa: F401  # MOVED
from voxmill._storage.writing import temporary_path  # noqa: F401  # MOVED
from voxmill._storage.writing import write_atomically  # noqa: F401  # MOVED
from voxmill._storage.folders import list_files  # noqa: F401  # MOVED
from voxmill._storage.folders import list_names  # noqa: F401  # MOVED
from voxmill._storage.folders import sizes_of  # noqa: F401  # MOVED
from voxmill._storage.folders import walk_files  # noqa: F401  # MOVED
from voxmill._storage.reading import in_parallel  # noqa: F401  # MOVED
