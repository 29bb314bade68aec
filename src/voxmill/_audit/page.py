"""The page: what goes into it, and how it is put together from the files in `web`."""

import base64
import hashlib
import html
import re
from collections.abc import Iterable
from contextlib import closing
from functools import cache
from importlib import resources
from itertools import chain, zip_longest
from string import Template
from typing import Any

import msgspec
import numpy as np

from voxmill._audit.comparison import compare
from voxmill._audit.details import details_of, packed
from voxmill._audit.findings import Check, Flag
from voxmill._audit.measuring import Measurements
from voxmill._audit.numbers import evenly
from voxmill._audit.text_checks import pace
from voxmill._base.arrays import Array
from voxmill._base.progress import format_duration
from voxmill._base.threads import run_in_order
from voxmill._corpus.corpus import UNNAMED_SPEAKER, encodable
from voxmill._storage.paths import PathLike
from voxmill._storage.writing import Output

FILE_BYTES, NOTEBOOK_BYTES = 14 * 10**6, 2 * 10**6  # a page takes details until it has so many
_LEAST_DETAILS = 0.15  # of those, however large its table is
_SAMPLED = 32
_TEXT_LENGTHS = (5000, 160, 50)  # to which texts are cut, until the table fits
_SCRIPTS = ("dom.js", "charts.js", "detail.js", "table.js", "main.js")
_PAGE = Output("page", "<!-- {} -->", comment_last=True)


def audit_page(
    found: Measurements,
    flags: dict[Check, list[Flag]],
    notes: list[str],
    *,
    budget: int,
    threads: int,
) -> str:
    flagged = {flag.row for own in flags.values() for flag in own}
    count = len(found.ids)
    data = {
        "kind": "audit",
        "totals": [
            ("Utterances", f"{count:,}"),
            ("Audio", format_duration(float(np.nansum(found["seconds"])))),
            ("Speakers", f"{len(np.unique(found.speakers[1][found.source.rows])):,}"),
            ("Flagged", f"{len(flagged):,}", f"{len(flagged) / max(1, count):.1%}"),
        ],
        "notes": notes,
        "checks": [
            {
                "title": check.title,
                "name": check.name,
                "advice": check.advice,
                "rows": [flag.row for flag in own],
                "details": [flag.detail for flag in own],
            }
            for check, own in flags.items()
        ],
    }
    queues = [[flag.row for flag in own] for own in flags.values()]
    queues.append(found.source.rows[evenly(len(found.source.rows), _SAMPLED)].tolist())
    in_turn = dict.fromkeys(row for row in chain(*zip_longest(*queues)) if row is not None)
    return render(found, data, in_turn, budget=budget, threads=threads, as_stored=False)


def render(
    found: Measurements,
    data: dict[str, Any],
    detailed: Iterable[int],
    *,
    budget: int,
    threads: int,
    as_stored: bool,
) -> str:
    """Return a page of `data` and every row, with the details of as many of some rows as fit."""
    title, columns = encodable(found.source.name), _columns(found)
    for most in _TEXT_LENGTHS:
        texts = [text if len(text) <= most else text[:most] + "…" for text in found.texts]
        columns["text"] = texts if any(texts) else None
        table = packed(msgspec.json.encode({"title": title, "columns": columns, **data}))
        if len(table) < (1 - _LEAST_DETAILS) * budget:
            break
    room, parts = max(budget - len(table), _LEAST_DETAILS * budget), []

    def describe(row: int) -> str:
        details = details_of(found.source, row, as_stored=as_stored)
        if row in found.heard:
            details["changes"] = compare(found.texts[row], found.heard[row])[1]
        # With no "<" in it, no text can end the element or start a comment.
        return f'"{row}":' + msgspec.json.encode(details).decode().replace("<", r"\u003c")

    readable = (r for r in detailed if r not in found.unreadable and r not in found.source.problems)
    with closing(run_in_order(describe, readable, threads=threads, ahead=threads - 1)) as described:
        for part in described:
            if (room := room - len(part)) < 0:
                break
            parts.append(part)
    template, code = _template()
    details = f"{{{','.join(parts)}}}"
    return template.substitute(code, title=html.escape(title), table=table, details=details)


def _columns(found: Measurements) -> dict[str, Any]:
    def numbers(values: Array, digits: int) -> list[float] | None:
        return None if np.isnan(values).all() else list(values.round(digits).tolist())  # NaN: null

    names, speakers = found.speakers
    named = [name if name != UNNAMED_SPEAKER else "" for name in names]
    splits = found.source.strings("split")
    return {
        "id": found.ids,
        "speaker": speakers.tolist() if any(named) else None,  # each a place among the names
        "names": named,
        "split": splits if any(splits) else None,
        "seconds": numbers(found["seconds"], 2),
        "pace": numbers(pace(found), 1),
        "pitch": numbers(found.of_speech("pitch"), 0),
        "loudness": numbers(found.of_speech("loudness"), 1),
        "disagreement": numbers(100 * found["disagreement"], 0),
    }


@cache
def _template() -> tuple[Template, dict[str, str]]:
    """Return the page's frame, and its style and script with the hashes that let only them run."""

    def read(name: str) -> str:
        return (resources.files("voxmill._audit") / "web" / name).read_text("utf-8")

    code = {"style": read("page.css"), "script": "\n".join(map(read, _SCRIPTS))}
    for name, text in list(code.items()):
        code[f"{name}_hash"] = base64.b64encode(hashlib.sha256(text.encode()).digest()).decode()
    return Template(read("page.html")), code


def check_page(path: PathLike) -> None:
    _PAGE.check(path, _is_page)


def save_page(path: PathLike, page: str) -> None:
    _PAGE.write(path, page.encode(), _is_page)


def _is_page(data: bytes) -> bool:
    """Know a page that has no mark by its frame, style and script, to the letter."""
    template, code = _template()
    frame = template.substitute(code, title="\0", table="\0", details="\0").encode()
    return bool(re.fullmatch(b"[^<]*".join(map(re.escape, frame.split(b"\0"))), data))


def framed(page: str) -> str:
    """Return a page as an element for a notebook. It shares no name or style with any other."""
    style = "width:100%;height:560px;border:0;display:block"
    return f'<iframe title="voxmill" style="{style}" srcdoc="{html.escape(page)}"></iframe>'
