"""Delimited lists: LJ Speech's, FastPitch's, VITS's, FastSpeech 2's, Coqui's, a spreadsheet's."""

import logging
import re

from voxmill._base.errors import DataError, plural
from voxmill._corpus.columns import WHOLE, Records, check_filled, interpret, locate, role_of
from voxmill._corpus.corpus import Part
from voxmill._corpus.delimited import Fields, most_common, split_fields
from voxmill._corpus.folders import loosely, split_audio_name
from voxmill._corpus.guessing import name_columns
from voxmill._corpus.layouts.choosing import choose_lists
from voxmill._corpus.locate import Search, choose_way, unlisted_folder
from voxmill._storage.paths import AnyPath
from voxmill._storage.text_files import read_start, split_lines

_LIST = re.compile(
    r"(?!readme|licen[cs]e|changelog).*\.(csv|tsv|psv|txt|list|lst|cleaned)(\.gz)?", re.I
)
_METADATA = re.compile(r"metadata\.(csv|tsv|txt)(\.gz)?", re.IGNORECASE)
_MOST_LISTS = 50  # in a folder; more are transcripts


def find(folder: AnyPath, search: Search) -> list[AnyPath]:
    listing = search.folders[folder]
    names = [name for name in listing.files if _LIST.fullmatch(name)]
    if usual_names := [name for name in names if _METADATA.fullmatch(name)]:
        return [folder / usual_names[0]]
    names = [name for name in names if loosely(name.rpartition(".")[0]) not in listing.audio]
    if len(names) > _MOST_LISTS:
        return []
    return choose_lists([folder / name for name in names if _names_audio(folder / name, search)])


def fits(file: AnyPath) -> bool:
    return True


def read(path: AnyPath, search: Search) -> Part:
    if split_audio_name(path.name)[1]:
        raise DataError(f"{path} is one clip, not a corpus. Name a folder, or a list of clips.")
    fields = split_fields(split_lines(path))
    records = to_records(path, fields)
    columns = interpret(records)
    files = columns["audio_file"]
    if not fields.header and most_common(str(text).isdigit() for text in columns["text"][:200]):
        logging.getLogger("voxmill").warning(
            f"{path}: numbers such as {columns['text'][0]} are taken as the text. If they are "
            "speakers, or anything else, add a header."
        )
    if most_common(str(file).endswith(".pt") for file in files[:200]):  # FastPitch's saved mels
        columns["mel_file"], columns["audio_file"] = (
            files,
            [file and audio_of_mel(file) for file in files],
        )
        columns["id"] = [name.removesuffix(".pt") for name in columns["id"]]
    named = most_common(
        bool(split_audio_name(file or "")[1]) for file in columns["audio_file"][:200]
    )
    label = "fastpitch" if named else "ljspeech"
    return locate(
        columns, path, search, label if fields.separator == "|" and not fields.header else None
    )


def audio_of_mel(mel: str) -> str:
    return f"/{mel}".replace("/mels/", "/wavs/")[1:].removesuffix(".pt") + ".wav"


def to_records(path: AnyPath, fields: Fields) -> Records:
    """Name the columns, and see that each row has them."""
    separator, header, numbers, rows = fields
    while header and not header[-1]:
        header = header[:-1]
    sample = rows[:: len(rows) // 500 + 1]
    width = len(header) if header else _width(sample, separator)
    check_filled(str(path), rows, width)
    names, numbered = name_columns(path, header, [_fitted(row, width, separator) for row in sample])
    roles, problems = [role_of(name) for name in names], {}
    least = (
        width
        if not header and roles[-1] != "normalised"
        else 1 + ("text" in roles and roles.index("text"))
    )
    for at in (at for at, row in enumerate(rows) if len(row) != width):
        row, joins = rows[at], roles[-1] == "text" and separator in ",;"
        if len(row) < least or (any(each.strip() for each in row[width:]) and not joins):
            problems[at] = _misfit(len(row), names, separator)
        rows[at] = _fitted(row, width, separator)
    columns = {name: [row[at].strip() for row in rows] for at, name in enumerate(names)}
    for name in numbered:
        odd = {
            value for value in set(columns[name]) if not (value.isdigit() or WHOLE.fullmatch(value))
        }
        for at in (at for at, value in enumerate(columns[name] if odd else ()) if value in odd):
            problems.setdefault(
                at, f"its {name} is {columns[name][at][:40]!r}, where others have a number. Mend it"
            )
    return Records(path.name, numbers, columns, problems)


def _width(sample: list[list[str]], separator: str) -> int:
    """Count the fields of most rows. A comma before a space is the text's own."""

    def count(row: list[str]) -> int:
        filled = max((at for at, field in enumerate(row) if field.strip()), default=0) + 1
        spaced = [at for at in range(2, filled) if row[at].startswith(" ")]
        return spaced[0] if spaced and separator in ",;" and not row[1].startswith(" ") else filled

    counts = [count(row) for row in sample]
    width = most_common(count for count in counts if count > 1) or 1
    # A column that is empty in most rows is still one, if all of them have it.
    return (
        max(counts)
        if counts and len({len(row) for row in sample}) == 1 and max(counts) > width
        else width
    )


def _fitted(row: list[str], width: int, separator: str) -> list[str]:
    if len(row) <= width:
        return row + [""] * (width - len(row))
    return [
        *row[: width - 1],
        separator.join(row[width - 1 :]).rstrip(f" {separator}")
        if any(row[width:])
        else row[width - 1],
    ]


def _misfit(count: int, names: list[str], separator: str) -> str:
    return (
        f"the line has {plural(count, 'field')}, and does not read as {separator.join(names)!r}. "
        f"A text that holds {separator!r} must be in quotes"
    )


def _names_audio(path: AnyPath, search: Search) -> bool:
    """Say whether a file's first lines name any audio that is there, or behind a broken link."""
    start = read_start(path)
    lines = start.split("\n")
    fields = split_fields(lines[:-1] if len(lines) > 2 else lines)
    if not fields.rows or "\0" in start:
        return False
    try:
        columns = interpret(to_records(path, fields))
    except DataError:
        return False
    files = [audio_of_mel(f) if f and f.endswith(".pt") else f for f in columns["audio_file"]]
    way = choose_way(files, path, search)
    heard = way is not None and any(split_audio_name(f)[1] for n in files if n for f in way.find(n))
    clips = [file for file in files if file and split_audio_name(file)[1]]
    heard = heard or unlisted_folder(clips, search.root or path.parent, search.folders) is not None
    return heard and (any(columns["text"]) or len(fields.rows[0]) == 1)
