"""Grouping a tar file's members into samples, and their fields into columns.

By WebDataset's rule, `s0.text.txt` is the field `text.txt` of the sample whose key is `s0`. Other
tar files have dots within names, as in `a.1.wav`, so a member named after a clip is that clip's.
"""

import json
from collections import defaultdict
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from itertools import islice
from typing import Any

from voxmill._audio.clips import Clip
from voxmill._audio.decoding import OVERSHOOT
from voxmill._base.errors import DataError, UsageError
from voxmill._corpus.audio_names import is_audio_name, split_audio_name
from voxmill._corpus.corpus import Columns, Row
from voxmill._corpus.headers import read_headers
from voxmill._corpus.json_files import Entry
from voxmill._corpus.records import Records, records_of
from voxmill._corpus.roles import role_of
from voxmill._corpus.tar_files import Member
from voxmill._corpus.times import IN_SAMPLES
from voxmill._storage.paths import AnyPath
from voxmill._storage.text_files import LONGEST_LINE, decode_text, with_encoding_option

_TEXTS = ("txt", "text", "lab", "transcript", "transcription", "sentence", "wrd")
_READABLE = (*_TEXTS, "json", "cls", "label", "speaker", "spk", "lang", "language")
_CHECKED = 16  # clips of a shard whose lengths are compared with their times
_PADDING = 1.0  # seconds by which a clip may differ from the segment that it was cut for
_Fields = dict[str, Member]


@dataclass
class Sample:
    """A clip and the members that describe it, or only those if the clip is missing."""

    key: str
    audio: Member | None
    fields: _Fields = field(default_factory=dict)


def split_key(name: str) -> tuple[str, str]:
    """Return a member's key and its field."""
    folder, slash, leaf = name.rpartition("/")
    key, _, rest = leaf.partition(".")
    return folder + slash + key, rest


def is_readable(name: str, chosen: Mapping[str, str]) -> bool:
    """Say whether a member holds text, by its ending or because the user gave it a role."""
    if name.rpartition(".")[2].lower() in _READABLE:
        return True
    return any(role != "audio" and split_key(name)[1] == own for role, own in chosen.items())


def samples_of(path: AnyPath, members: list[Member], chosen: Mapping[str, str]) -> list[Sample]:
    """Return the samples, in the order of their clips. `chosen` may name the field of the audio."""
    members = [each for each in members if not each.name.rpartition("/")[2].startswith(".")]
    clips = {each for each in members if is_audio_name(each.name)}
    if wanted := chosen.get("audio"):
        offered = _listed({split_key(each.name)[1] for each in clips})
        clips = {each for each in members if _is_field(split_key(each.name)[1], wanted)}
        clips = {each for each in clips if each.data is None}
        if not clips:
            raise UsageError(f"{path} has no audio field {wanted!r}. Choose one of: {offered}.")
    used = [each for each in members if each in clips or is_readable(each.name, chosen)]
    samples = [each for group in _groups(used) for each in _samples(path, group, clips)]
    return sorted(samples, key=lambda each: each.audio.offset if each.audio else float("inf"))


def _is_field(own: str, wanted: str) -> bool:
    return wanted.lower() in (own.lower(), own.lower().rpartition(".")[0])


def _listed(names: set[str]) -> str:
    return ", ".join(sorted(names)[:10])


def _groups(members: list[Member]) -> Iterator[list[Member]]:
    """Group by key. A name that comes again, as in shards that were joined, starts a new group."""
    groups: dict[str, dict[str, Member]] = defaultdict(dict)
    for member in members:
        key = split_key(member.name)[0]
        if member.name in groups[key]:
            yield list(groups.pop(key).values())
        groups[key][member.name] = member
    yield from (list(group.values()) for group in groups.values())


def _samples(path: AnyPath, group: list[Member], clips: set[Member]) -> list[Sample]:
    """Return one key's sample, or one for each of its clips if the dots are within their names."""
    key = split_key(group[0].name)[0]
    audio = {each: split_audio_name(each.name)[0] for each in group if each in clips}
    own: dict[str, _Fields] = {stem: {} for stem in audio.values() if stem != key}
    shared: _Fields = {}
    for member in (each for each in group if each not in clips):
        stem = member.name
        while len(stem) > len(key) and stem not in own:
            stem = stem.rpartition(".")[0]
        name = member.name[len(stem) + 1 :]
        first, _, rest = name.partition(".")
        if rest and is_audio_name(f"a.{first}"):  # as in a.wav.txt
            name = rest
        own.get(stem, shared)[name.lower()] = member
    lost = []
    if any(own.values()):  # then a.3.txt is no field of a.1.wav, and has lost its own clip
        for name in [name for name in shared if any(map(str.isdigit, name))]:
            stem, _, ending = shared[name].name.rpartition(".")
            lost.append(Sample(stem, None, {ending.lower(): shared.pop(name)}))
    share_a_stem = len(set(audio.values())) < len(audio)
    if len(audio) > 1 and shared and (share_a_stem or not all(own.values())):
        fields = {split_key(each.name)[1] for each in audio}
        raise UsageError(
            f"{path}: the sample {key} has several audio fields: {_listed(fields)}. "
            f"Choose one, as with --column audio={min(fields)}."
        )
    if key in audio.values():  # a.txt is that of a.wav alone
        own[key], shared = shared, {}
    samples = [Sample(key, clip, shared | own[stem]) for clip, stem in audio.items()]
    return [*(samples or [Sample(key, None, shared)]), *lost]


def records_of_samples(
    path: AnyPath, samples: list[Sample], chosen: Mapping[str, str], encoding: str
) -> tuple[Records, dict[str, str]]:
    """Return a record for each sample, and the columns of the roles that the user has `chosen`.

    A column is named after its field, less the ending, or after its key in a JSON object.
    """
    chosen = {role: name for role, name in chosen.items() if role != "audio"}
    entries: list[Entry] = []
    names: dict[str, str] = {}  # of the columns, by the places of their values
    for sample in samples:
        values: Row = {}
        try:
            for own, member in sample.fields.items():
                for place, name, value in _values(own, member, encoding):
                    names[place], values[place] = name, value
            entries.append((0, values))
        except DataError as error:
            entries.append((0, with_encoding_option(error)))
    records = records_of(path.name, entries)
    by_place, records.columns = records.columns, {}
    by_name = defaultdict(list)
    for place in by_place:
        by_name[names[place]].append(place)
    headers = dict(chosen)
    for name, rivals in by_name.items():
        role = role_of(name) or ""
        rows = list(zip(*(by_place[place] for place in rivals), strict=True))
        at = _first_disagreement(rows) if len(rivals) > 1 else None
        if at is None:
            filled = (next((v for v in row if v not in (None, "")), row[0]) for row in rows)
            records.columns[name], records.called[name] = list(filled), f"field {rivals[0]!r}"
            headers |= {role: name for role, place in chosen.items() if place in rivals}
        elif role in ("text", "speaker", "split") and chosen.get(role, name) == name:
            raise UsageError(
                f"{path}: the sample {samples[at].key} has several that could be its {role}: "
                f"{_listed(set(rivals))}. Choose one, as with --column {role}={min(rivals)}."
            )
        else:
            records.columns |= {place: by_place[place] for place in rivals}
    return records, headers


def are_cut_already(path: AnyPath, clips: list[Member], columns: Columns) -> bool:
    """Say whether times are of the clips' sources: as long as the clips, and mostly past them."""
    rows = zip(clips, columns["audio_start"], columns["audio_end"], columns["problem"], strict=True)
    timed = (
        (Clip(path.name, None, clip.name, clip.offset, clip.size), (start, end))
        for clip, start, end, problem in rows
        if start is not None and not problem
    )
    spans = dict(islice(timed, _CHECKED))
    are_past = []
    for clip, header in read_headers(path.parent, list(spans)).items():
        unit = header.rate if IN_SAMPLES in columns else 1
        start, end = (time and time / unit for time in spans[clip])
        if end and header.seconds and abs(end - start - header.seconds) > _PADDING:
            return False
        if header.seconds:
            are_past.append(end > header.seconds + OVERSHOOT if end else start >= header.seconds)
    return 2 * sum(are_past) >= len(are_past) > 0


def _first_disagreement(rows: list[tuple[Any, ...]]) -> int | None:
    distinct = ({str(value).strip() for value in row if value is not None} - {""} for row in rows)
    return next((at for at, values in enumerate(distinct) if len(values) > 1), None)


def _values(own: str, member: Member, encoding: str) -> list[tuple[str, str, Any]]:
    """Return a field's values, each with its place, such as "json.text", and its column's name."""
    if member.data is None:
        raise DataError(f"{member.name} is over the limit of {LONGEST_LINE:,} bytes. Shorten it")
    if len(member.data) != member.size:
        raise DataError(f"{member.name} is cut short. Fetch the archive again")
    value: Any = decode_text(member.data, member.name, encoding=encoding).strip()
    name = own.rpartition(".")[0] or own
    if own.rpartition(".")[2] == "json":
        try:
            value = json.loads(value)
        except (ValueError, RecursionError):
            raise DataError(f"{member.name} is not JSON. Write it again") from None
        if isinstance(value, dict):
            return [(f"{own}.{key}", key, each) for key, each in value.items()]
        if own == "json":
            raise DataError(f"{member.name} is not a JSON object. Write it again")
    return [(own, "text" if name in _TEXTS else name, value)]
