"""Real models, fed by our batches and by their own processors."""

import numpy as np
import pytest

import voxmill
from support import assert_close, make_corpus, read_audio, shared, voice

pytestmark = [pytest.mark.heavy, pytest.mark.usefixtures("one_torch_thread")]


TRANSCRIBED_SECONDS = 5  # the models are run on the shorter clips; inputs are compared for all


def samples_of(ids):
    root = shared("corpora/librispeech")
    return [read_audio(next(root.rglob(f"{each}.flac")))[0] for each in ids]


def librispeech(folder, recipe):
    return voxmill.prepare(shared("corpora/librispeech"), folder, recipe)


@pytest.mark.parametrize("bins", [80, 128])
def test_whispers_features_and_mask_are_those_of_transformers(tmp_path, bins):
    from transformers import WhisperFeatureExtractor

    extractor = WhisperFeatureExtractor(bins)
    recipe = voxmill.recipe("whisper", {"features.mel.bins": bins})
    for samples in (np.zeros(700, np.float32), voice(0, 1), voice(1, 479990), voice(2, 480000)):
        expected = extractor(samples, sampling_rate=16000).input_features[0].T
        assert_close(recipe.extract(samples, 16000, raw=False)["mel"], expected, 1e-4)
    for batch in voxmill.Loader(librispeech(tmp_path, recipe), 8):
        theirs = extractor(samples_of(batch["id"]), sampling_rate=16000, return_attention_mask=True)
        assert_close(batch["mel"], theirs.input_features.transpose(0, 2, 1), 1e-4)
        mask = np.arange(3000) < batch["mel_lengths"][:, None]
        np.testing.assert_array_equal(mask, theirs.attention_mask)


def test_whisper_tiny_gives_the_same_transcripts(tmp_path):
    from transformers import WhisperForConditionalGeneration, WhisperProcessor

    processor = WhisperProcessor.from_pretrained("openai/whisper-tiny")
    model = WhisperForConditionalGeneration.from_pretrained("openai/whisper-tiny")

    def transcribe(features):
        tokens = model.generate(features, language="en", task="transcribe")
        return processor.batch_decode(tokens, skip_special_tokens=True)

    store = librispeech(tmp_path, "whisper").filter(max_seconds=TRANSCRIBED_SECONDS)
    for batch in voxmill.Loader(store, 12, framework="torch"):
        theirs = processor(samples_of(batch["id"]), sampling_rate=16000, return_tensors="pt")
        transcripts = transcribe(batch["mel"].transpose(1, 2))
        assert transcripts == transcribe(theirs.input_features)
        assert all(len(each.split()) > 1 for each in transcripts)


def test_wav2vec2_gives_the_same_transcripts(tmp_path):
    import torch
    from transformers import Wav2Vec2ForCTC, Wav2Vec2Processor

    processor = Wav2Vec2Processor.from_pretrained("facebook/wav2vec2-base-960h")
    model = Wav2Vec2ForCTC.from_pretrained("facebook/wav2vec2-base-960h")

    @torch.inference_mode()
    def transcribe(samples):
        return processor.batch_decode(model(samples[None]).logits.argmax(-1))[0]

    store = librispeech(tmp_path, voxmill.recipe("audio", {"features.audio.standardise": True}))
    for batch in voxmill.Loader(store, max_seconds=40, framework="torch"):
        for at, samples in enumerate(samples_of(batch["id"])):
            ours = batch["audio"][at, : batch["audio_lengths"][at]]
            theirs = processor(samples, sampling_rate=16000, return_tensors="pt").input_values[0]
            assert_close(ours, theirs, 1e-5)
            if len(samples) <= TRANSCRIBED_SECONDS * 16000:
                assert transcribe(ours) == transcribe(theirs) != ""


@pytest.mark.parametrize("options", [{}, {"crop": 5}, {"shapes": 1}])
def test_tensorflow_gets_augmented_batches(tmp_path, options):
    make_corpus(tmp_path / "corpus", 9)
    augment = {"speed": [0.9, 1.1], "time_masks": 2}
    recipe = voxmill.recipe("kaldi-fbank", {"features.mel.stored": False, "augment": augment})
    store = voxmill.prepare(tmp_path / "corpus", tmp_path / "store", recipe)
    loader, dataset = (voxmill.Loader(store, 4, **options) for _ in range(2))
    dataset = dataset.as_tf_dataset()
    for _ in range(2):
        for ours, theirs in zip(loader, list(dataset.as_numpy_iterator()), strict=True):
            np.testing.assert_equal(ours | {"id": None}, theirs | {"id": None})
