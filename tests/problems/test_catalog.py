import subprocess
import sys

import numpy as np
import pytest

import ray_efttsa as ef
from ray_efttsa.core.errors import InputError
from ray_efttsa.problems.catalog import TASKS, build


@pytest.mark.parametrize("name", TASKS)
def test_a_task_is_a_function_of_its_arguments(name):
    settings = {"steps": 20, "agents": 2, "engine": "sim", "schedule": ef.Constant(0.01, 0.01)}
    first, second = (ef.solve(build(name, agents=2), **settings) for _ in range(2))
    np.testing.assert_array_equal(first.last_x, second.last_x)


@pytest.mark.parametrize(
    ("name", "given", "message"),
    [
        ("clean", {}, "Unknown task 'clean'.*hyperclean"),
        ("linear", {"data": "a.csv"}, "reads no data file.*hyperclean, regularize, portfolio"),
        ("linear", {"options": {"ignore": "a"}}, "Unknown linear option 'ignore'.*size, noise"),
        ("linear", {"options": {"size": "2.5"}}, "size must be a whole number"),
        ("portfolio", {"options": {"risk-aversion": "nan"}}, "must be a positive number"),
        ("portfolio", {"target": "y"}, "no --data"),
        ("hyperclean", {"options": {"corrupt": "2"}}, "from 0 to 1"),
        ("hyperclean", {"agents": 301}, "300 trusted rows are too few for 301 agents"),
    ],
)
def test_a_bad_choice_is_named(name, given, message):
    with pytest.raises(InputError, match=message):
        build(name, **{"agents": 2, **given})


def test_the_catalog_and_the_tasks_import_no_heavy_library():
    code = (
        "import sys, ray_efttsa.problems.catalog\n"
        "from ray_efttsa.problems.tasks import hyperclean, portfolio, regularize\n"
        "sys.exit(', '.join({'pandas', 'scipy', 'sklearn', 'ray'} & sys.modules.keys()) or 0)"
    )
    subprocess.run([sys.executable, "-c", code], check=True)
