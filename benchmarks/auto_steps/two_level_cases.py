"""Problems with several variables that are both nonlinear and badly scaled."""

import numpy as np
from sklearn import datasets

from benchmarks.auto_steps.case import Case, dot, join, with_spectrum
from benchmarks.auto_steps.scaled_cases import table
from benchmarks.auto_steps.tables import over_rows


def stiff_instruments():
    """Two-stage least squares on four instruments of condition 1e4. y is the first stage."""
    mixing, effect = with_spectrum(np.geomspace(0.01, 1, 4), 88), np.array([3.0, -0.5])
    first = np.random.default_rng(88).normal(0, 2, (4, 2))

    def field(x, y, e):
        instrument, confounder = e[..., :4] @ mixing, 0.2 * e[..., 4:5]
        treatment = instrument @ first + confounder + 0.1 * e[..., 5:]
        fitted = join(dot(instrument, y[..., :4]), dot(instrument, y[..., 4:]))
        missed = treatment - fitted
        g = join(missed[..., :1] * instrument, missed[..., 1:] * instrument)
        return (dot(treatment, effect - x) + confounder) * fitted, g

    return Case(field, 7, np.zeros(2), np.zeros(8), effect)


def raw_instruments():
    """Two-stage least squares for two effects, on five instruments in units of their own."""
    rng = np.random.default_rng(91)
    instruments = rng.normal(size=(2000, 5)) @ with_spectrum(np.geomspace(0.05, 1, 5), 91)
    confounder = rng.normal(0, 0.3, (2000, 1))
    treatments = instruments @ rng.normal(size=(5, 2)) + confounder + rng.normal(0, 0.1, (2000, 2))
    outcome = treatments @ [[1.5], [-2.0]] + confounder
    rows = join(instruments * [1, 30, 0.02, 500, 4], treatments * [10, 0.1], outcome)

    def terms(x, y, row):
        instrument, treatment = row[..., :5], row[..., 5:7]
        fitted = join(dot(instrument, y[..., :5]), dot(instrument, y[..., 5:]))
        missed = treatment - fitted
        g = join(missed[..., :1] * instrument, missed[..., 1:] * instrument)
        return (row[..., 7:] - dot(treatment, x)) * fitted, g

    return over_rows(terms, rows, np.zeros(2), np.zeros(10), batch=4)


def raw_weighted():
    """Least squares on the diabetes table, weighted by a model y of the residuals' variance."""
    features, targets = table(datasets.load_diabetes, scaled=False)

    def terms(x, y, row):
        features, spread = row[..., :6], row[..., [0, 2, 5]]
        residual, weight = row[..., 6:] - dot(features, x), np.exp(-dot(spread, y))
        return weight * residual * features, (weight * residual**2 - 1) * spread

    rows = np.c_[features[:, [0, 1, 2, 3, 8, 10]], targets]
    near = [*np.linalg.lstsq(rows[:, :6], targets)[0], 0, 0, 8]
    return over_rows(terms, rows, np.zeros(6), np.array([0, 0, 10.0]), 16, near)


def raw_partialling():
    """The effects of weight and blood pressure, once y has regressed four other features out."""
    features, targets = table(datasets.load_diabetes, scaled=False)

    def terms(x, y, row):
        left = row[..., 5:] - join(*[dot(row[..., :5], one) for one in np.split(y, 3, axis=-1)])
        g = join(*[left[..., i, None] * row[..., :5] for i in range(3)])
        return (left[..., 2:] - dot(left[..., :2], x)) * left[..., :2], g

    rows = np.c_[features[:, [0, 1, 4, 5, 10, 2, 3]], targets]
    return over_rows(terms, rows, np.zeros(2), np.zeros(15), batch=8)


def raw_robust():
    """KL-robust least squares for a wine's alcohol. y tracks the mean of the rows' weights."""
    features, _ = table(datasets.load_wine)

    def terms(x, y, row):
        residual = row[..., :1] - dot(row[..., 1:], x)
        weight = np.exp(np.sqrt(1 + residual**2) / 4)
        return weight / y * residual / np.sqrt(1 + residual**2) * row[..., 1:], weight - y

    rows = features[:, [0, 1, 3, 4, 9, 12, 13]]
    near = [*np.linalg.lstsq(rows[:, 1:], rows[:, 0])[0], 1]
    return over_rows(terms, rows, np.zeros(6), np.ones(1), 8, near)


def raw_ridge():
    """SOBA for the log-penalty of a ridge regression on 30 diabetes rows, judged on others."""
    features, targets = table(datasets.load_diabetes, scaled=False)
    features, targets = features[:, :10] - features[:, :10].mean(axis=0), targets - targets.mean()
    rows = np.c_[np.tile(np.c_[features, targets][:30], (13, 1)), features[30:420], targets[30:420]]

    def terms(x, fast, row):
        y, v, train, test = fast[..., :10], fast[..., 10:], row[..., :10], row[..., 11:21]
        inner = (row[..., 10:11] - dot(train, y)) * train - np.exp(x) * y
        outer = (row[..., 21:] - dot(test, y)) * test - dot(train, v) * train - np.exp(x) * v
        return -np.exp(x) * dot(y, v) + 0 * row[..., :1], join(inner, outer)

    return over_rows(terms, rows, np.full(1, 6.0), np.zeros(20), 16, np.r_[3.5, np.zeros(20)])


CASES = [stiff_instruments, raw_instruments, raw_weighted, raw_partialling, raw_robust, raw_ridge]
