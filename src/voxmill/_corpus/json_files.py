"""Reading the objects of a JSON file, whether it has one to a line or one value for all."""

import json
import re
from collections.abc import Iterable, Iterator
from typing import Any

import msgspec

from voxmill._base.errors import DataError
from voxmill._corpus.corpus import Row
from voxmill._corpus.excerpts import Excerpt
from voxmill._storage.paths import AnyPath
from voxmill._storage.text_files import RepeatLimit, each_line, read_start, read_text

Entry = tuple[int, Row | str]  # a line's number, and its object or why it has none
JSON_NAME = re.compile(r"\.jsonl?(\.gz)?\Z", re.IGNORECASE)
_EXAMPLE = 'Write one object to a line, as in {"audio_filepath": "a.wav", "text": "Hello."}'
_AT_ONCE = 2**14  # entries
_NEXT_ENTRY = re.compile(r"[^\s,]|\Z")
_KEY = re.compile(r'"([^"\\]{1,40})"\s*:')
# The start of one array or table for the whole file.
_ONE_VALUE = re.compile(
    r'\s*(\[\s*[{\]]|\{\s*\n|\{\s*"[^"]*"\s*:\s*(\{\s*"(?!bytes|path|array)|\[\s*\{))'
)


def is_json(path: AnyPath) -> bool:
    return bool(JSON_NAME.search(path.name) or first_keys(path))


def first_keys(path: AnyPath) -> set[str]:
    """Return the keys near a file's start, if it is JSON, without reading all of it."""
    start = read_start(path).lstrip()
    return set(_KEY.findall(start)) if start.startswith(("{", "[")) else set()


def has_one_to_a_line(path: AnyPath) -> bool:
    start = read_start(path)
    return bool(re.search(r"\}[ \t]*\n\s*\{\"", start) or not _ONE_VALUE.match(start))


def read_objects(
    path: AnyPath, encoding: str = "utf-8", excerpt: Excerpt | None = None
) -> Iterator[Entry]:
    """Yield each object with its line's number. A bad line gives the reason in place of one."""
    if not excerpt and not has_one_to_a_line(path):
        yield from _from_whole_text(path, read_text(path, encoding).rstrip())
        return
    decode = msgspec.json.Decoder().decode
    lines: Iterable[tuple[int, str]] = enumerate(each_line(path, encoding=encoding), 1)
    if excerpt:
        lines = zip(*excerpt.numbered_lines(), strict=True)
    for number, line in lines:
        try:
            yield number, _checked(decode(line))
        except (msgspec.DecodeError, RecursionError):
            if line.strip():
                yield number, _from_line(line)


def _from_line(line: str) -> Row | str:
    """Python's own parser allows NaN, as Python writes it, and says where a line goes wrong."""
    try:
        return _checked(json.loads(line.rstrip().removesuffix(",")))
    except json.JSONDecodeError as error:
        return f"it is not JSON ({error.msg}, at column {error.colno}). {_EXAMPLE}"
    except (RecursionError, ValueError):
        return f"it is nested too deeply, or has too long a number. {_EXAMPLE}"


def _checked(entry: Any) -> Row | str:
    return entry if isinstance(entry, dict) else f"it is not a JSON object. {_EXAMPLE}"


def _from_whole_text(path: AnyPath, text: str) -> Iterator[Entry]:
    """Decode an array's entries, or values that follow each other, one by one to number them."""
    decode = json.JSONDecoder().raw_decode
    is_array = text.lstrip().startswith("[")
    at = text.index("[") + 1 if is_array else 0
    line, counted = 1, 0  # the line at that position
    repeats = RepeatLimit(path)
    written: list[str] = []
    try:
        while ahead := _NEXT_ENTRY.search(text, at):
            at = ahead.start()
            if text[at : at + 2] == ("]" if is_array else ""):  # the text ends here
                return
            line, counted = line + text.count("\n", counted, at), at
            entry, at = decode(text, at)
            written.append(text[counted:at])
            if len(written) == _AT_ONCE:
                repeats.count(written)
                written.clear()
            yield from ((line, _checked(each)) for each in _unwrapped(entry))
    except json.JSONDecodeError as error:
        reason = f"{path}, line {error.lineno}: it is not JSON ({error.msg}). Fix it."
        raise DataError(reason) from None
    except (RecursionError, ValueError):
        raise DataError(f"{path}, line {line}: it is nested too deeply. {_EXAMPLE}.") from None


def _unwrapped(entry: Any) -> list[Any]:
    """Open up a table from ids to objects, or one whose only value is their array."""
    values = list(entry.values()) if isinstance(entry, dict) else []
    if values and all(isinstance(value, dict) for value in values):
        return [{"id": key, **value} for key, value in entry.items()]
    return values[0] if len(values) == 1 and isinstance(values[0], list) else [entry]
