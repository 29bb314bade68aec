"""The recipe deepspeech, and the parts of `compat.mxnet_speech` that need no MXNet."""

import json
import shutil

import numpy as np
import pytest
import soundfile

import voxmill
from support import (
    FOUR_CLIPS,
    assert_close,
    files_of,
    json_lines,
    numpy_spectrogram,
    read_audio,
    reference,
    speech_manifest,
    voice,
    write_list,
    write_manifest,
)
from voxmill.compat.mxnet_speech import (
    DataGenerator,
    LabelUtil,
    generate_bi_graphemes_dictionary,
    generate_bi_graphemes_label,
    initial_states,
)

PAIRS = {"text.symbols": "bi_graphemes"}


def expected(name):
    return reference(name, "deepspeech")


@pytest.fixture
def manifest(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    LabelUtil.getInstance.cache_clear()
    return speech_manifest(tmp_path, 10)


def test_features_are_the_references(ljspeech):
    arrays = expected("features.npz")
    cases = [(name, expected(f"wavs/{name}.wav"), (10, 20, 8000)) for name in FOUR_CLIPS]
    cases += [("native_22050", ljspeech / "wavs/LJ001-0008.wav", (10, 20, 8000))]
    cases += [("step15_window25_max4000", expected("wavs/LJ001-0008.wav"), (15, 25, 4000))]
    for key, path, (step, window, top) in cases:
        samples, rate = read_audio(path)
        changes = {"hop": f"{step}ms", "fft": f"{window}ms", "fmax": top}
        recipe = voxmill.recipe("deepspeech", {"audio.rate": rate, "features.spectrogram": changes})
        assert_close(recipe.extract(samples, rate)["spectrogram"], arrays[key], 1e-5)
        generator = DataGenerator("", "", step, window, top)
        assert_close(np.float32(generator.featurize(path)), arrays[key], 1e-5)
        assert generator.feat_dim == arrays[key].shape[1]
    saved = np.loadtxt(expected("wavs/LJ001-0008.csv"))
    assert_close(DataGenerator("", "").featurize(expected("wavs/LJ001-0008.wav")), saved, 1e-9)


@pytest.mark.parametrize("rate", [16000, 22050, 44100])
def test_features_are_numpys_down_to_one_frame(tmp_path, rate):
    """MXNet's example fails on audio shorter than two frames."""
    generator, frame = DataGenerator("", ""), rate // 50
    for length in (frame, frame + 1, 9000):
        soundfile.write(tmp_path / "a.wav", samples := voice(length, length, rate), rate, "FLOAT")
        assert_close(
            generator.featurize(tmp_path / "a.wav"), numpy_spectrogram(samples, rate), 1e-9
        )
    soundfile.write(tmp_path / "a.wav", samples[: frame - 1], rate)
    with pytest.raises(
        voxmill.DataError, match=f"a.wav: the audio has {frame - 1} samples, and a frame needs"
    ):
        generator.featurize(tmp_path / "a.wav")


def test_every_text_case_and_map(manifest, tmp_path):
    cases, labels = json_lines(expected("text_cases.jsonl")), LabelUtil.getInstance()
    assert labels.byChar == json.loads(expected("graphemes.json").read_text())
    assert (len(cases), labels.get_count()) == (103, 28)
    assert (labels.get_blank_index(), labels.get_space_index()) == (0, 2)  # the example raises
    generate_bi_graphemes_dictionary([case["text"] for case in cases])
    written = tmp_path / "resources/unicodemap_en_baidu_bi_graphemes.csv"
    assert written.read_bytes() == expected("bi_graphemes_text_cases.csv").read_bytes()
    labels.load_unicode_set(written)
    letters, pairs = (
        voxmill.recipe("deepspeech"),
        voxmill.recipe("deepspeech", PAIRS | {"text.label_map": written}),
    )
    for case in cases:
        text = case["text"]
        assert generate_bi_graphemes_label(text) == case["pieces"]
        assert (
            letters.encode(text) == list(labels.convert_word_to_num(text)) == case["grapheme_ids"]
        )
        assert (
            pairs.encode(text)
            == list(labels.convert_bi_graphemes_to_num(case["pieces"]))
            == case["bi_grapheme_ids"]
        )
        assert labels.convert_num_to_word(np.float32([*case["bi_grapheme_ids"], 0])) == text
    for case in json.loads(expected("init_states.json").read_text()):
        states = initial_states(case["rnn_type"], case["hidden"], case["batch_size"])
        assert json.loads(json.dumps(states)) == case["states"]


def test_statistics_batches_and_an_export_are_the_references(tmp_path, monkeypatch, cli):
    monkeypatch.chdir(expected(""))
    generator = DataGenerator(tmp_path, "lj4", desc_file="train.json")
    generator.sample_normalize(-1)  # all clips, on which the example crashes
    store = voxmill.prepare("train.json", tmp_path / "s", voxmill.recipe("deepspeech", PAIRS))
    cli("export", tmp_path / "s", tmp_path / "out", "--to", "deepspeech")
    for name in ("feats_mean", "feats_std"):
        wanted = np.loadtxt(f"lj4_{name}")
        assert_close(np.loadtxt(tmp_path / f"lj4_{name}"), wanted, 1e-9)
        assert_close(np.loadtxt(tmp_path / "out" / name), wanted, 1e-6)
        assert (tmp_path / f"lj4_{name}").stat().st_size == expected(f"lj4_{name}").stat().st_size
    labels = (tmp_path / "out/unicodemap_en_baidu_bi_graphemes.csv").read_bytes()
    assert labels == expected("bi_graphemes_lj4.csv").read_bytes()
    entries = [
        entry | {"key": str(expected(entry["key"]).resolve())}
        for entry in json_lines(expected("train.json"))
    ]
    assert json_lines(tmp_path / "out/train_manifest.json") == entries
    arrays, case = expected("batches.npz"), json.loads(expected("batches.json").read_text())[1]
    for batch, wanted in zip(voxmill.Loader(store, 2), case["batches"], strict=True):
        assert [f"wavs/{name}.wav" for name in batch["id"]] == wanted["keys"]
        assert batch["spectrogram_lengths"].tolist() == wanted["input_lengths"]
        data, label = (arrays[wanted["fields"][name]["key"]] for name in ("data", "label"))
        assert_close(batch["spectrogram"], data[:, : max(wanted["input_lengths"])], 1e-5)
        assert_close(np.float32(batch["tokens"]), label[:, : max(wanted["label_lengths"])])


def test_the_loader_starts_sorted_and_every_epoch_is_one_pass(manifest, tmp_path):
    """The example's epochs miss and repeat clips, ignore the seed, and trust listed durations."""
    write_manifest(manifest, [entry | {"duration": 0.01} for entry in json_lines(manifest)])
    store = voxmill.prepare(manifest, tmp_path / "s", "deepspeech")

    def epochs(**options):
        loader = voxmill.Loader(store, 3, **options)
        return [np.concatenate([batch["index"] for batch in loader]).tolist() for _ in range(3)]

    first, second, third = epochs()
    lengths = store.table["spectrogram_length"].to_numpy()
    assert lengths[first].tolist() == sorted(lengths)
    assert sorted(first) == sorted(second) == sorted(third) == list(range(10))
    assert epochs() == [first, second, third] != epochs(seed=1)
    assert first != second != third
    assert epochs(shuffle=False) == [list(range(10))] * 3
    assert epochs(shortest_first=0)[0] != first


def test_what_ctc_cannot_fit_and_other_faults_are_listed(manifest, tmp_path):
    """A missing text, an unknown character or a short clip each breaks the example."""
    soundfile.write("a.wav", voice(0, 320 + 160 * 11), 16000)  # 12 frames
    soundfile.write("short.wav", voice(0, 319), 16000)
    texts = ["abcdef", "abbcde", "abbcd", "abcdefghijklm", "Abc", None]
    for n in range(len(texts)):
        shutil.copyfile("a.wav", f"{n}.wav")
    entries = [{"key": f"{n}.wav", "text": text} for n, text in enumerate(texts)]
    write_manifest(manifest, [*entries, {"key": "short.wav", "text": "a"}])

    def rejected(changes):
        store = voxmill.prepare(manifest, tmp_path / "s", voxmill.recipe("deepspeech", changes))
        return {each["line"]: each["reason"] for each in store.rejected}

    reasons = rejected({})
    assert list(reasons) == [4, 5, 6, 7]
    for line, cause in (
        (4, "13 labels need 13 steps, and its 12 frames give 12"),
        (5, "'A' has no label"),
        (6, "text is empty"),
        (7, "319 samples"),
    ):
        assert cause in reasons[line]
    assert (
        "6 labels need 7 steps, and its 12 frames give 6"
        in rejected({"corpus.ctc_subsampling": 2})[2]
    )
    assert list(rejected({"corpus.ctc_subsampling": 2, "text.lower_case": True})) == [2, 4, 6, 7]
    assert list(rejected({"corpus.ctc_subsampling": 1, "corpus.ctc_field": 7}))[:2] == [2, 4]


def test_pairs_only_append_and_unknown_ones_can_be_letters(manifest, tmp_path):
    entries = json_lines(manifest)
    before = voxmill.prepare(manifest, tmp_path / "s", voxmill.recipe("deepspeech", PAIRS)).recipe
    write_manifest(manifest, [entries[0] | {"text": "zz"}, *entries[:0:-1]])
    after = voxmill.prepare(manifest, tmp_path / "s", voxmill.recipe("deepspeech", PAIRS)).recipe
    assert after.symbols == (*before.symbols, "zz")
    (rejected,) = voxmill.prepare(manifest, tmp_path / "frozen", before).rejected
    assert "the pair 'zz' has no label" in rejected["reason"]
    assert voxmill.recipe(before, {"text.unknown": "letters"}).encode("zz") == [28, 28]
    tolerant = voxmill.recipe("deepspeech", {"text.unknown": "drop", "text.lower_case": True})
    assert tolerant.decode(tolerant.encode("It's 5,\tSir!")) == "it's sir"


@pytest.mark.parametrize(
    ("rows", "message"),
    [
        (["a,1", "b"], "line 2: 'b' is not a symbol and its id"),
        (["a,1", "b,1"], "line 2: 'b' or its id"),
        (["a,1", ",2"], "A space is written"),
        ([], "has no labels"),
        (["a,0", "b,1"], "line 1: 'a' has the id 0, which is CTC's blank"),
        (["a,1", "c,4", "b,2"], "no row for the id 3, though its ids go up to 4"),
        (["a,2"], "no row for the id 1"),
        (["a,1", "b,2", "Total,3"], "line 3: 'Total' is no label"),
    ],
)
def test_a_bad_label_map_is_named(tmp_path, rows, message):
    with pytest.raises(voxmill.DataError, match=message):
        LabelUtil().load_unicode_set(write_list(tmp_path, rows, "map.csv"))


def test_a_map_may_have_a_header_any_order_and_reserved_names(tmp_path):
    path = write_list(tmp_path, ["symbol,id", "b,2", "<unk>,3", "a,1"], "map.csv")
    recipe = voxmill.recipe("deepspeech", {"text.label_map": path})
    assert (recipe.symbols[1:], recipe.encode("ba")) == (("a", "b", "<unk>"), [2, 1])
    with pytest.raises(voxmill.UsageError, match="'a' the id 0, which is CTC's blank"):
        voxmill.recipe("deepspeech", {"text.vocabulary": ["a", "b"]}).encode("ab")


def test_pairs_are_learnt_only_from_lines_that_can_be_used(manifest, tmp_path):
    soundfile.write("long.wav", voice(0, 16000 * 5), 16000)
    (tmp_path / "bad.wav").write_bytes(b"not audio")
    keys = [entry["key"] for entry in json_lines(manifest)]
    lines = [(keys[0], "abcd"), (keys[1], "ef G5"), (keys[0], "hi"), ("gone.wav", "jk")]
    lines += [("bad.wav", "lm"), ("long.wav", "no"), (keys[2], "pq")]
    write_manifest(manifest, [{"key": key, "text": text, "duration": 9} for key, text in lines])
    recipe = voxmill.recipe("deepspeech", PAIRS | {"corpus.max_seconds": 4})
    store = voxmill.prepare(manifest, tmp_path / "s", recipe)
    assert store.recipe.symbols[29:] == ("ab", "cd", "pq")
    assert [row["tokens"].tolist() for row in store] == [[29, 30], [31]]
    assert [each["line"] for each in store.rejected] == [2, 3, 4, 5, 6]
    assert "the character 'G' has no label" in store.rejected[0]["reason"]
    write_manifest(manifest, [{"key": keys[0], "text": ""}])
    with pytest.raises(voxmill.DataError, match="None is usable"):
        voxmill.prepare(manifest, tmp_path / "s", recipe)


def test_learning_pairs_computes_each_feature_once(manifest, tmp_path, cli):
    command = "prepare", manifest, tmp_path / "s", "--recipe", "deepspeech", "--json"
    for count in (10, 0):
        computed = cli(*command, "--set", "text.symbols=bi_graphemes").json["computed"]
        assert computed == {"tokens": count, "spectrogram": count}


@pytest.mark.parametrize(
    ("mean", "std", "message"),
    [
        (np.zeros(160), np.ones(161), r"feats_mean has the shape \(160,\), but needs 161 values"),
        (np.zeros(161), np.ones((2, 161)), r"feats_std has the shape \(2, 161\)"),
        ("m_feats_mean", np.ones(161), "feats_mean is not an array of numbers.*numpy.loadtxt"),
        ([0, np.nan, *[0] * 159], np.ones(161), "Value 2 of feats_mean is nan"),
        (np.ones(161), np.full(161, -17.5), "Value 1 of feats_std is -17.5.*swapped"),
    ],
)
def test_bad_statistics_are_named(mean, std, message):
    with pytest.raises(voxmill.UsageError, match=message):
        DataGenerator("", "").get_meta_from_file(mean, std)


def test_a_line_is_taken_or_left_whole(manifest, caplog):
    """In the example, a line with no text shifts every later transcript."""
    entries = json_lines(manifest)
    del entries[1]["text"], entries[2]["duration"]
    entries[3]["duration"], entries[4]["duration"] = "16.01", "16"
    generator = DataGenerator("", "", desc_file=write_manifest(manifest, entries))
    kept = [entries[0], *entries[4:]]
    assert list(zip(generator.train_audio_paths, generator.train_texts, strict=True)) == [
        (e["key"], e["text"]) for e in kept
    ]
    assert 'train.json, line 2 is left out: it has no "text"' in caplog.text
    assert "line 3 is left out" in caplog.text
    generator.load_metadata_from_desc_file(write_manifest(manifest, entries[:1]), "test")
    assert (
        generator.get_max_label_length("test")
        == len(entries[0]["text"])
        < generator.get_max_label_length("train")
    )
    assert generator.get_max_seq_length("test") == len(generator.featurize(entries[0]["key"]))


def test_a_minibatch_and_repeatable_statistics(manifest, tmp_path):
    """The example samples its statistics unseeded, and trusts listed durations for shapes."""
    write_manifest(manifest, [entry | {"duration": 1} for entry in json_lines(manifest)])
    generators = [
        DataGenerator("unused", str(tmp_path / "m"), desc_file=manifest, seed=seed)
        for seed in (1, 0, 0)
    ]
    for generator in generators:
        generator.sample_normalize(3)
    assert [np.array_equal(g.feats_std, np.loadtxt("m/feats_std")) for g in generators] == [
        False,
        True,
        True,
    ]
    frames, labels = generator.get_max_seq_length("train"), generator.get_max_label_length("train")
    batch = generator.prepare_minibatch(generator.train_audio_paths, generator.train_texts)
    assert (batch["x"].shape, batch["y"].shape, max(batch["input_lengths"])) == (
        (10, frames, 161),
        (10, labels),
        frames,
    )
    own = (
        numpy_spectrogram(*read_audio(generator.train_audio_paths[0])) - generator.feats_mean
    ) / generator.feats_std
    assert_close(batch["x"][0], np.pad(own, [(0, frames - len(own)), (0, 0)]), 1e-9)


def test_the_csv_cache_never_harms_audio_and_is_never_stale(manifest, tmp_path, caplog):
    """The example's cache can overwrite a FLAC file, and outlives a change of settings."""
    (tmp_path / "in.wav.d").mkdir()
    names = ["a.wav", "b.flac", "c.WAV", "d", "e.csv", "in.wav.d/f.wav", "g.wav", "e.wav"]
    for seed, name in enumerate(names):
        soundfile.write(name, voice(seed, 2000), 16000, format="FLAC" if "flac" in name else "WAV")
    (tmp_path / "g.csv").symlink_to("g.wav")
    before, generator = files_of(tmp_path), DataGenerator("", "")
    features = [generator.featurize(name, True, True) for name in names]
    assert before.items() <= files_of(tmp_path).items()
    assert "e.csv is not a saved feature" in caplog.text
    assert (
        (tmp_path / "a.csv")
        .read_text()
        .startswith(f"{features[0][0, 0]:.18e} {features[0][0, 1]:.18e} ")
    )
    assert DataGenerator("", "", 15, 25, 4000).featurize("a.wav").shape == (7, 101)
    soundfile.write("a.wav", voice(9, 1000), 16000)
    assert len(generator.featurize("a.wav", False, True)) == len(np.loadtxt("a.csv")) == 5
    (tmp_path / "b.flac").unlink()
    assert_close(generator.featurize("b.flac"), features[1])
    with pytest.raises(voxmill.DataError, match=r"b\.flac\.csv does not hold 101 numbers"):
        DataGenerator("", "", 15, 25, 4000).featurize("b.flac")


def test_the_generator_says_what_it_cannot_use(manifest, tmp_path, caplog):
    entries = json_lines(manifest)
    generator = DataGenerator("", "", desc_file=write_manifest(manifest, [entries[0] | {"key": 7}]))
    assert 'line 1 is left out: its "key" is not a string' in caplog.text
    assert "train.json gives no utterances" in caplog.text
    soundfile.write("odd.wav", voice(0, 4000), 16049)  # frames of 320 samples, in wider bins
    generator.load_train_data(
        write_manifest(manifest, [entries[0], entries[1] | {"key": "odd.wav"}])
    )
    with pytest.raises(voxmill.DataError, match=r"line 2: odd.wav: .* has 160 bins, not 161"):
        generator.get_max_seq_length("train")
    soundfile.write("odd.wav", voice(0, 320 + 160 * 999), 16000)
    assert generator.get_max_seq_length("train") == 1000
    generator.featurize("odd.wav", save_feature_as_csvfile=True)
    (tmp_path / "odd.wav").unlink()
    assert [len(generator.featurize("odd.wav")) for _ in range(2)] == [1000, 1000]
    assert caplog.text.count("saved features such as odd.csv are used") == 1
    assert initial_states("gru", 5, 2) == [("l0_init_h", (2, 5))]
