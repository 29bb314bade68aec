"""Checks of the audio."""

import numpy as np

from voxmill._audit.bandwidth import NARROW
from voxmill._audit.findings import Flag, Verdicts, worst_first
from voxmill._audit.measuring import Measurements
from voxmill._audit.norms import groups, norm_of, speakers_centres, unswayed_centre
from voxmill._base.errors import plural
from voxmill._corpus.corpus import UNNAMED_SPEAKER, encodable
from voxmill._recipes.recipe import settings_of

CLIPS_OF_A_VOICE = 4  # at least, to tell its usual pitch
_FAINT = -40  # dB. Speech below this is quiet in any corpus
_LONG_SILENCE = 2  # seconds, in any corpus
_HALF_EMPTY = 0.55  # of half the rate. A cliff below this is flagged in any corpus
_ONE_VOICE = "ljspeech"  # the layout that is for a single speaker
_CODEC_EDGE = 11025  # Hz. Lossy codecs cut off from about here upwards


def rejected(found: Measurements) -> Verdicts:
    for row, reason in found.source.problems.items():
        yield Flag(row, None, reason)


def changed(found: Measurements) -> Verdicts:
    for row, reason in sorted(found.changed.items()):
        yield Flag(row, None, encodable(reason))


def unreadable(found: Measurements) -> Verdicts:
    for row, reason in sorted(found.unreadable.items()):
        yield Flag(row, None, f"{encodable(reason)}.")


def silent(found: Measurements) -> Verdicts:
    for row in np.flatnonzero(found.silent).tolist():
        level = found["loudest"][row]
        yield Flag(row, level, f"It holds no speech, and never passes {level:.0f} dB.")


def cancelling(found: Measurements) -> Verdicts:
    loss = found["cancelled"]
    for row in worst_first(found.cancels, loss):
        yield Flag(row, loss[row], f"Averaging its channels loses {loss[row]:.0f} dB.")


def clipped(found: Measurements) -> Verdicts:
    share = found.of_speech("clipped")
    count = np.rint(share * found["seconds"] * found["rate"])
    for row in worst_first((share >= 1e-4) & (count >= 6), share):
        yield Flag(row, share[row], f"{share[row]:.2%} of its samples are at the ceiling.")


def quiet(found: Measurements) -> Verdicts:
    level = found.of_speech("loudness")
    usual, corpus = speakers_centres(level, found.speakers[1], reach=12), norm_of(level)
    margin = norm_of(level - usual).margin(10, 15)
    unusual = level < usual - margin
    for row in worst_first(unusual | (level < _FAINT), -level):
        below = f", {usual[row] - level[row]:.0f} dB below the usual" if unusual[row] else ""
        yield Flag(row, level[row], f"Its speech is at {level[row]:.0f} dB{below}.")
    if corpus.centre < -36:
        yield f"The whole corpus is quiet: speech is usually at {corpus.centre:.0f} dB."


def _silence(found: Measurements, column: str, where: str) -> Verdicts:
    seconds = found.of_speech(column)
    norm = norm_of(seconds)
    usual, limit = f"{norm.centre:.1f} s", min(norm.centre + norm.margin(0.65, 2), _LONG_SILENCE)
    for row in worst_first(seconds > limit, seconds):
        detail = f"It {where}s with {seconds[row]:.1f} s of silence, where {usual} is usual."
        yield Flag(row, seconds[row], detail)
    if norm.centre > 0.75:
        yield f"Clips usually {where} with {usual} of silence. For synthesis, set audio.trim."


def leading_silence(found: Measurements) -> Verdicts:
    return _silence(found, "lead", "start")


def trailing_silence(found: Measurements) -> Verdicts:
    return _silence(found, "trail", "end")


def dc_offset(found: Measurements) -> Verdicts:
    offset, amplitude = found.of_speech("offset"), 10 ** (found["loudness"] / 20)
    for row in worst_first(np.abs(offset) > np.clip(amplitude / 4, 0.002, 0.008), np.abs(offset)):
        yield Flag(row, offset[row], f"Its mean sample is {offset[row]:.3f}, and should be 0.")


def upsampled(found: Measurements) -> Verdicts:
    edge, mirrored = found.of_speech("bandwidth"), found.of_speech("mirrored") == 1
    for rows in groups(found["rate"], edge, least=1):
        usual, room = np.median(edge[rows]), found["rate"][rows[0]] / 2
        limit = max(NARROW * min(room, max(usual, _CODEC_EDGE)), _HALF_EMPTY * room)
        narrow = mirrored[rows] | (edge[rows] < limit)
        for row in rows[worst_first(narrow, -edge[rows])].tolist():
            above = "only a mirror image" if mirrored[row] else "nothing"
            detail = f"It has {above} above {edge[row] / 1000:.1f} kHz"
            yield Flag(row, edge[row], f"{detail}, though its rate allows {room / 1000:.1f}.")
        if limit <= usual < NARROW * room and len(rows) > len(edge) / 10:
            yield (
                f"Clips at {2 * room:,.0f} Hz usually have nothing above {usual / 1000:.1f} kHz, "
                "as after lossy coding or upsampling."
            )


def mixed_rates(found: Measurements) -> Verdicts:
    rate = found["rate"]
    rates, counts = np.unique(rate[~np.isnan(rate)], return_counts=True)
    if not len(rates):
        return
    usual = rates[counts == counts.max()][-1]
    for row in worst_first(np.abs(rate - usual) > 0, -rate):
        detail = f"Its rate is {rate[row]:,.0f} Hz, and the commonest is {usual:,.0f}."
        yield Flag(row, rate[row], detail)
    recipe = found.source.recipe
    if recipe is not None and usual < NARROW * (wanted := settings_of(recipe).audio.rate):
        yield (
            f"The recipe resamples from {usual:,.0f} Hz to {wanted:,}, so a model will hear "
            f"nothing above {usual / 2000:.1f} kHz."
        )


def pitch(found: Measurements) -> Verdicts:
    hertz, (names, speakers) = found.of_speech("pitch"), found.speakers
    semitones, usual = 12 * np.log2(hertz), np.full(len(hertz), np.nan)
    flagged, mixed = np.zeros(len(hertz), bool), []
    for rows in groups(speakers, semitones, least=CLIPS_OF_A_VOICE):
        norm, name = norm_of(semitones[rows]), names[speakers[rows[0]]]
        centre = unswayed_centre(semitones[rows])
        far = np.abs(semitones[rows] - centre) > norm.margin(3.5 + 10 / len(rows), 7)
        # Clips with no speaker's name may be by anyone, so less shows them to be several voices.
        anyone = name == UNNAMED_SPEAKER and found.source.layout != _ONE_VOICE
        most = max(1, 0.15 * len(rows)) if anyone else 0.4 * len(rows)
        if norm.spread > (2.2 if anyone else 3.5) or far.sum() > most:
            mixed += [name] * (len(rows) >= 8)
        else:
            usual[rows], flagged[rows] = centre, far
    distance = semitones - usual
    for row in worst_first(flagged, np.abs(distance)):
        way = f"{abs(distance[row]):.0f} semitones {'above' if distance[row] > 0 else 'below'}"
        own = f"the speaker's usual {2 ** (usual[row] / 12):.0f} Hz"
        yield Flag(row, hertz[row], f"Its pitch is {hertz[row]:.0f} Hz, {way} {own}.")
    if mixed == [UNNAMED_SPEAKER]:
        yield "Pitch was not checked: the clips name no speaker, and seem to have several."
    elif mixed:
        who = f"{plural(len(mixed), 'speaker')}, such as {mixed[0]!r}"
        yield f"Pitch was not checked for {who}: it varies too much for one voice."
