"""FastPitch's features the usual way, with librosa and PyTorch, on one thread."""

import librosa
import torch

from harness import C2, C7, RATE

torch.set_num_threads(1)
_WINDOW = torch.hann_window(1024)
_FILTERS = torch.from_numpy(librosa.filters.mel(sr=RATE, n_fft=1024, n_mels=80, fmax=8000))


@torch.inference_mode()
def mel(samples):
    spectrum = torch.stft(torch.from_numpy(samples), 1024, 256, window=_WINDOW, return_complex=True)
    return torch.log(torch.clamp(_FILTERS @ spectrum.abs(), min=1e-5))


def pitch(samples):
    return librosa.pyin(samples, fmin=C2, fmax=C7, sr=RATE, frame_length=1024)[0]
