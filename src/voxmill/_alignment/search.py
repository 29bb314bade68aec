"""One pass over a clip: from a model and a script to where the script's states lie."""

from typing import NamedTuple

import numpy as np

from voxmill._alignment.cepstra import DIMENSIONS, FRAMES_A_SECOND
from voxmill._alignment.model import STAYS, VISITS, Layout, Model
from voxmill._alignment.sounds import Kind, Script
from voxmill._base.arrays import Array
from voxmill._base.errors import DataError, plural
from voxmill._base.hashing import hash64
from voxmill.dsp._hmm import Chain, Frames, Gaussians, Posteriors

_BAND, _WIDE_BAND = 128, 1024  # states. About 40 go by in a second
_MOST_CELLS = 2**26  # of the wide band, which is narrower in a clip of over 11 minutes
_QUIETEST, _OWN_SILENCE = 0.04, 0.3  # the share of frames that is a clip's silence, and its weight
_CLEAR_PAUSE = 6  # frames


def _by_kind(usual: float, gaps: float, **others: float) -> Array:
    return np.array([others.get(k.name.lower(), gaps if k <= Kind.EDGE else usual) for k in Kind])


# Limits on what is learnt of timing.
_LEAST_VISITS, _MOST_VISITS = _by_kind(0.1, 0.005), _by_kind(0.995, 0.95, space=0.04)
_LEAST_STAYS, _MOST_STAYS = _by_kind(1.2, 4), _by_kind(6.7, 100, unknown=30)


class Cues(NamedTuple):
    """What each class of sound is expected to be like, and how surely, while learning starts."""

    means: Array  # (kinds, STATES, CUES)
    variance: float

    def added_to(
        self, means: Array, variances: Array, kinds: Array | int, places: Array | int
    ) -> tuple[Array, Array]:
        own = np.broadcast_to(self.means[kinds, places], (len(means), self.means.shape[2]))
        return np.hstack([means, own]), np.hstack([variances, np.full_like(own, self.variance)])


def silence_of(cepstra: Array) -> Array:
    """Return the mean of a clip's quietest frames."""
    quietest = np.argsort(cepstra[:, 0], kind="stable")[: 1 + int(_QUIETEST * len(cepstra))]
    return np.asarray(cepstra[quietest, :DIMENSIONS].mean(0))


def timings(values: Array, kinds: Array) -> tuple[Array, Array]:
    """Return the visits and the stays among states' values, within what their kinds may have."""
    visits = np.clip(values[:, VISITS], _LEAST_VISITS[kinds], _MOST_VISITS[kinds])
    return visits, np.clip(values[:, STAYS], _LEAST_STAYS[kinds], _MOST_STAYS[kinds])


class Clip:
    """A clip's cepstra with its script, and what the last pass over them found."""

    def __init__(self, cepstra: Array, script: Script) -> None:
        if not script.sounds:
            raise DataError("its text has nothing that is said aloud. Add its words")
        if script.sounds > len(cepstra):
            raise DataError(
                f"its text has {plural(script.sounds, 'sound')}, which cannot be aligned with "
                f"{len(cepstra) / FRAMES_A_SECOND:.2f} s of audio. Check that the two go together"
            )
        self.cepstra, self.script, self.layout = cepstra, script, Layout.of(script)
        self.paused = script.is_gap & (script.kinds != Kind.SPACE)
        self.silence = silence_of(cepstra)

    @property
    def key(self) -> int:
        """A hash by which a model knows the clips that it was learnt from."""
        return hash64(self.script.names, len(self.cepstra))

    def note_pauses(self, posteriors: Posteriors) -> bool:
        """Have later passes take the gaps to be as they were found. Say whether any has changed."""
        lengths = np.diff(posteriors.ends[self.layout.lasts], prepend=0)
        before, self.paused = self.paused, self.script.is_gap & (lengths > _CLEAR_PAUSE)
        return bool((before != self.paused)[1:-1].any())


class Hearing:
    """A clip's frames as a model hears them, and each one's log-likelihood as a `pause`.

    `background` is that of its likeliest kind of pause, or of any frame at all.
    """

    def __init__(self, model: Model, cepstra: Array, own: Array, cues: Cues | None = None) -> None:
        """`own` is the clip's own silence."""
        matrix = np.eye(cepstra.shape[1], dtype=np.float32)
        matrix[:DIMENSIONS, :DIMENSIONS] = model.transform
        self.frames = Frames(cepstra, matrix)
        # The mixture of pauses, with this clip's own silence, and then all frames.
        silence = np.einsum("i,ij->j", own, model.transform)
        means = np.vstack([model.pause_means, silence, model.overall[0]])
        variances = np.vstack([model.pause_variances, model.pause_variances[0], model.overall[1]])
        if cues:
            kinds = np.append(np.full(len(means) - 1, Kind.EDGE), Kind.UNKNOWN)
            means, variances = cues.added_to(means, variances, kinds, 0)
        weights = np.log([*model.pause_weights, _OWN_SILENCE, 1])
        found = Gaussians.of(means, variances, weights).everywhere(self.frames)
        likeliest = found[:-1].max(axis=0)
        self.pause = likeliest + np.log(np.exp(np.maximum(found[:-1] - likeliest, -30)).sum(axis=0))
        self.background = np.maximum(likeliest, found[-1])


class Search(Hearing):
    """One model's view of one clip."""

    def __init__(self, model: Model, clip: Clip, scale: float, cues: Cues | None = None) -> None:
        super().__init__(model, clip.cepstra, clip.silence, cues)
        self._model, self._clip, self._scale, self._cues = model, clip, scale, cues
        self.plain_rows = model.plain_rows(clip.script, clip.layout)

    def chain(self) -> Chain:
        script, layout = self._clip.script, self._clip.layout
        values = self._model.in_context(script, layout, self.plain_rows, self._clip.paused)
        means, variances = values[:, :DIMENSIONS], self._model.variances[self.plain_rows]
        kinds = script.kinds[layout.units]
        if self._cues:
            means, variances = self._cues.added_to(means, variances, kinds, layout.places)
        return Chain(Gaussians.of(means, variances), *timings(values, kinds), layout.is_pause)

    def run(self, chain: Chain) -> Posteriors:
        """Search a narrow band, and only if the path meets its edge a wide one."""
        found = self.within(chain, _BAND)
        if found.is_hemmed_in():
            del found
            width = np.clip(_MOST_CELLS // self.frames.count, 2 * _BAND, _WIDE_BAND)
            return self.within(chain, int(width))
        return found

    def within(self, chain: Chain, width: int, guide: Array | None = None) -> Posteriors:
        return Posteriors(
            chain,
            self.frames,
            pause=self.pause,
            background=self.background,
            scale=self._scale,
            width=width,
            guide=guide,
        )
