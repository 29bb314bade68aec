"""The Loader."""

import math
from collections.abc import Generator, Iterator, Mapping, Sequence
from contextlib import closing
from dataclasses import asdict
from functools import partial
from numbers import Integral, Real
from typing import Any

import numpy as np

from voxmill._base.errors import UsageError, suggest
from voxmill._base.threads import run_in_order
from voxmill._features.alignments import DurationsFeature
from voxmill._features.base import DerivedFeature, FrameFeature, StoredFeature
from voxmill._features.per_token import PerTokenFeature
from voxmill._features.tokens import TokensFeature
from voxmill._loading.callers import correct_lightnings_count
from voxmill._loading.collation import Batch, Collator, axes_of, choose_fields, features_read
from voxmill._loading.deal import RankBatch
from voxmill._loading.draws import EveryRow, Quotas
from voxmill._loading.frameworks import Framework, converter, running_ranks
from voxmill._loading.largest_batch import refuse_what_cannot_be_held
from voxmill._loading.lengths import Lengths
from voxmill._loading.mix import Dataset, Mix, dataset_of
from voxmill._loading.plan import Ordering, Plan
from voxmill._loading.schedule import Schedule
from voxmill._loading.sizing import Limits, Sizing
from voxmill._loading.tf_dataset import make_tf_dataset
from voxmill._loading.torch_parts import BatchSampler, Collate, Items
from voxmill._loading.variation import Variation
from voxmill._recipes.recipe import settings_of
from voxmill._store.store import Store

_AS_LONG_AS_TOKENS = (TokensFeature, DurationsFeature, PerTokenFeature)


class Loader:
    """Padded batches from a store. Each loop is one epoch, and the next loop is the next epoch.

    Every rank has `len(loader)` steps in every epoch, and together they see each utterance once.
    A batch is a dict: each field, padded at the end and normalised as the recipe says, with
    `<field>_lengths` beside it; and `id`, `index` (row numbers), `speaker_id` and `repeated`, which
    marks rows that are there only to fill a step or a shape. Its arrays are the caller's to keep.

    Args:
        store: A store, a view or a mix.
        batch_size: Utterances in a batch, or with a budget the most that a batch may have.
        max_frames, max_seconds, max_tokens: One budget for each rank's batch, padding included.
        max_sent_len: With `batch_size`, make batches of longer sentences smaller, as icefall does.
        seed: With the epoch, this decides every draw. It must be the same on every rank.
        shuffle: If false, every epoch is in the store's order.
        shortest_first: The number of epochs that go from the shortest utterance to the longest.
            By default it is the recipe's `batch.shortest_first`, if they are shuffled.
        shuffle_window: A larger store is shuffled in windows of this many utterances.
        drop_last: Leave out a last step that is not full and, without a budget, a short batch.
        rank, world_size: By default those of `torch.distributed` or JAX, if one is running.
        fields: The features to load; by default, all.
        augment: False switches the recipe's augmentation off, for validation. A dict changes its
            settings, as in `{"speed": [0.9, 1.0, 1.1]}`.
        crop: False gives whole clips where the recipe has `batch.crop_frames`; a number sets it.
        pad_to_multiple: Round padded lengths up to a multiple: one number, or one for each field.
            Fields of frames are always padded alike.
        shapes: Use at most this many shapes of batch, for XLA and `torch.compile`.
        framework: The type of the arrays.
        pin_memory: Put PyTorch's tensors in page-locked memory.
        device: Move PyTorch's or JAX's arrays to this device.
        prefetch: Batches to make ahead, on threads. With 0 there are no threads.
        threads: The number of those threads.
    """

    def __init__(
        self,
        store: Store | Mix,
        batch_size: int | None = None,
        *,
        max_frames: int | None = None,
        max_seconds: float | None = None,
        max_tokens: int | None = None,
        max_sent_len: int | None = None,
        seed: int = 0,
        shuffle: bool = True,
        shortest_first: int | None = None,
        shuffle_window: int = 1_000_000,
        drop_last: bool = False,
        rank: int | None = None,
        world_size: int | None = None,
        fields: Sequence[str] | None = None,
        augment: bool | Mapping[str, Any] = True,
        crop: bool | int = True,
        pad_to_multiple: int | Mapping[str, int] = 1,
        shapes: int | None = None,
        framework: Framework = "numpy",
        pin_memory: bool = False,
        device: Any = None,
        prefetch: int = 2,
        threads: int = 1,
    ) -> None:
        dataset = dataset_of(store)
        if not len(dataset):
            raise UsageError("The view has no utterances. Check its filter or split.")
        limits = Limits(
            batch_size=_optional("batch_size", batch_size),
            max_frames=_optional("max_frames", max_frames),
            max_seconds=_seconds(max_seconds),
            max_tokens=_optional("max_tokens", max_tokens),
            pad_to_multiple=_multiples(dataset, pad_to_multiple),
            shapes=_optional("shapes", shapes),
            max_sent_len=_optional("max_sent_len", max_sent_len),
        )
        if max_sent_len and (limits.budgets() or shapes or not batch_size):
            raise UsageError("max_sent_len goes with batch_size, and with no budget or shapes.")
        if shortest_first is None:
            shortest_first = dataset.recipe["batch.shortest_first"] if shuffle else 0
        if len(limits.budgets()) > 1 or not (limits.budgets() or batch_size):
            raise UsageError(
                "Give batch_size, or one of max_frames, max_seconds and max_tokens. "
                "A budget and batch_size may go together."
            )
        ordering = Ordering(
            seed=_whole("seed", seed, least=-math.inf),
            shuffle=bool(shuffle),
            shuffle_window=_whole("shuffle_window", shuffle_window),
            shortest_first=_whole("shortest_first", shortest_first, least=0),
            drop_last=bool(drop_last),
        )
        self._prefetch = _whole("prefetch", prefetch, least=0)
        self._threads = _whole("threads", threads)
        self._conversion = (framework, pin_memory, device)
        converter(*self._conversion)  # a missing package is reported now
        chosen = choose_fields(dataset, fields)
        variation = Variation(dataset, features_read(dataset, chosen), augment, crop)
        sizing = Sizing(dataset, limits, variation.lengths, axes_of(dataset, chosen))
        self._static = limits.shapes == 1
        self._collator = Collator(dataset, chosen, sizing, variation, ordering.seed)
        data = {"store": dataset.identity, "utterances": len(dataset), "quotas": dataset.quotas}
        set_apart = bool(sizing.full_size) and not (drop_last or shapes or sizing.pads_all_alike)
        plan = _plan(dataset, sizing, ordering, set_apart=set_apart)
        first_plan = partial(_first_plan, dataset, limits, variation.lengths, ordering)
        data |= {"counted": sizing.counted} if sizing.counted else {}
        self._schedule = Schedule(
            plan,
            data | asdict(limits) | asdict(ordering) | variation.state(),
            _ranks(rank, world_size),
            drop_last=ordering.drop_last,
            earlier_plans=(first_plan,) if plan.has_outliers or sizing.counted else (),
        )
        len(self)  # and so is an epoch with no steps
        refuse_what_cannot_be_held(plan, sizing, self._collator)

    def __len__(self) -> int:
        """The steps that each rank has in a whole epoch."""
        return len(self._schedule)

    def __iter__(self) -> Iterator[Batch]:
        return self._batches(*self._conversion)

    def __repr__(self) -> str:
        fields = ", ".join(self._collator.fields)
        return f"<Loader: epoch {self.epoch}, {len(self):,} steps of {fields}>"

    @property
    def epoch(self) -> int:
        """The epoch that is under way, or else the next."""
        return self._schedule.epoch

    @property
    def steps_left(self) -> int:
        """The steps that the next loop will have: fewer than `len(self)` after a resume."""
        return self._schedule.steps_left

    @property
    def batch_sampler(self) -> BatchSampler:
        """The row numbers of each batch, with this loader's epoch and state."""
        return BatchSampler(self._schedule)

    def set_epoch(self, epoch: int) -> None:
        """Make the next loop this epoch. A state that was just loaded for it still holds."""
        self._schedule.set_epoch(epoch)

    def state_dict(self, steps: int | None = None) -> dict[str, Any]:
        """Return the position after the batches that were used: small, JSON, alike on every rank.

        What PyTorch's DataLoader and Accelerate prefetch is allowed for. Any other consumer that
        prefetches gives `steps`: how many batches of the latest loop it has used.
        """
        return self._schedule.state(steps)

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        """Make the next loop yield what the saved loop had left, on any number of ranks."""
        self._schedule.restore(state)
        if self._schedule.resumes_other_steps:
            correct_lightnings_count(len(self), self.steps_left)

    def as_tf_dataset(self) -> Any:
        """Return a `tf.data.Dataset`, each pass over which is a loop over this loader.

        Load any state first. A dataset that starts mid-epoch has an unknown cardinality, since its
        first whole pass is shorter than the rest.
        """
        if not self.steps_left:  # an empty first pass would end a `repeat()`
            self.set_epoch(self.epoch + 1)
        steps = None if self._schedule.is_midway else len(self)
        batches = partial(self._batches, "numpy", False, None)
        return make_tf_dataset(batches, self._schedule, self._collator, steps, static=self._static)

    def as_torch_parts(self) -> dict[str, Any]:
        """Return `dataset`, `batch_sampler` and `collate_fn`, for `DataLoader(**parts)`."""
        return {
            "dataset": Items(self._collator, self._schedule),
            "batch_sampler": self.batch_sampler,
            "collate_fn": Collate(self._collator),
        }

    def _batches(self, framework: Framework, pin_memory: bool, device: Any) -> Iterator[Batch]:
        ahead, last = converter(framework, pin_memory, device)

        def make(hand: RankBatch) -> Batch:
            drawn = self._collator.draw(hand.rows, hand.epoch)
            repeated = np.full(len(hand.rows), hand.repeated)
            return ahead(self._collator(hand.rows, repeated, drawn, hand.epoch))

        def make_all(hands: Iterator[RankBatch]) -> Generator[Batch, None, None]:
            early = max(self._prefetch, self._threads) if self._prefetch else 0
            with closing(run_in_order(make, hands, threads=self._threads, ahead=early)) as made:
                yield from map(last, made)

        return self._schedule.follow(make_all)


def _first_plan(dataset: Dataset, limits: Limits, lengths: Lengths, ordering: Ordering) -> Plan:
    """Return the order that a state of version 1 counts in: whatever the fields and outliers."""
    return _plan(dataset, Sizing(dataset, limits, lengths), ordering, set_apart=False)


def _plan(dataset: Dataset, sizing: Sizing, ordering: Ordering, *, set_apart: bool) -> Plan:
    lengths = sizing.lengths()
    draws: EveryRow | Quotas
    if dataset.quotas is None:
        draws = EveryRow(lengths)
    else:
        draws = Quotas(lengths, dataset.starts, dataset.quotas, ordering.seed)
    return Plan(
        lengths,
        draws,
        ordering,
        padded=sizing.padded,
        capacity=sizing.capacity,
        full_size=sizing.full_size,
        set_apart=set_apart,
    )


def _whole(name: str, value: Any, *, least: float = 1) -> int:
    if not isinstance(value, Integral) or int(value) < least or (value is True and least == 1):
        bound = "" if least == -math.inf else f", {least} or more"
        raise UsageError(f"{name} is {value!r}, but must be a whole number{bound}.")
    return int(value)


def _optional(name: str, value: Any) -> int | None:
    return None if value is None else _whole(name, value)


def _seconds(value: Any) -> float | None:
    if value is not None and not (isinstance(value, Real) and 0 < float(value) < math.inf):
        raise UsageError(f"max_seconds is {value!r}, but must be a positive number.")
    return None if value is None else float(value)


def _multiples(dataset: Dataset, given: int | Mapping[str, int]) -> dict[str, int]:
    features = settings_of(dataset.recipe).features
    stored = [name for name, feature in features.items() if isinstance(feature, StoredFeature)]
    multiples = given if isinstance(given, Mapping) else dict.fromkeys(stored, given)
    for name in multiples:
        if name not in stored:
            raise UsageError(
                f"pad_to_multiple names no stored field {name!r}. {suggest(name, stored)}"
            )
    checked = {name: _whole("pad_to_multiple", value) for name, value in multiples.items()}
    for feature in (each for each in features.values() if isinstance(each, DerivedFeature)):
        for name, stride in zip(feature.axes(), feature.strides(), strict=True):
            checked[name] = math.lcm(checked.get(name, 1), stride)
    tokens = [n for n in stored if isinstance(features[n], _AS_LONG_AS_TOKENS)]
    framed = [n for n in stored if isinstance(features[n], FrameFeature) and n not in tokens]
    for alike in (framed, tokens):
        checked |= dict.fromkeys(alike, math.lcm(*(checked.get(name, 1) for name in alike)))
    checked |= {name: 1 for name in stored if getattr(features[name], "length", None)}
    return {name: value for name, value in checked.items() if value > 1}


def _ranks(rank: int | None, world_size: int | None) -> tuple[int, int] | None:
    if rank is None and world_size is None:
        return None
    if rank is None or world_size is None:
        running = running_ranks()
        if running[1] == 1 and (rank, world_size) not in ((0, None), (None, 1)):
            raise UsageError("Give both rank and world_size, since no process group is running.")
        rank = running[0] if rank is None and world_size != 1 else rank or 0
        world_size = running[1] if world_size is None else world_size
    rank, world_size = _whole("rank", rank, least=0), _whole("world_size", world_size)
    if rank >= world_size:
        raise UsageError(
            f"rank is {rank}, but with {world_size} ranks it ends at {world_size - 1}."
        )
    return rank, world_size
