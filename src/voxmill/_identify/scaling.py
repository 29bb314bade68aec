"""What was done to the filters' outputs: offset, logarithm, gain, factor, shift and floor."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from itertools import chain, zip_longest
from typing import Any

import numpy as np

from voxmill._base.arrays import Array
from voxmill._identify.comparison import RESAMPLED_TOLERANCE, TOLERANCE, Normalisation, fit_line
from voxmill._identify.fitting import Fitter, least_squares, roundings

_UNITS = {"ln": 1.0, "log10": float(np.log(10)), "none": 1.0}
_GAINS = (1.0, 32768.0, 32767.0)
_PEAKS = (1.0, 0.95, 0.9, 0.99, 0.999)


@dataclass
class Scaling:
    """The settings that follow the filter bank, with notes on any step that no recipe has."""

    table: dict[str, Any]
    normalisation: Normalisation = "none"
    plain: bool = True  # whether a person might have chosen every number
    clipped: bool = False  # whether the array was cut off at a ceiling
    notes: list[str] = field(default_factory=list)


class ScalingFit:
    """A fit of `y = slope * log(raw + offset) + intercept`, or the same with no logarithm.

    Each number in turn is then replaced by the roundest that fits about as well.
    """

    def __init__(self, fitter: Fitter, raw: Array, bin_weights: Array, *, each_bin: bool) -> None:
        """`raw` is the filters' outputs for the whole clip; `bin_weights` are the fitter's."""
        target = fitter.target
        cells = np.ix_(fitter.rows[fitter.rows < len(raw)], fitter.columns)
        count = min(len(raw), target.frames)
        self._all_raw, self._all = raw[:count], target.values[:count]
        self._all_unclipped, self._all_rounding = target.unclipped[:count], target.rounding[:count]
        self._raw = raw[cells].astype(np.float64) + 1e-38
        self._sample, self._rounding = target.values[cells], target.rounding[cells]
        self._each_bin = each_bin
        weights = target.unclipped[cells] * bin_weights
        self._weights = weights / (self._sample.std(axis=0) ** 2 + 1e-300)
        self._weights /= weights.sum() + 1e-300
        best = self._best_offset()
        self._limit = 1.5 * min(self._error(None), self._error(0.0), self._error(best)) + 2e-7
        offsets = chain([None, 0.0], _round_offsets(best))
        self._offset = next((x for x in offsets if self._error(x) <= self._limit), best)
        self._limit = max(self._limit, 1.2 * self._error(self._offset)) + 1e-6

    def scaling(self, power: int, peak: float) -> Scaling | None:
        """Return the settings, given the greatest sample, unless the slope is not positive."""
        log = "none" if self._offset is None else "ln"
        offset = self._offset or 0.0
        if self._each_bin:
            result = Scaling({"log": log, "offset": offset}, "each bin", plain=False)
            self._add_floor(result, *self._floor_of_bins())
            return result
        slope = float(self._line(self._offset)[0])
        if not 1e-30 < slope < 1e30:
            return None
        tables = _slopes(slope, log, power, peak)
        table = next((each for each in tables if self._fits(_slope(each, power))), tables[-1])
        slope = _slope(table, power)
        # A factor of 2 or 0.25 with no logarithm is the mark of another rate or FFT length.
        plain = _is_decade(table["factor"]) if log == "none" else _digits(table["factor"]) <= 3
        result = Scaling(table | {"offset": offset}, plain=plain)
        intercept = self._add_intercept(result, slope, power, peak)
        gain = result.table["gain"] ** power
        result.table["offset"] = float(f"{offset * gain:.12g}")
        if (scaled := result.table["gain"] * peak) in _PEAKS:
            step = f"The audio was scaled to a peak of {scaled:g}"
            result.notes.append(f"{step}: gain suits only this clip.")
        predicted = slope * _levels(self._all_raw[self._all == self._all.min()], self._offset)
        noise = 3 * self._limit * float(np.median(self._sample.std(axis=0)))
        within = noise + float(self._all_rounding.flat[self._all.argmin()]) + 3e-7 * abs(intercept)
        alone = 0.1 * self._all.std() if len(predicted) == 1 else 0
        floored = predicted.min() + intercept < self._all.min() - 3 * within - alone
        level = (self._all.min() - intercept) / slope
        self._add_floor(result, level if floored else None, within / slope, gain)
        ceiling = self._all.max()
        top = self._all == ceiling
        over = slope * _levels(self._all_raw[top], self._offset) + intercept - ceiling
        if top.sum() > 1 and over.max() > 0.01 * self._all.std():
            result.clipped = True
            result.notes.append(f"Values were then cut off at {ceiling:g}, which no recipe does.")
        return result

    def _line(self, offset: float | None) -> tuple[Any, Any]:
        levels = _levels(self._raw, offset)
        return fit_line(levels, self._sample, self._weights, each_bin=self._each_bin)

    def _gaps(self, offset: float | None, slope: Any = None, intercept: Any = None) -> Array:
        levels = _levels(self._raw, offset)
        if slope is None:
            slope, intercept = self._line(offset)
        elif intercept is None:
            intercept = self._intercept(slope)
        return np.asarray(slope * levels + intercept - self._sample)

    def _intercept(self, slope: float) -> float:
        gaps = self._sample - slope * _levels(self._raw, self._offset)
        return float((gaps * self._weights).sum() / (self._weights.sum() + 1e-300))

    def _error(self, offset: float | None, *line: Any) -> float:
        excess = np.maximum(0, np.abs(self._gaps(offset, *line)) - 0.9 * self._rounding)
        return float(np.sqrt((self._weights * excess**2).sum()))

    def _fits(self, *line: float) -> bool:
        inexact = self._limit > TOLERANCE / 4  # a resampler's ripple is no gain
        limit = max(self._limit, RESAMPLED_TOLERANCE / 2) if inexact else self._limit
        return self._error(self._offset, *line) <= limit

    def _best_offset(self) -> float:
        low, high = np.log(np.quantile(self._raw, [0.02, 1]))
        start = min(np.arange(low - 9, high + 6), key=lambda at: self._error(np.exp(at)))
        found = least_squares(
            float(start),
            lambda at: (self._gaps(np.exp(at)) * np.sqrt(self._weights)).reshape(-1, 1),
            lambda at, by: at + float(np.clip(1e-3 * by[0], -1, 1)),
            1,
        )
        return float(np.exp(found))

    def _add_intercept(self, result: Scaling, slope: float, power: int, peak: float) -> float:
        """Explain the intercept as a gain, as the loudest value, or as a shift."""
        table, factor = result.table, result.table["factor"]
        found = self._intercept(slope)
        logged = table["log"] != "none"
        gains = [*_GAINS, *(each / peak for each in _PEAKS)] if logged else []
        if self._offset:
            gains.insert(1, self._offset ** (-1 / power))  # log(1 + c * x)
        for gain in gains:
            intercept = slope * power * float(np.log(gain))
            if self._fits(slope, intercept):
                table["gain"] = gain
                if self._offset and gain == gains[1]:
                    result.plain &= _is_decade(self._offset)
                return intercept
        shifts = [0.0, *roundings(found / factor, 9)]
        shift = next((each for each in shifts if self._fits(slope, each * factor)), shifts[-1])
        mean, std, top = self._all.mean(), self._all.std(), self._all.max()
        result.plain &= _digits(shift) <= 2
        if logged and abs(top) < 1e-5 * std:
            result.plain = _digits(factor) <= 3
            shift = roundings(found / factor, 8)[-1]
            step = "Values are relative to the clip's loudest, as with ref=np.max"
            result.notes.append(f"{step}: shift suits only this clip.")
        elif not result.plain:
            shift = roundings(found / factor, 8)[-1] if shift else 0.0
            if abs(mean) < 1e-3 * std:
                step = "The array was normalised by its own statistics"
                result.notes.append(f"{step}: shift and factor suit only this clip.")
            else:
                result.notes.append(
                    "The scaling is not round, so it may depend on the clip or corpus."
                )
        table["shift"] = shift
        return float(shift * factor)

    def _floor_of_bins(self) -> tuple[float | None, float]:
        """Return the level at which bins with their own scaling go flat, if any does."""
        levels = _levels(self._all_raw, self._offset)
        slope, intercept = fit_line(levels, self._all, self._all_unclipped, each_bin=True)
        least = self._all.min(axis=0)
        has_ties = (self._all == least).sum(axis=0) > 1
        flat = has_ties & (self._all_unclipped.sum(axis=0) > 5) & (slope > 0)
        if not flat.any():
            return None, 0.0
        level = float(np.median((least - intercept)[flat] / slope[flat]))
        return (level if levels[:, flat].min() < level - 0.05 else None), 1e-3

    def _add_floor(
        self, result: Scaling, level: float | None, within: float, gain: float = 1
    ) -> None:
        """Explain the least level as a floor, or as a range below the greatest."""
        table = result.table
        if level is not None and self._offset is None:
            floors = roundings(max(0.0, level) * gain)
            close = (each for each in floors if abs(each / gain - level) <= within)
            table["floor"] = next(close, floors[-1])
            return
        if level is not None:
            floor = float(np.exp(level)) * gain
            unit = _UNITS[table["log"]]
            depth = (float(_levels(self._all_raw.max(), self._offset)) - level) / unit
            floors = [2.0 ** round(np.log2(floor)), *roundings(floor)]
            floors = [f for f in floors if abs(np.log(f / floor)) <= within] or floors[-1:]
            depths = [d for d in roundings(depth, 2) if abs(d - depth) * unit <= 2 * within]
            if _digits(floors[0]) == 1 or not depths or depths[0] <= 0:
                table["floor"] = floors[0]
                return
            table["dynamic_range"] = depths[0]
        least = gain * (self._all_raw.min() if level is None else np.exp(level))
        usual = (1e-5, 1e-10) if table["log"] == "ln" else (1e-10,)
        table["floor"] = next((f for f in usual if f < least and self._offset == 0), 0.0)
        if self._offset == 0 and level is None:
            result.notes.append("No value is low enough to show the floor, so that is a guess.")


def _levels(raw: Array, offset: float | None) -> Array:
    values = np.asarray(raw, np.float64)
    return values if offset is None else np.log(np.maximum(values + offset, 1e-38))


def _round_offsets(offset: float) -> Iterator[float]:
    yield from (10.0 ** round(np.log10(offset)), 2.0 ** round(np.log2(offset)))
    inverses = (1 / each for each in roundings(1 / offset))
    yield from filter(None, chain(*zip_longest(roundings(offset), inverses)))


def _slopes(slope: float, log: str, power: int, peak: float) -> list[dict[str, Any]]:
    """Return ways to have about this slope, the most usual first. The last has it exactly."""
    if log == "none":
        ways = [("none", 1.0, gain) for gain in (*_GAINS, *(each / peak for each in _PEAKS))]
    else:
        ways = [("ln", 1.0, 1.0), *(("log10", factor, 1.0) for factor in (1.0, 10.0, 20.0))]
    logs = ("none",) if log == "none" else ("ln", "log10")
    for digits in (1, 2, 3):
        ways += [(each, roundings(slope * _UNITS[each], digits)[-1], 1.0) for each in logs]
    ways.append((log, roundings(slope, 8)[-1], 1.0))
    return [{"log": a, "factor": b, "gain": c} for a, b, c in ways]


def _slope(table: dict[str, Any], power: int) -> float:
    return float(table["factor"] * table["gain"] ** power / _UNITS[table["log"]])


def _is_decade(value: float) -> bool:
    return bool(np.isclose(value, 10.0 ** round(np.log10(value)), rtol=1e-9, atol=0))


def _digits(value: float) -> int:
    return next(n for n in range(1, 18) if float(f"{value:.{n}g}") == value)
