"""The names of audio files, which match in any letter case, and with any ending or none."""

import re
import unicodedata
from functools import cached_property
from typing import Any

from voxmill._storage.folders import Listing

# In the order of preference. Contents decide the format, except that of raw G.722.
AUDIO_ENDINGS = tuple(
    ".wav .flac .sph .wv1 .wv2 .aif .aiff .aifc .au .caf .w64 .rf64 .wave .wv .ogg .oga .opus "
    ".mp3 .m4a .m4b .aac .amr .wma .mp4 .mkv .mka .webm .mov .avi .flv .spx .tta .ac3 "
    ".eac3 .gsm .mp2 .3gp .ogv .g722".split()
)
_AUDIO = frozenset(AUDIO_ENDINGS)
_AUDIO_FOLDER = re.compile(
    r"(?i)clips|recordings|data|(wav|wave|audio|flac|mp3|sph|ogg|opus|m4a|mp4|video|media|sound)s?"
    r"([ _-]?(files|[0-9][0-9.]*(k|k?hz)?))?"
)


def split_audio_name(name: str) -> tuple[str, str]:
    """Return a name's stem, and its ending in small letters if that is one of audio."""
    dot = name.rfind(".")
    ending = name[dot:].lower() if dot > 0 else ""
    return (name[:dot], ending) if ending in _AUDIO else (name, "")


def is_audio_name(name: str) -> bool:
    return bool(split_audio_name(name)[1])


def is_audio_folder(name: str) -> bool:
    """Say whether a folder is named for the kind of file in it, and so is nobody's."""
    return bool(_AUDIO_FOLDER.fullmatch(name))


def stem_of(path: str) -> str:
    """Return the name that a file gives its utterance."""
    name = path.rpartition("/")[2]
    stem = name.removesuffix(".wav")
    if stem and stem.isascii() and (stem != name or "." not in name):  # as most of millions are
        return stem
    return composed(split_audio_name(name)[0])


def audio_of_mel(mel: str) -> str:
    """Return the clip from which FastPitch made one of its saved mels."""
    return f"/{mel}".replace("/mels/", "/wavs/")[1:].removesuffix(".pt") + ".wav"


def composed(name: str) -> str:
    return name if name.isascii() else unicodedata.normalize("NFC", name)


def folded(name: str) -> str:
    """Return the spelling by which names are matched: composed, and with no letter case."""
    return composed(name).casefold()


class AudioListing(Listing):
    """A folder's listing, indexed for matching names. That of a store is empty."""

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        if "voxmill.lock" in self.files:
            self.files, self.folders, self.broken = [], [], []

    @cached_property
    def names(self) -> frozenset[str]:
        return frozenset(self.files)

    @cached_property
    def audio(self) -> dict[str, list[str]]:
        """The audio files, by their folded stems."""
        found: dict[str, list[str]] = {}
        for name in self.files:
            stem, ending = split_audio_name(name)
            if ending:
                found.setdefault(folded(stem), []).append(name)
        return found

    def named(self, name: str) -> str | None:
        """Return the file that has this name, in any letter case."""
        return name if name in self.names else self._by_folded_name.get(folded(name))

    def is_sidecar(self, name: str) -> bool:
        """Say whether a file is named after one of the folder's clips, as a transcript is."""
        return folded(name.rpartition(".")[0]) in self.audio

    @cached_property
    def folders_by_folded_name(self) -> dict[str, str]:
        return {folded(name): name for name in reversed(self.folders)}

    @cached_property
    def _by_folded_name(self) -> dict[str, str]:
        return {folded(name): name for name in reversed(self.files)}


def closest(leaf: str, audio: dict[str, list[str]]) -> list[str]:
    """Return the files of a name's stem that are most like it: one, unless there is a tie."""
    stem, ending = split_audio_name(leaf)
    found = audio.get(folded(stem)) or audio.get(folded(leaf), [])
    if len(found) < 2:
        return found

    def distance(path: str) -> tuple[bool, bool, int]:
        own_stem, own_ending = split_audio_name(path.rpartition("/")[2])
        return own_stem != stem, own_ending != ending, AUDIO_ENDINGS.index(own_ending)

    least = min(map(distance, found))
    return [path for path in found if distance(path) == least]
