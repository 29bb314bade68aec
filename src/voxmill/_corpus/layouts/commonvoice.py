"""Common Voice: `clips/`, and tables that overlap. Each clip takes the first that has it."""

import logging

from voxmill._base.errors import UsageError
from voxmill._corpus.columns import interpret, locate
from voxmill._corpus.corpus import Part, join_parts
from voxmill._corpus.delimited import split_fields
from voxmill._corpus.layouts.lists import to_records
from voxmill._corpus.locate import Search
from voxmill._storage.paths import AnyPath
from voxmill._storage.text_files import read_start, split_lines

_APPROVED = ("train", "dev", "test", "validated")
_SPLITS = (*_APPROVED, "other", "invalidated")


def find(folder: AnyPath, search: Search) -> list[AnyPath]:
    return [folder] if any(map(fits, _tables(folder, search).values())) else []


def fits(file: AnyPath) -> bool:
    return file.stem.lower() in _SPLITS and "client_id" in read_start(file)[:500].lower()


def read(path: AnyPath, search: Search) -> Part:
    tables = _approved(path, search) if path.is_dir() else {path.stem: path}
    parts, seen = [], set[str]()
    for split, file in tables.items():
        columns = interpret(to_records(file, split_fields(split_lines(file))))
        new = [at for at, name in enumerate(columns["id"]) if name not in seen]
        seen.update(columns["id"])
        columns = {name: [values[at] for at in new] for name, values in columns.items()}
        parts.append(locate(columns | {"split": [split] * len(new)}, file, search))
    joined = join_parts(parts, layout="", paths=[path])
    return Part(joined.root, joined.table)


def _approved(folder: AnyPath, search: Search) -> dict[str, AnyPath]:
    """Return the tables of the clips that listeners have approved. Others are read only by name."""
    tables = {s: file for s, file in _tables(folder, search).items() if file not in search.lost}
    approved = {split: file for split, file in tables.items() if split in _APPROVED}
    if others := [file for split, file in tables.items() if split not in approved]:
        note = (
            f"Listeners have not approved the clips in {' and '.join(map(str, others))}. To read "
            "such a table, name it"
        )
        if not approved:
            raise UsageError(f"{note} in place of the folder.")
        logging.getLogger("voxmill").info(f"{note} after the folder.")
    return approved


def _tables(folder: AnyPath, search: Search) -> dict[str, AnyPath]:
    names = {split: search.folders[folder].named(f"{split}.tsv") for split in _SPLITS}
    return {split: folder / name for split, name in names.items() if name}
