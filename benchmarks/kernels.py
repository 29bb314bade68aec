"""pYIN and the log-mel beside their peers, in CPU time on one thread."""

import subprocess

import numpy as np
from essentia.standard import PitchYinProbabilistic

import peers
import voxmill
from harness import C2, C7, RATE, arguments, clips, compare, report, speeds

# librosa 1.0 needs Python 3.12, and so has a process of its own.
IN_LIBROSA_1 = """
import sys, time, librosa, numpy
first, *clips = numpy.load(sys.argv[1]).values()
track = lambda y: librosa.pyin(y, fmin={}, fmax={}, sr={}, frame_length=1024)
track(first)
start = time.process_time()
list(map(track, clips))
print(librosa.__version__, sum(map(len, clips)) / {} / (time.process_time() - start))
"""


def pitch(samples, variant="0.11"):
    return voxmill.dsp.pyin(samples, fmin=C2, fmax=C7, frame_length=1024, variant=variant)[0]


def essentia_pitch(samples):
    """Essentia's pYIN has its own range of pitch and its own model, and so gives other numbers."""
    return PitchYinProbabilistic(frameSize=1024, hopSize=256, sampleRate=RATE)(samples)[0]


def pitch_rows(args, audio):
    assert np.isclose(pitch(audio[0]), peers.pitch(audio[0]), equal_nan=True).mean() > 0.99
    theirs = {"0.11": (speeds(audio[:18], RATE, peer=peers.pitch)["peer"], "1,000 times")}
    if args.librosa_1:
        np.savez(path := args.work / "clips.npz", *audio[:40])
        script = IN_LIBROSA_1.format(C2, C7, RATE, RATE)
        release, speed = subprocess.check_output([args.librosa_1, "-c", script, path]).split()
        theirs[release.decode()] = float(speed), "50 times"
    variants = {v: lambda samples, v=v: pitch(samples, v) for v in ("0.9", "0.11")}
    found = speeds(audio, RATE, **variants)
    for variant, ours in found.items():
        for release, (speed, target) in theirs.items():
            yield f"pYIN {variant}, beside librosa {release}", compare(ours, librosa=speed), target
    essentia = speeds(audio[:36], RATE, peer=essentia_pitch)["peer"]
    yield "pYIN 0.11, beside Essentia", compare(found["0.11"], Essentia=essentia), ""


def mel_row(audio):
    only_mel = voxmill.recipe("fastpitch", {"features.pitch": None, "features.energy": None})
    mels = {"`torch.stft`": peers.mel, "librosa": peers.librosa_mel}
    for peer in mels.values():
        np.testing.assert_allclose(
            only_mel.extract(audio[0], RATE)["mel"].T, peer(audio[0]), 0, 5e-3
        )
    mels["kaldi-native-fbank"] = peers.kaldi_mel(RATE, 1024, 256)
    found = speeds(audio, RATE, ours=lambda samples: only_mel.extract(samples, RATE), **mels)
    return "Log-mel, beside the fastest peer", compare(found.pop("ours"), **found), "3 times"


if __name__ == "__main__":
    args = arguments(__doc__, librosa_1="")
    audio = [samples for samples, _ in clips(args.speech, 3600)]
    report(
        [*pitch_rows(args, audio), mel_row(audio)],
        "librosa",
        "essentia",
        "torch",
        "kaldi-native-fbank",
    )
