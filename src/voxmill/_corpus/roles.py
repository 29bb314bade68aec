"""What a column may be for, what people call it, and the options that say which is which."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from typing import Self


@dataclass(frozen=True)
class RoleOptions:
    """What the user said of a list's columns."""

    columns: tuple[str, ...] = ()  # a name for each field of a list, in order
    headers: Mapping[str, str] = field(default_factory=dict)  # the column that has each role

    @classmethod
    def parse(
        cls,
        columns: str | Iterable[str] | None,
        column: str | Iterable[str] | Mapping[str, str] | None,
    ) -> Self:
        return cls()
