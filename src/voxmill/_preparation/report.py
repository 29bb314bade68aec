"""What a run of `prepare` has to say."""

from dataclasses import dataclass, field
from typing import Any

import numpy as np

from voxmill._features.alignments import DurationsFeature
from voxmill._features.pitch import PitchFeature
from voxmill._features.world import WorldFeature
from voxmill._io.errors import DataError, plural, printable
from voxmill._recipes.recipe import settings_of
from voxmill._store.snapshot import Snapshot
from voxmill._text.notices import Notice, describe_notices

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


def cautions(snapshot: Snapshot) -> list[str]:
    """Return what deserves a look in a finished store, apart from its rejected utterances."""
    notices = snapshot.table("notices").to_pylist()
    found = describe_notices([(each["id"], Notice(each["kind"], each["item"])) for each in notices])
    settings = settings_of(snapshot.recipe)
    if settings.text.front_end == "nemo" and any(each["item"].isdigit() for each in notices):
        found.append(
            "NeMo's tokenisers drop digits. Give each line its normalized_text, or set "
            "text.normaliser=nemo to run NeMo's own normaliser."
        )
    for name, feature in settings.features.items():
        if isinstance(feature, DurationsFeature):
            own, tokens = (snapshot.numbers(f"{each}_length") for each in (name, feature.tokens))
            if len(unlike := np.flatnonzero(own != tokens)):
                found.append(
                    f"In {plural(len(unlike), 'utterance')}, such as "
                    f"{printable(snapshot.ids(unlike[:1])[0])}, there are not as many {name} as "
                    "tokens. That serves for guided attention, but not for FastSpeech."
                )
        if not isinstance(feature, PitchFeature | WorldFeature) or feature.on_the_fly:
            continue
        pitch, mean, std = snapshot.statistics[name], feature.mean, feature.std
        if not pitch.count:
            found.append(f"No frame of {name} is voiced. Is the audio silent, or whispered?")
        elif (
            feature.normalise
            and mean
            and std
            and abs(pitch.mean - np.mean(mean)) > np.mean(std) / 2
        ):
            found.append(
                f"The mean {name} is {pitch.mean:.0f} Hz, but batches are normalised by "
                f"{np.mean(mean):.0f} Hz. To use this corpus's own figures, set "
                f"features.{name}.mean and features.{name}.std to none."
            )
    return found
