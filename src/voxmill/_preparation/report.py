"""What a run has to say: what it rejected, why it computed what it did, and what looks wrong."""

import logging
import math
import re
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, fields, replace
from functools import cached_property
from itertools import chain
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from voxmill._base.errors import DataError, VoxmillError, listed, plural, printable
from voxmill._features.alignments import durations_of
from voxmill._features.base import AUDIO, RAW_TEXT, StoredFeature
from voxmill._features.evaluator import Evaluator
from voxmill._features.per_token import averages_of
from voxmill._features.prosody import changed_pitch_of
from voxmill._features.user.calling import parameter_of
from voxmill._preparation.compute import Computed
from voxmill._preparation.exclusions import EXCLUDED
from voxmill._recipes.recipe import Recipe, differences, recipe, settings_of, with_settings
from voxmill._recipes.schema import Settings
from voxmill._storage.paths import AnyPath
from voxmill._store.manifest import LOCATIONS, TableFile
from voxmill._store.snapshot import Snapshot
from voxmill._store.store import rejections_in
from voxmill._store.table_writer import read_file
from voxmill._text.notices import Notice, describe_notices
from voxmill.dsp._padding import Scaling

_NEW, _DAMAGED = "new", "damaged or missing in the store"
_LISTED = 20  # reasons for rejection that a message gives
_NAMED = 5  # utterances that a message names, of those that vanished or that share a reason
_FILE_ENDING = re.compile(r"\.[A-Za-z]\w{1,7}\W?$")
_TOLERATED = 10  # rejected utterances that never fail a run, unless it is strict

_log = logging.getLogger("voxmill")


class Reasons(NamedTuple):
    """Why some utterances were left out, as a user is told."""

    excluded: int  # by the user's list, so they need no explaining
    rejected: int  # all the others
    lines: list[str]  # printable, and indented


def _problem_of(utterance: str, reason: str) -> str:
    """Return a reason without what only names its row: the place, and the row's own files."""
    words = reason.split(": ", 1)[-1].split(" ")
    return " ".join(w for w in words if not (utterance in w and _FILE_ENDING.search(w)))


def group_reasons(left_out: Iterable[Mapping[str, Any]]) -> Reasons:
    """Give each reason once, with the first utterance that has it, and then name any others."""
    groups: dict[str, list[Mapping[str, Any]]] = {}
    counts = Counter[str]()
    excluded = unlisted = 0
    for each in left_out:
        problem = _problem_of(each["id"], each["reason"])
        if problem.endswith(f"{EXCLUDED}."):
            excluded += 1
        elif problem in groups or len(groups) < _LISTED:
            counts[problem] += 1
            if counts[problem] <= 1 + _NAMED:
                groups.setdefault(problem, []).append(each)
        else:
            unlisted += 1
    lines = []
    for problem, (first, *others) in groups.items():
        lines.append(f"  {first['id']}: {first['reason']}")
        if more := counts[problem] - 1:
            ids = ", ".join(each["id"] for each in others)
            if more > _NAMED:
                ids += " and others, which --json lists"
            lines.append(f"    The same goes for {more:,} more: {ids}")
    if unlisted:
        lines.append(f"  and {unlisted:,} more, which --json lists")
    return Reasons(excluded, counts.total() + unlisted, [*map(printable, lines)])


@dataclass(frozen=True)
class Report:
    """What one run did. Its fields are the keys of `prepare --json`."""

    utterances: int
    rejected: Sequence[dict[str, Any]]
    excluded: int  # those of the rejected that are left out on purpose
    computed: dict[str, int]  # utterances, by feature
    seconds: float = 0.0
    why: dict[str, dict[str, int]] = field(default_factory=dict)  # `computed`, by reason
    removed: int = 0  # of the previous version's utterances

    def __add__(self, other: "Report") -> "Report":
        """Join the reports of a part's sections."""
        computed = {n: self.computed.get(n, 0) + count for n, count in other.computed.items()}
        rejected, excluded = [*self.rejected, *other.rejected], self.excluded + other.excluded
        utterances, seconds = self.utterances + other.utterances, self.seconds + other.seconds
        return Report(utterances, rejected, excluded, computed, seconds)

    def as_json(self) -> dict[str, Any]:
        own = {each.name: getattr(self, each.name) for each in fields(self)}
        return own | {"rejected": list(self.rejected)}

    @cached_property
    def reasons(self) -> Reasons:
        return group_reasons(self.rejected)

    @property
    def bad(self) -> int:
        return len(self.rejected) - self.excluded

    def require_few_rejected(
        self, max_rejected: float, *, strict: bool, keeps: bool = True
    ) -> None:
        """Fail the run if it rejected too much. Say so if it `keeps` its other work even then."""
        total = len(self.rejected) + self.utterances
        if not self.utterances:
            advice = "None is usable."
            if "is missing" in self.rejected[-1]["reason"]:
                advice += " If the audio is elsewhere, give its folder with --root."
        elif strict and self.bad:
            kept = "; the other work is kept" if keeps else ""
            advice = f"A strict run allows none. Fix them and run again{kept}."
        elif self.bad > max(_TOLERATED, max_rejected * total):
            kept = "; the rest of the work is kept" if keeps else ""
            advice = (
                f"That is more than corpus.max_rejected ({max_rejected:g}) allows. Fix them, or "
                f"go on without them by --set corpus.max_rejected=1{kept}."
            )
        else:
            return
        raise RejectedError(f"{self._describe_rejected()}\n{advice}", self)

    def log_rejected(self) -> None:
        """Warn of the rejected utterances, unless they are only those that the user excluded."""
        if self.reasons.rejected:
            _log.warning(self._describe_rejected())
        elif self.rejected:
            _log.info(self._describe_rejected())

    def _describe_rejected(self) -> str:
        reasons, total = self.reasons, plural(len(self.rejected) + self.utterances, "utterance")
        if not reasons.rejected:
            return f"Excluded {reasons.excluded:,} of {total}, as asked."
        besides = f", besides {reasons.excluded:,} excluded" if reasons.excluded else ""
        return "\n".join([f"Rejected {reasons.rejected:,} of {total}{besides}:", *reasons.lines])

    def describe_changes(self) -> list[str]:
        """Return a line for each reason for computing, and one for the utterances removed."""
        features: dict[tuple[str, int], list[str]] = {}
        for name, counts in self.why.items():
            for reason_and_count in counts.items():
                features.setdefault(reason_and_count, []).append(name)
        lines = [
            f"{', '.join(names)} of {plural(count, 'utterance')}: {reason}"
            for (reason, count), names in features.items()
        ]
        if self.removed:
            lines.append(f"{plural(self.removed, 'utterance')} removed, which the store had before")
        return lines


class RejectedError(DataError):
    """The error of a run that rejected too many utterances, and so committed nothing."""

    def __init__(self, message: str, report: Report) -> None:
        super().__init__(message, report)
        self.report = report

    def __str__(self) -> str:
        return str(self.args[0])


def report_on(computed: Computed) -> Report:
    rows = computed.good_rows()
    rejected = computed.scan.corpus.rejections(computed.problems)
    counts = {n: sum(map(len, computed.new_rows.get(n, ()))) for n in computed.shard_indexes}
    seconds = int(computed.samples(rows).sum()) / computed.settings.audio.rate
    return Report(len(rows), rejected, len(computed.excluded), counts, seconds)


class _RejectedRows(Sequence[dict[str, Any]]):
    """A store's table of rejected utterances, which is too large to turn into dictionaries."""

    def __init__(self, table: pa.Table) -> None:
        self._table = table

    def __len__(self) -> int:
        return len(self._table)

    def __getitem__(self, index: Any) -> Any:
        if isinstance(index, slice):
            return [self[at] for at in range(len(self))[index]]
        return rejections_in(self._table.slice(range(len(self))[index], 1))[0]

    def __iter__(self) -> Iterator[dict[str, Any]]:
        return chain.from_iterable(map(rejections_in, self._table.to_batches(2**14)))


def report_of_tables(
    store: AnyPath, tables: Mapping[str, list[TableFile]], computed: dict[str, int], seconds: float
) -> Report:
    """Report on rows whose tables are in a store's folder."""
    rejected = pa.concat_tables(read_file(store, file) for file in tables["rejected"])
    utterances, excluded = sum(f.rows for f in tables[LOCATIONS]), pc.sum(rejected["excluded"])
    return Report(utterances, _RejectedRows(rejected), excluded.as_py() or 0, computed, seconds)


def why_computed(computed: Computed, name: str, given: Recipe) -> str | None:
    """Give the reason why all of the previous version's rows lack a feature, if they do."""
    previous = computed.scan.previous
    if name not in previous.features:
        return "the feature is new"
    if name in computed.stale:
        return "its function gives other results"
    if previous.features[name].fingerprint != computed.evaluator.fingerprint(name):
        return _changed_settings(computed, name, given, previous.recipe)
    return None


def with_changes(report: Report, computed: Computed, given: Recipe) -> Report:
    """Add to a report how the store differs from its previous version, if it has one."""
    previous = computed.scan.previous
    if previous.manifest is None:
        return report
    counts = {name: count for name, count in report.computed.items() if count}
    if previous.snapshot is None:
        return replace(report, why={name: {_DAMAGED: count} for name, count in counts.items()})
    snapshot = previous.snapshot
    ids = snapshot.columns(["id"], np.arange(0) if snapshot.manifest.is_plain_text else None)["id"]
    why = {}
    for name, count in counts.items():
        new_ids = computed.scan.corpus.table["id"].take(np.concatenate(computed.new_rows[name]))
        again = pc.index_in(new_ids, ids).drop_null().to_numpy()  # rows of the previous version
        reasons = Counter({_NEW: count - len(again)})
        if reason := why_computed(computed, name, given):
            reasons[reason] = len(again)
        else:
            intact = computed.found_shards[name]
            is_lost = np.array([file not in intact for _, file, _ in snapshot.shards()])
            shards = snapshot.tables.shard_numbers(name, again)
            reasons[_DAMAGED] = int(is_lost[shards].sum())
            reasons[_changed_sources(computed, name)] = len(again) - reasons[_DAMAGED]
        why[name] = {reason: rows for reason, rows in reasons.items() if rows}
    return replace(report, why=why, removed=_count_removed(computed, ids))


def _changed_sources(computed: Computed, name: str) -> str:
    present = set(computed.scan.corpus.table.column_names) - {RAW_TEXT}
    columns = sorted({parameter_of(c) or c for c in computed.evaluator.sources(name) & present})
    in_words = ("audio" if column == AUDIO else column.replace("_", " ") for column in columns)
    return f"the {' or '.join(in_words)} changed"


def _changed_settings(computed: Computed, name: str, given: Recipe, before: Recipe | None) -> str:
    """Name the settings whose old values would give the feature another fingerprint."""
    now, evaluator = with_settings(given, computed.settings), computed.evaluator
    changed, unsure = [], []
    for key, (old, _) in differences(before or now, now).items():
        try:
            reverted, stored = settings_of(recipe(now, {key: old})), evaluator.fingerprints
            other = Evaluator(reverted, has_audio=computed.scan.has_audio, fingerprints=stored)
            if other.fingerprint(name) != evaluator.fingerprint(name):
                changed.append(key)
        except (VoxmillError, KeyError):  # its old value does not go with the other new ones
            unsure.append(key)
    keys = changed or unsure[:4]
    return f"{', '.join(keys)} changed" if keys else "the code or a tool that computes it changed"


def _count_removed(computed: Computed, before: pa.ChunkedArray) -> int:
    """Count the previous version's ids that the next will not have.

    Those that the corpus itself has lost are not among the rejected, so a warning names them.
    """
    ids = computed.scan.corpus.table["id"]
    removed = before.filter(pc.invert(pc.is_in(before, ids.take(computed.good_rows()))))
    gone = removed.filter(pc.invert(pc.is_in(removed, ids))) if len(removed) else removed
    warn_of_gone(len(gone), gone[:_NAMED].to_pylist(), len(before))
    return len(removed)


def warn_of_gone(count: int, ids: list[str], of: int) -> None:
    if count:
        some = ", ".join(map(printable, ids[:_NAMED])) + (", ..." if count > _NAMED else "")
        _log.warning(
            f"The corpus no longer has {count:,} of the store's "
            f"{plural(of, 'utterance')} ({some}), so the new version leaves them out. If "
            "that is a mistake, restore them and run again: their features are kept until `clean`."
        )


def warnings_about(snapshot: Snapshot) -> list[str]:
    """Return what deserves a look in a finished store, apart from its rejected utterances."""
    settings = settings_of(snapshot.recipe)
    table = snapshot.table("notices")
    rows = chain.from_iterable(batch.to_pylist() for batch in table.to_batches(2**14))
    found = describe_notices((row["id"], Notice(row["kind"], row["item"])) for row in rows)
    distinct = table.group_by(["kind", "item"]).aggregate([]).to_pylist() if len(table) else []
    found += settings.text.advice([Notice(**each) for each in distinct])
    for name, durations in durations_of(settings).items():
        own, tokens = (snapshot.numbers(f"{each}_length") for each in (name, durations.tokens))
        if len(unlike := np.flatnonzero(own != tokens)):
            found.append(
                f"In {plural(len(unlike), 'utterance')}, such as "
                f"{printable(snapshot.ids(unlike[:1])[0])}, there are not as many {name} as "
                "tokens. That serves for guided attention, but not for FastSpeech."
            )
    for name, feature in settings.stored.items():
        if not feature.is_pitch or feature.on_the_fly:
            continue
        if not snapshot.statistics[name].count:
            found.append(f"No frame of {name} is voiced. Is the audio silent, or whispered?")
        elif off_centre := _off_centre(snapshot, name, feature):
            found.append(f"{off_centre} {_advice_on_scaling(settings, name)}")
    return found


def is_far(mean: float, scaling: Scaling, clips: int, least: float = 0.5) -> bool:
    """Say whether some clips' mean is off by `least` deviations, and by more than chance."""
    deviations = abs(mean - np.mean(scaling.mean)) / np.mean(scaling.std)
    return bool(deviations > max(least, 2 / math.sqrt(clips)))


def _off_centre(snapshot: Snapshot, name: str, feature: StoredFeature) -> str | None:
    """Say whose pitch is far from the figure by which batches are in fact normalised, if any is."""
    if not (scaling := feature.scaling()):
        return None
    if own := feature.speaker_scalings():
        speakers, counts = np.unique(snapshot.numbers("speaker_id"), return_counts=True)
        clips = dict(zip(speakers.tolist(), counts.tolist(), strict=True))
        measured = [
            (f" of the speaker {printable(who)}", found, own[who], clips[snapshot.speakers[who]])
            for who, found in snapshot.speaker_statistics.get(name, {}).items()
            if who in own
        ]
    else:
        measured = [("", snapshot.statistics[name], scaling, snapshot.manifest.utterances)]
    for whose, found, used, count in measured:
        if is_far(found.mean, used, count):
            unit = "" if name in changed_pitch_of(settings_of(snapshot.recipe)) else " Hz"
            return (
                f"The mean {name}{whose} is {found.mean:.3g}{unit}, but batches are normalised by "
                f"{np.mean(used.mean):.3g}{unit}."
            )
    return None


def _advice_on_scaling(settings: Settings, name: str) -> str:
    averages = [other for other, feature in averages_of(settings).items() if feature.of == name]
    keys = [
        f"features.{each}.{key}"
        for each in (name, *averages)
        for key in ("mean", "std", "speaker_scales")
        if getattr(settings.scalable[each], key) is not None
    ]
    return f"To use this corpus's own figures, set {listed(keys)} to none."
