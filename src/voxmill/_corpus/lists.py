"""Lists with one utterance to a line and "|" between fields. Quotes mean nothing in them."""

import re
from collections import Counter
from collections.abc import Hashable, Iterable
from pathlib import Path
from typing import NamedTuple, TypeVar

from voxmill._io.errors import DataError, plural
from voxmill._io.text import read_lines

_Form = TypeVar("_Form", bound=Hashable)

_HEADINGS = {"id", "name", "file", "filename", "file_name", "path", "wav", "audio", "audio_file"}
_PATH = re.compile(r".\.(wav|flac|ogg|opus|mp3|sph|aiff?|pt)$", re.IGNORECASE)
_SPLITS = {"train": "train", "val": "valid", "valid": "valid", "dev": "valid", "test": "test"}


class Line(NamedTuple):
    number: int
    fields: list[str]


def list_file(path: Path) -> Path:
    """Return the list itself, given it or its folder."""
    return path / "metadata.csv" if path.is_dir() else path


def read_list(path: Path) -> list[Line]:
    """Return the lines, without empty ones or a header, and with their fields stripped."""
    lines = [Line(n, [field.strip() for field in text.split("|")]) for n, text in read_lines(path)]
    lines = [line for line in lines if any(line.fields)]
    if lines and usual(len(line.fields) > 1 for line in lines) is False:
        number, (text, *_) = next(line for line in lines if len(line.fields) == 1)
        raise DataError(
            f"{path}, line {number}: there is no '|' in {text[:60]!r}, nor in most other lines. "
            "Put '|' between each clip's name and its text."
        )
    first = next((at for at, line in enumerate(lines) if len(line.fields) > 1), 0)
    if lines and lines[first].fields[0].lower() in _HEADINGS:
        del lines[: first + 1]  # a header, and any title above it
    return lines


def usual(forms: Iterable[_Form]) -> _Form | None:
    """Return the form that most lines have; of equals, the one that comes first."""
    return next((form for form, _ in Counter(forms).most_common(1)), None)


def names_files(path: Path) -> bool | None:
    """Say whether a list starts its lines with files, or with ids. None means there is no list."""
    if not list_file(path).is_file():
        return None
    lines = read_list(list_file(path))
    return bool(usual(bool(_PATH.search(line.fields[0])) for line in lines))


def split_of(path: Path) -> str | None:
    """Read a split from a name such as "ljs_audio_text_val.txt"."""
    words = re.split(r"[^a-z]+", path.name.lower())
    return next((_SPLITS[word] for word in reversed(words) if word in _SPLITS), None)


def find_root(path: Path, files: list[str]) -> Path:
    """Return where a list's relative paths start: beside it, above it, or in the working folder."""
    candidates = (path.parent, path.absolute().parent.parent, Path.cwd())
    sample = files[:: len(files) // 50 + 1]
    return max(candidates, key=lambda folder: sum(_exists(folder / file) for file in sample))


def _exists(path: Path) -> bool:
    try:
        return path.exists()
    except OSError:  # too long to be a name
        return False


def wrong_width(line: Line, form: str) -> str:
    """Explain a line that does not have its list's form."""
    return (
        f"the line has {plural(len(line.fields), 'field')}, and does not read as {form}. "
        "Add what is missing, and take any '|' out of the text"
    )
