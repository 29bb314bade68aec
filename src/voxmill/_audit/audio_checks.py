"""The checks of the audio. Each reads the measurements, and yields flags and notes."""

import numpy as np

from voxmill._audit.bandwidth import NARROW
from voxmill._audit.checks import (
    Flag,
    FlagsAndNotes,
    Unchecked,
    check,
    groups,
    norm_of,
    robust_centre,
    speakers_centres,
    worst_first,
)
from voxmill._audit.clipping import FEWEST_CLIPPED
from voxmill._audit.measuring import Measurements
from voxmill._base.errors import plural
from voxmill._base.strings import encodable
from voxmill._corpus.corpus import UNNAMED_SPEAKER

CLIPS_OF_A_VOICE = 4  # at least, to tell its usual pitch
_REPLACE = "Replace the clip, or leave it out."
_TRIM = "Trim it, or set audio.trim."
_FAINT = -40  # dB. Speech below this is quiet in any corpus
_LONG_SILENCE = 2  # seconds, in any corpus
_HALF_EMPTY = 0.55  # of half the rate. A cliff below this is flagged in any corpus
_ONE_VOICE = "ljspeech"  # the layout that is for a single speaker
_DROWNED = 10  # dB of speech above noise, under which the pitch may be a hum's
_CODEC_EDGE = 11025  # Hz. Lossy codecs cut off from about here upwards


@check("Unusable row", "Fix it, and prepare the store again.")
def rejected(found: Measurements) -> FlagsAndNotes:
    for row, reason in found.source.problems.items():
        yield Flag(row, None, reason)


@check("Audio has changed", "Prepare the store again.")
def changed(found: Measurements) -> FlagsAndNotes:
    for row, reason in sorted(found.changed.items()):
        yield Flag(row, None, encodable(reason))


@check("Unreadable", _REPLACE)
def unreadable(found: Measurements) -> FlagsAndNotes:
    for row, reason in sorted(found.unreadable.items()):
        yield Flag(row, None, f"{encodable(reason)}.")


@check("Silent", _REPLACE)
def silent(found: Measurements) -> FlagsAndNotes:
    for row in np.flatnonzero(found.silent).tolist():
        level = found["loudest"][row]
        yield Flag(row, level, f"It holds no speech, and never passes {level:.0f} dB.")


@check("Stereo cancels", "Keep one channel, or invert one.")
def cancelling(found: Measurements) -> FlagsAndNotes:
    loss = found["cancelled"]
    for row in worst_first(found.cancels, loss):
        yield Flag(row, loss[row], f"Averaging its channels loses {loss[row]:.0f} dB.")


@check("Clipped", "Use a copy with less gain, or leave it out.")
def clipped(found: Measurements) -> FlagsAndNotes:
    share = found.of_speech("clipped")
    count = np.rint(share * found["seconds"] * found["rate"])
    for row in worst_first((share >= 1e-4) & (count >= FEWEST_CLIPPED), share):
        yield Flag(row, share[row], f"{share[row]:.2%} of its samples are at the ceiling.")


@check("Very quiet", "Amplify it if it is clean, or leave it out.")
def quiet(found: Measurements) -> FlagsAndNotes:
    level = found.of_speech("loudness")
    usual = speakers_centres(level, found.speakers[1], reach=12)
    margin = norm_of(level - usual).margin(10, 15)
    unusual = level < usual - margin
    for row in worst_first(unusual | (level < _FAINT), -level):
        below = f", {usual[row] - level[row]:.0f} dB below the usual" if unusual[row] else ""
        yield Flag(row, level[row], f"Its speech is at {level[row]:.0f} dB{below}.")
    if (centre := norm_of(level).centre) < -36:
        yield f"The whole corpus is quiet: speech is usually at {centre:.0f} dB."


def _silence(found: Measurements, column: str, where: str) -> FlagsAndNotes:
    seconds = found.of_speech(column)
    norm = norm_of(seconds)
    usual = f"{norm.centre:.1f} s"
    limit = min(norm.centre + norm.margin(0.65, 2), _LONG_SILENCE)
    for row in worst_first(seconds > limit, seconds):
        detail = f"It {where}s with {seconds[row]:.1f} s of silence, where {usual} is usual."
        yield Flag(row, seconds[row], detail)
    if norm.centre > 0.75:
        yield f"Clips usually {where} with {usual} of silence. For synthesis, set audio.trim."


@check("Leading silence", _TRIM)
def leading_silence(found: Measurements) -> FlagsAndNotes:
    return _silence(found, "lead", "start")


@check("Trailing silence", _TRIM)
def trailing_silence(found: Measurements) -> FlagsAndNotes:
    return _silence(found, "trail", "end")


@check("DC offset", "Subtract the mean, or filter it out.")
def dc_offset(found: Measurements) -> FlagsAndNotes:
    offset = found.of_speech("offset")
    limit = np.clip(10 ** (found["loudness"] / 20) / 4, 0.002, 0.008)  # a quarter of the amplitude
    for row in worst_first(np.abs(offset) > limit, np.abs(offset)):
        yield Flag(row, offset[row], f"Its mean sample is {offset[row]:.3f}, and should be 0.")


@check("Upsampled", "Find the original, or train at a lower rate, or leave it out.")
def upsampled(found: Measurements) -> FlagsAndNotes:
    edge, mirrored = found.of_speech("bandwidth"), found.of_speech("mirrored") == 1
    for rows in groups(found["rate"], edge, least=1):
        usual = np.median(edge[rows])
        nyquist = found["rate"][rows[0]] / 2
        limit = max(NARROW * min(nyquist, max(usual, _CODEC_EDGE)), _HALF_EMPTY * nyquist)
        narrow = mirrored[rows] | (edge[rows] < limit)
        for row in rows[worst_first(narrow, -edge[rows])].tolist():
            above = "only a mirror image" if mirrored[row] else "nothing"
            detail = f"It has {above} above {edge[row] / 1000:.1f} kHz"
            yield Flag(row, edge[row], f"{detail}, though its rate allows {nyquist / 1000:.1f}.")
        if limit <= usual < NARROW * nyquist and len(rows) > len(edge) / 10:
            yield (
                f"Clips at {2 * nyquist:,.0f} Hz usually have nothing above {usual / 1000:.1f} "
                "kHz, as after lossy coding or upsampling."
            )


@check(
    "Another rate", "See where it came from. Resampling to a higher rate leaves the top band empty."
)
def mixed_rates(found: Measurements) -> FlagsAndNotes:
    rate = found["rate"]
    rates, counts = np.unique(rate[~np.isnan(rate)], return_counts=True)
    if not len(rates):
        return
    usual = rates[counts == counts.max()][-1]
    for row in worst_first(np.abs(rate - usual) > 0, -rate):
        detail = f"Its rate is {rate[row]:,.0f} Hz, and the commonest is {usual:,.0f}."
        yield Flag(row, rate[row], detail)
    if found.source.recipe and usual < NARROW * (wanted := found.source.settings.audio.rate):
        yield (
            f"The recipe resamples from {usual:,.0f} Hz to {wanted:,}, so a model will hear "
            f"nothing above {usual / 2000:.1f} kHz."
        )


@check("Unusual pitch", "See whether the speaker and the rate are right.")
def pitch(found: Measurements) -> FlagsAndNotes:
    names, speakers = found.speakers
    hertz = np.where(found["snr"] < _DROWNED, np.nan, found.of_speech("pitch"))
    semitones = 12 * np.log2(hertz)
    usual, flagged = np.full(len(hertz), np.nan), np.zeros(len(hertz), bool)
    few = np.bincount(speakers, ~np.isnan(hertz), len(names))[speakers] < CLIPS_OF_A_VOICE
    mixed = []  # the speakers who seem to be several
    for rows in groups(speakers, semitones, least=CLIPS_OF_A_VOICE):
        name = names[speakers[rows[0]]]
        norm = norm_of(semitones[rows])
        centre = robust_centre(semitones[rows])
        far = np.abs(semitones[rows] - centre) > norm.margin(3.5 + 10 / len(rows), 7)
        # Clips with no speaker's name may be by anyone, so less shows them to be several voices.
        anyone = name == UNNAMED_SPEAKER and found.source.layout != _ONE_VOICE
        most = max(1, 0.15 * len(rows)) if anyone else 0.4 * len(rows)
        if norm.spread <= (2.2 if anyone else 3.5) and far.sum() <= most:
            usual[rows], flagged[rows] = centre, far
        else:
            mixed.append(name)
    distance = semitones - usual
    for row in worst_first(flagged, np.abs(distance)):
        way = f"{abs(distance[row]):.0f} semitones {'above' if distance[row] > 0 else 'below'}"
        own = f"the speaker's usual {2 ** (usual[row] / 12):.0f} Hz"
        yield Flag(row, hertz[row], f"Its pitch is {hertz[row]:.0f} Hz, {way} {own}.")
    if mixed == [UNNAMED_SPEAKER]:
        yield Unchecked(
            "Pitch was not checked: the clips name no speaker, and seem to have several."
        )
    elif mixed:
        who = f"{plural(len(mixed), 'speaker')}, such as {mixed[0]!r}"
        yield Unchecked(f"Pitch was not checked for {who}: it varies too much for one voice.")
    if count := np.count_nonzero(few & ~np.isnan(hertz)):
        clips = plural(int(count), "clip")
        yield Unchecked(f"Pitch was not checked in {clips}: a speaker needs {CLIPS_OF_A_VOICE}.")
