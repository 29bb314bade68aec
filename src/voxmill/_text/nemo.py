"""The front end `nemo`: NeMo's English tokenisers, of characters or of phonemes and letters."""

import re
import unicodedata
from collections.abc import Iterable, Iterator, Sequence
from functools import lru_cache
from string import ascii_lowercase
from typing import Literal

from voxmill._base.errors import SettingError
from voxmill._base.strings import normal_form
from voxmill._text.dictionary import CONSONANTS, VOWELS, Dictionary, DictionarySettings
from voxmill._text.encoder import Encoder, Spelling
from voxmill._text.notices import Notice
from voxmill._text.sentencepiece import WORD_START, load_model

_PHONES = CONSONANTS + [vowel + stress for vowel in VOWELS for stress in "012"]
_CHARACTERS = (*ascii_lowercase, *"',.!?-:;/\"()[]{}", "<pad>", "<oov>")
_QUOTES = str.maketrans("’“”", '\'""')
_WHITESPACE = re.compile(r"\s")
_PIECE = re.compile(r"([A-Za-z](?:[A-Za-z'-]*[A-Za-z])?)|\|([^|]*)\||(.)", re.DOTALL)
_BARRED = re.compile(r"(\|[^|]*\|)")
_ALBERT_MARKS = re.compile("(<pad>|<unk>)")
_REMEMBERED_WORDS = 2**16


class NemoSettings(DictionarySettings, frozen=True, kw_only=True):
    """The text processing of NeMo's TTS models, in which a word's spelling may be drawn."""

    front_end = "nemo"

    symbols: Literal["nemo_phonemes", "nemo_characters"] = "nemo_phonemes"
    whitespace: Literal["space", "original"] = "space"

    @property
    def _has_phones(self) -> bool:
        return self.symbols == "nemo_phonemes"

    @property
    def phone_probability(self) -> float:
        return super().phone_probability if self._has_phones else 0.0

    @property
    def only_languages(self) -> tuple[str, ...]:
        return ("en",)

    def check(self) -> None:
        super().check()
        if self.upper_case:
            raise SettingError("upper_case", "cannot be true: NeMo's letters are all small.")

    def encoder(self) -> "NemoEncoder":
        return NemoEncoder(self, self._read_dictionary())

    def listed_symbols(self) -> tuple[str, ...]:
        phones = _PHONES if self._has_phones else []
        return self.vocabulary or (" ", *phones, *_CHARACTERS)

    def lm_token_spaces(self) -> dict[str, bool]:
        return {"prepend_space": self.prepend_space, "append_space": self.append_space}

    def notes(self) -> list[str]:
        return super().notes() if self._has_phones else []

    def advice(self, notices: Sequence[Notice]) -> list[str]:
        if not any(notice.item.isdigit() for notice in notices):
            return []
        return [
            "NeMo's tokenisers drop digits. Give each line its normalized_text, or set "
            "text.normaliser=nemo to run NeMo's own normaliser."
        ]


def strip_accents(text: str) -> str:
    """Remove combining marks, and straighten three of the curly quotes."""
    if text.isascii():
        return text
    letters = (c for c in normal_form("NFD", text) if unicodedata.category(c) != "Mn")
    return "".join(letters).translate(_QUOTES)


class NemoEncoder(Encoder):
    """NeMo's encoder. If there are phones, text in bars is taken as them: "Say |HH AH0 L OW1|".

    With `whitespace = "original"`, only U+0020 is a space, as in NeMo itself.
    """

    marks = "<pad>", "<oov>"
    brackets = "|", "|"
    advice = "Spell it out in English letters"

    def __init__(self, text: NemoSettings, dictionary: Dictionary | None) -> None:
        super().__init__(text.listed_symbols())
        self._text, self.dictionary = text, dictionary
        self._any_whitespace = text.whitespace == "space"
        self._has_phones = any(self._is_phone(s) for s in self.symbols if s not in self.marks)
        self._space = Spelling([self._ids[" "]], [self._ids[" "]])
        self._before = [self._space] if text.prepend_space else []
        self._after = [self._space] if text.append_space else []
        self._spell_known_word = lru_cache(_REMEMBERED_WORDS)(self._spell_word)

    def encode(self, text: str, notices: list[Notice]) -> list[int]:
        return [number for each in self.spellings(text, notices) for number in each.phones]

    def reference(self, text: str) -> str:
        return self.decode(self.encode(text, []))

    def decode(self, ids: Iterable[int]) -> str:
        return super().decode(ids).strip(" ")

    def spellings(self, text: str, notices: list[Notice]) -> list[Spelling]:
        """Return the text in both spellings, with no space at an end or after another."""
        parts = _BARRED.split(self._text.through_function(text))
        parts[::2] = map(self._text.polish_part, parts[::2])
        text = strip_accents("".join(parts))
        if self._any_whitespace:
            text = _WHITESPACE.sub(" ", text)
        kept: list[Spelling] = []
        for spelling in self._pieces(text, notices):
            if spelling is not self._space or (kept and kept[-1] is not self._space):
                kept.append(spelling)
        if kept and kept[-1] is self._space:
            kept.pop()
        return [*self._before, *kept, *self._after]

    def _pieces(self, text: str, notices: list[Notice]) -> Iterator[Spelling]:
        if not self._has_phones:
            yield from self._items(text.lower(), notices)
            return
        for number, (word, barred, other) in enumerate(_PIECE.findall(text)):
            if word:
                for phones, letters, part, lost in self._spell_known_word(word.lower()):
                    notices += lost
                    yield Spelling(phones, letters, number, part)
            else:
                yield from self._items(other or list(filter(None, barred.split(" "))), notices)

    def _items(self, items: Sequence[str], notices: list[Notice]) -> Iterator[Spelling]:
        for item in items:
            if item == " ":
                yield self._space
            elif item in self._ids and item not in self.marks:
                yield Spelling([self._ids[item]], [self._ids[item]])
            else:
                notices.append(Notice("dropped", item))

    def _spell_word(self, word: str) -> list[tuple[list[int], list[int], int, list[Notice]]]:
        """Return the phones, letters, part number and losses of a word, or of each of its parts."""
        heteronym = self.dictionary is not None and self.dictionary.is_heteronym(word)
        whole = heteronym or "-" not in word or self._pronounce(word) is not None
        spelled = []
        for number, part in [(0, word)] if whole else enumerate(re.split("(-)", word), 1):
            lost: list[Notice] = []
            letters = self.look_up(part, lost)
            phones = self._pronounce(part)
            spelled.append(
                (self.look_up(phones, lost) if phones else letters, letters, number, lost)
            )
        return spelled

    def _pronounce(self, word: str) -> list[str] | None:
        """Return a word's phones, or None if it stays in letters."""
        dictionary = self.dictionary
        if dictionary is None or dictionary.is_heteronym(word):
            return None
        if dictionary.lists(word):
            return dictionary.phones(word)
        for ending in ("'s", "s"):
            if word.endswith(ending) and (phones := dictionary.phones(word.removesuffix(ending))):
                return dictionary.plural(phones)
        return None

    def _is_phone(self, symbol: str) -> bool:
        return symbol[0].isupper()


class AlbertTokeniser:
    """ALBERT's tokeniser as in Mixer-TTS-X: Transformers 4's rules, without [CLS] and [SEP]."""

    def __init__(self, model: str) -> None:
        self._model = load_model(model)

    def encode(self, text: str, *, prepend_space: bool, append_space: bool) -> list[int]:
        """Return the ids. A space at an end is the piece that starts a word."""
        pieces = [WORD_START] if prepend_space else []
        for position, part in enumerate(_ALBERT_MARKS.split(strip_accents(text).lower())):
            pieces += [part] if position % 2 else self._pieces(part)
        if append_space:
            pieces.append(WORD_START)
        return [self.id_of(piece) for piece in pieces]

    def id_of(self, piece: str) -> int:
        return int(self._model.piece_to_id(piece))

    def _pieces(self, text: str) -> list[str]:
        text = " ".join(text.split()).replace("``", '"').replace("''", '"')
        if not text.isascii():
            text = normal_form("NFKD", text)
            text = "".join(c for c in text if not unicodedata.combining(c)).lower()
        pieces = []
        for piece in self._model.encode(text, out_type=str):
            if piece.endswith(",") and piece[-2:-1].isdigit():
                pieces += [*self._again(piece[:-1]), ","]
            else:
                pieces.append(piece)
        return pieces

    def _again(self, number: str) -> list[str]:
        """Encode a piece's number without its comma, starting a word only if the piece did."""
        first, *rest = self._model.encode(number.replace(WORD_START, ""), out_type=str)
        if not number.startswith(WORD_START):
            first = first.removeprefix(WORD_START)
        return [first, *rest] if first else rest
