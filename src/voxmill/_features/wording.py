"""What a text becomes before its symbols are looked up: words, characters or phonemes."""

import re
from collections.abc import Callable
from functools import partial
from typing import Any
from weakref import WeakKeyDictionary

from voxmill._base.hashing import hash64
from voxmill._base.normal_forms import tidy
from voxmill._features.text_settings import TextSettings
from voxmill._text import espeak
from voxmill._text.language import is_english
from voxmill._text.mandarin import pinyin_version
from voxmill._text.notices import Notice

# Spellings by the hash of their text. None stands for the text itself.
Spelled = dict[int, str | None]

_LENT: WeakKeyDictionary[TextSettings, Spelled] = WeakKeyDictionary()
# Each is raised whenever a text comes to be read otherwise.
_ENGLISH_VERSION, _PHONEMES_VERSION = 3, 2
_MONTH_FIRST = ("en", "eng", "english", "en-us", "en-ca")
# Once "A4" is "A four", eSpeak cannot tell its letter from the article. A hyphen shows which it is.
_A_BEFORE_DIGIT = re.compile(r"(?<![^\s(\"“])[Aa](?=[0-9])")


def rewriter(text: TextSettings) -> Callable[[str], str]:
    """Return what spells English out and lowers the case, as far as the settings ask."""
    steps: list[Callable[[str], str]] = []
    if _spells_english(text):
        from voxmill._text.english import spell_out  # whose patterns take time to compile

        day_first = str(text.language).lower().replace("_", "-") not in _MONTH_FIRST
        steps.append(tidy)
        if text.front_end == "espeak":
            steps.append(partial(_A_BEFORE_DIGIT.sub, "A-"))
        steps.append(partial(spell_out, day_first=day_first))
    if text.lower_case:
        steps.append(str.lower)

    def rewrite(written: str) -> str:
        for step in steps:
            written = step(written)
        return written

    return rewrite


def speller(text: TextSettings) -> Callable[[str], str]:
    """Return what turns a text into the characters that are its tokens."""
    rewrite, known = rewriter(text), _LENT.get(text, {})

    def spell(written: str) -> str:
        if (key := hash64(written)) in known:
            return written if (spelled := known[key]) is None else spelled
        words = tidy(rewrite(written))
        if text.front_end != "espeak":
            return words
        return espeak.phonemise(words, text.language, text.mends_ipa)

    return spell


def wording_notices(text: TextSettings, written: str) -> list[Notice]:
    """Return what `rewriter` and `speller` cannot read in a text."""
    notices = []
    if _spells_english(text):
        from voxmill._text.english import unread

        notices += [Notice("unread", word) for word in unread(tidy(written))]
    if text.front_end == "espeak":
        notices += [Notice("dropped", c) for c in espeak.unspoken(tidy(written), text.language)]
    return notices


def lend_spellings(text: TextSettings, spelled: Spelled) -> None:
    """Let `speller(text)` look these up, for as long as the object `text` lives.

    Learning a vocabulary spells every text, and the tokens would spell each again, which with
    eSpeak is most of the work. Only time depends on this: the settings alone decide a spelling.
    """
    _LENT.pop(text, None)  # an equal key would stay, and with it that object's lifetime
    _LENT[text] = spelled


def rule_versions(text: TextSettings) -> dict[str, Any]:
    """Return what decides the spelling, apart from the settings."""
    versions: dict[str, Any] = {"english": _ENGLISH_VERSION} if _spells_english(text) else {}
    if text.reads_pinyin:
        versions["pypinyin"] = pinyin_version()
    if text.front_end == "espeak":
        versions |= {"espeak": espeak.version(), "phonemes": _PHONEMES_VERSION}
    return versions


def _spells_english(text: TextSettings) -> bool:
    return text.spells_out and is_english(text.language)
