"""From nested dictionaries to checked settings, and back."""

import math
from collections.abc import Collection, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, replace
from types import MappingProxyType
from typing import Annotated, Any, Literal

import msgspec

from voxmill._audio.conditioning import AudioSettings
from voxmill._base.errors import SettingError, UsageError
from voxmill._base.settings import Fraction, NotNegative, Step, Table
from voxmill._features import kind_name
from voxmill._features.base import Context, Feature, StoredFeature
from voxmill._features.text_settings import TextSettings
from voxmill._recipes.augment import AugmentSettings
from voxmill._recipes.constraints import (
    check_crop,
    check_needs,
    hidden_audio,
    longest_clip,
    shortest_clip,
)
from voxmill._recipes.keys import kind_of, refuse_unknown_keys
from voxmill._recipes.values import convert, read_table

Tree = dict[str, Any]

SpeakerId = Annotated[int, msgspec.Meta(ge=0, lt=2**31)]


class CorpusSettings(Table, frozen=True, kw_only=True):
    max_rejected: Fraction = 0.05
    text_column: str | None = None
    min_seconds: NotNegative = 0.0
    max_seconds: NotNegative | None = None
    valid_share: Fraction = 0.0
    split_seed: Annotated[int, msgspec.Meta(ge=0, lt=2**32)] = 42
    statistics: Literal["all", "train"] = "train"
    ctc_subsampling: Step | None = None
    ctc_field: Step = 1
    unnamed_speakers: tuple[tuple[str, str], ...] | None = None  # name, their corpus's folder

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
    hidden: tuple[str, ...] = ()

    def __reduce__(self) -> tuple[Any, ...]:
        return parse, (self.tree(),)

    def tree(self) -> Tree:
        """Return every setting, as new nested dictionaries. One that is not set is None."""
        features = {
            name: {"kind": kind_name(feature), **_in_reading_order(feature)}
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
    kinds = {name: kind_of(name, table) for name, table in _subtree(tree, "features").items()}
    refuse_unknown_keys(tree, _TABLES, kinds)
    tables: Tree = {
        key: read_table(key, _subtree(tree, key), kind) for key, kind in _TABLES.items()
    }
    written = {
        n: read_table(f"features.{n}", tree["features"][n], kind) for n, kind in kinds.items()
    }
    known = {}
    for name, feature in written.items():
        with _within(f"features.{name}"):
            known[name] = feature.resolved(tables["audio"], tables["text"])
    settings = Settings(
        name=convert("name", tree.get("name", "custom"), str),
        description=convert("description", tree.get("description", ""), str),
        **tables,
        tables=MappingProxyType(tables),
        features=MappingProxyType({n: feature for n, feature in known.items() if feature.enabled}),
        known=MappingProxyType(known),
        written=MappingProxyType(written),
        speakers=MappingProxyType(
            convert("speakers", _subtree(tree, "speakers"), dict[str, SpeakerId])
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
    return _fit_for_batches(settings)


def _fit_for_batches(settings: Settings) -> Settings:
    """Check what happens at batch time, and add what that needs of a store."""
    check_needs(settings)
    if hidden := hidden_audio(settings):
        settings = replace(
            settings,
            features=MappingProxyType({**settings.features, **hidden}),
            known=MappingProxyType({**settings.known, **hidden}),
            hidden=tuple(hidden),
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
    refuse_unknown_keys({"augment": changes}, _TABLES, {})
    augment = read_table(
        "augment", msgspec.structs.asdict(settings.augment) | changes, AugmentSettings
    )
    with _within("augment"):
        augment.check(settings, used)
    return augment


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
