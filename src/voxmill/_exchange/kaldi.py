"""Writing a Kaldi data folder, with each feature as a binary archive and its index."""

import re
import shlex
import struct
from collections.abc import Iterable, Sequence
from contextlib import ExitStack
from pathlib import Path

import numpy as np

from voxmill._base.arrays import Array
from voxmill._base.errors import UsageError
from voxmill._exchange.writing import Export, Recording, escape, file_stem, recordings_of

_RESERVED = re.compile(r"(?<=(?<![A-Za-z0-9])#)0(?![A-Za-z0-9])|(?<=<)/?s(?=>)")  # #0, <s> and </s>
_NOT_IN_KEY = re.compile(rf"[\s\x00-\x1f\x7f-\x9f%]|{_RESERVED.pattern}")
_UP_TO_HASH = re.compile('[!"#]')


def write(export: Export) -> str:
    export.require_durations("Kaldi")
    folder = export.folder
    if "\n" in str(folder.absolute()):
        raise UsageError("Kaldi's tables cannot hold a path with a line end. Choose another.")
    recordings = recordings_of(export, in_16_bits=True)
    ids = [escape(name, _NOT_IN_KEY) for name in export.store.ids]
    speakers = ids  # Kaldi's way of saying that they are not known
    if export.names_speakers:
        speakers = [escape(name, _NOT_IN_KEY) for name in export.column("speaker")]
    keys, speakers = _sorting_by_speaker(ids, speakers)
    order = sorted(range(len(keys)), key=keys.__getitem__)  # code points sort as UTF-8 bytes do
    _write_features(export, keys, order)
    utterances: dict[str, list[str]] = {}
    for row in order:
        utterances.setdefault(speakers[row], []).append(keys[row])
    _write_table(folder / "spk2utt", utterances, map(" ".join, utterances.values()))
    _write_table(folder / "utt2spk", keys, speakers)
    columns = {"text": "text", "utt2split": "split", "utt2dur": "seconds"}
    for name, column in columns.items():
        values = export.column(column)
        if any(value is not None for value in values):
            absent = "train" if column == "split" else ""
            values = [absent if value is None else value for value in values]
            _write_table(folder / name, keys, (" ".join(str(value).split()) for value in values))
    if recordings:
        _write_audio(export, keys, recordings)
    renamed = "" if keys == ids else " Each id starts with its speaker, as Kaldi's order needs."
    return f"It is a Kaldi data folder, whose tables hold its absolute path.{renamed}"


def _sorting_by_speaker(keys: list[str], speakers: list[str]) -> tuple[list[str], list[str]]:
    """Return keys and speakers that sort alike, as Kaldi's validate_data_dir.sh demands."""
    ordered = [speaker for _, speaker in sorted(zip(keys, speakers, strict=True))]
    if ordered == sorted(ordered):
        return keys, speakers
    # One name may be the start of another, so the mark must sort before all of their characters.
    speakers = [escape(speaker, _UP_TO_HASH) for speaker in speakers]
    mark = "-" if min("".join(set(speakers))) > "-" else "#"
    pairs = zip(speakers, keys, strict=True)
    return [escape(mark.join(pair), _RESERVED) for pair in pairs], speakers


def _write_table(path: Path, keys: Iterable[str], values: Iterable[str]) -> None:
    with path.open("w", encoding="utf-8", newline="\n") as file:
        for key, value in sorted(zip(keys, values, strict=True)):
            print(f"{key} {value}".rstrip(), file=file)


def _write_features(export: Export, keys: Sequence[str], order: list[int]) -> None:
    """Write an archive and its index for each feature, with the rows in `order`."""
    folder = export.folder
    main = export.main_spectrogram
    stems = {n: "feats" if n == main else file_stem(n) for n in export.features}
    places: dict[str, list[str]] = {name: [] for name in stems}
    frames = []
    with ExitStack() as stack:
        arks = {n: stack.enter_context((folder / f"{s}.ark").open("wb")) for n, s in stems.items()}
        for at, row in zip(order, export.store.select(order), strict=True):
            for name, ark in arks.items():
                ark.write(f"{keys[at]} ".encode())
                places[name].append(f"{export.final_path(stems[name])}.ark:{ark.tell()}")
                values = np.atleast_1d(row[name])
                ark.write(_binary_entry(values))
                if name == main:
                    frames.append(str(len(values)))
            export.progress.advance()
    for name, stem in stems.items():
        _write_table(folder / f"{stem}.scp", sorted(keys), places[name])
    if main:
        _write_table(folder / "utt2num_frames", sorted(keys), frames)


def _binary_entry(values: Array) -> bytes:
    """Return a matrix or vector of floats, or a vector of integers. Each integer has its size.

    Kaldi has no third axis, and no matrix of integers: doubles hold those exactly.
    """
    values = values.reshape(len(values), -1) if values.ndim > 2 else values
    sizes = b"".join(struct.pack("<bi", 4, size) for size in values.shape)
    if values.dtype.kind == "f":
        kind = b"FM " if values.ndim == 2 else b"FV "
        return b"\0B" + kind + sizes + values.astype("<f4").tobytes()
    if values.ndim == 2:
        return b"\0BDM " + sizes + values.astype("<f8").tobytes()
    sized = np.empty(len(values), [("size", "i1"), ("value", "<i4")])
    sized["size"], sized["value"] = 4, values
    return b"\0B" + sizes + sized.tobytes()


def _write_audio(export: Export, keys: list[str], recordings: list[Recording]) -> None:
    """Write `wav.scp`, and `segments` if any row is only a part of its recording."""
    rate = export.settings.audio.rate
    lengths = export.column("samples")
    reads = [f"flac -c -d -s {shlex.quote(r.path)} |" if r.is_flac else r.path for r in recordings]
    if lengths == [recording.samples for recording in recordings]:
        _write_table(export.folder / "wav.scp", keys, reads)
        return
    ids = dict(zip(reversed(reads), reversed(keys), strict=True))  # named for a first row
    _write_table(export.folder / "wav.scp", ids.values(), ids)
    segments = (
        f"{ids[read]} {recording.start / rate:.7f} {(recording.start + length) / rate:.7f}"
        for read, recording, length in zip(reads, recordings, lengths, strict=True)
    )
    _write_table(export.folder / "segments", keys, segments)
