"""Features that a user's function computes."""

from collections.abc import Mapping
from itertools import takewhile
from typing import Annotated, Any, ClassVar

from msgspec import Meta

from voxmill._base.errors import SettingError, UsageError
from voxmill._base.settings import Positive, Rate, Step
from voxmill._features.base import AUDIO, TEXT, Axis, Context, StoredFeature
from voxmill._features.spectrogram import FrameAlignedFeature
from voxmill._features.user.calling import Caller, Signature
from voxmill._features.user.functions import GIVEN, Function, find

_Size = Annotated[int, Meta(ge=1)]

_BATCHES_IN_BLOCK = 24  # sorted together, which leaves under 5% of padding on read speech
_SECONDS_A_CLIP = 20  # in the budget of a batch that is given only a size
_CALL_SETTINGS = ("function", "batch_size", "max_seconds")  # which change no result


class _CallsFunction:
    """The methods that the two kinds of user's feature share. Each has these settings."""

    __slots__ = ()
    function: str
    code: str
    inputs: tuple[str, ...]
    step: tuple[int, ...]
    rate: int | None
    batch_size: int | None
    max_seconds: float | None
    from_column: str | None

    @property
    def calls_function(self) -> bool:
        return not self.from_column

    @property
    def block_rows(self) -> int:
        return _BATCHES_IN_BLOCK * self.batch_size if self.batch_size and self.calls_function else 1

    def columns(self) -> set[str]:
        named = (("samples", AUDIO), ("text", TEXT))
        return {column for name, column in named if name in self.inputs}

    def shape(self, context: Context) -> tuple[int, ...]:
        return self.step

    def needs(self) -> tuple[str, ...]:
        return tuple(name for name in self.inputs if name not in GIVEN)

    def depends_on(self, context: Context) -> dict[str, Any]:
        audio = context.audio.description() if {"samples", "rate"} & {*self.inputs} else {}
        text = context.text.normalisation() if "text" in self.inputs else {}
        drawn = [name for name in self.needs() if context.stored[name].varies(context)]
        return audio | text | ({"usual_draw_of": drawn} if drawn else {})

    def check_inputs(self, context: Context) -> None:
        earlier = self._earlier(context)
        unknown = [name for name in self.inputs if name not in (*GIVEN, *earlier)]
        if unknown or not set(self.inputs) - {"rate"}:
            raise SettingError(
                "inputs",
                f"are the parameters of {self.function}({', '.join(self.inputs)}), and must be "
                f"some of: {', '.join([*GIVEN, *earlier])}.",
            )

    def caller(self, name: str, context: Context, follows: str | None = None) -> Caller:
        if (function := find(self.function, self.code)) is None:
            raise UsageError(
                f"The recipe needs the function {self.function}, as it was when the recipe was "
                f"made. Import it first, or set features.{name} to file.py:{self.function} or to "
                "none."
            )
        signature = Signature(
            inputs=self.inputs,
            rate=self.rate or context.audio.rate,
            follows=follows,
            step=self.step,
            dtype=context.stored[name].dtype,
            batch_size=self.batch_size,
            max_seconds=self.max_seconds or _SECONDS_A_CLIP * (self.batch_size or 1),
        )
        return Caller(function, signature, name, context)

    def _earlier(self, context: Context) -> list[str]:
        """Name the stored features that come before this one, which alone it may use."""
        return list(takewhile(lambda name: id(context.stored[name]) != id(self), context.stored))


class PythonFeature(_CallsFunction, StoredFeature, frozen=True, kw_only=True):
    """A user's array: of one `length`, as long as the feature that it `follows`, or of any."""

    version: ClassVar[int] = 1
    batch_settings: ClassVar[tuple[str, ...]] = (*_CALL_SETTINGS, "pad_value", "enabled")

    function: str = ""
    code: str = ""
    inputs: tuple[str, ...] = ()
    length: _Size | None = None
    follows: str | None = None
    step: tuple[_Size, ...] = ()
    integers: bool = False
    rate: Rate | None = None
    batch_size: Step | None = None
    max_seconds: Positive | None = None

    @property
    def source(self) -> str:  # type: ignore[override]
        return AUDIO if "samples" in self.inputs else TEXT

    @property
    def dtype(self) -> str:  # type: ignore[override]
        return "int32" if self.integers else "float32"

    @property
    def batch_dtype(self) -> str:  # type: ignore[override]
        return "int64" if self.integers else "float32"

    def check(self, context: Context) -> None:
        self.check_inputs(context)
        if self.follows is None:
            return
        if self.follows not in (earlier := self._earlier(context)):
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
            return context.stored[self.follows].axis(context)
        if self.length:
            return Axis("fixed", length=self.length)
        return Axis("free", context.name_of(self))

    def needs(self) -> tuple[str, ...]:
        read = _CallsFunction.needs(self)
        return (*read, self.follows) if self.follows and self.follows not in read else read

    def build(self, context: Context) -> Caller:
        return self.caller(context.name_of(self), context, self.follows)


class PythonFramesFeature(_CallsFunction, FrameAlignedFeature, frozen=True, kw_only=True):
    """A user's real numbers for each frame of a spectrogram. They have statistics, as pitch has."""

    version: ClassVar[int] = 1
    batch_settings: ClassVar[tuple[str, ...]] = (
        *_CALL_SETTINGS,
        *FrameAlignedFeature.batch_settings,
    )

    function: str = ""
    code: str = ""
    inputs: tuple[str, ...] = ()
    step: tuple[_Size, ...] = ()
    rate: Rate | None = None
    batch_size: Step | None = None
    max_seconds: Positive | None = None
    skip_zeros: bool = False

    @property
    def zero_is_missing(self) -> bool:
        return self.skip_zeros

    def columns(self) -> set[str]:
        return _CallsFunction.columns(self) | {AUDIO}

    def depends_on(self, context: Context) -> dict[str, Any]:
        return _CallsFunction.depends_on(self, context) | FrameAlignedFeature.depends_on(
            self, context
        )

    def check(self, context: Context) -> None:
        if not self.stored:
            raise SettingError("stored", "must be true: a Loader never runs a user's function.")
        self.check_inputs(context)
        FrameAlignedFeature.check(self, context)

    def build(self, context: Context) -> Caller:
        return self.caller(context.name_of(self), context)


def defined_functions(features: Mapping[str, StoredFeature]) -> dict[str, tuple[str, Function]]:
    """Return the hash and the function of each feature that calls one which this program has."""
    own = (
        (n, f) for n, f in features.items() if isinstance(f, _CallsFunction) and f.calls_function
    )
    return {name: (f.code, found) for name, f in own if (found := find(f.function, f.code))}
