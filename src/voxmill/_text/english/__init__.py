"""English as it is said: numbers, money, dates, times, units and abbreviations become words.

Whatever no rule knows stays as it is.
"""

import re

from voxmill._text.english.abbreviations import expand_abbreviations
from voxmill._text.english.amounts import read_amounts
from voxmill._text.english.dates import read_dates
from voxmill._text.english.rules import NUMERIC


def spell_out(text: str, *, day_first: bool = False) -> str:
    """Write out what is not written as it is said. With `day_first`, 3/4/2020 is in April."""
    spoken = expand_abbreviations(text)
    if NUMERIC.search(spoken):
        spoken = read_amounts(read_dates(spoken, day_first=day_first))
    if spoken == text:
        return text
    in_capitals = text.isupper() and len(re.findall("[A-Z]{2,}", text)) > 1
    return " ".join((spoken.upper() if in_capitals else spoken).split())
