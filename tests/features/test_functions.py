"""Users' own features."""

import json
import sys
import textwrap

import kaldiio
import numpy as np
import pytest
import soxr
import torch

import voxmill
from support import add_clip, assert_close, contents, make_corpus, python, read_audio, write_list

MODULE = """
import pathlib, numpy, voxmill
pathlib.Path(__file__).with_name("imported").touch()
SCALE = {scale}

def helper(samples):
    return samples.std() * {factor}

@voxmill.feature(shape=(1,))
def level(samples):  {comment}
    return helper(samples) * SCALE
"""


@voxmill.feature(shape=(3,), rate=16000)
def summary(samples, rate):
    return [len(samples), rate, samples.max()]


@voxmill.feature(shape=(None, 2), dtype="int32")
def letters(text, tokens):
    return np.stack([list(map(ord, text)), tokens], axis=1)


@voxmill.feature(shape=("mel",))
def peak(mel):
    mel *= 2  # its own copy
    return torch.from_numpy(mel).max(dim=1).values


def with_features(name="tts", **functions):
    return voxmill.recipe(name, {f"features.{key}": each for key, each in functions.items()})


def test_each_shape_is_stored_padded_and_extracted(corpus, tmp_path):
    chosen = with_features(summary=summary, letters=letters, peak=peak)
    changes = {"features.peak.normalise": True, "features.letters.pad_value": -1}
    store = voxmill.prepare(corpus, tmp_path / "s", voxmill.recipe(chosen, changes))
    (batch,) = voxmill.Loader(store, 12, shuffle=False, pad_to_multiple=8)
    assert (batch["summary"].shape, batch["letters"].dtype) == ((12, 3), np.int64)
    assert batch["peak"].shape == batch["mel"].shape[:2]
    peaks = np.concatenate([2 * row["mel"].max(axis=1) for row in store])
    for at, row in enumerate(store):
        samples, rate = read_audio(corpus / row["audio_file"])
        low, length = soxr.resample(samples, rate, 16000), len(row["text"])
        assert_close(batch["summary"][at], np.float32([len(low), 16000, low.max()]), 1)
        assert "".join(map(chr, batch["letters"][at, :length, 0])) == row["text"]
        assert (batch["letters"][at, length:] == -1).all()
        expected = (2 * row["mel"].max(axis=1) - peaks.mean()) / peaks.std()
        assert_close(batch["peak"][at, : row["mel_length"]], expected, 1e-4)
        found = store.recipe.extract(samples, rate)
        assert set(found) == {"mel", "pitch", "energy", "summary", "peak"}
        assert_close(found["peak"], row["peak"])


def test_frames_are_cropped_and_an_embedding_is_not(corpus, tmp_path):
    chosen = voxmill.recipe(with_features("hifigan", s=summary, p=peak), {"batch.crop_frames": 4})
    batch = next(iter(voxmill.Loader(voxmill.prepare(corpus, tmp_path / "s", chosen), 4)))
    assert_close(batch["p"], 2 * batch["mel"].max(axis=2))
    assert batch["s"].shape == (4, 3)


def test_batches_are_full_and_a_bad_clip_spoils_only_itself(tmp_path):
    sizes = []

    @voxmill.feature(shape=(1,), batch_size=16)
    def length(samples, rate, text):
        sizes.append(len(samples))
        assert rate == 16000
        if "bad" in text:
            raise KeyError("no such word")
        return torch.tensor([[len(clip)] for clip in samples], dtype=torch.float64)

    lines = make_corpus(tmp_path / "c", 40)
    add_clip(tmp_path / "c", "clip039", 39, samples=1900)  # the shortest, so in the last batch
    write_list(tmp_path / "c", [*lines[:-1], "clip039|bad"])
    store = voxmill.prepare(tmp_path / "c", tmp_path / "s", with_features("asr", size=length))
    assert sorted(sizes, reverse=True) == [16, 16, 8, *[1] * 8]
    assert [row["size"][0] for row in store] == store.table["samples"].to_pylist()
    (rejected,) = store.rejected
    assert rejected["id"] == "clip039"
    assert "features.size raised KeyError ('no such word'), at line" in rejected["reason"]
    write_list(tmp_path / "c", [*lines[:-1], f"new|{add_clip(tmp_path / 'c', 'new', 77)}"])
    sizes.clear()
    voxmill.prepare(tmp_path / "c", tmp_path / "s", with_features("asr", size=length))
    assert set(sizes) == {1}
    assert len(sizes) <= 1 + 8  # the new clip, and those that are checked


@pytest.mark.parametrize(
    ("shape", "dtype", "result", "words"),
    [
        ((3,), "float32", [1, 2], r"shape \(2,\).*\(3,\)"),
        ((None, 2), "float32", np.ones((4, 3)), r"shape \(4, 3\).*\(None, 2\)"),
        ((None,), "float32", [], r"shape \(0,\)"),
        (("mel",), "float32", [1], r"shape \(1,\)"),
        ((1,), "float32", np.nan, "not finite"),
        ((1,), "float32", 1e60, "not finite"),
        ((1,), "int32", 0.5, "not int32"),
        ((1,), "float32", None, "returned None"),
        ((2,), "float32", [[1], [1, 2]], "array of numbers"),
    ],
)
def test_a_wrong_result_names_the_feature_and_the_clip(
    corpus, tmp_path, shape, dtype, result, words
):
    function = voxmill.feature(shape=shape, dtype=dtype)(lambda samples: result)
    with pytest.raises(voxmill.DataError, match=f"clip000.*features.own.*{words}"):
        voxmill.prepare(corpus, tmp_path / "s", with_features("asr", own=function))


def test_a_function_that_never_works_stops_the_run_early(tmp_path):
    make_corpus(tmp_path / "c", 25)
    function = voxmill.feature(shape=(1,))(lambda samples: 1 // 0)
    with pytest.raises(voxmill.UsageError, match=r"first 20 clips.*ZeroDivisionError"):
        voxmill.prepare(tmp_path / "c", tmp_path / "s", with_features("asr", own=function))


def test_wrong_declarations_are_named():
    for shape in (None, 3, (0,), (None, None), (2, "mel")):
        with pytest.raises(voxmill.UsageError, match="shape is"):
            voxmill.feature(shape=shape)
    with pytest.raises(voxmill.UsageError, match=r"@voxmill\.feature"):
        with_features(own=len)
    declare = voxmill.feature(shape=(1,))
    with pytest.raises(voxmill.UsageError, match=r"own\.inputs.*\(later\).*samples, rate, text"):
        with_features(own=declare(lambda later: 0), later=declare(lambda samples: 0))
    with pytest.raises(voxmill.UsageError, match="Cannot load"):
        with_features(own="no_such_module:function")
    with pytest.raises(voxmill.UsageError, match="not declared"):
        with_features(own="os:getcwd")


def test_code_and_constants_decide_what_is_recomputed(cli, corpus, tmp_path):
    def computed(**parts):
        module = tmp_path / "own.py"
        module.write_text(MODULE.format(**{"scale": 1, "factor": 1, "comment": ""} | parts))
        call = ["prepare", corpus, tmp_path / "s", "--recipe=asr", "--json"]
        counts = cli(*call, f"--set=features.level={module}:level").json["computed"]
        return [name for name, count in counts.items() if count]

    assert computed() == ["mel", "tokens", "level"]
    first = voxmill.open(tmp_path / "s")[0]["level"]
    assert computed(comment="# a remark") == []
    assert computed(scale=2) == computed(scale=2, factor=4) == ["level"]
    assert_close(voxmill.open(tmp_path / "s")[0]["level"], 8 * first)


@pytest.mark.slow
def test_a_store_and_its_saved_recipe_never_import_the_function(corpus, tmp_path):
    module = tmp_path / "own.py"
    module.write_text(MODULE.format(scale=5, factor=1, comment=""))
    chosen = with_features("asr", level=f"{module}:level")
    store = voxmill.prepare(corpus, tmp_path / "s", chosen, isolate=True, jobs=1)
    assert contents(store) == contents(voxmill.prepare(corpus, tmp_path / "t", chosen))
    (tmp_path / "imported").unlink()
    script = """
        import voxmill
        store = voxmill.open("s")
        store.recipe.save("r.toml")
        print(next(iter(voxmill.Loader(store, 2)))["level"].shape)
        voxmill.prepare("corpus", "s", "r.toml")  # which has nothing to compute
        try:
            voxmill.prepare("corpus", "new", "r.toml")
        except voxmill.UsageError as error:
            print(error)
    """
    said = python("-c", textwrap.dedent(script), cwd=tmp_path).stdout
    assert said.startswith("(2, 1)\nThe recipe needs the function level")
    (tmp_path / "r.toml").write_text(
        f'extends = "asr"\nfeatures.x = {json.dumps(f"{module}:level")}'
    )
    with pytest.raises(voxmill.UsageError, match=r"features\.x.*never imports"):
        voxmill.recipe(tmp_path / "r.toml")
    assert not (tmp_path / "imported").exists()


def constant(value):
    return voxmill.feature(shape=(1,))(lambda samples: value["level"])


@pytest.mark.parametrize("form", [float, np.float32, lambda x: [x], lambda x: np.full(1, x)])
def test_functions_that_differ_only_in_their_data_are_told_apart(corpus, tmp_path, form):
    one, two = (with_features("asr", own=constant({"level": form(n)})) for n in (1, 2))
    assert voxmill.prepare(corpus, tmp_path / "s", one)[0]["own"] == [1]
    assert voxmill.prepare(corpus, tmp_path / "s", two)[0]["own"] == [2]
    assert with_features("asr", own=constant({"level": form(1)})) == one


def test_a_cache_that_fills_changes_no_fingerprint(corpus, tmp_path):
    cache = {}
    function = voxmill.feature(shape=(1,))(lambda samples: cache.setdefault("level", 3))
    before = with_features("asr", own=function)
    voxmill.prepare(corpus, tmp_path / "s", before)
    assert cache
    assert with_features("asr", own=function) == before


def test_functions_that_differ_only_in_their_models_need_versions():
    def around(model, version=1):
        return voxmill.feature(shape=(1,), version=version)(lambda mel: model(mel))

    first, second = torch.nn.Linear(80, 1), torch.nn.Linear(80, 1)
    with pytest.raises(voxmill.UsageError, match=r"features.a and features.b .* version"):
        with_features(a=around(first), b=around(second))
    assert with_features(a=around(first), b=around(first), c=around(second, 2)).fields[-1] == "c"


def test_a_default_rate_is_replaced_and_tensors_may_come_in_a_list(corpus, tmp_path):
    weight = torch.ones((), requires_grad=True)

    @voxmill.feature(shape=(2,))
    def own(samples, rate=22050, scale=3, **others):
        return [weight * rate, (weight * scale).bfloat16()]

    store = voxmill.prepare(corpus, tmp_path / "s", with_features("asr", own=own))
    assert store[0]["own"].tolist() == [16000, 3]


def test_a_file_of_functions_imports_its_neighbours(cli, corpus, tmp_path, monkeypatch):
    monkeypatch.setattr(sys, "path", sys.path[:])
    (tmp_path / "its_neighbour.py").write_text("LEVEL = 7")
    (tmp_path / "own.py").write_text(
        "import voxmill, its_neighbour\n"
        "level = voxmill.feature(shape=(1,))(lambda samples: its_neighbour.LEVEL)"
    )
    cli(
        "prepare",
        corpus,
        tmp_path / "s",
        "--recipe=asr",
        f"--set=features.x={tmp_path}/own.py:level",
    )
    assert voxmill.open(tmp_path / "s")[0]["x"] == [7]


@voxmill.feature(shape=(None, 2), dtype="int32")
def codes(samples):
    return 2**24 + np.arange(len(samples) // 320 * 2).reshape(-1, 2)


@pytest.mark.parametrize("with_text", [True, False])
def test_a_codecs_tokens_make_batches_without_the_audio(corpus, tmp_path, with_text):
    removed = ["features.audio"] if with_text else ["features.audio", "features.tokens"]
    chosen = voxmill.recipe(with_features("audio", codes=codes), dict.fromkeys(removed))
    store = voxmill.prepare(corpus, tmp_path / "s", chosen)
    for limit in ({"batch_size": 5}, {"max_seconds": 1, "shapes": 2}, {"max_tokens": 70}):
        seen = []
        for batch in voxmill.Loader(store, **limit):
            rows, steps, _ = batch["codes"].shape
            assert rows * steps * 320 <= limit.get("max_seconds", 99) * 16000
            assert batch.get("tokens", batch["codes"][..., 0]).size <= limit.get("max_tokens", 999)
            seen += batch["index"][~batch["repeated"]].tolist()
        assert sorted(seen) == list(range(12))


def test_kaldi_gets_matrices_of_integers_and_further_axes(corpus, tmp_path):
    cube = voxmill.feature(shape=(None, 2, 3))(lambda mel: mel[:, :6].reshape(-1, 2, 3))
    store = voxmill.prepare(corpus, tmp_path / "s", with_features("asr", codes=codes, cube=cube))
    voxmill.export(store, tmp_path / "k", "kaldi")
    row = store[3]
    for name, expected in (("codes", row["codes"]), ("cube", row["mel"][:, :6])):
        assert np.array_equal(kaldiio.load_scp(f"{tmp_path}/k/{name}.scp")[row["id"]], expected)


def clips_of_lengths(folder, seconds):
    lines = [f"c{n}|{add_clip(folder, f'c{n}', n, int(22050 * s))}" for n, s in enumerate(seconds)]
    return write_list(folder, lines)


def test_a_budget_in_seconds_holds_for_a_function_of_a_codecs_tokens(tmp_path):
    batches = []

    @voxmill.feature(shape=(1,), batch_size=8, max_seconds=1.1)
    def count(codes):
        batches.append(len(codes))
        return [len(each) for each in codes]

    listed = clips_of_lengths(tmp_path, [0.5] * 6)
    voxmill.prepare(listed, tmp_path / "s", with_features("audio", codes=codes, count=count))
    assert batches == [2, 2, 2]


def test_a_budget_in_seconds_is_refused_for_a_function_of_text():
    of_text = voxmill.feature(shape=(1,), batch_size=8, max_seconds=5)(lambda tokens: 0)
    with pytest.raises(voxmill.UsageError, match=r"own\.max_seconds would limit nothing"):
        with_features("asr", own=of_text)


def test_a_batch_keeps_to_its_budget_in_seconds(tmp_path):
    batches = []

    @voxmill.feature(shape=(1,), rate=8000, batch_size=8, max_seconds=1.5)
    def length(samples):
        batches.append([len(clip) / 8000 for clip in samples])
        return [len(clip) for clip in samples]

    seconds = [*np.random.default_rng(0).uniform(0.1, 0.6, 30), 2]
    listed = clips_of_lengths(tmp_path, seconds)
    store = voxmill.prepare(listed, tmp_path / "s", with_features("audio", size=length))
    assert_close([row["size"][0] / 8000.0 for row in store], np.float32(seconds), 1e-3)
    batches.sort(reverse=True)
    assert batches[0] == [2]  # which is over the budget by itself
    assert all(len(each) <= 8 and len(each) * max(each) <= 1.5 for each in batches[1:])
    assert all(len(each) >= min(8, 1.5 // max(each)) for each in batches[:-1])
    given = [clip for each in batches for clip in each]
    assert given == sorted(given, reverse=True)
    assert len(given) == len(seconds)


def test_a_function_that_fails_for_all_the_longest_clips_keeps_the_rest(tmp_path):
    @voxmill.feature(shape=(1,), batch_size=4)
    def short_only(samples):
        assert max(map(len, samples)) < 3000
        return [1] * len(samples)

    listed = clips_of_lengths(tmp_path, [0.1, 0.1, 0.3] * 22)
    chosen = voxmill.recipe(with_features("audio", own=short_only), {"corpus.max_rejected": 1})
    store = voxmill.prepare(listed, tmp_path / "s", chosen)
    assert (len(store), len(store.rejected)) == (44, 22)


@pytest.fixture
def spelled_at_random(tmp_path):
    (tmp_path / "words").write_text("MILL  M IH1 L\nTHE  DH AH0\nFLOUR  F L AW1 ER0\n")
    settings = {"text.dictionary": tmp_path / "words", "text.phoneme_probability": 0.5}
    return voxmill.recipe("nemo-fastpitch", settings)


def test_a_function_is_given_the_tokens_that_a_row_has(corpus, tmp_path, spelled_at_random):
    copy = voxmill.feature(shape=(None,), dtype="int32")(lambda tokens: tokens)
    store = voxmill.prepare(corpus, tmp_path / "s", with_features(spelled_at_random, copy=copy))
    assert len(store) == 12
    for row in store:
        assert row["copy"].tolist() == row["tokens"].tolist()


def test_a_step_for_each_token_needs_one_spelling(spelled_at_random):
    each = voxmill.feature(shape=("tokens",))(lambda tokens: tokens)
    with pytest.raises(voxmill.UsageError, match=r"own\.follows.*phoneme_probability to 0 or 1"):
        with_features(spelled_at_random, own=each)
    assert with_features(voxmill.recipe(spelled_at_random, {"text.phoneme_probability": 1}), a=each)


def test_a_result_must_be_as_long_as_what_it_follows(corpus, tmp_path):
    one_short = voxmill.feature(shape=("tokens", 2))(lambda text: np.ones((len(text) - 1, 2)))
    with pytest.raises(voxmill.DataError, match=r"features.own returned the shape .* makes that"):
        voxmill.prepare(corpus, tmp_path / "s", with_features("asr", own=one_short))
    with pytest.raises(voxmill.UsageError, match=r"'token', the first axis .*: mel, tokens"):
        with_features("asr", own=voxmill.feature(shape=("token",))(lambda text: 0))
    with pytest.raises(voxmill.UsageError, match="Give batch_size too"):
        voxmill.feature(shape=(1,), max_seconds=100)
