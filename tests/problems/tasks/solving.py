import pandas as pd

import ray_efttsa as ef


def solved(problem, steps, **settings):
    """The y that a user is handed, the metrics and the one table, from a run on the simulator."""
    present, problem.present = problem.present, None
    result = ef.solve(problem, steps=steps, engine="sim", **settings)
    (table,) = problem.tables(result.x, result.y).values()
    return present(result.x, result.y)[1], result.metrics, pd.DataFrame(table)
