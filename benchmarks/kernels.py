"""pYIN and the log-mel beside librosa and PyTorch, in CPU time on one thread."""

import numpy as np

import peers
import voxmill
from harness import C2, C7, RATE, arguments, clips, cpu_seconds, report


def speed(function, audio):
    """Return seconds of audio per CPU second. The first clip only warms up."""
    function(audio[0])
    spent = sum(cpu_seconds(lambda samples=samples: function(samples)) for samples in audio[1:])
    return sum(map(len, audio[1:])) / RATE / spent


def compare(ours, theirs):
    return f"{ours / theirs:,.1f} times ({ours:,.0f} s of audio a second; {theirs:,.4g})"


def pitch(samples, variant="0.11"):
    return voxmill.dsp.pyin(samples, fmin=C2, fmax=C7, frame_length=1024, variant=variant)[0]


def main():
    audio = [samples for samples, _ in clips(arguments(__doc__).speech, 3600)]
    only_mel = voxmill.recipe("fastpitch", {"features.pitch": None, "features.energy": None})
    np.testing.assert_allclose(
        only_mel.extract(audio[0], RATE)["mel"], peers.mel(audio[0]).T, atol=5e-3
    )
    assert np.isclose(pitch(audio[0]), peers.pitch(audio[0]), equal_nan=True).mean() > 0.99

    librosa_speed, torch_speed = speed(peers.pitch, audio[:13]), speed(peers.mel, audio)
    rows = []
    for variant in ("0.9", "0.11"):
        ours = speed(lambda samples, variant=variant: pitch(samples, variant), audio)
        figure = compare(ours, librosa_speed)
        rows.append((f"pYIN {variant}, beside `librosa.pyin`", figure, "200 times"))
    ours = speed(lambda samples: only_mel.extract(samples, RATE), audio)
    figure = compare(ours, torch_speed)
    rows.append(("Log-mel, beside `torch.stft` and a mel matrix", figure, "2 times"))
    report(rows, "librosa", "torch")


if __name__ == "__main__":
    main()
