"""What the page is told of a corpus: an overview, its speakers, and the columns of any rows."""

import posixpath
from collections import defaultdict
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
import pyarrow.compute as pc

from voxmill._audio.clips import Clip, clips_of
from voxmill._audit.checklist import CHECKS
from voxmill._audit.findings import Findings, describe_skipped
from voxmill._audit.text_checks import pace
from voxmill._base.arrays import Array
from voxmill._base.progress import format_duration
from voxmill._base.strings import encodable
from voxmill._corpus.corpus import UNNAMED_SPEAKER


class Measure(NamedTuple):
    """A figure as the page shows it."""

    key: str
    title: str
    short: str
    unit: str
    digits: int
    grain: float  # the step that values are rounded to


MEASURES = [
    Measure("seconds", "Duration", "Duration", "s", 1, 0.01),
    Measure("pace", "Speaking rate", "Letters/s", "letters/s", 1, 0.1),
    Measure("pitch", "Pitch", "Pitch", "Hz", 0, 1),
    Measure("loudness", "Loudness", "Loudness", "dB", 0, 0.1),
    Measure("snr", "Signal to noise", "SNR", "dB", 0, 0.1),
    Measure("reverberation", "Reverberation", "Reverb", "s", 2, 0.01),
    Measure("dnsmos", "DNSMOS", "DNSMOS", "of 5", 2, 0.01),
    Measure("disagreement", "Misheard", "Misheard", "%", 0, 1),
]


class RowFinding(NamedTuple):
    """One of a row's findings."""

    check: str
    rank: int  # among those of its check, from the worst
    detail: str
    other: int | None  # the row to hear beside it


class Listing:
    """Findings, arranged by row."""

    def __init__(self, findings: Findings) -> None:
        self.findings, self.found = findings, findings.found
        self.by_row = defaultdict[int, list[RowFinding]](list)
        for check, own in findings.flags.items():
            for rank, flag in enumerate(own):
                self.by_row[flag.row].append(RowFinding(check.name, rank, flag.detail, flag.other))
        self.by_row.default_factory = None
        self.is_flagged = np.zeros(len(self.found.ids), bool)
        self.is_flagged[list(self.by_row)] = True

    @cached_property
    def values(self) -> dict[str, Array]:
        """Each measure that some row has, rounded as it is sent."""
        found = self.found
        known = {name: found.of_speech(name) for name in found.columns}
        known |= {"seconds": found["seconds"], "pace": pace(found)}
        known["disagreement"] = 100 * found["disagreement"]
        return {
            each.key: known[each.key].round(round(-np.log10(each.grain)))
            for each in MEASURES
            if each.key in known and not np.isnan(known[each.key]).all()
        }

    @cached_property
    def speaker_names(self) -> list[str]:
        return [name if name != UNNAMED_SPEAKER else "" for name in self.found.speakers[0]]

    def overview(self) -> dict[str, Any]:
        """Return all that is shown above the table, but for the speakers."""
        findings, found, table = self.findings, self.found, self.found.source.table
        count, flagged = len(table), len(self.by_row)
        totals: list[tuple[str, ...]] = [("Utterances", f"{count:,}")]
        if "seconds" in self.values:
            totals.append(("Audio", format_duration(float(np.nansum(found["seconds"])))))
        totals.append(("Speakers", f"{len(np.unique(found.speakers[1][found.source.rows])):,}"))
        if findings.flags:
            totals.append(("Flagged", f"{flagged:,}", f"{flagged / max(1, count):.1%}"))
        shown = {
            "speaker": any(self.speaker_names),
            "text": any(found.texts),
        }
        return {
            "title": encodable(found.source.name),
            "totals": totals,
            "flagged": flagged,
            "hasJoinedDecisions": "decision" in table.column_names,
            "notes": [*findings.notes, *describe_skipped(findings.skipped)],
            "checks": [
                {"name": check.name, "title": check.title, "advice": check.advice}
                | {"count": len(findings.flags.get(check, ()))}
                | {"made": check in findings.flags, "incomplete": check.name in findings.incomplete}
                for check in CHECKS
                if (check.name != "asr" or check in findings.flags)
                and (check.name != "changed" or found.source.store is not None)
            ],
            "measures": [
                each._asdict() | {"histogram": self._histogram(self.values[each.key], each.grain)}
                for each in MEASURES
                if each.key in self.values
            ],
            "shown": [name for name in shown if shown[name]],
            "splits": sorted(filter(None, pc.unique(table["split"]).to_pylist())),
            "longestId": pc.max(pc.utf8_length(table["id"])).as_py() or 0,
        }

    def speakers(self) -> dict[str, Any]:
        """Return the name and the totals of each speaker who has a name, as columns."""
        places, count = self.found.speakers[1], len(self.speaker_names)
        named = np.flatnonzero([bool(name) for name in self.speaker_names])
        seconds = np.bincount(places, np.nan_to_num(self.found["seconds"]), count)
        return {
            "name": [self.speaker_names[at] for at in named.tolist()],
            "utterances": np.bincount(places, minlength=count)[named].tolist(),
            "seconds": seconds[named].round(1).tolist(),
            "flagged": np.bincount(places[self.is_flagged], minlength=count)[named].tolist(),
        }

    def columns(self, rows: Array) -> dict[str, list[Any]]:
        """Return some rows as columns. A number that is not known is NaN, which JSON makes null."""
        found, numbers = self.found, rows.tolist()
        table = found.source.table.take(rows)
        ids = [found.ids[row] for row in numbers]
        return {
            "row": numbers,
            "id": ids,
            "text": [found.texts[row] for row in numbers],
            "speaker": [self.speaker_names[at] for at in found.speakers[1][rows].tolist()],
            "split": table["split"].to_pylist(),
            "file": [self._file_of(clip) for clip in clips_of(table)] or [""] * len(rows),
            "findings": [self.by_row.get(row, ()) for row in numbers],
            # A decision goes by id, so one on a row that repeats an id would be on the other row.
            "repeats": [self.findings.row_of[i] != r for i, r in zip(ids, numbers, strict=True)],
            **{key: values[rows].tolist() for key, values in self.values.items()},
        }

    def _file_of(self, clip: Clip) -> str:
        """Say where a clip is, without the folders above the corpus: a page may be shared."""
        corpus = self.found.source.corpus
        if corpus and corpus.spool and clip.file == corpus.spool.name:
            return ""
        name = clip._replace(file=(clip.file or "").removeprefix(self.shared_folder)).name
        if clip.start is not None:
            name += f", from {clip.start:.2f}" + (f" to {clip.end:.2f} s" if clip.end else " s")
        return name if clip.channel is None else f"{name}, channel {clip.channel}"

    @cached_property
    def shared_folder(self) -> str:
        """The folder that all absolute paths share, with its slash."""
        table, corpus = self.found.source.table, self.found.source.corpus
        if "audio_file" not in table.column_names:
            return ""
        files = table["audio_file"]
        files = corpus.unless_spooled(files, files) if corpus else files
        files = files.filter(pc.match_substring_regex(files, "^(.:)?/"))
        shared = posixpath.commonprefix([each or "" for each in pc.min_max(files).as_py().values()])
        return shared[: shared.rfind("/") + 1]

    def _histogram(self, values: Array, grain: float) -> dict[str, Any]:
        """Count all rows and the flagged ones. Values that are far out join the end bars."""
        known = ~np.isnan(values)
        least, lower, median, upper, most = np.quantile(
            values[known], [1e-3, 0.25, 0.5, 0.75, 0.999]
        )
        reach = 10 * (upper - lower) or np.inf
        low, high = max(least, lower - reach), min(most, upper + reach)
        margin = (high - low) / 40 or 10 * grain
        low, high = low - margin, high + margin
        # Each bar spans a whole number of the steps that values are rounded to, or they would comb.
        width = np.ceil((high - low) / np.clip(3 * np.sqrt(known.sum()), 12, 36) / grain) * grain
        low = (np.floor(low / grain) - 0.5) * grain
        count = int(np.ceil((high - low) / width))
        bars = np.clip((values[known] - low) // width, 0, count - 1).astype(int)
        return {
            "low": float(low),
            "width": float(width),
            "median": float(median),
            "all": np.bincount(bars, minlength=count).tolist(),
            "flagged": np.bincount(bars[self.is_flagged[known]], minlength=count).tolist(),
        }
