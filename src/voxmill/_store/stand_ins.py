"""What stands in a store's recipe for the features that this release does not understand."""

from collections.abc import Callable
from typing import Any, ClassVar, NoReturn

from voxmill._features.base import Axis, Context, DerivedFeature, ScalableFeature
from voxmill._store.manifest import refuse


class AsStored(ScalableFeature, frozen=True, kw_only=True):
    """A stored feature of an unknown kind. It is padded and normalised, but has no frames."""

    source: ClassVar[str] = ""

    cause: str
    step: tuple[int, ...]
    kept_as: str
    skip_zeros: bool
    sample_deviation: bool

    @property
    def ddof(self) -> int:  # type: ignore[override]
        return int(self.sample_deviation)

    @property
    def dtype(self) -> str:  # type: ignore[override]
        return self.kept_as

    @property
    def batch_dtype(self) -> str:  # type: ignore[override]
        return "int64" if self.kept_as == "int32" else self.kept_as

    @property
    def zero_is_missing(self) -> bool:
        return self.skip_zeros

    def shape(self, context: Context) -> tuple[int, ...]:
        return self.step

    def axis(self, context: Context) -> Axis:
        return Axis("free", context.name_of(self))

    def build(self, context: Context) -> Callable[..., Any]:
        refuse("compute a feature", self.cause)


class Refused(DerivedFeature, frozen=True, kw_only=True):
    """A feature that no batch can have. Rows have it if it is `in_rows`, as it is stored."""

    name: str
    cause: str
    in_rows: bool

    def reads(self) -> NoReturn:
        refuse(f"give {self.name}", self.cause, ", or do without it")

    def axes(self) -> tuple[str, ...]:
        return ()
