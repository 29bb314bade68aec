"""IPA phonemes from the eSpeak NG library that is installed, called in this process."""

import ctypes
import ctypes.util
import os
import re
import threading
import unicodedata
from functools import cache
from typing import Any

from voxmill._io.errors import UsageError, suggest

LIBRARY_VARIABLE = "VOXMILL_ESPEAK_LIBRARY"
_USUAL_PLACES = (
    "libespeak-ng.so.1",
    "/opt/homebrew/lib/libespeak-ng.dylib",
    "/usr/local/lib/libespeak-ng.dylib",
    r"C:\Program Files\eSpeak NG\libespeak-ng.dll",
)
_UTF8, _IPA = 1, 2
_LOCK = threading.RLock()  # the library has one voice and one set of buffers

# Punctuation is kept from eSpeak, which drops it or takes it as markup. That within a word or a
# number is left for it to read, as is a minus sign.
_MARKS = r"""!"'(),\-.:;?¡«»¿‐-‧‹›"""
_ALWAYS = r"\[\]{}<>—―…、。〈-】！（），：；？।॥،؛؟۔።፣"
_PUNCTUATION = re.compile(
    rf"( ?(?:(?:[{_ALWAYS}]|(?<!\w)(?![-.]\d)[{_MARKS}]|[{_MARKS}](?!\w)) ?)+)"
)
_LANGUAGE_SWITCH = re.compile(r"\([\w-]+\)")


class _Voice(ctypes.Structure):
    """The start of `espeak_VOICE`."""

    _fields_ = (
        ("name", ctypes.c_char_p),
        ("languages", ctypes.c_void_p),
        ("identifier", ctypes.c_char_p),
    )


class _Engine:
    def __init__(self) -> None:
        self._library = library = _load()
        library.espeak_Info.restype = library.espeak_TextToPhonemes.restype = ctypes.c_char_p
        library.espeak_ListVoices.restype = ctypes.POINTER(ctypes.POINTER(_Voice))
        library.espeak_ng_InitializePath(None)
        if library.espeak_ng_Initialize(None):  # which opens no sound device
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

    def phonemes(self, phrase: str, voice: bytes) -> str:
        if voice != self._voice:
            self._voice = b""
            if self._library.espeak_SetVoiceByName(voice):
                raise UsageError(f"eSpeak NG cannot load {voice.decode()}. Install it again.")
            self._voice = voice
        data = ctypes.create_string_buffer(phrase.encode(errors="replace"))
        position, clauses = ctypes.c_void_p(ctypes.addressof(data)), []
        while position:
            clause = self._library.espeak_TextToPhonemes(ctypes.byref(position), _UTF8, _IPA)
            clauses.append((clause or b"").decode(errors="replace"))
        return _LANGUAGE_SWITCH.sub("", " ".join(clauses))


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


@cache
def _engine() -> _Engine:
    return _Engine()


def version() -> str:
    with _LOCK:
        return _engine().version


def voice_for(language: str | None) -> bytes:
    with _LOCK:
        voices = _engine().voices
    if voice := voices.get((language or "").lower().replace("_", "-")):
        return voice
    if language is None:
        raise UsageError("The front end espeak needs text.language. Set it, as in en-us or de.")
    raise UsageError(
        f"text.language is {language!r}, which eSpeak NG lacks. {suggest(language, sorted(voices))}"
    )


def phonemise(text: str, language: str | None) -> str:
    """Return the phonemes with their stress, and the text's own punctuation among them."""
    voice = voice_for(language)
    # A control character would start one of eSpeak's commands.
    text = "".join(" " if unicodedata.category(c) == "Cc" else c for c in text)
    parts = _PUNCTUATION.split(text)
    with _LOCK:
        parts[::2] = [part and _engine().phonemes(part, voice).strip() for part in parts[::2]]
    return " ".join("".join(parts).split())
