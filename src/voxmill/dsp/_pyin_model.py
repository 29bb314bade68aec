"""pYIN's settings, checked and turned into the tables that its kernels read."""

import math
from dataclasses import dataclass
from functools import lru_cache
from numbers import Integral
from typing import Literal, NamedTuple

import numpy as np

from voxmill._base.arrays import Array
from voxmill._base.errors import SettingError

Variant = Literal["0.9", "0.11"]

# librosa takes log(p + TINY), so an event of probability 0 costs FLOOR and is still possible.
TINY = float(np.finfo(np.float64).tiny)
FLOOR = math.log(TINY)


@dataclass(frozen=True)
class PyinSettings:
    """The arguments of `pyin`, under the same names, with the lengths resolved."""

    fmin: float
    fmax: float
    sr: float
    frame_length: int
    hop_length: int
    variant: Variant
    win_length: int | None = None
    n_thresholds: int = 100
    beta_parameters: tuple[float, float] = (2, 18)
    boltzmann_parameter: float = 2
    resolution: float = 0.1
    max_transition_rate: float = 35.92
    switch_prob: float = 0.01
    no_trough_prob: float = 0.01

    def __post_init__(self) -> None:
        def require(holds: bool, name: str, wanted: str) -> None:
            if not holds:
                raise SettingError(name, f"is {getattr(self, name)!r}, but must be {wanted}.")

        require(self.variant in ("0.9", "0.11"), "variant", "'0.9' or '0.11'")
        for name in ("frame_length", "hop_length", "n_thresholds"):
            value = getattr(self, name)
            require(isinstance(value, Integral) and int(value) > 0, name, "a positive integer")
        for name in ("sr", "fmin", "fmax", "resolution", "boltzmann_parameter"):
            value = getattr(self, name)
            require(value is not None and 0 < value < math.inf, name, "a positive number")
        for name in ("switch_prob", "no_trough_prob"):
            require(0 <= getattr(self, name) <= 1, name, "from 0 to 1")
        require(0 <= self.max_transition_rate < math.inf, "max_transition_rate", "0 or more")
        shape = self.beta_parameters
        require(len(shape) == 2 and min(shape) > 0, "beta_parameters", "two positive numbers")
        require(self.fmin < self.fmax, "fmin", f"below fmax ({self.fmax:g})")
        require(self.fmax <= self.sr / 2, "fmax", f"at most half the rate ({self.sr / 2:g})")
        if self.variant == "0.11":
            least = math.floor(self.sr / self.fmin) + 2
            require(self.frame_length >= least, "frame_length", f"{least} to hold a period of fmin")
        else:
            fits = isinstance(self.window, Integral) and 0 < self.window < self.frame_length
            require(fits, "win_length", f"an integer from 1 to {self.frame_length - 1}")
        require(self.shortest_lag < self.longest_lag, "frame_length", "longer, for this fmax")

    @property
    def window(self) -> int:
        """The samples that variant 0.9 compares at each lag; 0 in 0.11, which uses all it can."""
        if self.variant == "0.11":
            return 0
        return self.frame_length // 2 if self.win_length is None else self.win_length

    @property
    def shortest_lag(self) -> int:
        return math.floor(self.sr / self.fmax)

    @property
    def longest_lag(self) -> int:
        return min(math.ceil(self.sr / self.fmin), self.frame_length - self.window - 1)

    def short_frame_warning(self) -> str | None:
        """Return a warning if the frame is too short for the lowest pitch to be found well."""
        period = self.sr / self.fmin
        if period < self.frame_length - (self.window or math.ceil(self.frame_length / 2)):
            return None
        return (
            f"a frame of {self.frame_length} samples holds less than two periods of fmin "
            f"({self.fmin:.1f} Hz at a rate of {self.sr:g}), so low pitch may be missed. "
            f"Raise fmin, or raise frame_length to {2 * math.ceil(period) + 2} or more."
        )


class Lags(NamedTuple):
    """Where the difference function is taken, in samples."""

    frame: int
    window: int
    hop: int
    shortest: int
    longest: int
    tiny: float  # keeps a silent frame from dividing 0 by 0


class Troughs(NamedTuple):
    """How troughs of the difference function become probabilities of pitch bins."""

    thresholds: Array
    cumulative: Array  # [i] is the total weight of the first i thresholds
    ceiling: float  # the thresholds above this have no weight, to float64's precision
    first_share: Array  # [m] is the part that the first of m troughs gets
    decay: float  # each later trough's part, over the part of the one before
    no_trough: float
    lowest_period: float
    per_octave: int
    bins: int
    hopeless: float  # a candidate this much less likely than its unvoiced twin is on no best path


class Moves(NamedTuple):
    """Log transition weights. Bin j is reached from bin j - reach + i with weight band[i]."""

    bins: int
    reach: int
    width: int
    band: Array  # padded to whole vectors with minus infinity
    scale: Array  # makes the moves from each bin sum to 1; padded to whole tiles
    stay: float
    switch: float
    margin: float  # the most that a path can gain by swapping one state for its twin


class Model(NamedTuple):
    """All the tables that pYIN's kernels read, for one choice of settings."""

    lags: Lags
    troughs: Troughs
    moves: Moves
    initial: Array  # (2, padded bins) log probabilities: voiced, then unvoiced
    frequencies: Array


@lru_cache(maxsize=16)
def build_model(settings: PyinSettings, dtype: str) -> Model:
    """Make the tables for audio of this element type."""
    per_semitone = math.ceil(1 / settings.resolution)
    per_octave = 12 * per_semitone
    bins = math.floor(per_octave * np.log2(settings.fmax / settings.fmin)) + 1
    moves = _moves(settings, per_semitone, bins)
    lags = Lags(
        int(settings.frame_length),
        int(settings.window),
        int(settings.hop_length),
        settings.shortest_lag,
        int(settings.longest_lag),
        float(np.finfo(dtype).tiny),
    )
    edges = np.linspace(0, 1, settings.n_thresholds + 1)
    rate = float(settings.boltzmann_parameter)
    sharing = np.maximum(1, np.arange(lags.longest + 1))
    cumulative = np.array([beta_distribution(x, *settings.beta_parameters) for x in edges])
    troughs = Troughs(
        thresholds=edges[1:].copy(),
        cumulative=cumulative,
        ceiling=float(edges[np.flatnonzero(cumulative < 1)[-1] + 1]) + 1e-6,
        first_share=np.expm1(-rate) / np.expm1(-rate * sharing),
        decay=math.exp(-rate),
        no_trough=float(settings.no_trough_prob),
        lowest_period=float(settings.sr / settings.fmin),
        per_octave=per_octave,
        bins=bins,
        hopeless=math.exp(-moves.margin),
    )
    initial = np.full((2, len(moves.scale)), -np.inf, np.float32)
    initial[:, :bins] = -math.log(bins)
    if settings.variant == "0.9":
        initial[0, :bins] = FLOOR
    frequencies = settings.fmin * 2 ** (np.arange(bins) / per_octave)
    return Model(lags, troughs, moves, initial, frequencies)


def _moves(settings: PyinSettings, per_semitone: int, bins: int) -> Moves:
    semitones = round(settings.max_transition_rate * 12 * settings.hop_length / settings.sr)
    width = per_semitone * semitones + 1
    # The triangle's weights, for moves from `first` bins on.
    steps = np.minimum(np.arange(width), np.arange(width)[::-1])
    if width % 2:
        first, weights = -(width // 2), (steps + 1) / (width // 2 + 1)
    else:
        first, weights = -(width // 2) + 1 - bins % 2, (2 * steps + 1) / width
    distance = first + np.arange(width)
    possible = np.abs(distance) < bins
    distance, weights = distance[possible], weights[possible]
    totals = np.convolve(np.ones(bins), weights[::-1])[distance[-1] :][:bins]
    stay, switch = (math.log(p + TINY) for p in (1 - settings.switch_prob, settings.switch_prob))
    return Moves(
        bins=bins,
        reach=int(distance[-1]),
        width=len(weights),
        band=_padded(np.log(weights[::-1]), 16),
        scale=_padded(-np.log(totals), 64),
        stay=stay,
        switch=switch,
        margin=2 * abs(stay - switch) + 0.01,
    )


def _padded(values: Array, multiple: int) -> Array:
    """Add room for a vector that starts at the last value, and then fill up to a multiple."""
    tail = np.full(15 + -(len(values) + 15) % multiple, -np.inf)
    return np.concatenate([values, tail]).astype(np.float32)


def beta_distribution(x: float, a: float, b: float) -> float:
    """Return the regularised incomplete beta function I_x(a, b), without needing SciPy.

    It sums the hypergeometric series of DLMF 8.17.8, whose terms are all positive, on the side of
    the mean where that converges quickly.
    """
    if x <= 0 or x >= 1:
        return float(x >= 1)
    if x > (a + 1) / (a + b + 2):
        return 1 - _beta_series(1 - x, b, a)
    return _beta_series(x, a, b)


def _beta_series(x: float, a: float, b: float) -> float:
    total = term = 1.0
    n = 0
    while term > 1e-17 * total:
        term *= x * (a + b + n) / (a + 1 + n)
        total += term
        n += 1
    log_beta = math.lgamma(a) + math.lgamma(b) - math.lgamma(a + b)
    return math.exp(a * math.log(x) + b * math.log1p(-x) - log_beta) * total / a
