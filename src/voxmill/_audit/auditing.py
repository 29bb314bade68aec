"""`audit` from start to finish, and its result, which can be saved as a list or as a page."""

import csv
import io
import logging
import os
from collections.abc import Iterable
from typing import Any

import numpy as np

from voxmill._audit import page
from voxmill._audit.checks import Check, choose_checks, impossible_checks, run_check
from voxmill._audit.flagging import Flag
from voxmill._audit.measuring import USUAL_LOUDNESS, Measurements, measure
from voxmill._audit.recogniser import Recogniser, listen
from voxmill._audit.sources import corpus_source, store_source
from voxmill._base.errors import UsageError, plural
from voxmill._base.threads import thread_count
from voxmill._corpus import CorpusSource, read_corpus
from voxmill._formats.id_lists import csv_bytes
from voxmill._recipes.recipe import Recipe
from voxmill._recipes.recipe import recipe as load_recipe
from voxmill._storage.paths import PathLike, as_path
from voxmill._storage.writing import Output
from voxmill._store.manifest import is_store
from voxmill._store.store import Store, open_store, view_of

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
        self._found = found
        self._flags = flags
        self._threads = threads
        self.notes = notes
        self.skipped = skipped
        self.utterances = len(found.ids)
        self.seconds = float(np.nansum(found["seconds"]))
        self.findings: list[dict[str, Any]] = []
        self._to_exclude = []
        usable = {found.ids[row] for row in found.source.rows.tolist()}
        for check, own in flags.items():
            for row, value, detail in own:
                cells = (found.ids[row], check.name, _rounded(value), detail, check.advice)
                self.findings.append(dict(zip(_COLUMNS, cells, strict=True)))
                if check.name == "changed":  # which `prepare` fixes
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
        layout, root, jobs, run_commands, progress: As for `prepare`.
    """
    checks = choose_checks(only, skip)
    threads = thread_count(jobs)
    if asr is None:
        if only is not None and any(check.name == "asr" for check in checks):
            raise UsageError("The check asr needs a recogniser. Name one with --asr.")
        checks = [check for check in checks if check.name != "asr"]
    if isinstance(source, str | os.PathLike) and is_store(as_path(source)):
        source = open_store(source)
    if isinstance(source, Store):
        if recipe is not None:
            raise UsageError(
                "A store is audited with its own recipe. Give none, or audit the corpus."
            )
        manifest = view_of(source).snapshot.manifest
        if manifest.is_plain_text:
            raise UsageError(f"{source.path} holds plain text, and an audit is of speech.")
        opened = store_source(source, with_rejected=len(source) == manifest.utterances)
    else:
        chosen = None if recipe is None else load_recipe(recipe)
        corpus = read_corpus(
            source, layout=layout, root=root, run_commands=run_commands, allow_unreadable=True
        )
        opened = corpus_source(corpus, chosen)
    recogniser = None
    if asr is not None and any(check.name == "asr" for check in checks):
        if opened.audio == "none":
            raise UsageError(
                f"A recogniser needs audio, but {opened.name} holds none, and its corpus's cannot "
                "be read. Audit the corpus."
            )
        recogniser = Recogniser(os.fspath(asr))  # before the long work, in case it fails
    found = measure(opened, threads=threads, progress=progress)
    if recogniser:
        listen(found, recogniser, progress=progress)
    return run_checks(found, checks, threads)


def run_checks(found: Measurements, checks: list[Check], threads: int) -> Audit:
    """Make those of the checks that the measurements allow."""
    skipped: dict[str, str] = {}
    for names, why in impossible_checks(found):
        skipped |= {c.name: why for c in checks if c.name in names and c.name not in skipped}
    flags = {}
    notes = []
    for check in checks:
        if check.name not in skipped:
            flags[check], own_notes = run_check(check, found)
            notes += own_notes
    if found.source.audio == "none" and "quiet" not in skipped:
        scale = f"scaled so that the median clip has {USUAL_LOUDNESS} dB"
        notes.append(f"Levels come from the spectrogram, {scale}.")
    if found.changed and not any(check.name == "changed" for check in flags):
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


judge = run_checks  # MOVED
