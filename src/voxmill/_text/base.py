"""The settings that every text front end has, and what it may learn from."""

from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, ClassVar, Literal, Protocol, Self

from msgspec.structs import replace

from voxmill._base.errors import (
    DataError,
    SettingError,
    UsageError,
)
from voxmill._base.hashing import digest
from voxmill._storage.downloads import PIECE_FILES, read_file_or_model
from voxmill._storage.paths import AnyPath
from voxmill._text.encoder import Encoder
from voxmill._text.language_codes import (
    LANGUAGE,
    UNDETERMINED,
    base_language,
    is_language,
    language_code,
)
from voxmill._text.normaliser import normaliser_version
from voxmill._text.notices import Notice
from voxmill._text.wording import WordingSettings

LEARN = "learn"  # in place of a folder of TextGrids


class TextSettings(WordingSettings, frozen=True, kw_only=True):
    """A recipe's `text` table. Each front end is a subclass, whose fields are its own settings.

    A new one gives `front_end`, `symbols` and `encoder`. The rest have defaults that suit a fixed
    set of symbols.
    """

    front_end: ClassVar[str]  # its name in a recipe
    learns: ClassVar[bool] = False  # its vocabulary comes from a corpus, unless one is given
    spells_natively: ClassVar[bool] = False  # in a library that releases the GIL
    takes_model: ClassVar[bool] = False  # its vocabulary is that of a model's tokeniser
    reads_textgrids: ClassVar[bool] = False  # its tokens are an aligner's labels
    model_files: ClassVar[tuple[str, ...]] = PIECE_FILES  # what it takes from a model's folder
    implied_by: ClassVar[str] = ""  # the setting that chooses it, if no front end is named
    # The features that a recipe gains by changing to this front end.
    added_features: ClassVar[tuple[dict[str, str], ...]] = ()
    # With the symbol set "pieces", ("pieces", "model") makes a store keep the file in `model` for
    # its later versions, whatever recipes come between.
    kept_files: ClassVar[tuple[tuple[str, str], ...]] = ()
    # The settings in which the stores of a mix may differ, which `joined` then settles.
    joinable: ClassVar[tuple[str, ...]] = ("language_column", "check_language", "function")
    # Those that are in no fingerprint. What they decide for a row is in that row's key.
    records: ClassVar[tuple[str, ...]] = ("language_column", "check_language", "function")

    folders: ClassVar[tuple[str, ...]] = ("alignments",)

    normaliser: Literal["nemo"] | None = None
    symbols: str = ""  # the name of a symbol set; a subclass lists its own in a Literal
    vocabulary: tuple[str, ...] | None = None
    language_column: str | None = LANGUAGE
    check_language: bool = True
    alignments: str | None = None  # LEARN, or a folder for a front end that `reads_textgrids`

    @classmethod
    def of(cls, text: "TextSettings") -> Self | None:
        """Return the settings if they are this front end's, for code that serves only it."""
        return text if isinstance(text, cls) else None

    @classmethod
    def is_implied_by(cls, changes: Mapping[str, Any], folder: AnyPath) -> bool:
        """Say whether giving these text settings chooses this front end, with no `front_end`."""
        return cls.implied_by in changes

    def check(self) -> None:
        """Raise SettingError if the settings do not go together."""

    def check_marks(self, marks: Iterable[tuple[str, str, int]]) -> None:
        """Check ids added to the tokens. Each is its key, "padding", "start" or "end", and id."""

    def encoder(self) -> Encoder:
        """Build what turns text into ids. This reads the files that the settings name."""
        raise NotImplementedError

    def fit(self, history: "History", corpus: "CorpusText | None") -> Self | None:
        """Fill in what is left to the store or the corpus. With no corpus, None if it needs one."""
        return self

    def for_row(self, language: str | None = None, task: str | None = None) -> Self:
        """Return the settings that read a row with these cells, or raise DataError.

        They are these very settings if the cells make no difference.
        """
        if language is not None and (lack := self.lack_of(language)):
            raise DataError(f"its language is {language!r}, {lack.removesuffix('.')}")
        return self

    def for_column(self, language: str | None) -> Self:
        """Return the settings that read another column than a row's text, in its own language."""
        return self.for_row(language)

    def for_text(self, language: str | None = None, task: str | None = None) -> Self:
        """Return the settings that read a caller's text, who must say whatever is in doubt."""
        if task is not None:
            raise UsageError("task is for Whisper's tokeniser. Leave it out.")
        return self.for_row(language)

    def for_decoding(self) -> Self:
        """Return settings whose encoder has the symbols, even if the rows have many languages."""
        return self

    def variety_of(self, language: str) -> str:
        """Return the code that a row's language has under these settings."""
        return language_code(language)

    def lack_of(self, language: str) -> str | None:
        """Say why it cannot read a language, if it cannot, in words that follow its name."""
        code, only = language_code(language), self.only_languages
        if (only or self.language_matters) and not is_language(code):
            return "which is no language's code or English name. Write one such as de or en-GB."
        if not only or base_language(code) in (*only, UNDETERMINED):
            return None
        if self.normaliser:
            return "but NeMo's normaliser is for English. Set text.normaliser to none."
        return (
            f"but the front end {self.front_end} is for English. Set text.front_end to characters "
            "or espeak."
        )

    def joined(self, others: Sequence[Self]) -> Self:
        """Return settings that read the others' rows too. Only what is `joinable` changes."""
        return replace(self, check_language=all(each.check_language for each in (self, *others)))

    def with_tasks(self, readers: Sequence["TextSettings"]) -> Self:
        """Record the tasks of the settings that read a corpus's rows."""
        return self

    def continues(self, previous: Self) -> bool:
        """Say whether it keeps what a store learnt with earlier settings of this front end."""
        return self._wording() == previous._wording()

    def listed_symbols(self) -> tuple[str, ...]:
        """Return the symbols, as far as they are known without a model or a corpus."""
        return self.vocabulary or ()

    def pad_id(self) -> int:
        """Return the id that `pad_value = "<pad>"` stands for."""
        if "<pad>" not in (symbols := self.listed_symbols()):
            raise SettingError("pad_value", "is <pad>, which is no symbol. Give an id.")
        return symbols.index("<pad>")

    def fitted_pad_id(self) -> int | None:
        """Return the id that takes the place of `pad_id` once fitting has found a model."""
        return None

    def description(self) -> dict[str, Any]:
        """Return everything that decides the ids of a text, for the tokens' fingerprint."""
        ignored = ["normaliser", *self.folders, *self.records, *self.unhashed()]
        settings = self.non_defaults(ignoring=ignored)
        for key in settings.keys() & self.files:
            settings[key] = digest(read_file_or_model(settings[key], self.model_files))
        return self.rule_versions() | settings | self.normalisation()

    def non_defaults(self, *, ignoring: Collection[str] = ()) -> dict[str, Any]:
        identity = {"front_end": self.front_end, "symbols": self.symbols}
        return identity | super().non_defaults(ignoring=ignoring)

    def unhashed(self) -> tuple[str, ...]:
        """Name the settings that change no stored id, and so are in no fingerprint."""
        return ()

    def normalisation(self) -> dict[str, str]:
        """Return what decides the text that an encoder is given."""
        return {"normaliser": normaliser_version()} if self.normaliser else {}

    def wording_notices(self, written: str) -> list[Notice]:
        """Return the words and characters of a text for which there is no sure reading."""
        return []

    def notes(self) -> list[str]:
        """Return what a user should know about these settings."""
        return []

    def advice(self, notices: Sequence[Notice]) -> list[str]:
        """Return what a user can do about what a store's texts have lost."""
        return []

    def lm_token_spaces(self) -> dict[str, bool]:
        """Say at which ends a language model's ids for the same text have a space."""
        return {"prepend_space": True, "append_space": True}

    @property
    def only_languages(self) -> tuple[str, ...]:
        """The languages that its rules and symbols are for, if they do not suit any."""
        return ("en",) if self.normaliser else ()

    @property
    def text_language(self) -> str | None:
        return next(iter(self.only_languages), None)

    @property
    def language_matters(self) -> bool:
        """Whether a text has other ids in another language."""
        return False

    @property
    def fitted_languages(self) -> tuple[str, ...]:
        """The codes of the languages of the rows that it was fitted on, as far as it knows."""
        return self.only_languages

    @property
    def marks_task(self) -> bool:
        """Whether the labels name the task and the language that is spoken, as Whisper's do."""
        return False

    @property
    def translates(self) -> bool:
        """Whether a text is the English for speech in another language."""
        return False

    @property
    def tasks_from(self) -> str | None:
        """The column that gives a row's task, if the labels have one."""
        return None

    @property
    def takes_empty_text(self) -> bool:
        """Whether a row with an empty text is kept, as audio with no speech."""
        return False

    @property
    def spelled_with(self) -> str:
        """What the tokens are, in a word or a few."""
        return "letters"

    @property
    def tokeniser(self) -> str | None:
        """What the model that makes the tokens is, in a few words, if there is one."""
        return None

    @property
    def phone_probability(self) -> float:
        """The chance that a word is spelled with a dictionary's phones."""
        return 0.0

    @property
    def uses_dictionary(self) -> bool:
        return self.phone_probability > 0

    @property
    def draws_words(self) -> bool:
        """Whether each word's spelling is drawn afresh in each epoch."""
        return 0 < self.phone_probability < 1

    @property
    def model_source(self) -> str | None:
        """The model's file, folder or name on the hub, if there is one."""
        return None

    @property
    def needs_only_transcripts(self) -> bool:
        """Whether it needs neither a model to be trained nor alignments to be found."""
        return not self.reads_textgrids and (not self.takes_model or bool(self.model_source))

    @property
    def takes_plain_text(self) -> bool:
        """Whether a word has the same ids in every sentence, as a store of plain text needs."""
        return False

    @property
    def symbols_are_unknown(self) -> bool:
        """Whether the ids were imported without any record of what they stand for."""
        return False

    @property
    def learns_alignments(self) -> bool:
        return self.alignments == LEARN

    @property
    def textgrid_folder(self) -> str | None:
        return None

    @property
    def textgrid_tier(self) -> str:
        return "phones"


class History(Protocol):
    """What a store's previous versions were fitted with, for a new one to keep their ids."""

    # Each one's settings, and its model or label map. Of several that suit, the first holds.
    previous: list[tuple[TextSettings, AnyPath | None]]
    language: str | None  # that of the latest version

    def intact_copy(self, file: AnyPath) -> Path | None:
        """Return one of those files on this machine, unless it is missing or damaged."""

    def keep(self, data: bytes) -> Path:
        """Add a file to the store, named by its checksum, and return it on this machine."""


class CorpusText(Protocol):
    """The texts that a front end learns from."""

    def __iter__(self) -> Iterator[str]:
        """Yield every text, the training split's first."""

    def for_training(self, text: TextSettings) -> Iterator[str]:
        """Yield the training split's texts, or all if there is none, each as it is rewritten."""

    def sample(self, count: int) -> list[str]:
        """Return up to `count` texts that stand for the rest."""

    def characters(self, text: TextSettings, spell: Callable[[Any, str], str]) -> set[str]:
        """Return the characters of the texts, as `spell` writes each with its row's settings."""

    def labels(self, text: TextSettings) -> set[str]:
        """Return the labels in the TextGrids' tier."""


def fullest(vocabularies: Iterable[tuple[str, ...]]) -> tuple[str, ...]:
    """Return the first vocabulary, with whatever later ones have only added to it."""
    found: tuple[str, ...] = ()
    for vocabulary in vocabularies:
        if vocabulary[: len(found)] == found:
            found = vocabulary
    return found
