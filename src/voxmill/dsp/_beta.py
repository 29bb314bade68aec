"""The beta distribution function: the one thing that pYIN would need SciPy for."""

import math


def beta_distribution(x: float, a: float, b: float) -> float:
    """Return the regularised incomplete beta function I_x(a, b).

    It sums the hypergeometric series of DLMF 8.17.8, whose terms are all positive, on the side of
    the mean where that converges quickly.
    """
    if x <= 0 or x >= 1:
        return float(x >= 1)
    if x > (a + 1) / (a + b + 2):
        return 1 - _series(1 - x, b, a)
    return _series(x, a, b)


def _series(x: float, a: float, b: float) -> float:
    total, term, n = 1.0, 1.0, 0
    while term > 1e-17 * total:
        term *= x * (a + b + n) / (a + 1 + n)
        total += term
        n += 1
    log_beta = math.lgamma(a) + math.lgamma(b) - math.lgamma(a + b)
    return math.exp(a * math.log(x) + b * math.log1p(-x) - log_beta) * total / a
