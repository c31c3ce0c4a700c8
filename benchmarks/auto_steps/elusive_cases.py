"""Problems in which a few samples tell little of the Jacobian: plateaus and rare transitions."""

import numpy as np
from sklearn import datasets

from benchmarks.auto_steps.case import dot, join
from benchmarks.auto_steps.scaled_cases import table
from benchmarks.auto_steps.tables import one_level, over_rows, sigmoid


def pseudo_huber(rows, width, batch):
    """Regression for the first column. It starts at zero, where every sample is saturated."""

    def term(x, row):
        residual = row[..., :1] - dot(row[..., 1:], x)
        return residual / np.sqrt(1 + (residual / width) ** 2) * row[..., 1:]

    near = np.zeros(rows.shape[1] - 1)
    for _ in range(300):  # reweighted least squares
        weighted = rows * (1 + ((rows[:, :1] - dot(rows[:, 1:], near)) / width) ** 2) ** -0.25
        near = np.linalg.lstsq(weighted[:, 1:], weighted[:, 0])[0]
    return one_level(term, rows, 0 * near, batch, near)


def raw_perimeter():
    """A tumour's worst perimeter."""
    features, _ = table(datasets.load_breast_cancer)
    return pseudo_huber(features[:, [22, 0, 1, 3, 4, 7, 13, 19, 30]], 5, 16)


def narrow_huber():
    """A tumour's mean perimeter, with a loss that is nearly the absolute error."""
    features, _ = table(datasets.load_breast_cancer)
    return pseudo_huber(features[:, [2, 0, 1, 5, 8, 30]], 0.3, 4)


def upper_quantile():
    """The 0.9-quantile of the progression of diabetes, with the jump slightly smoothed."""
    features, targets = table(datasets.load_diabetes, scaled=False)

    def term(x, row):
        return (0.9 - sigmoid((dot(row[..., 1:], x) - row[..., :1]) / 4)) * row[..., 1:]

    rows = np.c_[targets, features[:, [2, 3, 6, 8, 10]]]
    return one_level(term, rows, np.zeros(5), 4, [6.5, 1, -1.2, 44, -195])


def yearly_counts():
    """Poisson regression with the calendar year as a feature, so a long nudge overflows."""
    rng = np.random.default_rng(3)
    years, warmth = rng.uniform(1990, 2025, 5000), rng.normal(15, 8, 5000)
    features = np.c_[years, warmth, rng.lognormal(3, 0.5, 5000), np.ones(5000)]
    truth = np.array([0.03, 0.02, 0.01, -53])
    counts = rng.poisson(np.exp(features @ truth + rng.normal(0, 0.2, 5000)))

    def term(x, row):
        return (row[..., :1] - np.exp(dot(row[..., 1:], x))) * row[..., 1:]

    return one_level(term, np.c_[counts, features], np.zeros(4), 4, truth)


def negative_binomial():
    """Counts with a mean x and a dispersion y, which matches the second moment."""
    rng = np.random.default_rng(114)
    features = np.c_[rng.normal([1010, 18], [9, 6], (5000, 2)), np.ones(5000)]
    truth = np.array([-0.01, 0.05, 12])
    counts = rng.poisson(np.exp(features @ truth) * rng.gamma(4, 1 / 4, 5000))

    def terms(x, y, row):
        mean = np.exp(dot(row[..., 1:], x))
        missed = row[..., :1] - mean
        return missed / (1 + y**2 * mean) * row[..., 1:], (missed**2 - mean) - (y * mean) ** 2

    return over_rows(terms, np.c_[counts, features], np.zeros(3), np.ones(1), 16, [*truth, 0.5])


def raw_growth():
    """Nonlinear least squares: a tumour's area as a power of its radius, plus an offset."""
    features, _ = table(datasets.load_breast_cancer)

    def term(x, row):
        power = np.exp(x[..., :1] + x[..., 1:2] * np.log(row[..., :1]))
        slope = join(power, power * np.log(row[..., :1]), power**0)
        return (row[..., 1:] - power - x[..., 2:]) * slope

    return one_level(term, features[:, [0, 3]], np.array([2.0, 1.5, 0]), 16, [1.1, 2, 0])


def gradient_td(features, corrected, seed):
    """At discount 0.99, on a walk over the features' rows that sometimes starts anew."""
    rng, states = np.random.default_rng(seed), len(features)
    now = np.repeat(np.arange(states), 20)
    then = (now + rng.integers(-1, 3, now.size)).clip(0) % states
    then = np.where(rng.random(now.size) < 0.1, rng.permutation(now), then)
    size, rewards = features.shape[1], np.sin(now / 4) + rng.normal(1, 0.5, now.size)

    def terms(x, y, row):
        now, then = row[..., :size], row[..., size:-1]
        error, expected = row[..., -1:] + dot(0.99 * then - now, x), dot(now, y)
        f = (error if corrected else expected) * now - 0.99 * expected * then
        return f, (error - expected) * now

    rows = np.c_[features[now], features[then], rewards]
    return over_rows(terms, rows, np.zeros(size), np.zeros(size), 1)


def polynomial_tdc():
    return gradient_td(np.vander(np.arange(30.0), 4), True, 104)


def radial_gtd2():
    return gradient_td(
        np.exp(-(((np.arange(30)[:, None] - np.arange(0, 31, 6)) / 7) ** 2)), False, 105
    )


CASES = [raw_perimeter, narrow_huber, upper_quantile, yearly_counts, raw_growth]
CASES += [negative_binomial, polynomial_tdc, radial_gtd2]
