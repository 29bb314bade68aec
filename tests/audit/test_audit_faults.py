"""Faults planted in real speech."""

import io
import itertools
from collections import Counter, defaultdict
from dataclasses import replace
from functools import partial

import numpy as np
import pytest
import soundfile
from audit.faults import (
    FAULTS,
    NOISES,
    Clip,
    audit,
    babble,
    clips_in,
    figures,
    in_room,
    mixed,
    pairs,
    plant,
    retold,
    upsampled,
)

import voxmill
from support import shared

pytestmark = [pytest.mark.heavy, pytest.mark.filterwarnings("error")]

# These have faults as published: three have over 2 s of silence, one has nothing above 8 kHz, and
# one has three times the rate of the rest.
FAULTY = ("43193788", "43196248", "42791979", "43205195", "p286_011")


@pytest.fixture(scope="module")
def corpora():
    """Good clips of seven corpora. No coefficient was fitted to them."""
    root = shared("corpora")

    def lines(path, separator=None, most=-1):
        return [line.split(separator, most) for line in path.read_text("utf-8").splitlines()]

    def clip(path, text, speaker):
        return Clip(f"c{path.stem}", *soundfile.read(path), text, speaker)

    voice, ocean, vctk = root / "commonvoice/en", root / "kaldi/speechocean762", root / "vctk"
    texts = dict(lines(ocean / "test/text", most=1))
    read = {name: clips_in(root / name) for name in ("ljspeech", "librispeech", "german")} | {
        "commonvoice": [
            clip(voice / "clips" / row[1], row[3].replace('"', ""), row[0])
            for row in lines(voice / "validated.tsv", "\t")[1:]
        ],
        "speechocean": [
            clip(ocean / path, texts[name], f"s{name[1:5]}")
            for name, path in lines(ocean / "test/wav.scp")
        ],
        "mandarin": [
            clip(root / f"mandarin/wavs/{row[0]}.wav", row[3], row[1])
            for row in lines(root / "mandarin/val.txt", "|")
        ],
        "vctk": [
            clip(path, next(vctk.rglob(f"{path.stem}.txt")).read_text().strip(), path.parent.name)
            for path in sorted(vctk.rglob("*.wav"))
        ],
    }
    return {name: [c for c in own if not c.id.endswith(FAULTY)] for name, own in read.items()}


def shares(outcomes):
    """Print the share of each list that is true, and return that of them all."""
    print("; ".join(f"{name} {sum(own)}/{len(own)}" for name, own in outcomes.items()))
    return np.mean(np.concatenate(list(outcomes.values())))


def test_faults_planted_in_real_clips_are_found(tmp_path, corpora):
    """Each fault at each strength goes into several clips, a third of a corpus at a time."""
    by_check, by_corpus, alarms, untouched = (defaultdict(list) for _ in range(4))
    cases = itertools.cycle(itertools.product(range(3), FAULTS))
    for name, clips in corpora.items():
        result = audit(tmp_path, clips)
        assert not {check for _, check in pairs(result)} & {"noisy", "reverberant", "second_voice"}
        untouched[name] = [clip.id in result.ids for clip in clips]
        voices = Counter(clip.speaker for clip in clips)
        for turn in range(15):
            planted = {}
            for clip in clips[turn % 3 :: 3]:
                has_usual_pitch = voices[clip.speaker] >= 4
                planted[clip.id] = next(c for c in cases if has_usual_pitch or c[1] != "pitch")
            changed = [plant(c, *planted[c.id][::-1]) if c.id in planted else c for c in clips]
            result = audit(tmp_path, changed)
            for each, (_, check) in planted.items():
                by_check[check].append((each, check) in pairs(result))
                by_corpus[name].append(by_check[check][-1])
            alarms[name] += [clip.id in result.ids for clip in clips if clip.id not in planted]
    print("Found by check and by corpus; then good clips flagged, alone and among faulty ones:")
    found, _, alone, among_faulty = map(shares, (by_check, by_corpus, untouched, alarms))
    assert found >= 0.95
    assert min(np.mean(by_corpus[name]) for name in ("ljspeech", "librispeech")) >= 0.95
    assert alone <= 0.03
    assert among_faulty <= 0.02


@pytest.mark.parametrize(("kind", "least"), [("white", 0.95), ("pink", 0.95), ("babble", 0.7)])
def test_a_planted_ratio_is_measured_within_3_db(corpora, kind, least):
    """The planted ratio is expected, although a clip's own noise adds to the planted noise."""
    by_ratio = defaultdict(list)
    for name, clips in corpora.items():
        close = defaultdict(list)
        for clip in clips:
            sound = noise_for(clip, kind, corpora)
            for snr in range(0, 30, 5):
                error = snr_of(mixed(clip, sound, snr), clip.rate) - snr
                close[f"{snr} dB"].append(abs(error) <= 3)
                by_ratio[f"{snr} dB"].append(abs(error) <= 3)
        print(f"{kind} in {name}:", end=" ")
        shares(close)
    assert shares(by_ratio) >= least


@pytest.mark.parametrize(("kind", "least"), [("hum", 0.95), ("brown", 0.9)])
def test_planted_rumble_is_measured_within_3_db(corpora, kind, least):
    """A clip's own rumble may be the louder, and its estimate is all that is known of it."""
    close, measure = defaultdict(list), partial(snr_of, figure="snr_with_rumble")
    for clip in itertools.chain(*corpora.values()):
        own = 10 ** (-measure(clip.samples, clip.rate) / 10)
        sound = NOISES[kind](clip)
        for snr in range(0, 30, 5):
            expected = -10 * np.log10(10 ** (-snr / 10) * (1 + own) + own)
            error = measure(mixed(clip, sound, snr), clip.rate) - expected
            close[f"{snr} dB"].append(abs(error) <= 3)
    assert shares(close) >= least


def test_good_clips_are_20_db_above_their_noise(corpora):
    high = {name: [snr_of(c.samples, c.rate) >= 20 for c in own] for name, own in corpora.items()}
    assert shares(high) >= 0.95


def snr_of(samples, rate, figure="snr"):
    return figures(samples, rate).get(figure, np.nan)


def noise_for(clip, kind, corpora):
    if kind != "babble":
        return NOISES[kind](clip)
    return babble(clip, [other for other in corpora["librispeech"][::3] if other is not clip])


def share_flagged(folder, corpora, check, change):
    """Change a third of each corpus at a time, and return the share of those that is flagged."""
    found = defaultdict(list)
    for (name, clips), turn in itertools.product(corpora.items(), range(3)):
        changed = [
            replace(c, samples=change(c)) if n % 3 == turn else c for n, c in enumerate(clips)
        ]
        flagged = audit(folder, changed, only=check).ids
        found[name] += [clip.id in flagged for clip in clips[turn::3]]
    return shares(found)


@pytest.mark.parametrize(
    ("kind", "least"),
    [("white", 0.95), ("pink", 0.95), ("hum", 0.8), ("brown", 0.6), ("babble", 0.75)],
)
def test_noise_at_15_db_is_flagged(tmp_path, corpora, kind, least):
    """Hum and brown noise pass where a speaker's own rumble is as loud, as three speakers' is."""

    def change(clip):
        return mixed(clip, noise_for(clip, kind, corpora), 15)

    assert share_flagged(tmp_path, corpora, "noisy", change) >= least


@pytest.mark.parametrize(("seconds", "direct"), [(0.7, -10), (0.8, 0), (1, -20)])
def test_reverberation_is_flagged(tmp_path, corpora, seconds, direct):
    change = partial(in_room, seconds=seconds, direct=direct)
    assert share_flagged(tmp_path, corpora, "reverberant", change) >= 0.95


@pytest.mark.parametrize("below", [0, 5, 10])
def test_a_second_voice_is_flagged_in_most_clips(tmp_path, corpora, below):
    clips, rng = list(itertools.chain(*corpora.values())), np.random.default_rng(below)

    def change(clip):
        others = [other for other in clips if other.speaker != clip.speaker]
        return mixed(clip, babble(clip, [others[rng.integers(len(others))]]), below)

    assert share_flagged(tmp_path, corpora, "second_voice", change) >= 0.5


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
