# mypy: implicit-reexport=True
# ruff: noqa: I001, E501, RUF100
# fmt: off
from voxmill._storage.reading import list_files  # noqa: F401  # MOVED
from voxmill._storage.reading import list_names  # noqa: F401  # MOVED
from voxmill._storage.reading import sizes_of  # noqa: F401  # MOVED
from voxmill._storage.reading import Listing  # noqa: F401  # MOVED
from voxmill._storage.reading import FolderCache  # noqa: F401  # MOVED
from voxmill._storage.reading import walk_files  # noqa: F401  # MOVED
from voxmill._storage.reading import may_hold_data  # noqa: F401  # MOVED
