"""Every check, and which of them are wanted and can be made."""

from collections.abc import Iterable, Iterator

import numpy as np

from voxmill._audit import audio_checks as audio
from voxmill._audit import text_checks as text
from voxmill._audit.checks import Check, groups
from voxmill._audit.duplicates import duplicate
from voxmill._audit.measuring import Measurements
from voxmill._audit.noise import SHORTEST
from voxmill._audit.noise_checks import noisy, reverberant, second_voice
from voxmill._audit.transcripts import LEAST_SECONDS
from voxmill._base.errors import UsageError, suggest
from voxmill._features.tokens import tokens_of

# In the order of their findings.
CHECKS = [text.asr, audio.rejected, audio.changed, audio.unreadable, audio.silent, audio.cancelling]
CHECKS += [duplicate, text.no_text, text.text_too_long, text.text_too_short, text.misaligned]
CHECKS += [audio.clipped, noisy, reverberant, second_voice]
CHECKS += [audio.quiet, audio.leading_silence, audio.trailing_silence]
CHECKS += [audio.dc_offset, audio.upsampled, audio.mixed_rates, audio.pitch]
CHECKS += [text.dropped_characters, text.missing_words]
_NEED_AUDIO = ("unreadable", "cancelling", "clipped", "dc_offset", "upsampled", "mixed_rates")
_NEED_PAUSES = ("noisy", "reverberant", "second_voice")
_NEED_LEVELS = ("silent", "quiet", "leading_silence", "trailing_silence", "duplicate")
_NEED_TEXT = ("asr", "no_text", "text_too_long", "text_too_short", "misaligned")
_NEED_RECIPE = ("dropped_characters", "missing_words")
_NO_AUDIO = "the store holds no audio, and its corpus's cannot be read"


def choose_checks(only: Iterable[str] | None, skip: Iterable[str] | None) -> list[Check]:
    """Return the checks that are wanted. A string may hold several names, with commas."""
    known = [check.name for check in CHECKS]

    def names(given: Iterable[str]) -> list[str]:
        listed = ",".join([given] if isinstance(given, str) else given).replace(",", " ").split()
        for name in listed:
            if name not in known:
                raise UsageError(f"There is no check {name!r}. {suggest(name, known)}")
        return listed

    wanted = set(known if only is None else names(only)) - set([] if skip is None else names(skip))
    return [check for check in CHECKS if check.name in wanted]


def _impossible_checks(found: Measurements) -> Iterator[tuple[tuple[str, ...], str]]:
    """Yield the names of checks that cannot be made, and why not."""
    source = found.source
    if not (found["letters"] > 0).any():
        yield _NEED_TEXT + _NEED_RECIPE, "there are no transcripts"
    if source.audio == "stored":
        yield ("unreadable", "cancelling", "mixed_rates"), "only the store's own audio can be read"
    if source.audio == "none":
        yield _NEED_AUDIO + _NEED_PAUSES, _NO_AUDIO
        if np.isnan(found["loudness"]).all():
            yield _NEED_LEVELS, "the store holds no spectrogram"
        if np.isnan(found["pitch"]).all():
            yield ("pitch",), "the store holds no pitch"
    if np.isnan(found["snr"]).all():
        yield _NEED_PAUSES, f"no clip has {SHORTEST} s of sound"
    if np.isnan(found["alignment_score"]).all():
        too_little = f"there is under {LEAST_SECONDS} s of speech to learn an aligner from"
        yield ("misaligned",), _NO_AUDIO if source.audio == "none" else too_little
    if next(groups(found.speakers[1], found["pitch"], audio.CLIPS_OF_A_VOICE), None) is None:
        yield ("pitch",), f"no speaker has {audio.CLIPS_OF_A_VOICE} voiced clips"
    if source.recipe is None:
        yield _NEED_RECIPE, "no recipe was given"
    elif not tokens_of(source.settings):
        yield _NEED_RECIPE, "the recipe has no tokens"
    elif source.tokens_name is None:
        yield _NEED_RECIPE, "only `prepare` can make this recipe's tokens"
    elif not source.settings.text.uses_dictionary:
        yield ("missing_words",), "the recipe has no dictionary"


def skipped_checks(found: Measurements, checks: list[Check]) -> dict[str, str]:
    """Return why each of these checks cannot be made, if it cannot, by its name."""
    skipped: dict[str, str] = {}
    for names, why in _impossible_checks(found):
        skipped |= {c.name: why for c in checks if c.name in names and c.name not in skipped}
    return skipped
