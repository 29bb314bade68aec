"""The Loader, which checks its arguments and joins the parts of this package."""

import json
from collections.abc import Callable, Generator, Iterator, Mapping, Sequence
from contextlib import closing
from dataclasses import asdict
from functools import partial
from typing import Any, NoReturn

from voxmill._base.errors import UsageError
from voxmill._base.threads import run_in_order
from voxmill._loading import frameworks, trainers
from voxmill._loading.balance import Balance
from voxmill._loading.budgets import Limits, padding_multiples, read_seconds, read_steps
from voxmill._loading.collate import Collator
from voxmill._loading.formats import batch_format
from voxmill._loading.frameworks import BatchSampler, Framework, converter
from voxmill._loading.icefall import MaxSentLen
from voxmill._loading.memory import check_memory, check_packs
from voxmill._loading.mix import Mix, Quotas, dataset_of
from voxmill._loading.options import Batch, draws_of, optional_count, whole_number
from voxmill._loading.pack_collate import PackCollator
from voxmill._loading.packing import PackedPlan, Packing
from voxmill._loading.plan import Ordering, RankBatch
from voxmill._loading.sampler import Sampler, given_ranks
from voxmill._loading.sizing import Sizing
from voxmill._loading.windows import WindowKeys, examples_of, windowed
from voxmill._recipes.schema import ShortClips
from voxmill._store.read_ahead import ReadAhead, Share, with_coming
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
        max_frames, max_seconds, max_tokens: Budgets for each rank's batch, padding included. All
            that are given hold. A dict names the fields to count, as in `{"codes": 8192}`.
        max_sent_len: With `batch_size`, make batches of longer sentences smaller, as icefall does.
        pack: Fill each of `batch_size` rows with whole examples, up to its share of the budget.
        seed: With the epoch, this decides every draw. It must be the same on every rank.
        shuffle: If false, every epoch is in the store's order.
        shortest_first: The number of epochs that go from the shortest utterance to the longest.
            By default it is the recipe's `batch.shortest_first`, if they are shuffled.
        shuffle_window: A larger store is shuffled in windows of this many utterances.
        drop_last: Leave out a last step that is not full and, without a budget, a short batch.
        balance: A column or a label, such as "speaker", whose values get equal shares of an epoch.
        rank, world_size: By default those of `torch.distributed` or JAX, if one is running.
        fields: The features and columns to load; by default, all the features.
        augment: False switches the recipe's augmentation off, for validation. A dict changes its
            settings, as in `{"speed": [0.9, 1.0, 1.1]}`.
        crop: False gives whole clips where the recipe has `batch.crop_frames`; a number sets it.
        short_clips: "pad" or "loop" a clip that is shorter than the crop, or "reject" it. By
            default it is the recipe's `batch.short_clips`.
        prompt: A column, such as "speaker". Each row comes with another that has the same value,
            as `prompt_id` and `prompt_<field>`.
        windows: Join a recording's neighbouring rows into Whisper's windows of up to 30 s. A dict
            sets the chances of `timestamps` and `previous_text`, and the share of `no_speech`.
        pad_to_multiple: Round padded lengths up to a multiple: one number, or one for each field.
            Fields that count the same frames, tokens or samples are padded alike.
        shapes: Use at most this many shapes of batch, for XLA and `torch.compile`.
        format: Give batches as "transformers", "lhotse" (icefall) or "nemo" models take them.
        framework: The type of the arrays.
        pin_memory: Put PyTorch's tensors in page-locked memory.
        device: Move PyTorch's or JAX's arrays to this device.
        prefetch: Batches to make ahead, on threads. With 0 a local store uses no threads.
        threads: The number of those threads.
    """

    def __init__(
        self,
        store: Store | Mix,
        batch_size: int | None = None,
        *,
        max_frames: int | Mapping[str, int] | None = None,
        max_seconds: float | None = None,
        max_tokens: int | Mapping[str, int] | None = None,
        max_sent_len: int | None = None,
        pack: bool = False,
        seed: int = 0,
        shuffle: bool = True,
        shortest_first: int | None = None,
        shuffle_window: int = 1_000_000,
        drop_last: bool = False,
        balance: str | None = None,
        rank: int | None = None,
        world_size: int | None = None,
        fields: Sequence[str] | None = None,
        augment: bool | Mapping[str, Any] = True,
        crop: bool | int = True,
        short_clips: ShortClips | None = None,
        prompt: str | None = None,
        windows: bool | Mapping[str, float] = False,
        pad_to_multiple: int | Mapping[str, int] = 1,
        shapes: int | None = None,
        format: str | None = None,
        framework: Framework = "numpy",
        pin_memory: bool = False,
        device: Any = None,
        prefetch: int = 2,
        threads: int = 1,
    ) -> None:
        dataset = dataset_of(store)
        if not len(dataset):
            raise UsageError("The view has no utterances. Check its filter or split.")
        if pack not in (True, False, None):
            raise UsageError(
                f"pack is {pack!r}, but must be True or False. A pack's width is its share of the "
                "budget: batch_size=8 and max_tokens=8192 give 8 rows of 1,024."
            )
        dataset = windowed(dataset, windows, pack=pack, prompt=prompt)
        limits = Limits(
            batch_size=optional_count("batch_size", batch_size),
            max_frames=read_steps("max_frames", max_frames),
            max_seconds=read_seconds(max_seconds),
            max_tokens=read_steps("max_tokens", max_tokens),
            pad_to_multiple=padding_multiples(dataset.settings, pad_to_multiple),
            shapes=optional_count("shapes", shapes),
        )
        if shortest_first is None:
            shortest_first = dataset.settings.batch.shortest_first if shuffle and not pack else 0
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
        if format is not None and (pack or prompt is not None):
            raise UsageError(
                f"The format {format!r} has no place for packs or prompts. Leave it out."
            )
        self._format = None if format is None else batch_format(format, dataset, fields)
        fields = self._format.fields if self._format else fields
        examples = examples_of(
            dataset, fields, augment, crop, ordering.seed, short_clips=short_clips, prompt=prompt
        )

        options = [  # each `BatchOption`, in the order in which they apply
            Quotas(dataset, ordering.seed),
            Balance(dataset, balance, ordering.seed, shuffle=ordering.shuffle),
            MaxSentLen(max_sent_len, limits),
            examples.augmentation,
            WindowKeys(dataset),
        ]
        settings = {"store": dataset.identity, "utterances": len(dataset), "quotas": dataset.quotas}
        settings |= asdict(limits) | asdict(ordering)
        settings["crop"] = examples.crop.frames if examples.crop else None
        short_clips = examples.crop.short_clips if examples.crop else "reject"
        settings["short_clips"] = None if short_clips == "reject" else short_clips
        settings |= {"pack": None, "prompt": prompt}
        for option in options:
            settings |= json.loads(json.dumps(option.state()))  # as a saved state will have it
        options = [option for option in options if option.is_on]

        if not (limits.budgets() or batch_size):
            raise UsageError("Give batch_size, or a budget: max_frames, max_seconds or max_tokens.")
        ranks = given_ranks(rank, world_size)
        self._collator: Collator
        if pack:
            packing = Packing(examples, limits)
            settings["pack"] = packing.counted
            draws = draws_of(packing.lengths, options)
            packed = PackedPlan(draws, ordering, packing.width, packing.rows)
            self._sampler = Sampler(packed, settings, ranks)
            self._collator = PackCollator(examples, limits, options, packing)
            check_packs(self._collator, min(packing.rows, packed.utterances), packing.widths)
        else:
            sizing = Sizing(examples, limits, options, examples.sized_by)
            settings["counted"] = sizing.counted or None
            must_be_full = drop_last or shapes or sizing.pads_all_alike
            plan = sizing.plan(ordering, outliers_apart=bool(sizing.full_size) and not must_be_full)
            first_plan = partial(sizing.first_plan, ordering)
            previous = (first_plan,) if plan.has_outliers or sizing.counted else ()
            self._sampler = Sampler(plan, settings, ranks, previous)
            self._collator = Collator(examples, sizing, options)
            check_memory(self._collator, plan)
        len(self)  # which refuses an epoch with no steps

    def __len__(self) -> int:
        """The steps that each rank has in a whole epoch."""
        return len(self._sampler)

    def __iter__(self) -> Iterator[Any]:
        return self._batches(*self._conversion)

    def __getitem__(self, index: Any) -> NoReturn:
        """Explain the mistake of a trainer or DataLoader that takes this for a dataset."""
        raise UsageError(
            "A Loader gives whole batches, in a loop. For Transformers, use "
            "voxmill.compat.transformers.Trainer. For Accelerate or Lightning, use "
            "loader.as_torch_loader()."
        )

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
        if isinstance(self._collator, PackCollator):
            raise UsageError(
                "A list of rows cannot say how they are packed. Use as_torch_loader()."
            )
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
        trainers.load_state(self._sampler, state)

    def as_tf_dataset(self) -> Any:
        """Return a `tf.data.Dataset`, each pass over which is a loop over this loader.

        Load any state first. A dataset that starts mid-epoch has an unknown cardinality, since its
        first whole pass is shorter than the rest.
        """
        if not self.steps_left:  # an empty first pass would end a `repeat()`
            self.set_epoch(self.epoch + 1)
        batches = partial(self._batches, "numpy", False, None)
        return frameworks.make_tf_dataset(batches, self._sampler, self._collator, self._format)

    def as_torch_loader(self, num_workers: int = 0, **options: Any) -> Any:
        """Return a `DataLoader` that Accelerate and Lightning take as it is.

        It shares this loader's epoch and state. Any `options` are `DataLoader`'s own.
        """
        options = {"pin_memory": self._conversion[1], "num_workers": num_workers, **options}
        return frameworks.make_torch_loader(self._sampler, self._collator, self._format, **options)

    def as_torch_parts(self) -> dict[str, Any]:
        """Return `dataset`, `batch_sampler` and `collate_fn`, for `DataLoader(**parts)`."""
        return {
            "dataset": frameworks.Items(self._collator, self._sampler),
            "batch_sampler": self.batch_sampler,
            "collate_fn": partial(frameworks.collate_items, self._collator, format=self._format),
        }

    def _batches(self, framework: Framework, pin_memory: bool, device: Any) -> Iterator[Batch]:
        ahead, last = converter(framework, pin_memory, device)

        def finish(batch: Batch) -> Batch:
            return ahead(self._format(batch) if self._format else batch)

        def make_all(planned: Iterator[RankBatch]) -> Generator[Batch, None, None]:
            made = prefetched(self._collator, finish, planned, self._threads, self._prefetch)
            with closing(made):
                yield from map(last, made)

        return self._sampler.follow(make_all)


def prefetched(
    collator: Collator,
    finish: Callable[[Batch], Any],
    planned: Iterator[RankBatch],
    threads: int,
    prefetch: int,
) -> Generator[Any, None, None]:
    """Yield what `finish` makes of each batch, on threads unless `prefetch` is 0."""

    def make(task: tuple[RankBatch, Share | None]) -> Any:
        return finish(collator.load(*task))

    run = partial(run_in_order, make, threads=threads, ahead=prefetch and max(prefetch, threads))
    if not collator.fetched_fields:
        yield from run((batch, None) for batch in planned)
        return
    with closing(ReadAhead(collator.expect)) as ahead:
        yield from run((coming[0][1], ahead.take(coming)) for coming in with_coming(planned))
