"""What the commands print."""

import json
import sys
import textwrap
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from itertools import groupby
from typing import TYPE_CHECKING, Any

import numpy as np

from voxmill._base.errors import plural, printable
from voxmill._base.progress import format_duration
from voxmill._corpus.understanding import describe_understanding, describe_unread_text
from voxmill._recipes.toml import toml_value
from voxmill._storage.paths import AnyPath, as_path
from voxmill._store.store import Store, describe_size

if TYPE_CHECKING:
    from voxmill._audit.auditing import Audit
    from voxmill._preparation.report import Report
    from voxmill._segmenting.segment import Segments
    from voxmill._store.maintenance import Cleaning, Verification

_LISTED = 20  # utterances, before the rest are left to --json
_FINDINGS = 10  # likewise, of each check


def print_json(value: dict[str, Any]) -> None:
    print(json.dumps(value, allow_nan=False))


def print_columns(rows: Iterable[Sequence[str]], indent: str = "") -> None:
    table = [[printable(cell) for cell in row] for row in rows]
    widths = [max(map(len, column)) for column in zip(*table, strict=True)]
    for row in table:
        print(indent + "  ".join(map(str.ljust, row, widths)).rstrip())


@contextmanager
def keeping_work() -> Iterator[None]:
    """Tell a user who stops a run that it need not start afresh."""
    try:
        yield
    except KeyboardInterrupt:
        print("Stopped. The work that is done is kept for the next run.", file=sys.stderr)
        raise


def run_and_report(
    work: Callable[[], tuple[Store | None, "Report"]], path: AnyPath, *, as_json: bool
) -> None:
    """Make or update a store, and say how that went."""
    from voxmill._preparation.report import RejectedError

    try:
        with keeping_work():
            store, report = work()
    except RejectedError as error:
        if as_json:
            print_json({**error.report.as_json(), "seconds": None, "error": str(error)})
        raise
    if as_json:
        print_json(report.as_json())
    else:
        print_prepared(path, store, report)


def print_prepared(path: AnyPath, store: Store | None, report: "Report") -> None:
    """Print a report, which with no store is that of one part."""
    size = f"{plural(report.utterances, 'utterance')} in this part"
    if store is not None:
        size = describe_size(store)
    if report.reasons.rejected:
        size += f", {report.reasons.rejected:,} rejected"
    if report.reasons.excluded:
        size += f", {report.reasons.excluded:,} excluded"
    print(f"{path}: {size}.")
    counts = [f"{name} {count:,}" for name, count in report.computed.items() if count]
    print(f"Computed: {', '.join(counts)}." if counts else "Nothing needed computing.")
    print_columns(([line] for line in report.describe_changes()), "  ")
    if store is None:
        print("When every part is done, run the same command without --part to join them.")


def print_segments(dest: str, done: "Segments", *, is_part: bool) -> None:
    from voxmill._segmenting.segment import LIST, REPORT

    folder, share = as_path(dest), done.kept_seconds / max(done.speech_seconds, 0.01)
    length = format_duration(sum(row["end"] - row["start"] for row in done.clips))
    counts = (
        f"{plural(len(done.clips), 'clip')} ({length}) of {plural(done.recordings, 'recording')}"
    )
    if is_part:
        print(f"{dest}: {counts} in this part.")
        print("When every part is done, run the same command without --part to write the list.")
        return
    print(f"{folder / LIST}: {counts}, with {share:.0%} of the speech.")
    if reasons := Counter(each["reason"] for each in done.left_out):
        passages = ", ".join(f"{count:,} ({reason})" for reason, count in reasons.most_common())
        print(f"Passages left out: {passages}. {folder / REPORT} lists them.")
    if lacking := sum(not row["text"] for row in done.clips):
        have = "has" if lacking == 1 else "have"
        print(
            f"{plural(lacking, 'clip')} {have} no text. For that, add --asr openai/whisper-small."
        )


def print_verification(path: str, found: "Verification") -> None:
    state = "all intact" if found.ok else f"{len({each.file for each in found.damaged}):,} damaged"
    print(f"{path}: {plural(found.files, 'file')}, {_megabytes(found.bytes)}, {state}.")
    for each in found.damaged:
        print(f"  {each.file}: {each.problem}.")
        if ids := each.utterances:
            named = ", ".join(ids[:_LISTED])
            if len(ids) > _LISTED:
                named += f" and {len(ids) - _LISTED:,} more, which --json lists"
            print(printable(f"    It loses the {each.feature} of {named}."))


def print_cleaning(path: str, done: "Cleaning") -> None:
    print(f"{path}: freed {_megabytes(max(0, done.freed))}, in {plural(done.files, 'file')}.")
    if done.versions_kept:
        kept = plural(done.versions_kept, "earlier version")
        print(f"Kept {kept}: open in some process, or replaced within --keep-days.")
    if done.unfinished_kept:
        print(f"Kept {_megabytes(done.unfinished_kept)} not yet committed; see --keep-days.")


def _megabytes(size: int) -> str:
    return f"{size / 1e6:,.1f} MB"


def print_facts(facts: dict[str, Any]) -> None:
    """Print what `info` found of a store or a corpus."""
    from voxmill._preparation.report import group_reasons

    is_of_store = "recipe" in facts
    rates = ", ".join(f"{rate:,}" for rate in facts["rates"])
    rows = [
        ("Layout", facts["layout"]),
        ("Utterances", f"{facts['utterances']:,}"),
        ("Audio", format_duration(facts["seconds"]) + (f" at {rates} Hz" if rates else "")),
        ("Speakers", f"{facts['speakers']:,}"),
    ]
    if "transcribed" in facts:
        rows.append(("Transcribed", f"{facts['transcribed']:,}"))
    if facts["splits"]:
        rows.append(("Splits", ", ".join(f"{name} {n:,}" for name, n in facts["splits"].items())))
    if facts.get("columns"):
        rows.append(("Other columns", ", ".join(facts["columns"])))
    if not is_of_store:
        rows += describe_understanding(facts["understood"])
    else:
        rows.append(("Recipe", facts["recipe"]))
        if spelling := facts["spelled_with"]:
            dropped = f"{plural(facts['dropped'], 'character')} dropped or unknown"
            how = (
                f"tokenised by {model}"
                if (model := facts["tokeniser"])
                else f"spelled with {spelling}"
            )
            rows.append(("Text", f"{how}; {dropped}"))
        for name, ids in facts["labels"].items():
            some = printable(", ".join([*ids][:_LISTED])) + (", ..." if len(ids) > _LISTED else "")
            rows.append(("Classes", f"{len(ids):,} in {name}: {some}"))
        rows.append(("Size", _megabytes(facts["bytes"])))
    reasons = group_reasons(facts["rejected"])
    if reasons.excluded:
        rows.append(("Excluded", f"{reasons.excluded:,}"))
    print_columns([*rows, ("Rejected", f"{reasons.rejected:,}")])
    for line in reasons.lines:
        print(line)
    if facts.get("unread_text"):
        print("", "No row has a transcript.", *describe_unread_text(facts["unread_text"]), sep="\n")
    if is_of_store:
        print()
        heading = ("Feature", "Type", "Width", "Mean", "Std", "Min", "Max")
        print_columns([heading, *(_feature_row(name, facts) for name in facts["features"])])


def _feature_row(name: str, facts: dict[str, Any]) -> list[str]:
    feature, stats = facts["features"][name], facts["stats"].get(name)
    figures = [""] * 4
    if stats and stats["count"]:
        pooled = np.sqrt(np.mean(np.square(stats["std"])) + np.var(stats["mean"]))  # over all bins
        values = (np.mean(stats["mean"]), pooled, np.min(stats["min"]), np.max(stats["max"]))
        figures = [f"{value:.2f}" for value in values]
    return [name, feature["dtype"], str(np.prod(feature["shape"], dtype=int)), *figures]


def print_differences(first: str, second: str, found: dict[str, tuple[Any, Any]]) -> None:
    def shown(value: Any) -> str:
        text = "-" if value is None else toml_value(value)
        return text if len(text) <= 50 else f"{text[:23]} ... {text[-22:]}"

    def as_whole(feature: str, side: int) -> str:
        if (kind := found[f"{feature}.kind"][side]) is None:
            return "-"
        is_off = found.get(f"{feature}.enabled", (None, None))[side] is False
        return f"kind {toml_value(kind)}" + (", not enabled" if is_off else "")

    rows = {}
    for key, (a, b) in found.items():
        feature = ".".join(key.split(".")[:2])
        if None in found.get(f"{feature}.kind", ()):  # one recipe lacks all of it
            rows[feature] = feature, as_whole(feature, 0), as_whole(feature, 1)
        else:
            rows[key] = key, shown(a), shown(b)
    if rows:
        print_columns([("Setting", first, second), *rows.values()])
    else:
        print("They have the same settings.")


def print_audit_json(result: "Audit") -> None:
    from voxmill._formats.id_lists import mark_of

    keys = ("utterances", "seconds", "findings", "settled", "notes", "skipped")
    marked = [
        each | {"mark": mark} if (mark := mark_of(each["id"])) else each for each in result.findings
    ]
    print_json({key: getattr(result, key) for key in keys} | {"findings": marked})


def print_audit(result: "Audit", only: list[str] | None = None) -> None:
    from voxmill._audit.findings import describe_skipped

    for check, group in groupby(result.findings, lambda finding: finding["check"]):
        own = list(group)
        print(f"{check} ({len(own):,}). {own[0]['advice']}")
        print_columns(((each["id"], each["detail"]) for each in own[:_FINDINGS]), "  ")
        if len(own) > _FINDINGS:
            print(f"  and {len(own) - _FINDINGS:,} more, which --json, --save and --html list")
        print()
    for note in (*result.notes, *describe_skipped(result.skipped)):
        print(printable(note))
    flagged = len({finding["id"] for finding in result.findings})
    size = f"{plural(result.utterances, 'utterance')}, {format_duration(result.seconds)}"
    found = f"{flagged:,} flagged" if flagged else "nothing found"
    if result.settled:
        found = f"{flagged:,} newly flagged" if flagged else "nothing new"
        found += f", and {plural(result.settled, 'finding')} settled in review"
    print(f"{size}: {found}." + (f" Checked only: {', '.join(only)}." if only else ""))


def print_identified(found: dict[str, Any]) -> None:
    matches = found["matches"]
    if not matches:
        _say("No recipe fits.", *found["notes"])
        if nearest := found["nearest"]:
            error = f"The nearest settings leave an error of {nearest['error']:.2g}."
            _say(" ".join([error, *nearest["notes"]]))
            print("\n" + textwrap.indent(nearest["recipe"], "    "), end="")
    elif "audio.rate" in (best := matches[0])["settings"]:
        fits = f"No built-in recipe fits, but this one does, with an error of {best['error']:.2g}."
        _say(fits, *best["notes"], prefix="# ")
        print(f"\n{best['recipe']}", end="")
    else:
        for match in matches:
            changes = {k: v for k, v in match["settings"].items() if not isinstance(v, list)}
            options = "".join(f" --set {key}={toml_value(value)}" for key, value in changes.items())
            print(f"{match['recipe']}{options} fits, with an error of {match['error']:.2g}.")
        if len(matches) > 1:
            print("They give the same numbers for this clip.")
        _say(*dict.fromkeys(note for match in matches for note in match["notes"]))


def _say(*paragraphs: str, prefix: str = "") -> None:
    for paragraph in paragraphs:
        print(textwrap.fill(paragraph, 96, initial_indent=prefix, subsequent_indent=prefix))
