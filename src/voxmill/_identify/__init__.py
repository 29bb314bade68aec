"""Finding the settings that made a spectrogram, given its audio.

The built-in recipes are tried first. Failing those, `first_guess` places the frames and the bins,
`search` refines the settings up to the filter bank, and `scaling` finds what came after it.
"""

import os
from collections.abc import Iterator
from dataclasses import dataclass, replace
from itertools import product
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from voxmill._audio.decoding import checked_mono, decode
from voxmill._base.arrays import Array
from voxmill._base.errors import DataError, UsageError, VoxmillError, plural
from voxmill._features.spectrogram import SpectrogramFeature, spectrograms_of
from voxmill._features.supplied import read_array
from voxmill._identify.comparison import (
    TOLERANCE,
    Clip,
    Comparison,
    Grade,
    Normalisation,
    RecipeOutput,
    Target,
)
from voxmill._identify.first_guess import FirstGuesser
from voxmill._identify.fitting import EPSILONS, FEWEST_FRAMES, Fitter, Guess
from voxmill._identify.scaling import Scaling, ScalingFit
from voxmill._identify.search import approximate, exact_candidates
from voxmill._recipes.recipe import Recipe, recipe, settings_of
from voxmill._recipes.toml import builtin_names, extends_another, to_toml
from voxmill._recipes.tree import Tree, flatten
from voxmill._storage.paths import PathLike, as_path

_MOST_BINS = 2**13 + 1
_RESEMBLING_MISFIT = 0.4  # the misfit under which an array is taken to show this clip
_NEAR_ERROR = 0.2  # the error under which settings that do not match are still worth showing
_OTHER_BINS = 128  # which larger models of a family have
# Cepstra are not searched for, so the usual ones are listed: of 16-bit samples and of floats,
# each with Kaldi's energy too, and Lhotse's.
_CEPSTRA: list[dict[str, Any]] = [
    {},
    {"log_energy": True},
    {"gain": 1.0},
    {"gain": 1.0, "log_energy": True},
    {"gain": 1.0, "framing": "unsnipped", "fmax": 7600.0},
]
_ALWAYS_SHOWN = ("fft", "hop", "power", "scale", "bins", "floor", "log")


@dataclass
class Match:
    """A built-in recipe's name and the changes it needs, or a recipe's TOML and its settings."""

    recipe: str
    settings: dict[str, Any]
    comparison: Comparison
    plain: bool  # whether it has only round numbers, and no step that depends on the clip

    @property
    def rank(self) -> tuple[int, bool, float]:
        """Less is better. Errors far below the tolerance are all alike."""
        grade, error = self.comparison.grade, self.comparison.error
        return -grade, not (self.plain and grade), max(error, TOLERANCE / 50)

    @property
    def is_exact(self) -> bool:
        """Whether every value fits, with no step that a recipe lacks."""
        return self.comparison.grade == Grade.FULL and self.plain

    @property
    def fft_and_hop(self) -> tuple[float, ...]:
        """The lengths of a searched recipe's FFT and hop, in seconds."""
        lengths = (n for key, n in self.settings.items() if key.endswith((".fft", ".hop")))
        return tuple(n / self.settings["audio.rate"] for n in lengths)

    def to_dict(self) -> dict[str, Any]:
        error = float(f"{self.comparison.error:.3g}")
        notes = self.comparison.notes
        return {"recipe": self.recipe, "error": error, "settings": self.settings, "notes": notes}


def identify(
    audio: PathLike | ArrayLike, features: PathLike | ArrayLike, *, rate: int | None = None
) -> dict[str, Any]:
    """Find the settings that made a spectrogram, given the clip that it was made from.

    The built-in recipes are tried first. If none fits, the settings are searched for. The result
    has these keys:

    - `matches`: the recipes that fit, best first. Each has its `recipe` (a built-in recipe's name,
      or TOML), its `error`, `notes`, and `settings` by dotted key. The settings are the changes
      that a built-in recipe needs, or all that the TOML has.
    - `nearest`: if nothing fits, settings that come close, in the same form. Otherwise None.
    - `notes`: if nothing fits, sentences that say what is known.

    Args:
        audio: An audio file in any format and at any rate, or samples of shape (n,) or (n,
            channels).
        features: The spectrogram, as a `.npy` or `.pt` file or as an array. Time may be either
            axis.
        rate: The sample rate, if `audio` is an array of samples.

    Returns:
        The dict that `voxmill identify --json` prints.
    """
    if isinstance(audio, str | os.PathLike):
        if rate is not None:
            raise UsageError("rate is only for an array of samples. A file has its own.")
        if as_path(audio).suffix.lower() in (".npy", ".pt"):
            raise UsageError("Name the audio and then the array: voxmill identify AUDIO FEATURES")
        samples, rate = decode(_contents(audio), str(audio))
    else:
        samples = checked_mono(audio, rate)
    assert rate is not None
    if isinstance(features, str | os.PathLike):
        name, array = str(features), read_array(_contents(features), str(features))
    else:
        name, array = "The array", np.asarray(features)
        if array.dtype.kind not in "fiu" or not array.size or not np.isfinite(array).all():
            raise UsageError("features must be a file, or an array of finite numbers.")
    return _identify(samples, int(rate), array, name)


def _contents(file: PathLike) -> bytes:
    if not (path := as_path(file)).is_file():
        raise UsageError(f"There is no file {path}. Check the path.")
    return path.read_bytes()


def _identify(samples: Array, rate: int, array: Array, name: str) -> dict[str, Any]:
    values = np.squeeze(array)
    if values.ndim != 2:
        raise DataError(
            f"{name} has the shape {array.shape}, but a spectrogram has frames and bins. "
            "Save one clip's, alone"
        )
    if not samples.any():
        return _no_match("The audio is silent, so it shows nothing of the settings.")
    if values.min() == values.max():
        return _no_match(f"Every value is {values.flat[0]:g}, which shows nothing of the settings.")
    if np.abs(values).max() > np.finfo(np.float32).max:
        return _no_match("The values are too great for float32, which every recipe gives.")
    clip = Clip(samples, rate)
    orientations = (Target(values), Target(values.T))
    targets = [t for t in orientations if t.frames >= FEWEST_FRAMES and 3 < t.bins <= _MOST_BINS]
    if not targets:
        return _no_match("The array is too small to show its settings. Use a longer clip.")
    matches = _builtin_matches(clip, targets)
    if not (matches and matches[0].is_exact):
        best, notes = _search(clip, targets)
        if best and best.comparison.grade and (not matches or _is_better(best, matches[0])):
            matches = [best]
        elif not matches:
            is_near = best and best.comparison.error < _NEAR_ERROR
            return _no_match(*notes, nearest=best if is_near else None)
    return {"matches": [each.to_dict() for each in matches], "nearest": None, "notes": []}


def _is_better(searched: Match, builtin: Match) -> bool:
    """Say whether searched settings beat an inexact built-in recipe: by kind, or half its error."""
    if searched.rank[:2] != builtin.rank[:2]:
        return searched.rank[:2] < builtin.rank[:2]
    return searched.rank[2] < builtin.rank[2] / 2


def _search(clip: Clip, targets: list[Target]) -> tuple[Match | None, list[str]]:
    """Return the best match that the search finds, and notes on what it learnt."""
    guessers = [FirstGuesser(clip, each) for each in targets]
    for guesser in sorted(guessers, key=lambda each: -each.correlation):
        guesses = guesser.guesses()
        if (fitter := Fitter(clip, guesser.target, guesses[0])).usable:
            guess = approximate(fitter, guesses)
            fitter = Fitter(clip, guesser.target, guess)
            if fitter.usable and fitter.misfit(guess) < _RESEMBLING_MISFIT:
                return _best(fitter, guess), [_describe(fitter, guess)]
    target = max(targets, key=lambda each: each.frames)
    hop = clip.seconds / target.frames
    return None, [
        "The array does not resemble this clip. It may come from other audio or from a trimmed "
        "copy, or not be a spectrogram.",
        f"If its {plural(target.frames, 'frame')} spanned the clip's {clip.seconds:.2f} s, the hop "
        f"would be about {1000 * hop:.3g} ms: {hop * clip.rate:.0f} samples at {clip.rate:,} Hz.",
    ]


def _best(fitter: Fitter, guess: Guess) -> Match | None:
    found = []
    for exact, table in exact_candidates(fitter, guess):
        for match in _searched_matches(fitter, exact, table):
            found.append(match)
            if match.is_exact and match.comparison.error < TOLERANCE / 20:
                return match
    # No resampler is to blame if the same frames and bins can be had at the clip's own rate.
    native = {m.fft_and_hop for m in found if m.settings["audio.rate"] == fitter.clip.rate}
    credible = [m for m in found if not (m.comparison.resampled and m.fft_and_hop in native)]
    return min(credible, key=lambda each: each.rank, default=None)


def _describe(fitter: Fitter, guess: Guess) -> str:
    scale = "linear" if guess.scale == "linear" else "mel"
    return (
        f"The array does resemble this clip: it has {fitter.target.bins} {scale} bins from about "
        f"{max(0, guess.fmin):,.0f} to {guess.fmax:,.0f} Hz, a hop of about "
        f"{1000 * guess.step:.4g} ms and a window of about {1000 * guess.length:.0f} ms."
    )


def _no_match(*notes: str, nearest: Match | None = None) -> dict[str, Any]:
    return {"matches": [], "nearest": nearest.to_dict() if nearest else None, "notes": list(notes)}


def _builtin_matches(clip: Clip, targets: list[Target]) -> list[Match]:
    """Return the built-in recipes that fit as well as any does, raw or normalised."""
    found = []
    outputs = {}  # by the settings that decide them, which many recipes share
    recipes = [recipe(name) for name in sorted(builtin_names(), key=extends_another)]
    for given, builtin in product(targets, recipes):
        for key, changes, target in _spectrograms(builtin, given):
            try:
                changed = recipe(builtin, changes) if changes else builtin
                settings = settings_of(changed)
                alike = (settings.audio, settings.features[key])
                if alike not in outputs:
                    outputs[alike] = RecipeOutput(changed, key, clip)
            except VoxmillError:  # the clip is too short for it, or is all trimmed away
                continue
            match = _builtin_match(builtin.name, key, outputs[alike], target)
            match.settings = changes | match.settings
            found.append(match)
    found = sorted((each for each in found if each.comparison.grade), key=lambda each: each.rank)
    same_kind = [each for each in found if each.rank[:2] == found[0].rank[:2]]
    return [each for each in same_kind if each.rank[2] < 2 * found[0].rank[2]]


def _builtin_match(name: str, key: str, output: RecipeOutput, target: Target) -> Match:
    """Compare the array with a spectrogram as it is stored, and then normalised in each way."""
    standardises = output.feature.standardise
    ways: list[Normalisation] = ["none", "own" if standardises else "overall"]
    if target.centred:
        ways.append("each bin")
    trials = []
    for way in ways:
        comparison = output.compare(target, way)
        needed = _normalisation(comparison, way, f"features.{key}.")
        if standardises and way == "none":
            comparison.notes.append("These are its stored values. A batch has them standardised.")
        elif standardises and needed:
            needed[f"features.{key}.standardise"] = False
        trials.append(Match(name, needed, comparison, plain=way in ("none", "own")))
        if comparison.grade == Grade.FULL or comparison.error == np.inf:
            break
    return max(trials, key=lambda each: each.comparison.grade)


def _spectrograms(builtin: Recipe, target: Target) -> Iterator[tuple[str, dict[str, Any], Target]]:
    """Yield each spectrogram, even one that is off, that can have the array's bins.

    With it come the changes that this takes, and the array with any stacked frames taken apart.
    """
    settings = settings_of(builtin)
    for key, feature in spectrograms_of(replace(settings, features=settings.known)).items():
        changes: dict[str, Any] = {} if feature.enabled else {"enabled": True}
        (width,), frames = feature.shape(settings), target
        is_mel = feature.scale != "linear" and not feature.cepstra
        if feature.stack > 1 and width * feature.stack == target.bins:
            frames = Target(target.whole.reshape(-1, width))
        elif feature.cepstra and width != target.bins <= feature.bins:
            changes["cepstra"] = target.bins
        elif is_mel and width != target.bins == _OTHER_BINS:
            changes["bins"] = target.bins
        elif width != target.bins:
            continue
        if feature.stack > 1 and frames is target:
            changes["stack"] = 1
        for variant in _CEPSTRA if feature.cepstra else [{}]:
            yield key, {f"features.{key}.{k}": v for k, v in (changes | variant).items()}, frames


def _normalisation(comparison: Comparison, way: Normalisation, prefix: str = "") -> dict[str, Any]:
    """Return the settings with which a batch would be normalised as the array is, and note them."""
    if comparison.mean is None:
        return {}
    rounded = np.vectorize(lambda x: float(f"{x:.7g}"))
    mean, std = rounded(comparison.mean).tolist(), rounded(comparison.std).tolist()
    if way == "each bin":
        how = "bin by bin"
    else:
        how = f"with a mean of {mean:.5g} and a deviation of {std:.5g}"
    comparison.notes.append(
        f"The array was then normalised {how}. That applies to a batch, not to extract, "
        "and the figures may be this clip's own."
    )
    return {f"{prefix}normalise": True, f"{prefix}mean": mean, f"{prefix}std": std}


def _searched_matches(fitter: Fitter, guess: Guess, table: dict[str, Any]) -> Iterator[Match]:
    """Complete a spectrogram's settings in each way that is left open, the likeliest first."""
    clip, rate = fitter.clip, guess.rate
    banks: list[dict[str, Any]]
    if linear := guess.scale == "linear":  # each bin alone cannot show the power
        banks = [{"density": d, "power": p} for d, p in product((False, True), (1, 2))]
    else:
        areas = [True, False] if guess.equal_area is None else [guess.equal_area]
        banks = [{"equal_area": equal} for equal in areas]
    peak = float(np.abs(clip.at(rate)).max())
    matched = False
    least = np.inf  # the error of the best scaling that all bins share
    for each_bin in (False, True):
        for whole in (table | bank for bank in banks):
            try:
                raw = _output(clip, rate, whole | {"log": "none", "floor": 0.0}).values
            except VoxmillError:  # such as a clip that is too short to reflect
                continue
            if raw.shape[1] != fitter.target.bins or fitter.rows[2] >= len(raw):
                continue
            fit = ScalingFit(fitter, raw, fitter.bin_weights(guess), each_bin=each_bin)
            if scaling := fit.scaling(whole["power"], peak):
                scaling.plain &= not linear or scaling.table.get("factor") in (1, 10, 20)
                match = _verified(fitter, rate, whole | scaling.table, scaling)
                if match.comparison.grade or not each_bin or match.comparison.error < least / 3:
                    yield match  # a scaling for each bin always fits a little better
                matched |= match.comparison.grade > Grade.NONE
                if not each_bin:
                    least = min(least, match.comparison.error)
        if matched or not fitter.target.centred:
            return


def _verified(fitter: Fitter, rate: int, table: dict[str, Any], scaling: Scaling) -> Match:
    """Settle what shows only at the ends or in the faintest bins, by the evaluator's own output."""

    def compared(table: dict[str, Any]) -> tuple[dict[str, Any], Comparison]:
        output = _output(fitter.clip, rate, table)
        return table, output.compare(fitter.target, scaling.normalisation, clipped=scaling.clipped)

    table, comparison = compared(table | {"epsilon": table["epsilon"] * table.get("gain", 1) ** 2})
    at_the_ends: list[dict[str, Any]] = [{"pad_mode": "zeros"}]
    if table["framing"] == "same":  # whose frames have the same centres
        at_the_ends.insert(0, {"framing": "unsnipped"})
    if table["preemphasis"]:
        at_the_ends += [
            {"preemphasis_of": "clip", "pad_mode": mode} for mode in ("reflect", "zeros")
        ]
    changes = at_the_ends.copy()
    if table["power"] == 1 and table.get("gain", 1) != 1:
        changes += [{"epsilon": epsilon} for epsilon in EPSILONS[1:]]
    changes.append({"precision": "float64"})
    for change in changes:
        if comparison.worst > 5e-4 and (change in at_the_ends or comparison.error < 0.05):
            other, second = compared(table | change)
            better = second.error < 0.9 * comparison.error or second.worst < 0.5 * comparison.worst
            if second.grade > comparison.grade or (second.grade == comparison.grade and better):
                table, comparison = other, second
    comparison.notes += scaling.notes
    tree = _tree(rate, table | _normalisation(comparison, scaling.normalisation))
    return Match(to_toml(tree), flatten(tree), comparison, scaling.plain)


def _output(clip: Clip, rate: int, table: dict[str, Any]) -> RecipeOutput:
    tree = _tree(rate, table)
    return RecipeOutput(Recipe(tree), next(iter(tree["features"])), clip)


def _tree(rate: int, table: dict[str, Any]) -> Tree:
    """Return a recipe with the chief settings, and the others that are not at their defaults."""
    implied = {"window_length": table["fft"], "fmax": rate / 2}
    defaults = SpectrogramFeature()
    shown = {
        key: table[key]
        for key in defaults.__struct_fields__
        if key in table
        and (key in _ALWAYS_SHOWN or table[key] != implied.get(key, getattr(defaults, key)))
    }
    shown = dict(sorted(shown.items(), key=lambda item: item[0] in defaults.batch_settings))
    name = "spectrogram" if table["scale"] == "linear" else "mel"
    return {"audio": {"rate": rate}, "features": {name: {"kind": "spectrogram", **shown}}}
