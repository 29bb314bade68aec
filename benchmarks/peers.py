"""Features the usual ways, on one thread."""

import functools

import kaldi_native_fbank as knf
import librosa
import numpy as np
import scipy.ndimage
import scipy.stats
import threadpoolctl
import torch

from harness import C2, C7, RATE

torch.set_num_threads(1)
threadpoolctl.threadpool_limits(1)
_WINDOW = torch.hann_window(1024)
_FILTERS = torch.from_numpy(librosa.filters.mel(sr=RATE, n_fft=1024, n_mels=80, fmax=8000))


@torch.inference_mode()
def mel(samples):
    spectrum = torch.stft(torch.from_numpy(samples), 1024, 256, window=_WINDOW, return_complex=True)
    return torch.log(torch.clamp(_FILTERS @ spectrum.abs(), min=1e-5))


def pitch(samples):
    return librosa.pyin(samples, fmin=C2, fmax=C7, sr=RATE, frame_length=1024)[0]


def librosa_mel(samples):
    spectrum = np.abs(librosa.stft(samples, n_fft=1024, hop_length=256, pad_mode="reflect"))
    return np.log(np.maximum(_FILTERS.numpy() @ spectrum, 1e-5))


def exact_prior(frames, tokens):
    t = np.arange(1, frames + 1)[:, None]
    return scipy.stats.betabinom.pmf(np.arange(tokens), tokens, t, frames + 1 - t)


cached_prior = functools.cache(exact_prior)


def interpolated_prior(frames, tokens):
    height, width = 100 * max(1, round((frames + 1) / 100)), 20 * max(1, round((tokens + 1) / 20))
    zoom = (frames / height, tokens / width)
    return scipy.ndimage.zoom(cached_prior(width, height).T, zoom, order=1)


def kaldi_mel(rate, window, hop):
    """Return kaldi-native-fbank's 80 bins, for frames of these sizes."""
    options = knf.FbankOptions()
    frames, options.mel_opts.num_bins = options.frame_opts, 80
    frames.samp_freq, frames.dither = rate, 0
    frames.frame_length_ms, frames.frame_shift_ms = (
        1000 * (n + 0.01) / rate for n in (window, hop)
    )

    def mel(samples):
        bank = knf.OnlineFbank(options)
        bank.accept_waveform(rate, (samples * 32768).tolist())  # a list is its fastest input
        bank.input_finished()
        return np.stack([bank.get_frame(at) for at in range(bank.num_frames_ready)])

    return mel
