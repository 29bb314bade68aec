import shutil
from difflib import SequenceMatcher

import numpy as np
import pytest
import soundfile
from hypothesis import given
from hypothesis import strategies as st

import voxmill
from support import shared, voice, write_list
from voxmill._formats.textgrid import read_tier
from voxmill._storage.reading import File

INTERVALS = [(0, 0.3, ""), (0.3, 0.5, "AA1"), (0.5, 0.501, "t"), (0.501, 0.8, "ɔ"), (0.8, 1, "sp")]
AVERAGES = {"features.token_pitch.enabled": True, "features.token_energy.enabled": True}


def short_form(tiers, end=1):
    lines = ['"ooTextFile"', '"TextGrid"', 0, end, "<exists>", len(tiers)]
    for name, intervals in tiers.items():
        lines += ['"IntervalTier"', f'"{name}"', 0, end, len(intervals)]
        lines += [part for a, b, label in intervals for part in (a, b, f'"{label}"')]
    return "\n".join(map(str, lines))


@pytest.fixture
def aligned(tmp_path):
    """Three clips of a second, each with a hum from 0.3 to 0.8 s, and TextGrids elsewhere."""
    (tmp_path / "corpus/wavs").mkdir(parents=True)
    (tmp_path / "grids/speaker").mkdir(parents=True)
    for n in range(3):
        samples = np.pad(voice(n, 8000, 16000), (4800, 3200))
        soundfile.write(tmp_path / f"corpus/wavs/u{n}.wav", samples, 16000)
        (tmp_path / f"grids/speaker/u{n}.TextGrid").write_text(
            short_form({"phones": INTERVALS[: 5 - n // 2]}), "utf-16"
        )
    write_list(tmp_path / "corpus", [f"u{n}|Ought." for n in range(3)])
    return tmp_path


def prepare(folder, changes=None, recipe="tts"):
    changes = {"text.alignments": folder / "grids"} | (changes or {})
    chosen = voxmill.recipe(recipe, changes)
    return voxmill.prepare(folder / "corpus", folder / "store", chosen, progress=False)


LABELS = st.text(st.sampled_from('aɛ好"! \n[]=1.<>'), max_size=8)


@given(
    st.lists(st.tuples(st.integers(0, 3), st.integers(1, 50), LABELS), max_size=8),
    st.sampled_from(["long_textgrid", "short_textgrid"]),
    st.sampled_from(["utf-8", "utf-8-sig", "utf-16"]),
    st.booleans(),
)
def test_what_praatio_writes_is_read(tmp_path, steps, form, encoding, fill_gaps):
    praat = pytest.importorskip("praatio.textgrid")
    entries, expected, at = [], [], 0
    for gap, length, label in [(0, 5, "a"), *steps]:
        if gap:
            expected.append(("sil", (at + gap) / 100))
        at += gap + length
        entries.append(((at - length) / 100, at / 100, f"x{label}x"))
        expected.append((" ".join(f"x{label}x".split()), at / 100))
    grid = praat.Textgrid()
    grid.addTier(praat.PointTier("tones", [(0.01, 'H"*')], 0, at / 100))
    grid.addTier(praat.IntervalTier("Ama - phones", entries, 0, at / 100))
    grid.save(str(tmp_path / "a"), form, fill_gaps)
    data = (tmp_path / "a").read_text("utf-8").replace("\n", "\r\n").encode(encoding)
    assert list(zip(*read_tier(File(data, "a"), "phones"), strict=True)) == expected


@pytest.mark.parametrize("framing", ["centred", "same", "valid", "snipped"])
@pytest.mark.parametrize("trim", [False, True])
def test_each_frame_goes_to_the_interval_that_holds_its_centre(aligned, framing, trim):
    changes = {"features.mel.framing": framing, "audio.trim": trim}
    store = prepare(aligned, changes | {"audio.trim_frame": 64, "audio.trim_hop": 1})
    row, first = store[0], {"centred": 0, "same": 128}.get(framing, 512)
    assert store.recipe.decode(row["tokens"]) == "sil AA1 t ɔ sp"
    assert store.recipe.encode("sil AA1 t ɔ sp") == row["tokens"].tolist()
    assert row["durations"].sum() == len(row["mel"])
    if trim:  # to within 3 ms of the hum
        assert row["durations"][[0, 4]].max() <= 1
        assert abs(row["durations"][1] - (0.2 * 22050 - first) / 256) <= 1
    else:
        times = (first + 256 * np.arange(len(row["mel"]))) / 22050
        held = [np.sum((a <= times) & (times < b)) for a, b, _ in INTERVALS]
        assert row["durations"].tolist() == held


def test_pitch_and_energy_are_averaged_over_tokens(aligned):
    store = prepare(aligned, AVERAGES)
    batch = next(iter(voxmill.Loader(store, batch_size=3)))
    assert batch["token_pitch"].shape == batch["durations"].shape == batch["tokens"].shape
    for at, row in enumerate(store[int(index)] for index in batch["index"]):
        cuts = np.cumsum(row["durations"])[:-1]
        pitch = [
            part[part > 0].mean() if part.any() else 0 for part in np.split(row["pitch"], cuts)
        ]
        energy = [part.mean() if len(part) else 0 for part in np.split(row["energy"], cuts)]
        np.testing.assert_allclose(row["token_pitch"], pitch, rtol=1e-6)
        np.testing.assert_allclose(batch["token_energy"][at], energy, rtol=1e-6)
        figures = store.stats["token_pitch"]
        scaled = np.where(pitch, (np.array(pitch) - figures.mean) / figures.std, 0)
        np.testing.assert_allclose(batch["token_pitch"][at], scaled, atol=1e-5)
    assert store.recipe.extract(voice(0, 3000), 22050).keys() == {"mel", "pitch", "energy"}


def test_averages_need_durations():
    with pytest.raises(voxmill.UsageError, match=r"text\.alignments"):
        voxmill.recipe("tts", AVERAGES)


@pytest.mark.parametrize(
    ("content", "reason"),
    [
        (short_form({"phones": INTERVALS}, 1.2), "lasts 1.200 s, but the audio 1.000 s"),
        (short_form({"phones": INTERVALS[:4]}, 0.8), "lasts 0.800 s"),
        (short_form({"phones": INTERVALS})[:-20], "cut short"),
        (short_form({"phones": INTERVALS[::-1]}), "overlaps"),
        (short_form({"phones": INTERVALS[:1]}), "has no labels"),
        (short_form({"words": INTERVALS}), "text.tier to one of those that it has: 'words'"),
        (short_form({"a - phones": INTERVALS, "b - phones": INTERVALS}), "more than one"),
        ("ooBinaryFile\bTextGrid", "binary"),
        (None, "there is no"),
    ],
)
def test_a_bad_textgrid_rejects_its_utterance_by_name(aligned, content, reason):
    path = aligned / "grids/speaker/u1.TextGrid"
    path.unlink() if content is None else path.write_text(content.replace("AA1", "new"), "utf-8")
    store = prepare(aligned, recipe="asr")
    [rejected] = store.rejected
    assert (store.ids, rejected["id"]) == (["u0", "u2"], "u1")
    assert reason in rejected["reason"]
    assert "u1.TextGrid" in rejected["reason"]
    assert "new" not in store.recipe.symbols


def test_a_changed_textgrid_costs_only_its_own_durations(aligned, cli):
    before = prepare(aligned).recipe.symbols
    (aligned / "grids/speaker/u1.TextGrid").write_text(short_form({"phones": [(0, 1, "A B")]}))
    options = ["--recipe", "tts", "--set", f"text.alignments={aligned / 'grids'}", "--json"]
    computed = cli("prepare", aligned / "corpus", aligned / "store", *options).json["computed"]
    assert computed == {"tokens": 3, "durations": 1, "mel": 0, "pitch": 0, "energy": 0}
    shutil.rmtree(aligned / "grids")
    store = voxmill.open(aligned / "store")
    assert store.recipe.symbols == (*before, "A B")
    assert store.recipe.encode("A B") == store[1]["tokens"].tolist() == [len(before)]


@pytest.mark.parametrize("recipe", ["tts", "fastpitch"])
def test_a_folder_of_durations_may_hold_textgrids(aligned, recipe):
    changes = {"features.durations": {"kind": "durations", "folder": aligned / "grids"}}
    store = prepare(aligned, changes | {"text.alignments": None}, recipe)
    assert store.recipe.decode(store[2]["tokens"]) == "sil AA1 t ɔ sil"


def test_namesakes_beside_the_audio_need_no_transcripts(tmp_path):
    for speaker in "ab":
        (tmp_path / "corpus" / speaker).mkdir(parents=True)
        soundfile.write(tmp_path / f"corpus/{speaker}/1.wav", voice(0, 22050), 22050)
        tiers = {"words": [(0.1, 0.9, f"word {speaker}")], "phones": [(0, 1, speaker)]}
        (tmp_path / f"corpus/{speaker}/1.TextGrid").write_text(short_form(tiers))
    store = prepare(tmp_path, {"text.alignments": None, "text.front_end": "textgrid"}, "asr")
    found = [(row["text"], store.recipe.decode(row["tokens"])) for row in store]
    assert found == [("word a", "a"), ("word b", "b")]


@pytest.mark.parametrize("changes", [{}, {"audio.trim": True, "audio.trim_db": 20}])
def test_durations_add_up_for_lj_speech(tmp_path, ljspeech, changes):
    praat, grids = pytest.importorskip("praatio.textgrid"), shared("corpora/textgrid/ljspeech")
    recipe = voxmill.recipe("asr", {"text.alignments": grids} | changes)
    store = voxmill.prepare(ljspeech, tmp_path / "s", recipe, progress=False)
    assert len(store) == 32
    for row in store:
        grid = praat.openTextgrid(str(grids / f"{row['id']}.TextGrid"), includeEmptyIntervals=True)
        entries = grid.getTier("phones").entries
        assert store.recipe.decode(row["tokens"]).split() == [e.label or "sil" for e in entries]
        assert (row["durations"].sum(), len(row["durations"])) == (len(row["mel"]), len(entries))
        assert row["durations"].min() >= 0
        if not changes:
            ends = np.cumsum(row["durations"]) / 100
            np.testing.assert_allclose(ends[:-2], [e.end for e in entries[:-2]], atol=0.0101)


def test_durations_go_with_reverberated_features_made_on_the_fly(aligned):
    (clean,) = voxmill.Loader(prepare(aligned, recipe="asr"), 3, shuffle=False)
    shutil.rmtree(aligned / "store")
    store = prepare(aligned, {"features.mel.stored": False, "augment.rt60": 0.3}, "asr")
    (batch,) = voxmill.Loader(store, 3, shuffle=False)
    assert np.array_equal(batch["durations"], clean["durations"])
    assert np.array_equal(batch["durations"].sum(axis=1), batch["mel_lengths"])
    assert not np.allclose(batch["mel"], clean["mel"])


def test_a_part_reads_durations_though_the_labels_are_yet_to_be_learnt(aligned, cli):
    call = ["prepare", aligned / "corpus", aligned / "store", "--recipe=tts", "--json"]
    call += ["--set", f"text.alignments={aligned / 'grids'}"]
    assert cli(*call, "--part=1/1").json["computed"]["durations"] == 3
    assert {name for name, count in cli(*call).json["computed"].items() if count} == {"tokens"}


DICTIONARY = """;;; a comment
Ought  0.1 0.2 1.0 1.0 ɔ t
ought\t0.9\tAA1 t ɔ
TÄ(1) t AA1 # a name
ah AA1
no N
"""


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_a_dictionary_lets_the_recipe_encode_new_text(aligned, encoding):
    (aligned / "words.dict").write_text(DICTIONARY.replace("\n", "\r\n"), encoding)
    before = prepare(aligned)
    store = prepare(aligned, {"text.dictionary": aligned / "words.dict"})
    assert store[0]["tokens"].tolist() == before[0]["tokens"].tolist()
    store.recipe.save(aligned / "voice.toml")
    (aligned / "words.dict").unlink()
    recipe = voxmill.recipe(aligned / "voice.toml")
    ids = recipe.encode('"Ought," ah-ta\u0308 {ɔ t}... OUGHT!')
    assert recipe.decode(ids) == "AA1 t ɔ sp AA1 t AA1 ɔ t sp AA1 t ɔ sp"
    with pytest.warns(UserWarning, match="lacks 'N'"):
        recipe.encode("no")
    for text, advice in (("Ah, nought", "'nought'. Add it"), ("ah 12", "'12'. Spell it out")):
        with pytest.raises(voxmill.DataError, match=f"the dictionary lacks {advice}"):
            recipe.encode(text)


def test_a_dictionary_in_another_notation_is_refused(aligned):
    (aligned / "words.dict").write_text("ought AO1 T")
    with pytest.raises(voxmill.DataError, match=r"has the labels AA1, t, ɔ. Set text.dictionary"):
        prepare(aligned, {"text.dictionary": aligned / "words.dict"})


@pytest.mark.slow
def test_cmudict_gives_the_phones_in_the_montreal_forced_aligners_textgrids(
    ljspeech, lexicon, tmp_path
):
    changes = {"text.alignments": shared("corpora/textgrid/ljspeech")}
    changes["text.dictionary"] = lexicon["text.dictionary"]
    store = voxmill.prepare(ljspeech, tmp_path / "store", voxmill.recipe("asr", changes))
    for row in store.select(["LJ001-0002", "LJ001-0004", "LJ001-0008", "LJ001-0013"]):
        ids = store.recipe.encode(row["text"])  # where the aligner chose among pronunciations
        assert SequenceMatcher(None, ids, row["tokens"].tolist()).ratio() > 0.85
