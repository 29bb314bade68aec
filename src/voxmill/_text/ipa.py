"""Putting back what eSpeak NG's IPA loses, from its own names for the same phonemes.

Names that are only variants of one sound, such as English I and I2, keep their one IPA symbol.
"""

import re

SEPARATOR = "\t"  # between the phonemes of a word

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


def may_lose(ipa: str, language: str) -> bool:
    return language in _SOUNDS or language in _TONES or "?" in ipa


def repair(ipa: str, names: str, language: str) -> str:
    """Take one phrase in both notations, and return its IPA with nothing lost."""
    words = zip(ipa.split(" "), names.split(" "), strict=True)
    return " ".join(_word(word, named, language) for word, named in words)


def _word(ipa: str, names: str, language: str) -> str:
    repaired = ""
    pending = names.split(SEPARATOR)[::-1]
    for sound in ipa.split(SEPARATOR):
        name = pending.pop() if pending else ""
        if sound.endswith("ʲ") and ";" not in name and pending[-1:] == [";"]:
            pending.pop()  # a phoneme of its own, though eSpeak puts no separator before ʲ
        repaired += _phoneme(sound, name.lstrip("',%="), language)
    return repaired


def _phoneme(stressed: str, name: str, language: str) -> str:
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
