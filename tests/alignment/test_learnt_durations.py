"""`text.alignments="learn"`, in recipes and stores."""

import contextlib
import json
import shutil
from itertools import pairwise

import librosa
import numpy as np
import pytest
import soundfile
import soxr

import known_times as known
import voxmill
from support import contents, needs_espeak
from voxmill._alignment.model import read_model

LEARN = {"text.alignments": "learn"}
CLIPS = [known.made_up(number) for number in range(20)]


def prepare(corpus, store, changes=None, recipe="asr", **options):
    chosen = voxmill.recipe(recipe, LEARN | (changes or {}))
    return voxmill.prepare(corpus, store, chosen, progress=False, **options)


def aligner_of(store):
    return store.recipe["features.durations.aligner"].rpartition("/")[2]  # which is its checksum


@pytest.fixture(scope="module")
def speech(tmp_path_factory):
    return known.write_corpus(tmp_path_factory.mktemp("speech"), CLIPS[:10])


@pytest.fixture(scope="module")
def learnt(speech, tmp_path_factory):
    return prepare(speech, tmp_path_factory.mktemp("learnt") / "store")


@pytest.fixture
def dictionary(tmp_path):
    sounds = dict(zip("aeioumlsf", "AA1 EH1 IY1 OW1 UW1 M L S F".split(), strict=True))
    words = sorted({word for clip in CLIPS for word, _, _ in clip.words})[1:]
    lines = (f"{word.upper()}  {' '.join(map(sounds.get, word))}\n" for word in words)
    (tmp_path / "words.dict").write_text("".join(lines))
    return str(tmp_path / "words.dict")


PIECES = {"text.front_end": "sentencepiece", "text.vocabulary_size": 40}


@pytest.mark.sweep
@pytest.mark.parametrize(
    ("recipe", "changes"),
    [
        ("tts", {}),
        ("tts", {"audio.trim": True, "audio.trim_db": 30}),
        ("tts", {"text.blank": "<pad>", "text.start_mark": "^", "text.end_mark": "$"}),
        ("tts", {"text.blank": "a"}),
        ("asr", {"text.upper_case": True, "audio.rate": 8000, "features.mel.fmax": 4000}),
        ("asr", PIECES),
        ("asr", {"features.mel.stored": False}),
        ("fastpitch", {}),
        ("fastpitch", {"text.dictionary": None}),
        (
            "nemo-fastpitch",
            {"text.dictionary": None, "text.phoneme_probability": 1, "features.mel.enabled": True},
        ),
        ("tacotron2", {}),
        ("fastspeech2", {}),
        ("deepspeech", {"text.drop_punctuation": True}),
        ("styletts2", {"text.front_end": "characters"}),
        pytest.param("vits", {"text.language": "fi"}, marks=needs_espeak),
        pytest.param(
            "tts",
            {"text.front_end": "espeak", "text.language": "fi", "text.notation": "piper"},
            marks=needs_espeak,
        ),
    ],
)
def test_any_front_ends_tokens_end_where_their_words_do(
    speech, tmp_path, dictionary, recipe, changes
):
    if "text.dictionary" in changes:
        changes = changes | {"text.dictionary": dictionary}
    if changes.get("text.front_end") == "sentencepiece":
        pytest.importorskip("sentencepiece")
    store = prepare(speech, tmp_path / "store", changes | {"text.check_language": False}, recipe)
    own = store.recipe
    frames, rate = own["features.durations.frames"], own["audio.rate"]
    errors = []
    for row, clip in zip(store, CLIPS, strict=False):
        durations = row["durations"]
        assert (len(durations), durations.sum()) == (len(row["tokens"]), len(row[frames]))
        assert own.encode(clip.text) == row["tokens"].tolist()
        lead = own["audio.pad_silence"] / rate
        if own["audio.trim"]:
            hop, frame = own["audio.trim_hop"], own["audio.trim_frame"]
            samples = soxr.resample(clip.samples, known.RATE, rate)
            kept = librosa.effects.trim(
                samples, top_db=own["audio.trim_db"], frame_length=frame, hop_length=hop
            )[1]
            lead = -kept[0] / rate
        ends = durations.cumsum() * row["samples"] / rate / durations.sum() - lead
        errors += [np.abs(end - ends).min() for _, _, end in clip.words[:-1]]
    assert np.mean(errors) < 0.015


def test_each_letter_and_pause_has_its_own_frames(learnt):
    for row, clip in zip(learnt, CLIPS, strict=False):
        letters, durations = np.array([*clip.text]), row["durations"]
        ends = durations.cumsum()[np.char.isalpha(letters)] / 100
        assert np.abs(ends - [end for _, _, end in clip.phones]).max() < 0.04
        assert not durations[letters == " "].any()
        assert (durations[np.isin(letters, [",", "."])] > 7).all()


def test_durations_feed_averages_and_masks(speech, tmp_path):
    averages = {"features.token_pitch.enabled": True, "features.token_energy.enabled": True}
    store = prepare(speech, tmp_path / "tts", averages, "tts")
    for row in store:
        letters = np.array([*row["text"]])
        is_vowel = np.isin(letters, [*"aeiou"])
        assert np.median(row["token_pitch"][is_vowel]) > 90
        assert (
            row["token_energy"][letters == ","].max(initial=0) < row["token_energy"][is_vowel].min()
        )
    store = prepare(
        speech, tmp_path / "taco", {"features.guided_attention.alignment": "durations"}, "tacotron2"
    )
    batch = next(iter(voxmill.Loader(store, 1)))
    path = np.repeat(np.arange(batch["tokens"].shape[1]), batch["durations"][0])
    mask = batch["guided_attention"][0]
    assert not mask[np.arange(len(path)), path].any()
    assert mask[0, -1] == mask[-1, 0] == 1


def test_the_score_is_a_column(learnt, tmp_path):
    scores = learnt.table["alignment_score"].to_numpy()
    assert ((scores > 0.5) & (scores <= 1)).all()
    assert [row["alignment_score"] for row in learnt] == scores.tolist()
    assert list(learnt[0]).count("alignment_score") == 1
    assert len(learnt.filter(min_alignment_score=np.median(scores))) == 5
    assert "alignment_score" not in next(iter(voxmill.Loader(learnt, 2)))
    batch = next(iter(voxmill.Loader(learnt, 10, fields=["alignment_score"])))
    np.testing.assert_allclose(batch["alignment_score"], scores[batch["index"]])
    for to in ("parquet", "lhotse", "kaldi"):
        voxmill.export(learnt, tmp_path / to, to)
    again = prepare(learnt.table, tmp_path / "again")
    assert again.table["alignment_score"] == learnt.table["alignment_score"]


@pytest.mark.slow
def test_the_result_depends_on_no_jobs_parts_processes_or_order(
    speech, learnt, tmp_path, cli, small_shards
):
    for name, options in {
        "one": {"jobs": 1},
        "five": {"jobs": 5},
        "apart": {"isolate": True},
    }.items():
        assert contents(prepare(speech, tmp_path / name, **options)) == contents(learnt)
    command = (
        "prepare",
        speech,
        tmp_path / "parts",
        "--recipe",
        "asr",
        "--set",
        "text.alignments=learn",
    )
    for part in ("2/2", "1/2"):
        cli(*command, "--part", part)
    assert cli(*command, "--json").json["computed"]["mel"] == 0
    assert contents(voxmill.open(tmp_path / "parts")) == contents(learnt)
    backwards = prepare(known.write_corpus(tmp_path / "c", CLIPS[9::-1]), tmp_path / "backwards")
    assert aligner_of(backwards) == aligner_of(learnt)


@pytest.mark.slow
def test_it_is_learnt_from_a_seeded_sample_of_the_training_split(learnt, tmp_path):
    corpus = known.write_corpus(tmp_path / "c", CLIPS, split=["train"] * 10 + ["test"] * 10)
    assert aligner_of(prepare(corpus, tmp_path / "split")) == aligner_of(learnt)
    corpus, found = known.write_corpus(tmp_path / "all", CLIPS), set()
    for seed in (0, 1):
        changes = {"features.durations.sample_seconds": 60, "features.durations.seed": seed}
        path = (
            tmp_path / "sampled/files" / aligner_of(prepare(corpus, tmp_path / "sampled", changes))
        )
        assert (
            59
            < read_model(path.read_bytes(), "").seconds
            < 66
            < sum(len(c.samples) for c in CLIPS) / 16000
        )
        found.add(path)
    assert len(found) == 2


def test_a_store_keeps_its_aligner_as_its_corpus_grows_and_its_recipe_changes(tmp_path, cli):
    corpus, folder = known.write_corpus(tmp_path / "c", CLIPS[:4]), tmp_path / "store"
    first = aligner_of(prepare(corpus, folder))
    voxmill.prepare(corpus, folder, "kaldi-fbank")
    voxmill.clean(folder, keep_days=0)
    assert aligner_of(prepare(corpus, folder)) == first
    known.write_corpus(corpus, [*CLIPS[:-1], CLIPS[-1]._replace(text=CLIPS[-1].text + "!")])
    command = "prepare", corpus, folder, "--recipe", "asr", "--set", "text.alignments=learn"
    assert "there is now far more" in cli(*command).err
    assert aligner_of(voxmill.open(folder)) == first
    assert set(cli(*command, "--json").json["computed"].values()) == {0}
    advised = "--set", "features.durations.aligner=none", "--set", "features.durations.seed=1"
    done = cli(*command, *advised, "--json")
    assert done.json["computed"] == {"tokens": 0, "mel": 0, "durations": 20, "alignment_score": 20}
    assert "far more" not in done.err


def test_mending_a_shifted_list_learns_another_aligner(learnt, tmp_path):
    shifted = [c._replace(text=other.text) for c, other in pairwise(CLIPS[:11])]
    prepare(known.write_corpus(tmp_path / "c", shifted), tmp_path / "store")
    mended = prepare(known.write_corpus(tmp_path / "c", CLIPS[:10]), tmp_path / "store")
    assert aligner_of(mended) == aligner_of(learnt)
    corrected = known.write_corpus(tmp_path / "c", [*CLIPS[:8], shifted[8]])
    assert aligner_of(prepare(corrected, tmp_path / "store")) == aligner_of(learnt)


def test_a_lost_aligner_is_learnt_again(speech, learnt, tmp_path):
    shutil.copytree(learnt.path, tmp_path / "store")
    (tmp_path / "store/files" / aligner_of(learnt)).write_bytes(b"damaged")
    assert not voxmill.verify(tmp_path / "store").ok
    assert contents(prepare(speech, tmp_path / "store")) == contents(learnt)
    assert voxmill.verify(tmp_path / "store").ok


def test_a_saved_recipe_aligns_a_single_new_clip(learnt, tmp_path):
    learnt.recipe.save(tmp_path / "voice.toml")
    assert voxmill.recipe(tmp_path / "voice.toml") == learnt.recipe
    corpus = known.write_corpus(tmp_path / "c", CLIPS[15:16])
    for name, recipe in {"file": tmp_path / "voice.toml", "store": learnt.recipe}.items():
        store = voxmill.prepare(corpus, tmp_path / name, recipe)
        assert aligner_of(store) == aligner_of(learnt)
        ends = store[0]["durations"].cumsum()[np.char.isalpha([*CLIPS[15].text])] / 100
        assert np.abs(ends - [end for _, _, end in CLIPS[15].phones]).mean() < 0.015


def test_an_aligner_that_does_not_fit_is_refused(speech, learnt, tmp_path):
    for changes, cause in (
        ({"features.durations.seed": 3}, "with seed=0"),
        ({"audio.rate": 8000, "features.mel.fmax": 4000}, "audio.rate is too low"),
    ):
        with pytest.raises(voxmill.UsageError, match=f"{cause}.*features.durations.aligner=none"):
            prepare(speech, tmp_path / "store", changes, learnt.recipe)
        afresh = changes | {"features.durations.aligner": None}
        assert aligner_of(prepare(speech, tmp_path / "store", afresh, learnt.recipe)) != aligner_of(
            learnt
        )
    other = voxmill.recipe(learnt.recipe, {"text.front_end": "nemo"})
    assert (other["text.alignments"], other["features.durations.aligner"]) == ("learn", None)


def test_a_file_that_is_no_model_is_refused(learnt):
    data = (learnt.path / "files" / aligner_of(learnt)).read_bytes()
    random = np.random.default_rng(0)
    for damaged in (b"", b"\x80\x04K\x01.", data[:-40], data.replace(b"terms", b"tarms")):
        with pytest.raises(voxmill.DataError, match="m is not an aligner's model"):
            read_model(damaged, "m")
    for at in random.integers(16, 200, 50):
        with contextlib.suppress(voxmill.DataError):
            assert read_model(data[:at] + b"\xff" + data[at + 1 :], "m").values.shape[1] == 38


def test_stores_with_aligners_of_their_own_mix(learnt, tmp_path):
    other = prepare(known.write_corpus(tmp_path / "c", CLIPS[10:]), tmp_path / "store")
    assert aligner_of(other) != aligner_of(learnt)
    for batch in voxmill.Loader(voxmill.mix([learnt, other]), 5):
        assert (batch["durations"].sum(axis=1) == batch["mel_lengths"]).all()


def test_too_little_speech_says_how_much_is_needed(tmp_path):
    corpus = known.write_corpus(tmp_path / "c", CLIPS[:6], split=["train"] + ["dev"] * 5)
    seconds = len(CLIPS[0].samples) // 160 / 100
    with pytest.raises(
        voxmill.DataError, match=f"at least 10 s.*training split has {seconds:.1f} s"
    ):
        prepare(corpus, tmp_path / "store")


def test_what_cannot_be_aligned_is_rejected_by_name(tmp_path, caplog):
    bad = {
        "long": CLIPS[10]._replace(text=CLIPS[10].text * 30),
        "marks": CLIPS[11]._replace(text="?!"),
        "silent": CLIPS[12]._replace(samples=np.zeros(16000)),
        "swapped": CLIPS[13]._replace(text=CLIPS[14].text),
    }
    corpus = known.write_corpus(
        tmp_path / "c", [*CLIPS[:10], *(c._replace(id=n) for n, c in bad.items())]
    )
    soundfile.write(corpus / "wavs/m000.wav", np.zeros(0), 16000)
    store = prepare(
        corpus, tmp_path / "store", {"corpus.ctc_subsampling": None, "text.drop_punctuation": False}
    )
    reasons = {each["id"]: each["reason"] for each in store.rejected}
    assert reasons.keys() == {"m000", "long", "marks", "silent"}
    assert "sounds, which cannot be aligned with" in reasons["long"]
    assert "nothing that is said aloud" in reasons["marks"]
    assert "silent" in reasons["silent"]
    assert "In 1 utterance, such as swapped, the text fits the audio badly" in caplog.text
    assert f"Hear them with `voxmill review {store.path} --save decisions.csv`" in caplog.text
    assert "swapped" not in store.filter(min_alignment_score=0.5).ids


@pytest.mark.sweep
@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("text", ["a", "12 34", "so, me. fa", "ЖЖ ь"])
@pytest.mark.parametrize("sound", ["tone", "offset", "clicks", "noise"])
def test_audio_that_is_no_speech_still_gets_durations_that_add_up(tmp_path, sound, text):
    random, clips = np.random.default_rng(0), []
    for number, length in enumerate([1600, 2400, 16000, 64000, 96000]):
        time = np.arange(length)
        made = {
            "tone": np.sin(time * np.pi / 8),
            "offset": np.ones(length),
            "clicks": time % 4000 == 800,
            "noise": random.uniform(-1, 1, length),
        }
        clips.append(CLIPS[number]._replace(text=text, samples=0.5 * made[sound]))
    changes = {"corpus.ctc_subsampling": None, "text.spell_out": False}
    store = prepare(known.write_corpus(tmp_path / "c", clips), tmp_path / "store", changes)
    assert len(store) == len(clips)
    for row in store:
        assert row["durations"].sum() == len(row["mel"])
        assert 0 <= row["alignment_score"] <= 1


def test_the_setting(tmp_path, monkeypatch, speech):
    plain = voxmill.recipe("tts")
    recipe = voxmill.recipe(plain, LEARN)
    assert (recipe["text.front_end"], recipe["text.alignments"]) == ("characters", "learn")
    assert recipe.fields == (*plain.fields, "durations")
    assert voxmill.recipe(recipe, {"features.durations": None}) == plain
    (tmp_path / "r.toml").write_text('extends = "tts"\n[text]\nalignments = "learn"')
    assert voxmill.recipe(tmp_path / "r.toml").fields == recipe.fields
    monkeypatch.chdir(tmp_path)
    folder = voxmill.recipe(recipe, {"text.alignments": "./learn"})
    assert (folder["text.front_end"], folder["text.alignments"]) == (
        "textgrid",
        str(tmp_path / "learn"),
    )
    with pytest.raises(voxmill.UsageError, match=r"no such folder.*set it to learn"):
        prepare(speech, "store", {"text.alignments": "learned"})
    for base, changes, message in (
        (folder, LEARN, "Set text.front_end to characters or espeak"),
        ("hifigan", LEARN, "must name a tokens feature"),
        (
            "fastspeech2",
            LEARN | {"features.durations.folder": "d"},
            "no use when alignments are learnt",
        ),
    ):
        with pytest.raises(voxmill.UsageError, match=message):
            voxmill.recipe(base, changes)
    assert voxmill.recipe(folder, LEARN | {"text.front_end": "characters"}) == recipe


def test_learning_changes_no_other_feature(speech, learnt, tmp_path):
    plain = voxmill.prepare(speech, tmp_path / "store", "asr")
    before, after = (json.loads((s.path / "manifest.json").read_text()) for s in (plain, learnt))
    assert before["features"].items() < after["features"].items()
    assert "aligners" not in before


@voxmill.feature(shape=("tokens",), dtype="int32")
def evenly(tokens, mel_length, text):
    durations = np.diff(np.linspace(0, mel_length, len(tokens) + 1).round())
    durations[0] += text == CLIPS[1].text
    if text == CLIPS[2].text:
        durations[:2] += 100, -100
    return durations


def test_a_users_function_gives_durations(speech, tmp_path):
    changes = {"features.durations": evenly, "features.token_energy.enabled": True}
    changes |= {"features.guide.kind": "guided_attention", "features.guide.alignment": "durations"}
    store = voxmill.prepare(speech, tmp_path / "store", voxmill.recipe("tts", changes))
    assert [each["id"] for each in store.rejected] == ["m001", "m002"]
    assert "returned durations that add up to" in store.rejected[0]["reason"]
    assert "returned a duration of -" in store.rejected[1]["reason"]
    for row in store:
        parts = np.split(row["energy"], row["durations"].cumsum()[:-1])
        np.testing.assert_allclose(row["token_energy"], [part.mean() for part in parts], rtol=1e-5)
        assert row["guide"].shape == (len(row["mel"]), len(row["tokens"]))
