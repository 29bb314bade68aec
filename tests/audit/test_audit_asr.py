"""Real recognisers, which are fetched from the Hugging Face hub."""

from dataclasses import replace

import numpy as np
import pytest
from audit.faults import clips_in, write

import voxmill
from support import DEMO

pytestmark = [pytest.mark.heavy, pytest.mark.usefixtures("one_torch_thread")]


@pytest.mark.parametrize("model", ["openai/whisper-tiny", "facebook/wav2vec2-base-960h"])
def test_swapped_transcripts_rank_first(ljspeech, tmp_path, model):
    clips = clips_in(ljspeech)
    chosen = [clips[n] for n in (1, 7, 12, 19)]
    chosen[1:3] = replace(clips[7], text=clips[12].text), replace(clips[12], text=clips[7].text)
    if "whisper" in model:  # over 30 seconds in one clip
        samples = np.concatenate([clip.samples for clip in clips[2:7]])
        text = " ".join(clip.text for clip in clips[2:7])
        assert len(samples) > 35 * 22050
        chosen.append(replace(clips[2], samples=samples, text=text))
    result = voxmill.audit(write(tmp_path, chosen), asr=model)
    heard = [each for each in result.findings if each["check"] == "asr"]
    assert heard == result.findings[:2]
    assert {each["id"] for each in heard} == {clips[7].id, clips[12].id}
    assert heard[0]["value"] >= heard[1]["value"] > 0.6
    assert any("surpassed-]" in each["detail"] for each in heard)
    assert any("surpassed+}" in each["detail"] for each in heard)


def test_pickled_weights_are_refused(tmp_path):
    import torch
    import transformers

    config = transformers.Wav2Vec2Config(num_hidden_layers=1, hidden_size=48, conv_dim=[8] * 7)
    config.save_pretrained(tmp_path)
    torch.save(transformers.Wav2Vec2ForCTC(config).state_dict(), tmp_path / "pytorch_model.bin")
    with pytest.raises(
        voxmill.UsageError, match=r"Cannot load the recogniser .*model\.safetensors"
    ):
        voxmill.audit(DEMO, asr=tmp_path)
