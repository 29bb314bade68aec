"""DeepSpeech's batches the usual way. This needs no PyTorch, which MXNet's environment lacks."""

import numpy as np
import soundfile
import soxr

from harness import RATE, clips


def corpus_at_16k(args):
    """Write an hour of clips in LJ Speech's layout."""
    folder, lines = args.work / "deepspeech", []
    (folder / "wavs").mkdir(parents=True, exist_ok=True)
    for number, (samples, text) in enumerate(clips(args.speech, 3600)):
        soundfile.write(folder / f"wavs/{number}.wav", soxr.resample(samples, RATE, 16000), 16000)
        lines.append(f"{number}|{text}\n")
    (folder / "metadata.csv").write_text("".join(lines), "utf-8")
    return folder


def numpy_batch(paths, mean, std, length=None):
    """Read each clip and compute its spectrogram, as MXNet's example does for every batch."""
    window, features = np.hanning(320), []
    for path in paths:
        frames = np.lib.stride_tricks.sliding_window_view(
            soundfile.read(path, dtype="float32")[0], 320
        )
        power = np.abs(np.fft.rfft(frames[::160] * window)) ** 2 / (16000 * np.sum(window**2))
        power[:, 1:-1] *= 2
        features.append((np.log(power + 1e-14) - mean) / (std + 1e-14))
    batch = np.zeros((len(paths), length or max(map(len, features)), 161), np.float32)
    for padded, own in zip(batch, features, strict=True):
        padded[: len(own)] = own
    return batch
