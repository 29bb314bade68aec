"""Computing a recipe's stored features, and naming what they depend on."""

import threading
from collections import defaultdict
from collections.abc import Callable, Collection, Hashable, Mapping, Sequence
from typing import Any, TypeVar

from voxmill._audio.decoding import Waveform, condition, decode
from voxmill._base.arrays import Array
from voxmill._base.errors import DataError, UsageError
from voxmill._base.hashing import fingerprint
from voxmill._features import kind_name
from voxmill._features.audio import waveform_of
from voxmill._features.base import AUDIO, RAW_TEXT, TEXT, Compute, Context, Finisher
from voxmill._features.encodings import rounded
from voxmill._features.user.calling import Caller, functions_of
from voxmill._storage.reading import File
from voxmill._text.normaliser import normalise
from voxmill._text.notices import Notice

_Shared = TypeVar("_Shared")

_EDITIONS = 2**20  # the most that one function's results can have


class Evaluator:
    """A recipe's stored features, ready to compute on any number of threads.

    `features` are those that a store holds, and `computable` has those made on the fly too.
    Without `has_audio`, files that supply features are not checked against any.

    A user's function whose results change under one hash starts a new *edition*, whose fingerprint
    is one more than the last. A store's `fingerprints` tell which is the latest.
    """

    def __init__(
        self, context: Context, *, has_audio: bool = True, fingerprints: Collection[str] = ()
    ) -> None:
        self.context, self._has_audio, self.fingerprints = context, has_audio, fingerprints
        self.computable = context.stored
        self.features = {n: each for n, each in self.computable.items() if not each.on_the_fly}
        self.waveform = waveform_of(context)
        self._functions: dict[str, Compute] = {}
        self._finishers: dict[str, Finisher | None] = {}
        self._step_shapes: dict[str, tuple[int, ...]] = {}
        self._lock = threading.Lock()

    def function(self, name: str) -> Compute:
        """Return what computes a feature. Its tables and files are read the first time."""
        if name not in self._functions:
            with self._lock:
                if name not in self._functions:
                    self._functions[name] = self.computable[name].build(self.context)
        return self._functions[name]

    def finisher(self, name: str) -> Finisher | None:
        """Return the last step in making a batch of a feature, if it has one."""
        if name not in self._finishers:
            self._finishers[name] = self.computable[name].finisher(self.context)
        return self._finishers[name]

    @property
    def columns(self) -> frozenset[str]:
        """The corpus columns that any feature comes from."""
        return frozenset().union(*map(self.sources, self.features))

    def sources(self, name: str) -> frozenset[str]:
        """Name the corpus columns that a feature's values come from."""
        feature = self.computable[name]
        own = feature.columns() | feature.optional_columns(self.context)
        if feature.from_column:
            own = {feature.from_column}
        if feature.from_column and feature.source == AUDIO and self._has_audio:
            own.add(AUDIO)
        if TEXT in own and self.context.text.normaliser:
            own.add(RAW_TEXT)
        return frozenset(own).union(*map(self.sources, feature.needs()))

    def cells_from(self, columns: Mapping[str, Any]) -> dict[str, Any]:
        """Return an `Utterance`'s cells, given a caller's values by the names of their columns."""
        cells = dict(columns)
        for function in functions_of(self.context).values():
            cells |= {function.column_for(n): columns[n] for n in function.cells if n in columns}
        return cells

    def can_extract(self, name: str, cells: Collection[str]) -> bool:
        """Say whether a feature is made from just audio and these cells. The text is not one."""
        feature = self.computable[name]
        is_given = feature.columns() - {AUDIO} <= set(cells) - {TEXT}
        return is_given and all(self.can_extract(other, cells) for other in feature.needs())

    def needs_fit(self, name: str) -> bool:
        """Say whether a feature, or one that it is made from, uses what a corpus teaches."""
        feature = self.computable[name]
        return feature.needs_fit or any(map(self.needs_fit, feature.needs()))

    def batches(self, name: str, block: Sequence["Utterance"]) -> list[list["Utterance"]]:
        """Divide a block as the feature would, for a caller that reports progress between calls."""
        if not self.computable[name].calls_function:
            return [[utterance] for utterance in block]
        return [[block[at] for at in batch] for batch in self.caller(name).batches(block)]

    def caller(self, name: str) -> Caller:
        """Return the `function` of a feature that `calls_function`."""
        caller = self.function(name)
        assert isinstance(caller, Caller)
        return caller

    def compute(self, name: str, block: Sequence["Utterance"]) -> None:
        """Compute a feature for the utterances that lack it. Asking one for it raises its fault."""
        feature, lacking = self.computable[name], []
        encoding, step = feature.encoding, feature.packing_step
        for utterance in block:
            if name in utterance.values or name in utterance.faults:
                continue
            if file := utterance.files.get(feature.from_column or ""):
                try:
                    values = feature.read(self.context, file, utterance)
                    utterance.values[name] = rounded(values, encoding, name, step)
                except DataError as error:
                    utterance.faults[name] = error
            else:
                lacking.append(utterance)
        if lacking:
            for utterance, result in zip(lacking, self.function(name)(lacking), strict=True):
                if isinstance(result, DataError):
                    utterance.faults[name] = result
                    continue
                try:
                    self._check_shape(name, utterance, result)
                    utterance.values[name] = rounded(result, encoding, name, step)
                except DataError as error:
                    utterance.faults[name] = error

    def _check_shape(self, name: str, utterance: "Utterance", values: Array) -> None:
        """Stop a kind of feature that breaks its own `axis` or `shape`. No row is to blame."""
        feature, axes = self.computable[name], self.context.axes
        if feature.calls_function:  # whose `Caller` rejects such a row
            return
        if name not in self._step_shapes:
            self._step_shapes[name] = feature.shape(self.context)
        like = next((other for other in feature.needs() if axes[other] == axes[name]), None)
        declared = (axes[name].steps_in(utterance, like) or len(values), *self._step_shapes[name])
        if values.shape != declared:
            raise UsageError(
                f"{type(feature).__name__} gave features.{name} the shape {values.shape}, but its "
                f"`axis` and `shape` make that {declared}. Change one of them."
            )

    def description(self, name: str) -> dict[str, Any]:
        """Return everything, apart from an utterance's sources, that decides a feature's values."""
        feature = self.computable[name]
        return {
            "kind": kind_name(feature),
            "version": feature.version,
            "settings": feature.non_defaults(ignoring=feature.unhashed + feature.files),
            "context": feature.audio_description(self.context) | feature.depends_on(self.context),
            "needs": [self.fingerprint(other) for other in feature.needs()],
        }

    def fingerprint(self, name: str) -> str:
        first = fingerprint(self.description(name))
        if not self.computable[name].calls_function:
            return first
        steps = ((int(each, 16) - int(first, 16)) % 2**64 for each in self.fingerprints)
        return later_edition(first, max((step for step in steps if step < _EDITIONS), default=0))


def later_edition(earlier: str, steps: int = 1) -> str:
    """Return the fingerprint of an edition of a function's results, from an earlier one's."""
    return f"{(int(earlier, 16) + steps) % 2**64:016x}"


class Utterance:
    """One utterance's features. One that no block has computed is computed when it is asked for.

    `files` holds any supplied features and the audio, by column, unless `audio` gives that.
    `values` has the features that are known, and `faults` those that failed. A text that is
    `normalised` is taken as it is. `cells` has its values in other columns.
    """

    def __init__(
        self,
        evaluator: Evaluator,
        *,
        text: str = "",
        normalised: bool = False,
        spelled: str | None = None,
        cells: Mapping[str, Any] | None = None,
        files: Mapping[str, File] | None = None,
        audio: tuple[Array, float] | Callable[[], tuple[Array, float]] | None = None,
    ) -> None:
        self.values: dict[str, Array] = {}
        self.faults: dict[str, DataError] = {}
        self.notices: dict[str, list[Notice]] = defaultdict(list)
        self.spelled, self.files = spelled, files or {}
        self._evaluator, self._audio = evaluator, audio
        self._text, self._normalised, self._cells = text, normalised, cells or {}
        self._shared: dict[Hashable, Any] = {}

    @classmethod
    def of_waveform(cls, evaluator: Evaluator, samples: Array) -> "Utterance":
        """Start from samples that the recipe's `audio` table has already been applied to."""
        utterance = cls(evaluator, audio=(samples, evaluator.context.audio.rate))
        utterance._shared[AUDIO] = Waveform(samples, 0, len(samples))
        return utterance

    @property
    def text(self) -> str:
        if self._normalised or not self._evaluator.context.text.normaliser:
            return self._text
        return self.once(TEXT, lambda: normalise(self._text))

    def cell(self, column: str) -> Any:
        value = self._cells.get(column, self._text if column == TEXT else None)
        is_empty = not value.strip() if isinstance(value, str) else value != value  # NaN
        return None if is_empty else value

    @property
    def has_audio(self) -> bool:
        return self._audio is not None or AUDIO in self.files

    @property
    def waveform(self) -> Waveform:
        def read() -> Waveform:
            settings = self._evaluator.context.audio
            given = self._audio or decode(*self.files[AUDIO], settings.channel)
            samples, rate = given() if callable(given) else given
            return condition(samples, rate, settings)

        return self.once(AUDIO, read)

    @property
    def samples(self) -> Array:
        return self.waveform.samples

    def once(self, key: Hashable, compute: Callable[[], _Shared]) -> _Shared:
        if key not in self._shared:
            self._shared[key] = compute()
        shared: _Shared = self._shared[key]
        return shared

    def __getitem__(self, name: str) -> Array:
        if name not in self.values:
            self._evaluator.compute(name, [self])
            if name in self.faults:
                raise self.faults[name]
        return self.values[name]
