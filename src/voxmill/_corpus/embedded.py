"""What tables and rows that hold their own audio share: its column, its names, and class labels."""

import json
import posixpath
from collections import Counter
from collections.abc import Iterable
from contextlib import suppress
from copy import deepcopy
from dataclasses import replace
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from voxmill._audio.clips import CLIP_COLUMNS, Clip
from voxmill._audio.table_cells import RATE_KEYS
from voxmill._base.arrays import Array
from voxmill._base.errors import UsageError
from voxmill._corpus.columns import interpret
from voxmill._corpus.corpus import RESERVED_COLUMNS, Columns
from voxmill._corpus.headers import read_headers
from voxmill._corpus.records import Records
from voxmill._corpus.roles import RoleOptions, role_of
from voxmill._storage.paths import ROOT_KEY, AnyPath, as_path

BINARY = (pa.binary(), pa.large_binary(), pa.binary_view())
NAME_COLUMN = "audio_filepath"  # in which `interpret` is given the audio's own name or path
_CHECKED = 200  # files whose lengths are compared with a table's
_PADDING = 0.1  # seconds that a recipe may have added to one


def audio_column(schema: pa.Schema, roles: RoleOptions) -> pa.Field | None:
    """Return the column that may hold audio. Of several, one that is called audio comes first."""
    named = roles.headers.get("audio")
    if named in schema.names:
        column = schema.field(named)
        return column if column.type in BINARY or audio_fields(column) else None
    features = _features(schema)

    def fits(column: pa.Field) -> bool:
        if features.get(column.name, {}).get("_type") in ("Image", "Video", "Pdf"):
            return False
        if column.type in BINARY:
            return role_of(column.name) == "audio"
        return bool(audio_fields(column)) and "image" not in column.name

    return min(filter(fits, schema), key=lambda c: role_of(c.name) != "audio", default=None)


def audio_fields(column: pa.Field) -> list[str]:
    """Return the fields of a structure that may hold audio: a file's bytes, or samples."""
    names = fields_of(column)
    has_rate = not names.isdisjoint(RATE_KEYS)
    return [name for name in ("bytes", "array") if name in names and (has_rate or name == "bytes")]


def fields_of(column: pa.Field) -> set[str]:
    return {field.name for field in column.type} if pa.types.is_struct(column.type) else set()


def is_held(table: pa.Table, audio: pa.Field | None) -> Array:
    """Say which rows of a table or a batch have audio, and not just its path, touching none."""
    held = np.zeros(len(table), bool)
    if audio is not None:
        cells = table[audio.name]
        for each in [pc.struct_field(cells, name) for name in audio_fields(audio)] or [cells]:
            held |= np.asarray(each.is_valid(), bool)
    return held


def paths_in(table: pa.Table, audio: pa.Field | None) -> list[str | None]:
    """Return the path or name that each row's cell of audio has."""
    if audio is None or "path" not in fields_of(audio):
        return [None] * len(table)
    return list(pc.struct_field(table[audio.name], "path").cast(pa.large_string()).to_pylist())


def without_audio_role(roles: RoleOptions) -> RoleOptions:
    """Return the options that are left once the column of audio has been taken out."""
    return replace(roles, headers={k: v for k, v in roles.headers.items() if k != "audio"})


def untouched(records: Records) -> Records:
    """Return a copy that can be interpreted apart. The columns' values are shared."""
    return replace(deepcopy(replace(records, columns={})), columns=dict(records.columns))


def interpret_held(records: Records, rows: Iterable[int], roles: RoleOptions) -> Columns:
    """Return the columns. These rows have audio of their own, so their ids need no time.

    Times cut a segment, unless its audio proves to be that segment already: see `Recording.cut`.
    """
    untimed = untouched(records)
    columns = interpret(records, has_audio=True, roles=roles)
    if "audio_start" in columns:
        ids = interpret(untimed, spans=False, has_audio=True, roles=roles)["id"]
        for at in rows:
            columns["id"][at] = ids[at]
    return columns


def rename_namesakes(columns: Columns, rows: Iterable[int], stem: str | None = None) -> None:
    """Name each later clip of a name by its place, since names within a table need not differ."""
    seen = set()
    for at in rows:
        name = columns["id"][at]
        if columns["id_is_file_name"][at] and name in seen:
            columns["id"][at] = f"{stem or name}:{at + 1}"
        seen.add(name)


def name_classes(columns: Columns, records: Records, schema: pa.Schema) -> None:
    """Give a role that came from a ClassLabel its names. A speaker's number stays as their id."""
    features = _features(schema)
    for column in records.used & records.columns.keys():
        feature = features.get(records.header_of(column), {})
        if feature.get("_type") == "ClassLabel":
            numbers = [None if each is None else str(each) for each in records.columns[column]]
            names = {str(n): str(name) for n, name in enumerate(feature.get("names") or ())}
            for role in ("speaker", "split", "text"):
                if names and columns.get(role) == numbers:
                    columns[role] = [names.get(number or "") for number in numbers]  # -1 is none


def classes_in(table: pa.Table, schema: pa.Schema) -> dict[str, list[str]]:
    """Return the names of each ClassLabel's classes, if a part's table has kept its numbers."""
    numbered = {column.name for column in table.schema if pa.types.is_integer(column.type)}
    return {
        column: list(map(str, feature["names"]))
        for column, feature in _features(schema).items()
        if feature.get("_type") == "ClassLabel" and feature.get("names")
        if column in numbered - RESERVED_COLUMNS
    }


def _features(schema: pa.Schema) -> dict[str, dict[str, Any]]:
    """Return what Hugging Face has noted of each column, if it wrote the table."""
    with suppress(ValueError, LookupError, TypeError, AttributeError):
        noted = json.loads(schema.metadata[b"huggingface"])["info"]["features"]
        return {name: each for name, each in noted.items() if isinstance(each, dict)}
    return {}


def stated_root(schema: pa.Schema, values: Columns) -> AnyPath | None:
    """Return where the paths of a store's table start, if that folder is still there."""
    stated = (schema.metadata or {}).get(ROOT_KEY)
    root = stated and as_path(stated.decode(errors="replace"))
    if not root or not root.is_dir():
        return None
    if sign := _sign_of_another_root(root, values):
        raise UsageError(
            f"The table seems to join those of several stores, since {sign}. It knows only where "
            f"the first one's paths start, in {root}. Give the tables apart, as in prepare([a.table"
            ", b.table], ...), or if all paths start in one folder, give it as root or --root."
        )
    return root


def _sign_of_another_root(root: AnyPath, values: Columns) -> str | None:
    """Say what shows that some rows are another corpus's, which has files of the same names."""
    nothing = [None] * len(values.get("audio_file", ()))
    clips = map(Clip, *(values.get(name, nothing) for name in CLIP_COLUMNS.names))
    rows = zip(clips, values.get("seconds", nothing), strict=False)
    own = [(c, s) for c, s in rows if isinstance(c.file, str) and not posixpath.isabs(c.file)]
    for clip, count in Counter(clip for clip, _ in own).most_common(1):
        if count > 1:
            return f"{count} rows have the audio {clip.name}"
    whole = [(c, s) for c, s in own if c == Clip(c.file) and isinstance(s, float)]
    listed = dict(whole[:: len(whole) // _CHECKED + 1])
    for clip, header in read_headers(root, list(listed)).items():
        if 0 < header.seconds < listed[clip] - _PADDING:
            return f"{clip.name} lasts {header.seconds:.2f} s and its row says {listed[clip]:.2f}"
    return None
