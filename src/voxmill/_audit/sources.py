"""What is audited: a corpus or a store, as one table and a way to its audio."""

from collections.abc import Callable, Generator
from contextlib import closing, suppress
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Literal, NamedTuple, TypeVar

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from voxmill._audio.clips import Clip, ClipReader, clips_of, reading_order
from voxmill._audit.numbers import evenly
from voxmill._base.arrays import Array
from voxmill._base.errors import DataError
from voxmill._corpus.corpus import Corpus
from voxmill._exchange.changed_audio import AudioKeys, corpus_root
from voxmill._features.audio import AudioFeature
from voxmill._preparation.learning import Transcripts
from voxmill._preparation.pairing import with_text_from
from voxmill._preparation.vocabulary import fit_vocabulary
from voxmill._recipes.recipe import Recipe, settings_of
from voxmill._store.later_releases import require_known
from voxmill._store.store import Store, view_of

_Kind = TypeVar("_Kind")
_TRIED = 5  # clips, to tell whether a store's corpus is still there


class ChangedError(DataError):
    """A store's row was made from other audio than its corpus has."""


class Sound(NamedTuple):
    samples: Array  # the mean of the channels, as `prepare` takes it
    rate: int
    channels: tuple[Array, ...] = ()  # the first two, if there are several


@dataclass(frozen=True)
class Source:
    """A store's table has its own rows, and then those that it rejected for a fault."""

    name: str
    layout: str
    table: pa.Table
    problems: dict[int, str]  # why rows cannot be used
    root: Path
    audio: Literal["corpus", "stored", "none"]
    recipe: Recipe | None
    store: Store | None = None
    corpus: Corpus | None = field(default=None, repr=False)  # which keeps its temporary audio
    keys: AudioKeys | None = field(default=None, repr=False)  # of a store, to check its corpus by

    @property
    def rows(self) -> Array:
        """The rows that have no problem."""
        return np.delete(np.arange(len(self.table)), list(self.problems))

    @property
    def has_tokens(self) -> bool:
        return self.store is not None or (self.recipe is not None and _spells_alone(self.recipe))

    def strings(self, column: str) -> list[str]:
        return [value or "" for value in self.table[column].to_pylist()]

    def sounds(self, rows: Array) -> Generator[tuple[int, Callable[[], Sound]], None, None]:
        """Yield each row and what reads it, in an order that decodes each recording once."""
        if self.audio == "stored":
            yield from ((row, partial(self._stored, row)) for row in rows.tolist())
            return
        rows, _ = reading_order(self.table, rows)
        clips = list(clips_of(self.table.take(rows)))
        with closing(ClipReader(self.root, clips)) as reader:
            for row, clip in zip(rows.tolist(), clips, strict=True):
                yield row, partial(self._original, row, clip, reader)

    def sound(self, row: int) -> Sound | None:
        """Return one row's audio, if it can be read."""
        if self.audio != "none" and row not in self.problems:
            with suppress(DataError), closing(self.sounds(np.array([row]))) as sounds:
                return next(sounds)[1]()
        return None

    def feature(self, kind: type[_Kind]) -> tuple[str, _Kind] | None:
        """Return the name and settings of the recipe's first feature of a kind."""
        features = settings_of(self.recipe).features if self.recipe else {}
        return next(((n, each) for n, each in features.items() if isinstance(each, kind)), None)

    def _original(self, row: int, clip: Clip, reader: ClipReader) -> Sound:
        if self.keys and self.keys.have_changed(row, clip, reader):
            raise ChangedError(f"{clip.name} has changed since the store was made.")
        return _decode(reader, clip)

    def _stored(self, row: int) -> Sound:
        found = self.feature(AudioFeature)
        assert self.store is not None
        assert found is not None
        samples = self.store[row][found[0]] / np.float32(found[1].gain)
        return Sound(samples, settings_of(self.store.recipe).audio.rate)


def _spells_alone(recipe: Recipe) -> bool:
    """Say whether a recipe needs neither a model to be trained nor alignments to be found."""
    text = settings_of(recipe).text
    return text.front_end != "textgrid" and bool(text.model or not text.takes_model)


def _decode(reader: ClipReader, clip: Clip) -> Sound:
    if clip.file is None and clip.command is None:
        raise DataError("it names no audio. Add its file")
    span = clip._replace(start=clip.start or 0.0)  # a reader keeps a span's channels, once decoded
    try:
        samples, rate = reader.decode(span)
    except DataError:
        return Sound(*reader.decode(clip))  # which fails in the words of `prepare`
    if clip.channel is not None or reader.channels == 1:
        return Sound(samples, rate)
    return Sound(samples, rate, tuple(reader.decode(span._replace(channel=n))[0] for n in (0, 1)))


def of_corpus(corpus: Corpus, recipe: Recipe | None) -> Source:
    found = corpus.problems(needs_text=False)
    reasons = (each["reason"] for each in corpus.rejections(found))
    problems = dict(zip(sorted(found), reasons, strict=True))
    name = ", ".join(path.absolute().name for path in corpus.paths) or "Corpus"
    if recipe is not None:
        corpus = with_text_from(corpus, settings_of(recipe).corpus.text_column)
    table, root = corpus.table, corpus.root
    transcribed = table.select(["text", "split"]).filter(pc.not_equal(table["text"], ""))
    if recipe is not None and _spells_alone(recipe) and len(transcribed):
        with TemporaryDirectory() as scratch:
            recipe = fit_vocabulary(recipe, lambda: Transcripts(transcribed), Path(scratch))
    return Source(name, corpus.layout, table, problems, root, "corpus", recipe, corpus=corpus)


def of_store(store: Store, *, rejected: bool) -> Source:
    """A store's commands are never run: it may be someone else's."""
    require_known(settings_of(store.recipe), ["audio", "text", "features"], "audit it")
    table, left_out = store.table, view_of(store).snapshot.table("rejected").to_pylist()
    left_out = [each for each in left_out if rejected and not each.get("excluded")]
    problems = {len(table) + at: each["reason"] for at, each in enumerate(left_out)}
    if left_out:
        ids = pa.table({"id": pa.array([each["id"] for each in left_out], table["id"].type)})
        table = pa.concat_tables([table, ids], promote_options="default")
    layout, root = view_of(store).snapshot.manifest.layout, corpus_root(store)
    source = Source(store.path.name, layout, table, problems, root, "corpus", store.recipe, store)
    if _has_corpus(checked := replace(source, keys=AudioKeys(store)), len(store)):
        return checked
    return replace(source, audio="stored" if source.feature(AudioFeature) else "none")


def _has_corpus(source: Source, count: int) -> bool:
    columns = source.table.column_names
    if "audio_file" not in columns or (
        "audio_command" in columns and source.table["audio_command"].null_count < len(source.table)
    ):
        return False
    tried, found = evenly(count, _TRIED), 0
    with closing(source.sounds(tried)) as sounds:
        for _, read in sounds:
            try:
                read()
                found += 1
            except DataError as error:
                found += isinstance(error, ChangedError)
    return 2 * found > len(tried)
