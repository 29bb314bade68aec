"""Telling whether a corpus is in English."""

import re
from collections.abc import Sequence

UNDETERMINED = "und"  # ISO 639's code, for a corpus that is not known to be English

# Common in English, and no common word of another language.
_TELLING = frozenset(
    """about after and any been before but by could did does down each eight every five four from
    good has have hello him his how into it its it's i'm don't just know like little many more much
    must nine not now one only other our out please said seven she should some than thank that the
    their them then there these they think this three through too two up upon very were what when
    where which who why with would yes you your zero""".split()
)
# Common in English, and in some other language too.
_SHARED = frozenset(
    "a all an are as at be can do for had he her i if in is me my no of on or so to was we".split()
)
_WORD = re.compile(r"[^\W\d_]+(?:'[a-z]+)?")
_OTHER_SCRIPT = re.compile(r"[^\W\d\0-\u024f]")
_LONG = 7  # words, of which an English sentence nearly always has a common one


def is_english(language: str | None) -> bool:
    return (language or "").lower().replace("_", "-").split("-")[0] in ("en", "eng", "english")


def looks_english(texts: Sequence[str]) -> bool:
    """Say whether the texts are English, nearly all of them."""
    words = telling = common = foreign = 0
    for text in texts:
        own = _WORD.findall(text.lower().replace("’", "'"))
        sure, shared = sum(w in _TELLING for w in own), sum(w in _SHARED for w in own)
        words, telling, common = words + len(own), telling + sure, common + sure + shared
        accented = sum(not word.isascii() for word in own)
        unlike = accented > sure or (len(own) >= _LONG and not sure and shared < 2)
        foreign += unlike or bool(_OTHER_SCRIPT.search(text))
    return telling > 0.06 * words and common > 0.15 * words and foreign <= 0.08 * len(texts)
