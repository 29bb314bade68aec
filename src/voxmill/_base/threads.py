# mypy: implicit-reexport=True
# ruff: noqa: I001, E501, RUF100
# fmt: off
from voxmill._base.running import thread_count  # noqa: F401  # MOVED
from voxmill._base.running import run_in_order  # noqa: F401  # MOVED
