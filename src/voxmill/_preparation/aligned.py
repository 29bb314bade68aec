"""Finding an aligner's files for a corpus's rows."""

import logging
from dataclasses import replace
from pathlib import PurePosixPath

import pyarrow as pa

from voxmill._base.errors import DataError, UsageError
from voxmill._corpus.corpus import Corpus
from voxmill._features.alignments import AlignerFeature, DurationsFeature
from voxmill._features.per_token import PerTokenFeature
from voxmill._features.text_settings import TEXTGRID_COLUMN
from voxmill._features.tokens import TokensFeature, tokens_of
from voxmill._preparation.textgrids import is_textgrid, nearest, with_textgrids
from voxmill._recipes.recipe import Recipe, recipe, settings_of
from voxmill._recipes.schema import Settings
from voxmill._storage.folders import walk_files
from voxmill._storage.paths import AnyPath

_ARRAYS = (".npy", ".pt")


def attach_alignments(corpus: Corpus, given: Recipe) -> tuple[Corpus, Recipe]:
    """Give the corpus a column of files for each aligner's feature, or turn the feature off."""
    given = _following_textgrids(corpus, _normalised_as_sources(given))
    if _reads_textgrids(settings_of(given)):
        corpus = with_textgrids(corpus, settings_of(given).text)
    changes: dict[str, object] = {}
    for name, feature in settings_of(given).features.items():
        column = f"{name}_file"
        if not isinstance(feature, AlignerFeature) or feature.from_column not in (None, column):
            continue
        folder = corpus.root / (feature.folder or name)
        if feature.folder and not folder.is_dir():
            raise UsageError(f"features.{name}.folder is {folder}, but there is no such folder.")
        if feature.folder or (folder.is_dir() and column not in corpus.table.column_names):
            files = _files_by_id(corpus, folder, feature.ending)
            corpus = replace(corpus, table=corpus.with_column(column, files))
        if column in corpus.table.column_names:
            changes[f"features.{name}.from_column"] = column
            continue
        changes[f"features.{name}.enabled"] = False
        is_durations = isinstance(feature, DurationsFeature)
        logging.getLogger("voxmill").warning(
            f"The field {name} is left out, since it comes from an aligner. To have it, set "
            f"features.{name}.folder to a folder with <id>{feature.ending}.npy files"
            + (", or text.alignments to one with TextGrids." if is_durations else ".")
        )
        if any(getattr(f, "alignment", None) == name for f in settings_of(given).features.values()):
            raise UsageError(f"Guided attention follows {name}. Set features.{name}.folder.")
    return corpus, recipe(given, changes) if changes else given


def tokens_from_textgrids(given: Recipe) -> Recipe:
    """Let the tokens read the TextGrids. Until then they count as text, and wait to be fitted."""
    settings = settings_of(given)
    if settings.text.front_end != "textgrid":
        return given
    names = tokens_of(settings)
    return recipe(given, {f"features.{name}.from_column": TEXTGRID_COLUMN for name in names})


def _reads_textgrids(settings: Settings) -> bool:
    readers = TokensFeature | DurationsFeature
    used = any(isinstance(feature, readers) for feature in settings.features.values())
    return used and settings.text.front_end == "textgrid"


def _following_textgrids(corpus: Corpus, given: Recipe) -> Recipe:
    """Return the recipe with durations that read TextGrids, if that is what their folder has."""
    for name, feature in settings_of(given).features.items():
        if isinstance(feature, DurationsFeature) and feature.from_column is None:
            text, folder = settings_of(given).text, corpus.root / (feature.folder or "")
            # With no folder named, a replaced pipeline keeps its own tokens.
            if text.alignments or not (feature.folder or text.learns):
                continue
            if _has_only_textgrids(folder) and f"{name}_file" not in corpus.table.column_names:
                given = recipe(given, {"text.alignments": folder})
    settings, changes = settings_of(given), dict[str, object]()
    aligned = settings.text.front_end == "textgrid"
    for name, feature in settings.features.items():
        key = f"features.{name}.from_column"
        if aligned and isinstance(feature, DurationsFeature):
            changes[key] = TEXTGRID_COLUMN
        elif getattr(feature, "from_column", None) == TEXTGRID_COLUMN:
            changes[key] = None
    return recipe(given, changes) if changes else given


def _has_only_textgrids(folder: AnyPath) -> bool:
    paths = list(walk_files(folder))
    return any(map(is_textgrid, paths)) and not any(path.suffix in _ARRAYS for path in paths)


def _normalised_as_sources(given: Recipe) -> Recipe:
    """Settle how averages over tokens are normalised, where the recipe leaves that open."""
    settings, changes = settings_of(given), dict[str, object]()
    for name, feature in settings.features.items():
        if isinstance(feature, PerTokenFeature) and feature.normalise is None:
            changes[f"features.{name}.by_speaker"] = feature.averaged(settings).by_speaker
            for key in ("normalise", "mean", "std"):
                if getattr(feature, key) is None:
                    changes[f"features.{name}.{key}"] = getattr(feature.averaged(settings), key)
    return recipe(given, changes) if changes else given


def _files_by_id(corpus: Corpus, folder: AnyPath, ending: str) -> pa.Array:
    """Return each row's file, or for a row with none the path where it was hoped for."""
    found: dict[str, list[AnyPath]] = {}
    for path in walk_files(folder):
        if path.suffix in _ARRAYS:
            found.setdefault(path.stem, []).append(path)
    files = []
    columns = (corpus.table[name].to_pylist() for name in ("id", "audio_file", "speaker"))
    for name, clip, speaker in zip(*columns, strict=True):
        audio = PurePosixPath(clip or "")
        # Clips of one name have their paths as ids, and an aligner puts theirs in like folders.
        stems = (name, audio.stem) if "/" in name else (name,)
        named = (found.get(stem + each) for stem in stems for each in (ending, ""))
        paths = next(filter(None, named), [folder / f"{name}{ending}.npy"])
        path, *others = nearest(paths, audio.parts[:-1], speaker)
        if others:
            raise DataError(f"Both {path} and {others[0]} are for {name!r}. Remove one.")
        inside = path.is_relative_to(corpus.root)
        files.append((path.relative_to(corpus.root) if inside else path).as_posix())
    return pa.array(files, pa.large_string())
