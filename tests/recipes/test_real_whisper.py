"""Labels and windows, judged by whisper-tiny and by Transformers' tokenisers."""

import json
import re
import shutil

import numpy as np
import pytest
import soundfile

import voxmill
from support import DEMO, ROOT, read_audio, shared, write_list

pytestmark = [pytest.mark.heavy, pytest.mark.usefixtures("one_torch_thread")]

MODEL = "openai/whisper-tiny"
READY = {"format": "transformers", "framework": "torch", "shuffle": False}


@pytest.fixture(scope="module")
def model():
    from transformers import WhisperForConditionalGeneration

    return WhisperForConditionalGeneration.from_pretrained(MODEL).requires_grad_(False)


def prepare(corpus, folder, name="whisper", model=MODEL):
    return voxmill.prepare(corpus, folder / "store", voxmill.recipe(name, {"text.model": model}))


def test_labels_are_those_of_transformers_collator(tmp_path, model):
    from transformers import WhisperTokenizer

    tokeniser = WhisperTokenizer.from_pretrained(MODEL, language="en", task="transcribe")
    store = prepare(shared("corpora/commonvoice/en"), tmp_path)
    [batch] = voxmill.Loader(store.select([0, 8]), 2, fields=["mel", "tokens", "text"], **READY)
    padded = tokeniser(batch["text"], padding=True, return_tensors="pt")
    whole = padded.input_ids.masked_fill(padded.attention_mask == 0, -100)
    assert batch["labels"].equal(whole[:, 1:])
    heard = model.model.encoder(batch["input_features"])
    ours, doubled = (model(encoder_outputs=heard, labels=x).loss for x in (batch["labels"], whole))
    assert ours < doubled / 2

    tokeniser.set_prefix_tokens(predict_timestamps=True)
    timed = "<|0.00|> Yes.<|1.20|><|1.40|> No.<|2.00|>"
    assert store.recipe.encode(timed) == tokeniser(timed).input_ids


def test_the_model_expects_the_windows_labels(tmp_path, model):
    corpus, rate, pieces, rows = shared("corpora/ljspeech"), 22050, [], []
    for line in (corpus / "metadata.csv").read_text("utf-8").splitlines()[:6]:
        name, text, _ = line.split("|")
        start = sum(map(len, pieces)) / rate
        pieces += [read_audio(corpus / f"wavs/{name}.wav")[0], np.zeros(rate // 2)]
        end = start + len(pieces[-2]) / rate
        rows.append({"audio": "book.wav", "start": start, "end": end, "text": text})
    soundfile.write(tmp_path / "book.wav", np.concatenate(pieces), rate)
    store = prepare(write_list(tmp_path, map(json.dumps, rows), "book.jsonl"), tmp_path)

    def batch_of(timestamps, previous_text):
        drawn = {"timestamps": timestamps, "previous_text": previous_text, "no_speech": 0.3}
        [batch] = voxmill.Loader(store, 3, windows=drawn, **READY)
        return batch

    timed = batch_of(1, 0)
    heard = model.model.encoder(timed["input_features"])
    for drawn in [(0, 0), (0, 1), (1, 1)]:
        given = batch_of(*drawn)
        labels, inputs = given["labels"], given.get("decoder_input_ids")
        assert model(encoder_outputs=heard, labels=labels, decoder_input_ids=inputs).loss < 0.9

    # Given the words so far, the model's likeliest time is within half a second of the label.
    labels, first = timed["labels"], store.recipe.symbols.index("<|0.00|>")
    times = model(encoder_outputs=heard, labels=labels).logits[..., first:].argmax(-1) + first
    assert (labels >= first).sum() == 12
    assert (times - labels)[labels >= first].abs().max() <= 25


def test_no_row_of_common_voice_has_wav2vec2s_unk(tmp_path):
    corpus = shared("corpora/commonvoice/en")
    store = prepare(corpus, tmp_path, "audio", "facebook/wav2vec2-base-960h")
    said = [store.recipe.decode(row["tokens"]) for row in store]
    assert said == [" ".join(re.findall("[A-Z]+(?:'S)?", row["text"].upper())) for row in store]
    assert len(store) == 16


def test_the_pages_examples_that_need_the_hub(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    shutil.copytree(DEMO, "corpus")
    page = (ROOT / "docs/whisper.md").read_text("utf-8")
    exec("\n".join(re.findall(r"```py(?:thon)?\n(.*?)```", page, re.DOTALL)), {})
