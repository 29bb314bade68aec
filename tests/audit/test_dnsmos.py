"""DNSMOS, against Microsoft's own code in speechmos 0.0.1.1."""

import numpy as np
import pytest
import soxr
from audit.faults import audit, clips_in, plant

from support import DEMO
from voxmill._audit.dnsmos import COLUMNS, Dnsmos, describe_quality, rate_quality

pytestmark = pytest.mark.heavy
CLIPS = clips_in(DEMO)


@pytest.mark.parametrize("seconds", [2.2, 9.01, 11.5, 17.2])
def test_scores_are_those_of_speechmos(seconds):
    from speechmos import dnsmos

    speech, rate = np.concatenate([clip.samples for clip in CLIPS]).astype("f4"), CLIPS[0].rate
    samples = 0.5 * soxr.resample(speech, rate, 16000)[: round(seconds * 16000)]
    theirs = dnsmos.run(samples, 16000)
    expected = [theirs["sig_mos"], theirs["bak_mos"], theirs["ovrl_mos"]]
    assert Dnsmos()(samples, 16000) == pytest.approx(expected, abs=1e-4)


def test_rows_with_speech_are_rated(tmp_path):
    clips = [CLIPS[6], plant(CLIPS[1], "noisy", 2)]
    clips += [plant(CLIPS[2], "silent", 0), plant(CLIPS[3], "unreadable", 1)]
    found = audit(tmp_path, clips)._all.found
    rate_quality(found, Dnsmos(), threads=2, progress=False)
    for name in COLUMNS:
        assert np.isnan(found[name]).tolist() == [False, False, True, True]
    clean, noisy = found["dnsmos_background"][:2]
    assert 1 < noisy < clean - 1 < 4
    (note,) = describe_quality(found)
    assert f"lowest is {found['dnsmos'][1]:.2f}, for {found.ids[1]}." in note
