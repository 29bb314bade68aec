"""The page as one file: of an audit, or of a store or row in a notebook. Its code is in `web`.

It has a table of the rows, and for some of them the picture and the sound.
"""

import base64
import hashlib
import html
import io
import re
from collections.abc import Iterable, Mapping
from contextlib import closing, suppress
from functools import cache
from importlib import resources
from itertools import chain, zip_longest
from string import Template
from typing import Any

import msgspec
import numpy as np

from voxmill._audit.acoustics import Audio
from voxmill._audit.findings import Findings
from voxmill._audit.listing import Listing
from voxmill._audit.measuring import measure_texts
from voxmill._audit.pictures import details_of, packed
from voxmill._audit.scales import evenly
from voxmill._audit.sources import Source, store_source
from voxmill._base.arrays import Array
from voxmill._base.errors import DataError
from voxmill._base.hashing import fingerprint
from voxmill._base.progress import format_duration
from voxmill._base.strings import encodable
from voxmill._base.threads import run_in_order
from voxmill._features.evaluator import Utterance
from voxmill._formats.decision_lists import Decision
from voxmill._formats.safe_csv import id_needs_guard
from voxmill._recipes.recipe import evaluator_of
from voxmill._storage.paths import PathLike
from voxmill._storage.writing import Output
from voxmill._store.store import Store, view_of
from voxmill._store.view import Row, view_of_row
from voxmill.dsp._resample import resample

FILE_BYTES, NOTEBOOK_BYTES = 14 * 10**6, 2 * 10**6  # a page takes details until it has so many
_LARGEST_TABLE = 2  # times that, beyond which it lists only some rows
_LEAST_DETAILS = 0.15  # times that, however large its table is
_BYTES_A_SECOND = 12_000  # so that no clip's sound takes over about half of a page
_SAMPLED = 32  # rows with details, besides those that are flagged
_LISTED, _DETAILED = 200, 4  # rows of a store in a notebook
_SCRIPTS = (
    "dom turns view in_file on_server charts speakers player detail table editor deciding main"
)
_PAGE = Output("page", "<!-- {} -->", comment_last=True)


def audit_page(
    findings: Findings, decisions: Mapping[str, Decision], budget: int, threads: int
) -> str:
    """Return the page. Details go in turn to each check's worst rows, and to an even sample.

    Findings that a review has settled come last.
    """
    ids, source = findings.found.ids, findings.found.source
    unsettled = []
    settled: list[int | None] = []
    for check, own in findings.flags.items():
        queue: list[int | None] = []
        for flag in own:
            decision = decisions.get(ids[flag.row])
            is_settled = decision and decision.answers(check.name)
            (settled if is_settled else queue).extend([flag.row, flag.other])
        unsettled.append([row for row in queue if row is not None])
    sample = source.rows[evenly(len(source.rows), _SAMPLED)].tolist()
    in_turn = chain(*zip_longest(*unsettled, sample), settled)
    marks = source.listed.marks(ids)
    extra = {
        "kind": "audit",
        "decisions": {name: decision._asdict() for name, decision in decisions.items()},
        "guarded": sorted(filter(id_needs_guard, {*ids, *decisions})),
        "marks": {name: mark for name, mark in zip(ids, marks, strict=True) if mark},
        # Under this name a browser keeps the decisions that are made on the page.
        "identity": fingerprint(
            [encodable(f"{source.root} {source.name}"), ids[:1], "".join(marks)]
        ),
    }
    wanted = list(dict.fromkeys(row for row in in_turn if row is not None))
    return _render(Listing(findings), extra, wanted, budget, threads)


def html_of(item: Store | Row) -> str:
    """Return what a notebook shows. Of a store, only an even sample of the rows is read."""
    if isinstance(item, Row):
        return _display(Store(view_of_row(item)), {"kind": "row"})
    view = view_of(item)
    if not view.snapshot.manifest.samples:
        totals = [("Sentences", f"{len(item):,}")]
    else:
        totals = [
            ("Utterances", f"{len(item):,}"),
            ("Audio", format_duration(item.seconds)),
            ("Speakers", f"{np.count_nonzero(np.bincount(view.numbers('speaker_id'))):,}"),
        ]
    totals.append(("Recipe", item.recipe.name))
    notes = [f"What follows is of {_LISTED} rows, spread evenly."] if len(item) > _LISTED else []
    sample = Store(view.take(evenly(len(item), _LISTED)))
    return _display(sample, {"kind": "store", "totals": totals, "notes": notes})


def _display(store: Store, extra: dict[str, Any]) -> str:
    found = measure_texts(store_source(store, with_rejected=False))
    found["pitch"][:] = [found.source.stored_median_pitch(row) for row in range(len(store))]
    rows = list(range(min(len(store), _DETAILED)))
    return in_iframe(_render(Listing(Findings(found)), extra, rows, NOTEBOOK_BYTES, threads=1))


def _render(
    listing: Listing, extra: dict[str, Any], wanted: list[int], budget: int, threads: int
) -> str:
    """Return a page of the rows, with the details of as many of those `wanted` as fit."""
    found, count = listing.found, len(listing.found.ids)
    data = listing.overview() | {"speakers": listing.speakers(), "count": count} | extra
    rows = np.arange(count)
    while True:
        if marks := extra.get("marks"):
            named = chain((found.ids[row] for row in rows.tolist()), extra["decisions"])
            data["marks"] = {name: marks[name] for name in named if name in marks}
        table = packed(msgspec.json.encode(data | {"columns": listing.columns(rows)}))
        excess = len(table) / (_LARGEST_TABLE * budget)
        if excess <= 1 or len(rows) <= _SAMPLED:
            break
        rows = _some_rows(count, wanted, int(0.9 * len(rows) / excess))
    room = max(budget - len(table), _LEAST_DETAILS * budget)

    def describe(row: int) -> str:
        audio = found.source.read(row)
        as_stored = extra["kind"] != "audit"
        if audio is not None and as_stored and found.source.audio == "corpus":
            audio = _as_prepared(found.source, audio)
        details = details_of(found, row, audio, as_stored=as_stored)
        if audio is not None and details["seconds"] * _BYTES_A_SECOND < budget:
            details["audio"] = _playable(audio)
        # With no "<" in it, no text can end the element or start a comment.
        return f'"{row}":' + msgspec.json.encode(details).decode().replace("<", r"\u003c")

    listed = np.isin(wanted, rows).tolist()
    readable = (
        row
        for row, is_listed in zip(wanted, listed, strict=True)
        if is_listed and row not in found.unreadable
    )
    with closing(run_in_order(describe, readable, threads=threads, ahead=threads - 1)) as parts:
        details = f"{{{','.join(_fitting(parts, room))}}}"
    return filled_frame(encodable(found.source.name), table=table, details=details)


def _some_rows(count: int, wanted: list[int], most: int) -> Array:
    """Return at most so many rows: the first of those wanted, and then an even sample."""
    first = wanted[: max(most, _SAMPLED)]
    return np.union1d(first, evenly(count, max(0, most - len(first)))).astype(np.int64)


def _fitting(parts: Iterable[str], room: float) -> Iterable[str]:
    """Yield parts until the room is all but full. A long clip must not shut out the rest."""
    misfits = 0
    for part in parts:
        if len(part) <= room:
            room -= len(part)
            yield part
        elif (misfits := misfits + 1) > 3:
            return


def filled_frame(title: str, *, table: str = "", details: str = "") -> str:
    """Return the page. With no table it asks its server, which it may otherwise not do."""
    template, code = _template()
    sources = "media-src data:" if table else "media-src 'self'; connect-src 'self'"
    title = html.escape(title)
    return template.substitute(code, sources=sources, title=title, table=table, details=details)


@cache
def _template() -> tuple[Template, dict[str, str]]:
    """Return the page's frame, and its style and script with the hashes that let only them run."""
    web = resources.files("voxmill._audit") / "web"
    names = "page.html", "page.css", *(f"{name}.js" for name in _SCRIPTS.split())
    frame, style, *scripts = ((web / name).read_text("utf-8") for name in names)
    code = {"style": style, "script": "\n".join(scripts)}
    for name, text in list(code.items()):
        code[f"{name}_hash"] = _hash_of(text.encode())
    return Template(frame), code


def _hash_of(code: bytes) -> str:
    return base64.b64encode(hashlib.sha256(code).digest()).decode()


def check_page(path: PathLike) -> None:
    _PAGE.check(path, _is_page)


def save_page(path: PathLike, page: str) -> None:
    _PAGE.write(path, page.encode(), _is_page)


def _is_page(data: bytes) -> bool:
    """Recognise a page that has no checksum by its exact frame, and by the hashes of its code."""
    frame = re.escape(_template()[0].template)
    pattern = re.sub(r"\\\$\w+", "[^<]*", re.sub(r"\\\$(style|script)\b", "(.*?)", frame))
    match = re.fullmatch(pattern.encode(), data, re.DOTALL)
    return bool(match and all(_hash_of(code).encode() in data for code in match.groups()))


def in_iframe(page: str) -> str:
    """Return a page as an element for a notebook. It shares no name or style with any other."""
    style = "width:100%;height:560px;border:0;display:block"
    return f'<iframe title="voxmill" style="{style}" srcdoc="{html.escape(page)}"></iframe>'


def _as_prepared(source: Source, audio: Audio) -> Audio | None:
    """Resample and trim as the recipe did, so that the audio lines up with the features."""
    assert source.recipe is not None
    with suppress(DataError):
        utterance = Utterance(evaluator_of(source.recipe), audio=audio[:2])
        return Audio(utterance.samples, source.settings.audio.rate)
    return None


def _playable(audio: Audio) -> str:
    """Return a data URL. Every browser plays both formats, but an old libsndfile writes no MP3."""
    import soundfile

    rate = 16000 if audio.rate <= 16000 else 22050
    kind, mime = ("MP3", "mpeg") if "MP3" in soundfile.available_formats() else ("FLAC", "flac")
    samples = np.clip(resample(audio.samples, audio.rate, rate), -1, 1)
    samples = np.pad(samples, (0, max(0, rate // 10 - len(samples))))
    file = io.BytesIO()
    soundfile.write(file, samples, rate, format=kind)
    return f"data:audio/{mime};base64,{base64.b64encode(file.getvalue()).decode()}"
