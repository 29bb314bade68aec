# mypy: implicit-reexport=True
# ruff: noqa: I001, E501, RUF100
# fmt: off
from voxmill._audio.clips import clip_paths  # noqa: F401  # MOVED
from voxmill._storage.paths import real_root  # noqa: F401  # MOVED
from voxmill._storage.paths import whole_path  # noqa: F401  # MOVED
