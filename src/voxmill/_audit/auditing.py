"""`audit` from start to finish, and its result, which can be saved as a list or as a page."""

import csv
import io
import logging
import os
from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np

from voxmill._audit import audio_checks as audio
from voxmill._audit import page
from voxmill._audit import text_checks as text
from voxmill._audit.checks import Check, Flag, groups
from voxmill._audit.listening import listen
from voxmill._audit.measuring import USUAL_LOUDNESS, Measurements, measure
from voxmill._audit.sources import corpus_source, store_source
from voxmill._audit.transcripts import LEAST_SECONDS, score_transcripts
from voxmill._base.errors import UsageError, plural, suggest
from voxmill._base.threads import thread_count
from voxmill._corpus import CorpusSource
from voxmill._corpus.join_tables import JoinSource
from voxmill._corpus.options import ColumnOrder, ColumnRoles, ReadOptions
from voxmill._features.tokens import tokens_of
from voxmill._formats.id_lists import csv_bytes
from voxmill._preparation.joining import joined
from voxmill._recipes.recipe import Recipe, settings_of
from voxmill._recipes.recipe import recipe as load_recipe
from voxmill._recognition.recogniser import Recogniser
from voxmill._storage.paths import PathLike, as_path
from voxmill._storage.writing import Output
from voxmill._store.manifest import is_store
from voxmill._store.store import Store, open_store, view_of

# In the order of their findings.
CHECKS = [text.asr, audio.rejected, audio.changed, audio.unreadable, audio.silent, audio.cancelling]
CHECKS += [audio.duplicate, text.no_text, text.text_too_long, text.text_too_short, text.misaligned]
CHECKS += [audio.clipped, audio.quiet, audio.leading_silence, audio.trailing_silence]
CHECKS += [audio.dc_offset, audio.upsampled, audio.mixed_rates, audio.pitch]
CHECKS += [text.dropped_characters, text.missing_words]
_NEED_AUDIO = ("unreadable", "cancelling", "clipped", "dc_offset", "upsampled", "mixed_rates")
_NEED_LEVELS = ("silent", "quiet", "leading_silence", "trailing_silence", "duplicate")
_NEED_TEXT = ("asr", "no_text", "text_too_long", "text_too_short", "misaligned")
_NEED_RECIPE = ("dropped_characters", "missing_words")
_NO_AUDIO = "the store holds no audio, and its corpus's cannot be read"
_FEW = 3  # findings, which say nothing of a whole corpus
_COLUMNS = ("id", "check", "value", "detail", "advice")
_LIST = Output("list of findings")


class Audit:
    """The result of `voxmill.audit`.

    Attributes:
        findings: Each has an utterance's `id`, the `check`, the measured `value` or None, a
            `detail` and `advice`. They are grouped by check.
        notes: Sentences about the whole corpus, which flag no utterance.
        skipped: Why each check that could not be made was not, by its name.
        utterances, seconds: How much was audited.
    """

    def __init__(
        self,
        found: Measurements,
        flags: dict[Check, list[Flag]],
        notes: list[str],
        skipped: dict[str, str],
        threads: int,
    ) -> None:
        self._found, self._flags, self._threads = found, flags, threads
        self.notes, self.skipped = notes, skipped
        self.utterances = len(found.ids)
        self.seconds = float(np.nansum(found["seconds"]))
        self.findings: list[dict[str, Any]] = []
        self._to_exclude = []
        usable = {found.ids[row] for row in found.source.rows.tolist()}
        for check, own in flags.items():
            for row, value, detail in own:
                cells = (found.ids[row], check.name, _rounded(value), detail, check.advice)
                self.findings.append(dict(zip(_COLUMNS, cells, strict=True)))
                if check is audio.changed:  # which `prepare` fixes
                    continue
                # A row that was rejected for repeating an id must not take the first with it.
                if row not in found.source.problems or found.ids[row] not in usable:
                    self._to_exclude.append(self.findings[-1])

    @property
    def ids(self) -> list[str]:
        """The utterances to leave out, each once."""
        return list(dict.fromkeys(finding["id"] for finding in self._to_exclude))

    def save(self, path: PathLike) -> None:
        """Write the findings as CSV, for a spreadsheet or for `prepare` to exclude.

        Only a list that voxmill wrote and nobody has changed is replaced. Findings in it that
        this audit did not check are kept: of other checks, or of clips that a store left out.
        """
        audited = set(self._found.ids)
        made = {check.name for check in self._flags}
        is_store = self._found.source.store is not None

        def is_unchecked(utterance: str, check: str) -> bool:
            return check not in made if utterance in audited else is_store

        previous = csv.reader(io.StringIO(_LIST.read_own(path).decode("utf-8-sig"), newline=""))
        # An apostrophe keeps a spreadsheet from running a cell, and `csv_bytes` adds it again.
        rows = [[cell.removeprefix("'") for cell in row] for row in previous][1:]
        kept = [row for row in rows if is_unchecked(row[0], row[1])]
        new = [list(finding.values()) for finding in self._to_exclude]
        _LIST.write(path, csv_bytes([_COLUMNS, *kept, *new]))
        if kept:
            count = plural(len(kept), "earlier finding")
            logging.getLogger("voxmill").info(
                f"{path} keeps {count}, which this audit did not check."
            )

    def save_html(self, path: PathLike) -> None:
        """Write the report, as one page that needs no server or network."""
        page.check_page(path)
        page.save_page(path, self._page(page.FILE_BYTES))

    def _repr_html_(self) -> str:
        return page.in_iframe(self._page(page.NOTEBOOK_BYTES))

    def _page(self, budget: int) -> str:
        notes = [*self.notes, *describe_skipped(self.skipped)]
        return page.audit_page(self._found, self._flags, notes, budget, self._threads)

    def __repr__(self) -> str:
        findings = plural(len(self.findings), "finding")
        utterances = plural(self.utterances, "utterance")
        return f"<Audit of {self._found.source.name}: {findings} in {utterances}>"


def audit(
    source: CorpusSource | Store,
    *,
    recipe: Recipe | PathLike | None = None,
    asr: PathLike | None = None,
    only: Iterable[str] | None = None,
    skip: Iterable[str] = (),
    layout: str | None = None,
    root: PathLike | None = None,
    columns: ColumnOrder = None,
    column: ColumnRoles = None,
    encoding: str | None = None,
    join: JoinSource = None,
    jobs: int | None = None,
    run_commands: bool = False,
    progress: bool = True,
) -> Audit:
    """Find what is wrong with a corpus or a store. Nothing is changed.

    Args:
        source: A corpus, as `prepare` takes it; or a store, a view or a store's path.
        recipe: For a corpus, the recipe whose symbols and dictionary its texts should fit.
        asr: A Hugging Face recogniser's name or folder, to compare the transcripts with.
        only, skip: The names of the checks to make, by default all, and of those to leave out.
        layout, root, columns, column, encoding, join, jobs, run_commands, progress: As for
            `prepare`.
    """
    checks = choose_checks(only, skip)
    threads = thread_count(jobs)
    reading = ReadOptions(layout, root, run_commands, columns, column, encoding, join)
    if asr is None and text.asr in checks:
        if only is not None:
            raise UsageError("The check asr needs a recogniser. Name one with --asr.")
        checks.remove(text.asr)
    if isinstance(source, str | os.PathLike) and is_store(as_path(source)):
        source = open_store(source)
    if isinstance(source, Store):
        if recipe is not None:
            raise UsageError(
                "A store is audited with its own recipe. Give none, or audit the corpus."
            )
        reading.refuse_with("a store")
        manifest = view_of(source).snapshot.manifest
        if manifest.is_plain_text:
            raise UsageError(f"{source.path} holds plain text, and an audit is of speech.")
        opened = store_source(source, with_rejected=len(source) == manifest.utterances)
    else:
        chosen = None if recipe is None else load_recipe(recipe)
        settings = None if chosen is None else settings_of(chosen)
        corpus = joined(reading.read(source, settings), reading.join_tables())
        opened = corpus_source(corpus, chosen)
    recogniser = None
    if asr is not None and text.asr in checks:
        if opened.audio == "none":
            raise UsageError(
                f"A recogniser needs audio, but {opened.name} holds none, and its corpus's cannot "
                "be read. Audit the corpus."
            )
        recogniser = Recogniser(os.fspath(asr))  # before the long work, in case it fails
    found = measure(opened, threads=threads, progress=progress)
    if text.misaligned in checks:
        score_transcripts(found, threads=threads, progress=progress)
    if recogniser:
        listen(found, recogniser, progress=progress)
    return run_checks(found, checks, threads)


def choose_checks(only: Iterable[str] | None, skip: Iterable[str]) -> list[Check]:
    """Return the checks that are wanted. A string may hold several names, with commas."""
    known = [check.name for check in CHECKS]

    def names(given: Iterable[str]) -> list[str]:
        listed = ",".join([given] if isinstance(given, str) else given).replace(",", " ").split()
        for name in listed:
            if name not in known:
                raise UsageError(f"There is no check {name!r}. {suggest(name, known)}")
        return listed

    wanted = set(known if only is None else names(only)) - set(names(skip))
    return [check for check in CHECKS if check.name in wanted]


def _impossible_checks(found: Measurements) -> Iterator[tuple[tuple[str, ...], str]]:
    """Yield the names of checks that cannot be made, and why not."""
    source = found.source
    if not (found["letters"] > 0).any():
        yield _NEED_TEXT + _NEED_RECIPE, "there are no transcripts"
    if source.audio == "stored":
        yield ("unreadable", "cancelling", "mixed_rates"), "only the store's own audio can be read"
    if source.audio == "none":
        yield _NEED_AUDIO, _NO_AUDIO
        if np.isnan(found["loudness"]).all():
            yield _NEED_LEVELS, "the store holds no spectrogram"
        if np.isnan(found["pitch"]).all():
            yield ("pitch",), "the store holds no pitch"
    if np.isnan(found["alignment_score"]).all():
        too_little = f"there is under {LEAST_SECONDS} s of speech to learn an aligner from"
        yield ("misaligned",), _NO_AUDIO if source.audio == "none" else too_little
    if next(groups(found.speakers[1], found["pitch"], audio.CLIPS_OF_A_VOICE), None) is None:
        yield ("pitch",), f"no speaker has {audio.CLIPS_OF_A_VOICE} voiced clips"
    if source.recipe is None:
        yield _NEED_RECIPE, "no recipe was given"
    elif not tokens_of(source.settings):
        yield _NEED_RECIPE, "the recipe has no tokens"
    elif source.tokens_name is None:
        yield _NEED_RECIPE, "only `prepare` can make this recipe's tokens"
    elif not source.settings.text.uses_dictionary:
        yield ("missing_words",), "the recipe has no dictionary"


def run_checks(found: Measurements, checks: list[Check], threads: int) -> Audit:
    """Make those of the checks that the measurements allow."""
    skipped: dict[str, str] = {}
    for names, why in _impossible_checks(found):
        skipped |= {c.name: why for c in checks if c.name in names and c.name not in skipped}
    flags, notes = {}, []
    for check in (each for each in checks if each.name not in skipped):
        results = list(check.find(found))
        flags[check] = own = [each for each in results if isinstance(each, Flag)]
        notes += [each for each in results if isinstance(each, str)]
        if len(own) > max(_FEW, len(found.ids) / 2):
            notes.append(
                f"{check.title}: {len(own):,} of {len(found.ids):,} utterances. Fix the cause "
                f"rather than leave them all out, or accept it with --skip {check.name}."
            )
    if found.source.audio == "none" and "quiet" not in skipped:
        scale = f"scaled so that the median clip has {USUAL_LOUDNESS} dB"
        notes.append(f"Levels come from the spectrogram, {scale}.")
    if found.changed and audio.changed not in flags:
        count = plural(len(found.changed), "clip")
        notes.append(f"Not heard: {count} that changed since the store was made. Prepare it again.")
    return Audit(found, flags, notes, skipped, threads)


def _rounded(value: float | None) -> float | None:
    if value is None:
        return None
    return round(float(value)) if value == 0 or abs(value) >= 1000 else float(f"{value:.4g}")


def describe_skipped(skipped: dict[str, str]) -> list[str]:
    return [
        f"Not checked, as {why}: {', '.join(n for n in skipped if skipped[n] == why)}."
        for why in dict.fromkeys(skipped.values())
    ]


def check_list(path: PathLike) -> None:
    """Refuse a path before the work. A list with no checksum may yet have the same findings."""
    _LIST.check(path, lambda old: old.decode("utf-8-sig", "replace").startswith(",".join(_COLUMNS)))
