"""Calling a user's function, alone or in batches, and checking what it returns."""

import inspect
import logging
import threading
import traceback
from collections.abc import Sequence
from itertools import takewhile
from pathlib import Path
from typing import Any, ClassVar, NamedTuple

import numpy as np

from voxmill._base.arrays import Array
from voxmill._base.errors import DataError, SettingError, UsageError, describe_error
from voxmill._features.base import AUDIO, TEXT, Context, Inputs
from voxmill._features.user.functions import GIVEN, SECONDS, find
from voxmill._storage.reading import is_file_column
from voxmill.dsp._resample import resample

_BATCHES_IN_BLOCK = 24  # sorted together, which leaves about 5% of padding on read speech
_SECONDS_A_CLIP = 20  # in the budget of a batch that is given only a size
_LEAST_GPUS = 0.01
_HOPELESS = 20  # failures before any success
_AS_ARGUMENT = " (as an argument)", " (as a string)"


def argument_column(parameter: str, as_text: bool) -> str:
    """Name the copy of a column from which a parameter is given its cells."""
    return parameter + _AS_ARGUMENT[as_text]


def parameter_of(column: str) -> str | None:
    """Return the parameter that an `argument_column` is for, or None if it is no such column."""
    return column.rpartition(" (")[0] if column.endswith(_AS_ARGUMENT) else None


class CallsFunction:
    """A mixin for the two kinds of user's feature. Each has these settings."""

    __slots__ = ()
    measures_level: ClassVar[bool] = False  # augmentation leaves a user's stored values as they are
    function: str
    code: str
    inputs: tuple[str, ...]
    cells: tuple[str, ...]  # those of the inputs that are columns of the corpus
    strings: tuple[str, ...]  # and those of them that are text, even if it is all digits
    follows: str | None
    sums_to: str | None
    step: tuple[int, ...]
    rate: int | None
    batch_size: int | None
    max_seconds: float | None
    gpus: float
    from_column: str | None

    @property
    def calls_function(self) -> bool:
        return not self.from_column

    @property
    def block_rows(self) -> int:
        return _BATCHES_IN_BLOCK * self.batch_size if self.batch_size and self.calls_function else 1

    def columns(self) -> set[str]:
        named = (("samples", AUDIO), (SECONDS, AUDIO), ("text", TEXT))
        given = {column for name, column in named if name in self.inputs}
        files = filter(is_file_column, self.cells)  # whose contents count, as well as their names
        return given.union(files, map(self.column_for, self.cells))

    def column_for(self, parameter: str) -> str:
        return argument_column(parameter, parameter in self.strings)

    def shape(self, context: Context) -> tuple[int, ...]:
        return self.step

    def needs(self) -> tuple[str, ...]:
        others = (name for name in self.inputs if name not in (*GIVEN, SECONDS, *self.cells))
        read = (name.removesuffix("_length") for name in others)
        return tuple(dict.fromkeys(filter(None, (*read, self.follows, self.sums_to))))

    def depends_on(self, context: Context) -> dict[str, Any]:
        audio = context.audio.description() if "rate" in self.inputs else {}
        text = context.text.normalisation() if "text" in self.inputs else {}
        drawn = [name for name in self.needs() if context.stored[name].varies(context)]
        return audio | text | ({"usual_draw_of": drawn} if drawn else {})

    def check_inputs(self, context: Context) -> None:
        earlier = self.earlier(context)
        unknown = set(self.needs()) - {*earlier, self.follows}
        if unknown or not set(self.inputs) - {"rate"}:
            raise SettingError(
                "inputs",
                f"are the parameters of {self.function}({', '.join(self.inputs)}), and must be "
                f"some of: {', '.join([*GIVEN, *earlier])}, or the index's columns. A column that "
                "has a feature's name is corpus_<name> there.",
            )
        if 0 < self.gpus < _LEAST_GPUS or (self.gpus > 1 and self.gpus % 1):
            raise SettingError(
                "gpus",
                f"is {self.gpus:g}, but must be a whole number, or a fraction of one GPU from "
                f"{_LEAST_GPUS} up.",
            )
        if self.max_seconds and not self.is_given_audio(context):
            raise SettingError(
                "max_seconds",
                f"would limit nothing, since {self.function} takes no samples, frames or other "
                "steps of the audio. Leave it out, and choose batch_size to suit.",
            )

    def is_given_audio(self, context: Context) -> bool:
        """Say whether an argument grows with the clip, as samples, frames or a codec's do."""
        arrays = set(self.inputs).difference(self.cells)
        return any(name == "samples" or context.depends_on_timing(name) for name in arrays)

    def build(self, context: Context) -> "Caller":
        return Caller(self, context)

    def earlier(self, context: Context) -> list[str]:
        """Name the stored features that come before this one, which alone it may use."""
        return list(takewhile(lambda name: id(context.stored[name]) != id(self), context.stored))


def functions_of(context: Context) -> dict[str, CallsFunction]:
    """Return the features that are enabled, and that a user's function computes."""
    stored = context.stored.items()
    return {
        n: each for n, each in stored if isinstance(each, CallsFunction) and each.calls_function
    }


class _Size(NamedTuple):
    """How long one utterance's arguments are."""

    seconds: float  # of audio, unless the function is given nothing that grows with that
    steps: int  # characters, tokens and so on, in all of them


class Caller:
    """The `Compute` of a user's function. If that raises, the utterance is rejected."""

    def __init__(self, settings: CallsFunction, context: Context) -> None:
        name = context.name_of(settings)
        if (function := find(settings.function, settings.code)) is None:
            raise UsageError(
                f"The recipe needs the function {settings.function}, as it was when the recipe was "
                f"made. Import it first, or set features.{name} to file.py:{settings.function} or "
                "to none."
            )
        self.signature, self.feature = settings, context.stored[name]
        self._function, self._context, self._axis = function, context, context.axes[name]
        self._rate = settings.rate or context.audio.rate
        self._is_given_audio = settings.is_given_audio(context)
        self._called = f"the function of features.{name}"
        self._one_at_a_time = threading.Lock()
        self._has_worked = False
        self._early_failures: list[DataError] = []  # those before it had worked
        self._has_warned = False

    def __call__(self, block: Sequence[Inputs]) -> list[Array | DataError]:
        results: dict[int, Array | DataError] = {}
        for batch in self.batches(block):
            results |= zip(batch, self._attempt([block[at] for at in batch]), strict=True)
            self._stop_if_hopeless()
        return [results[at] for at in range(len(block))]

    def batches(self, block: Sequence[Inputs]) -> list[list[int]]:
        """Divide a block's positions into batches of like length, each within the budget."""
        if not self.signature.batch_size:
            return [[at] for at in range(len(block))]
        batches: list[list[int]] = []
        sizes = {}
        for at, inputs in enumerate(block):
            try:
                sizes[at] = self._size(inputs)
            except DataError:  # which it will raise again, alone
                batches.append([at])
        waiting = sorted(sizes, key=sizes.__getitem__, reverse=True)
        while waiting:
            count = self._capacity(sizes[waiting[0]].seconds)
            batches.append(waiting[:count])
            del waiting[:count]
        # Usual lengths go first, so that a function is not judged by the longest clips alone.
        middle = len(batches) // 2
        return batches[middle:] + batches[:middle]

    def has_worked(self) -> None:
        """Trust the function, however many clips it rejects."""
        self._has_worked = True

    def afresh(self, batch: Sequence[Inputs]) -> Array:
        """Return the first utterance's values from a new call, with the others if they fit."""
        seconds = max(self._size(inputs).seconds for inputs in batch)
        fitting = batch[: self._capacity(seconds)]
        return self._checked(self._call(fitting)[0], batch[0])

    def _size(self, inputs: Inputs) -> _Size:
        """Measure an utterance's arguments. Raises DataError if it cannot give them."""
        self._length(inputs)
        context, steps = self._context, 0
        samples = len(inputs.samples) if self._is_given_audio and inputs.has_audio else 0
        for name in self.signature.inputs:
            if name == "text":
                steps += len(inputs.text)
            elif name in self.signature.cells:
                cell = self._argument(name, inputs)
                steps += len(cell) if isinstance(cell, str) else 0
            elif name in context.stored:
                axis, length = context.axes[name], len(inputs[name])
                steps += length
                if not inputs.has_audio and (axis.framing or axis.counts == "samples"):
                    samples = max(samples, length * (axis.framing.hop if axis.framing else 1))
        return _Size(samples / context.audio.rate, steps)

    def _capacity(self, longest_seconds: float) -> int:
        """Count the clips that a batch may have. One that is over the budget goes alone."""
        most = self.signature.batch_size or 1
        if longest_seconds:
            budget = self.signature.max_seconds or _SECONDS_A_CLIP * most
            most = int(min(most, budget / longest_seconds))
        return max(most, 1)

    def _attempt(self, batch: list[Inputs]) -> list[Array | DataError]:
        """Make one call for a batch. If that fails, each utterance has a call of its own."""
        if len(batch) == 1:
            try:
                self._size(batch[0])
            except DataError as error:  # which is no fault of the function's
                return [error]
        try:
            returned = self._call(batch)
        except (DataError, MemoryError) as error:
            if len(batch) == 1:
                if isinstance(error, MemoryError):
                    raise
                return [self._noted(error)]
            if isinstance(error, DataError) and self._has_worked and not self._has_warned:
                self._has_warned = True
                logging.getLogger("voxmill").warning(f"Trying a batch clip by clip: {error}.")
        else:
            return list(map(self._accepted, returned, batch))
        # Out here the error is gone, and with it any memory that it held on a GPU.
        return [result for inputs in batch for result in self._attempt([inputs])]

    def _accepted(self, returned: Any, inputs: Inputs) -> Array | DataError:
        try:
            values = self._checked(returned, inputs)
        except DataError as error:
            return self._noted(error)
        self.has_worked()
        return values

    def _noted(self, error: DataError) -> DataError:
        if error.__cause__:  # a block keeps its faults, which must not keep the call's tensors
            traceback.clear_frames(error.__cause__.__traceback__)
        if not self._has_worked:
            self._early_failures.append(error)
        return error

    def _stop_if_hopeless(self) -> None:
        if not self._has_worked and len(self._early_failures) >= _HOPELESS:
            error = self._early_failures[-1]
            raise UsageError(f"For each of the first {_HOPELESS} clips, {error}.") from error

    def _argument(self, name: str, inputs: Inputs) -> Any:
        """Return a parameter's value. An array is a copy, which the function may change."""
        context = self._context
        if name == "samples":
            return resample(inputs.samples, context.audio.rate, self._rate).copy()
        if name == "text":
            return inputs.text
        if name == SECONDS:
            return len(inputs.samples) / context.audio.rate
        if name in self.signature.cells:
            return inputs.cell(self.signature.column_for(name))
        if (feature := context.stored.get(name)) is None:
            return len(inputs[name.removesuffix("_length")])
        values = feature.row_values(context, inputs[name])
        return values.item() if feature.is_scalar else values.copy()

    def _call(self, batch: Sequence[Inputs]) -> list[Any]:
        names = self.signature.inputs
        lists = {n: [self._argument(n, each) for each in batch] for n in names if n != "rate"}
        rate = {"rate": self._rate} if "rate" in names else {}
        try:
            if not self.signature.batch_size:
                return [self._function(**{name: own[0] for name, own in lists.items()}, **rate)]
            with self._one_at_a_time:
                results = list(self._function(**lists, **rate))
        except MemoryError:  # which is no fault of the clip's
            raise
        except (Exception, SystemExit) as error:  # whatever the user's code raises
            file = inspect.unwrap(self._function.call).__code__.co_filename
            frames = [f for f in traceback.extract_tb(error.__traceback__) if f.filename == file]
            place = f", at line {frames[-1].lineno} of {Path(file).name}" if frames else ""
            said = describe_error(error)
            advice = "Fix it"
            if empty := [name for name in self.signature.cells if None in lists[name]]:
                advice = f"It was given None for an empty {empty[0]}. Fill that in, or allow for it"
            raise DataError(f"{self._called} raised {said}{place}. {advice}") from error
        if len(results) != len(batch):
            raise DataError(
                f"{self._called} returned {len(results)} results for a batch of {len(batch)}. "
                "Return one for each"
            )
        return results

    def _length(self, inputs: Inputs) -> int | None:
        """Return the length that a result must have, unless any will do."""
        return self._axis.steps_in(inputs, like=self.signature.follows)

    def _checked(self, returned: Any, inputs: Inputs) -> Array:
        step, dtype, length = self.signature.step, self.feature.dtype, self._length(inputs)
        try:
            values = np.atleast_1d(np.asarray(_off_device(returned)))
        except (ValueError, TypeError, RuntimeError):
            values = np.array([None])
        if values.dtype.kind not in "biuf":
            raise DataError(f"{self._called} returned {returned!r:.60}. Return an array of numbers")
        if not len(values):
            raise DataError(
                f"{self._called} returned the shape {values.shape}, which is empty. Fix it"
            )
        if values.shape[1:] != step or len(values) != (length or len(values)):
            raise DataError(
                f"{self._called} returned the shape {values.shape}, but its own `shape` makes that "
                f"{() if self.feature.is_scalar else (length, *step)}. Change one of them"
            )
        with np.errstate(all="ignore"):
            cast = values.astype(dtype)
        if not (np.isfinite(cast) if cast.dtype.kind == "f" else cast == values).all():
            raise DataError(
                f"{self._called} returned values that are not finite, or not {dtype}. Fix it"
            )
        if frames := self.signature.sums_to:
            self._check_durations(cast, frames, len(inputs[frames]))
        return cast

    def _check_durations(self, durations: Array, name: str, frames: int) -> None:
        if durations.min() < 0:
            raise DataError(f"{self._called} returned a duration of {durations.min()}. Fix it")
        if (total := durations.sum(dtype=np.int64)) != frames:
            raise DataError(
                f"{self._called} returned durations that add up to {total:,} frames, but {name} "
                f"has {frames:,}. It can take {name}_length, to share that many out"
            )


def _off_device(result: Any) -> Any:
    """Bring PyTorch's tensors, alone or in lists, to where NumPy can read them."""
    if isinstance(result, list | tuple):
        return [_off_device(each) for each in result]
    if not hasattr(result, "detach"):
        return result
    tensor = result.detach().cpu()
    return (tensor.float() if tensor.is_floating_point() else tensor).numpy()
