"""The front end `deepspeech`: single characters, or words cut into pairs. Id 0 is CTC's blank."""

import csv
import io
import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from string import ascii_lowercase
from typing import Literal, Self

from msgspec.structs import replace

from voxmill._base.errors import DataError, SettingError, UsageError
from voxmill._storage.paths import PathLike
from voxmill._storage.text_files import read_text
from voxmill._text.base import CorpusText, History, TextSettings, fullest
from voxmill._text.encoder import Encoder
from voxmill._text.notices import Notice

Unknown = Literal["reject", "letters", "drop"]

BLANK = "<blank>"
GRAPHEMES = (BLANK, "'", " ", *ascii_lowercase)
_PAIR = re.compile("[^ ]{1,2}| ")
_LABEL = re.compile("(?s).{1,2}|<.+>")  # a name in angle brackets only reserves an id


class DeepSpeechSettings(TextSettings, frozen=True, kw_only=True):
    """The labels of MXNet's DeepSpeech. Bi-graphemes gain their pairs from a corpus."""

    front_end = "deepspeech"
    files = ("label_map",)
    kept_files = (("bi_graphemes", "label_map"),)

    symbols: Literal["graphemes", "bi_graphemes"] = "graphemes"
    label_map: str | None = None
    unknown: Unknown = "reject"

    @property
    def only_languages(self) -> tuple[str, ...]:
        is_english = not self.label_map and "".join(self.listed_symbols()).isascii()
        return ("en",) if is_english else super().only_languages

    @property
    def in_pairs(self) -> bool:
        return self.symbols == "bi_graphemes"

    @property
    def spelled_with(self) -> str:
        return "pairs of letters" if self.in_pairs else "letters"

    def check(self) -> None:
        if self.vocabulary and self.label_map:
            raise SettingError("vocabulary", "cannot go with a label map. Set it to none.")

    def encoder(self) -> "LabelEncoder":
        symbols, pairs = self.listed_symbols(), self.in_pairs
        return LabelEncoder(symbols, pairs=pairs, rewrite=self.rewrite, unknown=self.unknown)

    def listed_symbols(self) -> tuple[str, ...]:
        return read_label_map(self.label_map) if self.label_map else self.vocabulary or GRAPHEMES

    def fit(self, history: History, corpus: CorpusText | None) -> Self | None:
        """Fill in the store's pairs, followed by those that are new in the corpus."""
        if not self.in_pairs or self.vocabulary or self.label_map:
            return self
        known = fullest(_previous_pairs(history)) or GRAPHEMES
        if corpus is None:
            return None
        encoder = self.encoder()

        def spellable() -> Iterator[str]:
            for text in corpus:
                with suppress(DataError):  # its row is rejected when it is computed
                    if encoder.can_spell(cleaned := encoder.clean(text, [])):
                        yield cleaned

        return replace(self, vocabulary=with_pairs(known, spellable()))


def _previous_pairs(history: History) -> Iterator[tuple[str, ...]]:
    """Yield the labels of each previous version that had bi-graphemes."""
    for text, file in history.previous:
        if not isinstance(text, DeepSpeechSettings) or not text.in_pairs:
            continue
        if file is None:
            yield text.listed_symbols()
        elif label_map := history.intact_copy(file):
            yield read_label_map(label_map)
        else:
            raise DataError(
                f"{file}, the store's label map, is missing or damaged. Name a copy of it in "
                "text.label_map, or for other ids prepare a new store."
            )


def cut_into_pairs(text: str) -> list[str]:
    """Cut each word from the left into pieces of two characters. Each space is a piece."""
    return _PAIR.findall(text)


def with_pairs(symbols: Sequence[str], texts: Iterable[str]) -> tuple[str, ...]:
    """Append the pairs of the texts that the symbols lack, in the order that they first appear."""
    pairs = dict.fromkeys(piece for text in texts for piece in cut_into_pairs(text))
    known = set(symbols)
    return (*symbols, *(pair for pair in pairs if len(pair) == 2 and pair not in known))


class LabelEncoder(Encoder):
    """DeepSpeech's encoder, with an id for each character or for each pair.

    What has no label is an error, unless `unknown` spells a pair as letters or drops a character.
    """

    marks = (BLANK,)
    advice = "Spell it out in the labels' letters"

    def __init__(
        self,
        symbols: Sequence[str],
        *,
        pairs: bool = False,
        rewrite: Callable[[str], str] = str,
        unknown: Unknown = "reject",
    ) -> None:
        if len(symbols[0]) in (1, 2):
            raise UsageError(
                f"text.vocabulary gives {symbols[0]!r} the id 0, which is CTC's blank. "
                f"Put {BLANK!r} first."
            )
        super().__init__(symbols)
        self._pairs, self._rewrite, self._unknown = pairs, rewrite, unknown

    def clean(self, text: str, notices: list[Notice]) -> str:
        text = self._rewrite(text)
        if self._unknown != "drop":
            return text
        kept = "".join(self.symbols[n] for n in self.look_up(re.sub(r"\s", " ", text), notices))
        return " ".join(kept.split())

    def can_spell(self, cleaned: str) -> bool:
        """Say whether every character has a label."""
        return self._ids.keys() >= set(cleaned)

    def encode(self, text: str, notices: list[Notice]) -> list[int]:
        text = self.clean(text, notices)
        return self.ids_of(cut_into_pairs(text) if self._pairs else text)

    def ids_of(self, pieces: Sequence[str]) -> list[int]:
        ids = []
        for piece in pieces:
            if piece in self._ids:
                ids.append(self._ids[piece])
            elif self._unknown != "reject" and self.can_spell(piece):
                ids += [self._ids[character] for character in piece]
            elif unknown := [c for c in "".join(pieces) if c not in self._ids]:
                # Even a later one: no pair is learnt from a text that has such a character.
                raise UnknownLabelError(f"the character {unknown[0]!r}")
            else:
                raise UnknownLabelError(f"the pair {piece!r}")
        return ids

    def _is_phone(self, symbol: str) -> bool:
        return False


class UnknownLabelError(DataError):
    """A text has a character or a pair that the map of labels lacks."""

    @property
    def is_pair(self) -> bool:
        return str(self.args[0]).startswith("the pair")

    def __str__(self) -> str:
        fix = "unknown=letters" if self.is_pair else "lower_case=true or text.unknown=drop"
        return f"{self.args[0]} has no label. Fix the text, or set text.{fix}"


def read_label_map(path: PathLike) -> tuple[str, ...]:
    """Read rows of `symbol,id`, with ids from 1, and return the blank and the symbols by id."""
    symbols: dict[int, str] = {}
    seen = {BLANK}
    rows = csv.reader(io.StringIO(read_text(path)))
    try:
        for position, row in enumerate(row for row in rows if "".join(row).strip()):
            symbol, number = [*row, ""][:2]
            if not re.fullmatch(r"\s*[0-9]{1,9}\s*", number):
                if position == 0 and len(symbol) > 2 and len(row) > 1:  # a header
                    continue
                raise csv.Error(f"{','.join(row)[:40]!r} is not a symbol and its id, as in 'a,3'")
            if not symbol or any(row[2:]):
                raise csv.Error("the row should be a symbol and its id. A space is written ' ,2'")
            if not int(number):
                fault = "has the id 0, which is CTC's blank and has no row"
                raise csv.Error(f"{symbol[:40]!r} {fault}")
            if not _LABEL.fullmatch(symbol):
                raise csv.Error(f"{symbol[:40]!r} is no label, which has one or two characters")
            if int(number) in symbols or symbol in seen:
                raise csv.Error(f"{symbol!r} or its id is in use already")
            symbols[int(number)] = symbol
            seen.add(symbol)
    except csv.Error as error:
        raise DataError(f"{path}, line {rows.line_num}: {error}. Fix or remove the row.") from None
    if not symbols:
        raise DataError(f"{path} has no labels. A label map has rows such as 'a,3'.")
    ids = range(1, len(symbols) + 1)
    if gap := next((number for number in ids if number not in symbols), 0):
        raise DataError(
            f"{path} has no row for the id {gap}, though its ids go up to {max(symbols)}. "
            "A network has one output for each row, so number the rows from 1 without gaps."
        )
    return (BLANK, *(symbols[number] for number in ids))


def label_map_bytes(symbols: Sequence[str]) -> bytes:
    file = io.StringIO()
    csv.writer(file).writerows((s, n) for n, s in enumerate(symbols) if n)
    return file.getvalue().encode()
