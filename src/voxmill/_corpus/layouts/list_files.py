"""Which of a folder's text files and workbooks are lists of clips."""

import re
from functools import cache, partial
from typing import Literal

from voxmill._base.errors import DataError
from voxmill._base.split_names import split_named
from voxmill._corpus.audio_names import audio_of_mel, stem_of
from voxmill._corpus.delimited import read_first_fields
from voxmill._corpus.known import kind_of
from voxmill._corpus.layouts.base import lists_in
from voxmill._corpus.locate import Search
from voxmill._corpus.naming import may_be_text
from voxmill._corpus.records import records_of_fields
from voxmill._corpus.roles import role_of
from voxmill._formats.id_lists import is_audit_table
from voxmill._storage.paths import AnyPath, as_path

LIST_NAME = re.compile(
    r"(?i)(?!readme|licen[cs]e|changelog|~\$).*\.([ctp]sv|txt|list|lst|cleaned|xls[xm])(\.gz)?"
)


def delimited_lists_in(
    folder: AnyPath, search: Search, *, need_text: bool = False
) -> list[AnyPath]:
    """Return a folder's lists of clips. One with no sentences counts only if they all lack them."""
    names = [name for name in search.folders[folder].files if LIST_NAME.fullmatch(name)]
    copies = {f"{name}.cleaned" for name in names}  # which VITS writes beside each
    names = [name for name in names if name not in copies]
    worth = cache(partial(_worth_as_list, search=search))
    sure = lists_in(folder, names, search, lambda path, cuts: worth(path, cuts) == "sure")
    if need_text:
        return sure

    def counts(path: AnyPath, cuts: bool) -> bool:
        is_wanted = not sure or split_named(path.name)
        return worth(path, cuts) == "sure" or (worth(path, cuts) == "possible" and bool(is_wanted))

    return lists_in(folder, names, search, counts)


def _worth_as_list(path: AnyPath, cuts: bool, search: Search) -> Literal["sure", "possible"] | None:
    """Judge a file by its first lines. One that names audio is sure if it has texts or times."""
    try:
        fields = read_first_fields(path, search.encoding, search.roles.headers.values())
        if not fields.rows or is_audit_table(fields.header or ()):
            return None
        records = records_of_fields(path.name, fields)
    except DataError:
        return None
    kinds = {name: kind_of(records.sample(name)) for name in records.columns}
    roles = set(map(role_of, kinds))
    of_files = [name for name in kinds if kinds[name] == "audio"]
    if cuts and not (of_files and sum(k in ("number", "decimal") for k in kinds.values()) > 1):
        return None
    spoken = [name for name in kinds if kinds[name] in ("text", "phones")]
    has_text = bool(roles & {"text", "normalised"}) or any(map(may_be_text, spoken))

    is_prose = fields.separator in " :"  # as a note would be
    first = [*kinds][: 1 if is_prose else 3]
    names = of_files or [
        name for name in kinds if name in first or role_of(name) in ("audio", "id")
    ]
    columns = [[*map(_as_audio, records.sample(name))] for name in names]
    if of_files and has_text:  # if its clips are in other folders, its rows will say so
        columns.append([file.rpartition("/")[2] for file in columns[0]])
    files = next((own for own in columns if search.names_any_audio([*own], path)), None)
    if files is None:
        return None
    if cuts or "start" in roles or search.roles.are_given:
        return "sure"
    if has_text:
        may_be_note = (
            is_prose and not split_named(path.name) and _are_transcribed(files, path, search)
        )
        below = (len(listing.audio) for _, listing in search.walk(path.parent))
        return None if may_be_note and 2 * len(files) <= sum(below) else "sure"
    if len(kinds) == 1:
        return "possible"
    is_other_table = len(of_files) > 1 or (fields.header and not roles & {"speaker", "split"})
    return None if is_other_table or _are_transcribed(files, path, search) else "possible"


def _as_audio(written: str) -> str:
    path = written.replace("\\", "/")
    return audio_of_mel(path) if path.endswith(".pt") else path


def _are_transcribed(files: list[str], listed_in: AnyPath, search: Search) -> bool:
    """Say whether some of a list's first clips have transcripts of their own beside them."""
    clips = map(as_path, search.find_clips(listed_in, files[:20]).values())
    names = ((clip.parent, stem_of(clip.name) + end) for clip in clips for end in (".txt", ".lab"))
    return any(search.folders[folder].named(name) for folder, name in names)
