# mypy: implicit-reexport=True
# ruff: noqa: I001, E501, RUF100
# fmt: off
from voxmill._base.running import Progress  # noqa: F401  # MOVED
from voxmill._base.running import format_duration  # noqa: F401  # MOVED
from voxmill._base.running import show_progress  # noqa: F401  # MOVED
