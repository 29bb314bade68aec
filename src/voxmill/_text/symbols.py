"""Symbol sets. A symbol's position is its id."""

from string import ascii_lowercase, ascii_uppercase
from typing import Literal

SymbolSetName = Literal[
    "english_basic",
    "english_basic_lowercase",
    "english_expanded",
    "tensorflow_tts",
    "nemo_phonemes",
    "nemo_characters",
    "graphemes",
    "bi_graphemes",
    "pieces",
    "imported",
    "learnt",
]
BLANK = "<blank>"

_VOWELS = "AA AE AH AO AW AY EH ER EY IH IY OW OY UH UW".split()
_CONSONANTS = "B CH D DH F G HH JH K L M N NG P R S SH T TH V W Y Z ZH".split()
PHONES = frozenset(_CONSONANTS + [v + stress for v in _VOWELS for stress in ("", "0", "1", "2")])

_LETTERS = ascii_uppercase + ascii_lowercase
_MARKED_PHONES = [f"@{phone}" for phone in sorted(PHONES)]
_STRESSED_PHONES = _CONSONANTS + [vowel + stress for vowel in _VOWELS for stress in "012"]
_NEMO_CHARACTERS = [*ascii_lowercase, *"',.!?-:;/\"()[]{}", "<pad>", "<oov>"]

_GRAPHEMES = (BLANK, "'", " ", *ascii_lowercase)

# Each front end's sets, its usual one first. Bi-graphemes gain their pairs from a corpus, and
# pieces are a model's.
# "imported" stands for the pieces of an archive that came without its model.
SYMBOL_SETS: dict[str, dict[SymbolSetName, tuple[str, ...]]] = {
    "fastpitch": {
        "english_basic": (*"_-!'(),.:;? ", *_LETTERS, *_MARKED_PHONES),
        "english_basic_lowercase": (*"_-!'\"(),.:;? ", *ascii_lowercase, *_MARKED_PHONES),
        "english_expanded": (
            *"!'\",.:;? #%&*+-/[]()_@©°½—₩€$áçéêëñöøćž",
            *_LETTERS,
            *_MARKED_PHONES,
        ),
    },
    "tensorflow_tts": {
        "tensorflow_tts": ("pad", *"-!'(),.:;? ", *_LETTERS, *_MARKED_PHONES, "eos"),
    },
    "nemo": {
        "nemo_phonemes": (" ", *_STRESSED_PHONES, *_NEMO_CHARACTERS),
        "nemo_characters": (" ", *_NEMO_CHARACTERS),
    },
    "deepspeech": {"graphemes": _GRAPHEMES, "bi_graphemes": _GRAPHEMES},
    "sentencepiece": {"pieces": (), "imported": ()},
    "tokenizer": {"pieces": ()},
    "characters": {"learnt": ()},
    "espeak": {"learnt": ()},
    "textgrid": {"learnt": ()},
}
