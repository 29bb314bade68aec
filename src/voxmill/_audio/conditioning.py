# mypy: implicit-reexport=True
# ruff: noqa: I001, E501, RUF100
# fmt: off
from voxmill._audio.decoding import Waveform  # noqa: F401  # MOVED
from voxmill._audio.decoding import AudioSettings  # noqa: F401  # MOVED
from voxmill._audio.decoding import condition  # noqa: F401  # MOVED
