"""Features that a user's function computes."""

from collections.abc import Mapping
from itertools import takewhile
from typing import Annotated, Any, ClassVar

from msgspec import Meta

from voxmill._base.errors import SettingError, UsageError
from voxmill._base.settings import Rate, Step
from voxmill._features.base import AUDIO, TEXT, Context, Feature, StoredFeature
from voxmill._features.spectrogram import FrameAlignedFeature
from voxmill._features.user.calling import Caller
from voxmill._features.user.functions import GIVEN, Function, find

_Size = Annotated[int, Meta(ge=1)]


class _CallsFunction:
    """What the two kinds share. Each has these settings."""

    __slots__ = ()
    function: str
    code: str
    inputs: tuple[str, ...]
    step: tuple[int, ...]

    def columns(self) -> set[str]:
        named = (("samples", AUDIO), ("text", TEXT))
        return {column for name, column in named if name in self.inputs}

    def shape(self, context: Context) -> tuple[int, ...]:
        return self.step

    def needs(self) -> tuple[str, ...]:
        return tuple(name for name in self.inputs if name not in GIVEN)

    def depends_on(self, context: Context) -> dict[str, Any]:
        audio = context.audio.description() if {"samples", "rate"} & {*self.inputs} else {}
        return audio | (context.text.normalisation() if "text" in self.inputs else {})

    def check_inputs(self, context: Context) -> None:
        names = [name for name, each in context.features.items() if isinstance(each, StoredFeature)]
        earlier = list(takewhile(lambda name: id(context.features[name]) != id(self), names))
        unknown = [name for name in self.needs() if name not in earlier]
        if unknown or not set(self.inputs) - {"rate"}:
            raise SettingError(
                "inputs",
                f"are the parameters of {self.function}({', '.join(self.inputs)}), and must be "
                f"some of: {', '.join([*GIVEN, *earlier])}.",
            )

    def found(self, name: str) -> Function:
        if function := find(self.function, self.code):
            return function
        raise UsageError(
            f"The recipe needs the function {self.function}, as it was when the recipe was made. "
            f"Import it first, or set features.{name} to file.py:{self.function} or to none."
        )


class PythonFeature(_CallsFunction, StoredFeature, frozen=True, kw_only=True):
    """An array of one `length` for each utterance, or of any."""

    version: ClassVar[int] = 1
    batch_settings: ClassVar[tuple[str, ...]] = ("function", "batch_size", "pad_value", "enabled")

    function: str = ""
    code: str = ""
    inputs: tuple[str, ...] = ()
    length: _Size | None = None
    step: tuple[_Size, ...] = ()
    integers: bool = False
    rate: Rate | None = None
    batch_size: Step | None = None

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

    def build(self, context: Context) -> Caller:
        return Caller(self, context, lambda inputs: self.length)


class PythonFramesFeature(_CallsFunction, FrameAlignedFeature, frozen=True, kw_only=True):
    """A step for each frame of a spectrogram. It has statistics, and is cropped, as pitch is."""

    version: ClassVar[int] = 1
    batch_settings: ClassVar[tuple[str, ...]] = (
        "function",
        "batch_size",
        *FrameAlignedFeature.batch_settings,
    )

    function: str = ""
    code: str = ""
    inputs: tuple[str, ...] = ()
    step: tuple[_Size, ...] = ()
    rate: Rate | None = None
    batch_size: Step | None = None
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
        framing = self.frames(context)
        return Caller(self, context, lambda inputs: framing.require(len(inputs.samples)))


def calls_function(feature: Feature) -> bool:
    return isinstance(feature, PythonFeature | PythonFramesFeature) and not feature.from_column


def defined_functions(features: Mapping[str, StoredFeature]) -> dict[str, tuple[str, Function]]:
    """Return the hash and the function of each feature that calls one which this program has."""
    own = (
        (n, f) for n, f in features.items() if isinstance(f, _CallsFunction) and calls_function(f)
    )
    return {name: (f.code, found) for name, f in own if (found := find(f.function, f.code))}
