"""The recipes tts and asr, with vocabularies that are learnt or are a model's."""

import json
import logging
import unicodedata

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import voxmill
from support import DEMO, contents, read_audio, shared, voice
from voxmill._base.strings import tidy_text
from voxmill._text.characters import RESERVED, extended

TEXTS = [
    "Ná m'ani nnye basabasayɛ ho. Ɛnyɛ ɔ̃.",
    "Die Straße kostet 3,50 € am 1. Mai.",
    "今天是2024年，你好。",
    "👩‍👩‍👧 <unk> <pad> {AH0} _ e\u0301\u0323",
]


def prepare(folder, texts, recipe="asr", changes=None, name="store"):
    rows = [
        {"id": f"u{n}", "audio": {"array": voice(n, 3000), "sampling_rate": 22050}, "text": text}
        for n, text in enumerate(texts)
    ]
    return voxmill.prepare(rows, folder / name, voxmill.recipe(recipe, changes), progress=False)


def said(store):
    return [store.recipe.decode(row["tokens"]) for row in store]


@pytest.mark.parametrize("recipe", ["tts", "asr"])
def test_any_text_comes_back_from_a_padded_batch(tmp_path, recipe):
    store = prepare(tmp_path, TEXTS, recipe)
    batch = next(iter(voxmill.Loader(store, batch_size=4, shuffle=False)))
    composed = [unicodedata.normalize("NFC", text) for text in TEXTS]
    decoded = dict(zip(batch["index"], map(store.recipe.decode, batch["tokens"]), strict=True))
    assert decoded == dict(enumerate(composed))
    assert store.recipe.symbols == ("<pad>", "<unk>", *sorted(set("".join(composed))))
    assert [store.recipe.encode(t) for t in TEXTS] == [row["tokens"].tolist() for row in store]
    assert not len(store.notices)


@given(st.text(min_size=1))
def test_characters_decode_exactly(text):
    vocabulary = extended(RESERVED, tidy_text(text))
    recipe = voxmill.recipe("asr", {"text.vocabulary": vocabulary})
    assert recipe.decode(recipe.encode(text)) == " ".join(
        unicodedata.normalize("NFC", text).split()
    )


@pytest.mark.parametrize("corpus", ["commonvoice/tw", "german", "webdataset/wenet"])
def test_real_corpora_keep_their_text(tmp_path, corpus):
    store = voxmill.prepare(shared(f"corpora/{corpus}"), tmp_path / "s", "asr", progress=False)
    assert said(store) == [" ".join(row["text"].split()) for row in store]
    assert store.recipe["text.language"] == ("tw" if "tw" in corpus else "und")


def test_the_vocabulary_only_appends_and_a_given_one_is_frozen(tmp_path):
    first = prepare(tmp_path, ["db", "b d"])
    assert prepare(tmp_path, ["b d", "db"], name="turned").recipe.symbols == first.recipe.symbols
    grown = prepare(tmp_path, ["dc", "a"])
    assert grown.recipe.symbols == ("<pad>", "<unk>", " ", "b", "d", "a", "c")
    assert said(grown) == ["dc", "a"]
    valid = prepare(tmp_path, ["bad zz"], grown.recipe, name="valid")
    assert valid[0]["tokens"].tolist() == [3, 5, 4, 2, 1, 1]
    assert [notice["item"] for notice in valid.notices.to_pylist()] == ["z", "z"]
    assert len(voxmill.mix([grown, valid])) == 3


def test_nothing_is_learnt_from_a_rejected_clip(corpus, tmp_path):
    (corpus / "wavs/bad.wav").write_bytes(b"no audio")
    with (corpus / "metadata.csv").open("a", encoding="utf-8") as file:
        file.write("bad|Ω\n")
    for _ in range(2):
        assert "Ω" not in voxmill.prepare(corpus, tmp_path / "s", "asr").recipe.symbols


def test_the_cache_of_spellings_decides_nothing(tmp_path):
    texts = ["They have 12 of them.", "That was $3."]
    before = contents(prepare(tmp_path, texts))
    cache = tmp_path / "store/spellings.cache"
    cache.write_bytes(cache.read_bytes().replace(b"twelve", b"twelvq"))
    again = prepare(tmp_path, texts)
    assert contents(again) == before
    assert "q" not in again.recipe.symbols
    assert said(prepare(tmp_path, texts, changes={"text.language": "de"})) == texts


def test_the_language_is_fitted_once(tmp_path, caplog):
    caplog.set_level(logging.INFO, "voxmill")
    assert said(prepare(tmp_path, ["They have 12."])) == ["They have twelve."]
    assert "looks English" in caplog.text
    german = ["Er hat 12 Säcke.", "Dr. Müller kommt um 7 Uhr."]
    assert prepare(tmp_path, german).recipe["text.language"] == "en"
    assert said(prepare(tmp_path, german, name="de")) == german
    assert said(prepare(tmp_path, ["They have 12."], name="de")) == ["They have 12."]


def test_case_and_spelling_out_are_settings(tmp_path):
    changes = {"text.lower_case": True, "text.spell_out": False}
    assert said(prepare(tmp_path, ["They\thave  12."], changes=changes)) == ["they have 12."]


def test_an_unfitted_recipe_says_so_and_guesses_no_language():
    with pytest.raises(voxmill.UsageError, match=r"store\.recipe"):
        voxmill.recipe("tts").encode("Hello.")
    recipe = voxmill.recipe("tts", {"text.vocabulary": extended(RESERVED, "they have 12")})
    assert recipe.decode(recipe.encode("they have 12")) == "they have 12"


@pytest.mark.parametrize(
    ("vocabulary", "message"),
    [
        ([*RESERVED, "a", "a"], "twice"),
        ([*RESERVED, "ab"], "'ab'"),
    ],
)
def test_a_bad_vocabulary_is_refused(vocabulary, message):
    with pytest.raises(voxmill.UsageError, match=message):
        voxmill.recipe("asr", {"text.vocabulary": vocabulary})


@pytest.mark.parametrize("recipe", ["tts", "fastpitch", "tacotron2", "deepspeech", "mixer-tts"])
@pytest.mark.parametrize("front_end", ["characters", "espeak", "tokenizer", "nemo", "fastpitch"])
def test_one_setting_changes_the_front_end(recipe, front_end):
    changes = {"text.front_end": front_end, "features.tokens.pad_value": 0}
    assert voxmill.recipe(recipe, changes)["text.front_end"] == front_end


def test_a_recipe_without_tokens_gains_them():
    recipe = voxmill.recipe("kaldi-fbank", {"text.model": "openai/whisper-tiny"})
    assert (recipe.fields, recipe["text.front_end"]) == (("mel", "tokens"), "tokenizer")
    changes = {"text.front_end": "characters", "features.labels.kind": "tokens"}
    assert voxmill.recipe("kaldi-fbank", changes).fields == ("mel", "labels")


def test_parts_give_the_vocabulary_of_the_whole(corpus, tmp_path, cli):
    for part in (["--part", "2/2"], ["--part", "1/2"], []):
        run = cli("prepare", corpus, tmp_path / "parts", "--recipe", "asr", "--json", *part)
    assert run.json["computed"] == {"mel": 0, "tokens": 12}
    whole = voxmill.prepare(corpus, tmp_path / "whole", "asr")
    assert contents(voxmill.open(tmp_path / "parts")) == contents(whole)


def test_the_mel_of_tts_is_hifigans(tmp_path):
    librosa = pytest.importorskip("librosa")
    store = voxmill.prepare(DEMO, tmp_path / "s", "tts", progress=False)
    assert store.recipe.fields == voxmill.recipe("fastpitch").fields
    samples, row = read_audio(DEMO / "wavs/mill-01.wav")[0], store["mill-01"]
    padded = np.pad(samples.astype(float), 384, "reflect")
    frames = np.lib.stride_tricks.sliding_window_view(padded, 1024)[::256]
    power = np.abs(np.fft.rfft(frames * np.hanning(1025)[:-1])) ** 2 + 1e-9
    filters = librosa.filters.mel(sr=22050, n_fft=1024, n_mels=80, fmax=8000)
    mel = np.log(np.maximum(np.sqrt(power) @ filters.T, 1e-5))
    np.testing.assert_allclose(row["mel"], mel, atol=2e-3)
    np.testing.assert_allclose(row["energy"], np.sqrt(power.sum(axis=1)), rtol=1e-4)
    np.testing.assert_allclose(row["prior"].sum(axis=1), 1, atol=1e-5)
    assert store.recipe["features.pitch.mean"] == store.stats["pitch"].mean


@pytest.mark.parametrize("recipe", ["tts", "asr"])
def test_padding_is_what_silence_gives(tmp_path, recipe):
    silence = {"array": np.zeros(4000), "sampling_rate": 22050}
    rows = [{"id": "quiet", "audio": silence, "text": "a"}]
    rows.append({"audio": DEMO / "wavs/mill-01.wav", "text": "b"})
    store = voxmill.prepare(rows, tmp_path / "s", recipe, progress=False)
    batch = next(iter(voxmill.Loader(store, batch_size=2)))
    np.testing.assert_allclose(batch["mel"][batch["id"].index("quiet")], batch["mel"].min(), 1e-6)
    assert all(np.isfinite(batch[name]).all() for name in store.recipe.fields)


def test_asr_has_kaldis_filter_bank():
    mels = [voxmill.recipe(n).extract(voice(0, 5000), 16000)["mel"] for n in ("asr", "kaldi-fbank")]
    np.testing.assert_array_equal(*mels)


def test_sentencepiece_serves_asr(tmp_path):
    library = pytest.importorskip("sentencepiece")
    texts = ["They have 12 mills.", "That is the mill that they have."]
    changes = {"text.front_end": "sentencepiece", "text.spell_out": True}
    store = prepare(tmp_path, texts, changes=changes)
    batch = next(iter(voxmill.Loader(store, batch_size=2)))
    assert set(map(store.recipe.decode, batch["tokens"])) == {"They have twelve mills.", texts[1]}
    model = store.recipe["text.model"]
    other = prepare(tmp_path, texts[1:], "tts", {"text.model": model}, "other")
    assert other[0]["tokens"].tolist() == library.SentencePieceProcessor(model).encode(texts[1])


@pytest.mark.parametrize("front_end", ["characters", "sentencepiece"])
def test_a_store_in_a_bucket_learns_too(corpus, tmp_path, monkeypatch, front_end):
    pytest.importorskip("sentencepiece")
    monkeypatch.setenv("VOXMILL_CACHE", str(tmp_path / "cache"))
    recipe = voxmill.recipe("asr", {"text.front_end": front_end})
    for _ in range(2):
        store = voxmill.prepare(corpus, f"memory://learning/{front_end}", recipe, progress=False)
        assert said(store) == [row["text"] for row in store]


def write_tokeniser(folder, words, kind="WordLevel", **settings):
    """Write a tokenizer.json that starts each text with [CLS], pads it and truncates it."""
    pytest.importorskip("tokenizers")
    special = ["[UNK]", "[CLS]", "[PAD]"]
    ids = {word: number for number, word in enumerate(special + words)}
    flags = dict.fromkeys(["single_word", "lstrip", "rstrip", "normalized"], False)
    template = [{"SpecialToken": {"id": "[CLS]", "type_id": 0}}]
    template += [{"Sequence": {"id": name, "type_id": 0}} for name in "AB"]
    padding = {"pad_id": 2, "pad_type_id": 0, "pad_token": "[PAD]", "pad_to_multiple_of": None}
    definition = {
        "version": "1.0",
        "truncation": {"max_length": 2, "stride": 0, "strategy": "LongestFirst"},
        "padding": {"strategy": {"Fixed": 9}, "direction": "Right", **padding},
        "added_tokens": [{"id": ids[s], "content": s, "special": True, **flags} for s in special],
        "pre_tokenizer": {"type": "WhitespaceSplit"},
        "post_processor": {
            "type": "TemplateProcessing",
            "single": template[:2],
            "pair": template,
            "special_tokens": {"[CLS]": {"id": "[CLS]", "ids": [1], "tokens": ["[CLS]"]}},
        },
        "model": {"type": kind, "vocab": ids, "unk_token": "[UNK]", **settings},
    }
    folder.mkdir()
    (folder / "tokenizer.json").write_text(json.dumps(definition))
    return folder


def test_what_a_tokeniser_lacks_is_named(tmp_path):
    model = write_tokeniser(tmp_path / "model", [*"水車ab[]PAD"], "BPE", merges=[])
    store = prepare(tmp_path, ["水車小屋 ab", "[PAD]"], changes={"text.model": model})
    assert [row["tokens"].tolist() for row in store] == [
        [1, 3, 4, 0, 0, 5, 6],
        [1, 7, 9, 10, 11, 8],
    ]
    assert [notice["item"] for notice in store.notices.to_pylist()] == ["小", "屋"]


def test_a_tokeniser_is_copied_into_the_store(tmp_path):
    write_tokeniser(tmp_path / "model", ["the", "mill", "12"])
    prepare(tmp_path, ["the mill 12", "owl"], changes={"text.model": tmp_path / "model"})
    (tmp_path / "model/tokenizer.json").unlink()
    store = voxmill.open(tmp_path / "store")
    batch = next(iter(voxmill.Loader(store, batch_size=2)))
    assert sorted(batch["tokens"].tolist()) == [[1, 0, 2, 2], [1, 3, 4, 5]]
    assert sorted(map(store.recipe.decode, batch["tokens"])) == ["[UNK]", "the mill 12"]
    assert [notice["item"] for notice in store.notices.to_pylist()] == ["owl"]
    assert voxmill.recipe(store.recipe, {"text.special_tokens": False}).encode("mill") == [4]
    assert prepare(tmp_path, ["mill"], store.recipe, name="v")[0]["tokens"].tolist() == [1, 4]


@pytest.mark.parametrize("encoding", ["utf-8", "utf-16"])
def test_a_ctc_models_letters(tmp_path, encoding):
    letters = {"A": 0, "B": 1, "|": 2, "[UNK]": 3, "[PAD]": 4}
    (tmp_path / "vocab.json").write_text(json.dumps(letters), encoding)
    store = prepare(tmp_path, ["ab b?"], changes={"text.model": tmp_path / "vocab.json"})
    assert store[0]["tokens"].tolist() == [0, 1, 2, 1]
    assert store.recipe["features.tokens.pad_value"] == 4
    assert store.recipe.decode([0, 0, 2, 1, 4, -100]) == "AA B"


@pytest.mark.parametrize("content", ['{"the": 0}', '{"a": -1}', '{"model": {}}', "{", "{}"])
def test_a_file_that_is_no_tokeniser_is_named(tmp_path, content):
    pytest.importorskip("tokenizers")
    (tmp_path / "t.json").write_text(content)
    with pytest.raises(voxmill.DataError, match=r"t\.json is no"):
        prepare(tmp_path, ["a"], changes={"text.model": tmp_path / "t.json"})


def test_what_a_front_end_lacks_is_named(tmp_path):
    with pytest.raises(voxmill.UsageError, match=r"Set text\.model"):
        prepare(tmp_path, ["a"], changes={"text.front_end": "tokenizer"})
