"""Fitting a few numbers by least squares, and rounding them as a person would have."""

from collections.abc import Callable
from typing import TypeVar

import numpy as np

from voxmill._base.arrays import Array

_Point = TypeVar("_Point")


def misfit(residuals: Array) -> float:
    """Return about the geometric mean of the columns' norms, on which a few have little effect."""
    return float(np.exp(np.log(variances(residuals)).mean() / 2))


def variances(residuals: Array) -> Array:
    squares = np.einsum("ij,ij->j", residuals, residuals)
    return np.asarray(squares + 0.3 * np.median(squares) + 1e-14)


def descend(
    point: _Point,
    residuals: Callable[[_Point], Array],
    move: Callable[[_Point, Array], _Point],
    size: int,
    rounds: int = 8,
) -> _Point:
    """Lower the misfit by Gauss-Newton steps, damped as Levenberg and Marquardt do.

    `move` changes `size` numbers, in units that suit a finite difference.
    """
    now = residuals(point)
    for _ in range(rounds):
        weights, before = variances(now) ** -0.5, misfit(now)
        slopes = np.array(
            [((residuals(move(point, unit)) - now) * weights).ravel() for unit in np.eye(size)]
        )
        curvature = np.einsum("ik,jk->ij", slopes, slopes)  # BLAS would wake its threads for this
        gradient = np.einsum("ik,k->i", slopes, (now * weights).ravel())
        for damping in (1e-6, 1e-2, 0.3, 5):
            damped = curvature + np.diag(
                damping * np.diag(curvature) + 1e-7 * curvature.max() + 1e-12
            )
            trial = move(point, -np.linalg.solve(damped, gradient))
            if misfit(after := residuals(trial)) < before:
                point, now = trial, after
                break
        if misfit(now) > 0.98 * before:
            break
    return point


def roundings(value: float, digits: int = 7) -> list[float]:
    """Return a value to one significant digit, to two, and so on."""
    return list(dict.fromkeys(float(f"{value:.{n}g}") for n in range(1, digits + 1)))
