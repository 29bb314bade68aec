"""Turning Lhotse's cuts, supervisions and recordings into rows."""

import json
from collections.abc import Iterator
from typing import Any

from voxmill._base.errors import DataError
from voxmill._base.settings import RATES
from voxmill._corpus.commands import UNCHECKED, command_columns
from voxmill._corpus.corpus import Row, as_text, unreserved
from voxmill._corpus.locate import Search
from voxmill._corpus.roles import role_of
from voxmill._corpus.tar_files import Member
from voxmill._corpus.times import check_span
from voxmill._storage.paths import is_url

CHOSEN_ROLES = ("text", "speaker", "split", "language")  # which a custom field may have
STICKS_OUT = (
    "it sticks out of its cut, and Shar keeps only the cut's audio. Write cuts that hold whole "
    "supervisions, as trim_to_supervisions does"
)
_LABELS = ("id", "text", "speaker", "language", "gender")
_ROUNDING = 0.002  # seconds by which a supervision may pass its audio's edge
_WORD_SLACK = 0.1  # and a word its supervision's
_STORED_ELSEWHERE = frozenset(("storage_type", "array", "sources"))  # keys of arrays and audio


def recording_row(recording: Row, search: Search) -> Row:
    channels = _channels(recording.get("channel_ids"))
    return _audio(recording, channels, 0, recording["duration"], search)


def supervision_row(supervision: Row, recording: Row, search: Search) -> Row:
    whole = {"id": recording["id"], "start": 0, "recording": recording}
    return _supervised(supervision, whole, None, search)


def cut_rows(cut: Row, search: Search, member: Member | None = None) -> Iterator[Row]:
    """Yield a row for each supervision, or else one for the cut. In Shar, `member` is its audio."""
    if "tracks" in cut or cut.get("type") == "PaddingCut":
        kind = cut.get("type", "MixedCut")
        raise DataError(f"it is a {kind}, of mixed or padded audio. Use the original cuts")
    if not cut.get("recording"):
        raise DataError("it has no recording. Export cuts that have one")
    if member:
        source = {"type": "shar", "channels": _channels(cut["channel"]), "source": member}
        own = {"sources": [source], "duration": cut["duration"], "transforms": None}
        cut = cut | {"start": 0, "recording": cut["recording"] | own}
    in_shar = (cut.get("features") or {}).get("storage_type") == "shar"
    if in_shar and cut["recording"]["duration"] - cut["duration"] > _ROUNDING:
        raise DataError("Shar has lost its start. Write it again with the field 'recording'")
    supervisions = cut.get("supervisions") or [{"start": 0, "duration": cut["duration"]}]
    for each in supervisions:
        yield _supervised(each, cut, member, search)


def _supervised(supervision: Row, cut: Row, member: Member | None, search: Search) -> Row:
    """Return a supervision's row. It has all of its own span, even beyond its cut's."""
    recording, duration = cut["recording"], supervision["duration"]
    row = {key: as_text(supervision.get(key)) for key in _LABELS}
    row["id"] = row["id"] or as_text(cut["id"])
    start = cut["start"] + supervision["start"]
    if -_ROUNDING < start < 0:
        start = 0
    if member and not (start >= 0 and start + duration < cut["duration"] + _ROUNDING):
        return row | {"recording": as_text(recording["id"]), "problem": STICKS_OUT}
    try:
        row |= _audio(recording, _spoken_on(supervision, cut), start, duration, search)
    except DataError as error:
        return row | {"problem": str(error)}
    if supervision.get("alignment"):
        row |= _word_times(supervision, start, is_placed=not member or _is_uncut(supervision, cut))
    custom = supervision.get("custom") or {}
    if cut.get("custom") or custom or search.roles.headers:
        is_only = len(cut.get("supervisions") or ()) < 2
        _add_custom(row, cut.get("custom") or {}, custom, is_only, search)
    return row


def _add_custom(row: Row, of_cut: Row, own: Row, is_only: bool, search: Search) -> None:
    """Add custom fields. They fill a row's gaps, but replace a label only if the user says so."""
    fields = {
        name: value
        for name, value in (of_cut | own).items()
        if not (isinstance(value, dict) and _STORED_ELSEWHERE & value.keys())
    }
    for role in CHOSEN_ROLES:
        name = search.roles.headers.get(role)
        if name is None and not row.get(role):
            named = sorted((n for n in fields if role_of(n) == role), key=lambda n: n != role)
            # A cut's text or speaker is not that of each of several supervisions.
            name = next((n for n in named if is_only or n in own or role == "split"), None)
        if name in fields:
            row[role] = as_text(fields.pop(name) if name == role else fields[name])
        elif name is not None:
            row[role] = row.get(name)
    for name, value in fields.items():
        if role_of(name) == "channel":  # which would choose another than Lhotse does
            name = f"custom_{name}"
        elif row.get(name) is not None:
            name = f"corpus_{name}"
        row[unreserved(name)] = value


def _word_times(supervision: Row, start: float, *, is_placed: bool) -> Row:
    """Return the words' times from the row's start, where Lhotse's are from the recording's.

    Unless the row `is_placed` in its recording, they are known only if they fill it. An alignment
    that cannot be moved so is kept as it is written.
    """
    alignment, duration = supervision["alignment"], supervision["duration"]
    written = alignment.get("word") or alignment.get("words") or ()
    items = [[*item.values()] if isinstance(item, dict) else item for item in written]
    if not items:
        return {"alignment": alignment}
    first, last = min(item[1] for item in items), max(item[1] + item[2] for item in items)
    if not is_placed and abs(last - first - duration) < _ROUNDING:
        start, is_placed = first, True
    if not is_placed or first < start - _WORD_SLACK or last > start + duration + _WORD_SLACK:
        return {"alignment": alignment}
    words = [
        [word, round(max(0, at - start), 6), round(at + length - start, 6)]
        for word, at, length, *_ in items
        if word.strip()  # a pause has none
    ]
    return {"word_times": json.dumps(words, ensure_ascii=False)}


def _is_uncut(supervision: Row, cut: Row) -> bool:
    """Say whether a cut in Shar, which keeps no start, is named as one of a whole recording is."""
    name, recording = str(cut["id"]), str(cut["recording"]["id"])
    return name == recording or (name.startswith(recording) and name != supervision["id"])


def _channels(channel: Any) -> list[int]:
    return channel if isinstance(channel, list) else [] if channel is None else [channel]


def _spoken_on(supervision: Row, cut: Row) -> list[int]:
    """Return the channels that a supervision and its cut have in common."""
    own, of_cut = _channels(supervision.get("channel")), _channels(cut.get("channel"))
    common = [channel for channel in own if channel in of_cut]
    if own and of_cut and not common:
        raise DataError(f"it is on channel {own}, and its cut on {of_cut}. Make them agree")
    return common or own or of_cut


def _audio(recording: Row, wanted: list[int], start: float, length: float, search: Search) -> Row:
    """Return the `audio_` columns for a span of a recording, its id, and the span's `seconds`."""
    sources = [s for s in recording["sources"] if not wanted or set(wanted) & set(s["channels"])]
    if not sources:
        raise DataError(f"its recording has no channel {wanted}. Check the manifest")
    channels = sources[0]["channels"] if len(sources) == 1 else []
    if not channels or (len(wanted) > 1 and set(wanted) != set(channels)):
        problem = "its channels are not one, or all of one file. Make it a cut of one channel"
        raise DataError(problem)
    row = _source(sources[0], search)
    if recording.get("transforms") and search.run_commands and row.get("audio_rate"):
        row = {"audio_command": row[UNCHECKED]}  # an emulation that gives way drops its rate
    row["recording"] = as_text(recording["id"])
    if len(wanted) == 1 and len(channels) > 1:
        row.setdefault("audio_channel", channels.index(wanted[0]))
    if transforms := recording.get("transforms"):
        row["audio_rate"] = _rate_after(transforms, row.get("audio_rate"))
    if start or abs(length - recording["duration"]) * recording["sampling_rate"] >= 0.5:
        if fault := check_span(start, start + length):
            raise DataError(fault)
        row |= {"audio_start": float(start), "audio_end": float(start + length)}
    return row | {"seconds": round(length, 4)}


def _source(source: Row, search: Search) -> Row:
    kind, place = source["type"], source["source"]
    if isinstance(place, Member):
        return place.columns
    if kind == "command":
        return command_columns(str(place), may_run=search.run_commands)
    if kind == "url" and "://" in place and not is_url(place):
        raise DataError(f"its audio is at {place[:200]}, where voxmill cannot read. Download it")
    if kind in ("file", "url"):
        return {"audio_file": str(place).replace("\\", "/")}
    if kind == "shar":
        advice = "Name the files as Lhotse does: cuts.000000.jsonl.gz beside recording.000000.tar"
        raise DataError(f"its audio is in a Shar. {advice}")
    raise DataError(f"its audio is of the type {kind!r}. Save it as a file")


def _rate_after(transforms: list[Row], of_command: int | None) -> int:
    """Return the one rate that keeps the band that a chain of resamplings does."""
    if changes := {each["name"] for each in transforms} - {"Resample"}:
        names = ", ".join(sorted(changes))
        raise DataError(f"its recording is changed by {names}. Use the original cuts")
    rates = [int(each["kwargs"]["target_sampling_rate"]) for each in transforms]
    lowest = min(*rates, of_command or rates[-1])
    loses_more = of_command or lowest < transforms[0]["kwargs"]["source_sampling_rate"]
    if (rate := lowest if loses_more else rates[-1]) not in RATES:
        raise DataError(f"it is resampled to {rate} Hz, which is past the limits. Check the rate")
    return rate
