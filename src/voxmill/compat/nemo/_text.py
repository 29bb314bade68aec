"""The dataset's arguments about text: tables from a configuration, or NeMo's own objects."""

import logging
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any

import numpy as np

from voxmill._base.arrays import Array
from voxmill._base.errors import DataError, UsageError
from voxmill._base.hashing import random_bits
from voxmill._features.batching import RowRandom
from voxmill._features.front_ends import build_front_end
from voxmill._features.spellings import draw_spellings, to_slots
from voxmill._recipes.recipe import settings_of
from voxmill._text.nemo import NemoFrontEnd
from voxmill._text.normaliser import normalise
from voxmill._text.notices import Notice, describe_notices
from voxmill.compat.nemo._entries import Entry, naming
from voxmill.compat.nemo._options import nemo_recipe, warn_unused

# The values that are reproduced, and NeMo's defaults where those are others.
_COMMON = {"punct": True, "apostrophe": True, "add_blank_at": None, "non_default_punct_list": None}
_REPRODUCED: dict[str, dict[str, Any]] = {
    "EnglishCharsTokenizer": _COMMON,
    "EnglishPhonemesTokenizer": _COMMON | {"stresses": True, "chars": True, "silence": None},
    "EnglishG2p": {"ignore_ambiguous_words": True, "apply_to_oov_word": None},
    "Normalizer": {"lang": "en", "input_case": "cased", "whitelist": None},
}
_DEFAULTS = {"stresses": False, "chars": False}
_HEEDED = {
    "EnglishCharsTokenizer": ("pad_with_space", "g2p", "stresses", "chars"),  # from `defaults`
    "EnglishPhonemesTokenizer": ("pad_with_space", "g2p"),
    "EnglishG2p": ("phoneme_dict", "heteronyms", "phoneme_probability"),
}


def keys_of(label: str) -> tuple[str, ...]:
    """Return the keys that are read in the table of one of NeMo's classes."""
    return ("_target_", *_REPRODUCED[label], *_HEEDED.get(label, ()))


def _recognise(table: Mapping[str, Any], argument: str, *labels: str) -> str:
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
        if not all(entry.normalised for entry in entries):
            _recognise(normaliser, "text_normalizer", "Normalizer")
        call = normalise
    elif normaliser is not None:
        call = partial(getattr(normaliser, "normalize", normaliser), **(keywords or {}))
    texts = []
    for entry in entries:
        with naming(entry.place):
            if entry.text is None:
                raise DataError('it has no "text". Add its transcript')
            texts.append(entry.text if entry.normalised else call(entry.text))
    return texts


class Tokens:
    """Every entry's ids. With a `probability`, words are spelled anew at each access."""

    def __init__(
        self, entries: Sequence[Entry], texts: list[str], tokeniser: Any, pad_id: int | None
    ) -> None:
        self._texts, self._own, self._stored = texts, None, list[Array]()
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
            self._own = tokeniser

    def _tokenise(self, entries: Sequence[Entry], table: Mapping[str, Any]) -> None:
        label = _recognise(table, "text_tokenizer", *list(_REPRODUCED)[:2])
        self.pad_with_space = spaces = bool(table.get("pad_with_space"))
        changes: dict[str, Any] = {"text.prepend_space": spaces, "text.append_space": spaces}
        g2p = table.get("g2p") if label == "EnglishPhonemesTokenizer" else {}
        if label == "EnglishCharsTokenizer":
            changes["text.symbols"] = "nemo_characters"
        elif isinstance(g2p, Mapping) and g2p.get("phoneme_dict"):
            _recognise(g2p, "text_tokenizer", "EnglishG2p")
            changes["text.dictionary"] = g2p["phoneme_dict"]
            changes["text.heteronyms"] = g2p.get("heteronyms")
        else:
            raise UsageError("text_tokenizer needs g2p.phoneme_dict, the path of NeMo's CMUdict.")
        self.probability = (g2p or {}).get("phoneme_probability")
        if self.probability is not None and not 0 <= self.probability <= 1:
            raise UsageError(f"phoneme_probability is {self.probability}, but must be from 0 to 1.")
        front_end = build_front_end(settings_of(nemo_recipe(changes)).text)
        assert isinstance(front_end, NemoFrontEnd)
        self.pad_id, dropped = front_end.symbols.index("<pad>"), []
        for entry, text in zip(entries, self._texts, strict=True):
            notices: list[Notice] = []
            self._stored.append(to_slots(front_end.spellings(text, notices)))
            dropped += [(entry.place, notice) for notice in notices]
        for sentence in describe_notices(dropped):
            logging.getLogger("voxmill").warning(sentence)

    def ids(self, index: int, row_random: RowRandom, *, reseed: bool) -> Array:
        """NeMo's own tokeniser has its own generator, which follows the lots only if `reseed`."""
        if self._own is not None:
            generator = getattr(getattr(self._own, "g2p", None), "_rng", None)
            if reseed and generator is not None:
                generator.seed(
                    int(
                        random_bits(row_random.rows, "phonemes", row_random.seed, row_random.epoch)[
                            0
                        ]
                    )
                )
            return np.array(self._own(self._texts[index]), np.int64)
        stored = self._stored[index]
        if stored.ndim == 2:
            chance = 1 if self.probability is None else self.probability
            (stored,) = draw_spellings([stored], chance, None if chance == 1 else row_random)
        return stored.astype(np.int64)
