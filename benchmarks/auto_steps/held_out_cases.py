"""Problems written after the rules and constants of AutoSteps were frozen.

Whoever changes one after looking at these must move them out and write new ones.
"""

import numpy as np
from scipy.optimize import brentq
from scipy.stats import norm

from benchmarks.auto_steps.case import Case, join, with_spectrum
from benchmarks.auto_steps.tuning_cases import NO_Y


def log_penalties():
    """SOBA for a log-penalty on each of three weights, which shrinks it to a target."""
    curvatures, fits = np.array([0.5, 1.0, 2.0]), np.array([2.0, -1.0, 3.0])
    targets = np.array([0.5, -0.7, 2.5])

    def field(x, y, e):
        w, v, penalty = y[..., :3], y[..., 3:], np.exp(x)
        curvature = curvatures * e[..., :3] ** 2
        gradient = curvature * (w - fits) + penalty * w
        outer = w - targets + 0.3 * e[..., 3:]
        return -penalty * w * v, -join(gradient, (curvature + penalty) * v + outer)

    return Case(field, 6, np.zeros(3), np.zeros(6), np.log(curvatures * (fits / targets - 1)))


def calibration():
    """x is the log-scales that bring three log-normal means, which y tracks, to their targets."""
    targets, spreads = np.array([0.5, 2.0, 4.0]), np.array([1.0, 0.5, 0.8])

    def field(x, y, e):
        return targets - y, np.exp(x + spreads * e) - y

    return Case(field, 3, np.zeros(3), np.zeros(3), np.log(targets) - spreads**2 / 2)


def cournot():
    """Five firms choose quantities, and y is the price. The dearest is driven out."""
    costs = np.array([1.0, 1.5, 2.0, 2.5, 6.0])
    price = (10 + costs[:4].sum()) / 5

    def field(x, y, e):
        return y - x - costs + e[..., :5], 10 - x.sum(axis=-1, keepdims=True) - y + e[..., 5:]

    return Case(field, 6, np.ones(5), np.zeros(1), (price - costs).clip(0), lambda x: x.clip(0))


def service_rates():
    """x is the rates of three M/M/1 servers, paid for by the unit, and y their queues."""
    arrivals, costs = np.array([1.0, 2.0, 0.5]), np.array([1.0, 0.5, 2.0])

    def field(x, y, e):
        return y**2 / arrivals - costs, arrivals * (1 + 0.5 * e) * (1 + y) / x - y

    def stable(x):
        return np.maximum(x, 1.2 * arrivals)

    return Case(field, 3, 4 * arrivals, np.zeros(3), arrivals + np.sqrt(arrivals / costs), stable)


def expectiles():
    """The pull toward each is up to 50 times as strong from below as from above."""
    levels = np.array([0.6, 0.8, 0.9, 0.98])

    def mean_pull(x, level):
        above = norm.pdf(x) - x * norm.sf(x)
        return level * above - (1 - level) * (above + x)

    def field(x, y, e):
        return np.where(e > x, levels, 1 - levels) * (e - x), y

    x_star = np.array([brentq(mean_pull, 0, 5, (level,)) for level in levels])
    return Case(field, 4, np.full(4, 5.0), NO_Y, x_star)


def wide_saddle():
    """Solves A·x = b for a skewed A, with y as the residual. f has no x in it."""
    skew = np.random.default_rng(41).normal(size=(24, 24)) / 20
    matrix, root = with_spectrum(np.linspace(0.4, 1.5, 24), 42) + skew - skew.T, np.sin(range(24))

    def field(x, y, e):
        return (1 + 0.5 * e[..., :24]) * (y @ matrix), (root - x) @ matrix.T - y + e[..., 24:]

    return Case(field, 48, np.zeros(24), np.zeros(24), root)


CASES = [log_penalties, calibration, cournot, service_rates, expectiles, wide_saddle]
