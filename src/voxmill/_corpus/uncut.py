"""Noticing long recordings with whole scripts, before they are prepared as if they were clips."""

import logging

import numpy as np
import pyarrow.compute as pc

from voxmill._audio.clips import clips_of
from voxmill._base.errors import printable
from voxmill._base.progress import format_duration
from voxmill._corpus.corpus import Corpus
from voxmill._corpus.headers import read_headers

_LONG_TEXT = 400  # bytes
_LONG, _VERY_LONG = 45, 180  # seconds. Among clips, only the second is remarked on


def warn_of_uncut_recordings(corpus: Corpus) -> None:
    """Look at the header of the one file that has the longest text."""
    table = corpus.table
    sizes = pc.binary_length(table["text"]).fill_null(0).to_numpy()
    if sizes.max(initial=0) < _LONG_TEXT:
        return
    [clip] = clips_of(table.slice(int(np.argmax(sizes)), 1))
    if not clip.file or clip.start is not None or clip.offset is not None:
        return
    is_usual = 2 * sizes[2 * sizes >= sizes.max()].sum() > sizes.sum()
    header = read_headers(corpus.root, [clip]).get(clip)
    if header and header.seconds > (_LONG if is_usual else _VERY_LONG):
        logging.getLogger("voxmill").warning(
            f"{printable(clip.file)} lasts {format_duration(header.seconds)} and has one text, but "
            "models train on clips of some seconds. Cut such recordings by their scripts first, "
            "with `voxmill segment RECORDINGS clips/`, and then prepare clips/."
        )
