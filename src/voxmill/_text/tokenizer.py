"""The front end `tokenizer`: a Hugging Face `tokenizer.json`, or a CTC model's `vocab.json`."""

import json
import re
from collections.abc import Callable, Iterable, Mapping
from functools import cache, partial
from pathlib import Path
from typing import Any, Literal

from voxmill._base.errors import DataError, UsageError, require, suggest
from voxmill._base.strings import tidy_text
from voxmill._storage import downloads
from voxmill._storage.downloads import PIECE_FILES, TOKENISER_FILES
from voxmill._storage.paths import AnyPath
from voxmill._storage.text_files import decode_text, read_start
from voxmill._text.base import Encoder, Notice
from voxmill._text.language import UNDETERMINED
from voxmill._text.sentencepiece import ModelSettings

_IGNORED = -100  # the padding of labels in Transformers
_UNKNOWN_NAMES = ("<unk>", "[UNK]")
_WHISPER_START = "<|startoftranscript|>"
_PROMPT = re.compile(r"<\|([a-z]{2,3}|transcribe|translate)\|>")
_BRACKETED = re.compile(r"<.+>|\[.+\]")
_WORD = re.compile(r"\w+|\S")


class TokenizerSettings(ModelSettings, frozen=True, kw_only=True):
    """The tokeniser of a `model`, which is a file, a model's folder or a name on the hub."""

    front_end = "tokenizer"
    model_files = TOKENISER_FILES

    symbols: Literal["pieces"] = "pieces"
    special_tokens: bool = True
    task: Literal["transcribe", "translate"] | None = None

    @classmethod
    def is_implied_by(cls, changes: Mapping[str, Any], folder: AnyPath) -> bool:
        if "model" not in changes:
            return False
        if downloads.is_hub_name(model := str(changes["model"]), folder):
            return True
        path = (folder / Path(model).expanduser()).absolute()
        file = downloads.model_file(str(path), (*TOKENISER_FILES, *PIECE_FILES))
        return read_start(file).lstrip().startswith("{")

    def encoder(self) -> Encoder:
        if (source := self.model) is None:
            raise UsageError(
                "There is no tokeniser. Set text.model to a tokenizer.json, a model's folder or "
                "its name on the Hugging Face hub."
            )
        data = downloads.read_file_or_model(source, TOKENISER_FILES)
        try:
            definition = decode_text(data, source)
            table = json.loads(definition)
        except (DataError, ValueError, RecursionError):
            table = None
        if not isinstance(table, dict) or not table:
            raise DataError(
                f"{source} is not a tokenizer.json or a vocab.json, or is cut short. For a "
                "SentencePiece model, set text.front_end=sentencepiece."
            )
        if isinstance(table.get("model"), dict):
            return TokenizerEncoder(self, source, definition)
        if self.task:
            raise UsageError(f"text.task is for Whisper's tokeniser, which {source} is not.")
        if all(isinstance(each, dict) for each in table.values()):  # one a language, as in MMS
            if self.language not in table:
                advice = suggest(self.language or "", table)
                raise UsageError(f"Set text.language to one of the languages of {source}. {advice}")
            table = table[self.language]
        return LetterEncoder(source, table, self.rewrite)


class TokenizerEncoder(Encoder):
    """The encoder that the package `tokenizers` builds from the JSON in `definition`."""

    advice = "Add words that the tokeniser knows"

    def __init__(self, text: TokenizerSettings, source: str, definition: str) -> None:
        package = require("tokenizers", "tokenizers")
        try:
            self._model, self._encode = _open(package, definition)
        except Exception as error:  # it raises nothing narrower
            raise DataError(
                f"{source} is not a tokenizer.json that tokenizers {package.__version__} can read "
                f"({error}). Fetch it again, or upgrade tokenizers."
            ) from None
        super().__init__(_by_id(self._model.get_vocab()))
        self._text = text
        self._unknown = {self._ids[name] for name in _UNKNOWN_NAMES if name in self._ids}
        added = getattr(self._model, "added_tokens", None)
        if added is None:  # before tokenizers 1.0
            added = self._model.get_added_tokens_decoder()
        self._special = {number for number in added if added[number].special} - self._unknown
        self._is_known_to_drop = cache(self._drops)
        self._prompt = self._whisper_prompt(source, text.language, text.task)

    def _whisper_prompt(self, source: str, language: str | None, task: str | None) -> list[int]:
        """Return the ids that follow the start of a transcript."""
        if _WHISPER_START not in self._ids:
            if task:
                raise UsageError(f"text.task is for Whisper's tokeniser, which {source} is not.")
            return []
        code = "" if language == UNDETERMINED else re.split("[-_]", (language or "").lower())[0]
        codes = [s[2:-2] for s in self.symbols if re.fullmatch(r"<\|[a-z]{2,3}\|>", s)]
        if code and code not in codes:
            advice = suggest(code, codes)
            raise UsageError(f"text.language is {language!r}, which Whisper lacks. {advice}")
        return [self._ids[f"<|{name}|>"] for name in (code, task) if name]

    def encode(self, text: str, notices: list[Notice]) -> list[int]:
        text = self._text.rewrite(text)
        ids = self._ids_of(text, self._text.special_tokens)
        if not self._unknown.isdisjoint(ids):
            notices += [Notice("unknown", part) for part in self._unknown_parts(text)]
        if dropped := set(filter(self._is_known_to_drop, set(text))):
            notices += [Notice("dropped", each) for each in text if each in dropped]
        if self._prompt and self._text.special_tokens:
            # A saved template may have a language and a task already.
            own = {n for n in self._special.intersection(ids) if _PROMPT.fullmatch(self.symbols[n])}
            return [ids[0], *self._prompt, *(number for number in ids[1:] if number not in own)]
        return ids

    def _ids_of(self, text: str, special_tokens: bool = False) -> list[int]:
        try:
            return list(self._encode(text, add_special_tokens=special_tokens).ids)
        except Exception as error:  # as when a model has no token for what is unknown
            raise DataError(f"the tokeniser fails on the text ({error}). Fix the text") from None

    def _drops(self, character: str) -> bool:
        """Say whether a letter or digit gives no id, as where a model has no unknown token."""
        if not character.isalnum():
            return False
        try:
            ids = self._ids_of(character)
            return self._unknown.isdisjoint(ids) and ids == self._ids_of(character * 2)
        except DataError:  # it knows the character only within words
            return False

    def _unknown_parts(self, text: str) -> list[str]:
        """Find the words or characters that the model lacks. tokenizers 1.0 gives no offsets."""
        parts = []
        for word in _WORD.findall(text):
            ids = self._ids_of(word)
            if not self._unknown.isdisjoint(ids):
                letters = word if len(ids) > 1 else ""
                lacking = [c for c in letters if not self._unknown.isdisjoint(self._ids_of(c))]
                parts += lacking or [word]
        return parts or [text]

    def decode(self, ids: Iterable[int]) -> str:
        kept = [number for number in ids if number != _IGNORED and number not in self._special]
        self._symbols_of(kept)  # which checks them
        return str(self._model.decode(kept, skip_special_tokens=False))

    def says_nothing(self, ids: Iterable[int]) -> bool:
        return self._special.issuperset(ids)


def _open(package: Any, definition: str) -> tuple[Any, Callable[..., Any]]:
    """Return a tokeniser, and its way to encode with no padding and no truncation.

    A text that spells out a special token is only text. Transformers keeps many users on
    tokenizers 0.x, which has these as settings; 1.0 has them as arguments.
    """
    model = package.Tokenizer.from_str(definition)
    if hasattr(model, "compile"):
        model = model.compile()
        plain = partial(model.encode, padding=None, truncation=None, encode_special_tokens=True)
        return model, plain
    model.no_padding()
    model.no_truncation()
    model.encode_special_tokens = True
    return model, model.encode


class LetterEncoder(Encoder):
    """wav2vec 2.0's encoder: an id for each letter, and "|" for a space.

    If all the letters have one case, the text is given that case.
    """

    advice = "Spell it out in the model's letters"

    def __init__(self, source: str, table: dict[str, Any], rewrite: Callable[[str], str]) -> None:
        numbered = all(type(n) is int and 0 <= n < 2 * len(table) for n in table.values())
        if not numbered or not all(len(s) == 1 or _BRACKETED.fullmatch(s) for s in table):
            raise DataError(
                f"{source} is no tokenizer.json, and as a vocab.json it is not a table from single "
                "letters to their ids. Name the model's tokenizer.json."
            )
        super().__init__(_by_id(table))
        self._rewrite = rewrite
        self._unknown = next((table[name] for name in _UNKNOWN_NAMES if name in table), None)
        self.marks = tuple(s for s in table if len(s) > 1 and s not in _UNKNOWN_NAMES)
        self._space = " " if " " in table else "|"
        letters = "".join(symbol for symbol in table if len(symbol) == 1)
        self._fold = str.upper if letters.isupper() else str.lower if letters.islower() else str

    def encode(self, text: str, notices: list[Notice]) -> list[int]:
        letters = self._fold(tidy_text(self._rewrite(text))).replace(" ", self._space)
        if self._unknown is None:
            return self.look_up(letters, notices)
        notices += [Notice("unknown", letter) for letter in letters if letter not in self._ids]
        return [self._ids.get(letter, self._unknown) for letter in letters]

    def decode(self, ids: Iterable[int]) -> str:
        symbols = self._symbols_of(number for number in ids if number != _IGNORED)
        return "".join(symbols).replace(self._space, " ")


def _by_id(ids: dict[str, int]) -> list[str]:
    """List the tokens in the order of their ids. An id that has none gets an empty one."""
    symbols = [""] * (max(ids.values(), default=-1) + 1)
    for symbol, number in ids.items():
        symbols[number] = symbol
    return symbols
