# mypy: implicit-reexport=True
# ruff: noqa: I001, E501, RUF100
# fmt: off
from voxmill._base.running import STOP_SIGNALS  # noqa: F401  # MOVED
from voxmill._base.running import interrupted  # noqa: F401  # MOVED
from voxmill._base.running import as_process  # noqa: F401  # MOVED
from voxmill._base.running import run_command  # noqa: F401  # MOVED
from voxmill._base.running import describe_death  # noqa: F401  # MOVED
