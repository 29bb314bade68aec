# mypy: implicit-reexport=True
# ruff: noqa: I001, E501, RUF100
# fmt: off
from voxmill._storage.downloads import cache_folder  # noqa: F401  # MOVED
from voxmill._storage.downloads import local_copy  # noqa: F401  # MOVED
