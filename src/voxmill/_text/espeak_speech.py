"""Speech from the program espeak-ng.

It runs apart, since in the library what one text sounds like depends on those before it.
"""

import shutil
import subprocess

from voxmill._text.espeak import voice_for

VARIANTS = "", "+f2", "+m3", "+f4", "+klatt"  # voices that are unlike each other
_WORDS_A_MINUTE = 165


def can_speak() -> bool:
    return shutil.which("espeak-ng") is not None


def speak(text: str, language: str | None, variant: str) -> bytes:
    """Return a WAV file, or nothing if the program fails."""
    voice = voice_for(language).decode() + variant
    command = ["espeak-ng", "-v", voice, "-s", str(_WORDS_A_MINUTE), "-b", "1", "--stdout"]
    done = subprocess.run(command, input=text.encode(errors="replace"), capture_output=True)
    return b"" if done.returncode else done.stdout
