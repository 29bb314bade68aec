# mypy: implicit-reexport=True
# ruff: noqa: I001, E501, RUF100
# fmt: off
from voxmill._storage.reading import why_unreadable as obstacle  # noqa: F401  # MOVED
from voxmill._storage.folders import may_hold_data  # noqa: F401  # MOVED
