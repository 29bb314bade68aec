# ruff: noqa
# fmt: off
# mypy: implicit-reexport
from voxmill._corpus.locate import composed  # MOVED
