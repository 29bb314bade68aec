"""The Loader, which checks its arguments and joins the parts of this package."""

import json
import math
from collections.abc import Generator, Iterator, Mapping, Sequence
from contextlib import closing
from dataclasses import asdict
from functools import partial
from numbers import Real
from typing import Any

from voxmill._base.errors import UsageError
from voxmill._base.threads import run_in_order
from voxmill._loading import frameworks, trainers
from voxmill._loading.collate import Collator
from voxmill._loading.examples import Examples
from voxmill._loading.frameworks import BatchSampler, Framework, converter
from voxmill._loading.icefall import MaxSentLen
from voxmill._loading.mix import Mix, Quotas, dataset_of
from voxmill._loading.options import Batch, optional_count, whole_number
from voxmill._loading.plan import Ordering, RankBatch
from voxmill._loading.sampler import Sampler, given_ranks
from voxmill._loading.sizing import Limits, Sizing, padding_multiples
from voxmill._store.store import Store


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
            Fields that count the same frames, tokens or samples are padded alike.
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
            batch_size=optional_count("batch_size", batch_size),
            max_frames=optional_count("max_frames", max_frames),
            max_seconds=_seconds(max_seconds),
            max_tokens=optional_count("max_tokens", max_tokens),
            pad_to_multiple=padding_multiples(dataset.settings, pad_to_multiple),
            shapes=optional_count("shapes", shapes),
        )
        if shortest_first is None:
            shortest_first = dataset.settings.batch.shortest_first if shuffle else 0
        ordering = Ordering(
            seed=whole_number("seed", seed, least=None),
            shuffle=bool(shuffle),
            shuffle_window=whole_number("shuffle_window", shuffle_window),
            shortest_first=whole_number("shortest_first", shortest_first, least=0),
            drop_last=bool(drop_last),
        )
        self._prefetch = whole_number("prefetch", prefetch, least=0)
        self._threads = whole_number("threads", threads)
        self._conversion = (framework, pin_memory, device)
        converter(*self._conversion)  # a missing package is reported now
        examples = Examples(dataset, fields, augment, crop, ordering.seed)

        options = [  # each `BatchOption`, in the order in which they apply
            Quotas(dataset, ordering.seed),
            MaxSentLen(max_sent_len, limits),
            examples.augmentation,
        ]
        settings = {"store": dataset.identity, "utterances": len(dataset), "quotas": dataset.quotas}
        settings |= asdict(limits) | asdict(ordering)
        settings["crop"] = examples.crop.frames if examples.crop else None
        for option in options:
            settings |= json.loads(json.dumps(option.state()))  # as a saved state will have it
        options = [option for option in options if option.is_on]

        if len(limits.budgets()) > 1 or not (limits.budgets() or batch_size):
            raise UsageError(
                "Give batch_size, or one of max_frames, max_seconds and max_tokens. "
                "A budget and batch_size may go together."
            )
        sizing = Sizing(examples, limits, options, examples.sized_by)
        settings["counted"] = sizing.counted or None
        must_be_full = drop_last or shapes or sizing.pads_all_alike
        plan = sizing.plan(ordering, outliers_apart=bool(sizing.full_size) and not must_be_full)
        first_plan = partial(sizing.first_plan, ordering)
        previous = (first_plan,) if plan.has_outliers or sizing.counted else ()
        self._sampler = Sampler(plan, settings, given_ranks(rank, world_size), previous)
        len(self)  # which refuses an epoch with no steps
        self._collator = Collator(examples, sizing, options)
        self._collator.check_memory(plan)

    def __len__(self) -> int:
        """The steps that each rank has in a whole epoch."""
        return len(self._sampler)

    def __iter__(self) -> Iterator[Batch]:
        return self._batches(*self._conversion)

    def __repr__(self) -> str:
        fields = ", ".join(self._collator.examples.fields)
        return f"<Loader: epoch {self.epoch}, {len(self):,} steps of {fields}>"

    @property
    def epoch(self) -> int:
        """The epoch that is under way, or else the next."""
        return self._sampler.epoch

    @property
    def steps_left(self) -> int:
        """The steps that the next loop will have: fewer than `len(self)` after a resume."""
        return self._sampler.steps_left

    @property
    def batch_sampler(self) -> BatchSampler:
        """The row numbers of each batch, with this loader's epoch and state."""
        return BatchSampler(self._sampler)

    def set_epoch(self, epoch: int) -> None:
        """Make the next loop this epoch. A state that was just loaded for it still holds."""
        self._sampler.set_epoch(epoch)

    def state_dict(self, steps: int | None = None) -> dict[str, Any]:
        """Return the position after the batches that were used: small, JSON, alike on every rank.

        What PyTorch's DataLoader and Accelerate prefetch is allowed for. Any other consumer that
        prefetches gives `steps`: how many batches of the latest loop it has used.
        """
        return self._sampler.state(steps)

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        """Make the next loop yield what the saved loop had left, on any number of ranks."""
        self._sampler.restore(state)
        if self._sampler.resumes_other_steps:
            trainers.correct_lightnings_count(len(self), self.steps_left)

    def as_tf_dataset(self) -> Any:
        """Return a `tf.data.Dataset`, each pass over which is a loop over this loader.

        Load any state first. A dataset that starts mid-epoch has an unknown cardinality, since its
        first whole pass is shorter than the rest.
        """
        if not self.steps_left:  # an empty first pass would end a `repeat()`
            self.set_epoch(self.epoch + 1)
        batches = partial(self._batches, "numpy", False, None)
        return frameworks.make_tf_dataset(batches, self._sampler, self._collator)

    def as_torch_parts(self) -> dict[str, Any]:
        """Return `dataset`, `batch_sampler` and `collate_fn`, for `DataLoader(**parts)`."""
        return {
            "dataset": frameworks.Items(self._collator, self._sampler),
            "batch_sampler": self.batch_sampler,
            "collate_fn": partial(frameworks.collate_items, self._collator),
        }

    def _batches(self, framework: Framework, pin_memory: bool, device: Any) -> Iterator[Batch]:
        ahead, last = converter(framework, pin_memory, device)

        def make(planned: RankBatch) -> Batch:
            return ahead(self._collator.load(planned))

        def make_all(planned: Iterator[RankBatch]) -> Generator[Batch, None, None]:
            early = max(self._prefetch, self._threads) if self._prefetch else 0
            with closing(run_in_order(make, planned, threads=self._threads, ahead=early)) as made:
                yield from map(last, made)

        return self._sampler.follow(make_all)


def _seconds(value: Any) -> float | None:
    if value is not None and not (isinstance(value, Real) and 0 < float(value) < math.inf):
        raise UsageError(f"max_seconds is {value!r}, but must be a positive number.")
    return None if value is None else float(value)
