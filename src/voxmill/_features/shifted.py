"""A language model's inputs and targets."""

from collections.abc import Sequence
from typing import Annotated, Any, ClassVar, Literal

import numpy as np
from msgspec import Meta

from voxmill._base.arrays import Array
from voxmill._features.base import Context, DerivedFeature
from voxmill._features.batching import Padded
from voxmill._features.tokens import TokensFeature


class ShiftedFeature(DerivedFeature, frozen=True, kw_only=True):
    """The tokens with one more id, the `mark`, at their start or at their end."""

    dtype: ClassVar[str] = "int64"
    margin: ClassVar[int] = 1

    tokens: str = "tokens"
    mark: Annotated[int, Meta(ge=0)] = 1
    at: Literal["start", "end"] = "start"
    pad_value: int = 0

    def check(self, context: Context) -> None:
        context.named("tokens", self.tokens, TokensFeature, "tokens")

    def axes(self) -> tuple[str, ...]:
        return (self.tokens,)

    def reads(self) -> str | None:
        return self.tokens

    def own_sizes(self, lengths: Sequence[Any]) -> list[Any]:
        return [lengths[0] + 1]

    def derive(self, lengths: Sequence[Array], out: Array, source: Padded | None = None) -> None:
        assert source is not None
        if self.at == "start":
            out[:, 0], out[:, 1:] = self.mark, source.values
        else:
            out[:, :-1], out[:, -1] = source.values, source.pad_value
            out[np.arange(len(out)), source.lengths] = self.mark
        if self.pad_value != source.pad_value:
            out[np.arange(out.shape[1]) > source.lengths[:, None]] = self.pad_value


def shifted_of(context: Context) -> dict[str, ShiftedFeature]:
    """Return the features that are enabled and add a mark to some tokens."""
    return {n: each for n, each in context.derived.items() if isinstance(each, ShiftedFeature)}
