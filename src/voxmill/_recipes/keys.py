"""A recipe's dotted keys: which there are, and which one was meant."""

import difflib
import re
from collections.abc import Mapping
from typing import Any

from voxmill._base.errors import UsageError, suggest
from voxmill._base.settings import Table
from voxmill._features import KINDS
from voxmill._features.base import Feature

_FEATURE_NAME = re.compile(r"[a-z][a-z0-9_]*")
# The other keys of rows and batches.
_RESERVED = {"id", "index", "repeated", "source", "text", "speaker", "speaker_id", "split"}
_RESERVED |= {"samples", "seconds", "audio_file", "raw_text", "split_position", "crop_start"}
# What other libraries call our settings.
_SYNONYMS = {
    "rate": ("sr", "sample_rate", "sampling_rate"),
    "fft": ("n_fft", "fft_size", "filter_length"),
    "hop": ("hop_length", "hop_size"),
    "window_length": ("win_length",),
    "bins": ("n_mels", "num_mels", "n_mel_channels"),
    "phoneme_probability": ("p_arpabet",),
    "dictionary": ("cmudict", "cmudict_path", "phoneme_dict", "phoneme_dict_path"),
    "trim_db": ("top_db", "trim_top_db", "trim_threshold_in_db"),
    "min_seconds": ("min_duration",),
    "max_seconds": ("max_duration",),
    "valid_share": ("test_size",),
    "width": ("g",),
    "crop_frames": ("segment_size", "num_samples"),
    "standardise": ("do_normalize",),
    "snr_db": ("snr",),
}


def flatten(tree: Mapping[str, Any], prefix: str = "") -> dict[str, Any]:
    """Return the values of nested tables under dotted keys."""
    flat: dict[str, Any] = {}
    for key, value in tree.items():
        if isinstance(value, Mapping) and f"{prefix}{key}" != "speakers":
            flat |= flatten(value, f"{prefix}{key}.")
        else:
            flat[f"{prefix}{key}"] = value
    return flat


def nearest_key(key: str, known: list[str]) -> str:
    """Return a sentence that offers the setting most likely meant."""
    table, _, leaf = key.lower().replace("-", "_").rpartition(".")
    leaf = next((ours for ours, theirs in _SYNONYMS.items() if leaf in theirs), leaf)
    neighbours = [k.rpartition(".")[2] for k in known if k.rpartition(".")[0] == table]
    namesakes = [k for k in known if k.rpartition(".")[2] == leaf]
    found = (
        difflib.get_close_matches(f"{table}.{leaf}", namesakes, n=1, cutoff=0)
        or [f"{table}.{k}".lstrip(".") for k in difflib.get_close_matches(leaf, neighbours, n=1)]
        or difflib.get_close_matches(f"{table}.{leaf}", known, n=1, cutoff=0.8)
    )
    if found:
        return f"Did you mean {found[0]!r}?"
    if table and neighbours:
        return f"The settings of {table} are: {', '.join(neighbours)}."
    return "`voxmill recipes NAME` prints every setting."


def kind_of(name: str, table: Any) -> type[Feature] | None:
    """Return a feature's class, or None if it has no kind, as when its name is misspelt."""
    if not isinstance(table, dict):
        is_function = isinstance(table, str) and ":" in table
        raise UsageError(
            f"features.{name} is a table of settings, and cannot be {table!r}."
            + is_function * " A file never imports code: give this with --set, or in Python."
        )
    if not _FEATURE_NAME.fullmatch(name) or name in _RESERVED or "_length" in name:
        raise UsageError(
            f"{name!r} cannot name a feature. Use small letters, digits and underscores, "
            f"without '_length', and none of: {', '.join(sorted(_RESERVED))}."
        )
    if "kind" not in table:
        return None
    if str(table["kind"]) not in KINDS:
        kind = str(table["kind"])
        raise UsageError(f"features.{name}.kind cannot be {kind!r}. {suggest(kind, KINDS)}")
    return KINDS[table["kind"]]


def refuse_unknown_keys(
    tree: Mapping[str, Any],
    tables: Mapping[str, type[Table]],
    kinds: Mapping[str, type[Feature] | None],
) -> None:
    """Raise UsageError for a key that is in none of the `tables`, nor of the features' `kinds`."""
    features = {f"features.{name}": kind for name, kind in kinds.items() if kind}
    known = ["name", "description", "speakers", *(f"{table}.kind" for table in features)]
    for table, schema in {**tables, **features}.items():
        known += [f"{table}.{field}" for field in schema.__struct_fields__]
    unknown = [key for key in flatten(tree) if key not in known and key not in tables]
    for name, kind in kinds.items():
        if kind is None:
            named = [other for other in kinds if kinds[other]]
            close = difflib.get_close_matches(name, named, n=1)
            rest = next(iter(tree["features"][name]), "kind")
            guess = f" Did you mean 'features.{close[0]}.{rest}'?" if close else ""
            raise UsageError(
                f"there is no feature {name!r}.{guess} A new one needs features.{name}.kind, "
                f"which is one of: {', '.join(KINDS)}."
            )
    if unknown:
        raise UsageError(f"there is no setting {unknown[0]!r}. {nearest_key(unknown[0], known)}")
