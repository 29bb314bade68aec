"""What a feature is computed from."""

from collections.abc import Callable, Hashable
from typing import Protocol, TypeVar

from voxmill._base.arrays import Array
from voxmill._text.notices import Notice

_Shared = TypeVar("_Shared")


class Inputs(Protocol):
    """One utterance, as a feature sees it."""

    notices: list[Notice]  # of the feature that is being computed

    @property
    def text(self) -> str: ...

    @property
    def has_audio(self) -> bool: ...

    @property
    def samples(self) -> Array:
        """The audio, as the recipe's `audio` table says."""

    @property
    def offset(self) -> int:
        """How many samples, at the recipe's rate, trimming removed from the start."""

    @property
    def whole(self) -> int:
        """How many samples, at the recipe's rate, there were before trimming and padding."""

    def __getitem__(self, name: str) -> Array:
        """Return another feature."""

    def once(self, key: Hashable, compute: Callable[[], _Shared]) -> _Shared:
        """Return work that several features share."""
