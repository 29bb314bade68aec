# mypy: implicit-reexport=True
# ruff: noqa: I001, E501, RUF100
# fmt: off
from voxmill._base.strings import normal_form  # noqa: F401  # MOVED
from voxmill._base.strings import tidy_text as tidy  # noqa: F401  # MOVED
