"""Checks of the transcripts."""

import unicodedata
from collections import Counter

import numpy as np

from voxmill._audit import texts
from voxmill._audit.comparison import compare, describe
from voxmill._audit.findings import Flag, Verdicts, worst_first
from voxmill._audit.measuring import Measurements
from voxmill._audit.norms import groups, norm_of, speakers_centres
from voxmill._base.arrays import Array
from voxmill._base.errors import DataError

_USUAL_PACE = 15  # letters a second, for a corpus too small to tell its own
_SLACK = 0.5  # seconds, added to both lengths, since a word or two may be said at any pace
_LEAST_MISFIT, _MOST_MISFIT = 0.33, 0.58  # logs of the ratio of those lengths, at the limit
_LISTED = 10
_MUTE = "\"'`,.;:!?¡¿…、。，；：！？"


def pace(found: Measurements) -> Array:
    """Return letters a second of speech, or of the whole clip if that is all that is known."""
    letters = found.of_speech("letters")
    return np.asarray(np.where(letters > 0, letters, np.nan) / _speaking_time(found))


def _speaking_time(found: Measurements) -> Array:
    return np.where(np.isnan(found["speech"]), found["seconds"], found["speech"])


def _misfit(found: Measurements, sign: int) -> Verdicts:
    """Flag texts that would take much longer to say than their audio lasts, or with -1 less."""
    own, seconds = pace(found), _speaking_time(found)
    usual, margin = np.full(len(own), float(_USUAL_PACE)), np.full(len(own), np.log(3))

    def excess(rows: Array | slice) -> Array:
        needed = own[rows] * seconds[rows] / usual[rows]
        return np.asarray(np.log((needed + _SLACK) / (seconds[rows] + _SLACK)))

    for rows in groups(found["script"], own, least=4):
        speakers = found.speakers[1][rows]
        usual[rows] = np.exp(speakers_centres(np.log(own[rows]), speakers, reach=0.6))
        doubt = 0.3 if sign > 0 else 0.6  # a speaker can slow down further than hurry
        least = _LEAST_MISFIT + doubt / np.maximum(np.bincount(speakers)[speakers], 3)
        margin[rows] = np.maximum(least, norm_of(excess(rows)).margin(0, _MOST_MISFIT))
    beyond = sign * excess(slice(None))
    for row in worst_first(beyond > margin, beyond):
        detail = f"Its text has {own[row]:.1f} letters for each second of speech"
        yield Flag(row, own[row], f"{detail}, where {usual[row]:.1f} is usual.")


def text_too_long(found: Measurements) -> Verdicts:
    return _misfit(found, 1)


def text_too_short(found: Measurements) -> Verdicts:
    return _misfit(found, -1)


def no_text(found: Measurements) -> Verdicts:
    for row in np.flatnonzero(found["letters"] == 0).tolist():
        yield Flag(row, 0, "Its text has no words." if found.texts[row] else "It has no text.")


def _is_mute(item: str) -> bool:
    """Say whether an item is punctuation that nobody says aloud."""
    return all(
        c in _MUTE or c.isspace() or unicodedata.category(c) in ("Pi", "Pf", "Ps", "Pe", "Pd")
        for c in item
    )


def _listed(items: list[str]) -> str:
    distinct = list(dict.fromkeys(items))
    more = f" and {len(distinct) - _LISTED} more" * (len(distinct) > _LISTED)
    return ", ".join(map(repr, distinct[:_LISTED])) + more


def dropped_characters(found: Measurements) -> Verdicts:
    mute = Counter[str]()
    for row, lost in texts.lost_characters(found.source, np.flatnonzero(found["letters"] > 0)):
        if isinstance(lost, DataError):
            yield Flag(row, None, f"The recipe refuses it: {lost}.")
            continue
        mute.update(filter(_is_mute, lost))
        if spoken := [item for item in lost if not _is_mute(item)]:
            yield Flag(row, len(spoken), f"The recipe has no token for {_listed(spoken)}.")
    if mute:
        yield f"The recipe drops some punctuation: {_listed([c for c, _ in mute.most_common()])}."


def missing_words(found: Measurements) -> Verdicts:
    for row, words in texts.missing_words(found.source, np.flatnonzero(found["letters"] > 0)):
        yield Flag(row, len(words), f"The dictionary lacks {_listed(words)}.")


def misheard(found: Measurements) -> Verdicts:
    share = found["disagreement"]
    norm = norm_of(share)
    limit = min(norm.centre + norm.margin(0.2, 0.5), 0.6) if len(found.heard) >= 4 else 0.35
    for row in worst_first(share > limit, share):
        changes = describe(compare(found.texts[row], found.heard[row])[1])
        yield Flag(row, share[row], f"{share[row]:.0%} differs from what was heard: {changes}")
