"""Tables of one recording's cues. They are read as any list is, but need name no audio."""

import math
from statistics import median

from voxmill._corpus.audio_names import folded, stem_of
from voxmill._corpus.columns import interpret
from voxmill._corpus.delimited import read_fields, read_first_fields
from voxmill._corpus.locate import Search
from voxmill._corpus.records import Records, records_of_fields
from voxmill._corpus.roles import plain_name, role_of
from voxmill._corpus.sidecars import clip_stems
from voxmill._formats.cues import Cue, spoken
from voxmill._storage.paths import AnyPath

TABLE_ENDINGS = (".tsv", ".csv", ".txt")
_WHISPERS_HEADERS = (["start", "end", "text"], ["start", "end", "speaker", "text"])


def read_table(path: AnyPath, search: Search) -> list[Cue] | None:
    """Return a table's rows as cues, or None unless it has times and texts of its own recording."""
    given = search.roles.headers
    first = read_first_fields(path, search.encoding, given.values())
    names = [*map(plain_name, first.header or ())]
    roles = {*map(role_of, names)} | {role_of(r) for r in given if plain_name(given[r]) in names}
    found = len(roles & {"start", "text"})
    may_be_prose = path.suffix.lower() == ".txt"
    if not first.rows or found < (2 if may_be_prose else 1):
        return [] if found == 2 and not may_be_prose else None
    fields = read_fields(path, search.encoding, names=given.values())
    records = records_of_fields(path.name, fields)
    files = {folded(stem_of(file)) for file in records.take(records.named_for("audio")) if file}
    if files - set(clip_stems(path.name)):
        return None
    if fields.header in _WHISPERS_HEADERS and not {"start", "end"} & set(map(role_of, given)):
        _name_milliseconds(records)
    columns = interpret(records, has_audio=True, roles=search.roles)
    if "audio_start" not in columns or not (records.named_for("text") or "text" in given):
        return None
    cues = []
    for values in zip(*columns.values(), strict=True):
        row = dict(zip(columns, values, strict=True))
        start, end = row.pop("audio_start"), row.pop("audio_end")
        times = math.nan if start is None else start, math.inf if end is None else end
        cue = spoken(*times, row.pop("text") or "", row.pop("line"))
        cue = cue._replace(speaker=row.pop("speaker", None) or cue.speaker)
        del row["origin"]
        if row["id_is_file_name"]:
            del row["id"]
        cues.append(
            cue._replace(problem=row.pop("problem"), columns=row, sources=records.understood)
        )
    return cues


def _name_milliseconds(records: Records) -> None:
    """Whisper writes whole milliseconds. Someone who typed its header may have meant seconds."""
    spans = zip(records.sample("start"), records.sample("end"), strict=True)
    lengths = [float(b) - float(a) for a, b in spans if a.isdecimal() and b.isdecimal()]
    if median(lengths or [0]) > 100:
        for name in ("start", "end"):
            records.called[f"{name}_ms"] = records.describe(name)
            records.columns[f"{name}_ms"] = records.columns.pop(name)
