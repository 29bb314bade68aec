"""The two iterators. Their order is the example's, from the same global generators."""

import bisect
import logging
import random
from collections import Counter
from collections.abc import Iterator, Sequence
from typing import Any, Self

import numpy as np

from voxmill._base.errors import DataError, UsageError, plural
from voxmill._base.extras import require
from voxmill.compat.mxnet_speech._batch import Shapes, SimpleBatch
from voxmill.compat.mxnet_speech._checks import check_partition
from voxmill.compat.mxnet_speech._generator import DataGenerator, Utterance, utterances_of

mx = require("mxnet", "mxnet")
_DataIter: Any = mx.io.DataIter
_log = logging.getLogger("voxmill")


class _Iterator(_DataIter):  # type: ignore[misc]
    is_first_epoch = False  # training loops set and read it

    def _set_up(
        self,
        datagen: Any,
        batch_size: int,
        init_states: Shapes,
        sizes: tuple[int | None, int, int],  # frames unless bucketed, labels, and bins
        partition: str,
        sort_by_duration: bool,
        seed: int | None,
        **model: int,
    ) -> list[tuple[Utterance, int]]:
        """Return the utterances in order, each with its frames, or with 0 if those are unknown."""
        if batch_size < 1 or min(model.values()) < 1:
            raise UsageError("batch_size, subsampling and field must each be 1 or more.")
        self.datagen, self.batch_size, self.init_states = datagen, batch_size, list(init_states)
        frames, self.num_label, self._bins = sizes
        self.init_state_arrays = [mx.nd.zeros(shape) for _, shape in self.init_states]
        self.provide_label = [("label", (batch_size, self.num_label))]
        self.label: Any = None
        self._python = random if seed is None else random.Random(seed)
        self._numpy = np.random if seed is None else np.random.RandomState(seed)
        self._prepared: set[str] = set()
        utterances = utterances_of(datagen, partition)
        if not utterances:
            raise DataError(
                f"The partition {partition} has no utterances. Load a manifest that has."
            )
        utterances = sorted(utterances) if sort_by_duration else utterances
        counts, self.ctc_misfits = [0] * len(utterances), list[str]()
        if _is_ours(datagen):
            if datagen.feats_mean.size != self._bins:
                raise UsageError(
                    f"width * height is {self._bins}, but there are {datagen.feats_mean.size} bins."
                )
            counts, self.ctc_misfits = check_partition(
                datagen,
                utterances,
                partition=partition,
                is_bi_graphemes=self.is_bi_graphemes,
                most_frames=frames,
                most_labels=self.num_label,
                **model,
            )
        return list(zip(utterances, counts, strict=True))

    def _shapes(self, frames: int) -> Shapes:
        return [("data", (self.batch_size, frames, self._bins)), *self.init_states]

    def _load(self, utterances: Sequence[Utterance], frames: int) -> tuple[list[Any], Any, Any]:
        """Return the inputs, the labels, and the lengths of both."""
        _, paths, texts = map(list, zip(*utterances, strict=True))
        pairs, save = self.is_bi_graphemes, self.save_feature_as_csvfile
        if _is_ours(self.datagen):
            made = self.datagen._quick_minibatch(paths, texts, pairs, save, frames, self.num_label)
        else:
            made = self.datagen.prepare_minibatch(
                paths,
                texts,
                overwrite=not self._prepared.issuperset(paths),  # its cache may be stale, once
                is_bi_graphemes=pairs,
                seq_length=frames,
                save_feature_as_csvfile=save,
            )
            self._prepared.update(paths)
        self.label = [mx.nd.array(made["y"])]
        lengths = {key: made.get(key) for key in ("input_lengths", "label_lengths")}
        return [mx.nd.array(made["x"]), *self.init_state_arrays], self.label, lengths

    def __next__(self) -> Any:
        return self.next()


def _is_ours(datagen: Any) -> bool:
    """Say whether batches are made as `DataGenerator` makes them, and not by a user's code."""
    return all(
        getattr(getattr(datagen, name, None), "__func__", None) is getattr(DataGenerator, name)
        for name in ("prepare_minibatch", "featurize", "normalize")
    )


class STTIter(_Iterator):
    """Batches of one shape, from a list that is shuffled whenever it runs out.

    Beyond the example's arguments, a `seed` decides the order in place of the global generators.
    `subsampling` and `field` are the model's stride and receptive field, in frames: the utterances
    whose labels cannot then fit under CTC are logged, and listed in `ctc_misfits`.
    """

    def __init__(
        self,
        count: int,
        datagen: Any,
        batch_size: int,
        num_label: int,
        init_states: Shapes,
        seq_length: int,
        width: int,
        height: int,
        sort_by_duration: bool = True,
        is_bi_graphemes: bool = False,
        partition: str = "train",
        save_feature_as_csvfile: bool = False,
        *,
        seed: int | None = None,
        subsampling: int = 1,
        field: int = 1,
    ) -> None:
        super().__init__()
        self.count, self.is_bi_graphemes = count, is_bi_graphemes
        self.save_feature_as_csvfile = save_feature_as_csvfile
        sizes, model = (
            (seq_length, num_label, width * height),
            {"subsampling": subsampling, "field": field},
        )
        listed = self._set_up(
            datagen, batch_size, init_states, sizes, partition, sort_by_duration, seed, **model
        )
        self._list, self._cursor = [utterance for utterance, _ in listed], 0
        self.seq_length = seq_length
        self.provide_data = self._shapes(seq_length)
        if not sort_by_duration:
            self._python.shuffle(self._list)
        if count < batch_size:
            raise UsageError(
                f"{plural(count, 'utterance')} cannot fill a batch of {batch_size}. Lower it."
            )
        if tail := count % batch_size:
            _log.warning(
                f"An epoch of {partition} has {count - tail:,} of {plural(count, 'utterance')}, so "
                "it is not one pass over them. For evaluation, use a batch_size that divides that."
            )
        self.reset()

    def reset(self) -> None:
        """Start an epoch. The place in the list stays."""
        self._left = self.count // self.batch_size

    def __iter__(self) -> Self:
        self.reset()
        return self

    def next(self) -> SimpleBatch:
        if not self._left:
            raise StopIteration
        self._left -= 1
        data, label, lengths = self._load(list(self._take()), self.seq_length)
        batch = SimpleBatch([name for name, _ in self.provide_data], data, ["label"], label)
        vars(batch).update(lengths)
        return batch

    def _take(self) -> Iterator[Utterance]:
        for _ in range(self.batch_size):
            if self._cursor == len(self._list):
                self._python.shuffle(self._list)
                self._cursor = 0
            yield self._list[self._cursor]
            self._cursor += 1


class BucketSTTIter(_Iterator):
    """Batches that are padded to their bucket's size. The keywords are those of `STTIter`."""

    def __init__(
        self,
        count: int,
        datagen: Any,
        batch_size: int,
        num_label: int,
        init_states: Shapes,
        seq_length: int,
        width: int,
        height: int,
        sort_by_duration: bool = True,
        is_bi_graphemes: bool = False,
        partition: str = "train",
        buckets: Sequence[int] = [],
        save_feature_as_csvfile: bool = False,
        *,
        seed: int | None = None,
        subsampling: int = 1,
        field: int = 1,
    ) -> None:
        super().__init__()
        self.count, self.is_bi_graphemes = count, is_bi_graphemes
        self.save_feature_as_csvfile = save_feature_as_csvfile
        sizes, model = (
            (None, num_label, width * height),
            {"subsampling": subsampling, "field": field},
        )
        listed = self._set_up(
            datagen, batch_size, init_states, sizes, partition, sort_by_duration, seed, **model
        )
        lengths = [max(int(100 * seconds), frames) for (seconds, _, _), frames in listed]
        shared = [length for length, rows in Counter(lengths).items() if rows >= batch_size]
        self.buckets = sorted(buckets if len(buckets) else shared)
        if not self.buckets:
            raise UsageError(
                f"No {batch_size} utterances have one length, so no bucket can be chosen. Give "
                f"buckets, up to {max(lengths)}."
            )
        self.data: list[list[Utterance]] = [[] for _ in range(len(self.buckets) + 1)]
        for (utterance, _), length in zip(listed, lengths, strict=True):
            self.data[bisect.bisect_left(self.buckets, length)].append(utterance)
        too_long, tails = len(self.data.pop()), sum(len(rows) % batch_size for rows in self.data)
        if too_long or tails:
            _log.warning(
                f"Of {plural(len(listed), 'utterance')} in {partition}, each epoch discards "
                f"{too_long:,} as longer than the largest bucket, and drops {tails:,} that do not "
                "fill a bucket's last batch."
            )
        self.idx = [
            (bucket, first)
            for bucket, rows in enumerate(self.data)
            for first in range(0, len(rows) - batch_size + 1, batch_size)
        ]
        if not self.idx:
            raise UsageError(
                f"No bucket has {batch_size} utterances. Lower batch_size, or change the buckets."
            )
        self.curr_idx, self.default_bucket_key = 0, self.buckets[-1]
        self.provide_data = self._shapes(self.default_bucket_key)

    def reset(self) -> None:
        """Start an epoch, with the batches and each bucket's utterances shuffled."""
        self.curr_idx = 0
        self._python.shuffle(self.idx)
        for rows in self.data:
            self._numpy.shuffle(rows)

    def __iter__(self) -> Self:
        return self

    def next(self) -> Any:
        if self.curr_idx == len(self.idx):
            raise StopIteration
        bucket, first = self.idx[self.curr_idx]
        self.curr_idx += 1
        size, utterances = self.buckets[bucket], self.data[bucket][first : first + self.batch_size]
        data, label, lengths = self._load(utterances, size)
        shapes = {"provide_data": self._shapes(size), "provide_label": self.provide_label}
        batch = mx.io.DataBatch(data, label, pad=0, bucket_key=size, **shapes)
        vars(batch).update(lengths)
        return batch
