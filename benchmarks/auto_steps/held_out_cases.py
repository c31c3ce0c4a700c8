"""Badly scaled problems that are held out: the default schedule is not tuned on them.

Whoever changes the method after looking at these must move them out and write new ones.
"""

import numpy as np
from sklearn import datasets

from benchmarks.auto_steps.basic_cases import NO_Y
from benchmarks.auto_steps.case import AGENTS, Case, dot, join, with_spectrum
from benchmarks.auto_steps.elusive_cases import gradient_td, pseudo_huber
from benchmarks.auto_steps.scaled_cases import identity, on_simplex, quadratic, regression, table
from benchmarks.auto_steps.tables import one_level, over_rows, sigmoid


def raw_species():
    """Softmax regression for the three irises, with a small ridge."""
    features, classes = table(datasets.load_iris)

    def term(x, row):
        scores = np.exp(join(*[dot(row[..., :5], one) for one in np.split(x, 3, axis=-1)]))
        missed = row[..., 5:] - scores / scores.sum(axis=-1, keepdims=True)
        return join(*[missed[..., i, None] * row[..., :5] for i in range(3)]) - 0.01 * x

    return one_level(term, np.c_[features, np.eye(3)[classes.astype(int)]], np.zeros(15), 8)


def raw_proline():
    """Gamma regression for a wine's proline."""
    features, _ = table(datasets.load_wine)

    def term(x, row):
        return (row[..., :1] * np.exp(-dot(row[..., 1:], x)) - 1) * row[..., 1:]

    rows = features[:, [12, 0, 1, 3, 4, 6, 9, 13]]
    return one_level(term, rows, np.r_[np.zeros(6), 6.0], 8)


def raw_pixel():
    """Ridge regression for one pixel of a digit, from the other 63."""
    features, _ = table(datasets.load_digits)
    return regression(np.delete(features, 36, 1), features[:, 36], identity, np.ones_like, 0.1, 32)


def raw_auc():
    """The square surrogate of the AUC as a saddle point. x is the weights and two mean scores."""
    features, benign = table(datasets.load_breast_cancer)
    share = benign.mean()

    def terms(x, y, row):
        features, positive = row[..., :5], row[..., 5:]
        score, up, down = dot(features, x[..., :5]), (1 - share) * positive, share * (1 - positive)
        gaps = join(up * (score - x[..., 5:6]), down * (score - x[..., 6:]))
        pull = gaps.sum(axis=-1, keepdims=True) + (1 + y) * (down - up)
        return join(-pull * features, gaps), (down - up) * score - share * (1 - share) * y

    rows = np.c_[features[:, [1, 3, 4, 7, 22]], benign]
    return over_rows(terms, rows, np.zeros(7), np.zeros(1), 8)


def raw_propensity():
    """A regression on sex and weight, with each row weighted by a logistic model y of its sex."""
    features, targets = table(datasets.load_diabetes, scaled=False)

    def terms(x, y, row):
        sex, chance = row[..., :1], sigmoid(dot(row[..., 2:6], y))
        regressors = row[..., [0, 1, 2]]
        weight = sex / chance + (1 - sex) / (1 - chance)
        f = weight * (row[..., 6:] - dot(regressors, x)) * regressors
        return f, (sex - chance) * row[..., 2:6]

    rows = np.c_[features[:, 1] - 1, features[:, [2, 10, 0, 3, 6]], targets]
    return over_rows(terms, rows, np.zeros(3), np.zeros(4), 16)


def _returns(assets, seed):
    """Daily, from three factors, with volatilities from 0.1% to 3%."""
    rng = np.random.default_rng(seed)
    common = rng.normal(size=(3000, 3)) @ rng.normal(size=(3, assets))
    returns = 0.05 + common / 2 + 0.3 * rng.standard_t(6, (3000, assets))
    return returns * np.geomspace(1e-3, 3e-2, assets)


def daily_portfolio():
    """Mean and variance of 20 assets. y tracks the mean return."""

    def terms(x, y, row):
        return row - 6 * (dot(row, x) - y) * row, dot(row, x) - y

    return over_rows(terms, _returns(20, 101), np.zeros(20), np.zeros(1), 8)


def entropic_portfolio():
    """Minimises log E exp(−5·return) over 8 assets. y tracks that mean."""

    def terms(x, y, row):
        weight = np.exp(-5 * dot(row, x))
        return weight / y * row, weight - y

    return over_rows(terms, _returns(8, 102), np.zeros(8), np.ones(1), 8)


def raw_transfer():
    """SOBA for the prior of a ridge regression on some wines, so that it fits the others."""
    features = table(datasets.load_wine)[0][:, [0, 1, 4, 9, 12, 13]]

    def terms(x, fast, row):
        y, v, train, test = fast[..., :5], fast[..., 5:], row[..., 1:6], row[..., 7:]
        inner = (row[..., :1] - dot(train, y)) * train + x - y
        outer = (row[..., 6:7] - dot(test, y)) * test - dot(train, v) * train - v
        return v - 1e-3 * x + 0 * train, join(inner, outer)

    return over_rows(terms, np.c_[features[::2], features[1::2]], np.zeros(5), np.zeros(10), 16)


def control_function():
    """A logistic choice with an endogenous price. y is the first stage, whose residual x uses."""
    rng = np.random.default_rng(103)
    costs = np.c_[rng.normal([40, 2], [8, 0.1], (4000, 2)), np.ones(4000)]
    shock = rng.normal(0, 3, 4000)
    price = costs @ [0.8, 20, 5] + shock
    bought = rng.random(4000) < sigmoid(11 - 0.15 * price + 0.3 * shock)

    def terms(x, y, row):
        residual = row[..., 3:4] - dot(row[..., :3], y)
        regressors = join(row[..., 2:4] + 0 * residual, residual)
        return (row[..., 4:] - sigmoid(dot(regressors, x))) * regressors, residual * row[..., :3]

    return over_rows(terms, np.c_[costs, price, bought], np.zeros(3), np.zeros(3), 16)


def wide_game_1e5():
    """A saddle point of 60 against 60 entries, whose coupling outweighs its flat directions."""
    rng = np.random.default_rng(106)
    own, other = (with_spectrum(np.geomspace(1e-5, 1, 60), seed) for seed in (106, 107))
    coupling, root = rng.normal(0, 0.02, (60, 60)), rng.normal(size=120)
    pull = np.block([[own, coupling], [-coupling.T, other]])

    def field(x, y, e):
        return np.split((root - join(x, y)) @ pull.T + 0.05 * e, 2, axis=-1)

    linearized = -pull, 0.05**2 * np.eye(120)
    return Case(field, 120, np.zeros(60), np.zeros(60), root[:60], linearized=linearized)


def lingering_1e6():
    return quadratic(40, 1e6, 108, memory=0.9)


def stiff_orthant():
    """30 entries of condition 1e4 in units from 0.1 to 100, half of them on their bound."""
    units, free = np.geomspace(0.1, 100, 30), np.arange(30) % 2
    hessian = with_spectrum(np.geomspace(1e-4, 1, 30), 109) / np.outer(units, units)
    offset = free * units @ hessian - 0.02 * (1 - free) / units

    def field(x, y, e):
        return offset - x @ hessian + 0.01 * e / units, y

    def within(x):
        return x.clip(0)

    linearized = -hessian, np.diag(0.01 / units) ** 2
    return Case(field, 30, units / 2, NO_Y, free * units, within, linearized=linearized)


def lingering_simplex():
    """24 weights, a third of them zero, under noise that forgets in about 5 steps."""
    hessian, used = with_spectrum(np.geomspace(1e-3, 1, 24), 110), np.arange(24) % 3 > 0
    offset = used / 16 @ hessian + 0.02 * used

    def field(x, y, e):
        return offset - x @ hessian + 0.005 * e, y

    start, linearized = np.full(24, 1 / 24), (-hessian, 0.005**2 * 9 * np.eye(24))
    return Case(field, 24, start, NO_Y, used / 16, on_simplex, memory=0.8, linearized=linearized)


def clinics():
    """Each agent's patients have their own mean age and weight, and their own intercept."""
    centres = np.array([[35, 70, 4], [50, 85, -6], [65, 78, 1], [78, 66, 1.0]])
    spreads, truth = np.array([8, 12]), np.array([0.6, 0.3, 70])

    def field(x, y, e):
        row = join(e[..., 3:5] + spreads * e[..., :2], np.ones_like(e[..., :1]))
        return (dot(row, truth - x) + e[..., 5:] + 10 * e[..., 2:3]) * row, y

    means = np.c_[centres[:, :2], np.ones(AGENTS)]
    second = means.T @ means / AGENTS + np.diag([*spreads**2, 0])
    root = truth + np.linalg.solve(second, centres[:, 2] @ means / AGENTS)
    sampled = np.random.default_rng(111).normal(size=(AGENTS, 50_000, 3))
    samples = field(root, None, join(sampled, np.repeat(centres[:, None], 50_000, 1)))[0]
    covariance = np.mean([np.cov(one.T) for one in samples], axis=0)
    return Case(field, 3, np.zeros(3), NO_Y, root, shards=centres, linearized=(-second, covariance))


def raw_magnesium():
    """Pseudo-Huber regression for a wine's magnesium."""
    features, _ = table(datasets.load_wine)
    return pseudo_huber(features[:, [4, 0, 2, 3, 8, 12, 13]], 3, 8)


def raw_expectile():
    """The 0.9-expectile of a tumour's worst area."""
    features, _ = table(datasets.load_breast_cancer)

    def term(x, row):
        residual = row[..., :1] - dot(row[..., 1:], x)
        return np.where(residual.real > 0, 0.9, 0.1) * residual * row[..., 1:]

    return one_level(term, features[:, [23, 0, 1, 3, 6, 13, 30]], np.zeros(6), 8)


def insurance_claims():
    """Tweedie regression with the power 1.5. Nine policies in ten have no claim."""
    rng = np.random.default_rng(112)
    age, value = rng.uniform(18, 80, 8000), rng.lognormal(9.5, 0.5, 8000)
    features = np.c_[age, value, rng.random(8000) < 0.3, np.ones(8000)]
    truth = np.array([-0.015, 2e-5, 0.4, 5.5])
    claims = (rng.random(8000) < 0.1) * rng.gamma(2, 5, 8000) * np.exp(features @ truth)

    def term(x, row):
        root = np.exp(dot(row[..., 1:], x) / 2)
        return (row[..., :1] / root - root) * row[..., 1:]

    return one_level(term, np.c_[claims, features], np.zeros(4), 32, truth)


def dose_response():
    """A least-squares fit of a logistic curve's height, slope and offset to doses in mg."""
    rng = np.random.default_rng(113)
    dose = rng.uniform(0, 400, 2000)
    effect = 80 * sigmoid(0.03 * dose - 4.5) + rng.normal(0, 6, 2000)

    def term(x, row):
        share = sigmoid(x[..., 1:2] * row[..., :1] + x[..., 2:])
        slope = x[..., :1] * share * (1 - share)
        return (row[..., 1:] - x[..., :1] * share) * join(share, slope * row[..., :1], slope)

    return one_level(term, np.c_[dose, effect], np.array([100, 0.01, -2]), 8, [80, 0.03, -4.5])


def raw_discriminant():
    """Fisher's discriminant for two wines. y tracks the features' mean."""
    features, classes = table(datasets.load_wine)

    def terms(x, y, row):
        centred = row[..., 1:] - y
        return (row[..., :1] - dot(centred, x)) * centred, centred

    rows = np.c_[2 * classes - 1, features[:, [0, 1, 3, 4, 12]]][classes < 2]
    return over_rows(terms, rows, np.zeros(5), np.zeros(5), 8)


def fourier_tdc():
    return gradient_td(np.cos(np.outer(np.linspace(0, np.pi, 40), np.arange(7))), True, 115)


def tiled_gtd2():
    """Overlapping triangles, whose heights range from 1 to 100."""
    hats = (1 - abs(np.arange(25)[:, None] - np.arange(0, 25, 6)) / 6).clip(0)
    return gradient_td(hats * np.geomspace(1, 100, 5), False, 116)


def raw_dual():
    """Ridge regression for a digit from its 16 central pixels, as a saddle point with a dual y."""
    features, digits = table(datasets.load_digits)

    def terms(x, y, row):
        pixels = row[..., 1:]
        return dot(pixels, y) * pixels - 0.01 * x, (row[..., :1] - dot(pixels, x + y)) * pixels

    central = np.arange(64).reshape(8, 8)[2:6, 2:6].ravel()
    return over_rows(terms, np.c_[digits, features[:, central]], np.zeros(16), np.zeros(16), 8)


CASES = [raw_species, raw_proline, raw_pixel, raw_auc, raw_propensity, daily_portfolio]
CASES += [entropic_portfolio, raw_transfer, control_function, wide_game_1e5, lingering_1e6]
CASES += [stiff_orthant, lingering_simplex, clinics]
CASES += [raw_magnesium, raw_expectile, insurance_claims, dose_response, raw_discriminant]
CASES += [fourier_tdc, tiled_gtd2, raw_dual]
