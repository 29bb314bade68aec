"""TensorFlowTTS's dump folder: finding its files, importing it as a corpus, and writing one."""

import fnmatch
import json
import logging
import re
import shlex
from collections.abc import Iterator, Mapping
from functools import cache
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from voxmill._base.arrays import Array, npy_bytes
from voxmill._base.errors import DataError, UsageError, plural, printable
from voxmill._base.split_names import purposes_of
from voxmill._corpus.corpus import Corpus, CorpusPart, columns_of, join_parts, to_table
from voxmill._exchange.writing import (
    Export,
    Row,
    decode_clip,
    file_stem,
    left_out_note,
    mean_and_std,
)
from voxmill._features.base import AUDIO
from voxmill._features.evaluator import Utterance
from voxmill._features.supplied import read_array, read_counts
from voxmill._recipes.recipe import Recipe, evaluator_of, recipe, settings_of
from voxmill._recipes.tree import flatten
from voxmill._storage.folders import walk_files
from voxmill._storage.reading import read_bytes
from voxmill._storage.text_files import read_text
from voxmill._store.store import Store
from voxmill._text.encoder import Encoder
from voxmill.dsp._alignment import forced_mask
from voxmill.dsp._padding import Scaling

SPLITS = ("train", "valid", "test")
# The mel of an imported dump that had only norm-feats comes from this column.
NORMALISED_COLUMN = "normalised_mel_file"
STATISTICS = {"mel": "stats.npy", "pitch": "stats_f0.npy", "energy": "stats_energy.npy"}

Files = dict[str, dict[str, Path]]  # by feature, and then by utterance

_log = logging.getLogger("voxmill")


class Kind(NamedTuple):
    """A kind of file in a dump, which lies at `<split>/<folder>/<id><ending>.npy`."""

    folder: str
    ending: str

    @property
    def query(self) -> str:
        return f"*{self.ending}.npy"

    def path(self, split: Path, stem: str) -> Path:
        return split / self.folder / f"{stem}{self.ending}.npy"


# By the name of the feature that each holds.
KINDS = {
    "tokens": Kind("ids", "-ids"),
    "mel": Kind("raw-feats", "-raw-feats"),
    "pitch": Kind("raw-f0", "-raw-f0"),
    "energy": Kind("raw-energies", "-raw-energy"),
    "audio": Kind("wavs", "-wave"),
    "durations": Kind("durations", "-durations"),
    "masks": Kind("alignments", "-alignment"),
}
NORMALISED = Kind("norm-feats", "-norm-feats")
_ENDINGS = "|".join(kind.ending for kind in (*KINDS.values(), NORMALISED))
_USUAL_NAME = re.compile(rf"(.+)(?:{_ENDINGS})\.\w+", re.DOTALL)


class Mapper(NamedTuple):
    """A dump's `*_mapper.json`."""

    symbols: tuple[str, ...] = ()
    speakers: Mapping[str, int] = {}
    utterances: Mapping[str, str] = {}  # each one's speaker, which only an export records

    def speaker_of(self, utterance: str) -> str | None:
        """With several speakers, an id starts with one's name and an underscore, as in LibriTTS."""
        if utterance in self.utterances:
            return self.utterances[utterance]
        if len(self.speakers) == 1:
            return next(iter(self.speakers))
        starts = (utterance[: match.start()] for match in re.finditer("[_-]", utterance))
        return max((name for name in starts if name in self.speakers), key=len, default=None)


class Dump:
    """The files below a folder, which is a whole dump or a part of one."""

    def __init__(self, root: Path) -> None:
        self.root = root
        self._files = sorted(map(Path, walk_files(root)), key=str)

    def find(self, query: str) -> dict[str, Path]:
        """Return the files whose names match, by utterance, in the order of their paths."""
        matches = re.compile(fnmatch.translate(query)).match
        found: dict[str, Path] = {}
        for path in (path for path in self._files if matches(path.name)):
            if (first := found.setdefault(_utterance_of(path.name, query), path)) != path:
                raise DataError(f"Both {first} and {path} match {query!r}, for one id. Remove one.")
        return found

    def beside(self, pattern: str) -> Path | None:
        """Return a file that lies at the top of the dump."""
        root = self.root.absolute()
        folders = [root, root.parent] if root.name in SPLITS else [root]
        return next((path for folder in folders for path in sorted(folder.glob(pattern))), None)

    def mapper(self) -> Mapper:
        path = self.beside("[!.]*_mapper.json")
        if path is None:
            return Mapper()
        try:
            tables = json.loads(read_text(path))
            symbols = tables["id_to_symbol"]
            speakers = {name: int(number) for name, number in tables["speakers_map"].items()}
            own = {key: str(name) for key, name in tables.get("utterance_speakers", {}).items()}
            return Mapper(tuple(str(symbols[str(n)]) for n in range(len(symbols))), speakers, own)
        except (ValueError, LookupError, TypeError, AttributeError) as error:
            raise DataError(
                f"{path} is not TensorFlowTTS's table of symbols and speakers ({error!r}). "
                "Restore it or remove it."
            ) from None

    def left_out(self, tokens: Mapping[str, Path]) -> set[str]:
        """Return the utterances that preprocessing took off its lists, but left on the disk.

        Those are the ones whose pitch or energy is 0 throughout.
        """
        listed = cache(lambda split: None if (ids := read_order(split)) is None else set(ids))
        found = set()
        for name, path in tokens.items():
            split = path.absolute().parent.parent
            if (ids := listed(split)) is not None and name not in ids:
                tracks = (KINDS[feature].path(split, name) for feature in ("pitch", "energy"))
                if any(t.is_file() and not _load(t).any() for t in tracks):
                    found.add(name)
        return found

    def paired(self, queries: list[str]) -> dict[str, dict[str, Path]]:
        """Return each query's files, which must be of the same utterances. The first finds ids."""
        files = {query: self.find(query) for query in queries}
        if left_out := self.left_out(files[queries[0]]):
            _log.warning(
                f"Left out {plural(len(left_out), 'utterance')} that preprocessing unlisted, as "
                f"pitch or energy is 0 throughout: {', '.join(sorted(left_out)[:10])}."
            )
        everyone = set().union(*files.values()) - left_out
        gaps = []
        for query, found in files.items():
            files[query] = {name: path for name, path in found.items() if name in everyone}
            if not files[query]:
                raise DataError(
                    f"No file below {self.root} matches {query!r}. Check the folder and the query."
                )
            if lacking := sorted(everyone.difference(found)):
                some = ", ".join(map(printable, lacking[:10])) + (", ..." if lacking[10:] else "")
                gaps.append(f"no {query!r} file for {plural(len(lacking), 'utterance')} ({some})")
        if gaps:
            raise DataError(
                f"The files below {self.root} do not pair up by id: there is "
                f"{', and '.join(gaps)}. Restore the missing files, or remove their partners."
            )
        return files


def read_order(split: Path) -> list[str] | None:
    """Return the ids in a split's list, if it has one that can be read."""
    path = split.with_name(f"{split.name}_utt_ids.npy") if split.name else split
    try:
        return [str(name) for name in np.load(path, allow_pickle=False).ravel()]
    except (FileNotFoundError, IsADirectoryError):
        return None
    except (OSError, ValueError, EOFError) as error:
        _log.warning(f"{path} is not used: it cannot be read ({error}).")
        return None


def _utterance_of(name: str, query: str) -> str:
    """Return the id in a file's name: what comes before a usual ending, or before the query's."""
    if usual := _USUAL_NAME.fullmatch(name):
        return usual[1]
    ending = re.compile(fnmatch.translate(query.partition("*")[2]))
    ends = (end for end in range(len(name), 0, -1) if ending.match(name, end))
    return name[: next(ends, len(name))].rstrip("-_.") if "*" in query else Path(name).stem


def read_dump(root: Path, overrides: Mapping[str, Any]) -> tuple[Corpus, Recipe]:
    """Return the dump's rows, and the recipe that reads the kinds of file that it has."""
    dump = Dump(root)
    files = {name: found for name, kind in KINDS.items() if (found := dump.find(kind.query))}
    changes: dict[str, Any] = {}
    columns = {name: "wave_file" if name == "audio" else f"{name}_file" for name in KINDS}
    if "mel" not in files and (normalised := dump.find(NORMALISED.query)):
        files["mel"], changes["features.mel.normalise"] = normalised, False
        columns["mel"] = NORMALISED_COLUMN
        _log.warning("There are no raw-feats, so rows hold norm-feats.")
    if not {"tokens", "mel"} <= files.keys():
        raise DataError(
            f"{root} is not a TensorFlowTTS dump folder, which has files named "
            f"{KINDS['tokens'].query} and {KINDS['mel'].query}. Check the path."
        )
    changes = _shown_settings(dump, files) | changes
    base = "fastspeech2" if {"pitch", "energy"} & files.keys() else "tacotron2"
    known = settings_of(recipe(base)).known
    for name in KINDS.keys() & known.keys():
        changes[f"features.{name}.enabled"] = name in files
        changes[f"features.{name}.from_column"] = columns[name] if name in files else None
    absent = tuple(f"features.{name}." for name in {*KINDS, "guided_attention"} - known.keys())
    changes = {key: value for key, value in changes.items() if not key.startswith(absent)}
    chosen = recipe(base, changes | dict(overrides))
    used = {name: found for name, found in files.items() if name in settings_of(chosen).features}
    for key, what, unit in (("audio.rate", "rate", "Hz"), ("features.mel.hop", "hop", "samples")):
        if key not in changes | flatten(overrides):
            assumed = f"{chosen[key]:,} {unit} is assumed"
            _log.info(f"The dump does not record its {what}, so {assumed}. For another, set {key}.")
    rows = _rows(dump, used, columns, settings_of(chosen).text.encoder())
    parts = [CorpusPart(root, to_table(columns_of(rows)))]
    return join_parts(parts, layout="tensorflow-tts", paths=[root]), chosen


def _shown_settings(dump: Dump, files: Files) -> dict[str, Any]:
    """Return the settings that the files show. A dump does not record the others."""
    mapper = dump.mapper()
    changes: dict[str, Any] = {"corpus.valid_share": 0, "features.guided_attention.enabled": True}
    if mapper.symbols and mapper.symbols != recipe("tacotron2").symbols:
        changes["text.vocabulary"] = mapper.symbols
    if mapper.speakers:
        changes["speakers"] = dict(mapper.speakers)
    for name, path in list(files["mel"].items())[:20]:
        try:
            frames, changes["features.mel.bins"] = _load(path).shape
            if "audio" in files:
                changes["features.mel.hop"] = max(1, len(_load(files["audio"][name])) // frames)
            break
        except (DataError, ValueError, KeyError):  # the row is rejected later, by name
            continue
    for name, file in STATISTICS.items():
        if (found := dump.beside(file)) and name in files:
            width = changes.get("features.mel.bins", 80) if name == "mel" else 1
            mean, std = _read_statistics(found, width)
            changes |= {f"features.{name}.mean": mean, f"features.{name}.std": std}
    return changes


def _load(path: Path) -> Array:
    return read_array(read_bytes(path), str(path))


def _read_statistics(path: Path, width: int) -> Array:
    figures = _load(path)
    if figures.size != 2 * width or len(figures) != 2 or (figures[1] <= 0).any():
        raise DataError(
            f"{path} has the shape {figures.shape}, but should be {width} means and as many "
            "positive deviations. Restore it, or remove it to have them measured again."
        )
    return figures.reshape(2) if width == 1 else figures


def _rows(
    dump: Dump, files: Files, columns: Mapping[str, str], encoder: Encoder
) -> list[dict[str, Any]]:
    mapper = dump.mapper()
    left_out = dump.left_out(files["tokens"])
    first_files = dict(files["tokens"])
    for name, path in files["mel"].items():
        first_files.setdefault(name, path)
    splits = {name: path.absolute().parent.parent for name, path in first_files.items()}
    orders = {split: read_order(split) or [] for split in sorted(set(splits.values()))}
    listed = [name for order in orders.values() for name in order if name in first_files]
    rows = []
    for name in dict.fromkeys([*listed, *first_files]):  # so that an export has the same lists
        split = splits[name].name
        speaker = mapper.speaker_of(name)
        row = {
            "id": name,
            "origin": str(first_files[name].relative_to(dump.root)),
            "speaker": speaker,
        }
        row["split"] = split if split in SPLITS or orders[splits[name]] else None
        for feature, found in files.items():
            if name in found:
                row[columns[feature]] = found[name].relative_to(dump.root).as_posix()
            else:
                row["problem"] = (
                    f"it has no file {name}{KINDS[feature].ending}.npy. Restore it, or import "
                    f"without them by --set features.{feature}.enabled=false"
                )
        if name in left_out:
            row["problem"] = "its pitch or energy is 0 throughout, so TensorFlowTTS unlisted it"
        if "problem" not in row:
            row["text"] = _decoded_text(files["tokens"][name], encoder)
        rows.append(row)
    if mapper.speakers and (nameless := [row["id"] for row in rows if row["speaker"] is None]):
        _log.warning(
            f"The mapper's speakers do not start the ids of {plural(len(nameless), 'utterance')}, "
            f"such as {nameless[0]!r}, which get a speaker of their own. Start each file's name "
            "with its speaker's and an underscore."
        )
    return rows


def _decoded_text(path: Path, encoder: Encoder) -> str:
    """A dump keeps no transcripts, so the text is what the ids spell."""
    try:
        return encoder.decode(read_counts(read_bytes(path), str(path)).tolist())
    except (DataError, UsageError):  # the row is rejected later, by name
        return ""


def write(export: Export) -> str:
    """Write each feature that a dump can hold, the statistics, the lists and the mapper."""
    export.require_features(("tokens", "mel"), "TensorFlowTTS", "tacotron2")
    export.require_hertz("TensorFlowTTS")
    export.require_statistics(STATISTICS, "TensorFlowTTS")
    store, folder, settings = export.store, export.folder, export.settings
    features = settings.features
    scaling = mel_scaling(store)
    copied = [name for name in KINDS if name in features and (name != "mel" or scaling)]
    looseness = settings.tree()["features"].get("guided_attention", {}).get("looseness", 3.5)
    lists: dict[str, list[tuple[int, int, str]]] = {"train": [], "valid": []}
    purposes = purposes_of(export.column("split"))
    for at, row, wave in _rows_and_waves(export):
        stem = file_stem(row["id"])
        split = purposes[row["split"]] or file_stem(row["split"])
        lists.setdefault(split, []).append((row.get("split_position") or 0, at, stem))
        arrays = {KINDS[name]: row[name] for name in copied}
        if "masks" in features:
            arrays[KINDS["masks"]] = row["masks"].reshape(-1, len(row["tokens"])).T
        elif "durations" in features:
            arrays[KINDS["masks"]] = mask_of(row["durations"], len(row["tokens"]), looseness)
        arrays[NORMALISED] = scaling.apply(row["mel"]) if scaling else row["mel"]
        if wave is not None:
            arrays[KINDS["audio"]] = wave
        for kind, values in arrays.items():
            export.write_new(kind.path(Path(split), stem), npy_bytes(values), row["id"])
        export.progress.advance()
    for split, listed in lists.items():
        stems = np.array([stem for *_, stem in sorted(listed)], str)
        np.save(folder / f"{split}_utt_ids.npy", stems)
    for name in STATISTICS.keys() & store.stats.keys():
        # What is measured on normalised values would not undo their normalisation.
        if name != "mel" or scaling or store.recipe["features.mel.mean"] is not None:
            np.save(folder / STATISTICS[name], _statistics(store, name))
    (folder / "ljspeech_mapper.json").write_text(json.dumps(_mapper(export)), "utf-8")
    splits = [split for split in lists if lists[split]]
    return left_out_note(purposes) + _trainer_advice(export, splits)


def mel_scaling(store: Store) -> Scaling | None:
    """Return what turns a store's mels into norm-feats, or None if they were imported as such."""
    if store.recipe["features.mel.from_column"] == NORMALISED_COLUMN:
        return None
    mean, std = _statistics(store, "mel")
    return Scaling(mean, std, keep_zeros=False)


def _trainer_advice(export: Export, splits: list[str]) -> str:
    if "train" not in splits:
        return f"It has only {' and '.join(f'{s}/' for s in splits)}, and nothing to train on."
    train, valid = (shlex.quote(export.final_path(split)) for split in ("train", "valid"))
    advice = f"Give TensorFlowTTS's trainer: --train-dir {train}"
    if "valid" in splits:
        return f"{advice} --dev-dir {valid}"
    return (
        "There is nothing for --dev-dir: export a store with a split named valid, as "
        f"corpus.valid_share makes in a corpus that has no splits of its own.\n{advice}"
    )


def _statistics(store: Store, name: str) -> Array:
    """Return the mean and deviation by which batches are, or would be, normalised."""
    figures = np.empty((2, np.size(store.stats[name].mean)), np.float32)
    figures[0], figures[1] = mean_and_std(store, name)
    figures[1, figures[1] == 0] = 1
    return figures


def mask_of(durations: Array, tokens: int, looseness: float) -> Array:
    """Return the forced-alignment mask of some durations, of shape (tokens, frames)."""
    return forced_mask(durations, tokens, looseness=looseness).T


def _rows_and_waves(export: Export) -> Iterator[tuple[int, Row, Array | None]]:
    """Yield each row with its position, and its wave from the corpus if the store has none."""
    store = export.store
    stored = "audio" in export.settings.features
    why = None if stored else export.audio.why_missing()
    if why:
        _log.warning(
            f"No waves are written, since {why}. Only vocoders need them; to have them, prepare "
            "the store again from the corpus, with features.audio.enabled=true."
        )
    if stored or why:
        yield from ((at, row, None) for at, row in enumerate(store))
        return
    changes = {"kind": "audio", "enabled": True, "whole_frames_of": "mel"}
    evaluator = evaluator_of(recipe(store.recipe, {"features.audio": changes}))
    supplied = store.recipe["features.mel.from_column"] is not None
    for at, clip, reader in export.unchanged_clips():
        row = store[at]
        utterance = Utterance(evaluator, audio=decode_clip(reader, clip, row["id"]))
        try:
            mel, wave = utterance["mel"], utterance["audio"]
        except DataError as error:
            raise DataError(f"Cannot write the wave of {row['id']!r}: {error}.") from None
        if mel.shape != row["mel"].shape or not (supplied or np.allclose(mel, row["mel"], 0, 1e-3)):
            raise DataError(
                f"The audio of {row['id']!r} in {row[AUDIO]} decodes to other samples here than "
                "where the store was made. Prepare it into a new store."
            )
        yield at, row, wave


def _mapper(export: Export) -> dict[str, Any]:
    store = export.store
    text = export.settings.text
    symbols = store.recipe.symbols if text.model_source else text.listed_symbols()
    tables: dict[str, Any] = {
        "symbol_to_id": {symbol: number for number, symbol in enumerate(symbols)},
        "id_to_symbol": dict(enumerate(symbols)),
        "speakers_map": dict(store.speakers) if export.names_speakers else {"ljspeech": 0},
        "processor_name": "LJSpeechProcessor",
    }
    if len(store.speakers) > 1:  # TensorFlowTTS ignores this key
        speakers = export.column("speaker")
        tables["utterance_speakers"] = dict(zip(map(file_stem, store.ids), speakers, strict=True))
    return tables
