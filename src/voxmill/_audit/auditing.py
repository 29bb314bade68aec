"""`audit`, and its result, which can be saved as a list, a table of measurements or a page."""

from collections.abc import Iterable, Mapping
from functools import cached_property
from typing import Any

import numpy as np
import pyarrow as pa

from voxmill._audit import lists, page
from voxmill._audit.duplicates import duplicate
from voxmill._audit.findings import Findings
from voxmill._audit.job import AuditJob
from voxmill._base.errors import plural
from voxmill._corpus import CorpusSource
from voxmill._corpus.join_tables import JoinSource
from voxmill._corpus.options import ColumnOrder, ColumnRoles, ReadOptions
from voxmill._formats.decision_lists import KEEP, REJECT, Decision
from voxmill._formats.id_lists import FINDING_COLUMNS, with_mark
from voxmill._recipes.recipe import Recipe
from voxmill._storage.paths import PathLike
from voxmill._store.store import Store


class Audit:
    """The result of `voxmill.audit`.

    Attributes:
        findings: Each has an utterance's `id`, the `check`, the measured `value` or None, a
            `detail` and `advice`. They are grouped by check. Those that a review has settled
            are left out.
        settled: How many those are.
        notes: Sentences about the whole corpus, which flag no utterance.
        skipped: Why each check that could not be made was not, by its name.
        utterances, seconds: How much was audited.
    """

    def __init__(self, findings: Findings, decisions: Mapping[str, Decision], threads: int) -> None:
        self._all, self._threads = findings, threads
        self._on_page = decisions  # or those of the file that was saved since
        found = findings.found
        self.notes, self.skipped = findings.notes, findings.skipped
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
        """The utterances to leave out, each once: those flagged and not kept, or else rejected."""
        return list(dict.fromkeys([*(cells[0] for cells in self._to_exclude), *self._rejected]))

    @cached_property
    def measurements(self) -> pa.Table:
        """Each utterance's `id` and figures, such as `snr`, for `prepare` to join."""
        return lists.measurements_of(self._all.found)

    def save(self, path: PathLike) -> None:
        """Write the findings as CSV, for a spreadsheet or for `prepare` to exclude.

        Only a list that voxmill wrote and nobody has changed is replaced. Findings in it that
        this audit did not check are kept: of other checks, or of clips that a store left out.
        A review's file keeps its decisions, and gains the utterances that are newly flagged.
        """
        self._on_page = lists.save_findings(path, self._all, self._to_exclude) or self._on_page

    def save_measurements(self, path: PathLike) -> None:
        """Write `measurements` as CSV, or as Parquet if the name ends in .parquet."""
        lists.save_measurements(path, self.measurements)

    def save_html(self, path: PathLike) -> None:
        """Write the report, as one page that needs no server or network."""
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
    asr: PathLike | None = None,
    dnsmos: bool = False,
    decisions: PathLike | None = None,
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
        dnsmos: Also rate each clip with Microsoft's DNSMOS, which needs the extra `dnsmos`.
        decisions: The file of a review. Only the findings that it has not settled are listed,
            and a corpus's texts are checked as it corrects them.
        only, skip: The names of the checks to make, by default all, and of those to leave out.
        layout, root, columns, column, encoding, join, jobs, run_commands, progress: As for
            `prepare`.
    """
    reading = ReadOptions(layout, root, run_commands, columns, column, encoding, join)
    job = AuditJob(
        source,
        reading,
        recipe=recipe,
        asr=asr,
        dnsmos=dnsmos,
        only=only,
        skip=skip,
        jobs=jobs,
        decisions=decisions,
    )
    return Audit(job.run(progress=progress), job.source.decisions, job.threads)


def _rounded(value: float | None) -> float | None:
    if value is None:
        return None
    return round(float(value)) if value == 0 or abs(value) >= 1000 else float(f"{value:.4g}")
