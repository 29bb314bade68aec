"""Moved."""

# ruff: noqa
from voxmill._text.deepspeech import LabelEncoder as LabelFrontEnd  # MOVED
from voxmill._text.deepspeech import UnknownLabelError  # MOVED
from voxmill._text.deepspeech import cut_into_pairs  # MOVED
from voxmill._text.deepspeech import label_map_bytes  # MOVED
from voxmill._text.deepspeech import read_label_map  # MOVED
from voxmill._text.deepspeech import with_pairs  # MOVED
