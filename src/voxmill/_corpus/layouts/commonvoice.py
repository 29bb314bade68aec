"""Common Voice."""

import logging

from voxmill._base.errors import UsageError
from voxmill._corpus.columns import interpret
from voxmill._corpus.corpus import Part, join_parts
from voxmill._corpus.delimited import records_of_list, split_fields
from voxmill._corpus.layouts.base import Layout
from voxmill._corpus.locate import Search, locate_columns
from voxmill._storage.paths import AnyPath
from voxmill._storage.text_files import read_start, split_lines

_APPROVED = ("train", "dev", "test", "validated")
_SPLITS = (*_APPROVED, "other", "invalidated")


class CommonVoice(Layout):
    """`clips/`, beside tables that overlap. Each clip's split is the first table that has it."""

    warns_of_unlisted_audio = False  # `clips/` holds those that were not approved too

    def fits(self, file: AnyPath) -> bool:
        return file.stem.lower() in _SPLITS and "client_id" in read_start(file)[:500].lower()

    def find(self, folder: AnyPath, search: Search) -> list[AnyPath]:
        return [folder] if any(map(self.fits, _tables(folder, search).values())) else []

    def read(self, path: AnyPath, search: Search) -> Part:
        tables = _approved_tables(path, search) if path.is_dir() else {path.stem: path}
        parts = []
        seen: set[str] = set()
        for split, file in tables.items():
            columns = interpret(records_of_list(file, split_fields(split_lines(file))))
            new = [at for at, name in enumerate(columns["id"]) if name not in seen]
            seen.update(columns["id"])
            columns = {name: [values[at] for at in new] for name, values in columns.items()}
            parts.append(locate_columns(columns | {"split": [split] * len(new)}, file, search))
        joined = join_parts(parts, layout="", paths=[path])
        return Part(joined.root, joined.table)


def _approved_tables(folder: AnyPath, search: Search) -> dict[str, AnyPath]:
    """Return the tables of the clips that listeners have approved. Others are read only by name."""
    tables = {s: f for s, f in _tables(folder, search).items() if f not in search.unreadable}
    approved = {split: file for split, file in tables.items() if split in _APPROVED}
    if others := " and ".join(str(file) for split, file in tables.items() if split not in approved):
        note = f"Listeners have not approved the clips in {others}. To read such a table, name it"
        if not approved:
            raise UsageError(f"{note} in place of the folder.")
        logging.getLogger("voxmill").info(f"{note} after the folder.")
    return approved


def _tables(folder: AnyPath, search: Search) -> dict[str, AnyPath]:
    names = {split: search.folders[folder].named(f"{split}.tsv") for split in _SPLITS}
    return {split: folder / name for split, name in names.items() if name}
