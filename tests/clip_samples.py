"""Short clips that differ, and reading back what a corpus or a store has of them."""

import io

import numpy as np
import soundfile

import voxmill
from support import voice
from voxmill._audio.clips import ClipReader, clips_of
from voxmill._corpus import read_corpus

RATE = 16000
CLIPS = [np.round(voice(n, 4000 + 160 * n, RATE) * 32768).astype("f4") / 32768 for n in range(24)]


def encoded(samples, kind="FLAC"):
    soundfile.write(file := io.BytesIO(), samples, RATE, format=kind)
    return file.getvalue()


def cell(number, name=None):
    return {"bytes": encoded(CLIPS[number]), "path": name}


def heard(corpus, **options):
    """Return each row's number among CLIPS, or else why it cannot be used."""
    found = read_corpus(corpus, **options)
    outcomes, reader = found.problems(needs_text=False), ClipReader(found.root)
    for row, clip in enumerate(clips_of(found.table)):
        try:
            if row not in outcomes:
                samples, rate = reader.decode(clip)
                outcomes[row] = [np.array_equal(samples, each) for each in CLIPS].index(True)
                assert rate == RATE
        except voxmill.DataError as error:
            outcomes[row] = str(error)
    reader.close()
    return [outcomes[row] for row in sorted(outcomes)]


def listed(corpus, *columns, **options):
    table = read_corpus(corpus, **options).table
    return list(zip(*(table[name].to_pylist() for name in columns), strict=True))


def prepare(corpus, store, **options):
    return voxmill.prepare(corpus, store, "kaldi-fbank", progress=False, jobs=1, **options)


def lengths_by_id(store):
    return {row["id"]: row["samples"] for row in store}
