"""Fingerprints and row keys, as literals.

A store finds its values by these. If one changes, every store that has it is computed again, and
no other test notices. Change a literal only when the values are meant to change, and say so in
CHANGELOG.md. Each is also that of release 0.1.0, unless a comment says otherwise.
"""

import ctypes
import ctypes.util
import json
import os
import struct
from importlib import metadata
from pathlib import Path

import numpy as np
import pyarrow as pa
import pytest
import soundfile

import voxmill
from support import ROOT, voice, write_list, write_manifest

PIECES = ROOT / "tests/store/format1_samples/corpus/pieces.model"
BUILT_IN = sorted(path.stem for path in Path(voxmill.__file__).parent.rglob("builtin/*.toml"))
TEXT = "the mill turns"
GRID = (
    '"ooTextFile"\n"TextGrid"\n0\n1\n<exists>\n2\n'
    '"IntervalTier"\n"phones"\n0\n1\n2\n0\n0.5\n"M"\n0.5\n1\n"IH1"\n'
    '"IntervalTier"\n"words"\n0\n1\n1\n0\n1\n"mill"\n'
)
LETTERS = {symbol: n for n, symbol in enumerate(["<pad>", "<unk>", "|", *"ehilmnrstu"])}
WORDS = {"type": "WordLevel", "vocab": {"<unk>": 0, "the": 1, "mill": 2}, "unk_token": "<unk>"}
WORDS["vocab"] |= {"<|startoftranscript|>": 3, "<|de|>": 4, "<|translate|>": 5}
FILES = {
    "dictionary": "MILL  M IH1 L\nTHE  DH AH0\n",
    "heteronyms": "the\n",
    "table.json": '{"\\u00e9": "e"}',
    "labels.csv": "".join(f"{symbol},{n}\n" for n, symbol in enumerate(" ehilmnrstu", 1)),
    "vocab.json": json.dumps(LETTERS),
    "tokenizer.json": json.dumps({"model": WORDS, "pre_tokenizer": {"type": "Whitespace"}}),
    "grids/a.TextGrid": GRID,
}


def manifest_of(corpus, base, changes):
    voxmill.prepare(corpus, "store", voxmill.recipe(base, changes), progress=False)
    return json.loads(Path("store/manifest.json").read_text("utf-8"))


def fingerprints(base, changes):
    features = manifest_of("corpus", base, changes)["features"]
    return {name: entry["fingerprint"] for name, entry in features.items()}


def row_keys(entry, base, changes):
    """Return each feature's key for a manifest's only row."""
    listing = write_manifest(Path("keys/list.json"), [entry])
    keys = {}
    for name, feature in manifest_of(listing, base, changes)["features"].items():
        (shard,) = Path("store/features", feature["fingerprint"]).glob("*.arrow")
        (key,) = pa.ipc.open_file(shard.read_bytes()).read_all()["key"].to_pylist()
        keys[name] = f"{key:016x}"
    return keys


def write_inputs():
    """Write into the working directory. What is hashed has the same bytes on any machine."""
    for folder in ("corpus/wavs", "grids", "keys", "arrays"):
        Path(folder).mkdir(parents=True)
    for name, text in FILES.items():
        Path(name).write_bytes(text.encode())
    soundfile.write("corpus/wavs/a.wav", voice(0, 22050), 22050, "PCM_16")
    write_list(Path("corpus"), [f"a|{TEXT}|{TEXT}"])
    np.save("arrays/a-durations.npy", np.array([73] + [1] * 14))
    np.save("arrays/a-alignment.npy", np.ones((15, 87), np.float32))
    data = (np.arange(16000)[:, None] * [300, 410] % 16000 - 8000).astype("<i2").tobytes()
    header = struct.pack("<4sI8sI", b"RIFF", 36 + len(data), b"WAVEfmt ", 16)
    header += struct.pack("<HHIIHH4sI", 1, 2, 16000, 64000, 4, 16, b"data", len(data))
    Path("keys/a.wav").write_bytes(header + data)


@pytest.fixture(autouse=True)
def inputs(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write_inputs()


def espeak_version():
    path = os.environ.get("VOXMILL_ESPEAK_LIBRARY") or ctypes.util.find_library("espeak-ng")
    if not path:
        return None
    info = ctypes.CDLL(path).espeak_Info
    info.restype = ctypes.c_char_p
    return info(None).decode().split()[0]


def require(name, monkeypatch):
    """Skip a case that needs what is missing. Some libraries' versions are in a fingerprint."""
    if name.startswith(("espeak", "styletts2", "vits")) and espeak_version() != "1.51":
        pytest.skip("the fingerprint includes eSpeak NG's version, and is pinned for 1.51")
    if name.startswith("sentencepiece") or name in ("lm", "mixer-tts-x", "lm_tokens"):
        pytest.importorskip("sentencepiece")
    if name.startswith("tokenizer"):
        pytest.importorskip("tokenizers")
    if name == "fastpitch mandarin":
        monkeypatch.setattr(pytest.importorskip("pypinyin"), "__version__", "0.47.1")
    if name == "nemo normaliser":  # which is not run, since the corpus has normalised text
        real = metadata.version
        fixed = {"nemo_text_processing": "1.2.0"}
        monkeypatch.setattr(
            metadata, "version", lambda package: fixed.get(package) or real(package)
        )


@voxmill.feature(shape=(2,), version="1")
def levels(samples):
    return [samples.min(), samples.max()]


@voxmill.feature(shape=("mel",), version="2")
def loudest(mel):
    return mel.max(axis=1)


@voxmill.feature(shape=(None,), dtype="int32", rate=8000, batch_size=2, version="3")
def sizes(samples, text):
    return [[len(clip), len(words)] for clip, words in zip(samples, text, strict=True)]


def text(front_end, **settings):
    """Return a recipe that has only tokens."""
    changes = {f"text.{key}": value for key, value in settings.items()}
    only_tokens = {"features.audio": None, "features.tokens.pad_value": 0}
    return "audio", only_tokens | {"text.front_end": front_end} | changes


def enabled(*names):
    return {f"features.{name}.enabled": True for name in names}


# Without these, one would fetch a model and the other train one, whose bytes vary by release.
MODELS = {"mixer-tts-x": {"features.lm_tokens.model": PIECES}, "lm": {"text.model": PIECES}}
DICTIONARY = {"dictionary": "dictionary", "heteronyms": "heteronyms"}
DICTIONARY |= {"pronunciation": "first", "plural": "by_sound"}
ALIGNED = {"text.alignments": "grids"} | enabled("token_pitch", "token_energy")
VARIANTS = {
    "fastpitch": text("fastpitch"),
    "fastpitch dictionary": text("fastpitch", **DICTIONARY),
    "fastpitch unused dictionary": text("fastpitch", **DICTIONARY, phoneme_probability=0.0),
    "fastpitch settings": text(
        "fastpitch",
        symbols="english_expanded",
        cleaner=["basic_cleaners", "transliteration_cleaners"],
        transliteration="table.json",
        prepend_space=True,
        append_space=True,
    ),
    "fastpitch lower case": text("fastpitch", symbols="english_basic_lowercase"),
    "fastpitch vocabulary": text("fastpitch", vocabulary=list("_ ehilmnrstu")),
    "fastpitch mandarin": text("fastpitch", symbols="english_mandarin_basic"),
    "tensorflow_tts": text("tensorflow_tts", cleaner="english_cleaners"),
    "tensorflow_tts settings": text(
        "tensorflow_tts",
        cleaner="basic_cleaners",
        transliteration="table.json",
        whitespace="original",
    ),
    "nemo": text("nemo"),
    "nemo dictionary": text("nemo", **DICTIONARY),
    "nemo drawn": text("nemo", **DICTIONARY, phoneme_probability=0.5),
    "nemo settings": text(
        "nemo", symbols="nemo_characters", whitespace="original", prepend_space=True
    ),
    "nemo normaliser": text("nemo", normaliser="nemo"),
    "deepspeech": text("deepspeech"),
    "deepspeech pairs": text("deepspeech", symbols="bi_graphemes", unknown="letters"),
    "deepspeech settings": text(
        "deepspeech", label_map="labels.csv", lower_case=True, unknown="drop"
    ),
    "sentencepiece": text("sentencepiece", model=PIECES),
    "sentencepiece settings": text(
        "sentencepiece", model=PIECES, vocabulary_size=40, lower_case=True, language="de"
    ),
    "sentencepiece english": text("sentencepiece", model=PIECES, language="en", spell_out=True),
    "tokenizer": text("tokenizer", model="tokenizer.json"),
    "tokenizer letters": text("tokenizer", model="vocab.json"),
    "tokenizer settings": text(
        "tokenizer",
        model="tokenizer.json",
        special_tokens=False,
        language="de",
        lower_case=True,
    ),
    "tokenizer english": text("tokenizer", model="vocab.json", language="en", spell_out=True),
    "characters": text("characters", language="und"),
    "characters english": text("characters", language="en-gb"),
    "characters settings": text("characters", language="en", spell_out=False, lower_case=True),
    "characters vocabulary": text("characters", language="de", vocabulary=[*LETTERS, " "]),
    "espeak": text("espeak", language="de"),
    "espeak english": text("espeak", language="en-us"),
    "espeak settings": text("espeak", language="en-us", spell_out=False, mend_ipa=False),
    "textgrid": ("tts", ALIGNED),
    "textgrid words": ("tts", ALIGNED | {"text.tier": "words"}),
    "aligner's arrays": (
        "tacotron2",
        enabled("durations", "masks", "audio")
        | {"features.durations.folder": "arrays", "features.masks.folder": "arrays"},
    ),
    "lm_tokens": ("mixer-tts-x", MODELS["mixer-tts-x"] | {"text.append_space": False}),
    "optional in nemo": ("nemo-fastpitch", enabled("mel", "voiced_mask", "p_voiced", "energy")),
    "optional in tts": ("tts", enabled("voiced") | {"text.language": "und"}),
    "float16": ("fastpitch", {f"features.{n}.stored_as": "float16" for n in ("mel", "pitch")}),
    "flac": ("hifigan", {"features.audio.stored_as": "flac"}),
    "on the fly": ("kaldi-fbank", {"features.mel.stored": False}),
    "audio settings": (
        "hifigan",
        {"audio.rate": 16000, "audio.gain": 0.5, "audio.loudness": -23, "audio.trim": True}
        | {"audio.trim_db": 40, "audio.pad_to_multiple": 256, "features.mel.pad_mode": "zeros"},
    ),
    "functions": (
        "kaldi-fbank",
        {"features.levels": levels, "features.loudest": loudest, "features.sizes": sizes},
    ),
}
ROW = {"audio_filepath": "a.wav", "text": TEXT}
ROWS = {
    "whole file and text": (ROW, "asr", {}),
    "span": (ROW | {"offset": 0.25, "duration": 0.5}, "kaldi-fbank", {}),
    "channel": (ROW | {"channel": "B"}, "kaldi-fbank", {}),
    "span of a channel": (ROW | {"offset": 0.25, "duration": 0.5, "channel": "A"}, "asr", {}),
    "audio with text": (ROW, "kaldi-fbank", {"features.sizes": sizes}),
    "alignments": (ROW, "tts", ALIGNED),
}

RECIPE_FINGERPRINTS = {
    # In 0.1.0 tokens had 8f444c9c5c21e984. The rules for English have changed.
    "asr": {"mel": "2cd28a499fdfc991", "tokens": "fb2187440c2cdc54"},
    # In 0.1.0 tokens had 8f444c9c5c21e984. The rules for English have changed.
    "audio": {"audio": "d3e6e3a0f58700b0", "tokens": "fb2187440c2cdc54"},
    "deepspeech": {"tokens": "dfa4ad0c06053eca", "spectrogram": "d5d70adcf783f679"},
    "fastpitch": {
        "tokens": "b2671afbd28df5ec",
        "mel": "7f7dcd965b284336",
        "pitch": "60aef093c94c7478",
        "energy": "b45c328cf4fe5283",
    },
    "fastspeech2": {
        "tokens": "aaf8af064f8f1608",
        "mel": "b78def9cc7d5b7d4",
        "pitch": "8ad8ef199b787488",
        "energy": "40baa40fd397b4bd",
    },
    "hifigan": {"mel": "40b6cb2a0b015756", "audio": "eb5227550f4a8784"},
    "kaldi-fbank": {"mel": "2cd28a499fdfc991"},
    "lhotse-fbank": {"mel": "fb8cf6d175ca779d"},  # not in 0.1.0
    "lm": {"tokens": "3864c74eeb555ae0"},
    "mfcc": {"mfcc": "0be8060c39963049"},  # not in 0.1.0
    "parakeet": {"mel": "4c85064b13f86298"},  # not in 0.1.0
    "w2v-bert": {"mel": "2cd28a499fdfc991"},  # not in 0.1.0
    "mixer-tts": {
        "audio": "eb5227550f4a8784",
        "tokens": "813f854a741b5d12",
        "pitch": "d45cd078ad683a15",
    },
    "mixer-tts-x": {
        "audio": "eb5227550f4a8784",
        "tokens": "c8dece918e03bd30",
        "pitch": "d45cd078ad683a15",
        "lm_tokens": "127e453de5795545",
    },
    "nemo-fastpitch": {
        "audio": "eb5227550f4a8784",
        "tokens": "813f854a741b5d12",
        "pitch": "d45cd078ad683a15",
    },
    "tacotron2": {"tokens": "aaf8af064f8f1608", "mel": "b78def9cc7d5b7d4"},
    # In 0.1.0 tokens had 8f444c9c5c21e984. The rules for English have changed.
    "tts": {
        "tokens": "fb2187440c2cdc54",
        "mel": "40b6cb2a0b015756",
        "pitch": "2ca9a0f00d432aa7",
        "energy": "74e5a75410a4668a",
    },
    "vocos": {"mel": "d1cc4a4b8543bdf5", "audio": "051f1e5fb8e04892"},
    "whisper": {"mel": "4b61f0cb2dabe420"},
    "f5-tts": {"tokens": "7bc047f641af3317", "mel": "191755b4f67cc546"},
    "styletts2": {
        "tokens": "7cc4d1e706b427cd",
        "mel": "ca3f670e0d183ea2",
        "audio": "813149a1311f90c9",
    },
    "vits": {
        "tokens": "fc9c781eaefbeb4f",
        "spectrogram": "0f9811dca3994e1c",
        "audio": "eb5227550f4a8784",
    },
}
VARIANT_FINGERPRINTS = {
    "fastpitch": {"tokens": "b2671afbd28df5ec"},
    "fastpitch dictionary": {"tokens": "2d0bb5db38833df9"},
    "fastpitch unused dictionary": {"tokens": "8613adcf1246ef28"},
    "fastpitch settings": {"tokens": "2d1d4e82ea6f9102"},
    "fastpitch lower case": {"tokens": "79b3c72fc8cd91b0"},
    "fastpitch vocabulary": {"tokens": "f5f4ca88474a5e29"},
    # 0.1.0 lacked this setting.
    "fastpitch mandarin": {"tokens": "55ddf4bd6ac59fa3"},
    "tensorflow_tts": {"tokens": "aaf8af064f8f1608"},
    "tensorflow_tts settings": {"tokens": "01cbf5d164356a9b"},
    "nemo": {"tokens": "429ac9b921baa233"},
    "nemo dictionary": {"tokens": "a595d3711b8320fc"},
    "nemo drawn": {"tokens": "cc96a31e1071d374"},
    "nemo settings": {"tokens": "5892042b853affde"},
    "nemo normaliser": {"tokens": "cc228dd804da40b9"},
    "deepspeech": {"tokens": "dfa4ad0c06053eca"},
    "deepspeech pairs": {"tokens": "fc904d50a0019cf2"},
    "deepspeech settings": {"tokens": "c1704d5807baa934"},
    "sentencepiece": {"tokens": "3864c74eeb555ae0"},
    "sentencepiece settings": {"tokens": "fb858d34459c0e10"},
    # In 0.1.0 tokens had 31186113562d3f02. The rules for English have changed.
    "sentencepiece english": {"tokens": "705c6019ec5c77d6"},
    "tokenizer": {"tokens": "8a873a2c4573a3d8"},
    # In 0.1.0 tokens had 4da28028fc2f9f94. Punctuation that the letters lack is dropped since.
    "tokenizer letters": {"tokens": "1908863c5228d0d8"},
    "tokenizer settings": {"tokens": "8bb2b5d787dbcb03"},
    # In 0.1.0 tokens had 81e64eeb5dd54c30. The rules for English have changed.
    "tokenizer english": {"tokens": "8e2ee7b1e6356e04"},
    "characters": {"tokens": "1b381433f3c43172"},
    # In 0.1.0 tokens had feee743e57cd5a34. The rules for English have changed.
    "characters english": {"tokens": "182fe78ff4f71ed9"},
    "characters settings": {"tokens": "168aee2bae04bc39"},
    "characters vocabulary": {"tokens": "1e59264f2a566b14"},
    # In 0.1.0 tokens had 703e4ecd1e7f6b0e. eSpeak's IPA has been fixed since.
    "espeak": {"tokens": "141396fb511aa637"},
    # In 0.1.0 tokens had 568ea32811e04de7. eSpeak's IPA has been fixed since.
    "espeak english": {"tokens": "3d7d0520fa2645a9"},
    # 0.1.0 lacked this setting.
    "espeak settings": {"tokens": "3f7cbda13fdd6027"},
    "textgrid": {
        "tokens": "869197f066332258",
        "mel": "40b6cb2a0b015756",
        "pitch": "2ca9a0f00d432aa7",
        "energy": "74e5a75410a4668a",
        "token_pitch": "ee6301bb578463aa",
        "token_energy": "022b787362178eb9",
        "durations": "014112360aefc97b",
    },
    "textgrid words": {
        "tokens": "ea829cbb32920d9a",
        "mel": "40b6cb2a0b015756",
        "pitch": "2ca9a0f00d432aa7",
        "energy": "74e5a75410a4668a",
        "token_pitch": "b844039776c28ae4",
        "token_energy": "1c5a7f0cb74f1070",
        "durations": "f4b4fa38198bfeb1",
    },
    "aligner's arrays": {
        "tokens": "aaf8af064f8f1608",
        "mel": "b78def9cc7d5b7d4",
        "durations": "825e3c3c2a52a32a",
        "masks": "6eaa84f7fedfe187",
        "audio": "ec268ae81a59cb20",
    },
    # In 0.1.0 lm_tokens had 127e453de5795545. It had both spaces.
    "lm_tokens": {
        "audio": "eb5227550f4a8784",
        "tokens": "5892042b853affde",
        "pitch": "d45cd078ad683a15",
        "lm_tokens": "b26dc8366b404e90",
    },
    "optional in nemo": {
        "audio": "eb5227550f4a8784",
        "tokens": "813f854a741b5d12",
        "mel": "74d7ed411423750b",
        "pitch": "d45cd078ad683a15",
        "voiced_mask": "ef3c6514b730ade2",
        "p_voiced": "10feee00af468661",
        "energy": "e85241ba0ada7a36",
    },
    "optional in tts": {
        "tokens": "1b381433f3c43172",
        "mel": "40b6cb2a0b015756",
        "pitch": "2ca9a0f00d432aa7",
        "energy": "74e5a75410a4668a",
        "voiced": "f8e51a6e29a27fad",
    },
    "float16": {
        "tokens": "b2671afbd28df5ec",
        "mel": "aaf5dd50a2445e12",
        "pitch": "42450e6a3bd4a3fe",
        "energy": "8ba13595af411248",
    },
    "flac": {"mel": "40b6cb2a0b015756", "audio": "e467b1b27f80fb6a"},
    "on the fly": {"audio": "d3e6e3a0f58700b0"},
    "audio settings": {"mel": "86b39a76b29e6e61", "audio": "6a6d632ff502b27d"},
    "functions": {
        "mel": "2cd28a499fdfc991",
        "levels": "8797ac72fa7112b5",
        "loudest": "4bbbc18036a24167",
        "sizes": "358762fa8fad5cee",
    },
}
ROW_KEYS = {
    "whole file and text": {"mel": "4f045cfc565abb85", "tokens": "0c9566b61c5817b9"},
    "span": {"mel": "79eab35d0b6c6fea"},
    # In 0.1.0 mel had 4f045cfc565abb85. It ignored channels.
    "channel": {"mel": "19e654c0ef7aa375"},
    # In 0.1.0 mel had 79eab35d0b6c6fea. It ignored channels.
    "span of a channel": {"mel": "c39ac511503edcd2", "tokens": "0c9566b61c5817b9"},
    "audio with text": {"mel": "4f045cfc565abb85", "sizes": "43913a4a4a02ac3c"},
    "alignments": {
        "tokens": "2066913ac787d3de",
        "mel": "4f045cfc565abb85",
        "pitch": "4f045cfc565abb85",
        "energy": "4f045cfc565abb85",
        "token_pitch": "63f7ab708d857fe2",
        "token_energy": "63f7ab708d857fe2",
        "durations": "6f62cdc691dd685b",
    },
}


def test_every_built_in_recipe_is_pinned():
    assert sorted(RECIPE_FINGERPRINTS) == BUILT_IN


@pytest.mark.parametrize("name", RECIPE_FINGERPRINTS)
def test_a_built_in_recipe_keeps_its_fingerprints(name, monkeypatch):
    require(name, monkeypatch)
    assert fingerprints(name, MODELS.get(name, {})) == RECIPE_FINGERPRINTS[name]


@pytest.mark.parametrize("name", VARIANTS)
def test_other_settings_keep_their_fingerprints(name, monkeypatch):
    require(name, monkeypatch)
    assert fingerprints(*VARIANTS[name]) == VARIANT_FINGERPRINTS[name]


@pytest.mark.parametrize("name", ROWS)
def test_a_row_keeps_its_keys(name):
    assert row_keys(*ROWS[name]) == ROW_KEYS[name]
