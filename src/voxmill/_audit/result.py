"""What an audit found."""

from typing import Any

import numpy as np

from voxmill._audit import page
from voxmill._audit.findings import Check, Flag
from voxmill._audit.measuring import Measurements
from voxmill._audit.saved_list import COLUMNS, save_list
from voxmill._base.errors import plural
from voxmill._storage.paths import PathLike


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
        self.utterances, self.seconds = len(found.ids), float(np.nansum(found["seconds"]))
        self.findings: list[dict[str, Any]] = []
        self._to_exclude = []
        usable = {found.ids[row] for row in found.source.rows.tolist()}
        for check, own in flags.items():
            for row, value, detail in own:
                cells = (found.ids[row], check.name, _rounded(value), detail, check.advice)
                self.findings.append(dict(zip(COLUMNS, cells, strict=True)))
                if check.name == "changed":  # which `prepare` mends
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
        seen, is_store = set(self._found.ids), self._found.source.store is not None
        made = {check.name for check in self._flags}

        def stands(utterance: str, check: str) -> bool:
            return check not in made if utterance in seen else is_store

        save_list(path, (list(finding.values()) for finding in self._to_exclude), stands)

    def save_html(self, path: PathLike) -> None:
        """Write the report, as one page that needs no server or network."""
        page.check_page(path)
        page.save_page(path, self._page(page.FILE_BYTES))

    def _repr_html_(self) -> str:
        return page.framed(self._page(page.NOTEBOOK_BYTES))

    def _page(self, budget: int) -> str:
        notes = [*self.notes, *describe_skipped(self.skipped)]
        return page.audit_page(
            self._found, self._flags, notes, budget=budget, threads=self._threads
        )

    def __repr__(self) -> str:
        counts = (
            f"{plural(len(self.findings), 'finding')} in {plural(self.utterances, 'utterance')}"
        )
        return f"<Audit of {self._found.source.name}: {counts}>"


def _rounded(value: float | None) -> float | None:
    if value is None:
        return None
    return round(float(value)) if value == 0 or abs(value) >= 1000 else float(f"{value:.4g}")


def describe_skipped(skipped: dict[str, str]) -> list[str]:
    return [
        f"Not checked, as {why}: {', '.join(n for n in skipped if skipped[n] == why)}."
        for why in dict.fromkeys(skipped.values())
    ]
