"""Symbol sets. A symbol's position is its id."""

from string import ascii_lowercase, ascii_uppercase
from typing import Literal

SymbolSetName = Literal[
    "english_basic",
    "english_basic_lowercase",
    "english_expanded",
    "english_mandarin_basic",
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

_ENGLISH_BASIC = (*"_-!'(),.:;? ", *_LETTERS, *_MARKED_PHONES)

MANDARIN_MARK = "#"
CHINESE_PUNCTUATION = "，。？！；：、‘’“”（）【】「」《》"
PINYIN_FINALS = "A AI AN ANG AO E EI EN ENG ER I IE IN ING IU O ONG OU U UI UN V VE VN".split()
_PINYIN_INITIALS = "B P M F D T N L G K H J Q X ZH CH SH R Z C S Y W".split()
_MANDARIN = ("^", *sorted(_PINYIN_INITIALS + PINYIN_FINALS), *"12345", *CHINESE_PUNCTUATION)

_GRAPHEMES = (BLANK, "'", " ", *ascii_lowercase)

# Each front end's sets, its usual one first. Bi-graphemes gain their pairs from a corpus, and
# pieces are a model's.
# "imported" stands for the pieces of an archive that came without its model.
SYMBOL_SETS: dict[str, dict[SymbolSetName, tuple[str, ...]]] = {
    "fastpitch": {
        "english_basic": _ENGLISH_BASIC,
        "english_basic_lowercase": (*"_-!'\"(),.:;? ", *ascii_lowercase, *_MARKED_PHONES),
        "english_expanded": (
            *"!'\",.:;? #%&*+-/[]()_@©°½—₩€$áçéêëñöøćž",
            *_LETTERS,
            *_MARKED_PHONES,
        ),
        "english_mandarin_basic": (*_ENGLISH_BASIC, *(MANDARIN_MARK + s for s in _MANDARIN)),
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
