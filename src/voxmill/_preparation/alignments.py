"""Finding an aligner's files for a corpus's rows: TextGrids, or arrays of durations or masks."""

import logging
import operator
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import replace
from itertools import takewhile
from pathlib import Path, PurePosixPath
from typing import Any

import pyarrow as pa

from voxmill._base.errors import DataError, UsageError
from voxmill._corpus.audio_names import composed
from voxmill._corpus.corpus import Corpus
from voxmill._features.alignments import aligner_features_of, durations_of, learnt_durations_of
from voxmill._features.per_token import averages_of
from voxmill._features.tokens import tokens_of
from voxmill._formats.textgrid import read_tier
from voxmill._recipes.recipe import Recipe, recipe, settings_of
from voxmill._recipes.schema import Settings
from voxmill._storage.folders import walk_files
from voxmill._storage.paths import AnyPath
from voxmill._storage.reading import read_named
from voxmill._text.base import LEARN
from voxmill._text.textgrid import TEXTGRID_COLUMN

_ARRAYS, _TEXTGRID = (".npy", ".pt"), ".TextGrid"


def attach_alignments(corpus: Corpus, given: Recipe) -> tuple[Corpus, Settings]:
    """Give the corpus a column of files for each aligner's feature, and have the feature read it.

    A feature that has no files is turned off.
    """
    if folder := _folder_of_textgrids(corpus, settings_of(given)):
        given = recipe(given, {"text.alignments": folder})  # as if the user had set it
    settings = _with_textgrid_readers(_with_scaling_of_averages(settings_of(given)))
    if settings.text.reads_textgrids and (tokens_of(settings) or durations_of(settings)):
        corpus = _with_textgrids(corpus, settings)

    changes: dict[str, dict[str, Any]] = {}
    for name, feature in aligner_features_of(settings).items():
        column = f"{name}_file"
        if name in learnt_durations_of(settings):
            if not corpus.has_audio:
                raise UsageError("Alignments are learnt from audio, and the corpus has none.")
            changes[name] = {"from_column": None}
            continue
        if feature.from_column not in (None, column):
            continue
        folder = corpus.root / (feature.folder or name)
        if feature.folder and not folder.is_dir():
            raise UsageError(f"features.{name}.folder is {folder}, but there is no such folder.")
        if feature.folder or (folder.is_dir() and column not in corpus.table.column_names):
            corpus = _with_strings(corpus, column, _arrays(corpus, folder, feature.ending))
        if column in corpus.table.column_names:
            changes[name] = {"from_column": column}
            continue
        changes[name] = {"enabled": False}
        files = f"<id>{feature.ending}.npy files"
        ways = f"To read it from {files}, set features.{name}.folder to their folder."
        if name in durations_of(settings):
            ways = (
                "To learn it from this corpus, set text.alignments=learn. To read it from "
                f"TextGrids, set text.alignments to their folder. {ways}"
            )
        logging.getLogger("voxmill").warning(
            f"The field {name} is left out, since it comes from an aligner. {ways}"
        )
        if any(derived.reads() == name for derived in settings.derived.values()):
            raise UsageError(f"Guided attention follows {name}. Set features.{name}.folder.")
    return corpus, settings.with_features(changes)


def _folder_of_textgrids(corpus: Corpus, settings: Settings) -> AnyPath | None:
    """Return a folder that should have had arrays of durations, and has TextGrids instead."""
    if settings.text.alignments:
        return None
    for name, feature in durations_of(settings).items():
        if feature.from_column is not None or f"{name}_file" in corpus.table.column_names:
            continue
        if feature.folder or settings.text.learns:  # or else a pipeline would lose its own tokens
            folder = corpus.root / (feature.folder or "")
            suffixes = {path.suffix.lower() for path in walk_files(folder)}
            if _TEXTGRID.lower() in suffixes and suffixes.isdisjoint(_ARRAYS):
                return folder
    return None


def _with_textgrid_readers(settings: Settings) -> Settings:
    """Have durations read TextGrids if the text does. Tokens do so only once they are fitted."""
    changes: dict[str, dict[str, Any]] = {}
    for name, feature in settings.stored.items():
        if settings.text.reads_textgrids and name in durations_of(settings):
            changes[name] = {"from_column": TEXTGRID_COLUMN}
        elif feature.from_column == TEXTGRID_COLUMN:
            changes[name] = {"from_column": None}
    for name in durations_of(settings).keys() - learnt_durations_of(settings).keys():
        changes.setdefault(name, {})["aligner"] = None  # which a store need not copy
    return settings.with_features(changes)


def _with_scaling_of_averages(settings: Settings) -> Settings:
    """Normalise each average over tokens as what it averages, where the recipe leaves that open."""
    changes: dict[str, dict[str, Any]] = {}
    for name, feature in averages_of(settings).items():
        if feature.normalise is None:
            source = feature.averaged(settings)
            unset = [key for key in ("normalise", "mean", "std") if getattr(feature, key) is None]
            changes[name] = {key: getattr(source, key) for key in ("by_speaker", *unset)}
    return settings.with_features(changes)


class _AlignerFiles:
    """The files of some kinds at any depth below a folder, which rows find by name."""

    def __init__(self, corpus: Corpus, folder: AnyPath, *suffixes: str) -> None:
        self._root = corpus.root.absolute()
        self.by_stem: dict[str, list[AnyPath]] = {}
        for path in walk_files(folder):
            if path.suffix.lower() in map(str.lower, suffixes):
                self.by_stem.setdefault(composed(path.stem), []).append(path)
        self.paths = {path for paths in self.by_stem.values() for path in paths}

    def find(self, stems: Iterable[str], clip: PurePosixPath, speaker: str) -> list[AnyPath]:
        """Return the files that have the first of these stems that any has.

        Of several, keep those whose folders are most like the clip's, and then its speaker's.
        """
        paths = next(filter(None, (self.by_stem.get(composed(stem)) for stem in stems)), [])
        if len(paths) < 2:
            return paths
        folders = (self._root / clip).parts[-2::-1]  # from the innermost

        def likeness(path: AnyPath) -> tuple[int, bool]:
            alike = map(operator.eq, path.parts[-2::-1], folders)
            return sum(takewhile(bool, alike)), path.parent.name == speaker

        best = max(map(likeness, paths))
        return [path for path in paths if likeness(path) == best]


def _arrays(corpus: Corpus, folder: AnyPath, ending: str) -> list[str]:
    """Return each row's array, or for a row with none the path where it was hoped for."""
    found, files = _AlignerFiles(corpus, folder, *_ARRAYS), []
    for name, clip, speaker in _ids_clips_and_speakers(corpus):
        # Clips of one name have their paths as ids, and an aligner puts theirs in like folders.
        names = (name, clip.stem) if "/" in name else (name,)
        stems = (stem for each in names for stem in (each + ending, each))
        path, *others = found.find(stems, clip, speaker) or [folder / f"{name}{ending}.npy"]
        if others:
            raise DataError(f"Both {path} and {others[0]} are for {name!r}. Remove one.")
        is_inside = path.is_relative_to(corpus.root)
        files.append((path.relative_to(corpus.root) if is_inside else path).as_posix())
    return files


def _with_textgrids(corpus: Corpus, settings: Settings) -> Corpus:
    """Give the corpus a column of TextGrids, and their words to the rows that have no text."""
    named = settings.text.textgrid_folder
    folder = Path(named) if named else corpus.root.absolute()
    if not folder.is_dir():
        raise UsageError(
            f"text.alignments is {folder}, but there is no such folder. Name one with "
            f"TextGrids, or set it to {LEARN}."
        )
    found, files = _AlignerFiles(corpus, folder, _TEXTGRID), []
    if not found.by_stem:
        raise UsageError(f"{folder} has no {_TEXTGRID} files. Set text.alignments to their folder.")
    texts, problems = corpus.table["text"].to_pylist(), corpus.table["problem"].to_pylist()
    for row, (name, clip, speaker) in enumerate(_ids_clips_and_speakers(corpus)):
        paths = found.find((name, clip.stem), clip, speaker)
        own = folder / f"{name}{_TEXTGRID}"  # where `align` writes it
        if own in found.paths and ("/" in name or len(paths) > 1):
            paths = [own]
        files.append(str(paths[0] if paths else folder / f"{name}{_TEXTGRID}"))
        if problems[row]:
            continue
        if len(paths) > 1:
            problems[row] = f"both {paths[0]} and {paths[1]} may be its TextGrid. Remove one"
        elif not paths:
            problems[row] = f"there is no {name}.TextGrid in {folder}. Align it, or remove the line"
        elif not texts[row]:
            try:
                texts[row] = _words(files[-1], settings.text.textgrid_tier)
            except DataError as error:
                problems[row] = str(error)
    for column, values in ((TEXTGRID_COLUMN, files), ("text", texts), ("problem", problems)):
        corpus = _with_strings(corpus, column, values)
    return corpus


def _words(path: str, tier: str) -> str:
    """Read a transcript from a TextGrid's tier of words, or else from the recipe's tier."""
    file = read_named(Path(), TEXTGRID_COLUMN, path)
    labels = read_tier(file, tier, silence="").labels
    with suppress(DataError):
        labels = read_tier(file, "words", silence="").labels
    return " ".join(filter(None, labels))


def _ids_clips_and_speakers(corpus: Corpus) -> Iterable[tuple[str, PurePosixPath, str]]:
    columns = (corpus.table[name].to_pylist() for name in ("id", "audio_file", "speaker"))
    for name, file, speaker in zip(*columns, strict=True):
        yield name or "", PurePosixPath(file or ""), speaker


def _with_strings(corpus: Corpus, column: str, values: list[str]) -> Corpus:
    return replace(corpus, table=corpus.with_column(column, pa.array(values, pa.large_string())))
