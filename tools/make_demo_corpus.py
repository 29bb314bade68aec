"""Speak the demo corpus's sentences with Piper. Needs: pip install piper-tts huggingface_hub.

The voice is random, so each run gives other samples.
"""

import wave
from pathlib import Path

from huggingface_hub import hf_hub_download
from piper import PiperVoice

CORPUS = Path(__file__).parents[1] / "src/voxmill/_cli/demo_corpus"
VOICE = "en/en_US/ljspeech/medium/en_US-ljspeech-medium.onnx"

model, config = (hf_hub_download("rhasspy/piper-voices", VOICE + end) for end in ("", ".json"))
voice = PiperVoice.load(model, config)
for line in (CORPUS / "metadata.csv").read_text(encoding="utf-8").splitlines():
    name, _, spoken = line.split("|")
    with wave.open(str(CORPUS / "wavs" / f"{name}.wav"), "wb") as file:
        voice.synthesize_wav(spoken, file)
