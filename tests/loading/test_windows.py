"""Whisper's windows, on recordings whose rows and times are known."""

import itertools
import json
import pickle
import re

import numpy as np
import pytest
import soundfile
from toy_whisper import write_whisper

import voxmill
from support import WORDS, assert_close, voice, write_list

RATE = 16000
START, END = "<|startoftranscript|>", "<|endoftext|>"
ENGLISH = f"{START}<|en|><|transcribe|>"
PLAIN = {"timestamps": 0, "previous_text": 0}
ALWAYS = {"timestamps": 1, "previous_text": 1}
ON_THE_FLY = {"features.audio.kind": "audio", "features.mel.stored": False}
TALK = [
    {"id": "a", "start": 1.0, "end": 11.0, "text": "the mill"},
    {"id": "b", "start": 11.0, "end": 20.505, "text": "turns"},
    {"id": "c", "start": 22.0, "end": 31.0, "text": "all day"},
    {"id": "d", "start": 32.0, "end": 34.0, "text": "and night"},
]


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("recordings")
    samples = voice(0, 80 * RATE, RATE)
    soundfile.write(folder / "talk.wav", samples, RATE)
    soundfile.write(folder / "call.wav", np.stack([samples, -samples], 1)[: 5 * RATE], RATE)
    return folder


@pytest.fixture(scope="module")
def written(folder):
    """Return what spells ids out, special tokens and all."""
    tokeniser = write_whisper(folder / "tokenizer.json")
    return lambda ids: tokeniser.decode([int(n) for n in ids if n >= 0], skip_special_tokens=False)


@pytest.fixture
def prepare(folder, written, tmp_path):
    names = map(str, itertools.count())

    def prepare(rows, changes=None):
        settings = {"text.model": folder / "tokenizer.json", "text.language": "en"}
        recipe = voxmill.recipe("whisper", settings | {"corpus.max_rejected": 1} | (changes or {}))
        rows = [{"audio": "talk.wav", "text": "mill"} | row for row in rows]
        rows = [row | {"audio": str(folder / row["audio"])} for row in rows]
        name = next(names)
        corpus = write_list(tmp_path, map(json.dumps, rows), f"{name}.jsonl")
        return voxmill.prepare(corpus, tmp_path / name, recipe, progress=False)

    return prepare


def windows_of(store, windows, **options):
    """Return each window of an epoch by its ids, with its fields cut to their lengths."""
    found = {}
    for batch in voxmill.Loader(store, 3, windows=windows, **options):
        for at, ids in enumerate(batch["id"]):
            row = {key: values[at] for key, values in batch.items()}
            if "tokens" in row:
                row["tokens"] = row["tokens"][: row["tokens_lengths"]]
            found["".join(ids)] = row
    return found


def seconds(names, **columns):
    """Return rows of a second each, a second apart."""
    return [
        {"id": name, "start": 2.0 * at, "end": 2.0 * at + 1}
        | {k: v[at] for k, v in columns.items()}
        for at, name in enumerate(names)
    ]


def many(count=60):
    random, rows, at = np.random.default_rng(0), [], 0.0
    for number in range(count):
        length, text = (
            random.uniform(0.2, 1),
            " ".join(random.choice(WORDS, random.integers(1, 150))),
        )
        rows.append({"id": f"u{number}", "start": at, "end": at + length, "text": text})
        at += length + random.choice([0, 0.3])
    return rows


def test_rows_are_joined_in_time_order_with_timestamps_and_the_previous_text(prepare, written):
    store = prepare(TALK[::-1])
    first = "<|0.00|> the mill<|10.00|><|10.00|> turns<|19.50|><|21.00|> all day<|30.00|>"
    found = windows_of(store, ALWAYS, fields=["tokens", "text", "seconds"])
    assert {name: written(each["tokens"]) for name, each in found.items()} == {
        "abc": f"{ENGLISH}{first}{END}",
        "d": f"<|startofprev|>{first}{ENGLISH}<|0.00|> and night<|2.00|>{END}",
    }
    assert (found["abc"]["text"], found["abc"]["seconds"]) == ("the mill turns all day", 30)
    assert store.recipe.decode(found["d"]["tokens"]).strip() == "and night"
    assert written(windows_of(store, ALWAYS | {"timestamps": 0})["d"]["tokens"]) == (
        f"<|startofprev|> the mill turns all day{ENGLISH}<|notimestamps|> and night{END}"
    )


def test_no_loss_falls_on_the_previous_text(prepare, written):
    store = prepare(TALK)
    [batch] = voxmill.Loader(store, 2, windows=ALWAYS, format="transformers", shuffle=False)
    labels, inputs = batch["labels"], batch["decoder_input_ids"]
    assert written(labels[1]) == f"<|en|><|transcribe|><|0.00|> and night<|2.00|>{END}"
    assert written(inputs[1]).startswith("<|startofprev|><|0.00|> the mill")
    assert written(inputs[0]).startswith(ENGLISH)
    assert inputs.min() >= 0
    assert ((labels[:, :-1] == inputs[:, 1:]) | (labels[:, :-1] == -100)).all()
    [batch] = voxmill.Loader(store, 2, windows=PLAIN, format="transformers")
    assert "decoder_input_ids" not in batch


def test_the_audio_is_the_recordings_with_silence_in_the_gaps(prepare, folder):
    expected = soundfile.read(folder / "talk.wav", dtype="float32")[0][RATE : 31 * RATE]
    expected[round(19.505 * RATE) : 21 * RATE] = 0
    store = prepare(TALK, ON_THE_FLY)
    mel = store.recipe.extract(expected, RATE, raw=False)["mel"]
    found = windows_of(store, True)["abc"]
    assert_close(found["audio"], expected)
    assert_close(found["mel"], mel)

    stored = windows_of(prepare(TALK), True)["abc"]
    for start, end in [(0, 999), (1002, 1949), (2102, 2999)]:  # all but a row's outer frames
        own = np.maximum(mel[start:end], stored["mel"].max() - 2)
        assert_close(np.maximum(stored["mel"][start:end], mel.max() - 2), own, 1e-6)
    assert (stored["mel"][1952:2100] == stored["mel"].max() - 2).all()  # Whisper's floor
    assert stored["mel_lengths"] == 3000


@pytest.mark.parametrize(
    ("columns", "expected"),
    [
        ({}, ["abcd"]),
        ({"language": ["en", "en", "de", "en"]}, ["ab", "c", "d"]),
        ({"split": ["train", "test", "train", "train"]}, ["a", "b", "cd"]),
        ({"text": ["mill", "", "mill", "mill"]}, ["a", "cd"]),
        ({"end": [1, 4.5, 5, 7]}, ["ab", "cd"]),
        ({"audio": ["call.wav", "call.wav", "talk.wav", "talk.wav"]}, ["ab", "cd"]),
        (
            {"start": [0, 0, 2, 2], "end": [1, 1, 3, 3], "task": ["transcribe", "translate"] * 2},
            ["ac", "bd"],
        ),
        (
            {"start": [0, 1, 2, 3], "end": [1, 2, 3, 4], "audio": ["call.wav"] * 4}
            | {"channel": [0, 1, 0, 1]},
            ["ac", "bd"],
        ),
        ({"start": [None] * 4, "end": [None] * 4, "audio": ["call.wav"] * 4}, [*"abcd"]),
    ],
)
def test_what_is_never_joined_nor_prompted_across(prepare, written, columns, expected):
    found = windows_of(prepare(seconds("abcd", **columns)), ALWAYS)
    assert sorted(found) == expected
    assert all(written(each["tokens"]).startswith(START) for each in found.values())


def test_no_text_comes_from_a_held_out_row_another_store_or_long_ago(prepare, written):
    store, late = prepare(TALK), prepare([*TALK[:3], TALK[3] | {"start": 37.0, "end": 39.0}])
    halves = voxmill.mix([store.select(["a", "b"]), store.select(["c", "d"])])
    for data, expected in [(store.select([*"abd"]), "ab d"), (halves, "ab cd"), (late, "abc d")]:
        found = windows_of(data, ALWAYS)
        assert sorted(found) == expected.split()
        assert all(written(each["tokens"]).startswith(START) for each in found.values())


def test_a_rows_own_timestamps_move_with_it(prepare, written):
    texts = ["mill", "<|0.10|> the<|0.40|><|0.50|>mill<|0.90|>"]
    store = prepare(seconds("ab", text=texts))
    found = windows_of(store, ALWAYS, fields=["tokens", "text"])["ab"]
    assert written(found["tokens"]) == (
        f"{ENGLISH}<|0.00|> mill<|1.00|><|2.10|> the<|2.40|><|2.50|> mill<|2.90|>{END}"
    )
    assert found["text"] == "mill the mill"
    assert written(windows_of(store, PLAIN)["ab"]["tokens"]).endswith(f"> mill the mill{END}")


def test_chinese_has_no_spaces(prepare, written):
    store = prepare(seconds("ab", text=["水车", "转动"], language=["zh-CN"] * 2))
    assert written(windows_of(store, PLAIN)["ab"]["tokens"]).endswith(f"|>水车转动{END}")


def test_speed_scales_the_timestamps(prepare, written):
    found = windows_of(prepare(TALK, ON_THE_FLY), ALWAYS, augment={"speed": [0.8]})
    assert written(found["d"]["tokens"]).endswith(f"<|0.00|> and night<|2.50|>{END}")
    assert found["d"]["audio_lengths"] == 2.5 * RATE
    assert written(found["abc"]["tokens"]).endswith(f"<|30.00|>{END}")  # which cannot be slower
    timed = prepare(seconds("a", text=["<|0.00|> mill<|0.80|>"]), ON_THE_FLY)
    with pytest.raises(voxmill.UsageError, match=r"'a' has timestamps.*windows=True"):
        voxmill.Loader(timed, 1, augment={"speed": [0.8]})
    assert "<|1.00|>" in written(windows_of(timed, ALWAYS, augment={"speed": [0.8]})["a"]["tokens"])


@pytest.mark.parametrize("changes", [{}, ON_THE_FLY])
def test_windows_with_no_speech(prepare, written, changes):
    rows = seconds("abcd", text=["mill", "", "turns", ""])
    rows[3] |= {"start": 60, "end": 61}
    store = prepare(rows, changes | {"text.keep_empty": True})
    found = windows_of(store, ALWAYS | {"no_speech": 1 / 3})
    assert {name: written(each["tokens"]) for name, each in found.items()} == {
        "abc": f"{ENGLISH}<|0.00|> mill<|1.00|><|4.00|> turns<|5.00|>{END}",
        "d": f"{START}<|nocaptions|>{END}",
        "": f"{START}<|nocaptions|>{END}",
    }
    assert_close(found[""]["mel"], store.recipe.extract(np.zeros(RATE), RATE, raw=False)["mel"])


def test_limits_budgets_and_chances_hold(prepare, written):
    rows = [*many(), {"id": "full", "start": 70, "end": 71, "text": "7" * 444}]
    store, texts = prepare(rows), {row["id"]: row["text"] for row in rows}
    drawn = {"timestamps": 0.7, "previous_text": 0.9}
    loader = voxmill.Loader(store, max_tokens=1400, windows=drawn, fields=["tokens"])
    timed, prompts = [], []
    for _ in range(8):
        batches = list(loader)
        assert len(batches) == len(loader)
        assert sorted(i for b in batches for ids in b["id"] for i in ids) == sorted(store.ids)
        for batch in batches:
            assert batch["tokens"].size <= 1400
            assert batch["tokens_lengths"].max() <= 449
            prompts += batch["tokens_start"].tolist()
            for ids, tokens in zip(batch["id"], batch["tokens"], strict=True):
                assert store.recipe.decode(tokens).strip() == " ".join(map(texts.get, ids))
                timed.append("<|notimestamps|>" not in written(tokens))
    assert 0 < max(prompts) <= 224
    assert 0.55 < np.mean(timed) < 0.8


def test_a_state_resumes_on_other_ranks_with_the_same_draws(prepare):
    store = prepare(many())

    def loader(**options):
        return voxmill.Loader(store, 2, **{"windows": True, "fields": ["tokens"]} | options)

    def seen(batches):
        return [
            (ids, tokens[:length].tolist())
            for b in batches
            for ids, tokens, length, repeated in zip(
                b["id"], b["tokens"], b["tokens_lengths"], b["repeated"], strict=True
            )
            if not repeated
        ]

    stopped = loader()
    found = seen(itertools.islice(stopped, 2))
    state = json.loads(json.dumps(stopped.state_dict()))
    for rank in range(3):
        resumed = loader(rank=rank, world_size=3)
        resumed.load_state_dict(state)
        found += seen(resumed)
    assert sorted(found) == sorted(seen(loader()))
    with pytest.raises(voxmill.UsageError, match="windows"):
        loader(windows=PLAIN).load_state_dict(state)


def test_pytorchs_parts_give_the_same_windows(prepare):
    torch = pytest.importorskip("torch")
    store = prepare(TALK)
    parts = pickle.loads(pickle.dumps(voxmill.Loader(store, 2, windows=True).as_torch_parts()))
    [found], [expected] = (
        torch.utils.data.DataLoader(**parts),
        voxmill.Loader(store, 2, windows=True),
    )
    assert found.pop("id") == expected.pop("id")
    assert found.keys() == expected.keys()
    for key, values in expected.items():
        assert_close(found[key], values)


def test_a_mix_keeps_its_shares(prepare):
    first, second = prepare(TALK), prepare(seconds("wxyz"))
    loader = voxmill.Loader(voxmill.mix([first, second], [1, 3], size=16), 8, windows=True)
    assert sorted("".join(ids) for ids in next(iter(loader))["id"]) == ["abc", "d", *["wxyz"] * 3]


@pytest.mark.parametrize(
    ("changes", "options", "message"),
    [
        ({}, {"windows": {"timestamp": 1}}, "Did you mean 'timestamps'"),
        ({}, {"windows": {"no_speech": 1}}, "windows.no_speech"),
        ({}, {"windows": 0.5}, "must be True, False or"),
        ({}, {"prompt": "speaker"}, "Leave out pack and prompt"),
        ({"features.energy.kind": "energy"}, {}, "fields=['mel', 'tokens']"),
        ({"text.front_end": "characters", "text.model": None}, {}, "lacks Whisper's tokens"),
    ],
)
def test_refusals(prepare, changes, options, message):
    with pytest.raises(voxmill.UsageError, match=re.escape(message)):
        voxmill.Loader(prepare(TALK[3:], changes), 2, **{"windows": True} | options)
