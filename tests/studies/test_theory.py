import numpy as np
import pytest

import ray_efttsa as ef
from ray_efttsa.studies.theory import Linearisation, log_slope, quadratic_gap

JACOBIAN, GAINS = np.array([[0.5, 0.5], [-1, 1]]), np.diag([2.0, 4.0])
LINEAR = Linearisation(JACOBIAN, np.eye(2), GAINS, np.eye(2))


def test_the_lyapunov_constant_is_the_limit_of_the_exact_covariance():
    covariance = np.zeros((2, 2))
    for time in range(128, 20_000):
        step = np.eye(2) - GAINS @ JACOBIAN / time
        covariance = step @ covariance @ step.T + GAINS @ GAINS / (4 * time**2)
    assert LINEAR.constant(agents=4) == pytest.approx(time * np.trace(covariance), rel=1e-3)
    assert 8 * LINEAR.constant() == pytest.approx(43.130, abs=1e-3)
    assert 8 * LINEAR.averaged_constant() == pytest.approx(20)


def test_gains_too_small_for_the_rate_have_no_constant():
    with pytest.raises(ef.InputError, match="too small"):
        LINEAR._replace(gains=GAINS / 10).constant()


def test_the_quadratic_gap_is_that_of_three_steps_written_out():
    a, b, c = sizes = np.array([0.1, 0.2, 0.3])
    # x₁ = 5, x₂ = (1 − 2a)x₁ − aξ₁ and x₃ = (1 − 2b)x₂ − bξ₂, with variances 7 and 11.
    mean = 5 * (a + b * (1 - 2 * a) + c * (1 - 2 * b) * (1 - 2 * a))
    variance = 7 * (a * (b + c * (1 - 2 * b))) ** 2 + 11 * (b * c) ** 2
    gap = quadratic_gap(np.array([2.0]), np.array([5.0]), sizes, np.array([7.0, 11, 13]))
    assert gap == pytest.approx((mean**2 + variance) / sizes.sum() ** 2)


def test_a_slope_needs_positive_values():
    assert log_slope([1, 4, 16], [8, 1, 1 / 8]) == pytest.approx(-1.5)
    assert np.isnan(log_slope([1, 2], [1, 0]))
