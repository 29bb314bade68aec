"""The page of an audit, or of a store or row in a notebook. Its frame and scripts are in `web`.

It has a table of every row, and for some the waveform, spectrogram, pitch, tokens and audio.
"""

import base64
import gzip
import hashlib
import html
import io
import re
from collections.abc import Iterable
from contextlib import closing, suppress
from functools import cache
from importlib import resources
from itertools import chain, zip_longest
from string import Template
from typing import Any

import msgspec
import numpy as np

from voxmill._audit.acoustics import Audio, decibels, evenly, pitch_track
from voxmill._audit.checks import Check, Flag
from voxmill._audit.measuring import Measurements, measure_texts
from voxmill._audit.sources import Source, store_source
from voxmill._audit.text_checks import pace
from voxmill._base.arrays import Array
from voxmill._base.errors import DataError
from voxmill._base.progress import format_duration
from voxmill._base.strings import encodable
from voxmill._base.threads import run_in_order
from voxmill._corpus.corpus import UNNAMED_SPEAKER
from voxmill._features.evaluator import Utterance
from voxmill._recipes.recipe import evaluator_of
from voxmill._recognition.comparing import compare
from voxmill._storage.paths import PathLike
from voxmill._storage.writing import Output
from voxmill._store.store import Store, view_of
from voxmill._store.view import Row, view_of_row
from voxmill.dsp._framing import Framing
from voxmill.dsp._resample import resample
from voxmill.dsp._spectrogram import Spectrogram, bin_centres, mel_filters, window_weights

FILE_BYTES, NOTEBOOK_BYTES = 14 * 10**6, 2 * 10**6  # a page takes details until it has so many
_LEAST_DETAILS = 0.15  # of those, however large its table is
_SAMPLED = 32  # rows with details, besides those that are flagged
_TEXT_LENGTHS = (5000, 160, 50)  # to which texts are cut, until the table fits
_FILES = ("page.html", "page.css", "dom.js", "charts.js", "detail.js", "table.js", "main.js")
_PAGE = Output("page", "<!-- {} -->", comment_last=True)

_LONGEST = 30  # seconds that are shown
_COLUMNS, _BINS = 600, 96  # of a picture, at most
_SHADES, _DEPTH = 32, 72  # and the dB that they span
_TICKS = (1000, 2000, 4000, 8000, 16000)  # Hz
_MOST_TOKENS = 2000
_LISTED, _DETAILED = 200, 4  # rows of a store in a notebook


def audit_page(
    found: Measurements, flags: dict[Check, list[Flag]], notes: list[str], budget: int, threads: int
) -> str:
    """Return the page. Details go in turn to each check's worst rows, and to an even sample."""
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
    return _render(found, data, in_turn, budget, threads)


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


def _display(store: Store, data: dict[str, Any]) -> str:
    found = measure_texts(store_source(store, with_rejected=False))
    found["pitch"][:] = [found.source.stored_median_pitch(row) for row in range(len(store))]
    rows = range(min(len(store), _DETAILED))
    return in_iframe(_render(found, data, rows, NOTEBOOK_BYTES, threads=1))


def _render(
    found: Measurements, data: dict[str, Any], detailed: Iterable[int], budget: int, threads: int
) -> str:
    """Return a page of `data` and every row, with the details of as many of `detailed` as fit."""
    title = encodable(found.source.name)
    columns = _columns(found)
    for most in _TEXT_LENGTHS:
        texts = [text if len(text) <= most else text[:most] + "…" for text in found.texts]
        columns["text"] = texts if any(texts) else None
        table = _packed(msgspec.json.encode({"title": title, "columns": columns, **data}))
        if len(table) < (1 - _LEAST_DETAILS) * budget:
            break
    room = max(budget - len(table), _LEAST_DETAILS * budget)
    parts = []

    def describe(row: int) -> str:
        details = _details(found.source, row, as_stored=data["kind"] != "audit")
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
    web = resources.files("voxmill._audit") / "web"
    frame, style, *scripts = ((web / name).read_text("utf-8") for name in _FILES)
    code = {"style": style, "script": "\n".join(scripts)}
    for name, text in list(code.items()):
        code[f"{name}_hash"] = base64.b64encode(hashlib.sha256(text.encode()).digest()).decode()
    return Template(frame), code


def check_page(path: PathLike) -> None:
    _PAGE.check(path, _is_page)


def save_page(path: PathLike, page: str) -> None:
    _PAGE.write(path, page.encode(), _is_page)


def _is_page(data: bytes) -> bool:
    """Recognise a page that has no checksum by its exact frame, style and script."""
    template, code = _template()
    frame = template.substitute(code, title="\0", table="\0", details="\0").encode()
    return bool(re.fullmatch(b"[^<]*".join(map(re.escape, frame.split(b"\0"))), data))


def in_iframe(page: str) -> str:
    """Return a page as an element for a notebook. It shares no name or style with any other."""
    style = "width:100%;height:560px;border:0;display:block"
    return f'<iframe title="voxmill" style="{style}" srcdoc="{html.escape(page)}"></iframe>'


def _packed(data: bytes) -> str:
    """Return what the page's `unpack` undoes."""
    return base64.b64encode(gzip.compress(data, 4, mtime=0)).decode()


def _details(source: Source, row: int, *, as_stored: bool) -> dict[str, Any]:
    """Return what can be shown of a row. `as_stored` draws a store's features, not its source."""
    details: dict[str, Any] = {"tokens": source.symbols(row)[:_MOST_TOKENS]}
    if row in source.problems:
        return details
    audio = source.read(row)
    stored = source.stored_levels(row) if as_stored or audio is None else None
    pitch = source.stored_pitch(row) if as_stored or audio is None else None
    if audio is not None and as_stored and source.audio == "corpus":
        audio = _as_prepared(source, audio)
    if audio is None and stored is None:
        return details
    whole = len(audio.samples) / audio.rate if audio else source.table["seconds"][row].as_py()
    seconds = min(whole, _LONGEST)

    def start_of(values: Array) -> Array:
        return values[: max(1, round(len(values) * seconds / whole))]

    if audio is not None:
        samples, rate = start_of(audio.samples), audio.rate
        details |= {"audio": _playable(samples, rate), "wave": _outline(samples)}
    pitch = None if pitch is None else start_of(pitch)
    if stored is not None:
        levels, feature = start_of(stored[0]), stored[1]
        centres = feature.centres(source.settings)
    else:
        spectrogram, centres = _display_spectrogram(rate)
        levels = decibels(spectrogram(samples))
        pitch = pitch_track(samples, rate) if pitch is None else pitch
    if pitch is not None:
        details["pitch"] = np.rint(pitch[evenly(len(pitch), _COLUMNS)]).astype(int).tolist()
    return details | {"seconds": seconds, "cut": whole > seconds, **_picture(levels, centres)}


def _as_prepared(source: Source, audio: Audio) -> Audio | None:
    """Resample and trim as the recipe did, so that the audio lines up with the features."""
    assert source.recipe is not None
    with suppress(DataError):
        utterance = Utterance(evaluator_of(source.recipe), audio=audio[:2])
        return Audio(utterance.samples, source.settings.audio.rate)
    return None


@cache
def _display_spectrogram(rate: int) -> tuple[Spectrogram, Array]:
    fft = 2 ** round(np.log2(0.045 * rate))
    framing = Framing(fft, round(0.008 * rate), fft // 2)
    filters = mel_filters(
        rate=rate, fft=fft, bins=_BINS, fmin=0, fmax=rate / 2, scale="slaney", equal_area=False
    )
    window = window_weights("hann", fft)
    spectrogram = Spectrogram(framing, window, filters, reflect=False, power=2)
    return spectrogram, bin_centres("slaney", 0, rate / 2, _BINS)


def _picture(levels: Array, centres: Array) -> dict[str, Any]:
    """Return shades, row by row from the top, and where some frequencies lie from 0 to 1."""
    levels = levels[evenly(len(levels), _COLUMNS)][:, evenly(len(centres), 2 * _BINS)]
    top = max(levels.max(), levels.min() + _DEPTH / 2)  # so that silence is dark
    shades = np.clip((levels - top + _DEPTH) / _DEPTH * _SHADES, 0, _SHADES - 1).astype(np.uint8)
    heights = (np.arange(len(centres)) + 0.5) / len(centres)
    inside = (tick for tick in _TICKS if centres[0] < tick < 0.9 * centres[-1])
    return {
        "shades": _packed((shades.T[::-1] * (256 // _SHADES)).tobytes()),
        "columns": len(shades),
        "ticks": [[tick, round(float(np.interp(tick, centres, heights)), 3)] for tick in inside],
    }


def _outline(samples: Array) -> list[list[int]]:
    """Return the highest and the lowest sample of each column, in hundredths of full scale."""
    starts = evenly(len(samples), _COLUMNS)
    extremes = (each.reduceat(samples, starts) for each in (np.maximum, np.minimum))
    return [np.rint(100 * np.clip(each, -1, 1)).astype(int).tolist() for each in extremes]


def _playable(samples: Array, rate: int) -> str:
    """Return a data URL. Every browser plays both formats, but an old libsndfile writes no MP3."""
    import soundfile

    target = 16000 if rate <= 16000 else 22050
    kind, mime = ("MP3", "mpeg") if "MP3" in soundfile.available_formats() else ("FLAC", "flac")
    audio = np.clip(resample(samples, rate, target), -1, 1)
    audio = np.pad(audio, (0, max(0, target // 10 - len(audio))))
    file = io.BytesIO()
    soundfile.write(file, audio, target, format=kind)
    return f"data:audio/{mime};base64,{base64.b64encode(file.getvalue()).decode()}"
