"""What a run of `prepare` has to say."""

from collections import Counter
from dataclasses import dataclass
from typing import Any

from voxmill._features.pitch import PitchFeature
from voxmill._io.errors import DataError, plural, printable
from voxmill._recipes.recipe import settings_of
from voxmill._store.snapshot import Snapshot

_LISTED = 20  # rejected utterances that a message names
_TOLERATED = 10  # rejected utterances that never fail a run, unless it is strict
_NOTICE_ADVICE = {
    "dropped": "Characters with no symbol were dropped from {}: {}.",
    "unsure": "Characters that FastPitch may spell in letters were dropped from {}: {}. "
    "Set text.transliteration to a table for them.",
}


@dataclass(frozen=True)
class Report:
    utterances: int
    rejected: list[dict[str, Any]]
    computed: dict[str, int]


class RejectedError(DataError):
    """Too many utterances were rejected, so nothing was committed."""

    def __init__(self, message: str, report: Report) -> None:
        super().__init__(message, report)
        self.report = report

    def __str__(self) -> str:
        return str(self.args[0])


def judge(report: Report, *, strict: bool, max_rejected: float) -> None:
    """Fail the run if it rejected too much."""
    bad, total = len(report.rejected), len(report.rejected) + report.utterances
    if not report.utterances:
        advice = "None is usable. If the audio is elsewhere, give its folder with --root."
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


def cautions(snapshot: Snapshot) -> list[str]:
    """Return what deserves a look in a finished store, apart from its rejected utterances."""
    found = []
    notices = snapshot.table("notices").to_pylist()
    for kind, advice in _NOTICE_ADVICE.items():
        counts = Counter(each["item"] for each in notices if each["kind"] == kind)
        ids = list(dict.fromkeys(each["id"] for each in notices if each["kind"] == kind))
        if counts:
            items = [f"{item!r} x{count:,}" for item, count in counts.most_common(30)]
            items += [f"and {len(counts) - 30} more"] * (len(counts) > 30)
            where = (
                f"{plural(len(ids), 'utterance')} ({printable(ids[0])}{', ...' * (len(ids) > 1)})"
            )
            found.append(advice.format(where, ", ".join(items)))
    for name, feature in settings_of(snapshot.recipe).features.items():
        if not isinstance(feature, PitchFeature):
            continue
        own, mean, std = snapshot.statistics[name], feature.mean, feature.std
        if not own.count:
            found.append(f"No frame of {name} is voiced. Is the audio silent, or whispered?")
        elif feature.normalise and isinstance(mean, float) and isinstance(std, float):
            if abs(own.mean - mean) > std / 2:
                found.append(
                    f"The mean {name} is {own.mean:.0f} Hz, but batches are normalised by {mean:.0f} "
                    f"Hz. To use this corpus's own figures, set features.{name}.mean and "
                    f"features.{name}.std to none."
                )
    return found
