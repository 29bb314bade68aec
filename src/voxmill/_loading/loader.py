"""The Loader, which checks its arguments and joins the parts of this package."""

import json
from collections.abc import Callable, Generator, Iterator, Mapping, Sequence
from contextlib import closing
from dataclasses import asdict
from functools import partial
from typing import Any, NoReturn

from voxmill._base.errors import UsageError
from voxmill._base.threads import run_in_groups, run_in_order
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
    """An iterable of padded batches from a store. Each loop over it is the next epoch.

    Every rank has `len(loader)` steps in every epoch, and together the ranks see each utterance
    once. A batch is a dict, whose arrays are not reused, so you may keep or change them. It has:

    - each field, such as `mel`, padded at the end and normalised as the recipe says;
    - `<field>_lengths`, the length of each row before padding;
    - `id`, `index` (row numbers) and `speaker_id`;
    - `repeated`, which marks rows that only fill a step or a shape. Leave them out of metrics.

    Args:
        store: A store, a view of one, or a mix.
        batch_size: The number of utterances in a batch. With a budget such as `max_frames`, it is
            the most that a batch may have.
        max_frames: A budget of frames for each rank's batch, padding included. A dict names the
            fields to count. If several budgets are given, every batch keeps within all of them.
        max_seconds: The same kind of budget, in seconds of audio.
        max_tokens: The same kind of budget, in tokens. A dict names the fields to count, as in
            `{"codes": 8192}`.
        max_sent_len: With `batch_size`, make batches of longer sentences smaller, as icefall does.
        pack: Fill each of the `batch_size` rows with whole examples, up to the row's share of the
            budget.
        seed: The seed of the order and of every random draw, together with the epoch. It must be
            the same on every rank.
        shuffle: If false, every epoch is in the store's order.
        shortest_first: The number of initial epochs that run from the shortest utterance to the
            longest (SortaGrad). By default it is the recipe's `batch.shortest_first`, or 0 without
            shuffling.
        shuffle_window: A store with more utterances than this is shuffled in windows of this size.
        drop_last: Drop the last step if it is not full. Without a budget, also drop short batches.
        balance: A column or a label, such as "speaker", whose values get equal shares of an epoch.
        rank: This process's rank. By default, that of `torch.distributed` or JAX, if one is
            running.
        world_size: The number of ranks. Its default is found in the same way.
        fields: The features and columns to load. By default, all the features.
        augment: False switches the recipe's augmentation off, for validation. A dict changes its
            settings, as in `{"speed": [0.9, 1.0, 1.1]}`.
        crop: False gives whole clips even if the recipe sets `batch.crop_frames`. A number sets the
            length of the crop, in frames.
        short_clips: How to treat a clip that is shorter than the crop: "pad", "loop" or "reject".
            By default it is the recipe's `batch.short_clips`.
        prompt: A column, such as "speaker". Each row then comes with another utterance that has the
            same value, as `prompt_id` and `prompt_<field>`.
        windows: Join neighbouring rows of a recording into Whisper's windows of up to 30 s. A dict
            sets the probabilities of `timestamps` and `previous_text`, and the share of
            `no_speech`.
        pad_to_multiple: Round padded lengths up to a multiple of this number. A dict gives a number
            for each field. Fields that count the same frames, tokens or samples are padded alike.
        shapes: Use at most this many batch shapes, so that XLA or `torch.compile` recompiles less.
        format: Arrange batches as the models of "transformers", "lhotse" (icefall) or "nemo" take
            them.
        framework: The library whose arrays a batch has: "numpy", "torch", "tensorflow" or "jax".
        pin_memory: Put PyTorch's tensors in page-locked memory.
        device: Move PyTorch's or JAX's arrays to this device.
        prefetch: The number of batches to make ahead, on threads. Batches so small that several
            take 2 ms count as one. With 0, a local store uses no threads.
        threads: The number of threads that make batches.

    Examples:
        >>> loader = voxmill.Loader(voxmill.open("demo.store"), batch_size=4)
        >>> for batch in loader:
        ...     mel, lengths = batch["mel"], batch["mel_lengths"]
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
        """The number of the epoch that is under way or, between loops, of the next one."""
        return self._sampler.epoch

    @property
    def steps_left(self) -> int:
        """The number of steps in the next loop. After resuming, it is less than `len(loader)`."""
        return self._sampler.steps_left

    @property
    def batch_sampler(self) -> BatchSampler:
        """A sampler of each batch's row numbers, which shares this loader's epoch and state."""
        if isinstance(self._collator, PackCollator):
            raise UsageError(
                "A list of rows cannot say how they are packed. Use as_torch_loader()."
            )
        return BatchSampler(self._sampler)

    def set_epoch(self, epoch: int) -> None:
        """Choose the epoch of the next loop.

        Args:
            epoch: The epoch's number, from 0. If a state was just loaded for this same epoch, the
                loop still resumes from that state.
        """
        self._sampler.set_epoch(epoch)

    def state_dict(self, steps: int | None = None) -> dict[str, Any]:
        """Return the position after the batches that have been used, to save in a checkpoint.

        The state is small, can be saved as JSON, and is the same on every rank. It allows for the
        batches that PyTorch's `DataLoader` and Accelerate have prefetched.

        Args:
            steps: The number of batches of the latest loop that have been used. It is needed only
                behind another prefetcher, such as `tf.data`.
        """
        return self._sampler.state(steps)

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        """Make the next loop yield the batches that a saved loop had left.

        The number of ranks may have changed. A state from another store, view or settings is
        refused, with a message that says what differs.

        Args:
            state: The result of `state_dict`.
        """
        trainers.load_state(self._sampler, state)

    def as_tf_dataset(self) -> Any:
        """Return the batches as a `tf.data.Dataset`. Each pass over it is one epoch.

        Load any state first. A dataset that starts in mid-epoch has an unknown cardinality, since
        its first pass is shorter than the rest.
        """
        if not self.steps_left:  # an empty first pass would end a `repeat()`
            self.set_epoch(self.epoch + 1)
        batches = partial(self._batches, "numpy", False, None)
        return frameworks.make_tf_dataset(batches, self._sampler, self._collator, self._format)

    def as_torch_loader(self, num_workers: int = 0, **options: Any) -> Any:
        """Return the batches as a `DataLoader`, which Accelerate and Lightning take as it is.

        The `DataLoader` shares this loader's epoch and state.

        Args:
            num_workers: The number of worker processes.
            **options: Other arguments of `torch.utils.data.DataLoader`.
        """
        options = {"pin_memory": self._conversion[1], "num_workers": num_workers, **options}
        return frameworks.make_torch_loader(self._sampler, self._collator, self._format, **options)

    def as_torch_parts(self) -> dict[str, Any]:
        """Return the `dataset`, `batch_sampler` and `collate_fn`, for `DataLoader(**parts)`."""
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

    early = prefetch and max(prefetch, threads)
    if not collator.fetched_fields:
        yield from run_in_groups(make, ((b, None) for b in planned), threads=threads, ahead=early)
        return
    with closing(ReadAhead(collator.expect)) as ahead:
        tasks = ((coming[0][1], ahead.take(coming)) for coming in with_coming(planned))
        yield from run_in_order(make, tasks, threads=threads, ahead=early)
