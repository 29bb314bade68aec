"""What is audited: a corpus or a store, as one table with its audio, tokens and stored features."""

import logging
from collections.abc import Callable, Generator, Mapping, Sequence
from contextlib import closing, suppress
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Literal

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from voxmill._audio.clips import Clip, ClipReader, clips_of
from voxmill._audio.passes import open_clips
from voxmill._audit.acoustics import Audio
from voxmill._audit.listed_ids import IdsOfCorpus, IdsOfStore, ListedIds
from voxmill._audit.pitches import median_pitch
from voxmill._audit.scales import decibels, evenly
from voxmill._base.arrays import Array
from voxmill._base.errors import DataError, UsageError, with_install_command
from voxmill._corpus.channels import with_default_channel
from voxmill._corpus.corpus import Corpus
from voxmill._corpus.decisions import read_decisions
from voxmill._corpus.join_tables import JoinTable, read_join_tables
from voxmill._features.audio import audio_features_of
from voxmill._features.base import RAW_TEXT
from voxmill._features.evaluator import Utterance
from voxmill._features.prosody import changed_pitch_of
from voxmill._features.spectrogram import SpectrogramFeature, spectrograms_of
from voxmill._features.tokens import tokens_of
from voxmill._formats.decision_lists import Decision
from voxmill._preparation.joining import joined
from voxmill._preparation.readings import with_readings
from voxmill._preparation.scan import with_text_from
from voxmill._preparation.vocabulary import Transcripts, fit_to_corpus
from voxmill._recipes.recipe import Recipe, evaluator_of, settings_of, with_settings
from voxmill._recipes.schema import Settings
from voxmill._storage.paths import AnyPath, PathLike
from voxmill._store.later_releases import require_known
from voxmill._store.source_audio import SourceAudio
from voxmill._store.store import Store, view_of

_CLIPS_TRIED = 5  # to tell whether a store's corpus is still there
_DECIBELS = {"ln": 20 / np.log(10), "log10": 20.0}  # in one unit of the log of an amplitude


class ChangedError(DataError):
    """A clip is no longer the audio that a store's row was made from."""


@dataclass(frozen=True)
class Source:
    """A corpus or a store. A store's table has its own rows, then those it rejected for a fault."""

    name: str
    layout: str
    table: pa.Table
    problems: dict[int, str]  # why rows cannot be used
    root: AnyPath
    audio: Literal["corpus", "stored", "none"]  # where samples can be read
    recipe: Recipe | None
    listed: ListedIds = field(repr=False)
    store: Store | None = None
    corpus: Corpus | None = field(default=None, repr=False)  # which keeps its temporary audio
    originals: SourceAudio | None = field(default=None, repr=False)  # of a store
    decisions: Mapping[str, Decision] = field(default_factory=dict, repr=False)  # of a review

    @property
    def rows(self) -> Array:
        """The rows that have no problem."""
        return np.delete(np.arange(len(self.table)), list(self.problems))

    @property
    def settings(self) -> Settings:
        assert self.recipe is not None
        return settings_of(self.recipe)

    @property
    def tokens_name(self) -> str | None:
        """The name of the recipe's tokens, if it has any that are stored or can be made here."""
        if self.store is None and not (self.recipe and self.settings.text.needs_only_transcripts):
            return None
        return next(iter(tokens_of(self.settings)), None)

    def strings(self, column: str) -> list[str]:
        return [value or "" for value in self.table[column].to_pylist()]

    def readers(self, rows: Array) -> Generator[tuple[int, Callable[[], Audio]], None, None]:
        """Yield each row and a function that reads it, in an order that decodes each file once."""
        if self.audio == "stored":
            yield from ((row, partial(self._stored_audio, row)) for row in rows.tolist())
            return
        with closing(open_clips(self.root, self.table, rows)) as clips:
            for row, clip, reader in clips:
                yield row, partial(self._original_audio, row, clip, reader)

    def read(self, row: int) -> Audio | None:
        """Return one row's audio, if it can be read."""
        with suppress(DataError):
            return self.hear(row)
        return None

    def hear(self, row: int) -> Audio | None:
        """Return one row's audio, or raise DataError. Even a row with a problem may have some."""
        if row in self.problems:
            (clip,) = clips_of(self.table.slice(row, 1))
            if self.store is not None or clip.file is None or clip.command:
                raise DataError(self.problems[row])
        if self.audio == "none":
            return None
        with closing(self.readers(np.array([row]))) as readers:
            return next(readers)[1]()

    def utterance(self, row: int) -> Utterance:
        """Return a row's text, as the recipe's features see it."""
        assert self.recipe is not None
        normalised = RAW_TEXT in self.table.column_names and self.table[RAW_TEXT][row].is_valid
        text = self.table["text"][row].as_py() or ""
        evaluator = evaluator_of(self.recipe)
        names = evaluator.columns.intersection(self.table.column_names)
        cells = {name: self.table[name][row].as_py() for name in names}
        return Utterance(evaluator, text=text, normalised=normalised, cells=cells)

    def symbols(self, row: int) -> list[str]:
        """Return a row's tokens as symbols, or none if it has none."""
        name = self.tokens_name
        if name is None or self.recipe is None or row in self.problems:
            return []
        if self.store is not None:
            ids = self.store[row][name]
        elif not self.table["text"][row].as_py():
            return []
        else:
            try:
                stored = self.utterance(row)[name]
            except DataError:
                return []
            ids = self.settings.stored[name].row_values(self.settings, stored)
        try:
            symbols = self.recipe.symbols
        except UsageError:  # a store that was imported without its model has only the numbers
            symbols = ()
        return [symbols[n] if n < len(symbols) else str(n) for n in ids.tolist()]

    def stored_levels(self, row: int) -> tuple[Array, SpectrogramFeature] | None:
        """Return a row's stored spectrogram in dB, on a scale of its own, with its settings."""
        if self.store is None or not spectrograms_of(self.settings):
            return None
        name, feature = next(iter(spectrograms_of(self.settings).items()))
        values = self.store[row][name].astype(np.float64)
        if cepstrum := feature.cepstrum(self.settings):
            if feature.log_energy:  # which stands in for the mean over the bins
                values[:, 0] *= np.sqrt(feature.bins)
            values = cepstrum.inverse(values)
        values = values / feature.factor - feature.shift
        if feature.log == "none":
            return decibels(values ** (2 / feature.power)), feature
        return values * (_DECIBELS[feature.log] / feature.power), feature

    def stored_pitch(self, row: int) -> Array | None:
        if self.store is None:
            return None
        changed = changed_pitch_of(self.settings)
        names = [n for n, f in self.settings.stored.items() if f.is_pitch and n not in changed]
        return self.store[row][names[0]] if names else None

    def stored_median_pitch(self, row: int) -> float:
        if (pitch := self.stored_pitch(row)) is None:
            return np.nan
        return median_pitch(pitch, self.table["seconds"][row].as_py() / len(pitch))

    def _stored_audio(self, row: int) -> Audio:
        assert self.store is not None
        name, feature = next(iter(audio_features_of(self.settings).items()))
        return Audio(self.store[row][name] / np.float32(feature.gain), self.settings.audio.rate)

    def _original_audio(self, row: int, clip: Clip, reader: ClipReader) -> Audio:
        if self.originals and self.originals.has_changed(row, clip, reader):
            raise ChangedError(f"{clip.name} has changed since the store was made.")
        if clip.file is None and clip.command is None:
            raise DataError("it names no audio. Add its file")
        span = clip._replace(start=clip.start or 0.0)  # a reader keeps a decoded span's channels
        try:
            samples, rate = reader.decode(span)
        except DataError:
            return Audio(*reader.decode(clip))  # which fails in the words of `prepare`
        if clip.channel is not None or reader.channels == 1:
            return Audio(samples, rate)
        channels = tuple(reader.decode(span._replace(channel=n))[0] for n in (0, 1))
        return Audio(samples, rate, channels)


def corpus_source(
    corpus: Corpus,
    recipe: Recipe | None,
    joins: Sequence[JoinTable] = (),
    decisions: PathLike | None = None,
) -> Source:
    """Open a corpus, with the texts that a review's `decisions` correct.

    A recipe's vocabulary is fitted to it, if that needs only the texts.
    """
    name = ", ".join(path.absolute().name for path in corpus.paths) or "Corpus"
    listed = IdsOfCorpus(corpus, None if recipe is None else settings_of(recipe).audio.channel)
    decided = {} if decisions is None else read_decisions(decisions, listed.meant)
    corpus = joined(corpus, [*joins, *_corrections(decided, corpus)])
    if recipe is not None:
        settings = settings_of(recipe)
        corpus = with_text_from(corpus, settings.corpus.text_column)
        corpus = with_default_channel(corpus, settings.audio.channel)
        try:
            corpus, settings = with_readings(corpus, settings, None)
        except DataError as error:  # a corpus that the recipe refuses can still be looked at
            logging.getLogger("voxmill").warning(f"prepare would refuse this corpus. {error}")
        texts = corpus.table.filter((pc.field("text") != "") & pc.field("problem").is_null())
        if settings.text.needs_only_transcripts and len(texts):
            with TemporaryDirectory() as scratch:
                fitted = fit_to_corpus(settings, Transcripts([texts]), Path(scratch))
            recipe = with_settings(recipe, fitted.settings)
    faults = corpus.problems(needs_text=False)
    reasons = (each["reason"] for each in corpus.rejections(faults))
    problems = dict(zip(sorted(faults), reasons, strict=True))
    table, root = corpus.table, corpus.root
    source = Source(name, corpus.layout, table, problems, root, "corpus", recipe, listed)
    return replace(source, corpus=corpus, decisions=decided)


def _corrections(decisions: Mapping[str, Decision], corpus: Corpus) -> list[JoinTable]:
    corrected = {name: own for name, own in decisions.items() if own.text}
    ids = corpus.table["id"]
    present = ids.filter(pc.is_in(ids, pa.array(corrected, ids.type))).to_pylist()
    rows = [
        {"id": i, "decision": corrected[i].decision, "text": corrected[i].text} for i in present
    ]
    return read_join_tables(rows, "utf-8")


def store_source(store: Store, *, with_rejected: bool, decisions: PathLike | None = None) -> Source:
    """Open a store. Its commands are never run, since it may be someone else's."""
    require_known(settings_of(store.recipe), ["audio", "text", "features"], "audit it")
    view = view_of(store)
    table = store.table
    left_out = view.snapshot.table("rejected").to_pylist()
    rejected = [each for each in left_out if with_rejected and not each.get("excluded")]
    problems = {
        len(table) + at: with_install_command(each["reason"]) for at, each in enumerate(rejected)
    }
    if rejected:
        ids = pa.table({"id": pa.array([each["id"] for each in rejected], table["id"].type)})
        table = pa.concat_tables([table, ids], promote_options="default")
    originals = SourceAudio(view)
    name, layout = store.path.name, view.snapshot.manifest.layout
    listed, root = IdsOfStore(table, view.snapshot), originals.root
    source = Source(name, layout, table, problems, root, "corpus", store.recipe, listed, store)
    decided = {} if decisions is None else read_decisions(decisions, listed.meant)
    source = replace(source, originals=originals, decisions=decided)
    if _has_corpus(source, len(store)):
        return source
    return replace(source, audio="stored" if audio_features_of(source.settings) else "none")


def _has_corpus(source: Source, count: int) -> bool:
    """Say whether most of a sample of a store's `count` clips can be read, changed or not."""
    table = source.table
    if "audio_file" not in table.column_names:
        return False
    if "audio_command" in table.column_names and table["audio_command"].null_count < len(table):
        return False
    tried = evenly(count, _CLIPS_TRIED)
    missing = 0
    with closing(source.readers(tried)) as readers:
        for _, read in readers:
            try:
                with suppress(ChangedError):
                    read()
            except DataError:
                missing += 1
    return 2 * missing < len(tried)
