"""Your own oracle: y tracks the mean of noisy readings, and x tracks the square root of y."""

import ray_efttsa as ef


def oracle(x, y, rng):
    reading = rng.normal(loc=9.0, scale=2.0)
    return y - x**2, reading - y  # (f, g): both have mean zero at the answer


problem = ef.Problem(oracle, x0=1.0, y0=1.0)
result = ef.solve(problem, steps=5_000, agents=4)
print(f"x = {result.x:.3f}")
print(f"y = {result.y:.3f}")
