"""Following the trainer that a Loader runs under.

PyTorch's DataLoader, Accelerate and Lightning each prefetch, shard or count on their own, and tell
a sampler nothing of it. Their objects are found on the call stack, once for each loop.
"""

import sys
import weakref
from collections.abc import Iterator, Mapping, Sized
from types import FrameType
from typing import Any

from voxmill._base.errors import UsageError
from voxmill._loading.sampler import Ranks, Sampler

_ACCELERATE = ("accelerate.",)
_LIGHTNING = ("lightning.", "pytorch_lightning.", "lightning_fabric.")
_TORCH = ("torch.utils.data.", "torchdata.")


def _frames(packages: tuple[str, ...]) -> Iterator[FrameType]:
    frame: FrameType | None = sys._getframe()
    while frame is not None:
        if str(frame.f_globals.get("__name__")).startswith(packages):
            yield frame
        frame = frame.f_back


def _caller(packages: tuple[str, ...], name: str) -> Any:
    """Return the nearest object that is in a method of this class, or in this "Class.method"."""
    for frame in _frames(packages):
        if f"{frame.f_code.co_qualname}.".startswith(f"{name}."):
            return frame.f_locals["self"]
    return None


def is_accelerate_calling() -> bool:
    return any(_frames(_ACCELERATE))


def is_wrapper_calling() -> bool:
    """Say whether the caller is a DataLoader's wrapper that counts its own loops from 0."""
    wrappers = (_ACCELERATE, "DataLoaderShard.__iter__"), (_LIGHTNING, "_FabricDataLoader.__iter__")
    return any(_caller(*wrapper) is not None for wrapper in wrappers)


def accelerates_ranks() -> Ranks | None:
    """Return the rank and world size by which Accelerate is about to shard what it is given."""
    dispatcher = _caller(_ACCELERATE, "DataLoaderDispatcher")
    if dispatcher is not None and dispatcher.state.num_processes > 1:
        raise UsageError(
            "With dispatch_batches=True, Accelerate would train on the first rank's batches alone. "
            "Leave dispatch_batches unset."
        )
    shard = _caller(_ACCELERATE, "BatchSamplerShard")
    return None if shard is None else (shard.process_index, shard.num_processes)


def wants_even_batches() -> bool:
    """Say whether Accelerate is sharding, and is set to give every rank as many rows."""
    return bool(getattr(_caller(_ACCELERATE, "BatchSamplerShard"), "even_batches", False))


def accelerates_skip() -> int:
    """Return the batches that Accelerate's `skip_first_batches` is about to drop."""
    return int(getattr(_caller(_ACCELERATE, "SkipBatchSampler"), "skip_batches", 0))


class _Prefetcher:
    """A watch on a DataLoader that asks for batches before the training loop does."""

    def __init__(self, iterator: Any, wrapper: Any) -> None:
        self._fields: dict[str, Any] | None = vars(iterator)  # which does not keep it alive
        self._sampler = weakref.ref(iterator._sampler_iter)
        self._wrapper = wrapper
        self._skipped = accelerates_skip()
        self._used = 0
        weakref.finalize(iterator, self._release).atexit = False

    def __call__(self) -> tuple[int, bool]:
        """Return how many batches have reached the training loop, and whether that is over."""
        fields = self._fields
        if fields is None or fields["_sampler_iter"] is not self._sampler():
            return self._used, True
        held_back = self._wrapper is not None and not self._wrapper.end_of_dataloader
        if (passed_on := fields["_num_yielded"] - (1 if held_back else 0)) > 0:
            self._used = max(self._used, self._skipped + passed_on)
        drained = fields.get("_persistent_workers") and fields["_rcvd_idx"] == fields["_send_idx"]
        # Accelerate, which looks ahead, shuts the workers down a step before its loop ends.
        exhausted = self._wrapper is None and fields.get("_shutdown")
        return self._used, bool(exhausted or (drained and not held_back))

    def _release(self) -> None:
        self()
        self._fields = None


def find_prefetcher() -> _Prefetcher | None:
    """Look in a frame of its own: a generator's variables would keep the iterator alive."""
    iterator = _caller(_TORCH, "_BaseDataLoaderIter")
    wrapper = _caller(_ACCELERATE, "DataLoaderShard.__iter__")  # which looks ahead
    prefetches = iterator is not None and (wrapper is not None or iterator._num_workers)
    return _Prefetcher(iterator, wrapper) if prefetches else None


def lightnings_position() -> tuple[int, int] | None:
    """Return the epoch and step at which Lightning starts a DataLoader, if it will not say so.

    It saves no DataLoader's position, and starts the workers before it sets their epoch.
    """
    fit = _caller(_LIGHTNING, "_FitLoop")
    if fit is None or _caller(_LIGHTNING, "_EvaluationLoop") is not None:
        return None
    epochs, steps = fit.epoch_progress.current, fit.epoch_loop.batch_progress
    if not fit.restarting:
        is_early = _caller(_LIGHTNING, "_FitLoop.setup_data") is not None
        return (epochs.processed, 0) if is_early else None
    if steps.is_last_batch:
        return (epochs.processed + 1 if epochs.started > epochs.processed else epochs.processed), 0
    return epochs.processed, steps.current.processed


def load_state(sampler: Sampler, state: Mapping[str, Any]) -> None:
    """Restore a saved position, and tell Lightning if its steps are not this run's."""
    sampler.restore(state)
    if sampler.resumes_other_steps:
        _correct_lightnings_count(len(sampler), sampler.steps_left)


def _correct_lightnings_count(steps: int, steps_left: int) -> None:
    """Make Lightning end a resumed epoch with its loader: its count is of the old run's steps."""
    if (fit := _caller(_LIGHTNING, "_FitLoop.setup_data")) is None:
        return
    lengths = [len(each) for each in fit._combined_loader.flattened if isinstance(each, Sized)]
    if steps == max(lengths):  # the longest of several decides
        counts = fit.epoch_loop.batch_progress.current
        counts.increment_by(steps - steps_left - counts.ready)
