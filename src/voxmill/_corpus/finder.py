# ruff: noqa
# fmt: off
# mypy: implicit-reexport
from voxmill._corpus.locate import find_root  # noqa: F401  # MOVED
