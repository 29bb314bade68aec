"""For toolkits that keep audio beside features: a file with just what each row was made from."""

import logging
import re
from functools import cache
from pathlib import Path
from typing import NamedTuple

import numpy as np

from voxmill._audio.clips import Clip, clips_of
from voxmill._base.errors import DataError
from voxmill._exchange.audio import decoded, missing_audio, write_wave
from voxmill._exchange.changed_audio import corpus_root, require_unchanged
from voxmill._features.evaluator import Utterance
from voxmill._features.spectrogram import SpectrogramFeature
from voxmill._recipes.recipe import evaluator_of, settings_of
from voxmill._store.store import Store

_NOT_A_PATH = re.compile(r"[\x00-\x1f]|[\s|\]]$|:[0-9]+$")  # in Kaldi's tables


class Source(NamedTuple):
    """A mono file at the recipe's rate, and the sample where a row starts in it."""

    path: str
    samples: int
    start: int = 0
    is_flac: bool = False


def main_feature(store: Store) -> str | None:
    """Name the first spectrogram, which is what other toolkits call the features."""
    features = evaluator_of(store.recipe).computable
    return next((n for n, each in features.items() if isinstance(each, SpectrogramFeature)), None)


def exported_features(store: Store) -> list[str]:
    """Name what a row has: those made on the fly too, but not the audio that only serves them."""
    hidden = settings_of(store.recipe).hidden
    return [name for name in evaluator_of(store.recipe).computable if name not in hidden]


def sources_of(
    store: Store, folder: Path, *, in_16_bits: bool = False, whole_files: bool = False
) -> list[Source] | None:
    """Name the corpus's own file where it will do, and otherwise write one into the export."""
    if why := missing_audio(store):
        logging.getLogger("voxmill").warning(f"The export has no audio, since {why}.")
        return None
    require_unchanged(store)
    audio, root, ids = settings_of(store.recipe).audio, corpus_root(store), store.ids
    unchanged = audio.description().keys() == {"rate"}
    lengths, header = store.table["samples"].to_pylist(), cache(_header)
    sources: dict[int, Source] = {}
    for row, clip in enumerate(clips_of(store.table) if unchanged else ()):
        span = Clip(clip.file, start=clip.start, end=clip.end)
        if clip != (Clip(clip.file) if whole_files else span):
            continue
        if whole := header((root / str(clip.file)).as_posix(), audio.rate):
            start = round((clip.start or 0) * audio.rate)
            spare = whole.samples - start - lengths[row]
            if spare == 0 or (spare > 0 and clip.end is not None):
                sources[row] = whole._replace(start=start)
    evaluator = evaluator_of(store.recipe)
    for row, given, rate in decoded(store, np.delete(np.arange(len(store)), list(sources))):
        samples = Utterance(evaluator, audio=(given, rate)).samples
        if len(samples) != lengths[row]:
            raise DataError(
                f"The audio of {ids[row]!r} decodes to {len(samples):,} samples here, and to "
                f"{lengths[row]:,} where the store was made. Prepare it into a new store."
            )
        if in_16_bits:
            samples = np.clip(np.round(samples * 32768), -32768, 32767) / 32768
        sources[row] = Source(write_wave(folder, ids[row], samples, audio.rate), len(samples))
    return [sources[row] for row in range(len(store))]


def _header(path: str, rate: int) -> Source | None:
    import soundfile

    try:
        info = soundfile.info(path)
    except (soundfile.LibsndfileError, UnicodeError):
        return None
    usual = (info.subtype, info.channels, info.samplerate) == ("PCM_16", 1, rate)
    if not usual or info.format not in ("WAV", "FLAC") or _NOT_A_PATH.search(path):
        return None
    return Source(path, info.frames, is_flac=info.format == "FLAC")
