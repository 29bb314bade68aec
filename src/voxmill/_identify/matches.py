"""Recipes that may have made the array: the built-in ones, and those that the search finds."""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import product
from typing import Any

import numpy as np

from voxmill._base.errors import VoxmillError
from voxmill._features.spectrogram import SpectrogramFeature
from voxmill._identify.evidence import Clip, Target
from voxmill._identify.probe import EPSILONS, Guess, Probe
from voxmill._identify.scaling import Scaling, ScalingFit
from voxmill._identify.verdict import TOLERANCE, Normalisation, Output, Verdict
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
    verdict: Verdict
    plain: bool

    @property
    def rank(self) -> tuple[int, bool, float]:
        """Less is better. Errors far below the tolerance are all alike."""
        verdict = self.verdict
        return (
            -verdict.grade,
            not (self.plain and verdict.grade),
            max(verdict.error, TOLERANCE / 50),
        )

    @property
    def needs_no_excuse(self) -> bool:
        """Whether every value fits, with no step that a recipe lacks."""
        return self.verdict.grade == 2 and self.plain

    @property
    def grid(self) -> tuple[float, ...]:
        """The lengths of a searched recipe's FFT and hop, in seconds."""
        lengths = (n for key, n in self.settings.items() if key.endswith((".fft", ".hop")))
        return tuple(n / self.settings["audio.rate"] for n in lengths)

    def facts(self) -> dict[str, Any]:
        verdict = self.verdict
        error = float(f"{verdict.error:.3g}")
        return {
            "recipe": self.recipe,
            "error": error,
            "settings": self.settings,
            "notes": verdict.notes,
        }


def builtin_matches(clip: Clip, targets: list[Target]) -> list[Match]:
    """Return the built-in recipes that fit as well as any does, raw or normalised."""
    found, outputs = [], {}
    recipes = [recipe(name) for name in sorted(builtin_names(), key=extends_another)]
    for target, builtin in product(targets, recipes):
        name = builtin.name
        for key, changes in _spectrograms(builtin, target):
            try:
                changed = recipe(builtin, changes) if changes else builtin
                settings = settings_of(changed)
                alike = (settings.audio, settings.features[key])
                if alike not in outputs:
                    outputs[alike] = Output(changed, key, clip)
            except VoxmillError:  # the clip is too short for it, or is all trimmed away
                continue
            ways: tuple[Normalisation, ...] = ("none", "overall", "each bin")
            trials = []
            for way in ways[: 2 + target.centred]:
                verdict = outputs[alike].judge(target, way)
                settings_ = changes | _normalisation(verdict, way, f"features.{key}.")
                trials.append(Match(name, settings_, verdict, way == "none"))
                if verdict.grade == 2 or verdict.error == np.inf:
                    break
            found.append(max(trials, key=lambda each: each.verdict.grade))
    found = sorted((each for each in found if each.verdict.grade), key=lambda each: each.rank)
    return [
        m for m in found if m.rank[:2] == found[0].rank[:2] and m.rank[2] < 2 * found[0].rank[2]
    ]


def _spectrograms(builtin: Recipe, target: Target) -> Iterator[tuple[str, dict[str, Any]]]:
    """Yield each spectrogram that can have the array's bins, and the changes that it needs."""
    settings = settings_of(builtin)
    for key, feature in settings.known.items():
        if isinstance(feature, SpectrogramFeature):
            changes: dict[str, Any] = {} if feature.enabled else {f"features.{key}.enabled": True}
            if feature.shape(settings) == (target.bins,):
                yield key, changes
            elif feature.scale != "linear" and target.bins == _OTHER_BINS:
                yield key, changes | {f"features.{key}.bins": target.bins}


def _normalisation(verdict: Verdict, way: Normalisation, prefix: str = "") -> dict[str, Any]:
    """Return the settings with which a batch would be normalised as the array is, and note them."""
    if verdict.mean is None:
        return {}
    mean, std = (
        np.vectorize(lambda x: float(f"{x:.7g}"))(v).tolist() for v in (verdict.mean, verdict.std)
    )
    how = (
        "bin by bin"
        if way == "each bin"
        else f"with a mean of {mean:.5g} and a deviation of {std:.5g}"
    )
    verdict.notes.append(
        f"The array was then normalised {how}. That applies to a batch, not to extract, "
        "and the figures may be this clip's own."
    )
    return {f"{prefix}normalise": True, f"{prefix}mean": mean, f"{prefix}std": std}


def searched_matches(probe: Probe, guess: Guess, table: dict[str, Any]) -> Iterator[Match]:
    """Complete a spectrogram's settings in each way that is left open, the likeliest first."""
    clip, rate = probe.clip, guess.rate
    banks: list[dict[str, Any]]
    if linear := guess.scale == "linear":  # each bin alone cannot show the power
        banks = [{"density": d, "power": p} for d, p in product((False, True), (1, 2))]
    else:
        areas = [True, False] if guess.equal_area is None else [guess.equal_area]
        banks = [{"equal_area": equal} for equal in areas]
    peak = float(np.abs(clip.at(rate)).max())
    grade, least = 0, np.inf
    for each_bin in (False, True)[: 1 + probe.target.centred]:
        for whole in (table | bank for bank in banks):
            try:
                raw = _output(clip, rate, whole | {"log": "none", "floor": 0.0}).values
            except VoxmillError:  # such as a clip that is too short to reflect
                continue
            if raw.shape[1] != probe.target.bins or probe.rows[2] >= len(raw):
                continue
            fit = ScalingFit(probe, raw, probe.trust(guess), each_bin=each_bin)
            if scaling := fit.scaling(whole["power"], peak):
                scaling.plain &= not linear or scaling.table.get("factor") in (1, 10, 20)
                match = _verified(probe, rate, whole | scaling.table, scaling)
                if match.verdict.grade or not each_bin or match.verdict.error < least / 3:
                    yield match  # a scaling for each bin always fits a little better
                grade = max(grade, match.verdict.grade)
                least = least if each_bin else min(least, match.verdict.error)
        if grade:
            return


def _verified(probe: Probe, rate: int, table: dict[str, Any], scaling: Scaling) -> Match:
    """Settle what shows only at the ends or in the faintest bins, by the evaluator's own output."""

    def judged(table: dict[str, Any]) -> tuple[dict[str, Any], Verdict]:
        output = _output(probe.clip, rate, table)
        return table, output.judge(probe.target, scaling.normalisation, clipped=scaling.clipped)

    table, verdict = judged(table | {"epsilon": table["epsilon"] * table.get("gain", 1) ** 2})
    changes: list[dict[str, Any]] = [{"pad_mode": "zeros"}, {"precision": "float64"}]
    changes[1:1] = [
        {"epsilon": e} for e in EPSILONS[1:] if table["power"] == 1 and table.get("gain", 1) != 1
    ]
    for change in changes:
        if verdict.worst > 5e-4 and ("pad_mode" in change or verdict.error < 0.05):
            other, second = judged(table | change)
            better = second.error < 0.9 * verdict.error or second.worst < 0.5 * verdict.worst
            if second.grade > verdict.grade or (second.grade == verdict.grade and better):
                table, verdict = other, second
    verdict.notes += scaling.notes
    tree = _tree(rate, table | _normalisation(verdict, scaling.normalisation))
    return Match(to_toml(tree), flatten(tree), verdict, scaling.plain)


def _output(clip: Clip, rate: int, table: dict[str, Any]) -> Output:
    tree = _tree(rate, table)
    return Output(Recipe(tree), next(iter(tree["features"])), clip)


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
