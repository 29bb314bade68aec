"""Finding each row's TextGrid."""

import operator
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from itertools import takewhile
from pathlib import Path, PurePosixPath

import pyarrow as pa

from voxmill._base.errors import DataError, UsageError
from voxmill._corpus.corpus import Corpus
from voxmill._corpus.folders import composed
from voxmill._features.text_settings import TEXTGRID_COLUMN, TextSettings
from voxmill._formats.textgrid import read_tier
from voxmill._storage.folders import walk_files
from voxmill._storage.paths import AnyPath
from voxmill._storage.reading import read_named

_ENDING = ".TextGrid"


def is_textgrid(path: AnyPath) -> bool:
    return path.suffix.lower() == _ENDING.lower()


def with_textgrids(corpus: Corpus, text: TextSettings) -> Corpus:
    """Give the corpus a column of TextGrids, and their words to the rows that have no text."""
    folder = Path(text.alignments) if text.alignments else corpus.root.absolute()
    if not folder.is_dir():
        raise UsageError(f"text.alignments is {folder}, but there is no such folder.")
    found: dict[str, list[AnyPath]] = {}
    for path in filter(is_textgrid, walk_files(folder)):
        found.setdefault(composed(path.stem), []).append(path)
    if not found:
        raise UsageError(f"{folder} has no {_ENDING} files. Set text.alignments to their folder.")
    columns = ("id", "audio_file", "speaker", "text", "problem")
    ids, clips, speakers, texts, problems = (corpus.table[name].to_pylist() for name in columns)
    files = []
    for row, (name, clip) in enumerate(zip(ids, clips, strict=True)):
        audio = PurePosixPath(clip or "")
        paths = found.get(composed(name or "")) or found.get(composed(audio.stem), [])
        if len(paths) > 1:
            paths = nearest(paths, (corpus.root.absolute() / audio).parts[:-1], speakers[row])
        files.append(str(paths[0] if paths else folder / f"{name}{_ENDING}"))
        if problems[row]:
            continue
        if len(paths) > 1:
            problems[row] = f"both {paths[0]} and {paths[1]} may be its TextGrid. Remove one"
        elif not paths:
            problems[row] = f"there is no {name}{_ENDING} in {folder}. Align it, or remove the line"
        elif not texts[row]:
            try:
                texts[row] = _words(files[-1], text.tier)
            except DataError as error:
                problems[row] = str(error)
    for column, values in ((TEXTGRID_COLUMN, files), ("text", texts), ("problem", problems)):
        table = corpus.with_column(column, pa.array(values, pa.large_string()))
        corpus = replace(corpus, table=table)
    return corpus


def nearest(paths: Sequence[AnyPath], folders: Sequence[str], speaker: str) -> list[AnyPath]:
    """Of namesakes, return those whose folders are most like the clip's, or are its speaker's."""

    def likeness(path: AnyPath) -> tuple[int, bool]:
        alike = map(operator.eq, path.parts[-2::-1], reversed(folders))
        return sum(takewhile(bool, alike)), path.parent.name == speaker

    best = max(map(likeness, paths))
    return [path for path in paths if likeness(path) == best]


def _words(path: str, tier: str) -> str:
    file = read_named(Path(), TEXTGRID_COLUMN, path)
    labels = read_tier(file, tier, silence="").labels
    with suppress(DataError):
        labels = read_tier(file, "words", silence="").labels
    return " ".join(filter(None, labels))
