"""The text front ends, which turn a transcript into token ids.

Each is a module with its settings, a subclass of `TextSettings`, and the `Encoder` that they
build. A new one is added to `FRONT_ENDS`.
"""

from voxmill._text.base import TextSettings
from voxmill._text.characters import CharacterSettings
from voxmill._text.deepspeech import DeepSpeechSettings
from voxmill._text.espeak import EspeakSettings
from voxmill._text.fastpitch import FastPitchSettings
from voxmill._text.nemo import NemoSettings
from voxmill._text.sentencepiece import SentencePieceSettings
from voxmill._text.tensorflow_tts import TensorFlowTTSSettings
from voxmill._text.textgrid import TextGridSettings
from voxmill._text.tokenizer import TokenizerSettings

# The first is the default. If a recipe names none, it gets the last that `is_implied_by` its keys.
FRONT_ENDS: list[type[TextSettings]] = [
    FastPitchSettings,
    TensorFlowTTSSettings,
    NemoSettings,
    DeepSpeechSettings,
    SentencePieceSettings,
    TokenizerSettings,
    CharacterSettings,
    EspeakSettings,
    TextGridSettings,
]
