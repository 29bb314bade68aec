"""A small tokeniser with Whisper's special tokens, in the order that OpenAI's code gives them."""

import pytest

from support import WORDS

LANGUAGES = ["en", "zh", "de", "he", "no", "tl", "yo", "jw"]


def write_whisper(path, *, large_v3=False, english_only=False, lists_timestamps=True):
    """Write a tokenizer.json of bytes and a few merges, and return the library's own tokeniser."""
    tokenizers = pytest.importorskip("tokenizers")
    alphabet = sorted(tokenizers.pre_tokenizers.ByteLevel.alphabet())
    merges = sorted({(f"Ġ{word[:n]}", word[n]) for word in WORDS for n in range(len(word))})
    pieces = [*alphabet, *("".join(pair) for pair in merges)]
    if english_only:  # which has as many as GPT-2
        pieces += [f"unused{n}" for n in range(len(pieces), 50256)]
    names = ["endoftext", "startoftranscript", *LANGUAGES, *["yue"] * large_v3]
    names += ["translate", "transcribe", "startoflm", "startofprev"]
    names += ["nospeech" if large_v3 else "nocaptions", "notimestamps"]
    vocabulary = {piece: number for number, piece in enumerate(pieces)}
    tokeniser = tokenizers.Tokenizer(tokenizers.models.BPE(vocabulary, merges))
    tokeniser.pre_tokenizer = tokenizers.pre_tokenizers.ByteLevel(add_prefix_space=False)
    tokeniser.decoder = tokenizers.decoders.ByteLevel()
    tokeniser.add_special_tokens([f"<|{name}|>" for name in names])
    if not lists_timestamps:
        tokeniser.save(str(path))
    tokeniser.add_tokens([f"<|{step * 0.02:.2f}|>" for step in range(1501)])
    if lists_timestamps:
        tokeniser.save(str(path))
    return tokeniser
