"""Additive models: a row of values is the sum of some rows of a table, which are its *terms*.

A term below 0 stands for none.
"""

import numpy as np

from voxmill._base.arrays import Array
from voxmill.dsp._kernels.jit import kernel


@kernel
def add_terms(table: Array, terms: Array, out: Array) -> None:
    """Add to each row of `out` the rows of `table` that its `terms` name."""
    for at in range(len(terms)):
        total = out[at]
        for term in terms[at]:
            if term >= 0:
                row = table[term]
                for j in range(len(total)):
                    total[j] += row[j]


@kernel
def fit_terms(terms: Array, weights: Array, ridges: Array, residuals: Array, table: Array) -> None:
    """Fit each column of `terms` in turn to what the earlier ones leave, by ridge regression.

    `residuals` starts as each row's target times its weight, and `table` as zeros. No term is in
    two columns.
    """
    size = table.shape[1]
    totals = np.zeros(len(table), np.float32)
    for column in range(terms.shape[1]):
        for at in range(len(terms)):
            term = terms[at, column]
            if term >= 0:
                row, residual = table[term], residuals[at]
                totals[term] += weights[at]
                for j in range(size):
                    row[j] += residual[j]
        for term in range(len(table)):
            if totals[term] > 0:
                row, shrink = table[term], 1 / (totals[term] + ridges[column])
                totals[term] = 0
                for j in range(size):
                    row[j] *= shrink
        for at in range(len(terms)):
            term = terms[at, column]
            if term >= 0:
                row, residual, weight = table[term], residuals[at], weights[at]
                for j in range(size):
                    residual[j] -= weight * row[j]
