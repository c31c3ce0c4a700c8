"""Problems written after the constants of AutoSteps were frozen.

Whoever changes a constant after looking at these must move them out and write new ones.
"""

import numpy as np
from scipy.special import ndtri

from benchmarks.auto_steps.case import Case, dot, with_spectrum
from benchmarks.auto_steps.tuning_cases import NO_Y


def regulator():
    """x is the gains that hold three linear plants to a variance of 1.5, which y tracks."""
    plants = np.array([1.1, 0.9, 1.4])

    def field(x, y, e):
        return y - 1.5, (plants - x) ** 2 * y + e**2 - y

    def stabilising(x):
        return x.clip(plants - 0.9, plants)

    return Case(field, 3, plants - 0.8, np.ones(3), plants - 3**-0.5, stabilising)


def median_deviation():
    """y tracks medians, and x the median distance from them. Both samples are step functions."""
    centres, spreads = np.array([2.0, -1.0, 5.0]), np.array([1.0, 0.5, 2.0])

    def field(x, y, e):
        seen = centres + spreads * e
        return (abs(seen - y) > x) - 0.5, (seen > y) - 0.5

    return Case(field, 3, np.ones(3), np.zeros(3), ndtri(0.75) * spreads)


def geometric_median():
    """Every sample has length one, however far the root."""
    centre, spreads = np.linspace(-4, 6, 8), np.geomspace(0.3, 3, 8)

    def field(x, y, e):
        gap = centre + spreads * e - x
        return gap / np.sqrt(dot(gap, gap)), y

    return Case(field, 8, np.zeros(8), NO_Y, centre)


def exponential_utility():
    """Minimises log E exp(−x·r). f divides by y, which tracks that mean."""
    means, spreads = np.array([0.3, -0.1, 0.2, 0.1]), np.array([1.0, 0.6, 0.8, 0.5])

    def field(x, y, e):
        returns = means + spreads * e
        loss = np.exp(-dot(x, returns))
        return returns * loss / np.maximum(y, 0.1), loss - y

    return Case(field, 4, np.zeros(4), np.ones(1), means / spreads**2)


def meta_learning():
    """y tracks x after one gradient step on a sampled task, and x descends the loss there."""
    hessian, best = with_spectrum(np.geomspace(0.2, 2, 6), 31), np.linspace(1, -2, 6)

    def field(x, y, e):
        adapted = x - 0.2 * (x - best - e[..., :6]) @ hessian
        gradient = (y - best - e[..., 6:12]) @ hessian
        return 0.2 * (1 + 0.3 * e[..., 12:]) * (gradient @ hessian) - gradient, adapted - y

    return Case(field, 18, np.zeros(6), np.zeros(6), best)


def wide_heating():
    """x heats a rod of 30 cells toward a profile, and y is its temperature. The noise lingers."""
    cooling = 2.5 * np.eye(30) - np.eye(30, k=1) - np.eye(30, k=-1)
    profile = 2 + np.sin(np.arange(30) / 3)

    def field(x, y, e):
        return profile - y - 0.1 * x + 0.3 * e[..., :30], x - y @ cooling + e[..., 30:]

    x_star = np.linalg.solve(np.linalg.inv(cooling) + 0.1 * np.eye(30), profile)
    return Case(field, 60, np.zeros(30), np.zeros(30), x_star, memory=0.5)


CASES = [regulator, median_deviation, geometric_median]
CASES += [exponential_utility, meta_learning, wide_heating]
