"""What the Trainer gets in the place of its DataLoaders."""

from collections.abc import Callable, Generator, Iterator
from contextlib import closing
from typing import Any, NamedTuple

import numpy as np

from voxmill.compat._core import Batch, Feed, converter
from voxmill.compat.transformers._model import ModelInputs


class Batches:
    """One rank's batches, as the model's arguments."""

    def __init__(self, feed: Feed, inputs: ModelInputs, *, pin_memory: bool) -> None:
        self.feed, self.inputs, self.dataset = feed, inputs, feed.dataset
        self._to_tensors = converter("torch", pin_memory, None)[0]

    def __len__(self) -> int:
        return len(self.feed.sampler)

    def __iter__(self) -> Iterator[Batch]:
        return self._loop(self._arguments)

    def _arguments(self, batch: Batch) -> Batch:
        return self._to_tensors(self.inputs(batch))

    def _loop(self, finish: Callable[[Batch], Any]) -> Generator[Any, None, None]:
        self.feed.sampler.set_epoch(0)
        return self.feed.loop(finish)


class TrainingBatches(Batches):
    """The batches of one epoch after another. `position` is the state after those handed out."""

    def __init__(self, feed: Feed, inputs: ModelInputs, *, pin_memory: bool) -> None:
        super().__init__(feed, inputs, pin_memory=pin_memory)
        self.position = feed.sampler.state(None)

    def set_epoch(self, epoch: int) -> None:
        self.feed.sampler.set_epoch(epoch)
        self.position = self.feed.sampler.state(None)

    def _loop(self, finish: Callable[[Batch], Any]) -> Generator[Any, None, None]:
        with closing(self.feed.loop(finish)) as batches:
            for batch in batches:
                self.position = self.feed.sampler.state(None)
                yield batch


class Part(NamedTuple):
    """Those of a batch's rows that one call of the model takes."""

    arguments: Batch
    generation: dict[str, Any]  # the arguments of `generate` that are the rows' own
    fields: Batch  # their ids, numbers and columns
    is_counted: bool  # if not, it only keeps this rank in step


class EvaluationBatches(Batches):
    """Batches that have each utterance once, on one rank or another."""

    def parts(self, *, generating: bool) -> Iterator[list[Part]]:
        """Yield each step's rows, less any repeats. `generate` takes one task at a time."""

        def cut(batch: Batch) -> list[Part]:
            counted = np.flatnonzero(~batch["repeated"])
            rows = counted if len(counted) else np.arange(1)
            prompts = self.inputs.prompts(batch) if generating else None
            groups: dict[tuple[bool, str | None], list[int]] = {}
            for row in rows.tolist():
                language, task = prompts[row] if prompts else (None, None)
                groups.setdefault((language is not None, task), []).append(row)
            parts = []
            for (has_language, task), members in groups.items():
                own = _rows_of(batch, members)
                generation: dict[str, Any] = {"task": task} if task else {}
                if prompts and has_language:
                    generation["language"] = [prompts[row][0] for row in members]
                fields = {key: own[key] for key in ("id", "index", *self.feed.columns)}
                parts.append(Part(self._arguments(own), generation, fields, len(counted) > 0))
            return parts

        return self._loop(cut)


def _rows_of(batch: Batch, rows: list[int]) -> Batch:
    if len(rows) == len(batch["id"]):
        return batch
    return {
        key: [values[row] for row in rows] if isinstance(values, list) else values[rows]
        for key, values in batch.items()
    }
