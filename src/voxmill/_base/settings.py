"""A table of settings, and the types of their values."""

from collections.abc import Collection
from functools import cache
from typing import Annotated, Any, ClassVar

import msgspec
from msgspec import Meta

RATES = range(1000, 768_001)  # the sample rates that voxmill takes, in Hz

Positive = Annotated[float, Meta(gt=0)]
NotNegative = Annotated[float, Meta(ge=0)]
Fraction = Annotated[float, Meta(ge=0, le=1)]
SampleCount = Annotated[int, Meta(ge=2, le=2**16)]
Step = Annotated[int, Meta(ge=1, le=2**16)]
Rate = Annotated[int, Meta(ge=RATES[0], le=RATES[-1])]
Milliseconds = Annotated[str, Meta(pattern=r"^[0-9]{1,6}(\.[0-9]+)? ?ms$")]


class Table(msgspec.Struct, frozen=True, kw_only=True):
    """One table of a recipe. A default is never changed, since fingerprints leave defaults out."""

    files: ClassVar[tuple[str, ...]] = ()  # the settings that name a file, which a store copies
    folders: ClassVar[tuple[str, ...]] = ()  # and those that name a folder, which it does not

    def non_defaults(self, *, ignoring: Collection[str] = ()) -> dict[str, Any]:
        """Return the settings that are not at their defaults."""
        return {
            field.name: getattr(self, field.name)
            for field in fields_of(type(self)).values()
            if field.name not in ignoring and getattr(self, field.name) != field.default
        }


@cache
def fields_of(kind: type[Table]) -> dict[str, msgspec.structs.FieldInfo]:
    """Return the type and default of each of a table's settings."""
    return {field.name: field for field in msgspec.structs.fields(kind)}
