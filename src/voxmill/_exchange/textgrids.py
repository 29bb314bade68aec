"""`align`: a TextGrid for each of a corpus's utterances, from the aligner that it teaches."""

import logging
from contextlib import closing, suppress
from dataclasses import dataclass
from functools import lru_cache, partial
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, NamedTuple

import numpy as np
import pyarrow.compute as pc

from voxmill._alignment.rows import Rows
from voxmill._alignment.sounds import Script, script_of
from voxmill._alignment.words import tiers
from voxmill._base.arrays import Array
from voxmill._base.errors import DataError, UsageError
from voxmill._base.threads import thread_count
from voxmill._corpus import CorpusSource
from voxmill._corpus.join_tables import JoinSource
from voxmill._corpus.options import ColumnOrder, ColumnRoles, ReadOptions
from voxmill._exchange.writing import filling, write_new
from voxmill._features.alignments import SCORE, learnt_durations_of
from voxmill._features.evaluator import Evaluator, Utterance
from voxmill._features.tokens import tokens_of
from voxmill._formats.id_lists import IdSource
from voxmill._formats.safe_csv import csv_bytes
from voxmill._formats.textgrid import textgrid_text
from voxmill._preparation.aligner import Utterances, doubts_about, with_learnt_aligner
from voxmill._preparation.exclusions import read_lists
from voxmill._preparation.report import Report
from voxmill._preparation.scan import Scan, scan_corpus
from voxmill._preparation.vocabulary import Transcripts, fit_to_corpus
from voxmill._recipes.recipe import Recipe, bind_functions, settings_of
from voxmill._recipes.schema import Settings
from voxmill._storage.paths import PathLike, as_path, local_path
from voxmill._store.recipes import Overrides, find_recipe
from voxmill._text.base import LEARN
from voxmill._text.encoder import Encoder

SCORES = "alignment_scores.csv"
_BYTES_A_SECOND = 15  # of a transcript, by which the sample is measured before any audio is read
_LONGEST_NAME = 240  # bytes, before the suffix
_REMEMBERED_WORDS = 2**16


@dataclass(frozen=True)
class Alignments:
    """The result of `voxmill.align`.

    Attributes:
        scores: The `alignment_score` of each utterance that has a TextGrid, by its id.
        rejected: The other utterances, each with its `id`, `line` and `reason`.
        seconds: The duration of the audio that was aligned.
    """

    scores: dict[str, float]
    rejected: list[dict[str, Any]]
    seconds: float

    def __repr__(self) -> str:
        return f"<Alignments: {len(self.scores):,} written, {len(self.rejected):,} rejected>"


def align(
    corpus: CorpusSource,
    dest: PathLike,
    recipe: Recipe | PathLike = "tts",
    *,
    overrides: Overrides = None,
    layout: str | None = None,
    root: PathLike | None = None,
    columns: ColumnOrder = None,
    column: ColumnRoles = None,
    encoding: str | None = None,
    join: JoinSource = None,
    jobs: int | None = None,
    strict: bool = False,
    run_commands: bool = False,
    progress: bool = True,
    exclude: IdSource | None = None,
) -> Alignments:
    """Align a corpus, and write `dest/<id>.TextGrid` with the tiers `words` and `phones`.

    The aligner is trained on the corpus, unless the recipe comes from a store that already has one.
    As in `prepare`, bad utterances are skipped and logged, and too many of them fail the run.

    Args:
        corpus: A corpus, in any form that `prepare` takes.
        dest: A new or empty folder. `alignment_scores.csv` is written there too.
        recipe: A recipe, in any form that `prepare` takes. Its text front end decides what the
            phones are. By default they are the transcript's letters.
        overrides: Changes to the recipe, by dotted key, as in `{"audio.rate": 16000}`.
        layout: The corpus's layout, as in `prepare`.
        root: The folder where a list's relative paths start, as in `prepare`.
        columns: The fields of a list that has no header, as in `prepare`.
        column: The column that has a role, such as the text, as in `prepare`.
        encoding: The encoding of text files that are not UTF-8.
        join: A table of columns to add or replace by `id`, as in `prepare`.
        jobs: The number of threads. By default, one for each core.
        strict: Fail if any utterance is bad.
        run_commands: Allow a shell to run the commands in `wav.scp`, as in `prepare`.
        progress: Show progress on standard error.
        exclude: Ids to leave out, or a file of them, as in `prepare`.

    Returns:
        The score of each utterance, and the utterances that were rejected.
    """
    threads, folder = thread_count(jobs), local_path(as_path(dest), "The folder of TextGrids")
    chosen = find_recipe(recipe, {**(overrides or {}), "text.alignments": LEARN})
    if not learnt_durations_of(settings_of(chosen)):
        raise UsageError(f"The recipe {chosen.name} has durations of its own. Use another.")
    bind_functions(chosen)
    reading = ReadOptions(layout, root, run_commands, columns, column, encoding, join)
    found = reading.read(corpus, settings_of(chosen))
    scan = scan_corpus(found, chosen, *read_lists(exclude, reading))
    with filling(folder) as staging:
        written, problems = _write_all(scan, Rows(scan.corpus.table, threads, progress), staging)
        report = Report(len(written), scan.corpus.rejections(problems), len(scan.excluded), {})
        report.require_few_rejected(scan.settings.corpus.max_rejected, strict=strict, keeps=False)
        scores = {name: round(score, 4) for name, score, _ in written}
        (staging / SCORES).write_bytes(csv_bytes([("id", SCORE), *scores.items()]))
    report.log_rejected()
    advice = f"{folder / SCORES} has every score."
    if doubts := doubts_about(np.array([*scores.values()]), lambda at: written[at].id, advice):
        logging.getLogger("voxmill").warning(doubts)
    return Alignments(scores, list(report.rejected), sum(each.seconds for each in written))


class _Written(NamedTuple):
    id: str
    score: float
    seconds: float


def _write_all(scan: Scan, work: Rows, folder: Path) -> tuple[list[_Written], dict[int, str]]:
    """Return the rows that now have a TextGrid, in order, and the problem of each that has none."""
    problems, ids = dict(scan.problems), scan.corpus.table["id"].to_pylist()
    for row in scan.corpus.rows_without(problems).tolist():
        if not _can_name_a_file(ids[row]):
            problems[row] = "its id cannot name a file within the folder. Give it another"
    if not len(rows := scan.corpus.rows_without(problems)):
        return [], problems
    with TemporaryDirectory() as scratch:
        maker = _TextGrids(scan, _fitted(scan, work, rows, Path(scratch)))
        written = {}
        with closing(work.each("Aligning", rows, maker.open, maker.make)) as results:
            for row, made in results:
                if isinstance(made, DataError):
                    problems[row] = str(made)
                else:
                    write_new(folder / f"{ids[row]}.TextGrid", made.text, ids[row])
                    written[row] = _Written(ids[row], made.score, made.seconds)
    return [written[row] for row in sorted(written)], problems


def _fitted(scan: Scan, work: Rows, rows: Array, scratch: Path) -> Settings:
    """Fit the text and the aligner, as `prepare` would to a new store."""
    good = scan.corpus.table.take(rows)
    settings = fit_to_corpus(scan.settings, Transcripts([good]), scratch).settings
    lengths = pc.binary_length(good["text"]).fill_null(_BYTES_A_SECOND).to_numpy()
    return with_learnt_aligner(
        settings, scan.corpus, work, rows, lengths / _BYTES_A_SECOND, scratch
    )


def _can_name_a_file(utterance: str) -> bool:
    """An id's slashes make folders, and so it must not lead out of its own."""
    if Path(utterance).anchor or "\\" in utterance or "\0" in utterance:
        return False
    parts = utterance.encode(errors="replace").split(b"/")
    return all(part not in (b"", b".", b"..") and len(part) <= _LONGEST_NAME for part in parts)


class _TextGrid(NamedTuple):
    text: bytes
    score: float
    seconds: float


class _TextGrids:
    """What makes each row's TextGrid. Its times are those of the audio before any trimming."""

    def __init__(self, scan: Scan, settings: Settings) -> None:
        durations = next(iter(learnt_durations_of(settings).values()))
        self._rate = settings.audio.rate
        self._align = durations.aligning(settings)
        self._reader = tokens_of(settings)[durations.tokens].row_reader(settings)
        self.open = Utterances(scan.corpus, Evaluator(settings), durations.tokens).open
        self._spell_known_word = lru_cache(_REMEMBERED_WORDS)(self._spell_word)

    def make(self, utterance: Utterance) -> _TextGrid:
        alignment, (text, _, encoder) = self._align(utterance), self._reader(utterance)
        spell = partial(self._spell_known_word, encoder)
        offset, length = utterance.waveform.trimmed_start, utterance.waveform.untrimmed_length

        def seconds(sample: float) -> float:
            return min(max(sample + offset, 0), length) / self._rate

        found = {
            name: [(seconds(start), seconds(end), label) for start, end, label in intervals]
            for name, intervals in tiers(alignment, text, spell).items()
        }
        whole = length / self._rate
        return _TextGrid(textgrid_text(found, whole).encode(), alignment.score, whole)

    @staticmethod
    def _spell_word(encoder: Encoder, word: str) -> Script | None:
        with suppress(DataError):
            return script_of(encoder.pieces(encoder.encode(word, [])))
        return None
