"""Four agents with different data and speeds of 8:4:2:1, corrected and as the paper has it.

python benchmarks/unequal_agents.py          # on Ray actors, whose oracles sleep
python benchmarks/unequal_agents.py --sim    # in virtual time
"""

import time
from collections.abc import Sequence

import numpy as np
import typer

import ray_efttsa as ef

SPEEDS = (8, 4, 2, 1)
SIZE = 8
VARIANTS = {
    "plain": {},
    "top-1 of 8": {"compressor": ef.TopK(k=1)},
    "K = 4": {"local_steps": 4},
    "top-1 of 8, K = 4": {"compressor": ef.TopK(k=1), "local_steps": 4},
}


def equations(agents: int = 4) -> tuple[np.ndarray, np.ndarray]:
    """Agent i's direction is bᵢ − Aᵢz: a coupled pair with its own scales and its own root."""
    rng, identity = np.random.default_rng(0), np.eye(SIZE)
    shift = np.roll(identity, 1, axis=0)
    coupled = np.block([[identity / 2, shift.T / 2], [-shift, identity]])
    matrices = coupled * rng.uniform(0.5, 1.5, (agents, 1, 2 * SIZE))
    return matrices, rng.normal(0, 2, (agents, 2 * SIZE))


def root(agents: int = 4, weights: Sequence[float] | None = None) -> np.ndarray:
    return np.linalg.solve(*(np.average(part, 0, weights) for part in equations(agents)))


def shards(noise: float, pauses: Sequence[float] = (0, 0, 0, 0), dtype=float, **rest) -> ef.Problem:
    """One oracle for each pause, which is the seconds that a call takes."""

    def shard(matrix, offset, pause):
        def oracle(x, y, rng):
            if pause:
                time.sleep(pause)
            h = offset - matrix @ np.concatenate([x, y]) + rng.normal(0, noise, offset.size)
            return np.split(h, 2)

        return oracle

    oracles = list(map(shard, *equations(len(pauses)), pauses))
    return ef.Problem(oracles, np.zeros(SIZE, dtype), np.zeros(SIZE, dtype), **rest)


def squared_error(result: ef.Result, truth: np.ndarray) -> float:
    return float(np.sum((np.concatenate([result.x, result.y]) - truth) ** 2))


def main(sim: bool = False, steps: int = 4000, noise: float = 0.5, pause: float = 0.001) -> None:
    problem = shards(noise, [0 if sim else pause * max(SPEEDS) / speed for speed in SPEEDS])
    engine = ef.Simulator(speeds=SPEEDS, jitter=0.2) if sim else ef.Ray()
    print("setting             literal  corrected    ratio")
    for name, settings in VARIANTS.items():
        settings = settings | {"steps": steps, "timing": ef.Async(), "engine": engine}
        literal, corrected = (
            squared_error(ef.solve(problem, literal=literal, **settings), root())
            for literal in (True, False)
        )
        print(f"{name:18} {literal:8.2g} {corrected:10.2g} {literal / corrected:8.0f}", flush=True)


if __name__ == "__main__":
    typer.run(main)
