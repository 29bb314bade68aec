"""The checks of noise, reverberation and second voices."""

import numpy as np

from voxmill._audit.checks import (
    Flag,
    FlagsAndNotes,
    Unchecked,
    check,
    norm_of,
    speakers_centres,
    worst_first,
)
from voxmill._audit.measuring import Measurements
from voxmill._audit.noise import RUMBLE, SHORTEST
from voxmill._base.arrays import Array
from voxmill._base.errors import plural

# Noise at 15 dB, and a room of 0.7 s, with a margin for the estimates' errors.
_NOISY = 17.5  # dB
_REVERBERANT = 0.55  # seconds
_CLEAR_ABOVE_RUMBLE = 21  # dB. Pink noise at 15 dB leaves 20
_SECOND_VOICE = 2  # log odds, which under 0.5% of clean clips exceed
_WIDESPREAD = 0.75  # of the clips, which makes a fault the whole corpus's


def _is_reverberant(found: Measurements) -> Array:
    return found.of_speech("reverberation") > _REVERBERANT


def _noisy_and_excused(found: Measurements) -> tuple[Array, Array]:
    """Return which clips are noisy, and which would be if their rumble were not usual.

    A room's echo fills the pauses as noise does, but is not noise. Many good recordings have rumble
    that can hardly be heard. So that alone counts only where it is unusual for the speaker, or
    where the whole corpus has it.
    """
    snr = np.where(_is_reverberant(found), np.nan, found.of_speech("snr_with_rumble"))
    low = snr < _NOISY
    rumble = low & (found["snr"] >= _NOISY) & (found["snr_above_rumble"] > _CLEAR_ABOVE_RUMBLE)
    usual = speakers_centres(snr, found.speakers[1], reach=np.inf)
    unusual = snr < usual - norm_of(snr - usual).margin(6, 18)
    is_widespread = low.sum() > _WIDESPREAD * np.isfinite(snr).sum()
    excused = rumble & ~(unusual | is_widespread)
    return low & ~excused, excused


def _too_short(found: Measurements) -> FlagsAndNotes:
    if count := np.count_nonzero(np.isnan(found["snr"]) & ~np.isnan(found.of_speech("rate"))):
        clips = plural(int(count), "clip")
        yield Unchecked(
            f"Noise and echo were not checked in {clips} with under {SHORTEST} s of sound."
        )


@check("Noisy", "Find a cleaner recording, or remove the noise, or leave it out.")
def noisy(found: Measurements) -> FlagsAndNotes:
    flagged, excused = _noisy_and_excused(found)
    by_rumble = found["snr"] >= _NOISY
    snr = np.where(by_rumble, found["snr_with_rumble"], found["snr"])
    for row in worst_first(flagged, -snr):
        noise = f"rumble or hum below {RUMBLE} Hz" if by_rumble[row] else "noise"
        yield Flag(row, snr[row], f"Its speech is only {snr[row]:.0f} dB above its {noise}.")
    if excused.any():
        yield (
            f"There is rumble or hum below {RUMBLE} Hz in {plural(int(excused.sum()), 'clip')}, "
            "though no more than is usual here. A high-pass filter would remove it."
        )
    yield from _too_short(found)


@check("Reverberant", "Find a drier recording, or leave it out.")
def reverberant(found: Measurements) -> FlagsAndNotes:
    seconds = found["reverberation"]
    for row in worst_first(_is_reverberant(found), seconds):
        yield Flag(row, seconds[row], f"Its sounds take about {seconds[row]:.1f} s to die away.")
    yield from _too_short(found)


@check("Second voice", "Listen to it, and leave it out if someone else is talking.")
def second_voice(found: Measurements) -> FlagsAndNotes:
    """Flag two voices at once, but not in noise or an echo, which can pass for one."""
    odds = found.of_speech("second_voice")
    explained = _noisy_and_excused(found)[0] | _is_reverberant(found)
    for row in worst_first((odds > _SECOND_VOICE) & ~explained, odds):
        yield Flag(row, odds[row], "It has two pitches at once, as if someone else is talking.")
    yield from _too_short(found)
