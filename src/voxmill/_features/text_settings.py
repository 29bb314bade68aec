"""The settings of the text front end."""

from typing import Annotated, ClassVar, Literal

from msgspec import Meta

from voxmill._base.errors import SettingError
from voxmill._base.settings import Fraction, Table
from voxmill._text.cleaners import CleanerName
from voxmill._text.labels import Unknown
from voxmill._text.learnt import RESERVED
from voxmill._text.normaliser import normaliser_version
from voxmill._text.symbols import SYMBOL_SETS, SymbolSetName
from voxmill._text.tensorflow_tts import CLEANER_NAMES

TEXTGRID_COLUMN = "textgrid_file"

FrontEndName = Literal[
    "fastpitch",
    "tensorflow_tts",
    "nemo",
    "deepspeech",
    "sentencepiece",
    "tokenizer",
    "characters",
    "espeak",
    "textgrid",
]

_WORDING = ("language", "spell_out", "lower_case")
_DICTIONARY = ("dictionary", "heteronyms", "phoneme_probability", "pronunciation", "plural")
_SPACES = ("prepend_space", "append_space")
# The settings that each front end heeds, beyond those that all do.
_HEEDED = {
    "fastpitch": ("cleaner", "transliteration", *_DICTIONARY, *_SPACES),
    "tensorflow_tts": ("cleaner", "transliteration", "whitespace"),
    "nemo": ("whitespace", *_DICTIONARY, *_SPACES),
    "deepspeech": ("label_map", "lower_case", "unknown"),
    "sentencepiece": ("model", "vocabulary_size", *_WORDING),
    "tokenizer": ("model", "special_tokens", "task", *_WORDING),
    "characters": _WORDING,
    "espeak": ("language", "spell_out", "mend_ipa"),
    "textgrid": ("alignments", "tier"),
}


def carries_over(key: str, front_end: str) -> bool:
    """Say whether a setting keeps its meaning when a recipe changes to this front end."""
    if key in ("symbols", "vocabulary", "model", "cleaner"):
        return False
    return key in _HEEDED.get(front_end, ()) or not any(key in keys for keys in _HEEDED.values())


class TextSettings(Table, frozen=True, kw_only=True, weakref=True):
    files: ClassVar[tuple[str, ...]] = (
        "dictionary",
        "heteronyms",
        "transliteration",
        "label_map",
        "model",
    )
    folders: ClassVar[tuple[str, ...]] = ("alignments",)

    front_end: FrontEndName = "fastpitch"
    normaliser: Literal["nemo"] | None = None
    cleaner: CleanerName | tuple[CleanerName, ...] = "english_cleaners_v2"
    symbols: SymbolSetName = "english_basic"
    vocabulary: tuple[str, ...] | None = None
    dictionary: str | None = None
    heteronyms: str | None = None
    phoneme_probability: Fraction = 1.0
    pronunciation: Literal["only", "first"] = "only"
    plural: Literal["z", "by_sound"] = "z"
    transliteration: str | None = None
    whitespace: Literal["space", "original"] = "space"
    prepend_space: bool = False
    append_space: bool = False
    label_map: str | None = None
    lower_case: bool = False
    unknown: Unknown = "reject"
    model: str | None = None
    vocabulary_size: Annotated[int, Meta(ge=4, le=2**20)] = 500
    language: str | None = None
    spell_out: bool | None = None
    mend_ipa: bool | None = None
    special_tokens: bool = True
    task: Literal["transcribe", "translate"] | None = None
    alignments: str | None = None
    tier: str = "phones"

    def check(self) -> None:
        for key in self.non_defaults(ignoring=self._heeded):
            if any(key in keys for keys in _HEEDED.values()):
                raise SettingError(
                    key, f"has no use with the front end {self.front_end}. Leave it out."
                )
        if self.symbols not in (sets := SYMBOL_SETS[self.front_end]):
            raise SettingError("symbols", f"must be one of this front end's: {', '.join(sets)}.")
        if self.front_end == "tensorflow_tts" and not set(self.cleaners) <= set(CLEANER_NAMES):
            raise SettingError("cleaner", f"must be one of: {', '.join(CLEANER_NAMES)}.")
        if self.vocabulary and (self.label_map or self.takes_model):
            raise SettingError(
                "vocabulary", "cannot go with a label map or a model. Set it to none."
            )
        if self.learns and self.vocabulary is not None:
            self._check_learnt(self.vocabulary)
        if self.vocabulary and "append_space" in self._heeded and " " not in self.vocabulary:
            raise SettingError("vocabulary", "must have a space among its symbols.")
        if self.front_end == "fastpitch" and self.phoneme_probability not in (0, 1):
            raise SettingError(
                "phoneme_probability",
                f"is {self.phoneme_probability}, but FastPitch's front end takes only 0 (letters) "
                "or 1 (phones wherever the dictionary has them).",
            )

    def _check_learnt(self, vocabulary: tuple[str, ...]) -> None:
        if vocabulary[: len(RESERVED)] != RESERVED:
            raise SettingError("vocabulary", f"must start with {' and '.join(RESERVED)}.")
        if len(set(vocabulary)) < len(vocabulary):
            raise SettingError("vocabulary", "has a symbol twice. Remove the second.")
        longer = [symbol for symbol in vocabulary[len(RESERVED) :] if len(symbol) != 1]
        if longer and self.front_end != "textgrid":
            raise SettingError("vocabulary", f"has {longer[0]!r}, which is not one character.")

    def normalisation(self) -> dict[str, str]:
        """Return what decides the text that a front end is given."""
        return {"normaliser": f"nemo {normaliser_version()}"} if self.normaliser else {}

    @property
    def learns(self) -> bool:
        """Whether the vocabulary comes from a corpus, unless one is given."""
        return self.symbols == "learnt"

    @property
    def takes_model(self) -> bool:
        return "model" in self._heeded

    @property
    def spells_out(self) -> bool:
        """Whether English numbers become words. A model's tokeniser takes text as it is written."""
        if self.spell_out is None:
            return self.front_end in ("characters", "espeak")
        return self.spell_out

    @property
    def mends_ipa(self) -> bool:
        """Whether what eSpeak's IPA loses is put back. A vocabulary holds for one way only."""
        return self.vocabulary is None if self.mend_ipa is None else self.mend_ipa

    @property
    def reads_pinyin(self) -> bool:
        return self.symbols == "english_mandarin_basic"

    @property
    def cleaners(self) -> tuple[CleanerName, ...]:
        return (self.cleaner,) if isinstance(self.cleaner, str) else self.cleaner

    @property
    def takes_dictionary(self) -> bool:
        return "dictionary" in self._heeded and self.symbols != "nemo_characters"

    @property
    def uses_dictionary(self) -> bool:
        return (
            self.takes_dictionary and self.dictionary is not None and self.phoneme_probability > 0
        )

    @property
    def draws_words(self) -> bool:
        """Whether each word's spelling is drawn afresh in each epoch."""
        return self.uses_dictionary and self.phoneme_probability < 1

    @property
    def _heeded(self) -> tuple[str, ...]:
        return _HEEDED[self.front_end]
