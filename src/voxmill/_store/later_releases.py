"""Reading a store's recipe, which a later release may have written.

What is stored can be read without understanding all of the recipe. So the unknown settings are set
aside, and whatever would need one of them is refused by its name.
"""

import copy
from collections.abc import Callable, Iterable, Mapping
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, ClassVar, NoReturn, TypeVar

import msgspec

from voxmill._base.arrays import Array
from voxmill._base.errors import SettingError, UsageError, VoxmillError
from voxmill._base.settings import Table, fields_of
from voxmill._features import KINDS, base
from voxmill._features.audio import AudioFeature
from voxmill._features.base import AUDIO, TEXT, Axis, Compute, Context, Feature
from voxmill._features.evaluator import Evaluator, Utterance
from voxmill._features.spectrogram import spectrograms_of
from voxmill._features.tokens import tokens_of
from voxmill._recipes.constraints import hidden_features
from voxmill._recipes.recipe import Recipe, Statistics, settings_of
from voxmill._recipes.schema import Settings, parse, split_text_table
from voxmill._recipes.tree import Tree, convert
from voxmill._store.manifest import FeatureEntry, refuse
from voxmill._text.base import TextSettings
from voxmill._text.encoder import Encoder

_Table = TypeVar("_Table", bound=Table)
_Entries = Mapping[str, FeatureEntry]


def stored_recipe(
    tree: Tree, entries: _Entries, statistics: Mapping[str, Statistics] | None = None
) -> Recipe:
    """Return the recipe of a store that has these features."""
    if all(entry.is_readable for entry in entries.values()):
        with suppress(UsageError):
            return Recipe(tree, statistics)
    return _PartlyKnownRecipe(tree, entries, statistics)


def unknown_in(recipe: Recipe) -> list[str]:
    """Name the settings of a store's recipe that are not understood."""
    settings = settings_of(recipe)
    return list(settings.unknown.values()) if isinstance(settings, _PartlyKnown) else []


def refused_in(settings: Settings) -> Mapping[str, bool]:
    """Name the features that no batch can have, and say of each whether rows have it as stored."""
    return settings.refused if isinstance(settings, _PartlyKnown) else {}


def require_known(
    settings: Settings, parts: Iterable[str], task: str, advice: str = "", *, keys: bool = True
) -> None:
    """Refuse a task unless these tables are understood. Without `keys`, unknown keys may pass."""
    if isinstance(settings, _PartlyKnown) and (cause := settings.cause(parts, keys=keys)):
        refuse(task, cause, advice)


def remaker_of(settings: Settings, name: str, entry: FeatureEntry) -> Callable[[Array, int], Array]:
    """Return what makes an audio feature from a clip's samples and rate, as it was first made.

    The fingerprint shows whether an unknown setting, or a later algorithm, had a part in that.
    """
    feature, task = settings.known.get(name), f"make {name} from its clips"
    if isinstance(feature, AudioFeature):
        evaluator = Evaluator(
            Context(settings.audio, settings.text, {name: feature}, settings.known)
        )
        with suppress(UsageError):
            if evaluator.fingerprint(name) == entry.fingerprint:
                return lambda *audio: Utterance(evaluator, audio=audio)[name]
    advice = f", or prepare the store with features.{name}.stored_as=plain"
    cause = settings.cause(settings.parts_of(name)) if isinstance(settings, _PartlyKnown) else None
    return refuse(task, cause or f"another way to compute {name}", advice)


class _OpaqueFeature(base.FrameFeature, frozen=True, kw_only=True):
    """A stored feature whose making is unknown, which is still padded and normalised.

    A prior may count its steps as frames, but nothing can tell where in the clip they lie.
    """

    source: ClassVar[str] = ""  # by which the Loader knows that its steps may be frames

    cause: str
    step: tuple[int, ...]
    dtype: str  # type: ignore[misc]  # other kinds fix these three for the whole class
    batch_dtype: str
    ddof: int  # type: ignore[misc]
    zero_is_missing: bool

    def shape(self, context: Context) -> tuple[int, ...]:
        return self.step

    def axis(self, context: Context) -> Axis:
        return Axis("free", context.name_of(self))

    def frames(self, context: Context) -> NoReturn:
        refuse("tell a feature's frames", self.cause)

    def build(self, context: Context) -> Compute:
        refuse("compute a feature", self.cause)


class _RefusedFeature(base.DerivedFeature, frozen=True, kw_only=True):
    """A feature that no batch can have. Asking for it raises an error that gives the `cause`."""

    name: str
    cause: str

    def reads(self) -> NoReturn:
        refuse(f"give {self.name}", self.cause, ", or do without it")

    def axes(self) -> tuple[str, ...]:
        return ()


@dataclass(frozen=True)
class _PartlyKnown(Settings):
    """The settings that are understood of a recipe, with a record of those that are not.

    Its tree is whole, so that no recipe can be made from it that lacks the unknown settings.
    """

    given: Tree = field(default_factory=dict)  # the manifest's recipe
    entries: _Entries = field(default_factory=dict)  # the manifest's features
    unknown: dict[str, str] = field(default_factory=dict)  # what messages call each, by its key
    defaulted: set[str] = field(default_factory=set)  # known keys, left at their defaults here
    refused: dict[str, bool] = field(default_factory=dict)  # see `refused_in`

    def __reduce__(self) -> tuple[Any, ...]:
        return _understand, (self.given, self.entries)

    def tree(self) -> Tree:
        return dict(_overlaid(super().tree(), copy.deepcopy(self.given)))

    @cached_property
    def as_written(self) -> Context:
        """The features of known kinds, before any was replaced, and whether or not they are on."""
        return Context(self.audio, self.text, self.written, self.written)

    def cause(self, parts: Iterable[str], *, keys: bool = True) -> str | None:
        """Name an unknown setting within these tables, or without `keys` an unknown value."""
        starts = tuple(f"{part}." for part in parts)
        for key, words in self.unknown.items():
            if (keys or key in self.defaulted) and f"{key}.".startswith(starts):
                return words
        return None

    def parts_of(self, name: str) -> set[str]:
        """Name the tables that a feature is computed from. Any unknown table may be among them."""
        stored = replace(self, features=self.known).stored
        parts = {key for key in self.unknown if "." not in key}
        names = [name]
        for each in names:  # which grows by the features that each one needs or names
            needs = stored[each].needs() if each in stored else ()
            named = [*msgspec.structs.astuple(self.known[each]), *needs]
            names += [other for other in self.known if other in named and other not in names]
            from_text = each in stored and stored[each].source == TEXT
            parts |= {f"features.{each}", "text" if from_text else "audio"}
        return parts

    def read(self, key: str, values: Any, kind: type[_Table], /, **own: Any) -> _Table:
        """Return a table without its unknown settings, which are noted."""
        fields = fields_of(kind)
        for name, value in values.items():
            if name not in fields:
                self.unknown[f"{key}.{name}"] = f"the setting {key}.{name}"
                continue
            try:
                own.setdefault(name, convert(name, value, fields[name].type))
            except UsageError:
                self.note(f"{key}.{name}", value)
        return kind(**own)

    def note(self, key: str, value: Any) -> str:
        """Note a known setting whose value is unknown, or does not go with the others."""
        self.defaulted.add(key)
        return self.unknown.setdefault(key, f"{key}={value!r:.60}")

    def having(self, name: str, feature: Feature, *, enable: bool = False) -> "_PartlyKnown":
        """Return the settings with a feature added or replaced. Unless enabled, it stays off."""
        is_on = enable or name in self.features
        features = {**self.features, name: feature} if is_on else self.features
        return replace(self, features=features, known={**self.known, name: feature})


def _overlaid(under: Any, over: Any) -> Any:
    if not (isinstance(under, dict) and isinstance(over, dict)):
        return over
    return under | {key: _overlaid(under.get(key), value) for key, value in over.items()}


def _understand(tree: Tree, entries: _Entries) -> _PartlyKnown:
    """Read a recipe as `parse` does, but note each fault, and replace the features it affects."""
    settings = _read_features(_read_tables(tree, entries))
    return _refuse_unbatchable(_add_hidden(_check_features(settings)))


def _read_tables(tree: Tree, entries: _Entries) -> _PartlyKnown:
    """Return the settings of everything but the features."""
    defaults = parse({"features": {"audio": {"kind": "audio"}}})
    labels = {key: tree[key] for key in ("name", "description", "speakers") if key in tree}
    settings = _PartlyKnown(**vars(replace(defaults, **labels)), given=tree, entries=entries)
    for key in tree.keys() - {*labels, *defaults.tables, "features"}:
        settings.unknown[key] = f"the setting {key}"
    tables: Tree = {}
    for key, default in defaults.tables.items():
        kind, table = type(default), tree.get(key, {})
        if key == "text":
            kind, table, unsuited = split_text_table(table)
            for name, value in unsuited.items():
                settings.note(f"text.{name}", value)
        tables[key] = settings.read(key, table, kind)
    settings = replace(settings, **tables, tables=tables, written={}, known={}, features={})
    try:
        settings.text.check()
    except SettingError as error:
        if not settings.cause(["text"], keys=False):
            settings.note(f"text.{error.args[0]}", getattr(settings.text, error.args[0], None))
    return settings


def _read_features(settings: _PartlyKnown) -> _PartlyKnown:
    for name, table in settings.given["features"].items():
        if kind := KINDS.get(str(table.get("kind"))):
            values = {key: value for key, value in table.items() if key != "kind"}
            feature = settings.read(f"features.{name}", values, kind)
            settings = replace(settings, written={**settings.written, name: feature})
        else:
            cause = settings.note(f"features.{name}.kind", table.get("kind"))
            feature = _replacement(settings, name, cause)
        settings = settings.having(name, feature, enable=table.get("enabled", True))
    return settings


def _check_features(settings: _PartlyKnown) -> _PartlyKnown:
    """Resolve the features of known kinds, and replace those that do not go with the rest."""
    valid = list(settings.written)
    # The first pass only resolves. Each replacement may then fail those that name it, in turn.
    for turn in range(len(valid) + 1):
        for name in valid.copy():
            feature = settings.known[name]
            try:
                if turn == 0:
                    feature = feature.resolved(settings.audio, settings.text)
                elif feature.enabled:
                    feature.check(settings)
            except (VoxmillError, LookupError) as error:
                cause = settings.cause(settings.parts_of(name), keys=False)
                if cause is None:
                    key = error.args[0] if isinstance(error, SettingError) else "kind"
                    cause = settings.note(f"features.{name}.{key}", getattr(feature, key, None))
                feature = _replacement(settings, name, cause)
                valid.remove(name)
            settings = settings.having(name, feature)
    return settings


def _add_hidden(settings: _PartlyKnown) -> _PartlyKnown:
    """Add the features that are stored though the recipe does not ask for them."""
    hidden = tuple(name for name in settings.entries if name not in settings.features)
    for name in hidden:
        feature = settings.known.get(name) or hidden_features(settings).get(name)
        if feature is None:
            feature = _replacement(settings, name, f"the feature {name}")
        settings = settings.having(name, feature, enable=True)
    return replace(settings, hidden=hidden)


def _refuse_unbatchable(settings: _PartlyKnown) -> _PartlyKnown:
    for name in [*settings.stored, *settings.derived]:  # the derived may rest on a refused one
        if cause := _why_unbatchable(settings, name):
            settings.refused[name] = _fits_rows(settings, name)
            # It stays in `known`, which gives its statistics and what others are computed from.
            features = {**settings.features, name: _RefusedFeature(name=name, cause=cause)}
            settings = replace(settings, features=features)
            if name not in settings.entries and name not in settings.as_written.stored:
                # Or it would keep the default batches from what is stored.
                settings = replace(settings, hidden=(*settings.hidden, name))
    return settings


def _replacement(settings: _PartlyKnown, name: str, cause: str) -> Feature:
    """Return what takes the place of a feature that is not understood."""
    entry = settings.entries.get(name)
    if entry is None:
        return _RefusedFeature(name=name, cause=cause)
    table = settings.given["features"].get(name, {})
    values = {key: table[key] for key in _OpaqueFeature.batch_settings if key in table}
    if values.get("pad_value") == "<pad>" and settings.text.learns:
        del values["pad_value"]  # which is the first of a learnt vocabulary
    own: Tree = {"cause": cause, "step": entry.shape, "dtype": entry.dtype}
    own["batch_dtype"] = "int64" if entry.dtype == "int32" else entry.dtype
    if written := settings.as_written.scalable.get(name):
        own |= {"zero_is_missing": written.zero_is_missing, "ddof": written.ddof}
    else:  # Zeros that its statistics did not meet were left out of them, as pitch's are.
        no_zeros = entry.moments is not None and min(entry.moments.min, default=0) > 0
        own |= {"zero_is_missing": bool(table.get("skip_zeros", no_zeros)), "ddof": 0}
    return settings.read(f"features.{name}", values, _OpaqueFeature, **own)


def _fits_rows(settings: _PartlyKnown, name: str) -> bool:
    """Say whether what is stored of a feature is its values, and not alternatives to draw from."""
    entry = settings.entries.get(name)
    if entry is None or not entry.is_readable:
        return False
    return not (entry.shape and name in tokens_of(settings.as_written))


def _why_unbatchable(settings: _PartlyKnown, name: str) -> str | None:
    """Name what a feature's batches would need, of all that is not understood."""
    key = f"features.{name}"
    causes = {n: f.cause for n, f in settings.derived.items() if isinstance(f, _RefusedFeature)}
    if name in causes:
        return causes[name]
    if derived := settings.derived.get(name):
        inherited = (causes[each] for each in (*derived.axes(), derived.reads()) if each in causes)
        return settings.cause([key]) or next(inherited, None)
    if entry := settings.entries.get(name):
        if not entry.is_readable:
            return settings.note(f"{key}.stored_as", entry.stored_as)
        batch_keys = (f"{key}.{each}" for each in settings.stored[name].batch_settings)
        if cause := settings.cause(batch_keys, keys=False):
            return cause
        if _can_pad(settings, name):
            return None
    return settings.cause(settings.parts_of(name))


def _can_pad(settings: _PartlyKnown, name: str) -> bool:
    """Say whether a stored feature's batches are the same whatever its unknown settings mean."""
    entry, table = settings.entries[name], settings.given["features"].get(name, {})
    if table.get("pad_to_seconds"):  # with silence, which is computed
        spectrogram = spectrograms_of(settings).get(name)
        if spectrogram is None or not spectrogram.pad_to_seconds:
            return False
        return Evaluator(settings).fingerprint(name) == entry.fingerprint
    tokens = tokens_of(settings).get(name)
    if table.get("pad_value") == "<pad>" and not settings.text.learns:
        return tokens is not None and not settings.cause(["text"], keys=False)
    if tokens is not None:
        return tokens.shape(settings) == entry.shape
    if isinstance(settings.features[name], _OpaqueFeature):
        return _fits_rows(settings, name) and not table.get("standardise")
    return True


class _GuardedEvaluator(Evaluator):
    """An evaluator that refuses to compute a feature which rests on an unknown setting."""

    def sources(self, name: str) -> frozenset[str]:
        return super().sources(name) if name in self.computable else frozenset()

    def function(self, name: str) -> Compute:
        assert isinstance(self.context, _PartlyKnown)
        require_known(self.context, self.context.parts_of(name), f"compute {name}")
        return super().function(name)


class _PartlyKnownRecipe(Recipe):
    """A recipe that refuses whatever would need one of its unknown settings."""

    _settings: _PartlyKnown

    def __init__(
        self, tree: Tree, entries: _Entries, statistics: Mapping[str, Statistics] | None
    ) -> None:
        self._settings, self._statistics = _understand(tree, entries), dict(statistics or {})

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self._settings.given, self._settings.entries, self._statistics)

    def _reader(self, language: str | None, task: str | None) -> tuple[TextSettings, Encoder]:
        for name in tokens_of(self._settings):
            require_known(self._settings, self._settings.parts_of(name), "encode text")
        return super()._reader(language, task)

    def extract(self, *arguments: Any, **options: Any) -> dict[str, Array]:
        written = self._settings.as_written
        from_audio = [name for name, each in written.stored.items() if each.source == AUDIO]
        for name in self._settings.features:
            if name in from_audio or name not in written.features:
                require_known(self._settings, self._settings.parts_of(name), f"extract {name}")
        return super().extract(*arguments, **options)

    @cached_property
    def _evaluator(self) -> Evaluator:
        return _GuardedEvaluator(self._settings)

    @cached_property
    def _front_end(self) -> Encoder:
        parts = ["text"] if tokens_of(self._settings) else ["text", "features"]
        require_known(self._settings, parts, "use the text front end")
        return super()._front_end
