import dataclasses
import math
import re
import subprocess
import sys

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from ray_efttsa.core.errors import InputError
from ray_efttsa.problems import BilevelModel, CompositionalDerivatives
from ray_efttsa.problems.autodiff import Rows, check_bilevel, check_compositional
from tests.problems.autodiff import by_hand

BILEVEL = by_hand.logistic_derivatives(*[Rows(*by_hand.table(50, i), batch=8) for i in (0, 1)])
LOSSES = dict(zip(["inner_loss", "outer_loss"], by_hand.logistic_losses(np), strict=True))
RISK = by_hand.risk_derivatives(Rows(by_hand.table(50, 0)[0], batch=8), Rows([1.0, 2, 3], batch=2))


def check(model):
    if isinstance(model, BilevelModel):
        return check_bilevel(model, np.zeros(3), {"w": np.zeros(3), "b": 0.0}, **LOSSES)
    y = {"first": 0.0, "second": 0.0}
    return check_compositional(model, np.zeros(3), y, outer_loss=by_hand.risk)


def blamed(attempt):
    with pytest.raises(InputError) as caught:
        attempt()
    return re.findall(r"(\S+) is off by", str(caught.value))


def test_right_derivatives_pass():
    errors = check(BILEVEL) | check(RISK)
    assert len(errors) == 7
    assert max(errors.values()) <= 1e-4


@pytest.mark.parametrize(
    ("model", "name", "key"),
    [
        (BILEVEL, "inner_grad", "w"),
        (BILEVEL, "inner_hvp", "b"),
        (BILEVEL, "inner_cross", None),
        (BILEVEL, "outer_grad_y", "b"),
        (BILEVEL, "outer_grad_x", None),
        (RISK, "inner_vjp", None),
        (RISK, "outer_grad", "first"),
    ],
)
@pytest.mark.parametrize("factor", [1.001, -1, 0, np.nan])
def test_the_one_wrong_derivative_is_named(model, name, key, factor):
    def spoiled(*arguments):
        right = getattr(model, name)(*arguments)
        return right | {key: factor * right[key]} if key else factor * right

    wrong = dataclasses.replace(model, **{name: spoiled})
    assert blamed(lambda: check(wrong)) == [f"{name}[{key!r}]" if key else name]


def test_a_forgotten_direct_term_is_named():
    assert blamed(lambda: check(dataclasses.replace(BILEVEL, outer_grad_x=None))) == [
        "outer_grad_x"
    ]


def test_subclasses_are_checked_on_the_batch_that_they_draw():
    class Quadratic(BilevelModel):
        def inner(self, x, y, v, rng):
            slope = rng.normal()
            return y - slope * x, v, -slope * v

        def outer(self, x, y, rng):
            return None, y

        def hvp(self, x, y, v, rng):
            return 2 * v

    losses = {
        "inner_loss": lambda x, y, rng: (y - rng.normal() * x) ** 2 / 2,
        "outer_loss": lambda x, y, rng: y**2 / 2,
    }
    assert blamed(lambda: check_bilevel(Quadratic(), 0, 0, **losses)) == ["hvp"]


def one_gradient(loss, gradient, y):
    model = CompositionalDerivatives(
        inner_value=lambda x, rng: x,
        inner_vjp=lambda x, u, rng: u,
        outer_grad=lambda y, rng: gradient(y),
    )
    return check_compositional(model, y, y, outer_loss=lambda y, rng: loss(y))


@settings(derandomize=True, max_examples=60, deadline=None)
@given(st.integers(-6, 6), st.integers(-8, 8), st.sampled_from([np.float32, np.float64]))
def test_the_verdict_holds_at_any_scale_and_precision(length, height, dtype):
    unit, size = 10.0**length, 10.0**height
    y = np.array([1, -2, 0.5]) * unit

    def loss(y):
        return float(size * np.sin(y.astype(dtype) / unit).sum())

    def gradient(y):
        return size / unit * np.cos(y.astype(dtype) / unit)

    assert one_gradient(loss, gradient, y)["outer_grad"] < 1e-2
    assert blamed(lambda: one_gradient(loss, lambda y: 1.05 * gradient(y), y)) == ["outer_grad"]


def test_kinks_and_narrow_domains_raise_no_false_alarm():
    assert (
        one_gradient(lambda y: abs(y).sum(), np.sign, np.linspace(-1, 1, 200))["outer_grad"] < 1e-4
    )
    assert one_gradient(math.log, lambda y: 1 / y, 1e-4)["outer_grad"] < 1e-4


def test_randomness_from_elsewhere_is_reported():
    rng = np.random.default_rng(0)
    with pytest.raises(InputError, match="outer_grad cannot be checked"):
        one_gradient(lambda y: y + rng.normal(), lambda y: 1, 1.0)


def test_the_checker_loads_neither_torch_nor_jax():
    script = "import sys, ray_efttsa.problems.autodiff; print({'torch', 'jax'} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", script], text=True) == "set()\n"
