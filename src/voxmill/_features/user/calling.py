"""Calling a user's function, and checking what it returns."""

import inspect
import logging
import threading
import traceback
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from voxmill._base.arrays import Array
from voxmill._base.errors import DataError, UsageError, printable
from voxmill._features.base import Context
from voxmill._features.inputs import Inputs
from voxmill.dsp._resample import resample

if TYPE_CHECKING:
    from voxmill._features.user.feature import PythonFeature, PythonFramesFeature

_HOPELESS = 20  # failures before any success


class Caller:
    """Calls a user's feature function. If it raises, that utterance is rejected."""

    def __init__(
        self,
        feature: "PythonFeature | PythonFramesFeature",
        context: Context,
        length: Callable[[Inputs], int | None],
    ) -> None:
        name = next(name for name, each in context.features.items() if each is feature)
        self.feature, self._function, self._length = feature, feature.found(name), length
        self._rate = context.audio.rate
        self._called = f"the function of features.{name}"
        self._one_at_a_time = threading.Lock()
        self._failures: int | None = 0  # None once it has worked
        self._has_warned = False

    def __call__(self, inputs: Inputs) -> Array:
        arguments, length = self._arguments(inputs), self._length(inputs)
        try:
            values = self._checked(inputs.once(self, lambda: self._call([arguments])[0]), length)
        except DataError as error:
            if self._failures is not None:
                self._failures += 1
                if self._failures >= _HOPELESS:
                    raise UsageError(
                        f"For each of the first {_HOPELESS} clips, {error}."
                    ) from error
            raise
        self._failures = None
        return values

    def has_worked(self) -> None:
        """Take it that the function is sound, however many clips it rejects."""
        self._failures = None

    def afresh(self, batch: Sequence[Inputs]) -> Array:
        """Return the first utterance's values from a new call, of which nothing is kept."""
        results = self._call([self._arguments(inputs) for inputs in batch])
        return self._checked(results[0], self._length(batch[0]))

    def call_ahead(self, batch: Sequence[Inputs]) -> None:
        """Make one call for several utterances. If it fails, each will have a call of its own."""
        ready = []
        for inputs in batch:
            with suppress(DataError):
                ready.append((inputs, self._arguments(inputs)))
        try:
            results = self._call([arguments for _, arguments in ready]) if ready else []
        except MemoryError:
            return
        except DataError as error:
            if not self._has_warned and self._failures is None:
                self._has_warned = True
                logging.getLogger("voxmill").warning(f"Trying a batch clip by clip: {error}.")
            return
        for (inputs, _), result in zip(ready, results, strict=True):
            inputs.once(self, partial(_same, result))

    def _arguments(self, inputs: Inputs) -> dict[str, Any]:
        """Arrays are copies, which the function may change."""
        rate = self.feature.rate or self._rate
        given: dict[str, Callable[[], Any]] = {
            "samples": lambda: resample(inputs.samples, self._rate, rate).copy(),
            "rate": lambda: rate,
            "text": lambda: inputs.text,
        }
        return {n: given[n]() if n in given else inputs[n].copy() for n in self.feature.inputs}

    def _call(self, batch: list[dict[str, Any]]) -> list[Any]:
        try:
            if not self.feature.batch_size:
                return [self._function(**batch[0])]
            lists = {name: [each[name] for each in batch] for name in batch[0] if name != "rate"}
            with self._one_at_a_time:
                results = list(self._function(**batch[0] | lists))
        except MemoryError:  # which is no fault of the clip's
            raise
        except (Exception, SystemExit) as error:  # whatever the user's code raises
            file = inspect.unwrap(self._function.call).__code__.co_filename
            frames = [f for f in traceback.extract_tb(error.__traceback__) if f.filename == file]
            place = f", at line {frames[-1].lineno} of {Path(file).name}" if frames else ""
            said = describe_error(error)
            raise DataError(f"{self._called} raised {said}{place}. Mend it") from error
        if len(results) != len(batch):
            raise DataError(
                f"{self._called} returned {len(results)} results for a batch of {len(batch)}. "
                "Return one for each"
            )
        return results

    def _checked(self, result: Any, length: int | None) -> Array:
        feature = self.feature
        try:
            values = np.atleast_1d(np.asarray(_off_device(result)))
        except (ValueError, TypeError, RuntimeError):
            values = np.array([None])
        if values.dtype.kind not in "biuf":
            raise DataError(f"{self._called} returned {result!r:.60}. Return an array of numbers")
        if not len(values):
            raise DataError(
                f"{self._called} returned the shape {values.shape}, which is empty. Mend it"
            )
        if values.shape[1:] != feature.step or len(values) != (length or len(values)):
            raise DataError(
                f"{self._called} returned the shape {values.shape}, but its own `shape` makes that "
                f"{(length, *feature.step)}. Change one of them"
            )
        with np.errstate(all="ignore"):
            cast = values.astype(feature.dtype)
        if not (np.isfinite(cast) if cast.dtype.kind == "f" else cast == values).all():
            raise DataError(
                f"{self._called} returned values that are not finite, or not {feature.dtype}. "
                "Mend it"
            )
        return cast


def describe_error(error: BaseException) -> str:
    """Give any error's type, and the first line of its message if it has one."""
    said = ""
    with suppress(Exception):
        said = str(error).strip().partition("\n")[0][:200]
    return type(error).__name__ + (f" ({printable(said)})" if said else "")


def _off_device(result: Any) -> Any:
    """Bring PyTorch's tensors, alone or in lists, to where NumPy can read them."""
    if isinstance(result, list | tuple):
        return [_off_device(each) for each in result]
    if not hasattr(result, "detach"):
        return result
    tensor = result.detach().cpu()
    return (tensor.float() if tensor.is_floating_point() else tensor).numpy()


def _same(value: Any) -> Any:
    return value
