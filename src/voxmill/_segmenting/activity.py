"""Finding where a recording has a voice: by its level over the noise, with no model."""

import math
from dataclasses import dataclass

import numpy as np

from voxmill._base.arrays import Array
from voxmill._base.spans import joined, length, runs, totals
from voxmill._segmenting.listening import BLOCK, Sound
from voxmill.dsp._cepstrum import Cepstrum

_DECIBELS = 10 / math.log(10)
_SMOOTHED, _NOISE_SMOOTHED = 3, 9  # frames
_STEP = 50  # frames that share an estimate of the noise, and of the voice's level
_NOISE_REACH, _VOICE_REACH = 8, 3  # steps on either side
_LOUDEST_BANDS, _OVER_LEVEL = 8, 2.0

# A stretch lasts while it is over the noise by the first of each pair, in dB, and under the nearby
# voice by less than it. It is kept if a few frames meet the second.
_OVER_NOISE, _UNDER_VOICE = (7.0, 12.0), (35.0, 22.0)
_UNDER_USUAL = 35.0  # dB below the recording's usual voice, where nothing is speech
_LEAST_LEVEL = -62.0  # dB of the mel bands' sum, at which 16 bits have only their rounding
_LEAST_CORE, _LEAST_PAUSE = 4, 12  # frames
_VOICED, _UNVOICED = 0.42, 35  # a `voicing`, and the frames by which speech may go on without it
_SILEROS = 0.35, 0.5  # the probabilities at which its authors go on, and start
_DIP_FRAMES, _DEEP_DIP, _LEAST_PIECE = 7, 25.0, 20  # frames, dB under the voice, and frames
_STRAY = 0.06  # of all the sound. So little is some other thing that passed for a voice
_NOISY, _CLEAR = 22.0, 30.0  # dB of the usual voice over the noise

# Music has steady partials, and a spectrum whose shape changes less than it does between syllables.
_MUSIC_REACH, _LEAST_MUSIC = 300, 150  # frames on either side, and those of them that have sound
_LEAST_STEADY = 0.2
_MOST_CHANGE = 22.0, 25.0  # dB, and more for each unit of steadiness
_CHANGE_LAG, _SHAPE_RANGE, _SHAPE_TERMS = 10, 50.0, 8  # frames, dB, and cepstral coefficients


@dataclass(frozen=True)
class Activity:
    """Stretches of a recording, as (start, end) in frames, with a pause between any two.

    `sound` is all that stands out from the noise. Of that, `music` holds steady notes, and `speech`
    has a voice. In a recording that `is_noisy`, some speech is likely to be missed.
    """

    sound: Array
    speech: Array
    music: Array
    level: Array  # in dB, for each frame
    clarity: Array  # likewise, from 0 to 1
    is_noisy: bool

    def units(self, longest: int) -> tuple[Array, Array]:
        """Return the speech in pieces, and whether a pause, and no mere dip, is before each.

        Speech is parted at its deep dips, and until no piece is over a third of `longest`.
        """
        smooth = _smoothed(self.level[:, None], _DIP_FRAMES)[:, 0]
        is_deep = smooth < _around(self.level, np.maximum, 1) - _DEEP_DIP
        pieces, waiting = [], [(start, end, True) for start, end in self.speech[::-1].tolist()]
        while waiting:
            start, end, after_pause = waiting.pop()
            if end - start > 2 * _LEAST_PIECE:
                low = start + _LEAST_PIECE
                dip = low + int(smooth[low : min(end - _LEAST_PIECE, low + longest)].argmin())
                half = _DIP_FRAMES // 2 if is_deep[dip] else 0
                if is_deep[dip] or end - start > longest / 3:
                    waiting += [(dip + half, end, False), (start, dip - half, after_pause)]
                    continue
            pieces.append((start, end, after_pause))
        found = np.array(pieces, np.int64).reshape(-1, 3)
        return found[:, :2], found[:, 2] > 0


def find_activity(heard: Sound) -> Activity:
    parts = [_measure(heard, start) for start in range(0, len(heard), BLOCK)]
    level, over_noise, change = (np.concatenate(each) for each in zip(*parts, strict=True))
    if heard.speech is not None:
        speech = _stretches(*(heard.speech > each for each in _SILEROS))
        return Activity(speech, speech, speech[:0], level, heard.speech, False)
    voice = _around(level, np.maximum, _VOICE_REACH)
    is_clear = (over_noise > _OVER_NOISE[1]) & (level > _LEAST_LEVEL)
    usual = np.percentile(level[is_clear], 90) if is_clear.any() else np.inf
    is_on = (over_noise > _OVER_NOISE[0]) & (level > voice - _UNDER_VOICE[0])
    is_core = is_clear & (level > np.maximum(voice - _UNDER_VOICE[1], usual - _UNDER_USUAL))
    is_music = _is_music(heard, change, is_core)
    is_voiced = is_core & (heard.voicing > _VOICED) & ~is_music
    near_voice = np.convolve(is_voiced, np.ones(2 * _UNVOICED + 1, bool))[_UNVOICED:-_UNVOICED]
    speech = _stretches(is_on & near_voice, is_voiced)
    is_noisy = bool(is_voiced.any() and np.median(over_noise[is_voiced]) < _NOISY)
    sound, music = _stretches(is_on, is_core), _stretches(is_on & is_music, is_core)
    if length(speech) < _STRAY * length(sound):
        speech = speech[:0]
    clarity = np.clip(over_noise / _CLEAR, 0, 1).astype(np.float16)
    return Activity(sound, speech, music, level, clarity, is_noisy)


def _stretches(is_on: Array, is_core: Array) -> Array:
    stretches = joined(runs(is_on), _LEAST_PAUSE)
    return np.asarray(stretches[totals(is_core, stretches) >= _LEAST_CORE])


def _measure(heard: Sound, start: int) -> tuple[Array, Array, Array]:
    """Return a block's level, its height over the noise, and the change in its spectrum's shape.

    The noise is the least power nearby (Martin, "Noise power spectral density estimation based on
    optimal smoothing and minimum statistics", 2001). The height is that of the bands which stand
    out most, so that a fricative counts. But so would a faint breath, were it not held near the
    height of all the bands together.
    """
    margin = _NOISE_REACH * _STEP
    first = max(0, start - margin)
    logs = heard.levels(first, start + BLOCK + margin)
    own, power = slice(start - first, start - first + BLOCK), np.exp(logs)
    noise = _around(_smoothed(power, _NOISE_SMOOTHED), np.minimum, _NOISE_REACH)[own]
    power = _smoothed(power, _SMOOTHED)[own]
    level, noise_level = (_DECIBELS * np.log(each.sum(axis=1)) for each in (power, noise))
    height = _DECIBELS * np.log(np.sort(power / noise, axis=1)[:, -_LOUDEST_BANDS:]).mean(axis=1)
    return level, np.minimum(height, _OVER_LEVEL * (level - noise_level)), _change(logs)[own]


def _change(logs: Array) -> Array:
    decibels = np.maximum(_DECIBELS * (logs - logs.max(axis=1, keepdims=True)), -_SHAPE_RANGE)
    shape = Cepstrum(logs.shape[1], _SHAPE_TERMS, 0)(decibels.astype(np.float32))[:, 1:]
    shape = np.pad(shape, ((_CHANGE_LAG // 2,) * 2, (0, 0)), "edge")
    return np.asarray(np.linalg.norm(shape[_CHANGE_LAG:] - shape[:-_CHANGE_LAG], axis=1))


def _smoothed(values: Array, width: int) -> Array:
    extended = np.pad(values, ((width // 2, width // 2), (0, 0)), "symmetric")
    return np.asarray(sum(extended[at : at + len(values)] for at in range(width)) / width)


def _around(values: Array, extreme: np.ufunc, reach: int) -> Array:
    """Return for each frame the `extreme` of the values within so many steps."""
    steps = extreme.reduceat(values, np.arange(0, len(values), _STEP))
    nearby = np.arange(len(steps))[:, None] + np.arange(-reach, reach + 1)
    found = extreme.reduce(steps[np.clip(nearby, 0, len(steps) - 1)], axis=1)
    return np.asarray(found.repeat(_STEP, axis=0)[: len(values)])


def _is_music(heard: Sound, change: Array, is_core: Array) -> Array:
    frames = np.arange(0, len(heard), _STEP)
    nearby = np.clip(frames[:, None] + [-_MUSIC_REACH, _MUSIC_REACH], 0, len(heard))
    counts = totals(is_core, nearby)
    steadiness, change = (
        totals(each * is_core, nearby) / np.maximum(counts, 1)
        for each in (heard.steadiness, change)
    )
    is_music = (counts >= _LEAST_MUSIC) & (steadiness > _LEAST_STEADY)
    is_music &= change < _MOST_CHANGE[0] + _MOST_CHANGE[1] * steadiness
    return np.asarray(is_music.repeat(_STEP)[: len(heard)])
