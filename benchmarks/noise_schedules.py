"""The noise-adaptive schedules under noise that rises and falls like a mountain.

    python benchmarks/noise_schedules.py exponents
    python benchmarks/noise_schedules.py clock

Independent copies of each problem, stacked in one vector, stand in for seeds. That is exact for
the rules with known noise. The others estimate one moment from all copies, and so estimate it
better than in a run of one copy; `--copies 1 --seeds N` measures that case.
"""

from collections.abc import Callable

import numpy as np
import typer

import ray_efttsa as ef

app = typer.Typer(add_completion=False)
STEEPNESS = 0.3
CURVATURES = 4.0 ** -np.arange(10)
EXPONENTS = {
    "WorstCase": -0.5,
    "Agnostic": -0.5,
    "Adaptive": -(1 + STEEPNESS) / 2,
    "AdaGradNorm": -(1 + STEEPNESS) / 2,
    "Dynamic": -(1 + 2 * STEEPNESS) / 2,
    "MomentEstimation": -(1 + 2 * STEEPNESS) / 2,
}
VARIANTS = {
    "sync": {},
    "async": {"timing": ef.Async()},
    "delay 8": {"timing": ef.FixedDelay(8)},
    "top-10%, K = 8": {"compressor": ef.TopK(fraction=0.1), "local_steps": 8},
}


def mountain(steps: int, steepness: float = STEEPNESS) -> Callable[[float], float]:
    """σₖ = (1 + T^2a·(2k/T − 1)²)^(−1/2), for k = 1 to T."""
    return lambda k: (1 + steps ** (2 * steepness) * (2 * (k + 1) / steps - 1) ** 2) ** -0.5


def rule_error(name: str, steps: int, copies: int, seed: int = 0) -> float:
    """The mean of Σⱼ4⁻ʲxⱼ²/2 at the answer, where R = M = L = 1 for each copy."""
    level, scale = mountain(steps), copies**0.5

    def gradient(x, rng, k):
        return CURVATURES * x + (level(k) / 10**0.5) * rng.standard_normal(x.shape)

    options = {} if name == "Agnostic" else {"radius": scale}
    if name == "WorstCase":
        options["noise"] = scale
    elif name in ("Adaptive", "Dynamic"):
        options["noise"] = lambda k: scale * level(k)
    problem = ef.Problem.from_gradients(gradient, np.full((copies, 10), 10**-0.5))
    schedule = getattr(ef, name)(**options)
    x = ef.solve(problem, steps=steps, agents=1, schedule=schedule, engine="sim", seed=seed).x
    return float(np.sum(CURVATURES * x**2) / (2 * copies))


def clock_error(schedule, level, steps: int, copies: int, seed: int = 0, **settings) -> float:
    """The squared error of the answer to a coupled linear pair, with noise of size `level(k)`."""

    def oracle(x, y, rng, k):
        noise = level(k) * rng.standard_normal((2, copies))
        return noise[0] - (x + y) / 2, noise[1] + x - y

    problem = ef.Problem(oracle, np.full(copies, 0.25), np.full(copies, 0.25))
    settings = {"agents": 2, "engine": "sim"} | settings
    result = ef.solve(problem, steps=steps, schedule=schedule, seed=seed, **settings)
    return float(np.mean(result.x**2 + result.y**2))


def clock_ratio(level, steps: int, copies: int, seeds: int = 1, **settings) -> float:
    """`NoiseClock`'s error over that of `Harmonic`, on the same samples."""
    clock, plain = (
        sum(
            clock_error(kind(3, 6, 128), level, steps, copies, seed, **settings)
            for seed in range(seeds)
        )
        for kind in (ef.NoiseClock, ef.Harmonic)
    )
    return clock / plain


@app.command()
def exponents(copies: int = 64, seeds: int = 1, longest: int = 16) -> None:
    lengths = 2 ** np.arange(10, longest + 1, 2)
    print("rule              theory  measured")
    for name, theory in EXPONENTS.items():
        errors = [
            sum(rule_error(name, int(steps), copies, seed) for seed in range(seeds))
            for steps in lengths
        ]
        slope = np.polyfit(np.log(lengths), np.log(errors), 1)[0]
        print(f"{name:17} {theory:6.2f} {slope:9.2f}", flush=True)


@app.command()
def clock(copies: int = 256, seeds: int = 1, steps: int = 2**16) -> None:
    print("setting          mountain  steady")
    for name, settings in VARIANTS.items():
        varying = clock_ratio(mountain(steps), steps, copies, seeds, **settings)
        steady = clock_ratio(lambda k: 1.0, steps // 8, copies, seeds, **settings)
        print(f"{name:16} {varying:8.3f} {steady:7.3f}", flush=True)


if __name__ == "__main__":
    app()
