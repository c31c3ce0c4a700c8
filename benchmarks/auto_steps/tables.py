"""Estimating equations over a table, whose root, Jacobian and covariance are exact sums."""

import numpy as np
from scipy.special import ndtr

from benchmarks.auto_steps.basic_cases import NO_Y
from benchmarks.auto_steps.case import Case, join


def sigmoid(scores):
    return (1 + np.tanh(scores / 2)) / 2  # unlike SciPy's, it takes complex steps


def over_rows(terms, rows, x0, y0, batch, near=None):
    """The mean of `terms(x, y, row) -> (f, g)` over batches. The root is sought from `near`."""
    size = len(x0)

    def field(x, y, e):
        picked = rows[(ndtr(e) * len(rows)).astype(int)]
        y = y if y is None else y[..., None, :]
        f, g = terms(x[..., None, :], y, picked)
        return f.sum(axis=-2) / batch, g.sum(axis=-2) / batch

    def samples(z):
        return join(*terms(z[:size], z[size:], rows))

    def jacobian(z):
        """By complex steps, which lose no digits."""
        return np.array([samples(z + 1e-30j * one).imag.mean(0) for one in np.eye(z.size)]).T * 1e30

    z = join(x0, y0) if near is None else np.array(near, float)
    for step in range(100):  # Newton's method for y, and once that has settled, for both
        part = slice(size * (step < 30), None)
        z[part] -= np.linalg.solve(jacobian(z)[part, part], samples(z).mean(0)[part]) / 2
    assert np.all(abs(samples(z).mean(axis=0)) <= 1e-7 * samples(z).std(axis=0) + 1e-10)
    linearized = jacobian(z), np.cov(samples(z).T, ddof=0) / batch
    return Case(field, batch, np.array(x0), np.array(y0), z[:size], linearized=linearized)


def one_level(term, rows, x0, batch, near=None):
    def terms(x, _, row):
        f = term(x, row)
        return f, f[..., :0]

    return over_rows(terms, rows, x0, NO_Y, batch, near)
