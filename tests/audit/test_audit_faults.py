"""Faults planted in real speech."""

import io
import itertools
from dataclasses import replace

import numpy as np
import pytest
import soundfile
from audit.faults import FAULTS, audit, clips_in, pairs, plant, retold, upsampled

import voxmill
from support import shared

pytestmark = [pytest.mark.heavy, pytest.mark.filterwarnings("error")]


@pytest.mark.parametrize("name", ["ljspeech", "librispeech"])
def test_faults_planted_in_real_clips_are_found(tmp_path, name):
    """Each fault at each strength goes into several clips, a third of the corpus at a time."""
    clips = clips_in(shared(f"corpora/{name}"))
    assert len(audit(tmp_path, clips).ids) <= 0.05 * len(clips)
    cases = itertools.cycle(itertools.product(range(3), FAULTS))
    found, alarms = [], []
    for turn in range(12):
        planted = {clip.id: next(cases) for clip in clips[turn % 3 :: 3]}
        changed = [plant(c, *planted[c.id][::-1]) if c.id in planted else c for c in clips]
        result = audit(tmp_path, changed)
        found += [(each, check) in pairs(result) for each, (_, check) in planted.items()]
        alarms += [clip.id in result.ids for clip in clips if clip.id not in planted]
    print(f"{name}: found {sum(found)} of {len(found)}; flagged {sum(alarms)} of {len(alarms)}")
    assert np.mean(found) >= 0.95
    assert np.mean(alarms) <= 0.05


@pytest.mark.parametrize(
    ("name", "low"), [("ljspeech", 8000), ("ljspeech", 16000), ("librispeech", 11025)]
)
def test_linear_interpolation_is_found_in_every_clip(tmp_path, name, low):
    clips = clips_in(shared(f"corpora/{name}"))
    changed = [replace(clip, samples=upsampled(clip, low, "linear")) for clip in clips]
    result = audit(tmp_path, changed, only="upsampled")
    assert [each["value"] for each in result.findings] == [round(low / 2)] * len(clips)


def test_half_a_text_is_found_where_the_rate_is_well_known(tmp_path):
    clips, found = clips_in(shared("corpora/ljspeech")), 0
    for turn in range(4):
        changed = [retold(clip, 0.5) if n % 4 == turn else clip for n, clip in enumerate(clips)]
        flagged = set(audit(tmp_path, changed).ids)
        assert flagged <= {clip.id for clip in clips[turn::4]}
        found += len(flagged)
    assert found >= 0.95 * len(clips)


@pytest.mark.parametrize("name", ["ljspeech", "librispeech"])
def test_every_lossy_copy_is_found(name):
    clips, rows = clips_in(shared(f"corpora/{name}")), []
    for clip in clips:
        soundfile.write(coded := io.BytesIO(), clip.samples, clip.rate, format="OGG")
        rows.append({"id": clip.id, "audio": (clip.samples, clip.rate)})
        rows.append({"id": f"{clip.id}.ogg", "audio": coded.getvalue()})
    assert voxmill.audit(rows, only="duplicate").ids == [f"{clip.id}.ogg" for clip in clips]
