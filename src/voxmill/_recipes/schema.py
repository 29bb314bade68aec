"""From nested dictionaries to checked settings, and back."""

import difflib
import math
import os
import re
import tomllib
from collections.abc import Collection, Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from types import MappingProxyType
from typing import Annotated, Any, Literal, TypeVar

import msgspec
import numpy as np
from msgspec import inspect

from voxmill._features import KINDS
from voxmill._features.base import Context, Feature, StoredFeature
from voxmill._features.evaluator import KIND_NAMES
from voxmill._features.settings import AudioSettings, Fraction, NotNegative, Step, Table
from voxmill._features.text_settings import TextSettings
from voxmill._features.tokens import TokensFeature
from voxmill._io.errors import SettingError, UsageError, suggest
from voxmill._recipes.augment import AugmentSettings
from voxmill._recipes.clips import check_crop, longest_clip, shortest_clip
from voxmill._recipes.on_the_fly import check_needs, unasked_audio

Tree = dict[str, Any]
_Table = TypeVar("_Table", bound=Table)

SpeakerId = Annotated[int, msgspec.Meta(ge=0, lt=2**31)]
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


class CorpusSettings(Table, frozen=True, kw_only=True):
    max_rejected: Fraction = 0.05
    text_column: str | None = None
    min_seconds: NotNegative = 0.0
    max_seconds: NotNegative | None = None
    valid_share: Fraction = 0.0
    split_seed: Annotated[int, msgspec.Meta(ge=0, lt=2**32)] = 42
    statistics: Literal["all", "train"] = "all"
    ctc_subsampling: Step | None = None
    ctc_field: Step = 1

    def excludes(self, seconds: float) -> str | None:
        """Say why a clip of this length is left out, if it is."""
        if seconds < self.min_seconds:
            return f"it lasts {seconds:.3f} s, under {self._reason('min_seconds')}"
        if self.max_seconds and seconds > self.max_seconds:
            return f"it lasts {seconds:.3f} s, over {self._reason('max_seconds')}"
        return None

    def _reason(self, key: str) -> str:
        return f"corpus.{key} ({getattr(self, key):g})"


class _NarrowedCorpus(CorpusSettings, frozen=True, kw_only=True):
    """The corpus table, with limits that the rest of the recipe sets, and the reason for each."""

    reasons: dict[str, str]

    def _reason(self, key: str) -> str:
        return self.reasons.get(key) or super()._reason(key)


class BatchSettings(Table, frozen=True, kw_only=True):
    shortest_first: Annotated[int, msgspec.Meta(ge=0)] = 0
    crop_frames: Annotated[int, msgspec.Meta(ge=1, le=2**31)] | None = None


_TABLES: dict[str, type[Table]] = {
    "corpus": CorpusSettings,
    "audio": AudioSettings,
    "text": TextSettings,
    "batch": BatchSettings,
    "augment": AugmentSettings,
}


@dataclass(frozen=True)
class Settings(Context):
    """All of a recipe. `written` and `tables` have its features and the rest as they were given.

    `unasked` names those of `features` that are stored only for others to be made from.
    """

    name: str
    description: str
    corpus: CorpusSettings
    batch: BatchSettings
    augment: AugmentSettings
    speakers: Mapping[str, int]
    written: Mapping[str, Feature]
    tables: Mapping[str, Table]
    unasked: tuple[str, ...] = ()

    def __reduce__(self) -> tuple[Any, ...]:
        return parse, (self.tree(),)

    def tree(self) -> Tree:
        """Return every setting, as new nested dictionaries. One that is not set is None."""
        features = {
            name: {"kind": KIND_NAMES[type(feature)], **_in_reading_order(feature)}
            for name, feature in self.written.items()
        }
        tables = {name: msgspec.structs.asdict(table) for name, table in self.tables.items()}
        labels = {"name": self.name, "description": self.description}
        return {**labels, **tables, "features": features, "speakers": dict(self.speakers)}

    def files(self) -> dict[str, str]:
        """Return the files that are named, by their settings' keys."""
        tables = {"text": self.text} | {f"features.{n}": f for n, f in self.features.items()}
        named = {f"{k}.{key}": getattr(t, key) for k, t in tables.items() for key in t.files}
        return {key: file for key, file in named.items() if file is not None}


def _in_reading_order(feature: Feature) -> Tree:
    """Put what a feature is before where it comes from and how it is batched."""
    values = msgspec.structs.asdict(feature)
    last = ("from_column", "stored_as", "reject_flat", *feature.batch_settings)
    return dict(sorted(values.items(), key=lambda item: item[0] in last))


def parse(tree: Tree) -> Settings:
    """Check a recipe. Values may be strings, as they come from a command line."""
    kinds = {name: _kind(name, table) for name, table in _subtree(tree, "features").items()}
    _refuse_unknown_keys(tree, kinds)
    tables: Tree = {key: _table(key, _subtree(tree, key), kind) for key, kind in _TABLES.items()}
    written = {n: _table(f"features.{n}", tree["features"][n], kind) for n, kind in kinds.items()}
    known = {}
    for name, feature in written.items():
        with _within(f"features.{name}"):
            known[name] = feature.resolved(tables["audio"], tables["text"])
    settings = Settings(
        name=_convert("name", tree.get("name", "custom"), str),
        description=_convert("description", tree.get("description", ""), str),
        **tables,
        tables=MappingProxyType(tables),
        features=MappingProxyType({n: feature for n, feature in known.items() if feature.enabled}),
        known=MappingProxyType(known),
        written=MappingProxyType(written),
        speakers=MappingProxyType(
            _convert("speakers", _subtree(tree, "speakers"), dict[str, SpeakerId])
        ),
    )
    if not any(isinstance(feature, StoredFeature) for feature in settings.features.values()):
        raise UsageError('there are no features. Add some, or start with: extends = "fastpitch"')
    with _within("text"):
        settings.text.check()
    followed = {getattr(feature, "spectrogram", None) for feature in settings.features.values()}
    for name in (name for name, feature in known.items() if feature.enabled or name in followed):
        with _within(f"features.{name}"):
            known[name].check(settings)
    has_tokens = any(isinstance(each, TokensFeature) for each in settings.features.values())
    if settings.text.learns and not (has_tokens or settings.text.vocabulary):
        settings = replace(settings, text=TextSettings())  # there is nothing to learn symbols for
    return _fit_for_batches(settings)


def _fit_for_batches(settings: Settings) -> Settings:
    """Check what happens at batch time, and add what that needs of a store."""
    check_needs(settings)
    if unasked := unasked_audio(settings):
        settings = replace(
            settings,
            features=MappingProxyType({**settings.features, **unasked}),
            known=MappingProxyType({**settings.known, **unasked}),
            unasked=tuple(unasked),
        )
    with _within("augment"):
        settings.augment.check(settings, settings.features)
    if settings.batch.crop_frames:
        with _within("batch"):
            check_crop(settings, settings.features, "crop_frames")
    return replace(settings, corpus=_narrowed(settings))


def _narrowed(settings: Settings) -> CorpusSettings:
    """Return limits that also leave out the clips which no batch could hold."""
    own, rate, reasons = settings.corpus, settings.audio.rate, {}
    limits = msgspec.structs.asdict(own)
    least = shortest_clip(settings, settings.batch.crop_frames, "batch.crop_frames")
    if least and least.samples / rate > own.min_seconds:
        limits["min_seconds"], reasons["min_seconds"] = least.samples / rate, least.reason
    if (most := longest_clip(settings)) and most.samples / rate < (own.max_seconds or math.inf):
        limits["max_seconds"], reasons["max_seconds"] = most.samples / rate, most.reason
    return _NarrowedCorpus(**limits, reasons=reasons) if reasons else own


def changed_augment(settings: Settings, changes: Tree, used: Collection[str]) -> AugmentSettings:
    """Return the augment table with changes, checked against the features that are `used`."""
    _refuse_unknown_keys({"augment": changes}, {})
    augment = _table("augment", msgspec.structs.asdict(settings.augment) | changes, AugmentSettings)
    with _within("augment"):
        augment.check(settings, used)
    return augment


def flatten(tree: Mapping[str, Any], prefix: str = "") -> Tree:
    """Return the values of nested tables under dotted keys."""
    flat: Tree = {}
    for key, value in tree.items():
        if isinstance(value, Mapping) and f"{prefix}{key}" != "speakers":
            flat |= flatten(value, f"{prefix}{key}.")
        else:
            flat[f"{prefix}{key}"] = value
    return flat


def means_none(value: Any) -> bool:
    """TOML and command lines have no None, so they write it as a word."""
    return value is None or (isinstance(value, str) and value.lower() in ("none", "null", ""))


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


@contextmanager
def _within(table: str) -> Iterator[None]:
    try:
        yield
    except SettingError as error:
        raise UsageError(f"{table}.{error}") from None


def _subtree(tree: Tree, key: str) -> Tree:
    table = tree.get(key, {})
    if not isinstance(table, dict):
        raise UsageError(f"{key} is a table of settings, and cannot be set to {table!r}.")
    return table


def _kind(name: str, table: Any) -> type[Feature] | None:
    """Return a feature's class, or None if it has no kind, as when its name is misspelt."""
    if not isinstance(table, dict):
        raise UsageError(f"features.{name} is a table of settings, and cannot be {table!r}.")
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


def _refuse_unknown_keys(tree: Tree, kinds: Mapping[str, type[Feature] | None]) -> None:
    features = {f"features.{name}": kind for name, kind in kinds.items() if kind}
    known = ["name", "description", "speakers", *(f"{table}.kind" for table in features)]
    for table, schema in (_TABLES | features).items():
        known += [f"{table}.{field}" for field in schema.__struct_fields__]
    unknown = [key for key in flatten(tree) if key not in known and key not in _TABLES]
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


def _table(key: str, values: Tree, kind: type[_Table] | None) -> _Table:
    assert kind is not None  # refused with the unknown keys
    given = [field for field in msgspec.structs.fields(kind) if field.name in values]
    return kind(**{f.name: _convert(f"{key}.{f.name}", values[f.name], f.type) for f in given})


def _convert(key: str, value: Any, annotation: Any) -> Any:
    if isinstance(value, np.ndarray | np.generic):
        value = value.tolist()
    if isinstance(value, os.PathLike):
        value = os.fspath(value)
    readings: list[Any] = [None] if means_none(value) else []
    if isinstance(value, str) and value.startswith("["):
        with suppress(tomllib.TOMLDecodeError):
            readings.append(tomllib.loads(f"value = {value}")["value"])
    readings.append(value)
    if type(value) in (int, float):
        readings.append(str(value))  # variant = 0.9
    if isinstance(value, str) and re.fullmatch("[0-9]{1,18}", value):
        readings.append(int(value))  # where a string would do too, none is taken as a number
    for reading in readings:
        with suppress(msgspec.ValidationError):
            result = msgspec.convert(reading, annotation, strict=False)
            parts = result if isinstance(result, tuple) else [result]
            if all(math.isfinite(part) for part in parts if isinstance(part, float)):
                return result
    wanted = _describe(inspect.type_info(annotation), value)
    if isinstance(value, list | tuple) and len(value) > 8:
        for at, each in enumerate(value):  # to name the one at fault
            _convert(f"{key}[{at}]", [each], annotation)
    raise UsageError(f"{key} is {value!r:.200}, but must be {wanted}")


def _describe(kind: inspect.Type, value: Any) -> str:
    match kind:
        case inspect.UnionType(types=(first, *others)):
            optional = any(isinstance(other, inspect.NoneType) for other in others)
            timed = any(isinstance(other, inspect.StrType) for other in others)
            wanted = _describe(first, value) + timed * ' It may also be a time, such as "10ms".'
            return ("none or " if optional else "") + wanted
        case inspect.LiteralType(values=values):
            choices = [str(choice) for choice in values]
            close = difflib.get_close_matches(str(value), choices, n=1, cutoff=0.8)
            return f"one of: {', '.join(choices)}." + (
                f" Did you mean {close[0]!r}?" if close else ""
            )
        case inspect.IntType() | inspect.FloatType():
            bounds = {"above": kind.gt, "at least": kind.ge, "at most": kind.le}
            limits = " and ".join(
                f"{w} {bound:g}" for w, bound in bounds.items() if bound is not None
            )
            noun = "a whole number" if isinstance(kind, inspect.IntType) else "a number"
            return f"{noun}, {limits}." if limits else f"{noun}."
        case inspect.TupleType(item_types=items):
            return f"a list of {len(items)}, each {_describe(items[0], value)}"
        case inspect.VarTupleType(item_type=inspect.FloatType() as item):
            return f"a list, each {_describe(item, value)}"
        case inspect.VarTupleType():
            return "a list of strings."
        case inspect.DictType():
            return "a table from names to whole numbers."
        case inspect.BoolType():
            return "true or false."
    return "a string."
