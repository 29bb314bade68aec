"""What the exports of clips share: a WAV file for each row, and lists with `|` between fields.

Their trainers compute features themselves, so a store of any recipe with audio will do.
"""

import json
import re
from collections.abc import Iterable, Iterator, Sequence

import numpy as np

from voxmill._audio.streams import wav_bytes
from voxmill._base.arrays import Array
from voxmill._base.errors import DataError, UsageError, plural
from voxmill._base.split_names import purposes_of
from voxmill._exchange.writing import (
    Export,
    Lists,
    file_stem,
    some_ids,
    to_16_bits,
    warn,
    wave_name,
)
from voxmill._recipes.recipe import evaluator_of
from voxmill._store.store import view_of
from voxmill._text.detection import looks_english, spread
from voxmill._text.language_codes import LANGUAGE, UNDETERMINED, language_code
from voxmill.dsp._resample import resample

_BREAKS = re.compile(r"[\x00-\x1f\x7f-\x9f\u2028\u2029]+")
_AUDIBLY_CLIPPED = 1.01  # a peak 0.1 dB over full scale

Clips = Iterable[tuple[int, Array]]  # each row's position and samples, in any order


def write_waves(
    export: Export, names: Sequence[str] | None = None, *, rate: int | None = None, margin: int = 0
) -> None:
    """Write each row as the recipe heard it, in 16 bits, into `wavs/` or else under `names`.

    A clip loses `margin` samples at each end, and is then resampled to any other `rate`.
    """
    ids, own_rate = list(export.store.ids), export.settings.audio.rate
    rate = rate or own_rate
    clips = (
        (at, resample(heard[margin : len(heard) - margin], own_rate, rate))
        for at, heard in _heard_clips(export)
    )
    for at, wave in as_waves(export, clips, rate):
        export.write_new(names[at] if names else wave_name(ids[at]), wave, ids[at])
        export.progress.advance()


def as_waves(export: Export, clips: Clips, rate: int) -> Iterator[tuple[int, bytes]]:
    """Yield each clip as a 16-bit WAV file. After the last, warn of those that were clipped."""
    clipped = []
    for at, samples in clips:
        if np.abs(samples).max(initial=0) > _AUDIBLY_CLIPPED:
            clipped.append(export.store.ids[at])
        yield at, wav_bytes(to_16_bits(samples), rate)
    if clipped:
        warn(
            f"Peaks beyond full scale were clipped in {plural(len(clipped), 'utterance')} "
            f"({some_ids(clipped)}). To keep them, prepare the store with a lower audio.loudness "
            "or audio.gain."
        )


def decoded_clips(export: Export) -> Clips:
    """Yield the clips from the corpus's files, decoding each recording once."""
    ids, lengths = list(export.store.ids), export.column("samples")
    for at, clip, reader in export.unchanged_clips():
        yield at, export.heard(ids[at], clip, reader, lengths[at])


def stored_clips(export: Export) -> Clips | None:
    """Return the clips that the store holds, if it does, as for features made on the fly."""
    waveform = evaluator_of(export.store.recipe).waveform
    return enumerate(row[waveform] for row in export.store) if waveform else None


def _heard_clips(export: Export) -> Clips:
    why = export.audio.why_missing()
    if not why:
        return decoded_clips(export)
    if all(clip.file and not clip.command for clip in export.audio.clips()):
        raise DataError(
            f"The clips cannot be exported, since {why}. Restore it, or run `voxmill prepare` on "
            "the corpus where it now is."
        )
    if clips := stored_clips(export):
        return clips
    raise UsageError(
        f"The clips cannot be exported, since {why}. Prepare the store with "
        "features.audio.kind=audio, so that it holds them."
    )


def keep_transcribed(export: Export, tool: str, *, holds_bars: bool = True) -> None:
    """Keep the rows that a voice can be trained on: those with audio and text."""
    export.require_durations(tool)
    texts = map(one_line if holds_bars else without_bars, export.column("text"))
    why = f"has no text, which {tool} needs. Add texts to the corpus, or with --join"
    export.leave_out([not text for text in texts], why)


def split_lists(export: Export, train: str, valid: str, other: str, *, hold_out: bool) -> Lists:
    """Name the lists to train and validate on, and one like `other` for each remaining split."""
    purposes = purposes_of(export.column("split"))
    others = {
        other.format(file_stem(split)): export.store.filter(split=split)
        for split, purpose in purposes.items()
        if split and purpose not in ("train", "valid")
    }
    return export.trainers_lists(others, train, valid, hold_out=hold_out)


def write_speakers(export: Export) -> None:
    """Write the name behind each speaker's number in the lists, which is the store's."""
    numbers = dict(zip(export.column("speaker"), export.column("speaker_id"), strict=True))
    listing = json.dumps(numbers, ensure_ascii=False, indent=2) + "\n"
    (export.folder / "speakers.json").write_bytes(listing.encode())


def one_line(text: str | None) -> str:
    """Return a text with a space for each run of line ends, tabs and other control characters."""
    return _BREAKS.sub(" ", text or "").strip()


def without_bars(text: str | None) -> str:
    """Return a text as a field for a reader that splits at every `|`, and knows no quoting."""
    return " ".join(filter(None, map(one_line, (text or "").split("|"))))


def csv_line(*fields: str) -> str:
    """Return a line for `csv.reader(file, delimiter="|")`.

    Unlike `csv.writer`, this leaves a quote within a field alone. The reader takes that as it is,
    and so do the readers that only split.
    """
    quoted = (
        '"' + field.replace('"', '""') + '"' if re.search(r'^"|[|\r\n]', field) else field
        for field in fields
    )
    return "|".join(quoted) + "\n"


def optional_column(export: Export, name: str) -> list[str | None]:
    has_it = name in view_of(export.store).snapshot.column_names
    return export.column(name) if has_it else [None] * len(export.store)


def languages_of(export: Export) -> list[str | None]:
    """Return the code of each row's language: its own, the recipe's, or English by its words."""
    usual = _known(export.settings.text.text_language)
    cells = optional_column(export, LANGUAGE)
    codes = {cell: _known(cell) for cell in set(cells)}
    if usual is None and None in codes.values():
        texts = export.column("text")
        unnamed = [text for text, cell in zip(texts, cells, strict=True) if not codes[cell]]
        if looks_english([unnamed[at] for at in spread(len(unnamed))]):
            usual = "en"
    return [_variety(codes[cell], usual) for cell in cells]


def _known(language: str | None) -> str | None:
    code = language_code(str(language or UNDETERMINED))
    return None if code == UNDETERMINED else code


def _variety(own: str | None, usual: str | None) -> str | None:
    """A row's "pt" is the recipe's "pt-BR"."""
    return usual if own is None or (usual or "").startswith(f"{own}-") else own
