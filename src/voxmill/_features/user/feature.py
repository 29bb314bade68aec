"""Features that a user's function computes."""

from collections.abc import Mapping
from typing import Annotated, ClassVar

from msgspec import Meta

from voxmill._base.errors import SettingError
from voxmill._base.settings import NotNegative, Positive, Rate, Step
from voxmill._features.base import AUDIO, TEXT, Axis, Context, StoredFeature
from voxmill._features.spectrogram import FrameAlignedFeature
from voxmill._features.tokens import tokens_of
from voxmill._features.user.calling import CallsFunction
from voxmill._features.user.functions import Function, find

_Size = Annotated[int, Meta(ge=1)]

_CALL_SETTINGS = ("function", "batch_size", "max_seconds", "gpus")  # which change no result


class PythonFeature(CallsFunction, StoredFeature, frozen=True, kw_only=True):
    """A user's number, or array: of one `length`, that of the feature that it `follows`, or any.

    Durations name the feature whose frames they add up to, in `sums_to`.
    """

    batch_settings: ClassVar[tuple[str, ...]] = (*_CALL_SETTINGS, "pad_value", "enabled")

    function: str = ""
    code: str = ""
    inputs: tuple[str, ...] = ()
    cells: tuple[str, ...] = ()
    strings: tuple[str, ...] = ()
    scalar: bool = False
    length: _Size | None = None
    follows: str | None = None
    step: tuple[_Size, ...] = ()
    integers: bool = False
    sums_to: str | None = None
    rate: Rate | None = None
    batch_size: Step | None = None
    max_seconds: Positive | None = None
    gpus: NotNegative = 0.0

    @property
    def source(self) -> str:  # type: ignore[override]
        return AUDIO if AUDIO in self.columns() else TEXT

    @property
    def dtype(self) -> str:  # type: ignore[override]
        return "int32" if self.integers else "float32"

    @property
    def is_scalar(self) -> bool:
        return self.scalar

    @property
    def is_durations(self) -> bool:
        return self.sums_to is not None

    def _check_durations(self, context: Context, frames: str) -> None:
        if frames not in self.earlier(context) or frames not in context.framings:
            raise SettingError("sums_to", f"is {frames!r}, but must name an earlier spectrogram.")
        if not self.integers or self.step or self.follows not in tokens_of(context):
            raise SettingError(
                "sums_to", 'is for durations. Declare shape=("tokens",) and dtype="int32".'
            )

    def check(self, context: Context) -> None:
        if self.sums_to:
            self._check_durations(context, self.sums_to)
        self.check_inputs(context)
        if self.scalar and (self.length != 1 or self.step):
            raise SettingError("scalar", "needs a length of 1 and no step. Declare shape=().")
        if self.follows is None:
            return
        if self.follows not in (earlier := self.earlier(context)):
            raise SettingError(
                "follows",
                f"is {self.follows!r}, the first axis in the shape of {self.function}, but must be "
                f"an earlier feature that is on: {', '.join(earlier) or 'there is none'}.",
            )
        if self.length:
            raise SettingError("length", "does not go with follows. Set one of them to none.")
        if context.stored[self.follows].varies(context):
            raise SettingError(
                "follows",
                f"is {self.follows!r}, whose length is drawn anew in each epoch. Set "
                "text.phoneme_probability to 0 or 1.",
            )

    def axis(self, context: Context) -> Axis:
        if self.follows:
            return context.axis_of(self.follows)
        if self.length:
            return Axis("fixed", length=self.length)
        return Axis("free", context.name_of(self))


class PythonFramesFeature(CallsFunction, FrameAlignedFeature, frozen=True, kw_only=True):
    """A user's real numbers for each frame of a spectrogram. They have statistics, as pitch has."""

    batch_settings: ClassVar[tuple[str, ...]] = (
        *_CALL_SETTINGS,
        *FrameAlignedFeature.batch_settings,
    )
    follows = None  # its `spectrogram` gives its length
    sums_to = None

    function: str = ""
    code: str = ""
    inputs: tuple[str, ...] = ()
    cells: tuple[str, ...] = ()
    strings: tuple[str, ...] = ()
    step: tuple[_Size, ...] = ()
    rate: Rate | None = None
    batch_size: Step | None = None
    max_seconds: Positive | None = None
    gpus: NotNegative = 0.0
    skip_zeros: bool = False

    @property
    def zero_is_missing(self) -> bool:
        return self.skip_zeros

    def columns(self) -> set[str]:
        return CallsFunction.columns(self) | {AUDIO}

    def check(self, context: Context) -> None:
        if not self.stored:
            raise SettingError("stored", "must be true: a Loader never runs a user's function.")
        self.check_inputs(context)
        FrameAlignedFeature.check(self, context)


def defined_functions(features: Mapping[str, StoredFeature]) -> dict[str, tuple[str, Function]]:
    """Return the hash and the function of each feature that calls one which this program has."""
    own = ((n, f) for n, f in features.items() if isinstance(f, CallsFunction) and f.calls_function)
    return {name: (f.code, found) for name, f in own if (found := find(f.function, f.code))}
