"""Making the checks, and what they found."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cached_property

from voxmill._audit import audio_checks as audio
from voxmill._audit.checklist import skipped_checks
from voxmill._audit.checks import Check, Flag, Unchecked
from voxmill._audit.duplicates import duplicate
from voxmill._audit.measuring import USUAL_LOUDNESS, Measurements
from voxmill._base.errors import plural
from voxmill._formats.decision_lists import KEEP, REJECT, Decision

_FEW = 3  # findings, which say nothing of a whole corpus


@dataclass
class Findings:
    """Measurements, and the flags of each check that was made on them."""

    found: Measurements
    flags: dict[Check, list[Flag]] = field(default_factory=dict)
    notes: list[str] = field(default_factory=list)
    skipped: dict[str, str] = field(default_factory=dict)  # why each could not be made
    incomplete: list[str] = field(default_factory=list)  # those that could not judge some rows

    @cached_property
    def row_of(self) -> dict[str, int]:
        """Each id's row. Of rows that share an id, it is the one that `prepare` would keep."""
        ids, source = self.found.ids, self.found.source
        rows = [*reversed(source.problems), *source.rows.tolist()]
        return dict(zip(map(ids.__getitem__, rows), rows, strict=True))

    def can_exclude(self, check: Check, row: int) -> bool:
        """Say whether leaving a row's id out would mend this finding, and harm no other row."""
        return check is not audio.changed and self.row_of[self.found.ids[row]] == row

    def last_copies(self, decisions: Mapping[str, Decision]) -> set[int]:
        """Return the row that takes each rejected original's place, and so is no duplicate."""

        def verdict(row: int) -> str:
            return decisions.get(self.found.ids[row], Decision("")).decision

        heirs: dict[int, int] = {}
        for flag in self.flags.get(duplicate, ()):
            if flag.other is None or verdict(flag.other) != REJECT or verdict(flag.row) == REJECT:
                continue
            if flag.other not in heirs or verdict(flag.row) == KEEP:
                heirs[flag.other] = flag.row
        return set(heirs.values())


def run_checks(found: Measurements, checks: list[Check]) -> Findings:
    """Make those of the checks that the measurements allow."""
    findings = Findings(found, skipped=skipped_checks(found, checks))
    notes = findings.notes
    for check in (each for each in checks if each.name not in findings.skipped):
        results = list(check.find(found))
        findings.flags[check] = own = [each for each in results if isinstance(each, Flag)]
        notes += [str(each) for each in results if isinstance(each, str) and each not in notes]
        if any(isinstance(each, Unchecked) for each in results):
            findings.incomplete.append(check.name)
        if len(own) > max(_FEW, len(found.ids) / 2):
            notes.append(
                f"{check.title}: {len(own):,} of {len(found.ids):,} utterances. Fix the cause "
                f"rather than leave them all out, or accept it with --skip {check.name}."
            )
    if found.source.audio == "none" and "quiet" not in findings.skipped:
        scale = f"scaled so that the median clip has {USUAL_LOUDNESS} dB"
        notes.append(f"Levels come from the spectrogram, {scale}.")
    if found.changed and audio.changed not in findings.flags:
        count = plural(len(found.changed), "clip")
        notes.append(f"Not heard: {count} that changed since the store was made. Prepare it again.")
    return findings


def describe_skipped(skipped: dict[str, str]) -> list[str]:
    return [
        f"Not checked, as {why}: {', '.join(n for n in skipped if skipped[n] == why)}."
        for why in dict.fromkeys(skipped.values())
    ]
