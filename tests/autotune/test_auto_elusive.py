"""The default schedule where a few samples mislead. Each fault is rare, so many seeds run."""

import numpy as np
import pytest

import ray_efttsa as ef
from benchmarks.auto_steps import elusive_cases, scaled_cases
from benchmarks.auto_steps.floor import floor
from benchmarks.auto_steps.grid import SETTINGS
from benchmarks.auto_steps.study import measure

pytestmark = pytest.mark.slow


@pytest.mark.parametrize(
    "build",
    [elusive_cases.narrow_huber, elusive_cases.upper_quantile, elusive_cases.yearly_counts],
    ids=["a saturated loss", "a jump", "an exponential"],
)
def test_no_seed_runs_away_or_stays_at_the_start(build):
    case = build()
    answers = [
        ef.solve(case.problem(), steps=1500, seed=seed, engine="sim").x for seed in range(20)
    ]
    assert case.error(np.array(answers)).max() < case.error(case.x0) / 4


@pytest.mark.parametrize(
    ("build", "setting"),
    [(scaled_cases.far_sighted_table, "plain"), (elusive_cases.polynomial_tdc, "K=8")],
)
def test_gradient_td_reaches_the_floor_though_its_jacobian_has_outliers(build, setting):
    case = build()
    assert measure(case, SETTINGS[setting], 10_000, seeds=2).error < 10 * floor(case, 10_000)


def test_slopes_that_overflow_do_not_end_the_run_with_numpys_error():
    case = elusive_cases.negative_binomial()
    assert measure(case, SETTINGS["K=8"], 10_000, seeds=1).error < 2 * case.error(case.x0)
