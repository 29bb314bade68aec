"""The recipe as users hold it."""

import base64
import os
import re
import warnings
import zlib
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from types import MappingProxyType
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from voxmill._audio.decoding import checked_mono
from voxmill._base.arrays import Array
from voxmill._base.errors import DataError, NotFoundError, UsageError, plural, suggest
from voxmill._features.evaluator import Evaluator, Utterance
from voxmill._features.labels import labels_of
from voxmill._features.spectrogram import spectrograms_of
from voxmill._features.tokens import tokens_of
from voxmill._features.user.functions import bind
from voxmill._recipes.constraints import extent_alone, stacks
from voxmill._recipes.functions import Functions, keeps_hashes, refuse_shared_hashes, with_functions
from voxmill._recipes.schema import Settings, parse, prefixed_errors
from voxmill._recipes.toml import PACKED, STATISTICS, override, read_recipe, to_toml
from voxmill._recipes.tree import Tree, flatten, nearest_key, table_holding
from voxmill._storage.downloads import read_file_or_model
from voxmill._storage.paths import PathLike
from voxmill._storage.writing import Output
from voxmill._text.base import TextSettings
from voxmill._text.encoder import Encoder
from voxmill._text.letters import IGNORED
from voxmill._text.normaliser import normalise
from voxmill._text.notices import Notice, warnings_of
from voxmill.dsp._padding import pad, stack_frames


@dataclass(frozen=True)
class Statistics:
    """A feature's raw values over a whole store, or one of its speakers, in float64.

    Each figure is a float, or for a spectrogram an array with one value for each bin. `count` is
    the number of frames. Pitch counts voiced frames only; with none, the figures are NaN.
    """

    count: int
    mean: Any
    std: Any
    min: Any
    max: Any


class Recipe:
    """A frozen, checked description of how a corpus becomes features and batches.

    Get one from `voxmill.recipe` or from a store. `recipe["features.mel.hop"]` reads a setting.
    """

    _functions: Functions = MappingProxyType({})  # those that it was made with

    def __init__(self, tree: Tree, statistics: Mapping[str, Statistics] | None = None) -> None:
        self._settings: Settings = parse(tree)
        self._statistics = dict(statistics or {})

    @property
    def name(self) -> str:
        return self._settings.name

    @property
    def fields(self) -> tuple[str, ...]:
        """The names of the features that a batch has."""
        shown = (name for name, each in self._settings.features.items() if each.in_batches)
        return tuple(name for name in shown if name not in self._settings.hidden)

    @property
    def symbols(self) -> tuple[str, ...]:
        """The vocabulary, in the order of the ids."""
        return self._front_end.symbols

    @property
    def languages(self) -> tuple[str, ...]:
        """The codes of the languages that its tokens were fitted on, as far as it knows them."""
        return self._settings.text.fitted_languages if tokens_of(self._settings) else ()

    @property
    def labels(self) -> Mapping[str, Mapping[str, int]]:
        """For each feature of the kind `label`, the id of each class by its name."""
        return {n: MappingProxyType(each.ids) for n, each in labels_of(self._settings).items()}

    @property
    def stats(self) -> Mapping[str, Statistics]:
        """The statistics of the store that it is from, if it is unchanged."""
        return MappingProxyType(self._statistics)

    @property
    def speakers(self) -> Mapping[str, int]:
        """Each speaker's id, if it is from a store that names them."""
        return self._settings.speakers

    def __getitem__(self, key: str) -> Any:
        flat = {"audio.channel": None} | flatten(self._settings.tree())
        if key not in flat:
            raise NotFoundError(f"There is no setting {key!r}. {nearest_key(key, list(flat))}")
        return flat[key]

    def to_toml(self) -> str:
        """Return every setting, as a file that `voxmill.recipe` reads."""
        return to_toml(self._settings.tree())

    def save(self, path: PathLike) -> None:
        """Write one file that `voxmill.recipe` reads anywhere, with no need of the store.

        It is TOML, and has the vocabulary, speakers and statistics, and any dictionary or model.
        A file that is there is replaced only if voxmill wrote it and nobody has changed it.
        """
        tree: Tree = self._settings.tree() | {STATISTICS: {}, PACKED: {}}
        for key, contents in read_files(self._settings).items():
            table, setting = table_holding(tree, key)
            del table[setting]
            tree[PACKED][key] = base64.b64encode(zlib.compress(contents, 9)).decode()
        for name, found in self._statistics.items():
            if found.count:
                tree[STATISTICS][name] = {k: np.asarray(v).tolist() for k, v in vars(found).items()}
        data = to_toml(tree).encode()
        Output("recipe", "# {}").write(path, data, lambda old: _only_adds(old, data))

    def encode(
        self, text: str, *, language: str | None = None, task: str | None = None
    ) -> list[int]:
        """Return the token ids of a text, as in training. No word's spelling is left to chance.

        `language` and `task` are as a row's cells. A recipe that was fitted on several needs them.
        """
        notices: list[Notice] = []
        with self._reading("encode", text, language, task) as (settings, encoder, normalised):
            ids = encoder.encode(normalised, notices)
            unread = settings.wording_notices(normalised)
        notices += [Notice("unread", notice.item) for notice in unread]
        for message in warnings_of(notices):
            warnings.warn(message, stacklevel=2)
        return ids

    def reference(self, text: str, *, language: str | None = None, task: str | None = None) -> str:
        """Return a text as the labels have it, to compare with what `decode` gives of a model's.

        It has their case, punctuation and spelling of numbers, but nothing in it becomes <unk>.
        """
        with self._reading("reference", text, language, task) as (_, encoder, normalised):
            return encoder.reference(normalised).strip()

    @contextmanager
    def _reading(
        self, method: str, text: str, language: str | None, task: str | None
    ) -> Iterator[tuple[TextSettings, Encoder, str]]:
        """Give what reads a caller's text, with the text as that takes it, and word any error."""
        if not isinstance(text, str):
            raise UsageError(f"{method} takes one string, and was given {text!r:.60}.")
        if self._settings.text.function:
            bind_functions(self)
        try:
            settings, encoder = self._reader(language, task)
            yield settings, encoder, normalise(text) if settings.normaliser else text
        except DataError as error:
            raise DataError(f"Cannot encode {text[:40]!r}: {error}.") from None

    def decode(self, ids: Iterable[int], *, language: str | None = None) -> str:
        """Return the text that token ids spell, with phones as the front end reads them.

        Only a model that has a vocabulary for each language needs the `language`.
        """
        try:
            numbers = [int(number) for number in ids]
        except (TypeError, ValueError, RuntimeError):
            raise UsageError(
                f"decode takes the ids of one text, and was given {ids!r:.60}. For a batch, call "
                "it for each row."
            ) from None
        encoder = self._front_end
        if language is not None and not self._settings.text.marks_task:
            try:
                encoder = self._reader(language, None)[1]
            except DataError as error:
                raise DataError(f"Cannot decode the text: {error}.") from None
        paddings = {IGNORED, *(each.pad_value for each in tokens_of(self._settings).values())}
        outside = {n for n in paddings if not 0 <= int(n) < len(encoder.symbols)}
        return encoder.decode([number for number in numbers if number not in outside])

    def extract(
        self,
        samples: ArrayLike,
        rate: float,
        *,
        raw: bool = True,
        speaker: str | None = None,
        columns: Mapping[str, Any] | None = None,
    ) -> dict[str, Array]:
        """Compute the audio's features, as a store's row holds them.

        With `raw=False` they are as a model sees them in a batch: normalised, stacked, and padded
        as in a batch of one, such as to Whisper's 3000 frames. They are never cropped or augmented.
        What is normalised by speaker takes the `speaker`'s figures, or else the whole corpus's.

        `columns` has the clip's cells, for users' functions that take them. A function whose
        columns are not all given is left out, as one that takes the text is.

        `samples` has the shape (n,) or (n, channels). Integers are scaled by their type's range,
        channels are averaged unless `audio.channel` chooses one, and another rate is resampled.
        """
        bind_functions(self)
        evaluator = self._evaluator
        found = {}
        try:
            mono = _one_channel(samples, rate, self._settings.audio.channel)
            own = {} if speaker is None else {"speaker": speaker}
            cells = evaluator.cells_from(own | dict(columns or {}))
            given = stored = Utterance(evaluator, audio=(mono, rate), cells=cells)
            if evaluator.waveform:  # from which a store computes the features that are on the fly
                stored = Utterance.of_waveform(evaluator, given[evaluator.waveform])
            for name, feature in evaluator.computable.items():
                if evaluator.can_extract(name, cells):
                    found[name] = stored[name] if feature.on_the_fly else given[name]
        except DataError as error:
            raise DataError(f"Cannot extract features: {error}.") from None
        if not raw:
            if speaker is not None and self.speakers and speaker not in self.speakers:
                advice = suggest(str(speaker), list(self.speakers)[:1000])
                raise NotFoundError(f"There is no speaker {speaker!r}. {advice}")
            found = {n: self._as_in_batch(n, found[n], speaker) for n in found if n in self.fields}
        return {n: found[n][0] if evaluator.computable[n].is_scalar else found[n] for n in found}

    def _as_in_batch(self, name: str, values: Array, speaker: str | None) -> Array:
        feature = self._evaluator.computable[name]
        scaling = feature.speaker_scalings().get(str(speaker)) or feature.scaling()
        if scaling and (scaling.mean is None or scaling.std is None):
            raise UsageError(
                f"features.{name} is normalised by a store's statistics, which this recipe "
                "lacks. Use store.recipe."
            )
        extent = extent_alone(self._settings, name, len(values))
        finish, count = self._evaluator.finisher(name), stacks(self._settings).get(name)
        if extent == len(values) and not (scaling or finish or count):
            return values
        batch = pad([values], values.dtype, extent, feature.pad_value, scaling)
        if finish:
            finish(batch, np.array([len(values)]))
        if count:
            batch = stack_frames(batch, count)
        return batch.reshape(batch.shape[1:])

    @cached_property
    def _evaluator(self) -> Evaluator:
        return Evaluator(self._settings)

    @cached_property
    def _front_end(self) -> Encoder:
        text = self._settings.text
        if not tokens_of(self._settings) and not (text.vocabulary or text.model_source):
            raise UsageError(
                f"The recipe {self.name} has no tokens. To add them, set text.front_end or "
                "text.model."
            )
        return text.for_decoding().encoder()

    @cached_property
    def _readers(self) -> dict[tuple[str | None, str | None], tuple[TextSettings, Encoder]]:
        return {}

    def _reader(self, language: str | None, task: str | None) -> tuple[TextSettings, Encoder]:
        """Return the settings and the encoder for a caller's language and task."""
        for name, value in (("language", language), ("task", task)):
            if not isinstance(value, str | None):
                raise UsageError(f"{name} is {value!r:.60}, but must be a string.")
        if (key := (language or None, task or None)) not in self._readers:
            usual, text = self._front_end, self._settings.text.for_text(*key)
            is_usual = text == self._settings.text.for_decoding()
            self._readers[key] = text, usual if is_usual else text.encoder()
        return self._readers[key]

    def __eq__(self, other: object) -> bool:
        if not isinstance(other, Recipe) or differences(self, other):
            return False
        return (self.name, self._settings.description) == (other.name, other._settings.description)

    def __hash__(self) -> int:
        return hash((self.name, self._settings.audio, frozenset(self.fields)))

    def __reduce__(self) -> tuple[Any, ...]:
        return Recipe, (self._settings.tree(), self._statistics)

    def __repr__(self) -> str:
        return f"<Recipe {self.name}: {', '.join(self.fields)}>"


def _one_channel(samples: ArrayLike, rate: float, channel: int | None) -> Array:
    """Return a channel of a caller's samples as floats, or with None their mean."""
    mean = checked_mono(samples, rate)
    if channel is None:
        return mean
    channels = np.asarray(samples).reshape(len(mean), -1)
    if channel >= channels.shape[1]:
        raise DataError(
            f"audio.channel is {channel}, counting from 0, and the samples have "
            f"{plural(channels.shape[1], 'channel')}. Give them all, or set it to none"
        )
    return checked_mono(np.ascontiguousarray(channels[:, channel]), rate)


def _only_adds(old: bytes, new: bytes) -> bool:
    """Say whether a saved recipe has another's name and description, and all its lines in order."""
    # Which rows were measured matters only through the figures, which are compared.
    before = [line for line in old.splitlines() if not line.startswith(b"statistics = ")]
    after = new.splitlines()
    remaining = iter(after)
    return before[:2] == after[:2] and all(line in remaining for line in before)


def recipe(source: Recipe | PathLike, overrides: Mapping[str, Any] | None = None) -> Recipe:
    """Return a recipe: a built-in one by name, a TOML file, or another recipe, with changes.

    `overrides` maps dotted keys to values, as in `{"features.mel.hop": 200}`. None unsets one.
    `"features.NAME"` may be a function under `@voxmill.feature`, or "file.py:name" to import one.
    So may `"text.function"`, which needs no decorator.
    """
    if isinstance(source, Recipe):
        tree = source._settings.tree()
        statistics, held = source.stats, source._functions
    elif not isinstance(source, str | os.PathLike):
        raise UsageError(
            f"{source!r:.60} is no recipe, name or file. Of a store, use its `recipe`."
        )
    else:
        tree, held = read_recipe(source), {}
        statistics = _read_statistics(tree.pop(STATISTICS, {}))
    changes, functions = with_functions(overrides or {}, held, tree)
    before = flatten(tree)
    override(tree, changes, Path())
    if "text.language" in changes and tree["text"].get("vocabulary"):  # which no store has fitted
        tree["text"]["languages"] = tree["text"].get("languages") or ()
    name = tree["name"] if isinstance(source, Recipe) else source
    with prefixed_errors(f"In the recipe {name}, ", UsageError):
        result = Recipe(tree, None if overrides else statistics)
        result._functions = functions
        if overrides and functions.keys() >= overrides.keys() and keeps_hashes(changes, before):
            result._statistics = dict(statistics)  # it was only given the functions that it names
        refuse_shared_hashes(result._settings, functions)
        result._settings.check_files()
        if overrides or not isinstance(source, Recipe):  # a store with empty filters must open
            _refuse_empty_filters(result._settings)
    return result


def _read_statistics(tables: Any) -> dict[str, Statistics]:
    def figure(value: Any) -> Any:
        return np.array(value, np.float64) if isinstance(value, list) else value + 0

    try:
        return {
            name: Statistics(**{key: figure(value) for key, value in table.items()})
            for name, table in tables.items()
        }
    except (AttributeError, TypeError, ValueError) as error:
        raise UsageError(f"[{STATISTICS}] is damaged ({error}). Save it again.") from None


def _refuse_empty_filters(settings: Settings) -> None:
    for name, feature in spectrograms_of(settings).items():
        if not feature.allow_empty_filters and (empty := feature.empty_filters(settings)):
            raise UsageError(
                f"features.{name}.bins is too many: {empty}. Lower it, raise features.{name}.fft, "
                f"or set features.{name}.allow_empty_filters=true."
            )


def settings_of(recipe: Recipe) -> Settings:
    return recipe._settings


def read_files(settings: Settings) -> dict[str, bytes]:
    """Return the contents of the files that a recipe names, by their settings' keys."""
    names = settings.text.model_files
    return {
        key: read_file_or_model(file, names) if key == "text.model" else read_file_or_model(file)
        for key, file in settings.files().items()
    }


def with_settings(recipe: Recipe, settings: Settings) -> Recipe:
    """Return a recipe that has other settings, and the same functions."""
    if settings is recipe._settings:
        return recipe
    changed = Recipe.__new__(Recipe)
    changed._settings, changed._statistics = settings, {}
    changed._functions = recipe._functions
    return changed


def bind_functions(recipe: Recipe) -> None:
    """Make a recipe's own functions the ones that run, since others may have the same hashes."""
    bind(dict(recipe._functions.values()))


def evaluator_of(recipe: Recipe) -> Evaluator:
    return recipe._evaluator


def differences(first: Recipe, second: Recipe) -> dict[str, tuple[Any, Any]]:
    """Return the settings in which two recipes differ. One that a recipe lacks is None."""
    a, b = (flatten(settings_of(each).tree()) for each in (first, second))
    for key, file in settings_of(first).files().items():  # copies are named by their checksums
        name = Path(file).name
        if re.fullmatch("[0-9a-f]{32}", name) and name == Path(b.get(key) or "").name:
            a[key] = b[key]
    keys = (key for key in a | b if key not in ("name", "description"))
    return {key: (a.get(key), b.get(key)) for key in keys if a.get(key) != b.get(key)}
