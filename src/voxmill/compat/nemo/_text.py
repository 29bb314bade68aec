"""The dataset's normaliser and tokenisers: from a configuration's tables, or NeMo's own objects."""

from collections.abc import Callable, Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from voxmill._base.arrays import Array
from voxmill._base.errors import DataError, UsageError
from voxmill._storage.downloads import is_hub_name
from voxmill._text.nemo import AlbertTokeniser
from voxmill._text.normaliser import normalise
from voxmill.compat._core import Draws, Tokeniser
from voxmill.compat.nemo._files import Entry, naming
from voxmill.compat.nemo._options import nemo_pipeline, warn_unused

# The values that are reproduced, and NeMo's defaults where those are others.
_COMMON = {"punct": True, "apostrophe": True, "add_blank_at": None, "non_default_punct_list": None}
_REPRODUCED: dict[str, dict[str, Any]] = {
    "EnglishCharsTokenizer": _COMMON,
    "EnglishPhonemesTokenizer": _COMMON | {"stresses": True, "chars": True, "silence": None},
    "EnglishG2p": {"ignore_ambiguous_words": True, "apply_to_oov_word": None},
    "Normalizer": {"lang": "en", "input_case": "cased", "whitelist": None},
}
_DEFAULTS = {"stresses": False, "chars": False}
_USED = {
    "EnglishCharsTokenizer": ("pad_with_space", "g2p", "stresses", "chars"),  # from `defaults`
    "EnglishPhonemesTokenizer": ("pad_with_space", "g2p"),
    "EnglishG2p": ("phoneme_dict", "heteronyms", "phoneme_probability"),
}
# The name by which NeMo's model loads ALBERT, so that one cached copy or folder serves both.
_ALBERT = "albert-base-v2"


def keys_of(label: str) -> tuple[str, ...]:
    """Return the keys that are read in the table of one of NeMo's classes."""
    return ("_target_", *_REPRODUCED[label], *_USED.get(label, ()))


def _check_table(table: Mapping[str, Any], argument: str, *labels: str) -> str:
    """Return the class that a table names, if voxmill reproduces it with these values."""
    label = str(table.get("_target_")).rpartition(".")[2]
    advice = f"For any other, pass NeMo's own object as {argument}."
    if label not in labels:
        raise UsageError(
            f"{argument} is a {label}, and voxmill has {' and '.join(labels)}. {advice}"
        )
    for key, value in _REPRODUCED[label].items():
        if table.get(key, _DEFAULTS.get(key, value)) != value:
            raise UsageError(f"voxmill has {label} only with {key}={value}. {advice}")
    for key in (key for key in table if key not in keys_of(label) and table[key] is not None):
        warn_unused(f"voxmill's {label}", key, keys_of(label))
    return label


def normalised_texts(entries: Sequence[Entry], normaliser: Any, keywords: Any) -> list[str]:
    """Return each entry's normalised text, or else its text through the normaliser, if any."""
    call: Callable[[str], str] = str
    if isinstance(normaliser, Mapping):
        if not all(entry.line.raw_text is not None for entry in entries):
            _check_table(normaliser, "text_normalizer", "Normalizer")
        call = normalise
    elif normaliser is not None:
        call = partial(getattr(normaliser, "normalize", normaliser), **(keywords or {}))
    texts = []
    for entry in entries:
        with naming(entry.place):
            if entry.line.text is None:
                raise DataError('it has no "text". Add its transcript')
            is_normalised = entry.line.raw_text is not None
            texts.append(entry.line.text if is_normalised else call(entry.line.text))
    return texts


class Tokens:
    """Every entry's ids. With a `probability`, words are spelled anew at each access."""

    def __init__(
        self, entries: Sequence[Entry], texts: list[str], tokeniser: Any, pad_id: int | None
    ) -> None:
        self._texts = texts
        self._stored: list[Array] = []  # ids, or from our own tokeniser both spellings
        self._nemos_tokeniser = None  # if it has to be called at each access
        if isinstance(tokeniser, Mapping):
            self._tokenise(entries, tokeniser)
            return
        self.pad_id: Any = getattr(tokeniser, "pad", pad_id)
        self.probability = getattr(tokeniser, "phoneme_probability", None)
        self.pad_with_space = bool(getattr(tokeniser, "pad_with_space", False))
        if not callable(tokeniser) or self.pad_id is None:
            raise UsageError(
                "text_tokenizer must be a table with a _target_, NeMo's own tokeniser, or a "
                "function that is given with text_tokenizer_pad_id."
            )
        if self.probability is None:
            self._stored = [np.array(tokeniser(text), np.int64) for text in texts]
        else:
            self._nemos_tokeniser = tokeniser

    def _tokenise(self, entries: Sequence[Entry], table: Mapping[str, Any]) -> None:
        label = _check_table(
            table, "text_tokenizer", "EnglishCharsTokenizer", "EnglishPhonemesTokenizer"
        )
        self.pad_with_space = spaces = bool(table.get("pad_with_space"))
        changes: dict[str, Any] = {"text.prepend_space": spaces, "text.append_space": spaces}
        g2p = table.get("g2p") if label == "EnglishPhonemesTokenizer" else {}
        if label == "EnglishCharsTokenizer":
            changes["text.symbols"] = "nemo_characters"
        elif isinstance(g2p, Mapping) and g2p.get("phoneme_dict"):
            _check_table(g2p, "text_tokenizer", "EnglishG2p")
            changes["text.dictionary"] = g2p["phoneme_dict"]
            changes["text.heteronyms"] = g2p.get("heteronyms")
        else:
            raise UsageError("text_tokenizer needs g2p.phoneme_dict, the path of NeMo's CMUdict.")
        self.probability = (g2p or {}).get("phoneme_probability")
        if self.probability is not None and not 0 <= self.probability <= 1:
            raise UsageError(f"phoneme_probability is {self.probability}, but must be from 0 to 1.")
        tokeniser = Tokeniser(nemo_pipeline(changes))
        self.pad_id = tokeniser.symbols.index("<pad>")
        for entry, text in zip(entries, self._texts, strict=True):
            self._stored.append(tokeniser.spellings(text, entry.place))
        tokeniser.log_losses()

    def ids(self, index: int, draws: Draws, *, reseed: bool) -> Array:
        """Return an entry's ids. With `reseed`, NeMo's tokeniser follows `draws` too."""
        if self._nemos_tokeniser is not None:
            generator = getattr(getattr(self._nemos_tokeniser, "g2p", None), "_rng", None)
            if reseed and generator is not None:
                generator.seed(draws.tokeniser_seed())
            return np.array(self._nemos_tokeniser(self._texts[index]), np.int64)
        ids = self._stored[index]
        if ids.ndim == 2:
            ids = draws.ids(ids, 1 if self.probability is None else self.probability)
        return ids.astype(np.int64)


class LmTokenizer:
    """ALBERT's tokeniser, with the methods of Transformers' `AlbertTokenizer` that NeMo calls."""

    def __init__(self, lm_model: str) -> None:
        model = _ALBERT if lm_model == "albert" else lm_model
        source = model if is_hub_name(model, Path()) else str(Path(model).absolute())
        self._albert = AlbertTokeniser(source)

    def _convert_token_to_id(self, token: str) -> int:
        return self._albert.id_of(token)

    def encode(self, text: str, add_special_tokens: bool = True) -> list[int]:
        ids = self._albert.encode(text, prepend_space=False, append_space=False)
        if add_special_tokens:
            return [self._albert.id_of("[CLS]"), *ids, self._albert.id_of("[SEP]")]
        return ids

    def encode_transcripts(
        self, texts: Sequence[str], text_tokenizer: Any, *, pad_with_space: bool
    ) -> list[Array]:
        """Return each text's ids, after whatever NeMo's own tokeniser first does to a text."""
        preprocess = getattr(text_tokenizer, "text_preprocessing_func", str)
        spaces = {"prepend_space": pad_with_space, "append_space": pad_with_space}
        return [np.array(self._albert.encode(preprocess(t), **spaces), np.int64) for t in texts]
