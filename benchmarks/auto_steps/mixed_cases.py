"""More badly scaled problems: tables, wide systems, constraints and shards."""

import numpy as np
from scipy.special import expit
from sklearn import datasets

from benchmarks.auto_steps.basic_cases import NO_Y
from benchmarks.auto_steps.case import AGENTS, Case, dot, join, with_spectrum
from benchmarks.auto_steps.scaled_cases import identity, logistic_slope, regression, table


def raw_iris():
    features, classes = table(datasets.load_iris)
    return regression(features, classes == 1, expit, logistic_slope, batch=8)


def raw_alcohol():
    """A wine's alcohol from its other twelve measurements."""
    features, _ = table(datasets.load_wine)
    return regression(features[:, 1:], features[:, 0], identity, np.ones_like, batch=4)


def raw_texture():
    """A tumour's texture from 29 features, some of them nearly collinear."""
    features, _ = table(datasets.load_breast_cancer)
    return regression(np.delete(features, 1, 1), features[:, 1], identity, np.ones_like, batch=32)


def raw_situps():
    """Poisson regression on twenty rows."""
    exercises, bodies = datasets.load_linnerud(return_X_y=True)
    return regression(np.c_[bodies, np.ones(20)], exercises[:, 1], np.exp, np.exp, batch=4)


def wide_skewed_1e6():
    """250 entries that turn as they decay, each equation and entry in a unit of its own."""
    rng = np.random.default_rng(81)
    half, skew = with_spectrum(np.geomspace(1e-3, 1, 250), 81), rng.normal(0, 0.04, (250, 250))
    equations, entries = 10 ** rng.uniform(-2, 2, (2, 250))
    noise, root = 0.01 * equations[:, None] * half, rng.normal(size=250) * entries
    pull = equations[:, None] * (half @ (np.eye(250) + skew - skew.T) @ half) / entries

    def field(x, y, e):
        return (root - x) @ pull.T + e @ noise.T, y

    return Case(field, 250, np.zeros(250), NO_Y, root, linearized=(-pull, noise @ noise.T))


def autoregression():
    """Least squares on eight correlated signals that linger, with condition number 1e4."""
    mixing, truth = with_spectrum(np.geomspace(0.01, 1, 8), 82), np.linspace(-3, 3, 8)

    def field(x, y, e):
        row = e[..., :8] @ mixing
        return (dot(row, truth - x) + 0.2 * e[..., 8:]) * row, y

    linearized = -mixing @ mixing, 0.04 * mixing @ mixing * (1 + 0.8**2) / (1 - 0.8**2)
    return Case(field, 9, np.zeros(8), NO_Y, truth, memory=0.8, linearized=linearized)


def stiff_ball():
    """A quadratic of condition 1e4, whose minimum lies outside the unit ball."""
    hessian, x_star = with_spectrum(np.geomspace(1e-4, 1, 15), 85), np.full(15, 15**-0.5)
    offset = x_star @ hessian + 0.01 * x_star

    def field(x, y, e):
        return offset - x @ hessian + 0.005 * e, y

    def within(x):
        return x / np.maximum(np.sqrt(dot(x, x)), 1)

    linearized = -hessian, 0.005**2 * np.eye(15)
    return Case(field, 15, np.zeros(15), NO_Y, x_star, within, linearized=linearized)


def wide_box():
    """120 entries between 0 and their own unit, at either bound or between."""
    units, index = np.geomspace(1e-3, 1e3, 120), np.arange(120) % 4
    hessian = with_spectrum(np.geomspace(1e-2, 1, 120), 86) / np.outer(units, units)
    x_star = index / 3 * units
    offset = x_star @ hessian + 0.1 * ((index == 3) * 1.0 - (index == 0)) / units

    def field(x, y, e):
        return offset - x @ hessian + 0.05 * e / units, y

    def within(x):
        return x.clip(0, units)

    linearized = -hessian, np.diag(0.05 / units) ** 2
    return Case(field, 120, units / 2, NO_Y, x_star, within, linearized=linearized)


def regional_prices():
    """Each agent's features have their own means, and all lie far from zero."""
    means = np.random.default_rng(87).normal([100, 5, 1990], [20, 1, 10], (AGENTS, 3))
    spreads, truth = np.array([30, 1.5, 15]), np.array([2.0, -10, 0.5, -900])

    def field(x, y, e):
        row = join(e[..., 4:] + spreads * e[..., :3], np.ones_like(e[..., :1]))
        return (dot(row, truth - x) + 20 * e[..., 3:4]) * row, y

    centres = np.c_[means, np.ones(AGENTS)]
    second = centres.T @ centres / AGENTS + np.diag([*spreads**2, 0])
    return Case(
        field, 4, np.zeros(4), NO_Y, truth, shards=means, linearized=(-second, 400 * second)
    )


CASES = [raw_iris, raw_alcohol, raw_texture, raw_situps, wide_skewed_1e6, autoregression]
CASES += [stiff_ball, wide_box, regional_prices]
