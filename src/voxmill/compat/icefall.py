"""icefall's language-model loader, with its batches and order. It needs PyTorch, and not k2."""

import logging
import os
from collections.abc import Sequence
from numbers import Integral
from pathlib import Path
from typing import Any

import numpy as np

from voxmill._base.arrays import Array
from voxmill._base.errors import DataError, UsageError, require
from voxmill._exchange.icefall import Archive, batch_bounds, integers, read_archive
from voxmill._storage.paths import PathLike, as_path
from voxmill.compat import _core
from voxmill.compat._core import Ragged, Store, position_in

__all__ = ["LmDataset", "LmDatasetCollate", "RaggedTensor", "get_dataloader", "load_archive"]

torch = require("torch", "torch")
_Dataset: Any = torch.utils.data.Dataset
_log = logging.getLogger("voxmill")


class RaggedTensor:
    """Rows of integers, with the attributes of k2's class that users of the loader read."""

    num_axes = 2

    def __init__(self, rows: Sequence[Sequence[int]] | Any) -> None:
        self._rows = _as_ragged(rows, "rows")

    @property
    def dim0(self) -> int:
        return self._rows.rows

    @property
    def values(self) -> Any:
        return torch.tensor(self._rows.values)

    @property
    def shape(self) -> "RaggedTensor":
        return self

    def row_splits(self, axis: int = 1) -> Any:
        return torch.tensor(self._rows.bounds, dtype=torch.int32)

    def numel(self) -> int:
        return len(self._rows.values)

    def tolist(self) -> list[list[int]]:
        return [row.tolist() for row in np.split(self._rows.values, self._rows.bounds[1:])[:-1]]

    def __len__(self) -> int:
        return self.dim0

    def __getitem__(self, index: int) -> Any:
        row = position_in(self.dim0, index)
        return torch.tensor(self._rows.between(row, row + 1).values)

    def __repr__(self) -> str:
        return f"<RaggedTensor of {self.dim0:,} rows and {self.numel():,} values>"


def _as_ragged(rows: Any, name: str) -> Ragged:
    """Take our ragged tensor, k2's, or a list of lists."""
    if isinstance(rows, Ragged):
        return rows
    if isinstance(rows, RaggedTensor):
        return rows._rows
    try:
        if isinstance(rows, Sequence):
            return Ragged.of(rows)
        bounds = _as_vector(rows.shape.row_splits(1), name).astype(np.int64)
        ragged = Ragged(bounds, _as_vector(rows.values, name))
        ragged.check(name)
    except (AttributeError, TypeError, ValueError, DataError) as error:
        raise UsageError(f"{name} is not a ragged tensor or a list of lists: {error}.") from None
    return ragged


def _as_vector(values: Any, name: str) -> Array:
    return integers(np.asarray(values.cpu() if torch.is_tensor(values) else values), name)


def load_archive(filename: PathLike) -> dict[str, Any]:
    """Return what `torch.load` would: `words`, `sentences` and `sentence_lengths`."""
    words, sentences, lengths = read_archive(Path(filename))
    ragged = {"words": RaggedTensor(words), "sentences": RaggedTensor(sentences)}
    return ragged | {"sentence_lengths": torch.tensor(lengths)}


class _BatchIndexes(Sequence[list[int]]):
    """The list of each batch's sentence numbers, which holds only where each batch starts."""

    def __init__(self, bounds: Array) -> None:
        self.bounds = bounds

    def __len__(self) -> int:
        return len(self.bounds) - 1

    def __getitem__(self, index: Any) -> Any:
        if isinstance(index, slice):
            return [self[at] for at in range(len(self))[index]]
        return list(range(*self.span(index)))

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Sequence) and list(self) == list(other)

    def span(self, index: int) -> tuple[int, int]:
        at = position_in(len(self), index)
        return int(self.bounds[at]), int(self.bounds[at + 1])


class LmDataset(_Dataset):  # type: ignore[misc]
    """Runs of consecutive sentences, which should go from the longest to the shortest.

    Item i is batch i, as a ragged tensor of tokens. `batch_indexes` has each batch's sentences.
    """

    def __init__(
        self, sentences: Any, words: Any, sentence_lengths: Any, max_sent_len: int, batch_size: int
    ) -> None:
        ragged = _as_ragged(words, "words"), _as_ragged(sentences, "sentences")
        try:
            lengths = _as_vector(sentence_lengths, "sentence_lengths")
            self._archive = Archive(*ragged, lengths).check()
        except DataError as error:
            raise DataError(f"LmDataset cannot use its arguments: {error}.") from None
        self.words, self.sentences = map(RaggedTensor, ragged)
        self.batch_indexes = _cut_batches(self._archive.lengths, max_sent_len, batch_size)

    def __len__(self) -> int:
        return len(self.batch_indexes)

    def __getitem__(self, index: int) -> RaggedTensor:
        return RaggedTensor(self._tokens(*self.batch_indexes.span(index)))

    def _tokens(self, first: int, last: int) -> Ragged:
        return self._archive.tokens(first, last)


class _StoreDataset(LmDataset):
    """A store's sentences, in the order that icefall would have sorted them into."""

    def __init__(self, store: Store, max_sent_len: int, batch_size: int) -> None:
        if "tokens" not in store.recipe.fields or not len(store):
            raise UsageError(f"{store} has no tokens. Prepare text with the recipe lm.")
        self._store = _core.StoreReader(store)
        lengths = self._store.numbers("tokens_length")
        self._order = _core.icefall_order(lengths).astype(np.uint32)
        self.batch_indexes = _cut_batches(lengths[self._order], max_sent_len, batch_size)

    def _tokens(self, first: int, last: int) -> Ragged:
        return self._store.tokens(self._order[first:last])


def _cut_batches(lengths: Array, max_sent_len: int, batch_size: int) -> _BatchIndexes:
    for name, value, least in (("batch_size", batch_size, 1), ("max_sent_len", max_sent_len, 2)):
        if not isinstance(value, Integral) or value < least:
            raise UsageError(f"{name} is {value!r}, but must be a whole number, {least} or more.")
    if (rises := lengths[:-1] < lengths[1:]).any():
        _log.warning(
            f"The sentences are not sorted from the longest down: sentence {rises.argmax() + 1:,} "
            "is longer than the one before, so batches may be too large. Use sorted_lm_data.pt."
        )
    return _BatchIndexes(batch_bounds(lengths, max_sent_len, batch_size))


class LmDatasetCollate:
    """The collate function: one item gives x and y, of (sentences, longest + 1), and lengths."""

    def __init__(self, sos_id: int, eos_id: int, blank_id: int) -> None:
        self.sos_id, self.eos_id, self.blank_id = sos_id, eos_id, blank_id

    def __call__(self, batch: Sequence[Any]) -> tuple[Any, Any, Any]:
        if len(batch) != 1:
            raise UsageError("An item is a whole batch already. Give the DataLoader batch_size=1.")
        rows = _as_ragged(batch[0], "the item")
        x, y = _core.lm_batch(rows, start=self.sos_id, end=self.eos_id, blank=self.blank_id)
        lengths = (rows.lengths + 1).astype(np.int32)
        return torch.from_numpy(x), torch.from_numpy(y), torch.from_numpy(lengths)


def get_dataloader(filename: Store | PathLike, is_distributed: bool, params: Any) -> Any:
    """Return a `DataLoader` of `(x, y, lengths)`, from a sorted archive, a store or a view.

    `params` has `max_sent_len`, `batch_size`, `sos_id`, `eos_id` and `blank_id`. As in icefall, a
    distributed loader repeats its order until `loader.sampler.set_epoch` is called.
    """
    if not isinstance(filename, Store | str | os.PathLike):
        raise UsageError(
            f"get_dataloader takes one archive, store or view, not a {type(filename).__name__}: "
            "its batches never change. For a mix, use voxmill.Loader, which has max_sent_len too."
        )
    sizes = params.max_sent_len, params.batch_size
    dataset: LmDataset
    if isinstance(filename, Store):
        dataset = _StoreDataset(filename, *sizes)
    elif (store := _core.open_if_store(as_path(filename))) is not None:
        dataset = _StoreDataset(store, *sizes)
    else:
        words, sentences, lengths = read_archive(Path(filename))
        dataset = LmDataset(sentences, words, lengths, *sizes)
    sampler = _distributed_sampler(dataset) if is_distributed else None
    collate = LmDatasetCollate(params.sos_id, params.eos_id, params.blank_id)
    return torch.utils.data.DataLoader(dataset, 1, not is_distributed, sampler, collate_fn=collate)


def _distributed_sampler(dataset: LmDataset) -> Any:
    if not (torch.distributed.is_available() and torch.distributed.is_initialized()):
        raise UsageError("is_distributed needs a process group. Call init_process_group first.")
    batches, ranks = len(dataset), torch.distributed.get_world_size()
    if batches < ranks:
        raise UsageError(
            f"{ranks} ranks cannot share {batches} batches, so none would get any. Lower "
            "batch_size, or use voxmill.Loader, which cuts batches to fit."
        )
    if batches % ranks:
        _log.warning(
            f"Each epoch drops {batches % ranks} of {batches:,} batches, so that {ranks} ranks get "
            "as many. For evaluation, use voxmill.Loader, which drops nothing."
        )
    return torch.utils.data.DistributedSampler(dataset, shuffle=True, drop_last=True)
