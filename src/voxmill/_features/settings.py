"""The settings that features share."""

from collections.abc import Collection
from typing import Annotated, Any, ClassVar, Literal

import msgspec
from msgspec import Meta

from voxmill._audio.decoding import RATES
from voxmill._io.errors import SettingError
from voxmill._text.cleaners import CleanerName
from voxmill._text.symbols import SymbolSetName

Positive = Annotated[float, Meta(gt=0)]
NotNegative = Annotated[float, Meta(ge=0)]
Fraction = Annotated[float, Meta(ge=0, le=1)]
SampleCount = Annotated[int, Meta(ge=2, le=2**16)]


class Table(msgspec.Struct, frozen=True, kw_only=True):
    """One table of a recipe. A default is never changed, since fingerprints leave defaults out."""

    files: ClassVar[tuple[str, ...]] = ()  # the settings that name a file

    def departures(self, *, ignoring: Collection[str] = ()) -> dict[str, Any]:
        """Return the settings that are not at their defaults."""
        return {
            field.name: getattr(self, field.name)
            for field in msgspec.structs.fields(self)
            if field.name not in ignoring and getattr(self, field.name) != field.default
        }


class AudioSettings(Table, frozen=True, kw_only=True):
    rate: Annotated[int, Meta(ge=RATES[0], le=RATES[-1])] = 22050


class TextSettings(Table, frozen=True, kw_only=True):
    files: ClassVar[tuple[str, ...]] = ("dictionary", "heteronyms", "transliteration")

    front_end: Literal["fastpitch"] = "fastpitch"
    cleaner: CleanerName | tuple[CleanerName, ...] = "english_cleaners_v2"
    symbols: SymbolSetName = "english_basic"
    dictionary: str | None = None
    heteronyms: str | None = None
    phoneme_probability: Fraction = 1.0
    transliteration: str | None = None
    prepend_space: bool = False
    append_space: bool = False

    def check(self) -> None:
        if self.phoneme_probability not in (0, 1):
            raise SettingError(
                "phoneme_probability",
                f"is {self.phoneme_probability}, but FastPitch's front end takes only 0 (letters) "
                "or 1 (phones wherever the dictionary has them).",
            )

    @property
    def uses_dictionary(self) -> bool:
        return self.dictionary is not None and self.phoneme_probability > 0
