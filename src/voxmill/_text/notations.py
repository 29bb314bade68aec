"""How voices' trainers write a text before they look up its symbols.

Each function takes a tidy text. Those for phonemes also take `say`, which gives a phrase's IPA.
"""

import re
import string
from collections.abc import Callable
from typing import Literal

from voxmill._base.strings import normal_form
from voxmill._text import cleaners

Notation = Literal["vits", "piper", "styletts2", "f5-tts"]
Say = Callable[[str], str]

NOTATIONS_VERSION = 1  # raised whenever a text comes to be written otherwise
SENTENCE_BREAK = "\n"  # no token: each sentence gets its own marks

# The table of VITS's and StyleTTS 2's checkpoints. It has "'" twice, and they use the second.
VITS_SYMBOLS = (
    *'_;:,.!?¡¿—…"«»“” ',
    *string.ascii_uppercase,
    *string.ascii_lowercase,
    *"ɑɐɒæɓʙβɔɕçɗɖðʤəɘɚɛɜɝɞɟʄɡɠɢʛɦɧħɥʜɨɪʝɭɬɫɮʟɱɯɰŋɳɲɴøɵɸθœɶʘɹɺɾɻʀʁ",
    *"ɽʂʃʈʧʉʊʋⱱʌɣɤʍχʎʏʑʐʒʔʡʕʢǀǁǂǃˈˌːˑʼʴʰʱʲʷˠˤ˞↓↑→↗↘'\u0329'ᵻ",
)

# The marks at which the package phonemizer cuts a text, unless they are inside a number.
_PHONEMIZER_MARKS = re.compile(r'( ?(?:(?:[;:!?¡¿—…"«»“”]|(?<!\d)[.,]|[.,](?!\d)) ?)+)')
_TITLES = cleaners.title_patterns(t for t in cleaners.TITLES if t not in ("ms", "sen", "etc"))
_PLAIN_MARKS = str.maketrans(
    {"“": '"', "”": '"', "‘": "'", "’": "'", "…": "...", "—": "--", "–": "-"}
)
_ACCENTS = re.compile("[\u0300-\u036f]")
_MARK = re.compile(r"\.{2,}|[;:,!?«»“”]")
_FULL_STOP = re.compile(r"(?<!\S)([^\s.]+)\.(?!\S)")  # and not the last dot of "p.m."
_HYPHEN = re.compile(r"(?<=\w)-(?=\w)")

# Where eSpeak ends a clause: at a mark before a space or a bracket, or at a mark of a script that
# needs no space.
_CLAUSE_END = re.compile(
    r"\.{3,}|[…。！？，、：；।॥]|(?:[?!]{1,9}|\.,?|[,:;—–؟،؛])(?![^\s\"'()\[\]{}“”‘’«»?])"
)
_KEPT_MARKS = {mark: mark for mark in ".?!"} | {mark: f"{mark} " for mark in ",:;"}
_KEPT_MARKS |= {"—": "; ", "–": "; ", "؟": "?", "،": ", ", "؛": "; "}
_SENTENCE_ENDS = ".?!؟。！？।॥"

_F5_MARKS = str.maketrans(";“”‘’", ",\"\"''")
_JIEBA_WORD = re.compile(r"[a-zA-Z0-9]+(?:[._-][a-zA-Z0-9]+)*%?|[+#&._%-]+")


def for_vits(text: str, say: Say, is_english: bool) -> str:
    """English is first put in lower case, without accents and with its titles in full."""
    if is_english:
        text = _ACCENTS.sub("", normal_form("NFD", text)).translate(_PLAIN_MARKS)
        text = cleaners.expand_titles(text.lower(), _TITLES)
    return _between_marks(text, say)


def for_styletts2(text: str, say: Say) -> str:
    """Each mark is a word of its own, and straight quotes are left out."""
    spoken = _between_marks(_HYPHEN.sub(" ", text.replace('"', "")), say)
    return " ".join(_FULL_STOP.sub(r"\1 .", _MARK.sub(r" \g<0> ", spoken)).split())


def _between_marks(text: str, say: Say) -> str:
    parts = _PHONEMIZER_MARKS.split(text)
    parts[::2] = map(say, parts[::2])
    return " ".join("".join(parts).split())


def for_piper(text: str, say: Say) -> str:
    """Only the mark that ends a clause is kept, and accents are symbols of their own."""
    written: list[str] = []
    start = 0
    for end in _CLAUSE_END.finditer(text):
        mark = "…" if end[0].startswith("..") else end[0][0]
        if mark == "." and text[end.end() : end.end() + 2].lstrip()[:1].islower():
            continue  # an abbreviation's
        if spoken := say(text[start : end.end()]):
            written += spoken, _KEPT_MARKS.get(mark, "")
            if mark in _SENTENCE_ENDS:
                written.append(SENTENCE_BREAK)
        start = end.end()
    written.append(say(text[start:]))
    return normal_form("NFD", "".join(written).rstrip(SENTENCE_BREAK))


def for_f5_tts(text: str) -> str:
    """Some marks are replaced, and a space is put before each word that follows another mark."""
    plain = text.translate(_F5_MARKS)

    def spaced(word: re.Match[str]) -> str:
        is_joined = word.start() and plain[word.start() - 1] not in " :'\""
        return f" {word[0]}" if is_joined and len(word[0]) > 1 else word[0]

    return _JIEBA_WORD.sub(spaced, plain)
