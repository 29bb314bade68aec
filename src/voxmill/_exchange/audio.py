"""The audio behind a store's rows, for exports that name or hold it.

Stored features are never paired with other audio than they were made from.
"""

import logging
import re
from collections.abc import Iterator
from contextlib import closing
from functools import cache
from typing import NamedTuple

import numpy as np

from voxmill._audio.clips import Clip, ClipReader
from voxmill._audio.streams import wav_bytes
from voxmill._base.arrays import Array
from voxmill._base.errors import DataError, UsageError, plural
from voxmill._exchange.writing import Export, file_stem
from voxmill._features.evaluator import Utterance
from voxmill._recipes.recipe import evaluator_of

_NOT_A_PATH = re.compile(r"[\x00-\x1f]|[\s|\]]$|:[0-9]+$")  # in Kaldi's tables


def require_audio_files(export: Export) -> None:
    if why := export.audio.why_missing():
        raise UsageError(
            f"A manifest names audio files, but {why}. Prepare the store again from such files."
        )


def unchanged_clips(
    export: Export, positions: Array | None = None
) -> Iterator[tuple[int, Clip, ClipReader]]:
    """Yield each row's position, its clip and a reader that holds it, reading each recording once.

    Once a clip is found to have changed, the rest are only checked, and DataError names them all.
    """
    ids = export.store.ids
    changed: dict[int, Clip] = {}
    with closing(export.audio.open(positions)) as clips:
        for position, clip, reader in clips:
            try:
                if export.audio.has_changed(position, clip, reader):
                    changed[position] = clip
            except DataError as error:
                raise DataError(
                    f"Cannot compare the audio of {ids[position]!r} with the store: "
                    f"{str(error).rstrip('.')}. Then run `voxmill prepare` again."
                ) from None
            if not changed:
                yield position, clip, reader
    if changed:
        first, *rest = sorted(changed)
        listed = ", ".join(repr(ids[position]) for position in rest[:5])
        if len(rest) > 5:
            listed += ", ..."
        more = f", as has that of {plural(len(rest), 'other')} ({listed})" if rest else ""
        raise DataError(
            f"The audio of {ids[first]!r} in {changed[first].name} has changed since the store "
            f"was made{more}. Run `voxmill prepare` again and export the result, or restore it."
        )


def decode_clip(reader: ClipReader, clip: Clip, utterance: str) -> tuple[Array, int]:
    try:
        return reader.decode(clip)
    except DataError as error:
        raise DataError(f"Cannot export the audio of {utterance!r}: {error}.") from None


def write_wave(export: Export, utterance: str, wave: bytes) -> str:
    """Write a clip into the export, and return the path that it will have."""
    name = f"wavs/{file_stem(utterance)}.wav"
    export.write_new(name, wave, utterance)
    return export.final_path(name)


class Recording(NamedTuple):
    """A mono file at the recipe's rate, and the sample where a row starts in it."""

    path: str
    samples: int
    start: int = 0
    is_flac: bool = False


def recordings_of(
    export: Export, *, in_16_bits: bool = False, whole_files: bool = False
) -> list[Recording] | None:
    """Return for each row a file with the very samples that its features were made from.

    That is the corpus's own file where it will do, and otherwise one written into the export.
    With `whole_files`, a row is never a segment of its file. Returns None if the audio is gone.
    """
    store = export.store
    if why := export.audio.why_missing():
        logging.getLogger("voxmill").warning(f"The export has no audio, since {why}.")
        return None
    audio = export.settings.audio
    only_resamples = audio.description().keys() == {"rate"}
    lengths = export.column("samples")
    read_header = cache(_read_header)

    def in_corpus(clip: Clip, length: int) -> Recording | None:
        plain = Clip(clip.file) if whole_files else Clip(clip.file, start=clip.start, end=clip.end)
        if not only_resamples or clip != plain:
            return None
        whole = read_header((export.audio.root / str(clip.file)).as_posix(), audio.rate)
        if whole is None:
            return None
        start = round((clip.start or 0) * audio.rate)
        spare = whole.samples - start - length
        fits = spare == 0 or (spare > 0 and clip.end is not None)
        return whole._replace(start=start) if fits else None

    def written(utterance: str, clip: Clip, reader: ClipReader, length: int) -> Recording:
        decoded = decode_clip(reader, clip, utterance)
        samples = Utterance(evaluator_of(store.recipe), audio=decoded).samples
        if len(samples) != length:
            raise DataError(
                f"The audio of {utterance!r} decodes to {len(samples):,} samples here, and to "
                f"{length:,} where the store was made. Prepare it into a new store."
            )
        if in_16_bits:
            samples = np.clip(np.round(samples * 32768), -32768, 32767) / 32768
        return Recording(write_wave(export, utterance, wav_bytes(samples, audio.rate)), length)

    recordings = {
        at: in_corpus(clip, lengths[at]) or written(store.ids[at], clip, reader, lengths[at])
        for at, clip, reader in unchanged_clips(export)
    }
    return [recordings[position] for position in range(len(store))]


def _read_header(path: str, rate: int) -> Recording | None:
    """Describe a file, if it is one that every toolkit reads: 16-bit mono WAV or FLAC."""
    import soundfile

    try:
        info = soundfile.info(path)
    except (soundfile.LibsndfileError, UnicodeError):
        return None
    usual = (info.subtype, info.channels, info.samplerate) == ("PCM_16", 1, rate)
    if not usual or info.format not in ("WAV", "FLAC") or _NOT_A_PATH.search(path):
        return None
    return Recording(path, info.frames, is_flac=info.format == "FLAC")
