"""pYIN pitch tracking, with librosa's results."""

import warnings
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from voxmill._base.arrays import Array
from voxmill._base.errors import UsageError
from voxmill.dsp._framing import Framing
from voxmill.dsp._pyin_model import Model, PyinSettings, Variant, build_model
from voxmill.dsp._spectrogram import as_signal

# Path scores take 5 kB a frame, so only one chunk's are kept. Longer audio scores the others twice.
_CHUNK_FRAMES = 2048


def pyin(
    y: ArrayLike,
    *,
    fmin: float,
    fmax: float,
    sr: float = 22050,
    frame_length: int = 2048,
    win_length: int | None = None,
    hop_length: int | None = None,
    n_thresholds: int = 100,
    beta_parameters: tuple[float, float] = (2, 18),
    boltzmann_parameter: float = 2,
    resolution: float = 0.1,
    max_transition_rate: float = 35.92,
    switch_prob: float = 0.01,
    no_trough_prob: float = 0.01,
    fill_na: float | None = np.nan,
    center: bool = True,
    pad_mode: Any = "constant",
    variant: Variant = "0.11",
) -> tuple[Array, Array, Array]:
    """Track the fundamental frequency with pYIN. A replacement for `librosa.pyin`.

    The method is from Mauch and Dixon, "pYIN: a fundamental frequency estimator using probabilistic
    threshold distributions", ICASSP 2014. The GIL is released, so threads can track clips in
    parallel.

    Args:
        y: Floating-point samples, of shape (..., n). Each channel is tracked separately. The
            difference function is computed in float64 for float64 audio, and otherwise in float32.
        fmin: The lowest pitch, in Hz.
        fmax: The highest pitch, in Hz.
        sr: The sample rate.
        frame_length: The samples in a frame. A frame should span two periods of `fmin`.
        win_length: The samples that are compared at each lag, in variant "0.9" only. By default,
            half a frame.
        hop_length: The samples between frames. By default, a quarter of a frame.
        n_thresholds: The number of thresholds that are tried.
        beta_parameters: The shape of the thresholds' prior, a beta distribution.
        boltzmann_parameter: How strongly a shorter period is preferred.
        resolution: The width of a pitch bin, in semitones.
        max_transition_rate: The fastest change of pitch, in octaves a second.
        switch_prob: The probability of a change between voiced and unvoiced.
        no_trough_prob: The probability of the lowest trough if none is below a threshold.
        fill_na: The pitch of unvoiced frames. With None, they keep the best guess.
        center: Centre frame t on sample `t * hop_length`. Otherwise the frame starts there.
        pad_mode: How `numpy.pad` extends the audio for `center`.
        variant: "0.11" gives librosa 0.11's pitch, and "0.9" that of librosa 0.9.0 to 0.10.2.

    Returns:
        Three arrays of shape (..., frames): the pitch in Hz (float64), whether each frame is voiced
        (bool), and the probability that it is voiced (float64).
    """
    if win_length is not None and variant == "0.11":
        warnings.warn("win_length has no effect in pYIN variant '0.11'.", stacklevel=2)
    settings = PyinSettings(
        fmin=_number(fmin),
        fmax=_number(fmax),
        sr=_number(sr),
        frame_length=frame_length,
        hop_length=frame_length // 4 if hop_length is None else hop_length,
        variant=variant,
        win_length=win_length,
        n_thresholds=n_thresholds,
        beta_parameters=tuple(beta_parameters),  # type: ignore[arg-type]
        boltzmann_parameter=boltzmann_parameter,
        resolution=resolution,
        max_transition_rate=max_transition_rate,
        switch_prob=switch_prob,
        no_trough_prob=no_trough_prob,
    )
    if warning := settings.short_frame_warning():
        warnings.warn(f"In pYIN, {warning}", stacklevel=2)
    audio = np.asarray(y)
    if audio.dtype.kind != "f" or audio.ndim == 0:
        raise UsageError(
            f"y is {audio.dtype} of shape {audio.shape}, but must be an array of floats. "
            "Divide 16-bit samples by 32768."
        )
    if not np.isfinite(audio).all():
        raise UsageError("y holds NaN or infinity. Fix or replace those samples.")
    framing = Framing(frame_length, settings.hop_length, frame_length // 2 if center else 0)
    frames = framing.count(audio.shape[-1])
    if frames == 0:
        raise UsageError(
            f"y has {audio.shape[-1]} samples, fewer than frame_length ({frame_length}). "
            "Use center=True or a shorter frame."
        )
    centre = framing.centre
    if center and pad_mode != "constant":
        audio = np.pad(audio, [(0, 0)] * (audio.ndim - 1) + [(framing.pad,) * 2], mode=pad_mode)
        centre += framing.pad

    shape = (*audio.shape[:-1], frames)
    f0, voiced, probability = np.empty(shape), np.empty(shape, bool), np.empty(shape)
    for channel in np.ndindex(*shape[:-1]):
        f0[channel], voiced[channel], probability[channel] = track_pitch(
            audio[channel], settings, centre=centre, frames=frames
        )
    if fill_na is not None:
        f0[~voiced] = fill_na
    return f0, voiced, probability


def _number(value: Any) -> Any:
    """Unwrap NumPy's scalars, which librosa's note helpers return."""
    return value.item() if isinstance(value, np.ndarray | np.generic) else value


class _Candidates(NamedTuple):
    """The possible pitches of a chunk's frames. A frame's span indexes `bins` and `scores`."""

    voiced_probability: Array
    spans: Array
    bins: Array
    scores: Array


def track_pitch(
    samples: Array, settings: PyinSettings, *, centre: int, frames: int
) -> tuple[Array, Array, Array]:
    """Run pYIN on one channel, with frame t centred on sample `centre + t * hop_length`.

    The signal is 0 beyond its ends. Returns what `pyin` does with `fill_na=None`.
    """
    signal = as_signal(samples, "float64" if samples.itemsize >= 8 else "float32")
    model = build_model(settings, signal.dtype.char)
    start = centre - model.lags.frame // 2
    chunks = []
    for first in range(0, frames, _CHUNK_FRAMES):
        count = min(_CHUNK_FRAMES, frames - first)
        chunks.append(_candidates(signal, start + first * model.lags.hop, count, model))
    path = _best_path(chunks, model)
    probability = np.concatenate([chunk.voiced_probability for chunk in chunks])
    return model.frequencies.take(path, mode="wrap"), path < model.moves.bins, probability


def _candidates(signal: Array, start: int, frames: int, model: Model) -> _Candidates:
    from voxmill.dsp._kernels.yin import find_candidates

    room = frames * ((model.lags.longest - model.lags.shortest) // 2 + 1) + 1
    probability, spans = np.empty(frames), np.empty((frames, 2), np.int64)
    bins, scores = np.empty(room, np.int32), np.empty(room, np.float32)
    used = find_candidates(
        signal, start, model.lags, model.troughs, probability, spans, bins, scores
    )
    return _Candidates(probability, spans, bins[:used].copy(), scores[:used].copy())


def _best_path(chunks: list[_Candidates], model: Model) -> Array:
    from voxmill.dsp._kernels.viterbi import score_frames, trace_back

    history = np.empty((len(chunks[0].spans) + 1, *model.initial.shape), np.float32)
    tops, entries = np.empty(len(history), np.float32), [model.initial]

    def score(index: int) -> None:
        history[0] = entries[index]
        score_frames(model.moves, *chunks[index], index == 0, history, tops)

    for index in range(len(chunks) - 1):
        score(index)
        entries.append(history[-1].copy())
    paths: list[Array] = []
    for index in reversed(range(len(chunks))):
        score(index)
        path = np.empty(len(chunks[index].spans), np.int64)
        trace_back(model.moves, history, tops, int(paths[-1][0]) if paths else -1, path)
        paths.append(path)
    return np.concatenate(paths[::-1])
