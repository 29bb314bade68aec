"""The two iterators. Their order is the example's, from the same global generators."""

import bisect
import logging
import random
from collections import Counter
from collections.abc import Iterator, Sequence
from typing import Any, Self

import numpy as np

from voxmill._base.errors import DataError, UsageError, plural, printable, require
from voxmill._exchange.deepspeech import Utterance
from voxmill.compat._core import describe_misfit
from voxmill.compat.mxnet_speech import _generator
from voxmill.compat.mxnet_speech._generator import DataGenerator, Shapes, SimpleBatch, padded_labels
from voxmill.compat.mxnet_speech._inputs import labels_of

mx = require("mxnet", "mxnet")
_DataIter: Any = mx.io.DataIter
_MOST_LISTED = 20
_log = logging.getLogger("voxmill")


class _Iterator(_DataIter):  # type: ignore[misc]
    """What both iterators share: checking a partition, and making a batch of its utterances."""

    is_first_epoch = False  # training loops set and read it

    def __init__(self, batch_size: int, num_label: int, bins: int, seed: int | None) -> None:
        super().__init__()
        self.batch_size, self.num_label, self._bins = batch_size, num_label, bins
        self.provide_label = [("label", (batch_size, num_label))]
        self.label: Any = None
        self.ctc_misfits: list[str] = []
        self._python = random if seed is None else random.Random(seed)
        self._numpy = np.random if seed is None else np.random.RandomState(seed)
        self._prepared: set[str] = set()

    def _set_up(
        self, partition: str, sort: bool, most: int | None, subsampling: int, field: int
    ) -> list[tuple[Utterance, int]]:
        """Return the utterances in order, each with its frames, or with 0 if those are unknown.

        Raises DataError naming all that would stop an epoch, as by having over `most` frames.
        """
        if min(self.batch_size, subsampling, field) < 1:
            raise UsageError("batch_size, subsampling and field must each be 1 or more.")
        self.init_state_arrays = [mx.nd.zeros(shape) for _, shape in self.init_states]
        utterances = _generator.utterances_of(self.datagen, partition)
        if sort:
            utterances.sort()
        if not _is_ours(self.datagen):
            return [(utterance, 0) for utterance in utterances]
        bins = self.datagen.feats_mean.size
        if bins != self._bins:
            raise UsageError(f"width * height is {self._bins}, but there are {bins} bins.")
        counts = self.datagen._frame_counts(utterances)
        faults = []
        misfits = {}
        for (_, path, text), frames in zip(utterances, counts, strict=True):
            place = self.datagen._place(partition, path, text)
            if isinstance(frames, DataError):
                faults.append(f"{place}{frames}")
                continue
            try:
                labels = labels_of(text, self.is_bi_graphemes)
                if most and frames > most:
                    raise DataError(f"It has {frames:,} frames, and seq_length is {most:,}.")
                if len(labels) > self.num_label:
                    raise DataError(
                        f"It has {len(labels):,} labels, and num_label is {self.num_label:,}."
                    )
            except DataError as error:
                faults.append(f"{place}{path}: {error}")
                continue
            if misfit := describe_misfit(labels, frames, subsampling, field):
                misfits[path] = f"{place}{path}: {misfit}."
        if faults:
            raise DataError(_listing(f"{plural(len(faults), 'utterance')} cannot be used:", faults))
        if misfits:
            heading = f"CTC cannot learn from {plural(len(misfits), 'utterance')}:"
            _log.warning(_listing(heading, list(misfits.values())))
        self.ctc_misfits = list(misfits)
        return list(zip(utterances, counts, strict=True))

    def _shapes(self, frames: int) -> Shapes:
        return [("data", (self.batch_size, frames, self._bins)), *self.init_states]

    def _load(self, utterances: Sequence[Utterance], frames: int) -> tuple[list[Any], Any, Any]:
        """Return the inputs, the labels, and the lengths of both."""
        _, paths, texts = map(list, zip(*utterances, strict=True))
        save = self.save_feature_as_csvfile
        if _is_ours(self.datagen):
            x, input_lengths = self.datagen._float32_inputs(paths, frames, save)
            y, label_lengths = padded_labels(paths, texts, self.is_bi_graphemes, self.num_label)
            made = {"x": x, "y": y, "input_lengths": input_lengths, "label_lengths": label_lengths}
        else:
            made = self.datagen.prepare_minibatch(
                paths,
                texts,
                overwrite=not self._prepared.issuperset(paths),  # its cache may be stale, once
                is_bi_graphemes=self.is_bi_graphemes,
                seq_length=frames,
                save_feature_as_csvfile=save,
            )
            self._prepared.update(paths)
        self.label = [mx.nd.array(made["y"])]
        lengths = {key: made.get(key) for key in ("input_lengths", "label_lengths")}
        return [mx.nd.array(made["x"]), *self.init_state_arrays], self.label, lengths

    def __next__(self) -> Any:
        return self.next()


def _listing(heading: str, lines: list[str]) -> str:
    shown = [heading, *map(printable, lines[:_MOST_LISTED])]
    if len(lines) > _MOST_LISTED:
        shown.append(f"and {len(lines) - _MOST_LISTED:,} more")
    return "\n  ".join(shown)


def _is_ours(datagen: Any) -> bool:
    """Say whether batches are made as `DataGenerator` makes them, and not by a user's code."""
    return all(
        getattr(getattr(datagen, name, None), "__func__", None) is getattr(DataGenerator, name)
        for name in ("prepare_minibatch", "featurize", "normalize")
    )


class STTIter(_Iterator):
    """An iterator of batches of one shape, from a list that is shuffled whenever it runs out.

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
        super().__init__(batch_size, num_label, width * height, seed)
        self.count, self.datagen, self.init_states = count, datagen, list(init_states)
        self.is_bi_graphemes = is_bi_graphemes
        self.save_feature_as_csvfile = save_feature_as_csvfile
        listed = self._set_up(partition, sort_by_duration, seq_length, subsampling, field)
        self._list = [utterance for utterance, _ in listed]
        self._cursor = 0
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
    """An iterator of batches padded to their bucket's size, with the keywords of `STTIter`."""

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
        super().__init__(batch_size, num_label, width * height, seed)
        self.count, self.datagen, self.init_states = count, datagen, list(init_states)
        self.is_bi_graphemes = is_bi_graphemes
        self.save_feature_as_csvfile = save_feature_as_csvfile
        listed = self._set_up(partition, sort_by_duration, None, subsampling, field)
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
        too_long = len(self.data.pop())
        tails = sum(len(rows) % batch_size for rows in self.data)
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
        self.curr_idx = 0
        self.default_bucket_key = self.buckets[-1]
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
        size = self.buckets[bucket]
        utterances = self.data[bucket][first : first + self.batch_size]
        data, label, lengths = self._load(utterances, size)
        shapes = {"provide_data": self._shapes(size), "provide_label": self.provide_label}
        batch = mx.io.DataBatch(data, label, pad=0, bucket_key=size, **shapes)
        vars(batch).update(lengths)
        return batch
