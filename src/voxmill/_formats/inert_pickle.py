# mypy: implicit-reexport=True
# ruff: noqa: I001, E501, RUF100
# fmt: off
from voxmill._formats.torch_files import Global  # noqa: F401  # MOVED
from voxmill._formats.torch_files import Call  # noqa: F401  # MOVED
from voxmill._formats.torch_files import Instance  # noqa: F401  # MOVED
from voxmill._formats.torch_files import read_pickle  # noqa: F401  # MOVED
