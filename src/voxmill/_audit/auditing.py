"""`audit`, and its result, which can be saved as a list, a table of measurements or a page."""

import os
from collections.abc import Iterable, Mapping
from functools import cached_property
from itertools import combinations
from typing import Any

import numpy as np
import pyarrow as pa

from voxmill._audit import lists, page
from voxmill._audit.dnsmos import describe_quality
from voxmill._audit.duplicates import duplicate
from voxmill._audit.findings import Findings
from voxmill._audit.job import AuditJob
from voxmill._base.errors import DataError, UsageError, plural
from voxmill._corpus import CorpusSource
from voxmill._corpus.decisions import holds_decisions
from voxmill._corpus.join_tables import JoinSource
from voxmill._corpus.options import ColumnOrder, ColumnRoles, ReadOptions
from voxmill._formats.decision_lists import KEEP, REJECT, Decision
from voxmill._formats.id_lists import FINDING_COLUMNS, with_mark
from voxmill._recipes.recipe import Recipe
from voxmill._storage.paths import PathLike
from voxmill._store.recipes import Overrides, optional_recipe
from voxmill._store.store import Store


class Audit:
    """The result of `voxmill.audit`. A notebook displays it as the report's page.

    Attributes:
        findings: A list of dicts, grouped by check. Each has an utterance's `id`, the `check`, the
            measured `value` or None, a `detail` and `advice`. Findings that a review has dealt with
            are left out.
        settled: The number of findings that a review has dealt with.
        notes: Remarks about the whole corpus, which flag no utterance.
        skipped: The reason why each skipped check could not run, by the check's name.
        utterances: The number of utterances that were audited.
        seconds: Their total duration.
    """

    def __init__(self, findings: Findings, decisions: Mapping[str, Decision], threads: int) -> None:
        self._all, self._threads = findings, threads
        self._on_page = decisions  # or those of the file that was saved since
        found = findings.found
        self.notes, self.skipped = [*findings.notes, *describe_quality(found)], findings.skipped
        self.utterances = len(found.ids)
        self.seconds = float(np.nansum(found["seconds"]))
        self.findings: list[dict[str, Any]] = []
        self.settled = 0
        self._to_exclude = []
        flagged = (found.ids[flag.row] for own in findings.flags.values() for flag in own)
        rejected = [name for name, own in decisions.items() if own.decision == REJECT]
        named = [*{*flagged, *rejected}]
        marks = zip(named, found.source.listed.marks(named), strict=True)
        marked = {name: with_mark(name, mark) for name, mark in marks}
        self._rejected = [marked[name] for name in rejected if name in findings.row_of]
        last_copies = findings.last_copies(decisions)
        for check, own in findings.flags.items():
            for row, value, detail, _ in own:
                cells = (marked[found.ids[row]], check.name, _rounded(value), detail, check.advice)
                decision = decisions.get(found.ids[row])
                is_last_copy = check is duplicate and row in last_copies
                if is_last_copy or (decision and decision.answers(check.name)):
                    self.settled += 1
                else:
                    self.findings.append(dict(zip(FINDING_COLUMNS, cells, strict=True)))
                is_kept = decision and decision.decision == KEEP
                if findings.can_exclude(check, row) and not (is_kept or is_last_copy):
                    self._to_exclude.append(cells)

    @property
    def ids(self) -> list[str]:
        """The ids to leave out: those flagged and not kept, and those that a review rejected."""
        return list(dict.fromkeys([*(cells[0] for cells in self._to_exclude), *self._rejected]))

    @cached_property
    def measurements(self) -> pa.Table:
        """A table of each utterance's `id` and figures, such as `snr`, for `prepare` to join."""
        return lists.measurements_of(self._all.found)

    def save(self, path: PathLike) -> None:
        """Write the findings as CSV, for a spreadsheet or for `prepare` to exclude.

        An existing list is replaced only if voxmill wrote it and nobody has changed it. Its
        findings are kept if this audit did not check them: those of other checks, and of clips that
        a store left out. A review's file keeps its decisions, and gains the newly flagged
        utterances.

        Args:
            path: The file to write.
        """
        self._on_page = lists.save_findings(path, self._all, self._to_exclude) or self._on_page

    def save_measurements(self, path: PathLike) -> None:
        """Write `measurements` to a file.

        Args:
            path: The file, which is Parquet if its name ends in `.parquet`, and otherwise CSV.
        """
        lists.save_measurements(path, self.measurements)

    def save_html(self, path: PathLike) -> None:
        """Write the report as one web page, which needs no server or network.

        Args:
            path: The file to write.
        """
        page.check_page(path)
        page.save_page(path, self._page(page.FILE_BYTES))

    def _repr_html_(self) -> str:
        return page.in_iframe(self._page(page.NOTEBOOK_BYTES))

    def _page(self, budget: int) -> str:
        return page.audit_page(self._all, self._on_page, budget, self._threads)

    def __repr__(self) -> str:
        findings = plural(len(self.findings), "finding")
        utterances = plural(self.utterances, "utterance")
        return f"<Audit of {self._all.found.source.name}: {findings} in {utterances}>"


def audit(
    source: CorpusSource | Store,
    *,
    recipe: Recipe | PathLike | None = None,
    overrides: Overrides = None,
    html: PathLike | None = None,
    save: PathLike | None = None,
    measurements: PathLike | None = None,
    asr: PathLike | None = None,
    dnsmos: bool = False,
    decisions: PathLike | None = None,
    only: Iterable[str] | None = None,
    skip: Iterable[str] | None = None,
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
) -> Audit:
    """Find bad clips and transcripts in a corpus or a store, without changing it.

    Args:
        source: A corpus, in any form that `prepare` takes, or a store, a view or a store's path.
        recipe: For a corpus, a recipe whose symbols and dictionary the transcripts should fit.
        overrides: Changes to the recipe, by dotted key, as in `{"audio.rate": 16000}`.
        html: Write the report to this file, as `Audit.save_html` does.
        save: Write the findings to this CSV file, as `Audit.save` does. If it is a review's file,
            it is also the default for `decisions`.
        measurements: Write each clip's figures to this file, as `Audit.save_measurements` does.
        asr: The name or folder of a Hugging Face recogniser, whose output is compared with the
            transcripts. It needs the `asr` extra.
        dnsmos: Also rate each clip with Microsoft's DNSMOS. It needs the `dnsmos` extra.
        decisions: A review's file. Findings that the review has dealt with are not listed, and a
            corpus's transcripts are checked with the review's corrections.
        only: The names of the checks to run. By default, all of them.
        skip: The names of the checks to leave out.
        layout: The corpus's layout, as in `prepare`.
        root: The folder where a list's relative paths start, as in `prepare`.
        columns: The fields of a list that has no header, as in `prepare`.
        column: The column that has a role, such as the text, as in `prepare`.
        encoding: The encoding of text files that are not UTF-8.
        join: A table of columns to add or replace by `id`, as in `prepare`.
        jobs: The number of threads. By default, one for each core.
        strict: Raise `DataError` if there is any finding, after writing the files.
        run_commands: Allow a shell to run the commands in `wav.scp`, as in `prepare`.
        progress: Show progress on standard error.

    Returns:
        The findings, and each clip's measurements.

    Examples:
        >>> found = voxmill.audit("corpus", html="audit.html")
        >>> store = voxmill.prepare("corpus", "clean.store", "asr", exclude=found.ids)
    """
    chosen = optional_recipe(recipe, overrides)
    _check_outputs(html, save, measurements)
    if not decisions and save and holds_decisions(save):
        decisions = save
    reading = ReadOptions(layout, root, run_commands, columns, column, encoding, join)
    job = AuditJob(
        source,
        reading,
        recipe=chosen,
        asr=asr,
        dnsmos=dnsmos,
        only=only,
        skip=skip,
        jobs=jobs,
        decisions=decisions,
    )
    result = Audit(job.run(progress=progress), job.source.decisions, job.threads)
    if save:  # first, so that the page has the rows that a review's file gains
        result.save(save)
    if html:
        result.save_html(html)
    if measurements:
        result.save_measurements(measurements)
    if strict and result.findings:
        first = result.findings[0]
        raise DataError(
            f"The audit has {plural(len(result.findings), 'finding')}, and a strict one allows "
            f"none. The first is {first['check']}, of {first['id']!r}. {first['advice']}"
        )
    return result


def _check_outputs(
    html: PathLike | None, save: PathLike | None, measurements: PathLike | None
) -> None:
    """Refuse, before the long work, a file that cannot be written."""
    outputs = {"--html": html, "--save": save, "--measurements": measurements}
    for (first, path), (second, other) in combinations(outputs.items(), 2):
        if path and other and os.path.realpath(path) == os.path.realpath(other):
            raise UsageError(
                f"{first} and {second} both name {other}. Give each a file of its own."
            )
    checks = page.check_page, lists.check_list, lists.check_measurements
    for path, check in zip(outputs.values(), checks, strict=True):
        if path:
            check(path)


def _rounded(value: float | None) -> float | None:
    if value is None:
        return None
    return round(float(value)) if value == 0 or abs(value) >= 1000 else float(f"{value:.4g}")
