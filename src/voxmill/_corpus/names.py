# ruff: noqa
# fmt: off
# mypy: implicit-reexport
from voxmill._corpus.locate import split_of  # noqa: F401  # MOVED
