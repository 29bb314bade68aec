"""What one model wants of a Loader's batches, and whether the recipe fits it."""

import inspect
import re
from typing import Any

import numpy as np

from voxmill._base.arrays import Array
from voxmill._base.errors import UsageError
from voxmill.compat._core import IGNORED, Batch, Feed, TransformersFormat

_RECIPES = {"input_values": "audio", "input_features": "whisper, parakeet or w2v-bert"}
_WAV2VEC2_RATE = 16000
_MARK = re.compile(r"(?!.unk.$)(<.+>|\[.+\]|)", re.IGNORECASE)  # a symbol that no text has


class ModelInputs:
    """Makes a model's arguments of the Loader's batches.

    A speech model of Transformers gets them in that format. Any other model gets the batch as it
    is. With `only_named`, it gets only the keys that its `forward` names, and `labels`.
    """

    def __init__(
        self, feed: Feed, model: Any, processor: Any, labels: list[str], *, only_named: bool
    ) -> None:
        model = model.get_base_model() if hasattr(model, "get_base_model") else model  # of PEFT
        self._feed, self._model = feed, model
        self._config: Any = getattr(model, "config", None)
        named = {*inspect.signature(model.forward).parameters, *labels}
        self._kept = named if only_named else None
        self.format: TransformersFormat | None = None
        if feed.format is not None and not isinstance(feed.format, TransformersFormat):
            raise UsageError(
                f"The Loader has format={feed.format.name!r}, which the Trainer cannot pass to a "
                "model. Give it format='transformers'."
            )
        if feed.format is not None or named & _RECIPES.keys():
            self.format = feed.transformers_format()
            if named & _RECIPES.keys():
                self._check_input(self.format, named, processor)
        elif only_named and named.isdisjoint(keys := feed.keys()):
            raise UsageError(
                f"{self._name}.forward takes neither input_features, input_values nor any of the "
                f"batch's keys ({', '.join(keys)}). Name its parameters after them, or "
                "set remove_unused_columns=False and override compute_loss."
            )

    def check_labels(self, processor: Any, training: Feed | None = None) -> None:
        """Refuse ids that mean something else to the model, or in the batches that it trains on."""
        if self.format is None or (field := self.format.labels) is None:
            return
        if training and training.names(field):
            self._feed.require_ids_of(training, field)
        elif self.format.has_tokens:
            self._check_tokens(self.format, processor)
        else:
            self._name_classes(field)

    def require_labels(self) -> None:
        """Refuse batches without labels, if the model makes its loss from those."""
        format = self.format
        if format is None or format.labels or "labels" in format.fields:
            return
        if self._config and "labels" in inspect.signature(self._model.forward).parameters:
            raise UsageError(
                f"{self._name} trains on labels, and the Loader has none. Prepare the store with "
                "text.model set to the model's name, or with a feature of the kind label. If the "
                "Loader has fields, name the tokens or the label there."
            )

    @property
    def _name(self) -> str:
        return type(self._model).__name__

    def _setting(self, name: str) -> Any:
        return getattr(self._config, name, None)

    @property
    def _is_ctc(self) -> bool:
        return self._name.endswith("ForCTC")

    def __call__(self, batch: Batch) -> Batch:
        if self.format is not None:
            batch = self.format(batch)
            if self.format.has_tokens and "decoder_input_ids" not in batch:
                batch |= self._decoder_arguments(batch["labels"])
        return {key: batch[key] for key in batch if self._kept is None or key in self._kept}

    def _decoder_arguments(self, labels: Array) -> Batch:
        if (blank := self._setting("blank_token_id")) is not None:  # a transducer
            padding = self._setting("pad_token_id") if self._setting("durations") else blank
            labels = np.where(labels == IGNORED, padding, labels)
            previous = np.pad(labels, [(0, 0), (1, 0)], constant_values=blank)
            return {"labels": labels, "decoder_input_ids": previous}
        start = self._setting("decoder_start_token_id")
        if start is None or not self._setting("is_encoder_decoder"):
            return {}
        if (labels[:, 0] == start).all():
            labels = labels[:, 1:].copy()
        # The model could make these, but with label smoothing the Trainer keeps the labels from it.
        previous = np.pad(labels[:, :-1], [(0, 0), (1, 0)], constant_values=start)
        previous[previous == IGNORED] = self._setting("pad_token_id") or start
        return {"labels": labels, "decoder_input_ids": previous}

    def prompts(self, batch: Batch) -> list[tuple[str | None, str | None]]:
        """Return each row's language and task, as far as the model's `generate` takes them."""
        if self._setting("blank_token_id") is not None:
            raise UsageError(
                f"Seq2SeqTrainer cannot generate with {self._name}. Unset predict_with_generate, "
                "and call model.generate on the Loader's batches."
            )
        generation = getattr(self._model, "generation_config", None)
        if self.format is None or not getattr(generation, "is_multilingual", False):
            return [(None, None)] * len(batch["id"])
        languages = tuple(name.strip("<|>") for name in getattr(generation, "lang_to_id", ()))
        return self._feed.whisper_prompts(batch, self.format.labels, languages)

    def loss_weights(self, arguments: Batch, rows: int) -> tuple[int, int]:
        """Return what turns a batch's loss into a sum, and how many terms that sum has."""
        if self._is_ctc and self._setting("ctc_loss_reduction") == "sum":
            return 1, rows
        if self._setting("is_encoder_decoder") and "labels" in arguments:
            rows = int((arguments["labels"] != IGNORED).sum())
        return rows, rows

    @property
    def blank(self) -> int | None:
        """The id of a CTC model's blank."""
        return int(self._setting("pad_token_id")) if self._is_ctc else None

    def blank_out_padding(self, logits: Any, arguments: Batch) -> None:
        """Make a CTC model's frames of padding say nothing. Its loss never trains them."""
        is_one_array = getattr(logits, "ndim", None) == 3
        if self.blank is None or "attention_mask" not in arguments or not is_one_array:
            return
        count = getattr(self._model, "_get_feat_extract_output_lengths", None)
        count = count or self._model._get_subsampling_output_length
        for row, length in zip(logits, count(arguments["attention_mask"].sum(-1)), strict=True):
            row[int(length) :] = IGNORED
            row[int(length) :, self.blank] = 0

    def _check_input(self, format: TransformersFormat, named: set[str], processor: Any) -> None:
        settings, field = self._feed.settings, format.inputs
        if format.key not in named:
            key = next(key for key in _RECIPES if key in named)
            raise UsageError(
                f"{self._name} takes {key}, but the field {field} gives {format.key}. Prepare the "
                f"store with the recipe {_RECIPES[key]}."
            )
        feature = settings.stored[field]
        bins = self._setting("num_mel_bins")
        if bins and feature.shape(settings) != (bins,):
            raise UsageError(
                f"{self._name} takes {bins} mel bins, and the store has "
                f"{feature.shape(settings)[0]}. Prepare it with features.{field}.bins={bins}."
            )
        # What the checkpoint's own extractor says, or else what its family was trained on.
        extractor = getattr(processor, "feature_extractor", processor)
        norm = self._setting("name_or_path") and self._setting("feat_extract_norm")
        rate = getattr(extractor, "sampling_rate", _WAV2VEC2_RATE if norm else None)
        if rate and rate != settings.audio.rate:
            raise UsageError(
                f"{self._name} takes audio at {rate} Hz, and the store has {settings.audio.rate} "
                f"Hz. Prepare it with audio.rate={rate}."
            )
        wanted = getattr(extractor, "do_normalize", True if norm == "layer" else None)
        if wanted is not None and getattr(feature, "standardise", wanted) != wanted:
            has_own = hasattr(extractor, "do_normalize")
            other = "" if has_own else ", or give its feature extractor as processing_class"
            raise UsageError(
                f"{self._name} takes audio that is {'' if wanted else 'not '}standardised. Prepare "
                f"the store with features.{field}.standardise={str(wanted).lower()}{other}."
            )

    def _check_tokens(self, format: TransformersFormat, processor: Any) -> None:
        symbols, size = self._feed.recipe.symbols, self._setting("vocab_size")
        remedy = "Prepare the store with text.model set to the model's name or folder"
        if "Classification" in self._name:
            raise UsageError(
                f"{self._name} takes classes, but the labels would be the text's tokens. Add a "
                f"feature of the kind label, and give fields=[{format.inputs!r}, 'label']."
            )
        if size and len(symbols) > size:
            raise UsageError(
                f"The recipe has {len(symbols)} symbols, and {self._name} only {size}. {remedy}, "
                f"or make the model with vocab_size={len(symbols)}."
            )
        tokenizer = getattr(processor, "tokenizer", processor)
        theirs = dict(tokenizer.get_vocab()) if hasattr(tokenizer, "get_vocab") else {}
        generation = getattr(self._model, "generation_config", None)
        if mark := getattr(generation, "no_timestamps_token_id", None):
            theirs["<|notimestamps|>"] = mark
            if not format.is_whisper:
                raise UsageError(f"The store's tokens are not Whisper's. {remedy}.")
        for number, symbol in enumerate(symbols):
            if theirs.get(symbol, number) != number:
                raise UsageError(
                    f"{symbol!r} has the id {number} in the store, and {theirs[symbol]} for the "
                    f"model. {remedy}."
                )
        blank, is_learnt = self.blank, not self._feed.settings.text.model_source
        if blank is not None and is_learnt and size > len(symbols) + (blank == len(symbols)):
            raise UsageError(
                f"{self._name} has {size} outputs, and the recipe only {len(symbols)} symbols. "
                f"{remedy} to keep its head, or make the model with vocab_size={len(symbols)}."
            )
        if blank is not None and blank < len(symbols) and not _MARK.fullmatch(symbols[blank]):
            pad = next(
                (symbols.index(each) for each in ("<pad>", "[PAD]") if each in symbols), None
            )
            fix = f"pad_token_id={pad}"
            if pad is None:
                fix = f"pad_token_id={len(symbols)} and vocab_size={len(symbols) + 1}"
            raise UsageError(
                f"{self._name}'s blank is its pad_token_id, {blank}, which in the store is the "
                f"symbol {symbols[blank]!r}. Make the model with {fix}."
            )

    def _name_classes(self, field: str) -> None:
        """Check a classifier's table against the recipe's, or give it that if it has none."""
        names, theirs = dict(enumerate(self._feed.names(field))), self._setting("id2label")
        ids = {name: number for number, name in names.items()}
        if self._is_ctc or self._name.endswith("ForConditionalGeneration"):
            raise UsageError(
                f"{self._name} takes tokens, but the labels would be the classes of {field}. Name "
                "the tokens in fields instead."
            )
        if not theirs:
            return
        is_unnamed = all(name == f"LABEL_{number}" for number, name in theirs.items())
        if len(theirs) == len(ids) and is_unnamed:
            self._config.id2label, self._config.label2id = names, ids
        elif any(str(theirs.get(n)).casefold() != name.casefold() for n, name in names.items()):
            other = f", or prepare the store with its names in features.{field}.classes"
            raise UsageError(
                f"{self._name} has the classes {list(theirs.values())!r:.200}, and the store "
                f"{list(ids)!r:.200}. Make the model with num_labels={len(ids)} and no other "
                f"table{'' if is_unnamed else other}."
            )
