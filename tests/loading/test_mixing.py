"""Mixes: their quotas, and the joint recipe whose ids their batches have."""

import json
import math
import pickle
from collections import Counter

import numpy as np
import pytest
import torch

import voxmill
from support import make_corpus, voice
from voxmill import Loader, UsageError

ENGLISH = ["It is 25 past one.", "The fox, and the dog!", "What would you have said?"]
GERMAN = ["Die Straße kostet 25 Euro.", "Zwölf große Boxkämpfer jagen Viktor."]


def prepare(path, texts, recipe="asr", changes=None, samples=4000, **columns):
    rows = [
        {"id": f"{path.name}{n}", "text": text}
        | {"audio": {"array": voice(n, samples), "sampling_rate": 22050}}
        | {name: cells[n] for name, cells in columns.items()}
        for n, text in enumerate(texts)
    ]
    return voxmill.prepare(rows, path, voxmill.recipe(recipe, changes), progress=False)


def pair(folder, recipe="asr", changes=None):
    return [
        prepare(folder / code, texts, recipe, {"text.language": code, **(changes or {})})
        for code, texts in (("en", ENGLISH), ("de", GERMAN))
    ]


def by_id(batches, field):
    """Return each utterance's values of a field, without their padding."""
    found = {}
    for batch in batches:
        for at, name in enumerate(batch["id"]):
            values = batch[field][at]
            is_padded = f"{field}_lengths" in batch and np.ndim(values)
            values = values[: batch[f"{field}_lengths"][at]] if is_padded else values
            found[name] = values.tolist() if hasattr(values, "tolist") else values
    return found


@pytest.fixture(scope="module")
def stores(tmp_path_factory):
    changes = {"features.next.kind": "shifted", "features.next.at": "end"}
    return pair(tmp_path_factory.mktemp("languages"), changes=changes)


def test_a_mix_has_its_weights_rows_and_speakers(store, other_store):
    both = voxmill.mix([store, other_store], weights=[1, 3], size=40)
    assert (both.quotas, len(both), both[90]["id"]) == ((10, 30), 113, "other000")
    assert [row["speaker_id"] for row in both][89:91] == [4, 5]
    assert dict(both.speakers) == {**store.speakers, "default 1": 5} == dict(both.recipe.speakers)
    assert both[90]["speaker"] == "default 1"
    mels = {row["id"]: row["mel"].tolist() for own in (store, other_store) for row in own}
    loader = Loader(both, max_frames=300)
    for _ in range(3):
        batches = list(loader)
        assert len(batches) == len(loader)
        assert Counter(n for batch in batches for n in batch["source"].tolist()) == {0: 10, 1: 30}
        assert by_id(batches, "mel").items() <= mels.items()
        for batch in batches:
            assert batch["speaker_id"].tolist() == [n % 5 if n < 90 else 5 for n in batch["index"]]
    with pytest.raises(UsageError, match=r"quotas was \[10, 30\]"):
        Loader(voxmill.mix([store, other_store]), max_frames=300).load_state_dict(
            loader.state_dict()
        )


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"weights": [1]}, "2 positive numbers"),
        ({"weights": [1, 0]}, "positive"),
        ({"weights": "hours"}, 'or "seconds"'),
        ({"weights": [1, 1e-4]}, "size=10001"),
        ({"weights": [1, 2], "temperature": 1e-9}, "Store 0 would give no utterance"),
        ({"temperature": 0}, "temperature is 0"),
        ({"temperature": math.nan}, "temperature is nan"),
        ({"recipe": "asr"}, "recipe does not fit"),
        ({"recipe": {}}, "must be a mix's .recipe"),
    ],
)
def test_wrong_arguments_are_refused(store, arguments, message):
    with pytest.raises(UsageError, match=message):
        voxmill.mix([store, store], **arguments)


@pytest.mark.parametrize(("temperature", "ratio"), [(1, 9), (2, 3), (math.inf, 1)])
def test_the_hours_heard_go_by_the_hours_held_whatever_the_clips(tmp_path, temperature, ratio):
    long = prepare(tmp_path / "long", ["a"] * 9, "audio", samples=8000)
    short = prepare(tmp_path / "short", ["a"] * 4, "audio", samples=2000)
    both = voxmill.mix([long, short], "seconds", size=1000, temperature=temperature)
    heard = np.zeros(2)
    for batch in Loader(both, 100):
        np.add.at(heard, batch["source"], batch["audio_lengths"])
    assert heard[0] / heard[1] == pytest.approx(ratio, rel=0.01)


def test_a_temperature_evens_out_sizes_and_given_weights(store):
    parts = [store[:81], store[81:]]
    assert voxmill.mix(parts, size=100, temperature=2).quotas == (75, 25)
    assert voxmill.mix(parts, [1, 8], size=90, temperature=3).quotas == (30, 60)


def test_two_languages_have_one_vocabulary_wherever_ids_are_given(stores, tmp_path):
    english, german = stores
    both = voxmill.mix(stores)
    symbols = both.recipe.symbols
    assert symbols[: len(english.recipe.symbols)] == english.recipe.symbols
    assert sorted(symbols) == sorted({*english.recipe.symbols, *german.recipe.symbols})
    said = ["It is twenty-five past one.", *ENGLISH[1:], *GERMAN]
    wanted = {row["id"]: list(map(symbols.index, t)) for row, t in zip(both, said, strict=True)}
    shifted = {name: [*ids, 1] for name, ids in wanted.items()}

    loader = Loader(both, 4)
    workers = pickle.loads(pickle.dumps(Loader(both, 4).as_torch_parts()))
    for batches in (list(loader), list(torch.utils.data.DataLoader(**workers))):
        assert (by_id(batches, "tokens"), by_id(batches, "next")) == (wanted, shifted)
    assert {row["id"]: row["tokens"].tolist() for row in both} == wanted
    assert {row["id"]: row["next"].tolist() for row in both} == shifted
    assert pickle.loads(pickle.dumps(both[-1]))["tokens"].tolist() == wanted["de1"]

    both.recipe.save(tmp_path / "joint.toml")
    saved = voxmill.recipe(tmp_path / "joint.toml")
    languages = by_id(Loader(both, 4, fields=["language"]), "language")
    assert list(map(languages.get, wanted)) == ["en"] * 3 + ["de"] * 2
    for row, text in zip(both, said, strict=True):
        assert saved.encode(row["text"], language=row["language"]) == wanted[row["id"]]
        assert saved.decode(wanted[row["id"]]) == text
    with pytest.raises(UsageError, match="de and en"):
        saved.encode(GERMAN[0])
    assert voxmill.mix(stores, recipe=saved).recipe == both.recipe == saved


@pytest.mark.heavy
@pytest.mark.parametrize(
    ("recipe", "changes"),
    [("tts", {"text.front_end": "espeak"}), ("whisper", {"text.model": "openai/whisper-tiny"})],
)
def test_each_language_keeps_its_phonemes_or_its_token(tmp_path, recipe, changes):
    stores = pair(tmp_path, recipe, changes)
    both = voxmill.mix(stores)
    both.recipe.save(tmp_path / "joint.toml")
    saved = voxmill.recipe(tmp_path / "joint.toml")
    found = by_id(Loader(both, 2, fields=["tokens"]), "tokens")
    for code, store in zip(("en", "de"), stores, strict=True):
        for row in store:
            own = [store.recipe.symbols[number] for number in row["tokens"]]
            assert [saved.symbols[number] for number in found[row["id"]]] == own
            assert saved.encode(row["text"], language=code) == found[row["id"]]
    assert voxmill.mix(stores[1:], recipe=tmp_path / "joint.toml").recipe.symbols == saved.symbols


def test_views_and_a_pinned_recipe_keep_ids_and_a_state_notices_others(stores):
    english, german = stores
    both = voxmill.mix(stores)
    wanted = by_id(Loader(both, 2), "tokens")
    assert voxmill.mix([english[:1], german[1:]]).recipe == both.recipe
    for parts in ([german], [german, english]):
        again = voxmill.mix(parts, recipe=both.recipe)
        assert by_id(Loader(again, 2), "tokens").items() <= wanted.items()
        assert again[0]["speaker_id"] == 1

    def loader(recipe):
        return Loader(voxmill.mix(stores, recipe=recipe), 2)

    state = json.loads(json.dumps(loader(None).state_dict()))
    loader(both.recipe).load_state_dict(state)
    with pytest.raises(UsageError, match="joint_ids"):
        loader(voxmill.mix([german, english]).recipe).load_state_dict(state)


def test_a_pinned_recipe_holds_when_the_first_store_grows(tmp_path, caplog):
    options = {"recipe": "tts", "changes": {"text.language": "de"}}
    first = prepare(tmp_path / "a", ["ab"], **options, speaker=["ann"])
    second = prepare(tmp_path / "b", ["xa"], **options, speaker=["bob"], samples=20000)
    voxmill.mix([first, second]).recipe.save(saved := tmp_path / "joint.toml")
    before = list(Loader(voxmill.mix([first, second]), 1))
    grown = prepare(tmp_path / "a", ["ab", "c"], **options, speaker=["ann", "cy"])
    assert grown.recipe["features.pitch.mean"] != first.recipe["features.pitch.mean"]

    both = voxmill.mix([grown, second], recipe=saved)
    assert "(symbols: 'c'; speakers: 'cy')" in caplog.text
    assert both.recipe.symbols[2:] == tuple("abxc")
    for field in ("tokens", "speaker_id", "pitch"):
        assert by_id(before, field).items() < by_id(Loader(both, 1), field).items()
    row = second[0]
    extracted = both.recipe.extract(voice(0, 20000), 22050, raw=False, speaker=row["speaker"])
    np.testing.assert_allclose(extracted["pitch"], by_id(before, "pitch")["b0"], atol=1e-3)


def test_a_pinned_recipe_knows_unnamed_speakers_by_their_corpus(tmp_path):
    def store(folder):
        make_corpus(tmp_path / folder, 1, prefix=folder.replace("/", ""))
        return voxmill.prepare(tmp_path / folder, tmp_path / f"{folder}.store", "audio")

    def ids(stores):
        return [row["speaker_id"] for row in voxmill.mix(stores, recipe=joint)]

    a, b, c = map(store, ["a/corpus", "b/corpus", "c/own"])
    joint = voxmill.mix([a, b, c]).recipe
    assert ids([b]) == [1]
    assert ids([store("stranger"), store("moved/own"), store("d/corpus"), b, a]) == [3, 2, 4, 1, 0]
    with pytest.raises(UsageError, match="may be any of the recipe's 'default', 'default 1'"):
        ids([store("moved/corpus")])


def test_stores_that_were_prepared_with_a_joint_recipe_keep_its_unnamed_speakers(tmp_path):
    def stores(suffix, recipe):
        return [voxmill.prepare(tmp_path / n, tmp_path / f"{n}.{suffix}", recipe) for n in "abc"]

    for name in "abc":
        make_corpus(tmp_path / name, 1, prefix=name)
    a, b, c = stores("valid", voxmill.mix(first := stores("train", "audio")).recipe)
    for parts, ids in [([a, c], [0, 2]), ([c, b, a], [2, 1, 0]), ([first[0], c], [0, 2])]:
        assert [row["speaker_id"] for row in voxmill.mix(parts)] == ids
    assert len({row["speaker_id"] for row in voxmill.mix([first[2], a, b])}) == 3


def test_a_checkpoints_vocabulary_grows_in_a_mix_only_if_it_may_in_a_store(tmp_path):
    changes = {"text.vocabulary": list("_a'b'"), "text.blank": "_", "text.language": "de"}
    changes |= {"text.missing": "add", "features.tokens.pad_value": 0}
    stores = [prepare(tmp_path / text[0], [text], "asr", changes) for text in ("x'", "y'x")]
    both = voxmill.mix(stores)
    assert "".join(both.recipe.symbols) == "_a'b'xy"
    assert both[1]["tokens"].tolist() == [0, 6, 0, 4, 0, 5, 0] == both.recipe.encode("y'x")
    fixed = [prepare(s.path, ["ab"], s.recipe, {"text.missing": "reject"}) for s in stores]
    with pytest.raises(UsageError, match=r"text\.vocabulary"):
        voxmill.mix(fixed)


def test_classes_and_a_second_text_are_joined_too(tmp_path):
    changes = {"features.mood.kind": "label", "features.mood.column": "feeling"}
    changes |= {"features.target.kind": "tokens", "features.target.column": "translation"}
    changes |= {"text.language": "de"}
    columns = {"feeling": ["sad", "happy"], "translation": ["q", "b"]}
    first = prepare(tmp_path / "a", ["b", "c"], "asr", changes, **columns)
    columns = {"feeling": ["Sad", "angry"], "translation": ["zq", "a"]}
    second = prepare(tmp_path / "b", ["a", "z"], "asr", changes, **columns)
    both = voxmill.mix([first, second])
    assert dict(both.recipe.labels["mood"]) == {"happy": 0, "sad": 1, "angry": 2}
    assert by_id(Loader(both, 3), "mood") == {"a0": 1, "a1": 0, "b0": 1, "b1": 2}
    assert [np.ravel(row["mood"])[0] for row in both] == [1, 0, 1, 2]
    targets = by_id(Loader(both, 3), "target")
    assert [both.recipe.decode(targets[row["id"]]) for row in both] == ["q", "b", "zq", "a"]


@voxmill.feature(shape=("tokens",))
def doubled(tokens):
    return 2.0 * tokens


def test_what_a_function_made_from_ids_mixes_only_under_one_vocabulary(tmp_path):
    stores = pair(tmp_path, changes={"features.doubled": doubled})
    with pytest.raises(UsageError, match=r"a function made doubled.*one text\.vocabulary"):
        voxmill.mix(stores)
    symbols = list(dict.fromkeys(stores[0].recipe.symbols + stores[1].recipe.symbols))
    changes = {"text.vocabulary": symbols, "features.doubled": doubled}
    again = [
        prepare(store.path, texts, store.recipe, changes)
        for store, texts in zip(stores, (ENGLISH, GERMAN), strict=True)
    ]
    for batch in Loader(voxmill.mix(again), 5):
        np.testing.assert_array_equal(batch["doubled"], 2 * batch["tokens"])


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"features.mel.bins": 40}, r"differ in mel \(features\.mel\.bins is 80 and 40\)"),
        ({"text.lower_case": True}, r"differ in tokens \(text\.lower_case is False and True\)"),
        (
            {"text.front_end": "fastpitch", "features.tokens.pad_value": 0},
            "one front end that reads all their languages",
        ),
        ({"features.tokens.enabled": False}, "the second has no tokens"),
    ],
)
def test_stores_that_differ_otherwise_are_refused(stores, tmp_path, changes, message):
    other = prepare(tmp_path / "s", ENGLISH, changes=changes)
    with pytest.raises(UsageError, match=message) as error:
        voxmill.mix([stores[1], other])
    assert "its own text.language" in str(error.value)


def test_a_column_that_one_store_lacks_is_refused_by_its_row(stores, tmp_path):
    rated = prepare(tmp_path / "rated", ENGLISH, stores[0].recipe, votes=[1, 2, 3])
    with pytest.raises(UsageError, match="de has no column 'votes', so its utterance 'de0'"):
        Loader(voxmill.mix([rated, stores[1]]), 2, fields=["votes"])
