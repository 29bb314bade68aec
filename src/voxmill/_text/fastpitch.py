"""The front end `fastpitch`: clean the text, spell words as phones, and look up ids."""

import re
from collections.abc import Collection, Iterable
from functools import lru_cache
from itertools import groupby
from string import ascii_lowercase, ascii_uppercase
from typing import Any, Literal

from voxmill._base.errors import DataError, SettingError, require
from voxmill._base.settings import Table
from voxmill._text import cleaners
from voxmill._text.cleaners import CLEANERS, CleanerName, GroupsOr, read_table, transliterate
from voxmill._text.dictionary import PHONES, Dictionary, DictionarySettings
from voxmill._text.encoder import Encoder
from voxmill._text.notices import Notice
from voxmill._text.numbers import expand_money

_MARKED_PHONES = [f"@{phone}" for phone in sorted(PHONES)]
LETTERS_AND_PHONES = (*ascii_uppercase, *ascii_lowercase, *_MARKED_PHONES)
_MANDARIN_MARK = "#"
_DELETED_BETWEEN_WORDS = re.compile("[—―…]")  # by the cleaners, which would join those words
_CHINESE_PUNCTUATION = "，。？！；：、‘’“”（）【】「」《》"
_FINALS = "A AI AN ANG AO E EI EN ENG ER I IE IN ING IU O ONG OU U UI UN V VE VN".split()
_INITIALS = "B P M F D T N L G K H J Q X ZH CH SH R Z C S Y W".split()
_MANDARIN = ("^", *sorted(_INITIALS + _FINALS), *"12345", *_CHINESE_PUNCTUATION)
_ENGLISH_BASIC = (*"_-!'(),.:;? ", *LETTERS_AND_PHONES)
_BILINGUAL = "english_mandarin_basic"
_SYMBOL_SETS = {
    "english_basic": _ENGLISH_BASIC,
    "english_basic_lowercase": (*"_-!'\"(),.:;? ", *ascii_lowercase, *_MARKED_PHONES),
    "english_expanded": (*"!'\",.:;? #%&*+-/[]()_@©°½—₩€$áçéêëñöøćž", *LETTERS_AND_PHONES),
    _BILINGUAL: (*_ENGLISH_BASIC, *(_MANDARIN_MARK + s for s in _MANDARIN)),
}

_LETTER = "[A-Za-z\u00c0-\u017e]"
_CHUNKS = GroupsOr(r"\S+")
_WORDS_AND_BRACES = GroupsOr(rf"{_LETTER}+(?:'{_LETTER}{{1,2}})?|[{{}}]")
_GROUP = re.compile(r"(\{[^{}]+\})")
_REMEMBERED_WORDS = 2**16
_MOST_PLURALS = 100  # endings that are peeled off one word

_CHINESE = re.compile(f"([\u4e00-\u9fff]+)|([{_CHINESE_PUNCTUATION}]+)")
_SYLLABLE = re.compile("([ZCS]H|[^AEIOUV])?([A-Z]*)([1-5]?)")
_SYLLABLE_OR_MARK = re.compile(r" ?(?:([A-Z^][A-Z ]*[1-5])|(\S))")
_NO_INITIAL, _NEUTRAL_TONE = "^", "5"
_HUMS = {"N": ["N", "EN"], "NG": ["N", "EN"], "M": ["M", "EN"]}  # syllables without a vowel


class FastPitchSettings(DictionarySettings, frozen=True, kw_only=True):
    """The text processing of NVIDIA's FastPitch, for English and for Mandarin."""

    front_end = "fastpitch"
    files = (*DictionarySettings.files, "transliteration")

    symbols: Literal[
        "english_basic", "english_basic_lowercase", "english_expanded", "english_mandarin_basic"
    ] = "english_basic"
    cleaner: CleanerName | tuple[CleanerName, ...] = "english_cleaners_v2"
    transliteration: str | None = None

    def check(self) -> None:
        super().check()
        if self.phoneme_probability not in (0, 1):
            raise SettingError(
                "phoneme_probability",
                f"is {self.phoneme_probability}, but FastPitch's front end takes only 0 (letters) "
                "or 1 (phones wherever the dictionary has them).",
            )

    @property
    def only_languages(self) -> tuple[str, ...]:
        if not cleaners.spells_english(self.cleaner):
            return super().only_languages
        return ("en", "zh") if self.symbols == _BILINGUAL else ("en",)

    def encoder(self, dictionary: Dictionary | None = None) -> "FastPitchEncoder":
        """Build the encoder. A `dictionary` is for settings that name none."""
        kind = MandarinEncoder if self.symbols == _BILINGUAL else FastPitchEncoder
        return kind(self, self._read_dictionary() or dictionary)

    def listed_symbols(self) -> tuple[str, ...]:
        return self.vocabulary or _SYMBOL_SETS[self.symbols]

    def non_defaults(self, *, ignoring: Collection[str] = ()) -> dict[str, Any]:
        """Leave out the front end and its first symbol set too, which are a recipe's defaults."""
        return Table.non_defaults(self, ignoring=ignoring)

    def rule_versions(self) -> dict[str, Any]:
        if self.symbols != _BILINGUAL:
            return super().rule_versions()
        return super().rule_versions() | {
            "pypinyin": str(require("pypinyin", "mandarin").__version__)
        }


class FastPitchEncoder(Encoder):
    """FastPitch's encoder. Text in braces is taken as ARPAbet: "Say {HH AH0 L OW1}"."""

    _rule = cleaners.RULE  # of transliteration, unless there is a table

    def __init__(self, text: FastPitchSettings, dictionary: Dictionary | None) -> None:
        super().__init__(text.listed_symbols())
        self._text, self.dictionary = text, dictionary
        self._cleaners = cleaners.cleaner_names(text.cleaner)
        self._table = read_table(text.transliteration) if text.transliteration else None
        self._before = [self._ids[" "]] if text.prepend_space else []
        self._after = [self._ids[" "]] if text.append_space else []
        self._clean_known_chunk = lru_cache(_REMEMBERED_WORDS)(self._clean_chunk)
        self._spell_known_word = lru_cache(_REMEMBERED_WORDS)(self._spell_word)

    def encode(self, text: str, notices: list[Notice]) -> list[int]:
        ids = self._encode_words(self._text.through_function(text), notices)
        return self._before + ids + self._after

    def reference(self, text: str) -> str:
        return self.pronounce(self.clean(self._text.through_function(text), []), [])

    def _encode_words(self, text: str, notices: list[Notice]) -> list[int]:
        ids = []
        spelled = self.pronounce(self.clean(text, notices), notices)
        for position, part in enumerate(cleaners.split_at_phones(spelled)):
            if position % 2:
                ids += self.look_up(part.split(), notices, "@")
            else:
                ids += self.look_up(part, notices)
        return ids

    def clean(self, text: str, notices: list[Notice]) -> str:
        """Apply the cleaners. Apart from money, they see one word at a time."""
        if self._text.drop_punctuation:
            text = _DELETED_BETWEEN_WORDS.sub(" ", text)
        cleaned = []
        for chunk in _CHUNKS.split(expand_money(text))[1::2]:
            result, lost = self._clean_known_chunk(chunk)
            cleaned.append(result)
            notices += lost
        parts = _GROUP.split(cleaners.collapse(" ".join(cleaned)))
        parts[::2] = map(self._text.polish_part, parts[::2])
        return "".join(parts)

    def pronounce(self, cleaned: str, notices: list[Notice]) -> str:
        """Replace words by their phones in braces, if there is a dictionary."""
        if self.dictionary is None:
            return cleaned

        def spell(word: str) -> str:
            if word in ("{", "}"):
                notices.append(Notice("dropped", word))
                return ""
            if self._text.upper_case:  # whose plurals are found by a small s
                return self._spell_known_word(word.lower()).upper()
            return self._spell_known_word(word)

        parts = _WORDS_AND_BRACES.split(cleaned)
        parts[1::2] = map(spell, parts[1::2])
        return "".join(parts)

    def _spell_word(self, word: str) -> str:
        """Keep FastPitch's gaps: any number of unlisted plural endings may be peeled off."""
        dictionary = self.dictionary
        stem, plurals = word, 0
        while dictionary is not None and not dictionary.is_heteronym(stem):
            if dictionary.lists(stem):
                if phones := dictionary.phones(stem):
                    for _ in range(plurals):
                        phones = dictionary.plural(phones)
                    return f"{{{' '.join(phones)}}}"
                break
            if len(stem) < 2 or not stem.endswith("s"):
                break
            if plurals == _MOST_PLURALS:
                raise DataError(f"a word ends in more than {_MOST_PLURALS} of s. Fix the text")
            stem, plurals = stem[:-1].removesuffix("'"), plurals + 1
        return word

    def _clean_chunk(self, chunk: str) -> tuple[str, list[Notice]]:
        lost: list[Notice] = []
        if not chunk.startswith("{"):
            for transliterates, steps in (CLEANERS[name] for name in self._cleaners):
                if transliterates and self._table is not None:
                    chunk = transliterate(chunk, self._table, lost)
                elif transliterates:
                    chunk = transliterate(chunk, self._rule, lost, unlisted="unsure")
                for step in steps:
                    chunk = step(chunk)
        return chunk, lost


class MandarinEncoder(FastPitchEncoder):
    """FastPitch's bilingual encoder: Chinese characters as pinyin's sounds, the rest as English.

    English between Chinese passages is read on its own, so it loses the spaces at its ends.
    """

    _rule = cleaners.RULE_FOR_CHINESE

    def _encode_words(self, text: str, notices: list[Notice]) -> list[int]:
        ids = []
        parts = _CHINESE.split(text)
        for english, characters, marks in zip(parts[::3], parts[1::3], parts[2::3], strict=False):
            ids += super()._encode_words(english, notices)
            if marks and self._text.drop_punctuation:
                continue
            sounds = _sounds(characters, notices) if characters else _punctuation(marks, notices)
            ids += self.look_up(sounds, notices, _MANDARIN_MARK)
        return ids + super()._encode_words(parts[-1], notices)

    def decode(self, ids: Iterable[int]) -> str:
        """Return the text, with each syllable in braces: "{N I 3}{H AO 3}，ok"."""
        text = ""
        for is_chinese, run in groupby(self._symbols_of(ids), lambda s: s[0] == _MANDARIN_MARK):
            if is_chinese:
                sounds = " ".join(symbol[1:] for symbol in run)
                text += _SYLLABLE_OR_MARK.sub(lambda m: f"{{{m[1]}}}" if m[1] else m[2], sounds)
            else:
                text += super().decode(self._ids[symbol] for symbol in run)
        return text

    def _piece(self, symbol: str) -> str:
        if symbol[0] != _MANDARIN_MARK:
            return super()._piece(symbol)
        sound = symbol[1:]
        return f"{{{sound}}} " if sound.isdigit() else sound.lower()  # a tone ends its syllable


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
    return [initial, *([final] if final in _FINALS else [final[:1], final[1:]]), tone]


def _sounds(characters: str, notices: list[Notice]) -> list[str]:
    pypinyin = require("pypinyin", "mandarin")

    def drop(unread: str) -> None:
        notices.extend(Notice("dropped", character) for character in unread)

    syllables = pypinyin.lazy_pinyin(characters, pypinyin.Style.TONE3, errors=drop)
    return [sound for syllable in syllables for sound in sounds_of(syllable)]


def _punctuation(marks: str, notices: list[Notice]) -> list[str]:
    """Keep FastPitch's gap: marks that follow each other as they do in its list are lost."""
    if len(marks) > 1 and marks in _CHINESE_PUNCTUATION:
        notices += [Notice("dropped", mark) for mark in marks]
        return []
    return list(marks)
