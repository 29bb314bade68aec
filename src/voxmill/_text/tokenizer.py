"""The front end `tokenizer`: a Hugging Face `tokenizer.json`, or a CTC model's `vocab.json`."""

import copy
import json
import re
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from contextlib import suppress
from functools import cache, cached_property, lru_cache, partial
from pathlib import Path
from typing import Any, Literal, Self

from msgspec.structs import replace

from voxmill._base.errors import DataError, UsageError, listed, require, suggest
from voxmill._storage import downloads
from voxmill._storage.downloads import PIECE_FILES, TOKENISER_FILES
from voxmill._storage.paths import AnyPath
from voxmill._storage.text_files import decode_text, read_start
from voxmill._text import letters, whisper
from voxmill._text.base import CorpusText, History
from voxmill._text.encoder import Encoder, SubwordEncoder
from voxmill._text.language_codes import best_match, is_language, language_code
from voxmill._text.letters import UNKNOWN_NAMES, Alphabet, LetterEncoder
from voxmill._text.notices import Notice
from voxmill._text.tasks import TaskSettings
from voxmill._text.whisper import WhisperEncoder, WhisperFormat

# Raised whenever a text comes to have other ids in such a vocabulary.
_WHISPER_VERSION, _SPOKEN_VERSION = 2, 2
_WORD = re.compile(r"\w+|\S")


class TokenizerSettings(TaskSettings, frozen=True, kw_only=True):
    """The tokeniser of a `model`, which is a file, a model's folder or a name on the hub."""

    front_end = "tokenizer"
    model_files = TOKENISER_FILES
    joinable = (*TaskSettings.joinable, "fallback_language", "keep_empty", "keep_unknown")
    records = (*TaskSettings.records, "keep_empty")

    symbols: Literal["pieces"] = "pieces"
    special_tokens: bool = True
    fallback_language: str | None = None
    keep_empty: bool = False
    keep_unknown: bool = False

    @classmethod
    def is_implied_by(cls, changes: Mapping[str, Any], folder: AnyPath) -> bool:
        if "model" not in changes:
            return False
        if downloads.is_hub_name(model := str(changes["model"]), folder):
            return True
        path = (folder / Path(model).expanduser()).absolute()
        file = downloads.model_file(str(path), (*TOKENISER_FILES, *PIECE_FILES))
        return read_start(file).lstrip().startswith("{")

    @property
    def _file(self) -> "_ModelFile":
        if self.model is None:
            raise UsageError(
                "There is no tokeniser. Set text.model to a tokenizer.json, a model's folder or "
                "its name on the Hugging Face hub."
            )
        stamp = None
        with suppress(OSError):  # reading it will say what is wrong
            status = downloads.model_file(self.model, TOKENISER_FILES).stat()
            stamp = status.st_size, status.st_mtime_ns
        return _read_model(self.model, stamp)

    @property
    def tokeniser(self) -> str | None:
        if not self.model:
            return None
        if self._file.is_whisper:
            kind = "multilingual" if self._file.whisper_languages else "English-only"
            return f"Whisper's {kind} tokeniser"
        return "a CTC model's letters" if self._file.is_letters else "a Hugging Face tokeniser"

    @property
    def _tables(self) -> Mapping[str, Any]:
        return self._file.tables if self.model else {}

    @property
    def _codes(self) -> tuple[str, ...]:
        return (self.language,) if self.language else self.languages or ()

    @property
    def marks_task(self) -> bool:
        return self.special_tokens and bool(self.model and self._file.whisper_languages)

    @property
    def takes_empty_text(self) -> bool:
        return self.keep_empty

    @property
    def _needs_language(self) -> bool:
        return self.spells_out or self.marks_task or bool(self._tables)

    def offered_languages(self) -> Collection[str] | None:
        if self.marks_task:
            return self._file.whisper_languages
        own = best_match(self.language or "", self._tables) if self._tables else None
        return [own] if own else self._tables or None

    def own_name(self, language: str | None) -> str | None:
        if not (language and self.marks_task):
            return super().own_name(language)
        offered = self._file.whisper_languages
        if (fallback := self.fallback_language) is None:
            return whisper.name_of(language, offered)
        if (other := whisper.name_of(fallback, offered)) is None:
            advice = suggest(fallback, offered)
            raise UsageError(
                f"text.fallback_language is {fallback!r}, which Whisper lacks too. {advice}"
            )
        is_typo = not is_language(language_code(language))
        return whisper.name_of(language, offered) or (None if is_typo else other)

    def lack_of(self, language: str) -> str | None:
        if (lack := super().lack_of(language)) and best_match(language, self._tables):
            return f"and the model's table is that of {self._table_name()}. Prepare each apart."
        if not (lack and self.marks_task and is_language(language_code(language))):
            return lack
        return (
            "which Whisper lacks. To fine-tune it under the token of a language that is like it, "
            "name that one, as in text.fallback_language=yo."
        )

    def fit(self, history: History, corpus: CorpusText | None) -> Self | None:
        self._require_one_table(self._codes)
        return super().fit(history, corpus)

    def _require_one_table(self, languages: Iterable[str]) -> None:
        names = {best_match(language, self._tables) for language in languages}
        if len(tables := sorted(filter(None, names))) > 1:
            raise UsageError(
                f"The model has a table of letters for each of {listed(tables)}, so one id means "
                "different letters. Prepare each language apart, with its text.language, and do "
                "not mix them."
            )

    def joined(self, others: Sequence[Self]) -> Self:
        every = (self, *others)
        self._require_one_table(code for each in every for code in each._codes)
        fallbacks = sorted({each.fallback_language for each in every if each.fallback_language})
        if len(fallbacks) > 1:
            raise UsageError(
                f"The stores have {listed(fallbacks)} as text.fallback_language, and one recipe "
                "cannot stand for both. Give them the same, or name the borrowed language in each "
                "row's column language."
            )
        return replace(
            super().joined(others),
            fallback_language=next(iter(fallbacks), None),
            keep_empty=any(each.keep_empty for each in every),
            keep_unknown=any(each.keep_unknown for each in every),
        )

    def rule_versions(self) -> dict[str, Any]:
        versions = super().rule_versions()
        if self.model and self._file.is_whisper:
            return versions | {"whisper": _WHISPER_VERSION}
        if self.model and self._file.is_spoken:
            return versions | {"spoken": _SPOKEN_VERSION}
        return versions

    def whisper_format(self) -> WhisperFormat | None:
        return self._file.whisper_format if self.model and self._file.is_whisper else None

    def encoder(self) -> Encoder:
        file = self._file
        if file.is_whisper:
            task = self._own_task if self.special_tokens else None
            return WhisperEncoder(
                file.whisper_format, self.rewrite, self.own_name(self.language), task
            )
        for key in ("task", "fallback_language", "keep_empty"):
            if getattr(self, key):
                raise UsageError(
                    f"text.{key} is for Whisper's tokeniser, which {file.source} is not."
                )
        ids = file.tables[self._table_name()] if file.tables else file.ids
        if file.is_letters:
            file.check_letters(ids)
        plain = (
            LetterEncoder(ids) if file.is_letters else file.tokeniser.adding(self.special_tokens)
        )
        if not file.is_spoken:
            return _Rewriting(plain, self.rewrite)
        alphabet = Alphabet(
            ids,
            drops_punctuation=self.drop_punctuation is not False,
            keeps_unknown=self.keep_unknown,
        )
        return _Rewriting(plain, lambda text: alphabet.spell(self.rewrite(text)))

    def _table_name(self) -> str:
        file = self._file
        if (name := best_match(self.language or "", file.tables)) is None:
            advice = suggest(self.language or "", file.tables)
            raise UsageError(
                f"Set text.language to one of the languages of {file.source}. {advice}"
            )
        return name


class _ModelFile:
    """What a tokeniser's file holds. Only encoding and decoding need the package `tokenizers`.

    `ids` is its vocabulary, unless it has `tables`: one for each language, as MMS does.
    """

    def __init__(self, source: str) -> None:
        self.source, data = source, downloads.read_file_or_model(source, TOKENISER_FILES)
        try:
            self._definition = decode_text(data, source)
            table = json.loads(self._definition)
        except (DataError, ValueError, RecursionError):
            table = None
        if not isinstance(table, dict) or not table:
            raise DataError(
                f"{source} is not a tokenizer.json or a vocab.json, or is cut short. For a "
                "SentencePiece model, set text.front_end=sentencepiece."
            )
        is_bare = not isinstance(table.get("model"), dict)
        has_tables = is_bare and all(isinstance(each, dict) for each in table.values())
        self.tables: dict[str, dict[str, int]] = table if has_tables else {}
        self.ids: dict[str, int] = {} if has_tables else table if is_bare else _vocabulary(table)
        self.is_whisper = not is_bare and whisper.is_whisper(self.ids)
        self.whisper_languages = whisper.languages_of(self.ids) if self.is_whisper else ()
        # Transformers spells with wav2vec 2.0's letters by its own rule, whatever file they are in.
        has_other_spaces = not self.ids.keys().isdisjoint(" ▁Ġ")
        ends_words = letters.WORD_END in self.ids and not has_other_spaces
        self.is_letters = is_bare or (ends_words and letters.is_letters(self.ids))
        self.is_spoken = self.is_letters or (not self.is_whisper and letters.is_spoken(self.ids))

    def check_letters(self, ids: Mapping[str, Any]) -> None:
        numbered = all(type(n) is int and 0 <= n < 2 * len(ids) for n in ids.values())
        if not numbered or not letters.is_letters(ids):
            raise DataError(
                f"{self.source} is no tokenizer.json, and as a vocab.json it is not a table from "
                "single letters to their ids. Name the model's tokenizer.json."
            )

    @cached_property
    def tokeniser(self) -> "TokenizerEncoder":
        return TokenizerEncoder(self.source, self._definition)

    @cached_property
    def whisper_format(self) -> WhisperFormat:
        return WhisperFormat(self.tokeniser, self.source)


@lru_cache(8)
def _read_model(source: str, stamp: tuple[int, int] | None) -> _ModelFile:
    """Read a file once for all its languages, and again if its size or its time has changed."""
    return _ModelFile(source)


def _vocabulary(definition: dict[str, Any]) -> dict[str, int]:
    """Return the ids in a tokenizer.json. If it is malformed, opening it will say so."""
    try:
        own = definition["model"]["vocab"]
        ids = own if isinstance(own, dict) else {piece: n for n, (piece, _) in enumerate(own)}
        return ids | {each["content"]: each["id"] for each in definition.get("added_tokens", ())}
    except (KeyError, TypeError, ValueError):
        return {}


class _Rewriting(SubwordEncoder):
    """Another encoder, which is given each text as `rewrite` returns it. They share tables."""

    def __init__(self, plain: Encoder, rewrite: Callable[[str], str]) -> None:
        self._plain, self._rewrite = plain, rewrite
        self.symbols, self._ids, self.advice = plain.symbols, plain._ids, plain.advice

    def encode(self, text: str, notices: list[Notice]) -> list[int]:
        return self._plain.encode(self._rewrite(text), notices)

    def clean(self, text: str, notices: list[Notice]) -> str:
        return self._rewrite(text)

    def decode(self, ids: Iterable[int]) -> str:
        return self._plain.decode(ids)

    def says_nothing(self, ids: Iterable[int]) -> bool:
        return self._plain.says_nothing(ids)


class TokenizerEncoder(SubwordEncoder):
    """The encoder that the package `tokenizers` builds from the JSON in `definition`."""

    advice = "Add words that the tokeniser knows"
    _adds_special_tokens = False

    def __init__(self, source: str, definition: str) -> None:
        package = require("tokenizers", "tokenizers")
        try:
            self._model, self._encode = _open(package, definition)
        except Exception as error:  # it raises nothing narrower
            raise DataError(
                f"{source} is not a tokenizer.json that tokenizers {package.__version__} can read "
                f"({error}). Fetch it again, or upgrade tokenizers."
            ) from None
        super().__init__(letters.by_id(self._model.get_vocab()))
        self._unknown = {self._ids[name] for name in UNKNOWN_NAMES if name in self._ids}
        added = getattr(self._model, "added_tokens", None)
        if added is None:  # before tokenizers 1.0
            added = self._model.get_added_tokens_decoder()
        self._special = {number for number in added if added[number].special} - self._unknown
        self._is_known_to_drop = cache(self._drops)

    def adding(self, special_tokens: bool) -> "TokenizerEncoder":
        """Return one that shares this tokeniser, and may add the tokens of its template."""
        other = copy.copy(self)
        other._adds_special_tokens = special_tokens
        return other

    def encode(self, text: str, notices: list[Notice]) -> list[int]:
        ids = self._ids_of(text, self._adds_special_tokens)
        if not self._unknown.isdisjoint(ids):
            notices += [Notice("unknown", part) for part in self._unknown_parts(text)]
        if dropped := set(filter(self._is_known_to_drop, set(text))):
            notices += [Notice("dropped", each) for each in text if each in dropped]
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
        kept = [number for number in ids if number not in self._special]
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
