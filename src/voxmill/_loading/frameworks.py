"""Batches for PyTorch, TensorFlow and JAX, each of which is imported on use."""

from collections.abc import Callable, Generator, Iterator, Mapping, Sequence
from contextlib import closing
from copy import copy
from dataclasses import dataclass
from functools import partial
from typing import Any, Literal, get_args

import numpy as np

from voxmill._base.arrays import Array
from voxmill._base.errors import UsageError, require, suggest
from voxmill._loading import trainers
from voxmill._loading.collate import Collator
from voxmill._loading.formats import Format
from voxmill._loading.options import Batch
from voxmill._loading.plan import RankBatch
from voxmill._loading.sampler import FREE_PEEKS, Place, Sampler, running_ranks
from voxmill._store.read_ahead import Share, fetched_together
from voxmill._store.view import position_in

_Step = Callable[[Any], Batch]  # or a format's tuple
Framework = Literal["numpy", "torch", "tensorflow", "jax"]
_TF_READ_AHEAD = 8  # batches that tf.data may have taken when it gives its first
_MOST_COUNTERS = 2**20  # of reads; beyond so many rows, several share one


def converter(framework: Framework, pin_memory: bool, device: Any) -> tuple[_Step, _Step]:
    """Return two steps: for a prefetching thread, and for the caller's, with its device scopes."""
    if framework not in (known := get_args(Framework)):
        raise UsageError(f"There is no framework {framework!r}. {suggest(str(framework), known)}")
    if pin_memory and framework != "torch":
        raise UsageError("pin_memory needs framework='torch'.")
    if device is not None and framework not in ("torch", "jax"):
        raise UsageError("device needs framework='torch' or 'jax'.")
    if framework == "torch":
        return _torch_converter(pin_memory, device)
    if framework == "tensorflow":
        require("tensorflow", "tensorflow")
        return _as_it_is, partial(_each_value, _tf_tensor)
    if framework == "jax":
        jax = require("jax", "jax")
        if device is not None and not isinstance(device, (jax.Device, jax.sharding.Sharding)):
            raise UsageError(f"device is {device!r}, but JAX needs one of jax.devices().")
        put = partial(jax.device_put, device=device)
        return _without_ids, partial(_each_array, put)
    return _as_it_is, _as_it_is


def _as_it_is(batch: Any) -> Any:
    return batch


def _without_ids(batch: Any) -> Any:
    """Leave out the strings that nobody asked for, so that `jax.jit` takes the batch."""
    if not isinstance(batch, dict):
        return batch
    return {key: value for key, value in batch.items() if key not in ("id", "prompt_id")}


def _tf_tensor(value: Any) -> Any:
    tf = require("tensorflow", "tensorflow")
    if not isinstance(value, list):
        return tf.convert_to_tensor(value)
    if isinstance(value[0], list):  # as in a packed batch. A silent window has no ids
        return tf.ragged.constant(value, None if any(value) else tf.string, ragged_rank=1)
    return tf.constant(["" if each is None else each for each in value])


def _torch_converter(pin_memory: bool, device: Any) -> tuple[_Step, _Step]:
    torch = require("torch", "torch")
    try:
        target = None if device is None else torch.empty(0, device=device).device
    except (RuntimeError, AssertionError, TypeError) as error:
        raise UsageError(f"PyTorch cannot use the device {device!r}: {error}") from None
    pin = pin_memory and torch.cuda.is_available()  # without a GPU there is nothing to pin for
    gpu = target  # a new thread starts on GPU 0, where every rank would then keep a context
    if pin and (target is None or target.type != "cuda"):
        gpu = torch.cuda.current_device()

    def wrap(batch: Any) -> Any:
        batch = _each_array(torch.from_numpy, batch)
        if not pin:
            return batch
        with torch.cuda.device(gpu):
            return _each_array(torch.Tensor.pin_memory, batch)

    def move(batch: Any) -> Any:
        return _each_array(lambda tensor: tensor.to(target, non_blocking=pin), batch)

    return wrap, _as_it_is if target is None else move


def _each_value(function: Callable[[Any], Any], batch: Any) -> Any:
    """Apply a function to each array and list of a batch, which a format may have nested."""
    if isinstance(batch, dict):
        return {key: _each_value(function, value) for key, value in batch.items()}
    if isinstance(batch, tuple):
        return tuple(_each_value(function, value) for value in batch)
    return function(batch)


def _each_array(function: Callable[[Any], Any], batch: Any) -> Any:
    return _each_value(lambda value: value if isinstance(value, list) else function(value), batch)


def as_tensors(batch: Any) -> Any:
    """Return a batch with PyTorch's tensors, which share the memory of its arrays."""
    return _each_array(require("torch", "torch").from_numpy, batch)


def make_tf_dataset(
    batches: Callable[[], Iterator[Any]],
    sampler: Sampler,
    collator: Collator,
    format: Format | None = None,
) -> Any:
    """Wrap a source of epochs. Its batch and time axes are open, unless there is only one shape."""
    tf = require("tensorflow", "tensorflow")
    example = collator.load(RankBatch(np.array([0]), repeated=False, epoch=0))

    def spec(value: Any, is_stored: bool = False) -> Any:
        tensor = _tf_tensor(value)
        if isinstance(tensor, tf.RaggedTensor):
            return tf.RaggedTensorSpec((None, None), tensor.dtype, ragged_rank=1)
        varying = min(2, tensor.ndim) if is_stored else tensor.ndim
        open_axes = 0 if collator.sizing.limits.shapes == 1 else varying
        return tf.TensorSpec((None,) * open_axes + tuple(tensor.shape[open_axes:]), tensor.dtype)

    def listed_as_tensor(value: Any) -> Any:
        return _tf_tensor(value) if isinstance(value, list) else value

    passes = 0

    def one_pass() -> Iterator[Any]:
        """tf.data reads ahead, so Keras's peek looks like a short loop. Undo the first."""
        nonlocal passes
        left = sampler.catch_up().latest
        if 0 < passes <= FREE_PEEKS and left is not None and not left.finished:
            is_short = passes == 1 and left.handed_out < min(_TF_READ_AHEAD, len(left))
            if is_short or left.start.offset:
                sampler.go_back_to(left)
        passes += 1
        for batch in batches():
            yield _each_value(listed_as_tensor, batch)

    if format is None:
        signature = {key: spec(example[key], key in collator.stored_fields) for key in example}
    else:
        signature = _each_value(partial(spec, is_stored=True), format(example))
    dataset = tf.data.Dataset.from_generator(one_pass, output_signature=signature)
    if sampler.is_midway:
        return dataset
    return dataset.apply(tf.data.experimental.assert_cardinality(len(sampler)))


class _Index(int):
    """A row's index, with the epoch that it is drawn for and whether it only fills a step."""

    epoch = 0
    repeated = False
    batch: "_IndexedBatch | None" = None


@dataclass
class _IndexedBatch:
    """The batch of some indexes. The first item that is read fetches the rows of them all."""

    rows: Array
    share: Share | None = None

    def __reduce__(self) -> tuple[Any, ...]:
        return _IndexedBatch, (self.rows,)


class ItemEpochs:
    """The epoch that a map-style dataset's item is drawn for, when its index is a plain number.

    Until an epoch is set, each read of a row counts as an epoch of its own. It is all in shared
    memory, since a DataLoader's workers are copies that may last one epoch.
    """

    def __init__(self, rows: int) -> None:
        torch = require("torch", "torch")
        self._counts = torch.zeros(min(rows, _MOST_COUNTERS), dtype=torch.int32).share_memory_()
        self._epoch = torch.tensor([0, False]).share_memory_()  # and whether it is set

    @property
    def is_set(self) -> bool:
        return bool(self._epoch[1])

    def move_to(self, epoch: int, is_set: bool) -> None:
        """Stay in an epoch if it `is_set`, or else count on from it."""
        self._counts.numpy()[:] = 0
        self._epoch.numpy()[:] = epoch, is_set

    def epoch_of(self, row: int) -> int:
        epoch, is_set = self._epoch.tolist()
        if is_set:
            return int(epoch)
        counts = self._counts.numpy()
        reads = int(counts[row % len(counts)])
        counts[row % len(counts)] += 1
        rank, world_size = running_ranks()  # so that no rank repeats another's draws
        return int(epoch + reads * world_size + rank)


class Items:
    """A map-style dataset. An item is a dict of a row's raw stored fields, as its own arrays."""

    def __init__(self, collator: Collator, sampler: Sampler) -> None:
        self._collator, self._dataset = collator, collator.examples.dataset
        self.sampler = sampler
        self._epochs = None
        if collator.is_random or collator.examples.varying:
            self._epochs = ItemEpochs(len(self))
            sampler.subscribe(self._epochs.move_to)

    def __len__(self) -> int:
        return len(self._dataset)

    def __getitem__(self, index: int) -> dict[str, Any]:
        if not self._collator.fetched_fields:
            return self._item(index)
        batch = index.batch if isinstance(index, _Index) else None
        if batch is None:
            batch = _IndexedBatch(np.array([position_in(len(self), index)]))
        if batch.share is None:
            batch.share = fetched_together(partial(self._collator.expect_rows, batch.rows))
        with batch.share.in_use():
            return self._item(index)

    def _item(self, index: int) -> dict[str, Any]:
        position = position_in(len(self), index)
        row = self._dataset.row(position)
        if not isinstance(index, _Index):
            index = _Index(position)
            index.epoch = self._epochs.epoch_of(position) if self._epochs else 0
        drawn = self._collator.examples.compute(np.array([position]), index.epoch)
        stored = self._collator.stored_fields
        fields = {name: copy(row[name]) for name in stored if name not in drawn}
        fields |= {name: np.require(values, requirements="W") for name, (values,) in drawn.items()}
        if self._collator.is_random:  # crops and masks are drawn as items are collated
            fields["_epoch"] = index.epoch
        return {"id": row["id"], "index": position, "repeated": index.repeated, **fields}

    def set_epoch(self, epoch: int) -> None:
        """Set the loader's epoch, as trainers do on a dataset that has this method."""
        _set_epoch(self.sampler, epoch)


class BatchSampler:
    """A batch sampler, which yields lists of indexes. It shares its loader's epoch and state.

    Lightning makes a batch sampler again from `batch_size`, `drop_last` and a sampler of its own,
    which shards. Only that sampler's dataset is used, since these batches are sharded already.
    """

    drop_last = False

    def __init__(self, source: Any, batch_size: None = None, drop_last: bool = False) -> None:
        dataset = getattr(source, "dataset", getattr(source, "data_source", source))
        sampler = getattr(dataset, "sampler", source)
        if not isinstance(sampler, Sampler):
            raise UsageError(
                "A loader's batch sampler shares batches among ranks by itself. With a dataset of "
                "your own, give Lightning's Trainer use_distributed_sampler=False."
            )
        self._sampler, self._dataset = sampler, dataset

    @property
    def batch_size(self) -> int | None:
        """There is no one size. Lightning needs the name, and Accelerate must not find it."""
        if trainers.is_accelerate_calling():
            raise AttributeError("batch_size")
        return None

    def __len__(self) -> int:
        ranks = trainers.accelerates_ranks()
        return self._sampler.steps(ranks) * (ranks[1] if ranks else 1)

    def __iter__(self) -> Iterator[list[int]]:
        self._sampler.catch_up()
        return self._batches()

    def _batches(self) -> Iterator[list[int]]:
        sampler, ranks = self._sampler, trainers.accelerates_ranks()
        position = trainers.lightnings_position()
        # A state that was loaded knows better, unless Lightning goes on with a later epoch.
        if position and (not sampler.is_midway or position[0] > sampler.epoch):
            sampler.skip_to(*position)
        watch = trainers.find_prefetcher()
        batches = sampler.follow(partial(self._lists, sampler.catch_up().next), ranks, watch)
        with closing(batches):
            for indexes in batches:
                # Accelerate keeps one batch of every `world_size`, whichever is this rank's.
                yield from [indexes] * (ranks[1] if ranks else 1)

    def _lists(self, start: Place, planned: Iterator[RankBatch]) -> Generator[Any, None, None]:
        """Yield what the dataset is asked for, in a loop that begins at `start`."""
        return (_indexes(each) for each in planned)

    @property
    def sampler(self) -> "BatchSampler":
        """Trainers look for `set_epoch` at `batch_sampler.sampler`."""
        return self

    def set_epoch(self, epoch: int) -> None:
        _set_epoch(self._sampler, epoch)


def _set_epoch(sampler: Sampler, epoch: int) -> None:
    sampler.catch_up()
    if not trainers.is_wrapper_calling():  # whose count would undo a state that was loaded
        sampler.set_epoch(epoch)


def _indexes(batch: RankBatch) -> list[int]:
    indexes = [_Index(row) for row in batch.rows]
    shared = _IndexedBatch(batch.rows)
    for index in indexes:
        index.epoch, index.repeated, index.batch = batch.epoch, batch.repeated, shared
    return list(indexes)


def collate_items(
    collator: Collator, items: Sequence[Mapping[str, Any]], format: Format | None = None
) -> Any:
    """Make `Items` into the batch that the loader would give, as tensors."""
    rows = np.array([item["index"] for item in items], np.int64)
    repeated = np.array([item["repeated"] for item in items])
    names = [name for name in collator.examples.dataset.settings.stored if name in items[0]]
    given = {name: [np.atleast_1d(item[name]) for item in items] for name in names}
    epochs = np.array([item.get("_epoch", 0) for item in items])
    batch = collator(rows, repeated, given, epochs)
    return as_tensors(format(batch) if format else batch)


def make_torch_loader(
    sampler: Sampler, collator: Collator, format: Format | None, **options: Any
) -> Any:
    """Return a DataLoader of a loader's batches. `options` are the DataLoader's own."""
    require("torch", "torch")
    from voxmill._loading.torch_loader import Batches, TorchLoader, WholeBatchSampler

    fixed = {"batch_size", "shuffle", "sampler", "batch_sampler", "collate_fn", "drop_last"}
    if given := sorted(options.keys() & {*fixed, "dataset", "in_order"}):
        raise UsageError(
            f"as_torch_loader takes no {given[0]}: the Loader makes the batches and orders them. "
            "Leave it out."
        )
    batches = Batches(sampler, collator, format)
    rows = WholeBatchSampler(batches)
    return TorchLoader(batches, batch_sampler=rows, collate_fn=_as_it_is, **options)
