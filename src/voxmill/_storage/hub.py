# mypy: implicit-reexport=True
# ruff: noqa: I001, E501, RUF100
# fmt: off
from voxmill._storage.downloads import PIECE_FILES  # noqa: F401  # MOVED
from voxmill._storage.downloads import TOKENISER_FILES  # noqa: F401  # MOVED
from voxmill._storage.downloads import is_hub_name  # noqa: F401  # MOVED
from voxmill._storage.downloads import model_file  # noqa: F401  # MOVED
from voxmill._storage.downloads import read_file_or_model  # noqa: F401  # MOVED
