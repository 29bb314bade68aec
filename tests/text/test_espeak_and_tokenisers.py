"""eSpeak NG, and tokenisers from the Hugging Face hub."""

import os
import re
import subprocess
from concurrent.futures import ThreadPoolExecutor

import pytest

import voxmill
from support import DEMO, python
from voxmill._text import espeak

pytestmark = pytest.mark.heavy

TEXTS = ["Mr. Hale paid $3, didn't he?", "Die Straße 今天是2024年 ɛyɛ 😀", "HE  BEGAN"]


def prepare(folder, changes):
    return voxmill.prepare(DEMO, folder / "s", voxmill.recipe("asr", changes), progress=False)


@pytest.mark.parametrize(
    ("model", "options"),
    [
        ("openai/whisper-tiny.en", {}),
        ("openai/whisper-tiny", {"language": "de", "task": "transcribe"}),
        ("openai/whisper-tiny", {"language": "en", "task": "translate"}),
        ("gpt2", {}),
        ("bert-base-multilingual-cased", {}),
        ("albert/albert-base-v2", {}),
    ],
)
@pytest.mark.filterwarnings("ignore:The vocabulary lacks")
def test_ids_are_those_of_transformers(tmp_path, model, options):
    from transformers import AutoTokenizer

    theirs = AutoTokenizer.from_pretrained(model, **options)
    store = prepare(tmp_path, {"text": {"model": model, **options}})
    assert [r["tokens"].tolist() for r in store] == [theirs(r["text"]).input_ids for r in store]
    assert [store.recipe.encode(text) for text in TEXTS] == theirs(TEXTS).input_ids
    padding = theirs.eos_token_id if theirs.pad_token_id is None else theirs.pad_token_id
    assert store.recipe["features.tokens.pad_value"] == padding
    bare = voxmill.recipe(store.recipe, {"text.special_tokens": False})
    assert bare.encode(TEXTS[0]) == theirs(TEXTS[0], add_special_tokens=False).input_ids
    if "bert" not in model:
        for text in [*TEXTS, "a <|endoftext|> b"]:
            assert store.recipe.decode([*store.recipe.encode(text), padding, -100]) == text


def test_wav2vec2s_letters(tmp_path):
    from transformers import AutoTokenizer

    theirs = AutoTokenizer.from_pretrained("facebook/wav2vec2-base-960h")
    store = prepare(tmp_path, {"text.model": "facebook/wav2vec2-base-960h"})
    for row in store:
        words = re.findall("[A-Z']+", row["text"].upper())
        assert row["tokens"].tolist() == theirs(" ".join(words)).input_ids


@pytest.mark.parametrize(
    ("language", "text"),
    [("en-us", "a well-known miller's wheel"), ("de", "Eure Tröte kostet 3,50"), ("ru", "привет")],
)
def test_phonemes_are_those_of_espeaks_own_program(language, text):
    command = ["espeak-ng", "-q", "--ipa", "-v", language, text]
    theirs = subprocess.run(command, capture_output=True, check=True).stdout.decode().strip()
    assert espeak.phonemise(f'"{text}, {text}?"', language) == f'"{theirs}, {theirs}?"'


def test_text_is_never_markup():
    assert espeak.phonemise("-x [[b]] <b>", "en-us") == "-ˈɛks [[bˈiː]] <bˈiː>"
    assert espeak.phonemise("a\x01300Sb\0c", "en") == espeak.phonemise("a 300Sb c", "en")


def test_threads_and_languages_do_not_disturb_each_other():
    jobs = [(f"Hand {n}, Wind", language) for n in range(100) for language in ("en", "de", "fr")]
    alone = {job: espeak.phonemise(*job) for job in sorted(jobs, key=lambda job: job[1])}
    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(lambda job: espeak.phonemise(*job), jobs)) == [alone[j] for j in jobs]


def test_each_text_is_phonemised_once_and_the_store_needs_no_espeak(tmp_path, monkeypatch):
    calls, real = [], espeak.phonemise
    monkeypatch.setattr(espeak, "phonemise", lambda *a, **k: calls.append(a) or real(*a, **k))
    for _ in range(2):
        store = prepare(tmp_path, {"text.front_end": "espeak"})
        assert len(calls) == 12
    assert store.recipe.encode("Each one costs $3.") == store["mill-04"]["tokens"].tolist()
    script = f"""if True:
        import voxmill
        store = voxmill.open({str(store.path)!r})
        assert len(list(voxmill.Loader(store, batch_size=6))) == 2
        assert store.recipe.decode(store["mill-05"]["tokens"]) == "mˈaɪnd ðə stˈɛp!"
        store.recipe.encode("Hello.")
    """
    without = os.environ | {espeak.LIBRARY_VARIABLE: str(tmp_path / "none")}
    assert "needs eSpeak NG" in python("-c", script, status=1, env=without).stderr


def test_another_espeak_makes_the_tokens_again(tmp_path, monkeypatch, cli):
    prepare(tmp_path, {"text.front_end": "espeak"})
    monkeypatch.setattr(espeak, "version", lambda: "9")
    options = ["--recipe", "asr", "--set", "text.front_end=espeak", "--json"]
    assert cli("prepare", DEMO, tmp_path / "s", *options).json["computed"] == {
        "mel": 0,
        "tokens": 12,
    }


def test_an_unknown_language_is_named(tmp_path):
    with pytest.raises(voxmill.UsageError, match=r"'en-uss', which eSpeak NG lacks.*'en-us'"):
        prepare(tmp_path, {"text.front_end": "espeak", "text.language": "en-uss"})
