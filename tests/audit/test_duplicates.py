import re
import shutil
import subprocess
import time
from collections import Counter
from dataclasses import replace

import numpy as np
import pytest
import soundfile
from audit.faults import Clip, at_rate, clips_in, noise
from audit.held_out import CODECS, coded, findings, held_out_clips

from support import DEMO
from voxmill._audit.duplicates import copies_among
from voxmill._audit.fingerprints import Fingerprints, fingerprint, stored_fingerprint

pytestmark = pytest.mark.filterwarnings("error")
CLIPS = clips_in(DEMO)
RATE = CLIPS[0].rate
SPEECH = np.concatenate([clip.samples for clip in CLIPS])
LOW = [at_rate(clip, 8000).samples.astype("f4") for clip in CLIPS]


def part(clip, start, stop, name="part"):
    count = len(clip.samples)
    return replace(clip, id=name, samples=clip.samples[int(start * count) : int(stop * count)])


def delayed(clip, count, name="late"):
    return replace(clip, id=name, samples=np.concatenate([noise(count, -80), clip.samples]))


def originals(clips, splits=None):
    """Return the id that each finding names, by its own id."""
    found = findings(clips, "duplicate", splits)
    return {name: re.search("'(.*?)'", each["detail"])[1] for name, each in found.items()}


def kept_for(prints):
    """Return the place that each copy is given to, by its own place."""
    found = Fingerprints(len(prints))
    for row, own in enumerate(prints):
        found[row] = own
    groups = copies_among(found.clips, np.arange(len(prints)), np.ones(len(prints), bool))
    return {row: kept for kept, copies in groups for row in copies}


def test_shifted_parts_are_copies_of_their_clips_alone():
    random, prints, found = np.random.default_rng(0), [*map(fingerprint, LOW)], []
    for place in random.integers(len(CLIPS), size=200).tolist():
        share = random.uniform(0.5, 1)
        start = random.uniform(0, 1 - share)
        copy = delayed(
            part(CLIPS[place], start, start + share), int(RATE ** random.uniform(0, 1.1))
        )
        low = at_rate(copy, 8000).samples * random.choice([0.1, 0.7, -1])
        kept = kept_for([*prints, fingerprint(low)])
        assert kept in ({}, {len(LOW): place})
        found.append(bool(kept))
    assert np.mean(found) >= 0.95


@pytest.mark.parametrize("codec", CODECS)
def test_coded_parts_are_found(codec):
    copies = [coded(part(clip, 0.2, 0.9, f"{clip.id}+"), codec) for clip in CLIPS[:3]]
    assert originals(CLIPS + copies) == {copy.id: copy.id[:-1] for copy in copies}


def test_the_detail_says_how_a_copy_differs():
    long = Clip("long", noise(4 * RATE, -20) * np.sin(np.arange(4 * RATE) / 1000) ** 2, RATE, "")
    long = replace(long, samples=long.samples + noise(4 * RATE, -35))
    copies = [delayed(long, RATE // 2), part(long, 0.25, 0.75), replace(long, id="same")]
    found = findings([long, *copies], "duplicate")
    assert {name: each["detail"] for name, each in found.items()} == {
        "late": "It has the same audio as 'long'. Here it comes 0.500 s later.",
        "part": "It has the same audio as the part from 1.00 to 3.00 s of 'long'.",
        "same": "It has the same audio as 'long'.",
    }
    assert all(0.95 < each["value"] <= 1 for each in found.values())
    (holder,) = findings([long, copies[1]], "duplicate", ["train", "test"]).values()
    assert holder["detail"] == (
        "From 1.00 to 3.00 s it has the same audio as 'part', which is in the split 'test'."
    )


def test_the_first_is_kept_unless_it_is_a_part_or_another_is_held_out():
    whole, late, half = CLIPS[0], delayed(CLIPS[0], 5000), part(CLIPS[0], 0.2, 0.8)
    assert originals([late, whole]) == {whole.id: "late"}
    assert originals([half, whole, late]) == {"part": whole.id, "late": whole.id}
    assert originals([whole, late], ["train", "test"]) == {whole.id: "late"}
    assert originals([whole, half], ["train", "test"]) == {whole.id: "part"}


def test_neighbouring_segments_are_no_copies():
    starts = range(0, len(SPEECH) - 2 * RATE, 3 * RATE // 2)
    assert not originals([Clip(f"c{n}", SPEECH[n:][: 2 * RATE], RATE, "") for n in starts])


def test_clips_of_one_length_are_no_copies():
    starts = range(0, len(SPEECH) - 4000, 4000)
    assert not originals([Clip(f"c{n}", SPEECH[n:][:4000], RATE, "") for n in starts])


def test_a_chain_of_overlaps_links_only_clips_that_share_most_of_their_audio():
    low = np.concatenate(LOW)
    windows = [low[start:][:24000] for start in range(0, len(low) - 24000, 3000)]
    kept = kept_for([*map(fingerprint, windows)])
    assert len(kept) > len(windows) / 2
    assert max(abs(row - other) for row, other in kept.items()) <= 4
    assert not kept.keys() & set(kept.values())


@pytest.mark.parametrize("shared", ["silence", "hum", "noise", "jingle"])
def test_clips_that_share_only_a_background_are_no_copies(shared):
    times = np.arange(80000) / 8000
    background = {
        "silence": 0 * times,
        "hum": sum(0.03 * np.sin(2 * np.pi * 50 * n * times) / n for n in range(1, 30)),
        "noise": noise(len(times), -35),
        "jingle": 0.3 * np.sin(5000 * times * (1 + times)) * np.sin(9 * times) * (times < 1),
    }[shared]
    clips = [np.pad(low, 8000) + background[: len(low) + 16000] for low in LOW]
    assert not kept_for([*map(fingerprint, clips)])


@pytest.mark.parametrize("voice", ["espeak-ng -w {out} {text}", "flite -o {out} -t {text}"])
def test_other_texts_in_one_synthetic_voice_are_no_copies(tmp_path, voice):
    if not shutil.which(voice.split()[0]):
        pytest.skip(f"needs {voice.split()[0]}")
    clips, out = [], tmp_path / "said.wav"
    for room in ("kitchen", "bedroom", "garden", "office"):
        for text in (f"Please turn on the light in the {room}", f"The {room} is open all day"):
            subprocess.run([word.format(out=out, text=text) for word in voice.split()], check=True)
            clips.append(Clip(text, *soundfile.read(out), text))
    assert not originals(clips)


@pytest.mark.parametrize("count", [64, 200, 800])
def test_the_briefest_copies_are_found_if_they_start_together(count):
    clips = [low[np.abs(low).argmax() :][:count] for low in LOW]
    prints = [fingerprint(clip * gain) for gain in (1, 0.3) for clip in clips]
    assert kept_for(prints) == {len(clips) + n: n for n in range(len(clips))}


def test_a_steady_tone_and_a_noisy_copy_are_found_if_they_start_together():
    tone = np.sin(np.arange(8000) * np.pi / 4)
    noisy = LOW[0] + noise(len(LOW[0]), 20 * np.log10(LOW[0].std()) - 15)
    assert kept_for([*map(fingerprint, [tone, LOW[0], tone / 3, noisy])]) == {2: 0, 3: 1}


def test_stored_spectrograms_match_only_exactly():
    levels = np.random.default_rng(0).normal(size=(50, 80))
    assert kept_for([*map(stored_fingerprint, [levels, levels + 1e-6, levels.copy()])]) == {2: 0}


def test_no_rows_have_no_copies():
    assert kept_for([]) == {}


def test_many_unlike_copies_of_one_clip_all_name_the_first():
    random = np.random.default_rng(0)
    copies = [np.pad(LOW[0], (n, 0)) for n in random.integers(4000, size=500)]
    prints = [fingerprint(copy + random.normal(0, 1e-3, len(copy))) for copy in copies]
    assert kept_for(prints) == dict.fromkeys(range(1, 500), 0)


@pytest.mark.heavy
def test_copies_planted_among_real_clips_are_found():
    clips, random = held_out_clips(), np.random.default_rng(0)
    alarms, found = originals(clips), Counter()
    print(f"{len(alarms)} of {len(clips)} clean clips are flagged: {alarms}")
    ways = [(trim, codec) for trim in (False, True) for codec in ("rate", *CODECS)]
    for trim, codec in ways:
        copies = []
        for clip in clips:
            share = random.uniform(0.5, 0.95) if trim else 1
            start = random.choice([0, random.uniform(), 1]) * (1 - share)
            copy = part(clip, start, start + share)
            copy = replace(copy, samples=copy.samples * random.uniform(0.3, 1))
            copy = delayed(copy, int((3 * clip.rate) ** random.uniform()), f"{clip.id}+")
            copies.append(at_rate(copy, 24000) if codec == "rate" else coded(copy, codec))
        named = originals(clips + copies)
        for clip in clips:
            hit = named.get(f"{clip.id}+") == clip.id or named.get(clip.id) == f"{clip.id}+"
            found[trim, codec, "words" if clip.rate == 8000 else "sentences"] += hit
        assert all(a.rstrip("+") == b.rstrip("+") for a, b in named.items())
    print(f"of {Counter(clip.rate == 8000 for clip in clips)[True]} words and the rest:", found)
    assert not alarms
    assert found.total() >= 0.95 * len(ways) * len(clips)


@pytest.mark.heavy
def test_a_million_rows_with_thousands_of_copies_are_searched_in_seconds():
    count, random = 1_000_000, np.random.default_rng(0)
    found = Fingerprints(count)
    found[0] = fingerprint(LOW[1])
    clips = found.clips
    clips[:] = clips[0]
    clips["codes"] = random.integers(2**64, size=clips["codes"].shape, dtype=np.uint64)
    clips["sketch"] = random.integers(-127, 128, size=clips["sketch"].shape, dtype=np.int8)
    rows = np.sort(random.choice(count, 10_000, replace=False)).tolist()
    for row in rows:
        copy = np.pad(LOW[0], (random.integers(4000), 0))
        found[row] = fingerprint(copy + random.normal(0, 1e-3, len(copy)))
    start = time.process_time()
    ((kept, copies),) = copies_among(clips, np.arange(count), np.ones(count, bool))
    print(f"{time.process_time() - start:.1f} s of CPU, with {clips.itemsize} bytes a row")
    assert [kept, *sorted(copies)] == rows
