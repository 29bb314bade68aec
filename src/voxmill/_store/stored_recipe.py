"""A store's recipe, which a later release may have written.

What is stored can be read without all of it. So the settings that are not understood are set
aside, and whatever would need one of them is refused by its name.
"""

import copy
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, TypeVar

import msgspec

from voxmill._base.arrays import Array
from voxmill._base.errors import SettingError, UsageError, VoxmillError
from voxmill._base.settings import Table
from voxmill._features import KINDS
from voxmill._features.base import (
    AUDIO,
    TEXT,
    Compute,
    DerivedFeature,
    Feature,
    FrameFeature,
    StoredFeature,
)
from voxmill._features.evaluator import Evaluator
from voxmill._features.spectrogram import SpectrogramFeature
from voxmill._features.tokens import TokensFeature, tokens_of
from voxmill._recipes.constraints import hidden_audio
from voxmill._recipes.recipe import Recipe, settings_of
from voxmill._recipes.saved import Statistics
from voxmill._recipes.schema import Settings, Tree, parse
from voxmill._recipes.values import convert
from voxmill._store.manifest import FeatureEntry, refuse
from voxmill._store.stand_ins import AsStored, Refused
from voxmill._text.front_end import FrontEnd

_Table = TypeVar("_Table", bound=Table)
_Entries = Mapping[str, FeatureEntry]


def stored_recipe(
    tree: Tree, entries: _Entries, statistics: Mapping[str, Statistics] | None = None
) -> Recipe:
    """Return the recipe of a store that has these features."""
    try:
        if all(entry.is_readable for entry in entries.values()):
            return Recipe(tree, statistics)
    except UsageError:
        pass
    return _PartlyKnownRecipe(tree, entries, statistics)


def unknown_in(recipe: Recipe) -> list[str]:
    """Name the settings of a store's recipe that are not understood."""
    settings = settings_of(recipe)
    return list(settings.unknown.values()) if isinstance(settings, _PartlyKnown) else []


def require_known(
    settings: Settings, parts: Iterable[str], task: str, advice: str = "", *, keys: bool = True
) -> None:
    """Refuse a task unless these tables are understood. Without `keys`, unknown keys may pass."""
    if isinstance(settings, _PartlyKnown) and (cause := settings.cause(parts, keys=keys)):
        refuse(task, cause, advice)


@dataclass(frozen=True)
class _PartlyKnown(Settings):
    """Its tree is whole, so that no recipe can be made from it that lacks the unknown settings.

    `unknown` has the words for each, by its key. Those `defaulted` have a known key, and stand at
    their defaults here.
    """

    given: Tree = field(default_factory=dict)
    entries: _Entries = field(default_factory=dict)
    unknown: dict[str, str] = field(default_factory=dict)
    defaulted: set[str] = field(default_factory=set)

    def __reduce__(self) -> tuple[Any, ...]:
        return _understand, (self.given, self.entries)

    def tree(self) -> Tree:
        return dict(_overlaid(super().tree(), copy.deepcopy(self.given)))

    def cause(self, parts: Iterable[str], *, keys: bool = True) -> str | None:
        """Name an unknown setting within these tables."""
        starts = tuple(f"{part}." for part in parts)
        for key, words in self.unknown.items():
            if (keys or key in self.defaulted) and f"{key}.".startswith(starts):
                return words
        return None

    def parts_of(self, name: str) -> set[str]:
        """Name the tables that a feature is computed from. An unknown one may be among them."""
        names, parts = [name], {key for key in self.unknown if "." not in key}
        for feature in map(self.known.__getitem__, names):
            named = [*msgspec.structs.astuple(feature), *getattr(feature, "needs", tuple)()]
            names += [other for other in self.known if other in named and other not in names]
            parts.add("text" if getattr(feature, "source", None) == TEXT else "audio")
        return parts | {f"features.{each}" for each in names}

    def read(self, key: str, values: Any, kind: type[_Table], /, **own: Any) -> _Table:
        """Return a table without its unknown settings, which are noted."""
        types = {each.name: each.type for each in msgspec.structs.fields(kind)}
        for name, value in values.items():
            if name not in types:
                self.unknown[f"{key}.{name}"] = f"the setting {key}.{name}"
                continue
            try:
                own.setdefault(name, convert(name, value, types[name]))
            except UsageError:
                self.note(f"{key}.{name}", value)
        return kind(**own)

    def note(self, key: str, value: Any) -> str:
        """Note a known setting whose value is unknown, or does not go with the others."""
        self.defaulted.add(key)
        return self.unknown.setdefault(key, f"{key}={value!r:.60}")


def _overlaid(under: Any, over: Any) -> Any:
    if not (isinstance(under, dict) and isinstance(over, dict)):
        return over
    return under | {key: _overlaid(under.get(key), value) for key, value in over.items()}


def _understand(tree: Tree, entries: _Entries) -> _PartlyKnown:
    plain = parse({"features": {"audio": {"kind": "audio"}}})
    own = {key: tree[key] for key in ("name", "description", "speakers") if key in tree}
    settings = _PartlyKnown(**vars(plain) | own, given=tree, entries=entries)
    for key in tree.keys() - {*own, *plain.tables, "features"}:
        settings.unknown[key] = f"the setting {key}"
    tables = {k: settings.read(k, tree.get(k, {}), type(t)) for k, t in plain.tables.items()}
    written: dict[str, Feature] = {}
    known: dict[str, Feature] = {}
    features: dict[str, Feature] = {}
    settings = replace(settings, tables=tables, written=written, known=known, features=features)
    settings = replace(settings, **tables)  # type: ignore[arg-type]
    try:
        settings.text.check()
    except SettingError as error:
        if not settings.cause(["text"], keys=False):
            settings.note(f"text.{error.args[0]}", getattr(settings.text, error.args[0], None))

    for name, table in tree["features"].items():
        key, kind = f"features.{name}", KINDS.get(str(table.get("kind")))
        if kind is None:
            known[name] = _stand_in(settings, name, settings.note(f"{key}.kind", table.get("kind")))
        else:
            values = {k: value for k, value in table.items() if k != "kind"}
            known[name] = written[name] = settings.read(key, values, kind)
        if table.get("enabled", True):
            features[name] = known[name]
    for turn in range(len(known) + 1):  # a stand-in may fail the checks of those that name it
        for name in [name for name in written if not isinstance(known[name], AsStored | Refused)]:
            known[name] = _checked(settings, name, check=turn > 0)
            features |= {name: known[name]} if name in features else {}

    hidden = [name for name in entries if name not in features]
    for name in hidden:
        audio = None if name in known else hidden_audio(settings).get(name)
        feature = known.get(name) or audio or _stand_in(settings, name, f"the feature {name}")
        features[name] = known[name] = feature
    for name in sorted(features, key=lambda name: isinstance(features[name], DerivedFeature)):
        if cause := _unfit_for_batches(settings, name):
            features[name] = Refused(name=name, cause=cause, in_rows=_fits_rows(settings, name))
            if name not in entries and not isinstance(written.get(name), StoredFeature):
                hidden.append(name)  # or it would keep the default batches from what is stored
    return replace(settings, hidden=tuple(dict.fromkeys(hidden)))


def _checked(settings: _PartlyKnown, name: str, *, check: bool) -> Feature:
    """Return a feature of a known kind, or a stand-in if it does not go with the rest."""
    feature = settings.known[name]
    try:
        feature = feature.resolved(settings.audio, settings.text)
        if check and feature.enabled:
            settings.known[name].check(settings)
    except (VoxmillError, LookupError) as error:
        key = error.args[0] if isinstance(error, SettingError) else "kind"
        cause = settings.cause(settings.parts_of(name), keys=False)
        cause = cause or settings.note(f"features.{name}.{key}", getattr(feature, key, None))
        return _stand_in(settings, name, cause)
    return feature


def _stand_in(settings: _PartlyKnown, name: str, cause: str) -> Feature:
    if (entry := settings.entries.get(name)) is None:
        return Refused(name=name, cause=cause, in_rows=False)
    table = settings.given["features"].get(name, {})
    values = {key: table[key] for key in FrameFeature.batch_settings if key in table}
    # Zeros that its statistics did not meet were left out of them, as pitch's are.
    skipped = table.get("skip_zeros", entry.moments and min(entry.moments.min, default=0) > 0)
    written = settings.written.get(name)
    own = {
        "step": entry.shape,
        "kept_as": entry.dtype,
        "skip_zeros": getattr(written, "zero_is_missing", bool(skipped)),
        "sample_deviation": bool(getattr(written, "ddof", 0)),
    }
    if values.get("pad_value") == "<pad>" and settings.text.learns:
        del values["pad_value"]  # which is the first of a learnt vocabulary
    return settings.read(f"features.{name}", values, AsStored, cause=cause, **own)


def _fits_rows(settings: _PartlyKnown, name: str) -> bool:
    """Say whether what is stored of a feature is its values, and not alternatives to draw from."""
    entry, written = settings.entries.get(name), settings.written.get(name)
    drawn = entry and entry.shape and isinstance(written, TokensFeature)
    return bool(entry and entry.is_readable and not drawn)


def _unfit_for_batches(settings: _PartlyKnown, name: str) -> str | None:
    """Name what a feature's batches would need, of all that is not understood."""
    feature, key, entry = settings.features[name], f"features.{name}", settings.entries.get(name)
    if isinstance(feature, Refused):
        return feature.cause
    if isinstance(feature, DerivedFeature):
        sources = map(settings.features.get, [*feature.axes(), feature.reads() or ""])
        refused = (each.cause for each in sources if isinstance(each, Refused))
        return settings.cause([key]) or next(refused, None)
    assert isinstance(feature, StoredFeature)
    if entry is None:
        return settings.cause(settings.parts_of(name))
    if not entry.is_readable:
        return settings.note(f"{key}.stored_as", entry.stored_as)
    own = settings.cause((f"{key}.{each}" for each in feature.batch_settings), keys=False)
    return own or (None if _can_pad(settings, name) else settings.cause(settings.parts_of(name)))


def _can_pad(settings: _PartlyKnown, name: str) -> bool:
    """Say whether a stored feature's batches are the same whatever its unknown settings mean."""
    feature, entry = settings.features[name], settings.entries[name]
    table = settings.given["features"].get(name, {})
    if table.get("pad_to_seconds"):  # with silence, which is computed
        known = isinstance(feature, SpectrogramFeature) and feature.pad_to_seconds
        return bool(known) and Evaluator(settings).fingerprint(name) == entry.fingerprint
    if table.get("pad_value") == "<pad>" and not settings.text.learns:
        return isinstance(feature, TokensFeature) and not settings.cause(["text"], keys=False)
    if isinstance(feature, TokensFeature):
        return feature.shape(settings) == entry.shape
    return not isinstance(feature, AsStored) or (
        _fits_rows(settings, name) and not table.get("standardise")
    )


class _GuardedEvaluator(Evaluator):
    def sources(self, name: str) -> frozenset[str]:
        return super().sources(name) if name in self.computable else frozenset()

    def function(self, name: str) -> Compute:
        assert isinstance(self.context, _PartlyKnown)
        require_known(self.context, self.context.parts_of(name), f"compute {name}")
        return super().function(name)


class _PartlyKnownRecipe(Recipe):
    _settings: _PartlyKnown

    def __init__(
        self, tree: Tree, entries: _Entries, statistics: Mapping[str, Statistics] | None
    ) -> None:
        self._settings, self._statistics = _understand(tree, entries), dict(statistics or {})

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self._settings.given, self._settings.entries, self._statistics)

    def encode(self, text: str) -> list[int]:
        for name in tokens_of(self._settings):
            require_known(self._settings, self._settings.parts_of(name), "encode text")
        return super().encode(text)

    def extract(self, *arguments: Any, **options: Any) -> dict[str, Array]:
        for name in self._settings.features:
            own = self._settings.written.get(name)
            if own is None or getattr(own, "source", None) == AUDIO:
                require_known(self._settings, self._settings.parts_of(name), f"extract {name}")
        return super().extract(*arguments, **options)

    @cached_property
    def _evaluator(self) -> Evaluator:
        return _GuardedEvaluator(self._settings)

    @cached_property
    def _front_end(self) -> FrontEnd:
        parts = ["text"] if tokens_of(self._settings) else ["text", "features"]
        require_known(self._settings, parts, "use the text front end")
        return super()._front_end
