"""Computing a recipe's stored features, and naming what they depend on."""

import threading
from collections.abc import Callable, Mapping
from typing import Any

from voxmill._audio.decoding import decode
from voxmill._features import KINDS
from voxmill._features.base import AUDIO, Context, FrameFeature, Inputs, StoredFeature
from voxmill._features.supplied import read_frames
from voxmill._io.arrays import Array
from voxmill._io.hashing import fingerprint
from voxmill._io.named_files import File
from voxmill._text.notices import Notice
from voxmill.dsp._resample import resample

KIND_NAMES = {kind: name for name, kind in KINDS.items()}


class Evaluator:
    """A recipe's stored features, ready to compute on any number of threads."""

    def __init__(self, context: Context) -> None:
        self.context = context
        self.features = {
            name: feature
            for name, feature in context.features.items()
            if isinstance(feature, StoredFeature)
        }
        self._functions: dict[str, Callable[[Inputs], Array]] = {}
        self._lock = threading.Lock()

    def function(self, name: str) -> Callable[[Inputs], Array]:
        """Return what computes a feature. Its tables and files are read the first time."""
        if name not in self._functions:
            with self._lock:
                if name not in self._functions:
                    self._functions[name] = self.features[name].build(self.context)
        return self._functions[name]

    @property
    def columns(self) -> frozenset[str]:
        """The corpus columns that any feature comes from."""
        return frozenset().union(*map(self.sources, self.features))

    def sources(self, name: str) -> frozenset[str]:
        """Name the corpus columns that a feature's values come from."""
        feature = self.features[name]
        if column := supplied_by(feature):
            return frozenset([AUDIO, column])
        return frozenset([feature.source]).union(*map(self.sources, feature.needs()))

    def description(self, name: str) -> dict[str, Any]:
        """Return everything, apart from an utterance's sources, that decides a feature's values."""
        feature = self.features[name]
        return {
            "kind": KIND_NAMES[type(feature)],
            "version": feature.version,
            "settings": feature.departures(ignoring=feature.batch_settings),
            "context": feature.depends_on(self.context),
            "needs": [self.fingerprint(other) for other in feature.needs()],
        }

    def fingerprint(self, name: str) -> str:
        return fingerprint(self.description(name))


def supplied_by(feature: StoredFeature) -> str | None:
    """Return the corpus column that names this feature's files, if it is not computed."""
    return feature.from_column if isinstance(feature, FrameFeature) else None


class Utterance:
    """One utterance's features, each computed when it is first asked for.

    `files` holds the audio and any supplied features, by column. `values` holds the features that
    are known already.
    """

    def __init__(
        self,
        evaluator: Evaluator,
        *,
        text: str = "",
        files: Mapping[str, File] | None = None,
        audio: tuple[Array, float] | None = None,
    ) -> None:
        self.text = text
        self.notices: list[Notice] = []
        self.values: dict[str, Array] = {}
        self._evaluator, self._files, self._audio = evaluator, files or {}, audio
        self._samples: Array | None = None

    @property
    def samples(self) -> Array:
        if self._samples is None:
            samples, rate = self._audio or decode(*self._files[AUDIO])
            self._samples = resample(samples, rate, self._evaluator.context.audio.rate)
        return self._samples

    def __getitem__(self, name: str) -> Array:
        if name not in self.values:
            feature, context = self._evaluator.features[name], self._evaluator.context
            file = self._files.get(supplied_by(feature) or "")
            if file is not None and isinstance(feature, FrameFeature):
                has_audio = AUDIO in self._files
                frames = feature.frames(context).count(len(self.samples)) if has_audio else None
                self.values[name] = read_frames(*file, feature.shape(context), frames)
            else:
                self.values[name] = self._evaluator.function(name)(self)
        return self.values[name]
