# ruff: noqa
# fmt: off
# mypy: implicit-reexport
from voxmill._corpus.columns import seconds_of  # noqa: F401  # MOVED
