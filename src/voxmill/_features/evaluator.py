"""Computing a recipe's stored features, and naming what they depend on."""

import threading
from collections.abc import Callable, Collection, Hashable, Mapping, Sequence
from typing import Any, TypeVar

import numpy as np

from voxmill._audio.decoding import decode
from voxmill._base.arrays import Array
from voxmill._base.errors import DataError
from voxmill._base.hashing import fingerprint
from voxmill._base.settings import AudioSettings
from voxmill._features import KINDS
from voxmill._features.audio import waveform_of
from voxmill._features.base import AUDIO, RAW_TEXT, TEXT, Context, StoredFeature
from voxmill._features.batching import Finisher
from voxmill._features.encodings import rounded
from voxmill._features.inputs import Inputs
from voxmill._features.user.calling import Caller
from voxmill._features.user.feature import calls_function
from voxmill._storage.named_files import File
from voxmill._text.normaliser import normalise
from voxmill._text.notices import Notice
from voxmill.dsp._loudness import set_loudness
from voxmill.dsp._resample import resample
from voxmill.dsp._trim import loud_span

_Shared = TypeVar("_Shared")

KIND_NAMES = {kind: name for name, kind in KINDS.items()}
_EDITIONS = 2**20  # of one function's results


class Evaluator:
    """A recipe's stored features, ready to compute on any number of threads.

    `features` are those that a store holds, and `computable` has those made on the fly too.
    Without `has_audio`, files that supply features are not checked against any.

    A user's function whose results change under one hash starts a new *edition*, whose fingerprint
    is one more than the last. The fingerprints in `shelves` tell which is the latest.
    """

    def __init__(
        self, context: Context, *, has_audio: bool = True, directories: Collection[str] = ()
    ) -> None:
        self.context, self._has_audio, self.directories = context, has_audio, directories
        self.computable = {
            name: feature
            for name, feature in context.features.items()
            if isinstance(feature, StoredFeature)
        }
        self.features = {n: each for n, each in self.computable.items() if not each.on_the_fly}
        self.waveform = waveform_of(context)
        self._functions: dict[str, Callable[[Inputs], Array]] = {}
        self._finishers: dict[str, Finisher | None] = {}
        self._lock = threading.Lock()

    def function(self, name: str) -> Callable[[Inputs], Array]:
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
        own = {feature.from_column} if feature.from_column else feature.columns()
        if feature.from_column and feature.source == AUDIO and self._has_audio:
            own.add(AUDIO)
        if TEXT in own and self.context.text.normaliser:
            own.add(RAW_TEXT)
        return frozenset(own).union(*map(self.sources, feature.needs()))

    def needs_only_audio(self, name: str) -> bool:
        feature = self.computable[name]
        return feature.columns() <= {AUDIO} and all(map(self.needs_only_audio, feature.needs()))

    @property
    def batch_size(self) -> int:
        """The most utterances that any feature is computed for at once."""
        return max(getattr(each, "batch_size", None) or 1 for each in self.computable.values())

    def compute_together(self, name: str, utterances: Sequence["Utterance"]) -> None:
        """Start on a feature for several utterances, if it is one that takes them in batches."""
        if size := getattr(self.computable[name], "batch_size", None):
            for first in range(0, len(utterances), size):
                if isinstance(caller := self.function(name), Caller):
                    caller.call_ahead(utterances[first : first + size])

    def description(self, name: str) -> dict[str, Any]:
        """Return everything, apart from an utterance's sources, that decides a feature's values."""
        feature = self.computable[name]
        return {
            "kind": KIND_NAMES[type(feature)],
            "version": feature.version,
            "settings": feature.non_defaults(ignoring=feature.batch_settings + feature.files),
            "context": feature.depends_on(self.context),
            "needs": [self.fingerprint(other) for other in feature.needs()],
        }

    def fingerprint(self, name: str) -> str:
        first = fingerprint(self.description(name))
        if not calls_function(self.computable[name]):
            return first
        steps = ((int(directory, 16) - int(first, 16)) % 2**64 for directory in self.directories)
        return later_edition(first, max((step for step in steps if step < _EDITIONS), default=0))


def later_edition(directory: str, steps: int = 1) -> str:
    return f"{(int(directory, 16) + steps) % 2**64:016x}"


class Utterance:
    """One utterance's features, each computed when it is first asked for.

    `files` holds any supplied features and the audio, by column, unless `audio` gives that.
    `values` has the features that are known, and `noticed` what each lost. A text that is
    `normalised` is taken as it is.
    """

    def __init__(
        self,
        evaluator: Evaluator,
        *,
        text: str = "",
        normalised: bool = False,
        files: Mapping[str, File] | None = None,
        audio: tuple[Array, float] | Callable[[], tuple[Array, float]] | None = None,
    ) -> None:
        self.values: dict[str, Array] = {}
        self.noticed: dict[str, list[Notice]] = {}
        self.notices: list[Notice] = []
        self._evaluator, self._files, self._audio = evaluator, files or {}, audio
        self._text, self._normalised = text, normalised
        self._shared: dict[Hashable, Any] = {}

    @classmethod
    def of_waveform(cls, evaluator: Evaluator, samples: Array) -> "Utterance":
        """Start from samples that the recipe's `audio` table has already been applied to."""
        utterance = cls(evaluator, audio=(samples, evaluator.context.audio.rate))
        utterance._shared[AUDIO] = samples, 0, len(samples)
        return utterance

    @property
    def text(self) -> str:
        if self._normalised or not self._evaluator.context.text.normaliser:
            return self._text
        return self.once(TEXT, lambda: normalise(self._text))

    @property
    def has_audio(self) -> bool:
        return self._audio is not None or AUDIO in self._files

    @property
    def samples(self) -> Array:
        return self._conditioned()[0]

    @property
    def offset(self) -> int:
        return self._conditioned()[1] if self._evaluator.context.audio.trim else 0

    @property
    def whole(self) -> int:
        return self._conditioned()[2]

    def _conditioned(self) -> tuple[Array, int, int]:
        def read() -> tuple[Array, int, int]:
            given = self._audio or decode(*self._files[AUDIO])
            samples, rate = given() if callable(given) else given
            return _condition(samples, rate, self._evaluator.context.audio)

        return self.once(AUDIO, read)

    def once(self, key: Hashable, compute: Callable[[], _Shared]) -> _Shared:
        if key not in self._shared:
            self._shared[key] = compute()
        shared: _Shared = self._shared[key]
        return shared

    def __getitem__(self, name: str) -> Array:
        if name not in self.values:
            feature = self._evaluator.computable[name]
            outer, self.notices = self.notices, self.noticed.setdefault(name, [])
            if file := self._files.get(feature.from_column or ""):
                values = feature.read(self._evaluator.context, file, self)
            else:
                values = self._evaluator.function(name)(self)
            self.values[name] = rounded(values, feature.encoding, name)
            self.notices = outer
        return self.values[name]


def _condition(samples: Array, rate: float, audio: AudioSettings) -> tuple[Array, int, int]:
    """Resample, amplify, trim, level and pad. Also return `offset` and `whole`."""
    samples, start = resample(samples, rate, audio.rate), 0
    whole = len(samples)
    if audio.gain != 1:
        samples = samples * np.float32(audio.gain)
    if audio.trim:
        start, end = loud_span(
            samples,
            db=audio.trim_db,
            frame=audio.trim_frame,
            hop=audio.trim_hop,
            reflect=audio.trim_pad_mode == "reflect",
            reference=audio.trim_reference,
        )
        if start == end:
            raise DataError("all of the audio is trimmed as silence. Lower audio.trim_reference")
        samples = samples[start:end]
    if audio.loudness is not None:
        samples = set_loudness(samples, audio.rate, audio.loudness)
    missing = -len(samples) % audio.pad_to_multiple
    return np.pad(samples, (0, missing)) if missing else samples, start, whole
