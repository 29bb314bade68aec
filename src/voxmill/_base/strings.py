"""Unicode strings: their normal forms, and those that UTF-8 cannot hold."""

import re
import unicodedata
from typing import Literal

_MANY_MARKS = re.compile(r"([^\w\s]{200})")


def normal_form(form: Literal["NFC", "NFD", "NFKC", "NFKD"], text: str) -> str:
    """Normalise text in linear time. Python takes quadratic time on a run of combining marks."""
    if text.isascii():
        return text
    return "".join(unicodedata.normalize(form, part) for part in _MANY_MARKS.split(text))


def tidy_text(text: str) -> str:
    """Compose characters, and make each run of white space one space, with none at the ends."""
    return " ".join(normal_form("NFC", text).split())


def encodable(text: str) -> str:
    """Replace lone surrogates, which a file's name may have and UTF-8 cannot hold, with "?"."""
    return text.encode(errors="replace").decode()
