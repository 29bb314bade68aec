"""Recipes that may have made the array: the built-in ones, and those that the search finds."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from itertools import product
from typing import Any

import numpy as np

from voxmill._base.errors import VoxmillError
from voxmill._features.spectrogram import SpectrogramFeature, spectrograms_of
from voxmill._identify.comparison import (
    TOLERANCE,
    Clip,
    Comparison,
    Grade,
    Normalisation,
    RecipeOutput,
    Target,
)
from voxmill._identify.fitting import EPSILONS, Fitter, Guess
from voxmill._identify.scaling import Scaling, ScalingFit
from voxmill._recipes.recipe import Recipe, recipe, settings_of
from voxmill._recipes.toml import builtin_names, extends_another, to_toml
from voxmill._recipes.tree import Tree, flatten

_OTHER_BINS = 128  # which larger models of a family have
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


def builtin_matches(clip: Clip, targets: list[Target]) -> list[Match]:
    """Return the built-in recipes that fit as well as any does, raw or normalised."""
    found = []
    outputs = {}  # by the settings that decide them, which many recipes share
    recipes = [recipe(name) for name in sorted(builtin_names(), key=extends_another)]
    for target, builtin in product(targets, recipes):
        for key, changes in _spectrograms(builtin, target):
            try:
                changed = recipe(builtin, changes) if changes else builtin
                settings = settings_of(changed)
                alike = (settings.audio, settings.features[key])
                if alike not in outputs:
                    outputs[alike] = RecipeOutput(changed, key, clip)
            except VoxmillError:  # the clip is too short for it, or is all trimmed away
                continue
            ways: list[Normalisation] = ["none", "overall"]
            if target.centred:
                ways.append("each bin")
            trials = []
            for way in ways:
                comparison = outputs[alike].compare(target, way)
                needed = changes | _normalisation(comparison, way, f"features.{key}.")
                trials.append(Match(builtin.name, needed, comparison, plain=way == "none"))
                if comparison.grade == Grade.FULL or comparison.error == np.inf:
                    break
            found.append(max(trials, key=lambda each: each.comparison.grade))
    found = sorted((each for each in found if each.comparison.grade), key=lambda each: each.rank)
    return [
        m for m in found if m.rank[:2] == found[0].rank[:2] and m.rank[2] < 2 * found[0].rank[2]
    ]


def _spectrograms(builtin: Recipe, target: Target) -> Iterator[tuple[str, dict[str, Any]]]:
    """Yield each spectrogram, even one that is off, that can have the array's bins, and how."""
    settings = settings_of(builtin)
    for key, feature in spectrograms_of(replace(settings, features=settings.known)).items():
        changes: dict[str, Any] = {} if feature.enabled else {f"features.{key}.enabled": True}
        if feature.shape(settings) == (target.bins,):
            yield key, changes
        elif feature.scale != "linear" and target.bins == _OTHER_BINS:
            yield key, changes | {f"features.{key}.bins": target.bins}


def _normalisation(comparison: Comparison, way: Normalisation, prefix: str = "") -> dict[str, Any]:
    """Return the settings with which a batch would be normalised as the array is, and note them."""
    if comparison.mean is None:
        return {}
    mean, std = (
        np.vectorize(lambda x: float(f"{x:.7g}"))(v).tolist()
        for v in (comparison.mean, comparison.std)
    )
    if way == "each bin":
        how = "bin by bin"
    else:
        how = f"with a mean of {mean:.5g} and a deviation of {std:.5g}"
    comparison.notes.append(
        f"The array was then normalised {how}. That applies to a batch, not to extract, "
        "and the figures may be this clip's own."
    )
    return {f"{prefix}normalise": True, f"{prefix}mean": mean, f"{prefix}std": std}


def searched_matches(fitter: Fitter, guess: Guess, table: dict[str, Any]) -> Iterator[Match]:
    """Complete a spectrogram's settings in each way that is left open, the likeliest first."""
    clip, rate = fitter.clip, guess.rate
    banks: list[dict[str, Any]]
    linear = guess.scale == "linear"
    if linear:  # each bin alone cannot show the power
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
                if match.comparison.grade:
                    matched = True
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
    changes: list[dict[str, Any]] = [{"pad_mode": "zeros"}]
    if table["power"] == 1 and table.get("gain", 1) != 1:
        changes += [{"epsilon": epsilon} for epsilon in EPSILONS[1:]]
    changes.append({"precision": "float64"})
    for change in changes:
        if comparison.worst > 5e-4 and ("pad_mode" in change or comparison.error < 0.05):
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
