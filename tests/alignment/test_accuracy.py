"""The aligner against times that are known, and against another aligner's."""

import shutil
import tracemalloc

import numpy as np
import pytest

import known_times as known
import voxmill
from support import ROOT, needs_espeak, shared
from voxmill._alignment.aligning import align
from voxmill._alignment.sounds import script_of
from voxmill._features.alignments import load_aligner

pytest.importorskip("praatio")
ESPEAK = pytest.param({"text.front_end": "espeak"}, marks=needs_espeak, id="phonemes")


def word_errors(folder, clips, changes=None):
    recipe = voxmill.recipe("tts", changes)
    voxmill.align(known.write_corpus(folder / "corpus", clips), folder / "grids", recipe)
    return known.word_errors(folder / "grids", clips)


def assert_within(errors, mean, share):
    assert errors.mean() <= mean
    assert (errors <= 0.05).mean() >= share


def test_made_up_sounds_are_found_where_they_were_put(tmp_path):
    clips = [known.made_up(number) for number in range(12)]
    assert_within(word_errors(tmp_path, clips), 0.01, 0.99)
    for clip in clips:
        phones = known.intervals(tmp_path / f"grids/{clip.id}.TextGrid", "phones")
        assert [phone[0] for phone in phones] == [phone[0] for phone in clip.phones]
        assert known.edge_errors(phones, clip.phones).mean() < 0.012


@pytest.fixture(scope="module")
def flite_clips():
    """Four minutes of the licence, in four voices."""
    if not shutil.which("flite"):
        pytest.skip("needs flite")
    words = [word.lower() for word in (ROOT / "LICENSE").read_text().split() if word.isalpha()]
    texts = (" ".join(words[at : at + 13]).replace(" or ", ", or ") for at in range(0, 650, 13))
    said = (known.by_flite(f"f{n}", known.FLITE_VOICES[n % 4], t) for n, t in enumerate(texts))
    return list(filter(None, said))


@pytest.mark.slow
@pytest.mark.parametrize("changes", [{}, ESPEAK])
@pytest.mark.parametrize(("noise", "mean", "share"), [(None, 0.016, 0.96), (10, 0.022, 0.92)])
def test_flites_own_times(tmp_path, flite_clips, changes, noise, mean, share):
    clips = [known.with_noise(c, noise, n) if noise else c for n, c in enumerate(flite_clips)]
    assert_within(word_errors(tmp_path, clips, changes), mean, share)


@pytest.mark.sweep
@pytest.mark.parametrize("changes", [{}, ESPEAK])
def test_real_words_joined_at_known_points(tmp_path, changes):
    clips = list(known.spoken_digits(shared("corpora/fsdd/recordings"), 36))
    assert_within(word_errors(tmp_path, clips, changes), 0.025, 0.88)


# In this clip the reference gives all of "ne plus ultra" to "ne", and so is a second late after it.
WRONG_REFERENCE = "LJ001-0026"


@pytest.mark.sweep
@pytest.mark.parametrize(
    ("changes", "mean", "share"),
    [({}, 0.03, 0.9), pytest.param(*ESPEAK.values, 0.02, 0.95, marks=needs_espeak)],
)
def test_agreement_with_the_montreal_forced_aligner(ljspeech, tmp_path, changes, mean, share):
    done = voxmill.align(ljspeech, tmp_path, voxmill.recipe("tts", changes))
    errors = {}
    for name in done.scores:
        theirs = known.intervals(shared(f"corpora/textgrid/ljspeech/{name}.TextGrid"), "words")
        ours = known.intervals(tmp_path / f"{name}.TextGrid", "words")
        errors[name] = known.edge_errors(ours, theirs)
        assert all(b[0] in (a[0], "<unk>") for a, b in zip(ours, theirs, strict=True))
    assert_within(np.concatenate(list(errors.values())), 0.03, share)
    del errors[WRONG_REFERENCE]
    assert_within(np.concatenate(list(errors.values())), mean, share)


@pytest.mark.sweep
@pytest.mark.parametrize(
    ("corpus", "changes"),
    [
        ("commonvoice/tw", {}),
        ("german", {}),
        ("mandarin/val.txt", {}),
        pytest.param(
            "german", {"text.front_end": "espeak", "text.language": "de"}, marks=needs_espeak
        ),
    ],
)
def test_other_languages_have_their_vowels_where_the_voice_is(tmp_path, corpus, changes):
    """There are no reference times, but pYIN knows nothing of the aligner."""
    recipe = voxmill.recipe("tts", changes | {"text.alignments": "learn"})
    store = voxmill.prepare(shared(f"corpora/{corpus}"), tmp_path / "store", recipe)
    assert not store.rejected
    symbols = np.array([symbol.lower() for symbol in store.recipe.symbols])
    of_frames = np.concatenate([symbols[row["tokens"]].repeat(row["durations"]) for row in store])
    is_voiced = np.concatenate([row["pitch"] > 0 for row in store])
    vowels, voiceless = (
        is_voiced[np.isin(of_frames, [*own])].mean() for own in ("aeiouɛɔɪɑ", "sfʃxtk")
    )
    assert vowels > voiceless + 0.25


@pytest.mark.slow
@pytest.mark.parametrize("fault", ["swapped", "missing", "added"])
def test_wrong_texts_score_worst(ljspeech, tmp_path, fault):
    rows = [line.split("|") for line in (ljspeech / "metadata.csv").read_text().splitlines()]
    found = []
    for seed in range(5):
        texts, places = known.with_wrong_texts([row[2] for row in rows], fault, seed)
        corpus = [
            {"audio": ljspeech / f"wavs/{r[0]}.wav", "text": t}
            for r, t in zip(rows, texts, strict=True)
        ]
        scores = voxmill.align(corpus, tmp_path / str(seed)).scores
        found += list(np.isin(places, np.argsort([scores[row[0]] for row in rows])[:3]))
    assert np.mean(found) >= 0.9


@pytest.mark.slow
def test_long_clips_are_learnt_from_and_take_memory_in_proportion(tmp_path):
    clips = [known.made_up(number) for number in range(96)]
    pauses = np.random.default_rng(0).choice([0, 0.3, 4], len(clips))
    long = [known.joined("short", clips[:24], pauses[:24]), known.joined("long", clips, pauses)]
    recipe = voxmill.recipe("asr", {"text.alignments": "learn"})
    store = voxmill.prepare(
        known.write_corpus(tmp_path / "c", long[:1]), tmp_path / "store", recipe
    )
    model, peaks = load_aligner(store.recipe["features.durations.aligner"]), []
    for clip in long:
        script = script_of(clip.text)
        tracemalloc.start()
        ends = align(model, clip.samples, known.RATE, script).ends[~script.is_gap] / known.RATE
        peaks.append(tracemalloc.get_traced_memory()[1] / len(clip.samples))
        tracemalloc.stop()
        assert_within(np.abs(ends - [end for _, _, end in clip.phones]), 0.012, 0.99)
    assert peaks[1] < 1.2 * peaks[0]


@pytest.mark.slow
def test_texts_that_are_all_another_clips_all_score_badly(ljspeech, tmp_path, caplog):
    rows = [line.split("|") for line in (ljspeech / "metadata.csv").read_text().splitlines()]
    pairs = zip(rows, rows[1:] + rows[:1], strict=True)
    corpus = [{"audio": ljspeech / f"wavs/{own[0]}.wav", "text": other[2]} for own, other in pairs]
    assert max(voxmill.align(corpus, tmp_path).scores.values()) < 0.5
    assert "pairs each clip with its own text" in caplog.text
    assert "Most texts do not fit" in voxmill.audit(corpus, only=["misaligned"]).notes[0]


@pytest.mark.slow
def test_right_texts_score_well_whether_or_not_they_were_learnt_from(ljspeech, tmp_path):
    rows = [line.split("|") for line in (ljspeech / "metadata.csv").read_text().splitlines()]
    corpus = [
        {
            "audio": ljspeech / f"wavs/{row[0]}.wav",
            "text": row[2],
            "split": ("train", "dev")[at % 2],
        }
        for at, row in enumerate(rows)
    ]
    scores = np.array([*voxmill.align(corpus, tmp_path).scores.values()])
    assert np.median(scores[::2]) > 0.85 < np.median(scores[1::2])
    assert (scores < 0.5).sum() <= 2  # two texts have "i.e." and "etc.", which are not as said
