"""What exports share: `Export`, the names of files, a trainer's lists, and the rows' audio.

Stored features are never paired with other audio than they were made from.
"""

import logging
import math
import re
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import closing, contextmanager
from functools import cache
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from voxmill._audio.clips import Clip, ClipReader
from voxmill._audio.streams import wav_bytes
from voxmill._base.arrays import Array
from voxmill._base.errors import DataError, UsageError, plural
from voxmill._base.hashing import fingerprint, hash64
from voxmill._base.progress import Progress
from voxmill._base.settings import Table
from voxmill._base.split_names import purposes_of
from voxmill._features.evaluator import Utterance
from voxmill._features.prosody import changed_pitch_of
from voxmill._features.spectrogram import spectrograms_of
from voxmill._recipes.recipe import evaluator_of, settings_of
from voxmill._storage.locks import locked_without_trace
from voxmill._storage.writing import FILLING_LOCK, is_vacant, remove_leftovers, temporary_path
from voxmill._store.source_audio import SourceAudio
from voxmill._store.store import Store, view_of

# What some file system refuses, and "$", with which Hugging Face's readers start a variable.
_UNSAFE = re.compile(
    r'[\x00-\x1f\x7f/\\:*?"<>|%$]|^[.\s]|^(?i:con|prn|aux|nul|com\d|lpt\d)(?=$|\.)'
)
_NOT_A_PATH = re.compile(r"[\x00-\x1f]|[\s|\]]$|:[0-9]+$")  # in Kaldi's tables
_LONGEST_STEM = 200  # bytes; most file systems allow 255
_HELD_OUT_SHARE = 0.05
_MOST_HELD_OUT = 100

Row = Mapping[str, Any]

warn = logging.getLogger("voxmill").warning


class DecodingError(DataError):
    """A clip that is as it was, but does not decode here to what the store was made from."""


class Lists(NamedTuple):
    """The lists of an export, and the two among them that a trainer is given."""

    parts: dict[str, Store]  # the utterances of each list, by its path in the export
    training: str | None
    validation: str | None
    note: str  # lines to print before the trainer's arguments, or nothing


class Export:
    """One export in progress: a store, and the staging folder that a tool's `write` fills.

    The folder's contents then move up into its parent, so paths in files come from `final_path`.
    """

    def __init__(self, store: Store, folder: Path, progress: Progress) -> None:
        self.store, self.folder, self.progress = store, folder, progress
        self.settings = settings_of(store.recipe)
        self.audio = SourceAudio(view_of(store))
        self.names_speakers = view_of(store).snapshot.manifest.named_speakers
        # A row's features, with those made on the fly but not the hidden audio behind them.
        self.features = [name for name in self.settings.stored if name not in self.settings.hidden]
        # The first spectrogram is what other toolkits call the features.
        self.main_spectrogram = next(iter(spectrograms_of(self.settings)), None)

    def require_features(self, names: Iterable[str], tool: str, recipe: str) -> None:
        if missing := [name for name in names if name not in self.store.recipe.fields]:
            raise UsageError(
                f"{tool} needs the feature {missing[0]!r}, which {self.store.path} does not have. "
                f"Prepare it with the recipe {recipe}."
            )

    def require_hertz(self, tool: str) -> None:
        if "pitch" in changed_pitch_of(self.settings):
            raise UsageError(
                f"{tool} takes pitch in Hz, with 0 where it is unvoiced, and that of "
                f"{self.store.path} is not so. Prepare it with features.pitch.log=none and "
                "features.pitch.interpolate=false, or export it to parquet."
            )

    def require_statistics(self, names: Iterable[str], tool: str) -> None:
        """Refuse those of these features that are made on the fly, and so were never measured."""
        for name in names:
            if name in self.store.recipe.fields and name not in self.store.stats:
                raise UsageError(
                    f"{tool} needs the statistics of {name}, which {self.store.path} does not "
                    f"hold. Prepare it with features.{name}.stored=true."
                )

    def require_durations(self, tool: str) -> None:
        if not self.store.seconds:
            raise UsageError(
                f"{tool} needs utterances with a duration, which those of {self.store.path} do not "
                "have. Export it to parquet."
            )

    def require_audio_files(self) -> None:
        if why := self.audio.why_missing():
            raise UsageError(
                f"A manifest names audio files, but {why}. Prepare the store again from such files."
            )

    def leave_out(self, unfit: Sequence[bool], why: str) -> None:
        """Go on with the other rows, and warn of these. `why` follows "each" or "it"."""
        ids = [name for name, is_unfit in zip(self.store.ids, unfit, strict=True) if is_unfit]
        if not ids:
            return
        if len(ids) == len(unfit):
            raise DataError(f"No utterance of {self.store.path} can be exported: each {why}.")
        subject = "it" if len(ids) == 1 else "each"
        warn(f"Left out {plural(len(ids), 'utterance')} ({some_ids(ids)}): {subject} {why}.")
        self.progress.advance(count=len(ids))
        self.store = self.store.filter(np.logical_not(unfit))
        self.audio = SourceAudio(view_of(self.store))

    def rows(self) -> Iterator[Row]:
        """Yield the store's rows, and count each as progress."""
        for row in self.store:
            yield row
            self.progress.advance()

    def column(self, name: str) -> list[Any]:
        """Return one column of the index, without reading the others."""
        return list(view_of(self.store).columns([name])[name].to_pylist())

    def final_path(self, name: str = "") -> str:
        """Return the absolute path that a file in the staging folder will have."""
        return (self.folder.parent.absolute() / name).as_posix()

    def write_new(self, name: str | Path, data: bytes, utterance: str) -> None:
        write_new(self.folder / name, data, utterance)

    def write_wave(self, utterance: str, wave: bytes) -> str:
        """Write a clip into the export, and return the path that it will have."""
        self.write_new(wave_name(utterance), wave, utterance)
        return self.final_path(wave_name(utterance))

    def unchanged_clips(
        self, positions: Array | None = None
    ) -> Iterator[tuple[int, Clip, ClipReader]]:
        """Yield each row's position, its clip and a reader of it, reading each recording once.

        After a clip that has changed the rest are only checked, and DataError names them all.
        """
        ids = self.store.ids
        changed: dict[int, Clip] = {}
        with closing(self.audio.open(positions)) as clips:
            for position, clip, reader in clips:
                try:
                    if self.audio.has_changed(position, clip, reader):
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
            listed = some_ids([ids[at] for at in rest])
            more = f", as has that of {plural(len(rest), 'other')} ({listed})" if rest else ""
            raise DataError(
                f"The audio of {ids[first]!r} in {changed[first].name} has changed since the "
                f"store was made{more}. Run `voxmill prepare` again and export the result, or "
                "restore it."
            )

    def heard(self, utterance: str, clip: Clip, reader: ClipReader, length: int) -> Array:
        """Return the samples that a row's features were made from, which are `length` long."""
        decoded = decode_clip(reader, clip, utterance)
        samples = Utterance(evaluator_of(self.store.recipe), audio=decoded).samples
        if len(samples) != length:
            raise DecodingError(
                f"The audio of {utterance!r} decodes to {len(samples):,} samples here, and to "
                f"{length:,} where the store was made. Prepare it into a new store."
            )
        return samples

    def manifests(self) -> Lists:
        """Name a JSON manifest for each of the store's splits, or one for all of it."""
        if None in self.column("split"):
            parts = {"manifest.json": self.store}
        else:
            parts = {f"{file_stem(n)}_manifest.json": part for n, part in self.store.splits.items()}
        # Lists that repeat utterances are kept apart, so that the folder still reads as a corpus.
        return self.trainers_lists(parts, "trainer/train.json", "trainer/valid.json")

    def trainers_lists(
        self, parts: dict[str, Store], train_name: str, valid_name: str, *, hold_out: bool = True
    ) -> Lists:
        """Add a list to train on and one to validate on, unless `parts` has them already.

        Without a split for validation, `hold_out` takes some training utterances for one, by a
        hash of their ids. Other splits, such as a test's, are in neither list.
        """
        splits = self.column("split")
        purposes = purposes_of(splits)
        trains = np.array([purposes[split] == "train" for split in splits], bool)
        validates = np.array([purposes[split] == "valid" for split in splits], bool)
        note = left_out_note(purposes)
        if not trains.any():
            note += "It has no split to train on.\n"
        elif hold_out and not validates.any() and trains.sum() > 1:
            rows, ids = np.flatnonzero(trains).tolist(), list(self.store.ids)
            count = min(_MOST_HELD_OUT, math.ceil(_HELD_OUT_SHARE * len(rows)))
            held_out = sorted(rows, key=lambda row: hash64(ids[row]))[:count]
            trains[held_out], validates[held_out] = False, True
            note += (
                "The store has no validation split, so the export holds out "
                f"{plural(count, 'utterance')} for validation.\n"
            )
        elif hold_out and not validates.any():
            note += "It has nothing to validate on.\n"
        parts = dict(parts)

        def add_list(name: str, part: Store) -> str | None:
            """Return the name of the list of these rows, which may be there already."""
            if not len(part):
                return None
            ids = list(part.ids)
            name = next((own for own, rows in parts.items() if list(rows.ids) == ids), name)
            parts[name] = part
            return name

        training = add_list(train_name, self.store.filter(trains))
        validation = add_list(valid_name, self.store.filter(validates))
        return Lists(parts, training, validation, note)

    def write_lists(self, lists: Lists, lines: Mapping[str, str], header: str = "") -> None:
        """Write every list, given each utterance's line by its id."""
        for name, part in lists.parts.items():
            (self.folder / name).parent.mkdir(exist_ok=True)
            listing = header + "".join(lines[each] for each in part.ids)
            (self.folder / name).write_bytes(listing.encode())


def left_out_note(purposes: Mapping[str | None, str | None]) -> str:
    """Return a line that names the splits that a trainer is not given, or nothing."""
    names = [repr(split) for split, each in purposes.items() if each not in ("train", "valid")]
    return f"Not for training or validation: {', '.join(names)}.\n" if names else ""


def escape(name: str, unsafe: re.Pattern[str]) -> str:
    """Percent-encode the parts of a name that match `unsafe`."""
    return unsafe.sub(lambda match: "".join(f"%{byte:02X}" for byte in match[0].encode()), name)


def file_stem(utterance: str) -> str:
    """Return a file name for an id: unique, within its folder, and valid on any system."""
    stem = escape(utterance, _UNSAFE)
    return stem if len(stem.encode()) <= _LONGEST_STEM else f"{stem[:40]}%{fingerprint(utterance)}"


def wave_name(utterance: str, folder: str = "wavs") -> str:
    """Return the path of an utterance's clip within an export."""
    return f"{folder}/{file_stem(utterance)}.wav"


def mean_and_std(store: Store, name: str) -> tuple[Any, Any]:
    """Return what would normalise a feature: the recipe's figures, or else the measured ones."""
    mean, std = (store.recipe[f"features.{name}.{key}"] for key in ("mean", "std"))
    measured = store.stats[name]
    return measured.mean if mean is None else mean, measured.std if std is None else std


def stored_differences(own: Table, usual: Table, ignoring: Collection[str] = ()) -> dict[str, Any]:
    """Return the settings of a table that are not the usual ones, and that change its values."""
    if type(own) is not type(usual):
        return {"kind": None}
    keys = (key for key in own.__struct_fields__ if key not in (*ignoring, "reject_flat"))
    return {key: getattr(own, key) for key in keys if getattr(own, key) != getattr(usual, key)}


def decode_clip(reader: ClipReader, clip: Clip, utterance: str) -> tuple[Array, int]:
    try:
        return reader.decode(clip)
    except DataError as error:
        raise DecodingError(f"Cannot export the audio of {utterance!r}: {error}.") from None


def to_16_bits(samples: Array) -> Array:
    """Round and clip samples to those that a 16-bit file holds. They stay floats."""
    rounded: Array = np.clip(np.round(samples * 32768), -32768, 32767) / 32768
    return rounded


def some_ids(ids: Sequence[str]) -> str:
    """Name the first few, for a message."""
    return ", ".join(map(repr, ids[:5])) + (", ..." if ids[5:] else "")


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
    store, audio = export.store, export.settings.audio
    if why := export.audio.why_missing():
        warn(f"The export has no audio, since {why}.")
        return None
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
        samples = export.heard(utterance, clip, reader, length)
        if in_16_bits:
            samples = to_16_bits(samples)
        return Recording(export.write_wave(utterance, wav_bytes(samples, audio.rate)), length)

    recordings = {
        at: in_corpus(clip, lengths[at]) or written(store.ids[at], clip, reader, lengths[at])
        for at, clip, reader in export.unchanged_clips()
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


def write_new(path: Path, data: bytes, utterance: str) -> None:
    """Write an utterance's file, unless another id has taken its name."""
    path.parent.mkdir(parents=True, exist_ok=True)
    try:
        with path.open("xb") as file:
            file.write(data)
    except FileExistsError:  # as on a file system that ignores case
        raise DataError(
            f"The id {utterance!r} gives the same file as another, on this file system. Rename "
            "one of them."
        ) from None


@contextmanager
def filling(dest: Path) -> Iterator[Path]:
    """Yield a staging folder, whose contents then move up into `dest`. A failure leaves nothing."""
    try:
        with _locked_and_empty(dest), temporary_path(dest) as staging:
            staging.mkdir()
            yield staging
            for path in sorted(staging.iterdir(), key=Path.is_file):  # lists come last
                path.rename(dest / path.name)
    except OSError as error:
        problem = f"Cannot write {dest}: {error.strerror}."
        raise DataError(f"{problem} Fix that and run again.") from error


@contextmanager
def _locked_and_empty(dest: Path) -> Iterator[None]:
    """Lock an empty folder, so that no export mistakes another's files for a killed run's."""
    if is_vacant(dest):
        dest.mkdir(parents=True, exist_ok=True)
        waiting = f"Another process is writing to {dest}. Waiting for it."
        with locked_without_trace(dest / FILLING_LOCK, lambda: warn(waiting)):
            if is_vacant(dest):
                remove_leftovers(dest)
                yield
                return
    raise UsageError(f"{dest} is not empty. Choose a new or empty folder to write to.")
