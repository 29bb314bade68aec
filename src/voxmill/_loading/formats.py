"""Batches as other libraries' models take them: Transformers', icefall's and NeMo's."""

from collections.abc import Sequence
from typing import Any, ClassVar

import numpy as np

from voxmill._base.arrays import Array
from voxmill._base.errors import UsageError, suggest
from voxmill._features.audio import audio_features_of
from voxmill._features.labels import labels_of
from voxmill._features.spectrogram import spectrograms_of
from voxmill._features.tokens import tokens_of
from voxmill._loading import whisper
from voxmill._loading.dataset import Dataset
from voxmill._loading.options import Batch
from voxmill._text.letters import IGNORED
from voxmill.dsp._framing import FixedFraming


class Format:
    """Turns the Loader's batch of NumPy arrays into another library's.

    `fields` is what the Loader must load for it. The features that it takes are chosen among those
    that the user names, or else among the recipe's. Whatever else the user names is passed on.
    """

    name: ClassVar[str]

    def __init__(self, dataset: Dataset, fields: Sequence[str] | None) -> None:
        self._recipe, self._named = dataset.recipe, fields
        self._taken: list[str] = []

    @property
    def fields(self) -> list[str]:
        return list(dict.fromkeys([*self._taken, *(self._named or ())]))

    def __call__(self, batch: Batch) -> Any:
        raise NotImplementedError

    def _take(self, what: str, names: Sequence[str]) -> str | None:
        """Choose the one feature, if any, that is among these and may be loaded."""
        allowed = self._recipe.fields if self._named is None else self._named
        found = [name for name in names if name in allowed]
        if len(found) > 1:
            others = [name for name in self._named or self._taken if name not in found]
            choices = " or ".join(f"fields={[*others, name]}" for name in found)
            raise UsageError(
                f"format={self.name!r} takes one field as {what}, and there are "
                f"{' and '.join(map(repr, found))}. Choose, as in {choices}."
            )
        self._taken += found
        return found[0] if found else None

    def _require(self, what: str, names: Sequence[str], remedy: str) -> str:
        if found := self._take(what, names):
            return found
        if names:
            remedy = f"Add {names[0]!r} to fields."
        lacking = "fields has" if names else f"the recipe {self._recipe.name} has"
        raise UsageError(f"format={self.name!r} needs {what}, and {lacking} none. {remedy}")

    def _passed_on(self, batch: Batch) -> Batch:
        others = (name for name in self._named or () if name not in self._taken)
        keys = (key for name in others for key in (name, f"{name}_lengths"))
        return {key: batch[key] for key in keys if key in batch}


class TransformersFormat(Format):
    """The keyword arguments of a speech model in Transformers.

    `inputs` and `labels` name the features that they are made from, and `key` is the inputs' name.
    """

    name = "transformers"

    def __init__(self, dataset: Dataset, fields: Sequence[str] | None) -> None:
        super().__init__(dataset, fields)
        settings = dataset.settings
        audio, tokens = audio_features_of(settings), tokens_of(settings)
        remedy = "Prepare the store with whisper, parakeet, w2v-bert or, for wav2vec 2.0, audio."
        self.inputs = self._require("the input", [*spectrograms_of(settings), *audio], remedy)
        self.labels = self._take("the labels", [*tokens, *labels_of(settings)])
        self.key = "input_values" if self.inputs in audio else "input_features"
        self.has_tokens = self.labels in tokens
        self.is_whisper = self.has_tokens and whisper.is_whisper(self._recipe)
        if self.labels and self.is_whisper:
            whisper.check_labels(dataset, self.labels)
        # Only Whisper's encoder takes a fixed span, and it has the bins before the frames.
        self.bins_first = isinstance(settings.framings.get(self.inputs), FixedFraming)

    def __call__(self, batch: Batch) -> Batch:
        values = batch[self.inputs]
        arguments = {
            self.key: values.swapaxes(1, 2) if self.bins_first else values,
            "attention_mask": _mask(batch, self.inputs).astype(np.int32),
        }
        if self.labels and not self.has_tokens:
            arguments["labels"] = batch[self.labels]
        elif self.labels and self.is_whisper:
            arguments |= whisper.decoder_arguments(self._recipe, batch, self.labels)
        elif self.labels:
            arguments["labels"] = np.where(_mask(batch, self.labels), batch[self.labels], IGNORED)
        return self._passed_on(batch) | arguments


def _mask(batch: Batch, field: str) -> Array:
    """Say which steps of a field are not padding, in the shape (rows, steps)."""
    return np.asarray(np.arange(batch[field].shape[1]) < batch[f"{field}_lengths"][:, None])


class CutId(str):
    """An utterance's id, in the place of one of Lhotse's cuts. icefall's decoders read its `id`."""

    @classmethod
    def of(cls, ids: str | list[str]) -> "CutId":
        """A window has the ids of all its rows."""
        return cls(ids if isinstance(ids, str) else "+".join(ids))

    @property
    def id(self) -> str:
        return str(self)


class LhotseFormat(Format):
    """The batch of Lhotse's `K2SpeechRecognitionDataset`, whose rows go from long to short."""

    name = "lhotse"

    def __init__(self, dataset: Dataset, fields: Sequence[str] | None) -> None:
        super().__init__(dataset, fields)
        audio = audio_features_of(dataset.settings)
        names = [*spectrograms_of(dataset.settings), *audio]
        self._inputs = self._require("the input", names, "Prepare the store with lhotse-fbank.")
        self._unit = "sample" if self._inputs in audio else "frame"
        self._taken.append("text")

    def __call__(self, batch: Batch) -> Batch:
        order = np.argsort(-batch[f"{self._inputs}_lengths"], kind="stable")

        def in_order(values: Any) -> Any:
            return [values[row] for row in order] if isinstance(values, list) else values[order]

        supervisions = {
            "text": in_order(batch["text"]),
            "sequence_idx": np.arange(len(order), dtype=np.int32),
            f"start_{self._unit}": np.zeros(len(order), np.int32),
            f"num_{self._unit}s": in_order(batch[f"{self._inputs}_lengths"]).astype(np.int32),
            "cut": [CutId.of(ids) for ids in in_order(batch["id"])],
        }
        others = {key: in_order(values) for key, values in self._passed_on(batch).items()}
        return others | {"inputs": in_order(batch[self._inputs]), "supervisions": supervisions}


class NemoFormat(Format):
    """The tuple that NeMo's recognisers take: audio, its lengths, tokens and their lengths.

    `index`, if it is asked for, comes fifth, where their `predict_step` takes the samples' ids.
    """

    name = "nemo"

    def __init__(self, dataset: Dataset, fields: Sequence[str] | None) -> None:
        super().__init__(dataset, fields)
        remedy = "NeMo's models make their own features. Prepare the store with the recipe audio."
        audio = self._require("the samples", [*audio_features_of(dataset.settings)], remedy)
        remedy = "Prepare the store with features.tokens.kind=tokens and the model's vocabulary."
        tokens = self._require("the tokens", [*tokens_of(dataset.settings)], remedy)
        others = [name for name in fields or () if name not in (audio, tokens)]
        if extra := [name for name in others if name != "index"]:
            raise UsageError(
                f"format='nemo' gives a tuple, which has no place for {extra[0]!r}. Leave it out "
                "of fields. Name 'index' there to get each row's number in the store."
            )
        self._keys = [audio, f"{audio}_lengths", tokens, f"{tokens}_lengths", *others]

    def __call__(self, batch: Batch) -> tuple[Array, ...]:
        return tuple(batch[key] for key in self._keys)


FORMATS = {kind.name: kind for kind in (TransformersFormat, LhotseFormat, NemoFormat)}


def batch_format(name: str, dataset: Dataset, fields: Sequence[str] | str | None) -> Format:
    """Return the format that the Loader's arguments `format` and `fields` ask for."""
    if (kind := FORMATS.get(str(name).strip().lower())) is None:
        raise UsageError(f"There is no format {name!r}. {suggest(str(name), FORMATS)}")
    named = [fields] if isinstance(fields, str) else fields
    return kind(dataset, None if named is None else list(named))
