# mypy: implicit-reexport=True
# ruff: noqa: I001, E501, RUF100
# fmt: off
from voxmill._storage.reading import File  # noqa: F401  # MOVED
from voxmill._storage.reading import read_named  # noqa: F401  # MOVED
from voxmill._storage.reading import read_or_map  # noqa: F401  # MOVED
from voxmill._storage.reading import look_up  # noqa: F401  # MOVED
from voxmill._storage.reading import missing_file as missing  # noqa: F401  # MOVED
