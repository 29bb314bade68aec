"""The one recipe of a mix's stores, and the way from each store's ids to that recipe's.

Stores may differ in their languages and in what they have learnt: vocabularies, classes, speakers
and the figures that normalise. All else that decides a stored value must be alike.
"""

from collections.abc import Iterator, Mapping, Sequence
from functools import cached_property
from itertools import product
from typing import Any

import numpy as np
from msgspec.structs import asdict, replace

from voxmill._base.arrays import Array
from voxmill._base.errors import UsageError, listed
from voxmill._base.hashing import digest, fingerprint
from voxmill._base.settings import Table
from voxmill._corpus.corpus import UNNAMED_SPEAKER
from voxmill._features import kind_name
from voxmill._features.labels import labels_of
from voxmill._features.tokens import tokens_of
from voxmill._features.user.calling import CallsFunction
from voxmill._loading.joint_speakers import JointSpeakers
from voxmill._recipes.recipe import Recipe, differences, settings_of
from voxmill._recipes.schema import Settings
from voxmill._storage.downloads import PIECE_FILES, read_file_or_model
from voxmill._store.later_releases import require_known, stored_recipe
from voxmill._store.snapshot import Snapshot
from voxmill._text.base import TextSettings
from voxmill._text.characters import LearntSettings

_Differences = dict[str, tuple[Any, Any]]  # two values, by their setting's key
_LANGUAGE_KEYS = ("language", "language_column")  # of the tokens of another column
# Features' settings in which stores may differ.
_OWN_TO_A_STORE = ("classes", "aligner", *_LANGUAGE_KEYS)


class Joint:
    """What the stores of a mix share.

    The ids and figures of a `pinned` recipe hold, or else those of the first store. Each store
    then adds what is new in it.
    """

    def __init__(self, snapshots: Sequence[Snapshot], pinned: Recipe | None = None) -> None:
        self._snapshots, self._pinned = snapshots, pinned
        self._stores = [settings_of(each.recipe) for each in snapshots]
        self._all = [settings_of(pinned), *self._stores] if pinned else self._stores

    @cached_property
    def speakers(self) -> JointSpeakers:
        return JointSpeakers(self._snapshots, self._all[0] if self._pinned else None)

    @cached_property
    def recipe(self) -> Recipe:
        """The first store's recipe, with the joint languages, tables and figures."""
        first = self._snapshots[0]
        if not self._pinned and all(s.manifest == first.manifest for s in self._snapshots):
            return first.recipe
        settings = self._stores[0]
        tree, own_text = settings.tree(), asdict(settings.text)
        tree["text"] |= {
            k: value for k, value in asdict(self._text).items() if value != own_text[k]
        }
        for name, key in product(tokens_of(settings), _LANGUAGE_KEYS):
            if len({getattr(each.stored[name], key, None) for each in self._all}) > 1:
                tree["features"][name][key] = None
        for name in labels_of(settings):
            tree["features"][name]["classes"] = self._classes[name][0]
        for name, feature in settings.scalable.items():
            if feature.normalise and (given := self._all[0].scalable.get(name)) and given.normalise:
                tree["features"][name] |= {"mean": given.mean, "std": given.std}
            if feature.normalise and feature.by_speaker:
                tree["features"][name]["speaker_scales"] = self._speaker_scales(name)
        if self.speakers.ids != {UNNAMED_SPEAKER: 0}:
            tree["speakers"] = self.speakers.ids
        tree["corpus"]["unnamed_speakers"] = self.speakers.unnamed or None
        return stored_recipe(tree, first.manifest.features, (self._pinned or first.recipe).stats)

    @cached_property
    def tables(self) -> dict[str, Array]:
        """For each feature in which some id changes, the joint ids: [store, its own id]."""
        found = {name: ids[-len(self._stores) :] for name, (_, ids) in self._classes.items()}
        if tokens_of(self._stores[0]) and _can_grow(self._text):
            symbols = self._text.listed_symbols()
            own = [_ids_among(symbols, each.text.listed_symbols()) for each in self._stores]
            found |= dict.fromkeys(tokens_of(self._stores[0]), own)
        return {name: _table(ids) for name, ids in found.items() if not all(map(_holds, ids))}

    @cached_property
    def identity(self) -> str | None:
        """A hash of the ids, unless the stores alone settle them and none is translated."""
        ids: dict[str, Any] = {name: digest(table) for name, table in self.tables.items()}
        if self._pinned:
            pair = (self.speakers, JointSpeakers(self._snapshots))
            views = range(len(self._stores))
            own = [[s.ids[name] for n in views for name in s.names_in(n).values()] for s in pair]
            ids |= {"speakers": own[0]} if own[0] != own[1] else {}
        return fingerprint(ids) if ids else None

    def additions(self) -> dict[str, list[str]]:
        """List what the stores add to each of the pinned recipe's tables, or the first store's."""
        base = self._all[0]
        found = {"symbols": list(self._text.listed_symbols()[len(base.text.listed_symbols()) :])}
        for name, (classes, ids) in self._classes.items():
            found[f"classes of {name}"] = list(classes[len(ids[0]) :])
        if self._pinned:
            known = base.speakers or {UNNAMED_SPEAKER}
            found["speakers"] = [name for name in self.speakers.ids if name not in known]
        return {key: names for key, names in found.items() if names}

    def check(self) -> None:
        """Raise UsageError unless the same values mean the same in all the stores."""
        for other in self._snapshots[1:]:
            _check_stores(self._snapshots[0], other)
        if self._pinned:
            _check_pinned(self._all[0], self._snapshots[0])
        for name, feature in self._stores[0].stored.items():
            read = feature.inputs if isinstance(feature, CallsFunction) else ()
            if source := next((each for each in read if each in self.tables), None):
                is_label = source in self._classes
                key = f"features.{source}.classes" if is_label else "text.vocabulary"
                raise UsageError(
                    f"These stores cannot be mixed: a function made {name} from each one's own ids "
                    f"of {source}, which a mix changes. Prepare each again with its own recipe and "
                    f"one {key}, which lists the {'classes' if is_label else 'symbols'} of all."
                )

    @cached_property
    def _text(self) -> TextSettings:
        own = self._stores[0].text
        if not tokens_of(self._stores[0]) or len(self._all) == 1:
            return own
        base, *others = (each.text for each in self._all)
        joined = base.joined(others)
        changes = {key: getattr(joined, key) for key in own.joinable}
        if _can_grow(own):
            first, known = base.listed_symbols(), set(base.listed_symbols())
            new = (s for each in others for s in each.listed_symbols() if s not in known)
            if (symbols := (*first, *dict.fromkeys(new))) != own.listed_symbols():
                changes["vocabulary"] = symbols
        return replace(own, **changes)

    @cached_property
    def _classes(self) -> dict[str, tuple[tuple[Any, ...], list[list[int]]]]:
        """For each label, the joint classes, and the ids among them of each recipe's own."""
        found = {}
        for name in labels_of(self._stores[0]):
            joint, *others = (labels_of(each)[name] for each in self._all)
            ids = [list(joint.ids.values())]
            for other in others:
                find = joint.finder()
                new = (each for each in other.ids if find(each) is None)
                joint = replace(joint, classes=(*(joint.classes or ()), *new))
                find = joint.finder()
                ids.append([find(each) or 0 for each in other.ids])
            found[name] = joint.classes or (), ids
        return found

    def _speaker_scales(self, name: str) -> list[tuple[str, Any, Any]] | None:
        """Return each speaker's own figures for a feature, from the first recipe that has some."""
        found = _scalings(self._all[0], name) if self._pinned else {}
        for view, (snapshot, own) in enumerate(zip(self._snapshots, self._stores, strict=True)):
            names = self.speakers.names_in(view)
            for speaker, scaling in _scalings(own, name).items():
                if speaker in snapshot.speakers:
                    found.setdefault(names[snapshot.speakers[speaker]], scaling)
        return [(speaker, each.mean, each.std) for speaker, each in found.items()] or None


def _scalings(settings: Settings, name: str) -> dict[str, Any]:
    return settings.stored[name].speaker_scalings() if name in settings.stored else {}


def _can_grow(text: TextSettings) -> bool:
    learnt = LearntSettings.of(text)
    return learnt is not None and learnt.may_grow


def _ids_among(joint: Sequence[str], own: Sequence[str]) -> list[int]:
    """Return the joint id of each own one. A checkpoint may have a symbol twice, in its place."""
    last = {symbol: number for number, symbol in enumerate(joint)}
    return [n if n < len(joint) and joint[n] == s else last[s] for n, s in enumerate(own)]


def _holds(ids: list[int]) -> bool:
    return ids == list(range(len(ids)))


def _table(ids: Sequence[list[int]]) -> Array:
    width = max(map(len, ids))
    return np.array([own + [0] * (width - len(own)) for own in ids], np.int32)


def _check_stores(first: Snapshot, other: Snapshot) -> None:
    start = f"{first.folder} and {other.folder} cannot be mixed:"
    a, b = settings_of(first.recipe), settings_of(other.recipe)
    for snapshot, settings in ((first, a), (other, b)):
        if settings.text.symbols_are_unknown and first.manifest.identity != other.manifest.identity:
            raise UsageError(
                f"{start} {snapshot.folder} was imported without its model, so their ids may mean "
                "different things. Import it with text.model set."
            )
    ours, theirs = first.manifest.features, other.manifest.features
    if lacking := [name for name in ours if name not in theirs]:
        turn = " Or list it first, to mix only its features." if theirs.keys() < ours.keys() else ""
        raise UsageError(
            f"{start} the second has no {listed(lacking)}. Prepare it with the first's features "
            f"and its own text.language.{turn}"
        )
    changed = [name for name in ours if ours[name].fingerprint != theirs[name].fingerprint]
    unlike = {}
    for name in changed:
        for settings in (a, b):
            require_known(settings, ["audio", "text", f"features.{name}"], "mix stores that differ")
        found = _differences(a, b, name)
        follows_another = any(each in changed for each in a.stored[name].needs())
        if found or not (follows_another or _own_settings(a, name) != _own_settings(b, name)):
            unlike[name] = found
    if not unlike:
        return
    found = {key: values for each in unlike.values() for key, values in each.items()}
    if not found:  # it is in a setting that the features borrow, or else in no setting
        fitted = ("speakers", ".mean", ".std", "_scales", ".classes", ".vocabulary")
        free = (*fitted, *(f"text.{key}" for key in a.text.joinable))
        every = differences(first.recipe, other.recipe).items()
        found = {k: v for k, v in every if not (k.endswith(free) or k.startswith("speakers."))}
    advice = _advice(found) if found else "Prepare both again here, each with its own recipe."
    where = _described(found) or "another version of voxmill or of a library computed it"
    raise UsageError(f"{start} they differ in {listed(list(unlike))} ({where}). {advice}")


def _own_settings(settings: Settings, name: str) -> Any:
    """Return the settings of a feature in which stores may differ, though its values then do."""
    own = [getattr(settings.stored[name], key, None) for key in _OWN_TO_A_STORE]
    text_keys = ("vocabulary", *settings.text.joinable) if name in tokens_of(settings) else ()
    return own + [getattr(settings.text, key) for key in text_keys]


def _check_pinned(pinned: Settings, first: Snapshot) -> None:
    own = settings_of(first.recipe)
    for name in own.stored:
        if name not in pinned.stored:
            problem = f"it has no feature {name}"
        elif any(_unfitted(pinned, name)) and not any(_unfitted(own, name)):
            problem = f"it has learnt nothing for {name}"
        elif found := _differences(pinned, own, name):
            problem = f"they differ in {name} ({_described(found)})"
        else:
            continue
        raise UsageError(
            f"recipe does not fit {first.folder}: {problem}. Give the recipe of an earlier mix of "
            "such stores, or of one of them, or leave it out."
        )


def _unfitted(settings: Settings, name: str) -> Iterator[bool]:
    """Say of each thing that a feature learns whether the recipe lacks it."""
    if name in tokens_of(settings):
        yield settings.text.learns and not settings.text.listed_symbols()
    if name in labels_of(settings):
        yield not labels_of(settings)[name].classes
    if scaling := settings.stored[name].scaling():
        yield scaling.mean is None or scaling.std is None


def _differences(a: Settings, b: Settings, name: str) -> _Differences:
    """Return the settings that give a feature other values, which no translation can mend."""
    ours, theirs = a.stored[name], b.stored[name]
    if type(ours) is not type(theirs):
        return {f"features.{name}.kind": (kind_name(ours), kind_name(theirs))}
    free = (*set(ours.unhashed).intersection(theirs.unhashed), *_OWN_TO_A_STORE)
    found = _between(f"features.{name}", ours, theirs, free)
    if ours.audio_description(a) != theirs.audio_description(b):
        found |= _between("audio", a.audio, b.audio, ())
    if name not in tokens_of(a):
        return found
    if type(a.text) is not type(b.text):
        return {"text.front_end": (a.text.front_end, b.text.front_end)}
    free = (*a.text.joinable, *a.text.unhashed())
    pad_alike = a.text.listed_symbols()[:1] == b.text.listed_symbols()[:1]
    if _can_grow(a.text) and _can_grow(b.text) and pad_alike:
        free += ("vocabulary",)
    return found | _between("text", a.text, b.text, free)


def _between(key: str, a: Table, b: Table, free: Sequence[str]) -> _Differences:
    """Compare two tables of one kind. Files count by their contents."""

    def value(table: Table, setting: str) -> Any:
        given = getattr(table, setting)
        if given is None or setting not in table.files:
            return given
        names = getattr(table, "model_files", PIECE_FILES)
        return digest(read_file_or_model(given, names))

    settings = (each for each in a.__struct_fields__ if each not in (*free, *a.folders))
    unequal = (each for each in settings if value(a, each) != value(b, each))
    return {f"{key}.{each}": (getattr(a, each), getattr(b, each)) for each in unequal}


def _described(found: Mapping[str, tuple[Any, Any]]) -> str:
    """Give the first few settings, with their values where those are short."""
    pairs = ((key, " and ".join(map(repr, values))) for key, values in list(found.items())[:6])
    return "; ".join(f"{key} is {both}" if len(both) < 60 else f"see {key}" for key, both in pairs)


def _advice(found: Mapping[str, Any]) -> str:
    """Say how to make two stores alike, and never by giving one the other's language."""
    if "text.front_end" in found:
        detail = ", with one front end that reads all their languages, such as characters or espeak"
    elif "text.model" in found:
        detail = (
            ", with one text.model that covers all their languages (to train one, prepare the "
            "corpora as one store)"
        )
    else:
        is_text = any(key.startswith("text.") for key in found)
        detail = ", with values that suit all their languages" if is_text else ""
    return f"Prepare both alike{detail}, and let each keep its own text.language."
