# mypy: implicit-reexport=True
# ruff: noqa: I001, E501, RUF100
# fmt: off
from voxmill._base.errors import MissingExtraError  # noqa: F401  # MOVED
from voxmill._base.errors import missing_extra  # noqa: F401  # MOVED
from voxmill._base.errors import require  # noqa: F401  # MOVED
