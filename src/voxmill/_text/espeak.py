"""The front end `espeak`: IPA phonemes from the eSpeak NG library, called in this process."""

import ctypes
import ctypes.util
import locale
import os
import re
import threading
import unicodedata
from collections.abc import Collection, Sequence
from ctypes import c_char_p, c_void_p
from functools import cache, lru_cache, partial
from itertools import takewhile
from typing import Any, Self

from msgspec.structs import replace

from voxmill._base.errors import UsageError, suggest
from voxmill._base.strings import tidy_text
from voxmill._text.base import CorpusText, History
from voxmill._text.characters import SpelledEncoder, SpelledSettings
from voxmill._text.language import is_english
from voxmill._text.language_codes import best_match
from voxmill._text.notations import SENTENCE_BREAK, for_piper, for_styletts2, for_vits
from voxmill._text.notices import Notice
from voxmill._text.wording import without_punctuation

_PHONEMES_VERSION = 2  # raised whenever a text comes to be read otherwise
LIBRARY_VARIABLE = "VOXMILL_ESPEAK_LIBRARY"
_USUAL_PLACES = (
    "libespeak-ng.so.1",
    "/opt/homebrew/lib/libespeak-ng.dylib",
    "/usr/local/lib/libespeak-ng.dylib",
    r"C:\Program Files\eSpeak NG\libespeak-ng.dll",
)
_UTF8 = 1
_SEPARATOR = "\t"  # between the phonemes of a word
_NAMES, _IPA = (ord(_SEPARATOR) << 8 | notation for notation in (0, 2))
_PROBE = "12"  # which shows whether a voice still reads as it did
_LOCK = threading.RLock()  # the library has one voice and one set of buffers

# Punctuation is kept from eSpeak, which drops it or takes it as markup. That within a word or a
# number is left for it to read, as is a minus sign.
_MARKS = r"""!"'(),\-.:;?¡«»¿‐-‧‹›"""
_ALWAYS = r"\[\]{}<>—―…、。〈-】！（），：；？।॥،؛؟۔።፣"
_NO_SPACE_AFTER = r"[!?](?=[A-Z])|(?<=[a-z]{2})\.(?=[A-Z][a-z])"
_PUNCTUATION = re.compile(
    rf"( ?(?:(?:[{_ALWAYS}]|(?<!\w)(?![-.]\d)[{_MARKS}]|[{_MARKS}](?!\w)|{_NO_SPACE_AFTER}) ?)+)"
)
_COMMANDS = re.compile(r"[\0-\x1f\x7f-\x9f]")  # a control character would start one of eSpeak's
_LANGUAGE_SWITCH = re.compile(r"\([\w-]+\)")

# Once "A4" is "A four", eSpeak cannot tell its letter from the article. A hyphen shows which it is.
_A_BEFORE_DIGIT = re.compile(r"(?<![^\s(\"“])[Aa](?=[0-9])")
# In English, eSpeak says the colon of "eleven:fifty", and takes the letter A for the article.
_INNER_COLON = re.compile(r"(?<=[A-Za-z]):(?=[A-Za-z])")
_LETTER_A = re.compile(
    r"(?<![\w'’.-])(?:(?i:a(?= (?:m|and|or|is|to)(?![\w-])))"
    r"|(?:(?<=[a-z] )|(?<=\b[B-Z] ))A(?= [a-z]))"
)

# eSpeak drops what does not fit its buffers for a number, a word and a clause.
_LONG_NUMBER = re.compile(r"\d{20}(?=\d)")
_LONG_WORD = re.compile(r"[^ \u3400-\u9fff]{38,}")  # each Chinese character is a word
_WORD_LETTERS, _WORD_BYTES, _CLAUSE_WORDS, _CLAUSE_PHONEMES = 100, 150, 190, 900
_WORD_MARKS = 16  # dots and apostrophes, many more of which crash it


class EspeakSettings(SpelledSettings, frozen=True, kw_only=True):
    """The IPA of the text in its `language`, with a token for each character."""

    front_end = "espeak"
    spelled_with = "phonemes"
    spells_natively = True
    _needs_language = True
    language_source = "eSpeak NG"
    language_advice = (
        "Choose one that `espeak-ng --voices` lists, or set text.front_end=characters."
    )
    _notations = ("vits", "piper", "styletts2")

    mend_ipa: bool | None = None

    @property
    def repairs_ipa(self) -> bool:
        """Whether what eSpeak's IPA loses is put back. A vocabulary holds for one way only."""
        return not self.vocabulary if self.mend_ipa is None else self.mend_ipa

    def spell(self, written: str) -> str:
        words = tidy_text(self.through_function(written))
        if self._spells_english:
            words = tidy_text(self.said(_A_BEFORE_DIGIT.sub("A-", words)))
        # Punctuation goes last, since eSpeak reads that in numbers, and phrases by the rest.
        marks = not self.drop_punctuation
        if not self.notation:
            return phonemise(self.in_case(words), self.language, self.repairs_ipa, marks=marks)
        sentences = self._in_notation(self.in_case(words)).split(SENTENCE_BREAK)
        return SENTENCE_BREAK.join(sentences if marks else map(without_punctuation, sentences))

    def _in_notation(self, text: str) -> str:
        voice = voice_for(self.own_name(self.language) or self.language)
        say = partial(_say, voice=voice, repair=self.repairs_ipa)
        if self.notation == "vits":
            return for_vits(text, say, is_english(self.language))
        return for_piper(text, say) if self.notation == "piper" else for_styletts2(text, say)

    def own_name(self, language: str | None) -> str | None:
        name = super().own_name(language)
        is_american = self.notation in ("vits", "styletts2")  # and eSpeak's "en" is British
        return "en-us" if name == "en" and is_american else name

    def fit(self, history: History, corpus: CorpusText | None) -> Self | None:
        text = super().fit(history, corpus)
        if text is None or self.vocabulary:
            return text
        return replace(text, mend_ipa=self.repairs_ipa)  # as the new vocabulary was learnt

    def encoder(self) -> "PhonemeEncoder":
        return PhonemeEncoder(self)

    def offered_languages(self) -> Collection[str]:
        with _LOCK:
            return _engine().voices.keys()

    def rule_versions(self) -> dict[str, Any]:
        return super().rule_versions() | {"espeak": version(), "phonemes": _PHONEMES_VERSION}

    def wording_notices(self, written: str) -> list[Notice]:
        lost = unspoken(tidy_text(self.through_function(written)), self.language)
        return super().wording_notices(written) + [Notice("dropped", each) for each in lost]

    def notes(self) -> list[str]:
        if self.mend_ipa is not None or not self.vocabulary:
            return []
        return [
            "The given vocabulary is taken to be for eSpeak's IPA as it is, which loses some "
            "phonemes and tones. If it was learnt with text.mend_ipa=true, set that."
        ]


class PhonemeEncoder(SpelledEncoder):
    """The encoder of eSpeak's IPA, in which a digit is a tone, and a dot may be a retroflex's."""

    def pieces(self, ids: Sequence[int]) -> list[str]:
        pieces, following = super().pieces(ids), " "
        for at in reversed(range(len(pieces))):
            piece = pieces[at]
            if piece.isdigit():
                pieces[at] = f"{{{piece}}}"
            elif piece == "." and following.isalnum():
                pieces[at] = ""
            following = piece or following
        return pieces


class _Voice(ctypes.Structure):
    """The start of `espeak_VOICE`."""

    _fields_ = (("name", c_char_p), ("languages", c_void_p), ("identifier", c_char_p))


class _Engine:
    """The loaded library, with its list of voices. Its callers hold `_LOCK`."""

    def __init__(self) -> None:
        self._library = library = _load()
        library.espeak_Info.restype = library.espeak_TextToPhonemes.restype = c_char_p
        library.espeak_ListVoices.restype = ctypes.POINTER(ctypes.POINTER(_Voice))
        library.espeak_ng_InitializePath(None)
        own_locale = locale.setlocale(locale.LC_CTYPE)
        failed = library.espeak_ng_Initialize(None)  # which opens no audio device
        locale.setlocale(locale.LC_CTYPE, own_locale)  # it sets the whole process's
        if failed:
            raise UsageError(
                "eSpeak NG cannot read its data. Install it again, or set ESPEAK_DATA_PATH to the "
                "folder that holds espeak-ng-data."
            )
        self.version: str = library.espeak_Info(None).decode().split()[0]
        self.voices = self._list_voices()
        self._voice = b""

    def _list_voices(self) -> dict[str, bytes]:
        """Return the voice that eSpeak prefers for each language."""
        ranked = []
        for pointer in self._library.espeak_ListVoices(None):
            if not pointer:
                break
            at = pointer.contents.languages  # each is a byte of priority, then a name
            while priority := ctypes.string_at(at, 1)[0]:
                name = ctypes.string_at(at + 1)
                ranked.append((priority, name.decode().lower(), pointer.contents.identifier))
                at += len(name) + 2
        voices = {name: voice for _, name, voice in sorted(ranked, reverse=True)}
        if mandarin := voices.get("cmn-latn-pinyin"):  # the other reads its own pinyin as English
            voices |= dict.fromkeys(("cmn", "zh", "zh-cmn", "zh-cn"), mandarin)
        return voices

    def phonemes(self, phrase: str, voice: bytes, repair: bool = False) -> str:
        clauses = self._clauses(phrase, voice, _IPA)
        if any(map(_is_full, clauses)) and len(phrase) > 1:
            middle = len(phrase) // 2
            cut = phrase.rfind(" ", middle // 2, middle) + 1 or middle
            return " ".join(self.phonemes(p, voice, repair) for p in (phrase[:cut], phrase[cut:]))
        sounds = " ".join(clauses)
        language = _language_of(voice)
        if repair and (language in _SOUNDS or language in _TONES or "?" in sounds):
            sounds = _repair(sounds, " ".join(self._clauses(phrase, voice, _NAMES)), language)
        return sounds.replace(_SEPARATOR, "").strip()

    def _clauses(self, phrase: str, voice: bytes, notation: int) -> list[str]:
        """Read a phrase, without any letter that would leave the library in another language.

        Some, such as Javanese ones, make it read all later words wrongly, in any phrase.
        """
        self._choose(voice)
        clauses = self._read(phrase, notation)
        if phrase.isascii() or self._read(_PROBE, _IPA) == self._probe:
            return clauses
        self._voice = b""
        if len(phrase) == 1:
            return [""]
        mute = {c for c in set(phrase) if c.isalnum() and self._clauses(c, voice, _IPA) == [""]}
        self._choose(voice)
        clauses = self._read(phrase.translate(dict.fromkeys(map(ord, mute))), notation)
        self._voice = b""
        return clauses

    def _choose(self, voice: bytes) -> None:
        if voice != self._voice:
            self._voice = b""
            if self._library.espeak_SetVoiceByName(voice):
                raise UsageError(f"eSpeak NG cannot load {voice.decode()}. Install it again.")
            self._voice, self._probe = voice, self._read(_PROBE, _IPA)

    def _read(self, phrase: str, notation: int) -> list[str]:
        data = ctypes.create_string_buffer(phrase.encode(errors="replace"))
        position = c_void_p(ctypes.addressof(data))
        clauses = []
        while position:
            clause = self._library.espeak_TextToPhonemes(ctypes.byref(position), _UTF8, notation)
            clauses.append(_LANGUAGE_SWITCH.sub("", (clause or b"").decode(errors="replace")))
        return clauses


def _is_full(clause: str) -> bool:
    words = clause.count(" ")
    return words > _CLAUSE_WORDS or words + clause.count(_SEPARATOR) > _CLAUSE_PHONEMES


@cache
def _language_of(voice: bytes) -> str:
    """Return "vi" for b"aav/vi-VN-x-south"."""
    return re.split(r"[/\\]", voice.decode())[-1].partition("-")[0]


def _load() -> Any:
    named = os.environ.get(LIBRARY_VARIABLE)
    for place in [named] if named else (*_USUAL_PLACES, ctypes.util.find_library("espeak-ng")):
        try:
            if place and hasattr(library := ctypes.CDLL(place), "espeak_ng_Initialize"):
                return library
        except OSError:
            continue
    where = f"at {named}" if named else "installed"
    raise UsageError(
        f"The front end espeak needs eSpeak NG, which is not {where}. "
        "Install it (apt install espeak-ng, or brew install espeak-ng), or set "
        f"{LIBRARY_VARIABLE} to the path of its library."
    )


_engine = cache(_Engine)


def version() -> str:
    with _LOCK:
        return _engine().version


@cache
def voice_for(language: str | None) -> bytes:
    """Return the voice that eSpeak prefers for a language, or raise UsageError."""
    with _LOCK:
        voices = _engine().voices
    if language and (name := best_match(language, voices)):
        return voices[name]
    if language is None:
        raise UsageError("The front end espeak needs text.language. Set it, as in en-us or de.")
    raise UsageError(
        f"text.language is {language!r}, which eSpeak NG lacks. {suggest(language, sorted(voices))}"
    )


def phonemise(text: str, language: str | None, repair: bool = True, *, marks: bool = True) -> str:
    """Return the phonemes with their stress, and with `marks` the text's punctuation among them.

    Without `repair` the IPA is as eSpeak prints it, which loses some phonemes and tones.
    """
    voice = voice_for(language)
    text = _COMMANDS.sub(" ", text)
    if _language_of(voice) == "en":
        text = _LETTER_A.sub("eigh", _INNER_COLON.sub(" ", text))
    parts = _PUNCTUATION.split(text)
    parts[::2] = [_say(part, voice, repair) for part in parts[::2]]
    return " ".join(("".join(parts) if marks else " ".join(parts[::2])).split())


def _say(phrase: str, voice: bytes, repair: bool) -> str:
    """Return the phonemes of a phrase, with none of its punctuation."""
    parts = _cut(_COMMANDS.sub(" ", phrase).replace("[[", "[ ["))  # which would start phonemes
    with _LOCK:
        return " ".join(_engine().phonemes(each, voice, repair) for each in parts if each)


def _cut(phrase: str) -> list[str]:
    """Cut a phrase within each number and word that is too long for eSpeak."""

    def in_parts(word: re.Match[str]) -> str:
        size = min(_WORD_LETTERS, _WORD_BYTES // len(max(word[0]).encode(errors="replace")))
        if len(re.findall("[.'’]", word[0])) > _WORD_MARKS:
            size = 2 * _WORD_MARKS
        return "\0".join(word[0][at : at + size] for at in range(0, len(word[0]), size))

    return _LONG_WORD.sub(in_parts, _LONG_NUMBER.sub(r"\g<0> ", phrase)).split("\0")


def unspoken(text: str, language: str | None) -> list[str]:
    """Return the letters and digits that the voice skips, or only names, as "Chinese letter"."""
    if text.isascii():
        return []
    voice = voice_for(language)
    foreign = {c for c in set(text) if not c.isascii() and _is_foreign(c, voice)}
    if not foreign:
        return []
    lost = []
    for at, character in enumerate(text):
        if character in foreign:  # some are read only beside others
            before, after = text[max(0, at - 2) : at], text[at + 1 : at + 3]
            alone, among = _sounds(character, voice), _sounds(before + character + after, voice)
            if (alone in among) if alone else (among == _sounds(before + after, voice)):
                lost.append(character)
    return lost


@lru_cache(2**16)
def _is_foreign(character: str, voice: bytes) -> bool:
    if not character.isalnum() or unicodedata.category(character) == "Lm":  # as ー, which lengthens
        return False
    # No voice knows these two, so their readings share only its word for "letter".
    pairs = zip(_sounds("ꙮ", voice), _sounds("ⴰ", voice), strict=False)
    letter = "".join(one for one, _ in takewhile(lambda pair: pair[0] == pair[1], pairs))
    sounds = _sounds(character, voice)
    return not sounds or (len(letter) > 2 and letter in sounds)


def _sounds(text: str, voice: bytes) -> str:
    with _LOCK:
        return re.sub("[ˈˌ ]", "", _engine().phonemes(re.sub(r"[\0-\x1f[]", " ", text), voice))


# What eSpeak's IPA loses is put back from its own names for the same phonemes.
# For each language, a phoneme's name and the IPA that eSpeak gives it, and the right IPA.
_DZ = {("dz", "dʑ"): "dz"}
_SOUNDS = {
    "ar": {("Z", "ð"): "ðˤ"},
    "bs": _DZ,
    "cv": {("@", "ɯ"): "ə"},
    "da": {},  # whose stød needs no table
    "de": {("UR", "??"): "ʊɐ"},
    "gd": {("u-:", "ɯ"): "ɯː", ("o-:", "ɤ"): "ɤː"},
    "hr": _DZ,
    "hy": {("r", "r"): "ɾ"},
    "mk": _DZ,
    "om": {("y", "?"): "j"},
    "pl": _DZ,
    "sq": {("R", "r"): "ɾ"},
    "sr": _DZ,
    "ta": {("U:", "ʉ"): "ʉː"},
    "tk": {("@:", "ɯ"): "ɯː"},
    "vi": {("O#", "ɔ"): "ɔ̆", ("o#", "o"): "ŏ"},
}
# A tone ends its vowel's name. Mandarin's are contours, and the others' are numbered.
_TONES = dict.fromkeys(("chr", "hak", "my", "shn", "th", "vi", "yue"), re.compile("(?<=.)[1-7]$"))
_TONES["cmn"] = re.compile("(?<=.)(?:214|[1-5]{2})$")
_REPEATED = re.compile(r"(.+?)\1+")


def _repair(ipa: str, names: str, language: str) -> str:
    """Take one phrase in both notations, and return its IPA with nothing lost.

    Names that are only variants of one sound, such as English I and I2, keep their one IPA symbol.
    """
    words = zip(ipa.split(" "), names.split(" "), strict=True)
    return " ".join(_repair_word(word, named, language) for word, named in words)


def _repair_word(ipa: str, names: str, language: str) -> str:
    repaired = ""
    pending = names.split(_SEPARATOR)[::-1]
    for sound in ipa.split(_SEPARATOR):
        name = pending.pop() if pending else ""
        if sound.endswith("ʲ") and ";" not in name and pending[-1:] == [";"]:
            pending.pop()  # a phoneme of its own, though eSpeak puts no separator before ʲ
        repaired += _repair_phoneme(sound, name.lstrip("',%="), language)
    return repaired


def _repair_phoneme(stressed: str, name: str, language: str) -> str:
    sound, tone = stressed.lstrip("ˈˌ"), ""
    stress = stressed.removesuffix(sound)
    if language in _TONES and (found := _TONES[language].search(name)):
        vowel = _without_tone(sound, found[0])
        if vowel != sound:  # or else the digit marks a variant
            sound, name, tone = vowel, name[: found.start()], found[0]
    sound = _SOUNDS.get(language, {}).get((name, sound), sound)
    if name.startswith("?") and sound:  # a glottal stop, or a Danish vowel with stød
        sound = "ʔ" + sound.lstrip("?ʔ")
    if "?" in sound:
        sound = (name or sound).replace("?", "ʔ")
    return stress + sound + tone


def _without_tone(sound: str, tone: str) -> str:
    """In a tone's place eSpeak has its first digit, or ɜ for 3, or the vowel once more."""
    repeated = _REPEATED.fullmatch(sound)
    return sound.removesuffix(repeated[1] if repeated else tone[0].replace("3", "ɜ"))
