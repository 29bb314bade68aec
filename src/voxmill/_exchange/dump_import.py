"""A TensorFlowTTS dump folder, as a corpus whose features are all supplied."""

import logging
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from voxmill._base.arrays import Array
from voxmill._base.errors import DataError, UsageError, plural
from voxmill._corpus.rows import Corpus, Part, collect, columns_of, to_table
from voxmill._exchange.dump import (
    KINDS,
    NORMALISED,
    NORMALISED_COLUMN,
    SPLITS,
    STATISTICS,
    Dump,
    read_order,
)
from voxmill._features.front_ends import build_front_end, symbols_of
from voxmill._features.supplied import read_array, read_counts
from voxmill._recipes.keys import flatten
from voxmill._recipes.recipe import Recipe, recipe, settings_of
from voxmill._storage.text_files import read_bytes
from voxmill._text.front_end import FrontEnd

Files = dict[str, dict[str, Path]]  # by feature, and then by utterance

_log = logging.getLogger("voxmill")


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
    changes = _settings(dump, files) | changes
    base = "fastspeech2" if {"pitch", "energy"} & files.keys() else "tacotron2"
    known = settings_of(recipe(base)).known
    for name in KINDS.keys() & known.keys():
        changes[f"features.{name}.enabled"] = name in files
        changes[f"features.{name}.from_column"] = columns[name] if name in files else None
    changes = {key: value for key, value in changes.items() if _fits(key, known)}
    chosen = recipe(base, changes | dict(overrides))
    used = {name: found for name, found in files.items() if name in settings_of(chosen).features}
    _tell_assumptions(chosen, changes | flatten(overrides))
    rows = _rows(dump, used, columns, build_front_end(settings_of(chosen).text))
    return collect(
        [Part(root, to_table(columns_of(rows)))], layout="tensorflow-tts", paths=[root]
    ), chosen


def _fits(key: str, features: Mapping[str, Any]) -> bool:
    return not key.startswith("features.") or key.split(".")[1] in features


def _tell_assumptions(chosen: Recipe, given: Mapping[str, Any]) -> None:
    for key, what, unit in (("audio.rate", "rate", "Hz"), ("features.mel.hop", "hop", "samples")):
        if key not in given:
            _log.info(
                f"The dump does not record its {what}, so {chosen[key]:,} {unit} is assumed. "
                f"For another, set {key}."
            )


def _settings(dump: Dump, files: Files) -> dict[str, Any]:
    """Return the settings that the files show. A dump does not record the others."""
    mapper, changes = dump.mapper(), dict[str, Any]()
    changes |= {"corpus.valid_share": 0, "features.guided_attention.enabled": True}
    if mapper.symbols and mapper.symbols != symbols_of(settings_of(recipe("tacotron2")).text):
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
            mean, std = _statistics(
                found, changes.get("features.mel.bins", 80) if name == "mel" else 1
            )
            changes |= {f"features.{name}.mean": mean, f"features.{name}.std": std}
    return changes


def _load(path: Path) -> Array:
    return read_array(read_bytes(path), str(path))


def _statistics(path: Path, width: int) -> Array:
    figures = _load(path)
    if figures.size != 2 * width or len(figures) != 2 or (figures[1] <= 0).any():
        raise DataError(
            f"{path} has the shape {figures.shape}, but should be {width} means and as many "
            "positive deviations. Restore it, or remove it to have them measured again."
        )
    return figures.reshape(2) if width == 1 else figures


def _rows(
    dump: Dump, files: Files, columns: Mapping[str, str], front_end: FrontEnd
) -> list[dict[str, Any]]:
    mapper, left_out = dump.mapper(), dump.left_out(files["tokens"])
    firsts = files["tokens"] | {
        n: path for n, path in files["mel"].items() if n not in files["tokens"]
    }
    splits = {name: path.absolute().parent.parent for name, path in firsts.items()}
    orders = {split: read_order(split) or [] for split in sorted(set(splits.values()))}
    listed = [name for order in orders.values() for name in order if name in firsts]
    rows = []
    for name in dict.fromkeys([*listed, *firsts]):  # so that an export has the same lists
        split, speaker = splits[name].name, mapper.speaker_of(name)
        row = {"id": name, "origin": str(firsts[name].relative_to(dump.root)), "speaker": speaker}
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
            row["text"] = _text(files["tokens"][name], front_end)
        rows.append(row)
    if mapper.speakers and (nameless := [row["id"] for row in rows if row["speaker"] is None]):
        _log.warning(
            f"The mapper's speakers do not start the ids of {plural(len(nameless), 'utterance')}, "
            f"such as {nameless[0]!r}, which get a speaker of their own. Start each file's name "
            "with its speaker's and an underscore."
        )
    return rows


def _text(path: Path, front_end: FrontEnd) -> str:
    """A dump keeps no transcripts, so the text is what the ids spell."""
    try:
        return front_end.decode(read_counts(read_bytes(path), str(path)).tolist())
    except (DataError, UsageError):  # the row is rejected later, by name
        return ""
