"""Tables that may hold the audio itself: Hugging Face's Parquet and Arrow files."""

import json
from abc import abstractmethod
from contextlib import suppress
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from voxmill._audio.clips import CLIP_COLUMNS
from voxmill._audio.table_cells import arrow_batches, open_table
from voxmill._base.arrays import Array
from voxmill._base.errors import DataError
from voxmill._base.split_names import SPLITS
from voxmill._corpus import embedded
from voxmill._corpus.columns import interpret, is_from_store
from voxmill._corpus.corpus import Columns, CorpusPart, to_table
from voxmill._corpus.layouts.base import Layout, Precedence
from voxmill._corpus.locate import Search
from voxmill._corpus.records import Records
from voxmill._corpus.roles import RoleOptions, role_of
from voxmill._storage.folders import sizes_of
from voxmill._storage.paths import AnyPath, as_path, is_url
from voxmill._storage.text_files import FEW_LINES, read_text

_STATE, _DICTIONARY = "state.json", "dataset_dict.json"


class _Contents(NamedTuple):
    """What a table says, apart from the audio itself."""

    schema: pa.Schema
    values: Columns  # of its plain columns
    audio: str | None  # the column that may hold audio
    paths: list[str | None]  # that column's own path for each row
    is_held: Array  # whether each row's audio is in the table


class _Table(Layout):
    """A table with a row for each clip, whose audio is a path, or bytes or samples in the table."""

    format_name = ""

    @abstractmethod
    def contents(self, path: AnyPath, roles: RoleOptions) -> _Contents:
        """Read all but the audio."""

    def read(self, path: AnyPath, search: Search) -> CorpusPart:
        try:
            found = self.contents(path, search.roles)
        except (pa.ArrowException, OSError, UnicodeError) as error:
            reason = f"{path} is not a valid {self.format_name} file ({error}). Fetch it again."
            raise DataError(reason) from None
        if found.is_held.any() and is_from_store(found.values):
            found = _with_one_source(found, search.roles)
        part = self._interpret(found, path, search)
        return part._replace(classes=embedded.classes_in(part.table, found.schema))

    def _interpret(self, found: _Contents, path: AnyPath, search: Search) -> CorpusPart:
        count, roles = len(found.is_held), search.roles
        start = search.root or embedded.stated_root(found.schema, found.values)
        search = replace(search, root=start)
        named = {embedded.NAME_COLUMN: found.paths} if any(found.paths) else {}
        records = Records(path.name, list(range(1, count + 1)), named | found.values)
        if found.audio:
            roles = embedded.without_audio_role(roles)
        if found.is_held.any():
            columns = _interpret_held(records, found, path, roles)
        elif count and not records.named_for("audio") and "audio" not in roles.headers:
            raise DataError(
                f"{path} has no column of audio. It needs one of bytes, of paths, or of {{array, "
                "sampling_rate}. If it has one by another name, give that: --column audio=NAME."
            )
        else:
            columns = interpret(records, roles=roles)
        embedded.name_classes(columns, records, found.schema)
        understood = dict(records.understood)
        if found.audio and (named or found.is_held.any()):
            understood["audio"] = f"column {found.audio!r}"
        self.settle_split(columns, understood, path, search)
        if not found.is_held.any():
            return search.locate(columns, path, understood)
        root, files = path.parent, columns["audio_file"]
        if any(files):
            part = search.locate(columns, path)
            root, files = part.root, part.table["audio_file"].to_pylist()
            columns["problem"] = part.table["problem"].to_pylist()
        own = path.name if root == path.parent else path.absolute().as_posix()
        held = found.is_held.tolist()
        columns["audio_file"] = [
            own if is_held else f for is_held, f in zip(held, files, strict=True)
        ]
        columns["audio_member"] = [found.audio if is_held else None for is_held in held]
        columns["audio_offset"] = [at if is_held else None for at, is_held in enumerate(held)]
        return CorpusPart(root, to_table(columns), understood=understood)

    def settle_split(
        self, columns: Columns, understood: dict[str, str], path: AnyPath, search: Search
    ) -> None:
        if "split" not in columns and (split := search.split_of(path)):
            columns["split"] = [split] * len(columns["id"])
            understood["split"] = "its name or its folder's"


def _with_one_source(found: _Contents, roles: RoleOptions) -> _Contents:
    """Read an export from the files that it names, or else from its clips, as they are."""
    files = set(found.values["audio_file"])
    if roles.headers.get("audio") != found.audio and all(f and as_path(f).is_file() for f in files):
        count = len(found.paths)
        return found._replace(audio=None, paths=[None] * count, is_held=np.zeros(count, bool))
    cutting = CLIP_COLUMNS.names[1:]
    return found._replace(values={n: v for n, v in found.values.items() if n not in cutting})


def _interpret_held(
    records: Records, found: _Contents, path: AnyPath, roles: RoleOptions
) -> Columns:
    """Return the columns of a table that holds audio, with files only for rows that do not."""
    held = np.flatnonzero(found.is_held).tolist()
    columns = embedded.interpret_held(records, held, roles)
    embedded.rename_namesakes(columns, held, path.name)
    columns["audio_file"] = [None] * len(found.paths)
    for at in np.flatnonzero(~found.is_held).tolist():
        if file := found.paths[at]:
            columns["audio_file"][at] = file.replace("\\", "/")
        elif not columns["problem"][at]:
            columns["problem"][at] = f"its {found.audio} is empty. Add it, or remove the row"
    return columns


def _plain_columns(schema: pa.Schema) -> list[str]:
    def is_plain(column: pa.Field) -> bool:
        kind = getattr(column.type, "storage_type", column.type)
        return not kind.num_fields and kind not in embedded.BINARY

    return [each.name for each in schema if is_plain(each) or role_of(each.name) == "channel"]


class Parquet(_Table):
    """Parquet files, as on the Hugging Face hub."""

    file_names = r".*\.parquet"
    format_name = "Parquet"
    precedence = Precedence.FORMAT
    is_sharded = reads_one_file = True

    def contents(self, path: AnyPath, roles: RoleOptions) -> _Contents:
        import pyarrow.parquet as pq

        file = pq.ParquetFile(path.open("rb") if is_url(path) else path)
        schema, count = file.schema_arrow, file.metadata.num_rows
        _check_count(path, count)
        values = file.read(_plain_columns(schema)).to_pydict()
        audio = embedded.audio_column(schema, roles)
        paths: list[str | None] = [None] * count
        if audio is None or not count:
            return _Contents(schema, values, None, paths, np.zeros(count, bool))
        if "path" in embedded.fields_of(audio):
            paths = embedded.paths_in(file.read([f"{audio.name}.path"]), audio)
        groups = range(file.num_row_groups)
        is_held = np.concatenate([_held_in_group(file, group, audio) for group in groups])
        return _Contents(schema, values, audio.name, paths, is_held)


def _held_in_group(file: Any, number: int, audio: pa.Field) -> Array:
    """Say which rows of a row group hold audio. It is read only if its statistics do not say."""
    group = file.metadata.row_group(number)
    fields = embedded.audio_fields(audio)
    leaves = tuple(f"{audio.name}.{name}." for name in fields) or f"{audio.name}."
    chunks = map(group.column, range(group.num_columns))
    counted = [each.statistics for each in chunks if f"{each.path_in_schema}.".startswith(leaves)]
    if all(each is not None and each.has_null_count for each in counted):
        if any(not each.null_count for each in counted):
            return np.ones(group.num_rows, bool)
        if not any(each.num_values for each in counted):
            return np.zeros(group.num_rows, bool)
    batches = file.iter_batches(16, [number], [audio.name])
    return np.concatenate([np.zeros(0, bool), *(embedded.is_held(b, audio) for b in batches)])


def _check_count(path: AnyPath, count: int) -> None:
    if count > FEW_LINES and count > (next(sizes_of(path.parent, [path.name])) or 0):
        raise DataError(
            f"{path} has {count:,} rows in fewer bytes, so nearly all are empty or repeated, "
            "which is the limit. If it is the right file, remove them."
        )


class SavedDataset(_Table):
    """A folder that Hugging Face's `save_to_disk` wrote, or one Arrow file."""

    file_names = r".*\.arrow"
    format_name = "Arrow"
    covers = ("manifest",)

    def find(self, folder: AnyPath, search: Search) -> list[AnyPath]:
        """Return the files that its state names. Others are caches of what `map` made of them."""
        names = search.folders[folder].names
        if _DICTIONARY in names:
            splits = _listed(folder / _DICTIONARY, "splits")
            return [file for split in splits for file in _data_files(folder / split)]
        is_saved = _STATE in names and "dataset_info.json" in names
        return _data_files(folder) if is_saved else []

    def contents(self, path: AnyPath, roles: RoleOptions) -> _Contents:
        with open_table(path) as file:
            schema, batches = arrow_batches(file)
            audio = embedded.audio_column(schema, roles)
            values: Columns = {name: [] for name in _plain_columns(schema)}
            paths: list[str | None] = []
            held = [np.zeros(0, bool)]
            for batch in batches:
                batch.validate(full=True)  # a damaged offset would end the process
                _check_count(path, len(paths) + len(batch))
                for name, own in values.items():
                    own += batch[name].to_pylist()
                paths += embedded.paths_in(batch, audio)
                held.append(embedded.is_held(batch, audio))
        return _Contents(schema, values, audio and audio.name, paths, np.concatenate(held))

    def settle_split(
        self, columns: Columns, understood: dict[str, str], path: AnyPath, search: Search
    ) -> None:
        """A dictionary names its splits. Within "train", a column may hold some rows out."""
        folder = path.absolute().parent
        dictionary = folder.parent / _DICTIONARY
        if not dictionary.is_file() or folder.name not in _listed(dictionary, "splits"):
            super().settle_split(columns, understood, path, search)
            return
        split = SPLITS.get(folder.name.lower(), folder.name)
        if "split" not in columns or split != "train":
            columns["split"] = [split] * len(columns["id"])
            understood["split"] = f"the name in {_DICTIONARY}"


def _data_files(folder: AnyPath) -> list[AnyPath]:
    return [folder / name for name in _listed(folder / _STATE, "_data_files")]


def _listed(path: AnyPath, key: str) -> list[str]:
    """Return the names of the files or folders that one of `save_to_disk`'s own files lists."""
    with suppress(ValueError, LookupError, TypeError, RecursionError):
        entries: Any = json.loads(read_text(path))[key] if path.is_file() else None
        names = [each["filename"] if isinstance(each, dict) else each for each in entries]
        if all(name not in ("", "..") and not set(name) & set("/\\\0") for name in names):
            return names
    raise DataError(f"{path} is missing, or does not list its {key}. Save the dataset again.")
