"""FastPitch's bilingual front end: Chinese characters as pinyin's sounds, the rest as English."""

import re
from collections.abc import Iterable
from itertools import groupby

from voxmill._base.extras import require
from voxmill._text.fastpitch import FastPitchFrontEnd
from voxmill._text.notices import Notice
from voxmill._text.symbols import CHINESE_PUNCTUATION, MANDARIN_MARK, PINYIN_FINALS
from voxmill._text.transliteration import RULE_FOR_CHINESE

_CHINESE = re.compile(f"([\u4e00-\u9fff]+)|([{CHINESE_PUNCTUATION}]+)")
_SYLLABLE = re.compile("([ZCS]H|[^AEIOUV])?([A-Z]*)([1-5]?)")
_NO_INITIAL, _NEUTRAL_TONE = "^", "5"
_HUMS = {"N": ["N", "EN"], "NG": ["N", "EN"], "M": ["M", "EN"]}  # syllables without a vowel


def pinyin_version() -> str:
    """Return pypinyin's release, on whose tables the readings of characters depend."""
    return str(require("pypinyin", "mandarin").__version__)


def sounds_of(syllable: str) -> list[str]:
    """Cut pinyin into its initial, any medial, its final and its tone: "quan2" is Q V AN 2.

    V stands for ü, which pinyin writes as u after j, q, x and y.
    """
    if (match := _SYLLABLE.fullmatch(syllable.upper())) is None:
        return [syllable]
    initial, final, tone = match[1] or _NO_INITIAL, match[2], match[3] or _NEUTRAL_TONE
    if hum := _HUMS.get(initial + final):
        return [*hum, tone]
    if initial in "JQXY" and final.startswith("U"):
        final = "V" + final[1:]
    return [initial, *([final] if final in PINYIN_FINALS else [final[:1], final[1:]]), tone]


class MandarinFrontEnd(FastPitchFrontEnd):
    """English between Chinese passages is read on its own, so it loses the spaces at its ends."""

    _rule = RULE_FOR_CHINESE

    def _encode_words(self, text: str, notices: list[Notice]) -> list[int]:
        ids, parts = [], _CHINESE.split(text)
        for english, characters, marks in zip(parts[::3], parts[1::3], parts[2::3], strict=False):
            ids += super()._encode_words(english, notices)
            sounds = _sounds(characters, notices) if characters else _punctuation(marks, notices)
            ids += self._look_up(sounds, notices, MANDARIN_MARK)
        return ids + super()._encode_words(parts[-1], notices)

    def decode(self, ids: Iterable[int]) -> str:
        """Return the text, with each syllable in braces: "{N I 3}{H AO 3}，ok"."""
        text = ""
        for is_chinese, run in groupby(self._symbols_of(ids), lambda s: s[0] == MANDARIN_MARK):
            if is_chinese:
                sounds = " ".join(symbol[1:] for symbol in run)
                text += re.sub(r" ?(?:([A-Z^][A-Z ]*[1-5])|(\S))", _in_braces, sounds)
            else:
                text += super().decode(self._ids[symbol] for symbol in run)
        return text


def _in_braces(match: re.Match[str]) -> str:
    return f"{{{match[1]}}}" if match[1] else match[2]


def _sounds(characters: str, notices: list[Notice]) -> list[str]:
    pypinyin = require("pypinyin", "mandarin")

    def drop(unread: str) -> None:
        notices.extend(Notice("dropped", character) for character in unread)

    syllables = pypinyin.lazy_pinyin(characters, pypinyin.Style.TONE3, errors=drop)
    return [sound for syllable in syllables for sound in sounds_of(syllable)]


def _punctuation(marks: str, notices: list[Notice]) -> list[str]:
    """Keep FastPitch's gap: marks that follow each other as they do in its list are lost."""
    if len(marks) > 1 and marks in CHINESE_PUNCTUATION:
        notices += [Notice("dropped", mark) for mark in marks]
        return []
    return list(marks)
