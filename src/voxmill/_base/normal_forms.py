"""Unicode's normal forms, in linear time."""

import re
import unicodedata
from typing import Literal

_MANY_MARKS = re.compile(r"([^\w\s]{200})")


def normal_form(form: Literal["NFC", "NFD", "NFKD"], text: str) -> str:
    """Python sorts a run of combining marks in quadratic time, so a very long one goes in parts."""
    if text.isascii():
        return text
    return "".join(unicodedata.normalize(form, part) for part in _MANY_MARKS.split(text))


def tidy(text: str) -> str:
    """Compose characters, and make each run of white space one space, with none at the ends."""
    return " ".join(normal_form("NFC", text).split())
