"""A small tokeniser with Whisper's special tokens, in the order that OpenAI's code gives them."""

import json

import pytest

from support import WORDS

LANGUAGES = ["en", "zh", "de", "he", "no", "tl", "yo", "jw"]
BYTE_LEVEL = {"type": "ByteLevel", "add_prefix_space": False, "trim_offsets": True}


def bpe(pieces, merges, steps=None, special=(), plain=(), unknown=None):
    """Return a tokenizer.json, written out since tokenizers 0.x and 1.0 build one differently."""
    flags = dict.fromkeys(["single_word", "lstrip", "rstrip", "normalized"], False)
    added = [
        {"id": number, "content": token, "special": token in special, **flags}
        for number, token in enumerate([*special, *plain], len(pieces))
    ]
    vocabulary = {piece: number for number, piece in enumerate(pieces)}
    model = {"type": "BPE", "vocab": vocabulary, "merges": merges, "unk_token": unknown}
    parts = {"added_tokens": added, "pre_tokenizer": steps, "decoder": steps, "model": model}
    return json.dumps({"version": "1.0", **parts})


def write_whisper(path, *, large_v3=False, english_only=False, lists_timestamps=True):
    """Write a tokenizer.json of bytes and a few merges, and return the library's own tokeniser."""
    tokenizers = pytest.importorskip("tokenizers")
    points = [*range(33, 127), *range(161, 173), *range(174, 324)]  # GPT-2's, one for each byte
    alphabet = list(map(chr, points))
    merges = sorted({(f"Ġ{word[:n]}", word[n]) for word in WORDS for n in range(len(word))})
    pieces = [*alphabet, *("".join(pair) for pair in merges)]
    if english_only:  # which has as many as GPT-2
        pieces += [f"unused{n}" for n in range(len(pieces), 50256)]
    names = ["endoftext", "startoftranscript", *LANGUAGES, *["yue"] * large_v3]
    names += ["translate", "transcribe", "startoflm", "startofprev"]
    names += ["nospeech" if large_v3 else "nocaptions", "notimestamps"]
    special = [f"<|{name}|>" for name in names]
    timestamps = [f"<|{step * 0.02:.2f}|>" for step in range(1501)]
    whole = bpe(pieces, merges, BYTE_LEVEL, special, timestamps)
    path.write_text(whole if lists_timestamps else bpe(pieces, merges, BYTE_LEVEL, special))
    tokeniser = tokenizers.Tokenizer.from_str(whole)
    return tokeniser.compile() if hasattr(tokeniser, "compile") else tokeniser
