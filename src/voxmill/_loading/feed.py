"""A Loader's batches for a trainer that decides the ranks, and keeps the position, by itself."""

from collections.abc import Callable, Generator, Sequence
from dataclasses import replace
from functools import partial
from typing import Any, get_args

import numpy as np

from voxmill._base.errors import UsageError
from voxmill._features.labels import labels_of
from voxmill._features.tokens import tokens_of
from voxmill._loading.dataset import Dataset
from voxmill._loading.formats import Format, TransformersFormat
from voxmill._loading.loader import Loader, prefetched
from voxmill._loading.options import Batch
from voxmill._loading.plan import RankBatch
from voxmill._loading.sampler import Ranks
from voxmill._loading.whisper import is_whisper
from voxmill._recipes.recipe import Recipe
from voxmill._recipes.schema import Settings
from voxmill._text.language_codes import UNDETERMINED
from voxmill._text.tasks import Task
from voxmill._text.whisper import name_of


class Feed:
    """The batches of a Loader, or of its `as_torch_loader()`, at a position of their own.

    Nothing that is done with it moves the Loader. `arguments` are those that its state has.
    """

    def __init__(self, source: Any, ranks: Ranks) -> None:
        from voxmill._loading.torch_loader import Batches

        if isinstance(source, Loader):
            parts = Batches(source._sampler, source._collator, source._format)
            self.threads, self.prefetch = source._threads, source._prefetch
        else:
            parts, self.threads, self.prefetch = source.dataset, max(1, source.num_workers), 2
        if parts.sampler.ranks not in (None, ranks):
            raise UsageError(
                f"The Loader was given rank and world_size {parts.sampler.ranks}, but the trainer "
                f"has {ranks}. Leave both out: the trainer sets them."
            )
        if parts.sampler.is_midway:
            raise UsageError(
                "The Loader has had a state loaded, but the trainer keeps the position in its "
                "checkpoints. Give it a new Loader, and resume with resume_from_checkpoint."
            )
        self.sampler = replace(parts.sampler, ranks=ranks)
        self.arguments = self.sampler.settings
        self.format: Format | None = parts.format
        self._collator, self.dataset = parts.collator, parts.collator.examples.dataset

    @staticmethod
    def takes(source: Any) -> bool:
        from voxmill._loading.torch_loader import TorchLoader

        return isinstance(source, Loader | TorchLoader)

    @property
    def recipe(self) -> Recipe:
        return self.dataset.recipe

    @property
    def settings(self) -> Settings:
        return self.dataset.settings

    def keys(self) -> list[str]:
        """Name what a batch has, before any format."""
        return list(self._collator.load(RankBatch(np.zeros(1, np.int64), repeated=False, epoch=0)))

    @property
    def columns(self) -> list[str]:
        """Name the columns that the Loader's `fields` asks for."""
        return list(self._collator.examples.columns.names)

    def transformers_format(self) -> TransformersFormat:
        """Return the Loader's format, or the one that its fields would have."""
        if isinstance(self.format, TransformersFormat):
            return self.format
        for name in ("pack", "prompt"):
            if self.arguments.get(name):
                raise UsageError(f"Transformers' speech models have no use for {name}. Unset it.")
        return TransformersFormat(self.dataset, [*self._collator.examples.fields, *self.columns])

    def require_each_once(self) -> None:
        """Raise UsageError unless an epoch has every utterance once, as it was recorded."""
        plan = self.sampler.plan
        epoch = plan.epoch(0)
        rows = epoch.rows if epoch.packs is None else epoch.packs.rows
        if plan.ordering.drop_last:
            problem = "drop_last would leave utterances out. Unset it"
        elif self._collator.examples.augmentation.is_on:
            problem = "the audio would be augmented. Give it augment=False"
        elif not np.array_equal(np.sort(rows), np.arange(len(self.dataset))):
            problem = (
                "some utterances would be repeated or left out. Give it no balance, and mix its "
                "stores with no weights or size"
            )
        else:
            return
        raise UsageError(f"This Loader cannot be evaluated on: {problem}.")

    def names(self, field: str) -> Sequence[str]:
        """Return the classes or symbols that a field's ids stand for."""
        if label := labels_of(self.settings).get(field):
            return list(label.ids)
        return self.recipe.symbols if field in tokens_of(self.settings) else ()

    def require_ids_of(self, training: "Feed", field: str) -> None:
        """Raise UsageError if a field's ids mean other symbols or classes than in training."""
        pairs = zip(self.names(field), training.names(field), strict=False)
        for number, (name, other) in enumerate(pairs):
            if name != other:
                raise UsageError(
                    f"The id {number} of {field} is {other!r} in training and {name!r} in "
                    "evaluation. Prepare the latter's store with the training store's recipe, or "
                    "mix views of the same stores in the same order."
                )

    def whisper_prompts(
        self, batch: Batch, labels: str | None, languages: tuple[str, ...]
    ) -> list[tuple[str | None, str | None]]:
        """Return each row's language and task: as its tokens have them, or else its columns."""
        field = labels or next(iter(tokens_of(self.settings)), None)
        if field is None or not is_whisper(self.recipe):
            cells = zip(self._cells("language", batch), self._cells("task", batch), strict=True)
            return [
                (_whisper_name(language, languages), task.strip().lower() if task else None)
                for language, task in cells
            ]
        # A window that has no tokens loaded goes by its first row's.
        tokens = batch[field] if labels else Dataset.read(self.dataset, field, batch["index"])
        symbols, starts = self.recipe.symbols, batch.get(f"{field}_start", [0] * len(tokens))
        prompts: list[tuple[str | None, str | None]] = []
        for row, start in zip(tokens, starts, strict=True):
            language, task = (symbols[number].strip("<|>") for number in row[start + 1 :][:2])
            prompts.append((language, task) if task in get_args(Task) else (None, None))
        return prompts

    def _cells(self, name: str, batch: Batch) -> list[str | None]:
        if name not in self.dataset.column_names:
            return [None] * len(batch["index"])
        return list(self.dataset.column(name, batch["index"]).to_pylist())

    def loop(self, finish: Callable[[Batch], Any]) -> Generator[Any, None, None]:
        """Run the next loop. `finish` is given each batch, before any format, on a thread."""
        return self.sampler.follow(
            partial(
                prefetched, self._collator, finish, threads=self.threads, prefetch=self.prefetch
            )
        )


def _whisper_name(language: str | None, languages: tuple[str, ...]) -> str | None:
    """None leaves it to the model to detect. One that the model lacks is for it to refuse."""
    if not language or language == UNDETERMINED:
        return None
    return name_of(language, languages) or language
