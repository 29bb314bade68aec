"""Fitting the aligner: finding it in the recipe or the store, or learning it from the corpus."""

import logging
import shlex
from collections.abc import Callable, Generator
from contextlib import closing, suppress
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import numpy as np

from voxmill._alignment.aligning import DOUBTFUL, MISMATCHED
from voxmill._alignment.cepstra import highest_frequency
from voxmill._alignment.model import Provenance
from voxmill._alignment.rows import (
    ENOUGH_SECONDS,
    LEAST_SECONDS,
    MOST_CLIPS,
    Rows,
    Speech,
    TooLittleSpeechError,
    row_hashes,
)
from voxmill._audio.passes import open_clips
from voxmill._base.arrays import Array
from voxmill._base.errors import DataError, UsageError, plural, printable
from voxmill._base.progress import format_duration
from voxmill._base.split_names import is_training
from voxmill._corpus.corpus import Corpus
from voxmill._features.alignments import SCORE, learnt_durations_of, load_aligner, script_reader
from voxmill._features.base import AUDIO, RAW_TEXT, TEXT
from voxmill._features.evaluator import Evaluator, Utterance
from voxmill._preparation.sources import cells_of
from voxmill._preparation.vocabulary import history_of
from voxmill._recipes.recipe import settings_of
from voxmill._recipes.schema import Settings
from voxmill._storage.paths import AnyPath
from voxmill._storage.reading import is_file_column, read_named
from voxmill._store.arrow_files import intact_copy
from voxmill._store.fitted import aligners_in
from voxmill._store.manifest import FILES
from voxmill._store.snapshot import Snapshot
from voxmill._text.language_codes import base_language

_OUTGROWN = 4  # times the speech that a model was learnt from

_log = logging.getLogger("voxmill")


def lacks_aligner(settings: Settings) -> bool:
    return any(each.aligner is None for each in learnt_durations_of(settings).values())


def with_known_aligner(settings: Settings, corpus: Corpus, store: AnyPath | None) -> Settings:
    """Check the aligner that a recipe names. If it names none, give it any that the store has."""
    for name, durations in learnt_durations_of(settings).items():
        wanted = _provenance(settings, name)
        if durations.aligner:
            _require_fitting(name, load_aligner(durations.aligner).provenance, wanted)
        elif store and (path := _in_store(store, wanted, corpus)):
            settings = _with_aligner(settings, name, path)
    return settings


def _in_store(store: AnyPath, wanted: Provenance, corpus: Corpus) -> Path | None:
    """Find a model that was learnt as is wanted, from rows that the corpus mostly still has.

    So one outlasts growth and corrections, but not the mending of a list that was all wrong.
    """
    for file in aligners_in(store):
        with suppress(DataError):  # it is a later release's
            if (path := intact_copy(store / FILES, file)) is None:
                continue
            model = load_aligner(path)
            if model.provenance != wanted:
                continue
            if 2 * np.isin(model.rows, row_hashes(corpus.table)).sum() >= len(model.rows):
                return path
    return None


def _provenance(settings: Settings, name: str) -> Provenance:
    text, durations = settings.text, learnt_durations_of(settings)[name]
    return Provenance(
        spelled_with=text.spelled_with,
        language=base_language(text.text_language) if text.text_language else None,
        highest_frequency=highest_frequency(settings.audio.rate),
        seed=durations.seed,
        sample_seconds=durations.sample_seconds,
    )


def _require_fitting(name: str, own: Provenance, wanted: Provenance) -> None:
    if own.spelled_with != wanted.spelled_with:
        fault = f"from {own.spelled_with}, and these tokens are {wanted.spelled_with}"
    elif own.language and wanted.language and own.language != wanted.language:
        fault = f"from the language {own.language}, and this text is in {wanted.language}"
    elif own.highest_frequency > wanted.highest_frequency:
        fault = f"from sound up to {own.highest_frequency:,} Hz, for which audio.rate is too low"
    elif (own.seed, own.sample_seconds) != (wanted.seed, wanted.sample_seconds):
        fault = f"with seed={own.seed} and sample_seconds={own.sample_seconds:g}"
    else:
        return
    raise UsageError(
        f"The recipe's aligner was learnt {fault}. To learn another, set "
        f"features.{name}.aligner=none."
    )


def _with_aligner(settings: Settings, name: str, path: Path) -> Settings:
    return settings.with_features({name: {"aligner": str(path)}})


@dataclass(frozen=True)
class Utterances:
    """A corpus's rows as a recipe's features see them, outside the tasks that write shards."""

    corpus: Corpus
    evaluator: Evaluator
    tokens: str

    def open(self, rows: Array) -> Generator[tuple[int, Callable[[], Utterance]], None, None]:
        root, own = self.corpus.root, self.corpus.table.take(rows)
        columns = {c: list(cells_of(own, c)) for c in self.evaluator.sources(self.tokens)}
        places = {row: at for at, row in enumerate(rows.tolist())}

        def utterance(at: int, audio: Callable[[], tuple[Array, float]]) -> Utterance:
            cells = {column: values[at] for column, values in columns.items()}
            files = filter(is_file_column, cells.keys() - {AUDIO})
            return Utterance(
                self.evaluator,
                text=cells.get(TEXT) or "",
                normalised=cells.get(RAW_TEXT) is not None,
                cells=cells,
                files={column: read_named(root, column, cells[column]) for column in files},
                audio=audio,
            )

        with closing(open_clips(root, self.corpus.table, rows)) as clips:
            for row, clip, reader in clips:
                yield row, partial(utterance, places[row], partial(reader.decode, clip))


def with_learnt_aligner(
    settings: Settings, corpus: Corpus, work: Rows, rows: Array, seconds: Array, store: AnyPath
) -> Settings:
    """Learn the aligner if a recipe lacks it, from those of these rows that are for training."""
    settings = with_known_aligner(settings, corpus, store)  # now that the language is settled
    trains = np.array(is_training(corpus.table["split"].take(rows)), bool)
    learnt: dict[tuple[Provenance, str], Path] = {}
    for name, durations in learnt_durations_of(settings).items():
        if durations.aligner or not len(rows):
            continue
        if (key := (_provenance(settings, name), durations.tokens)) not in learnt:
            chosen = trains if trains.any() else ~trains
            try:
                data = _learn(settings, corpus, work, rows[chosen], seconds[chosen], *key)
            except TooLittleSpeechError as error:
                raise _too_little(error, is_split=not chosen.all()) from None
            learnt[key] = history_of(store).keep(data)
        settings = _with_aligner(settings, name, learnt[key])
    return settings


def _learn(
    settings: Settings,
    corpus: Corpus,
    work: Rows,
    rows: Array,
    seconds: Array,
    provenance: Provenance,
    tokens: str,
) -> bytes:
    evaluator, script_for = Evaluator(settings), script_reader(settings, tokens)
    if not evaluator.features[tokens].from_column:
        evaluator.function(tokens)  # so that a bad dictionary fails the run, and not each row
    utterances = Utterances(corpus, evaluator, tokens)

    def speech(read: Callable[[], Utterance]) -> Speech:
        utterance = read()
        return Speech(utterance.samples, settings.audio.rate, script_for(utterance))

    def opener(task: Array) -> Generator[tuple[int, Callable[[], Speech]], None, None]:
        with closing(utterances.open(task)) as opened:
            yield from ((row, partial(speech, read)) for row, read in opened)

    model = work.learn(rows, seconds, opener, provenance)
    learnt = f"The aligner was learnt from {format_duration(model.seconds)} of speech."
    if model.seconds < ENOUGH_SECONDS:
        _log.warning(f"{learnt} With under a minute, expect rough alignments.")
    else:
        _log.info(learnt)
    return model.to_bytes()


def _too_little(error: TooLittleSpeechError, *, is_split: bool) -> DataError:
    where = "training split" if is_split else "corpus"
    advice = "Add clips, or use the recipe of a store that has learnt one."
    if error.first_fault:
        advice = f"Other clips cannot be used, such as {printable(error.first_fault)}."
    return DataError(
        f"The aligner needs at least {LEAST_SECONDS} s of transcribed speech to learn from, and "
        f"some minutes to be accurate, but the {where} has {error.seconds:.1f} s. {advice}"
    )


def doubts_about(scores: Array, id_at: Callable[[int], str], advice: str) -> str | None:
    """Say how many transcripts fit their audio badly, and name the worst, if any does."""
    if not (count := int((scores < DOUBTFUL).sum())):
        return None
    worst = printable(id_at(int(scores.argmin())))
    return (
        f"In {plural(count, 'utterance')}, such as {worst}, the text fits the audio badly: "
        f"{SCORE} is under {DOUBTFUL}. {MISMATCHED if 2 * count > len(scores) else advice}"
    )


def warnings_about_alignments(snapshot: Snapshot) -> list[str]:
    """Return what deserves a look in a finished store's learnt durations."""
    learnt = learnt_durations_of(settings_of(snapshot.recipe))
    if not learnt:
        return []
    found = []
    review = shlex.join(["voxmill", "review", str(snapshot.folder), "--save", "decisions.csv"])
    advice = f"Hear them with `{review}`, or use store.filter(min_{SCORE}={DOUBTFUL})."
    scores = snapshot.numbers(SCORE)
    if doubts := doubts_about(scores, lambda at: snapshot.ids(np.array([at]))[0], advice):
        found.append(doubts)
    name, durations = next(iter(learnt.items()))
    assert durations.aligner is not None
    had = load_aligner(durations.aligner).seconds
    trains = np.array(is_training(snapshot.table("index")["split"]), bool)
    seconds = snapshot.numbers("seconds")[trains]
    sampled = seconds.sum() * MOST_CLIPS / max(len(seconds), MOST_CLIPS)
    if min(sampled, durations.sample_seconds) > _OUTGROWN * had:
        found.append(
            f"The aligner was learnt from {format_duration(had)} of speech, and there is now far "
            f"more. To learn a better one, set features.{name}.aligner=none and "
            f"features.{name}.seed={durations.seed + 1}."
        )
    return found
