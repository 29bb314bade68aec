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
    """The statistics of a feature's raw values, over a whole store or one of its speakers.

    Each figure but `count` is a float or, for a spectrogram, a float64 array with one value for
    each bin. Pitch counts only voiced frames. If there is none, the figures are NaN.

    Attributes:
        count: The number of frames.
        mean: The mean.
        std: The standard deviation.
        min: The least value.
        max: The greatest value.
    """

    count: int
    mean: Any
    std: Any
    min: Any
    max: Any


class Recipe:
    """The settings by which a corpus becomes features and batches. A recipe is immutable.

    Get one from `voxmill.recipe`, or from a store as `store.recipe`. A store's recipe also has the
    values that were fitted to its corpus, such as the vocabulary and the statistics, so it can
    process text and audio at inference exactly as in training.

    Examples:
        >>> voxmill.recipe("fastpitch")["features.mel.hop"]
        256
    """

    _functions: Functions = MappingProxyType({})  # those that it was made with

    def __init__(self, tree: Tree, statistics: Mapping[str, Statistics] | None = None) -> None:
        self._settings: Settings = parse(tree)
        self._statistics = dict(statistics or {})

    @property
    def name(self) -> str:
        """The recipe's name, such as "fastpitch"."""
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
        """The codes of the languages that the tokens were fitted on, as far as they are known."""
        return self._settings.text.fitted_languages if tokens_of(self._settings) else ()

    @property
    def labels(self) -> Mapping[str, Mapping[str, int]]:
        """For each feature of the kind `label`, the id of each class by its name."""
        return {n: MappingProxyType(each.ids) for n, each in labels_of(self._settings).items()}

    @property
    def stats(self) -> Mapping[str, Statistics]:
        """Each feature's statistics, if the recipe comes from a store and has not been changed."""
        return MappingProxyType(self._statistics)

    @property
    def speakers(self) -> Mapping[str, int]:
        """Each speaker's id, if the recipe comes from a store whose speakers have names."""
        return self._settings.speakers

    def __getitem__(self, key: str) -> Any:
        flat = {"audio.channel": None} | flatten(self._settings.tree())
        if key not in flat:
            raise NotFoundError(f"There is no setting {key!r}. {nearest_key(key, list(flat))}")
        return flat[key]

    def to_toml(self) -> str:
        """Return every setting as TOML, which `voxmill.recipe` can read from a file."""
        return to_toml(self._settings.tree())

    def save(self, path: PathLike) -> None:
        """Write the recipe as one TOML file, which `voxmill.recipe` reads without the store.

        The file includes the vocabulary, speakers and statistics, and any dictionary or model.

        Args:
            path: The file to write. An existing file is replaced only if voxmill wrote it and
                nobody has changed it.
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
        """Return the token ids of a text, as in training, but with no random choice of spellings.

        Args:
            text: The text, as it would stand in the corpus.
            language: The text's language, as in a row of the corpus. A recipe that was fitted on
                several languages needs it.
            task: The task, as in a row of the corpus. A recipe that was fitted on several tasks
                needs it.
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
        """Return a transcript in the form of the training labels, for computing an error rate.

        The result has the labels' case, punctuation and spelling of numbers, but nothing in it
        becomes `<unk>`. Compare it with `decode` of a model's output.

        Args:
            text: The transcript.
            language: Its language, as in `encode`.
            task: Its task, as in `encode`.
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
        """Return the text that token ids spell. Phones are written as the front end reads them.

        Args:
            ids: The token ids.
            language: The text's language. Only a model with a vocabulary for each language needs
                it.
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
        """Compute the features of one clip, as in training. They are never cropped or augmented.

        Args:
            samples: The audio, of shape (n,) or (n, channels). Integers are scaled by their type's
                range. Channels are averaged, unless `audio.channel` chooses one.
            rate: The audio's sample rate. If it is not the recipe's, the audio is resampled.
            raw: If true, the features are as a store's row has them. If false, they are as a model
                sees them in a batch of one: normalised, stacked and padded, such as to Whisper's
                3000 frames.
            speaker: The speaker whose statistics normalise the features that have `by_speaker`. By
                default, the whole corpus's statistics are used.
            columns: The clip's values of any columns that your own feature functions take. A
                function is left out if one of its columns is missing, or if it takes the text.

        Returns:
            Each feature's array, by name.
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
    """Load a recipe, and optionally change its settings.

    Args:
        source: A built-in recipe's name, a TOML file, or a `Recipe`.
        overrides: New values by dotted key. None unsets a setting. The value of `"features.NAME"`
            may be a function that is decorated with `@voxmill.feature`, or "file.py:name" to import
            one. The same goes for `"text.function"`, which needs no decorator.

    Returns:
        The recipe.

    Raises:
        UsageError: If a key is unknown, or a value is not valid.

    Examples:
        >>> recipe = voxmill.recipe("fastpitch", {"features.mel.hop": 200})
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
