"""The table of checks, in the order of their findings: choosing them, and running them."""

from collections.abc import Callable, Iterable, Iterator
from typing import NamedTuple

import numpy as np

from voxmill._audit import audio_checks as audio
from voxmill._audit import text_checks as text
from voxmill._audit.flagging import Flag, FlagsAndNotes, groups
from voxmill._audit.measuring import Measurements
from voxmill._base.errors import UsageError, suggest
from voxmill._features.tokens import tokens_of


class Check(NamedTuple):
    """One kind of fault: its name in `--only`, its title on the page, its test and its fix."""

    name: str
    title: str
    find: Callable[[Measurements], FlagsAndNotes]
    advice: str


_FEW = 3  # findings, which say nothing of a whole corpus
_REPLACE = "Replace the clip, or leave it out."
_TRIM = "Trim it, or set audio.trim."
CHECKS = (
    Check(
        "asr",
        "Transcript disagrees",
        text.misheard,
        "Listen, and fix the transcript. If most differ, try a model that knows the language.",
    ),
    Check("rejected", "Rejected", audio.rejected, "Fix it, and prepare the store again."),
    Check("changed", "Audio has changed", audio.changed, "Prepare the store again."),
    Check("unreadable", "Unreadable", audio.unreadable, _REPLACE),
    Check("silent", "Silent", audio.silent, _REPLACE),
    Check("cancelling", "Stereo cancels", audio.cancelling, "Keep one channel, or invert one."),
    Check("duplicate", "Duplicate audio", audio.duplicates, "Leave this copy out."),
    Check("no_text", "No text", text.no_text, "Add its transcript, or leave it out."),
    Check(
        "text_too_long",
        "Text too long",
        text.text_too_long,
        "See whether the audio is cut short, or the text is another clip's.",
    ),
    Check(
        "text_too_short",
        "Text too short",
        text.text_too_short,
        "See whether words are missing, or the text is another clip's.",
    ),
    Check("clipped", "Clipped", audio.clipped, "Use a copy with less gain, or leave it out."),
    Check("quiet", "Very quiet", audio.quiet, "Amplify it if it is clean, or leave it out."),
    Check("leading_silence", "Leading silence", audio.leading_silence, _TRIM),
    Check("trailing_silence", "Trailing silence", audio.trailing_silence, _TRIM),
    Check("dc_offset", "DC offset", audio.dc_offset, "Subtract the mean, or filter it out."),
    Check(
        "upsampled",
        "Upsampled",
        audio.upsampled,
        "Find the original, or train at a lower rate, or leave it out.",
    ),
    Check(
        "mixed_rates",
        "Another rate",
        audio.mixed_rates,
        "See where it came from. Resampling to a higher rate leaves the top band empty.",
    ),
    Check("pitch", "Unusual pitch", audio.pitch, "See whether the speaker and the rate are right."),
    Check(
        "dropped_characters",
        "Dropped characters",
        text.dropped_characters,
        "Spell them out, or choose a recipe for this language.",
    ),
    Check(
        "missing_words",
        "Not in the dictionary",
        text.missing_words,
        "Fix the spelling, or add the words. Until then they are spelled with letters.",
    ),
)
_NEED_AUDIO = ("unreadable", "cancelling", "clipped", "dc_offset", "upsampled", "mixed_rates")
_NEED_LEVELS = ("silent", "quiet", "leading_silence", "trailing_silence", "duplicate")
_NEED_TEXT = ("asr", "no_text", "text_too_long", "text_too_short")
_NEED_RECIPE = ("dropped_characters", "missing_words")


def choose_checks(only: Iterable[str] | None, skip: Iterable[str]) -> list[Check]:
    """Return the checks that are wanted. A string may hold several names, with commas."""
    known = [check.name for check in CHECKS]

    def names(given: Iterable[str]) -> list[str]:
        listed = ",".join([given] if isinstance(given, str) else given).replace(",", " ").split()
        for name in listed:
            if name not in known:
                raise UsageError(f"There is no check {name!r}. {suggest(name, known)}")
        return listed

    wanted = set(known if only is None else names(only)) - set(names(skip))
    return [check for check in CHECKS if check.name in wanted]


def impossible_checks(found: Measurements) -> Iterator[tuple[tuple[str, ...], str]]:
    """Yield the names of checks that cannot be made, and why not."""
    source = found.source
    if not (found["letters"] > 0).any():
        yield _NEED_TEXT + _NEED_RECIPE, "there are no transcripts"
    if source.audio == "stored":
        yield ("unreadable", "cancelling", "mixed_rates"), "only the store's own audio can be read"
    if source.audio == "none":
        yield _NEED_AUDIO, "the store holds no audio, and its corpus's cannot be read"
        if np.isnan(found["loudness"]).all():
            yield _NEED_LEVELS, "the store holds no spectrogram"
        if np.isnan(found["pitch"]).all():
            yield ("pitch",), "the store holds no pitch"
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


def run_check(check: Check, found: Measurements) -> tuple[list[Flag], list[str]]:
    """Return flags and notes. A fault that most clips have gets a note as well."""
    results = list(check.find(found))
    flags = [each for each in results if isinstance(each, Flag)]
    notes = [each for each in results if isinstance(each, str)]
    total = len(found.ids)
    if len(flags) > max(_FEW, total / 2):
        notes.append(
            f"{check.title}: {len(flags):,} of {total:,} utterances. Fix the cause rather than "
            f"leave them all out, or accept it with --skip {check.name}."
        )
    return flags, notes


choose = choose_checks  # MOVED
