"""What a run of `prepare` has to say."""

from dataclasses import dataclass, field
from typing import Any

from voxmill._base.errors import DataError, plural, printable

_LISTED = 20  # rejected utterances that a message names
_TOLERATED = 10  # rejected utterances that never fail a run, unless it is strict


@dataclass(frozen=True)
class Report:
    utterances: int
    rejected: list[dict[str, Any]]
    excluded: int  # those of the rejected that are only outside the recipe's limits
    computed: dict[str, int]
    seconds: float = 0.0
    why: dict[str, dict[str, int]] = field(default_factory=dict)  # counts, by feature and reason
    removed: int = 0  # of the last version's utterances


class RejectedError(DataError):
    """Too many utterances were rejected, so nothing was committed."""

    def __init__(self, message: str, report: Report) -> None:
        super().__init__(message, report)
        self.report = report

    def __str__(self) -> str:
        return str(self.args[0])


def judge(report: Report, *, strict: bool, max_rejected: float) -> None:
    """Fail the run if it rejected too much."""
    bad, total = len(report.rejected) - report.excluded, len(report.rejected) + report.utterances
    if not report.utterances:
        elsewhere = " If the audio is elsewhere, give its folder with --root."
        advice = "None is usable." + elsewhere * ("is missing" in report.rejected[-1]["reason"])
    elif strict and bad:
        advice = "A strict run allows none. Mend them and run again; the rest of the work is kept."
    elif bad > max(_TOLERATED, max_rejected * total):
        advice = (
            f"That is more than corpus.max_rejected ({max_rejected:g}) allows. Mend them, or go on "
            "without them by --set corpus.max_rejected=1; the rest of the work is kept."
        )
    else:
        return
    raise RejectedError(f"{describe_rejected(report.rejected, total)}\n{advice}", report)


def describe_rejected(rejected: list[dict[str, Any]], total: int) -> str:
    lines = [f"Rejected {len(rejected):,} of {plural(total, 'utterance')}:"]
    lines += [
        f"  {printable(each['id'])}: {printable(each['reason'])}" for each in rejected[:_LISTED]
    ]
    if len(rejected) > _LISTED:
        lines.append(f"  and {len(rejected) - _LISTED:,} more, which --json lists")
    return "\n".join(lines)
