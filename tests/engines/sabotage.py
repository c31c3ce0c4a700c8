"""A small sharded problem, ways to disturb it, and the answer that it must reach all the same."""

import os
import signal
import time

import numpy as np

import ray_efttsa as ef

SETTINGS = {"steps": 400, "compressor": ef.TopK(k=2), "schedule": ef.Harmonic(3, 6, 100)}


class Shard:
    """With a Markov chain of noise, so that a recovery has the oracle's state to bring back."""

    def __init__(self, target, mischief=None):
        self.target, self.noise, self.mischief = target, np.zeros(6), mischief

    def __call__(self, x, y, rng, k):
        if self.mischief:
            self.mischief(k)
        self.noise = 0.5 * self.noise + rng.normal(size=6)
        return y - x, self.target + self.noise - y

    def state_dict(self):
        return {"noise": self.noise}

    def load_state_dict(self, state):
        self.noise = state["noise"]


def solve(mischief=None, **settings):
    """`mischief(k)` runs before each oracle call of shard 1."""
    problem = ef.Problem([Shard(1.0), Shard(3.0, mischief)], np.zeros(6), np.zeros(6))
    return ef.solve(problem, **SETTINGS | {"checkpoint_every": 0.05} | settings)


def assert_undisturbed(result, **settings):
    calm = solve(engine="sim", **settings)
    for name in "x", "y", "last_x", "last_y", "staleness":
        np.testing.assert_array_equal(getattr(result, name), getattr(calm, name))


def once(mark, action, step=300):
    """Dawdles, so that checkpoints come first, and acts at `step` unless the file `mark` exists."""

    def mischief(k):
        if k and not mark.exists():
            time.sleep(0.005)
            if k >= step:
                mark.touch()
                action()

    return mischief


def die():
    os.kill(os.getpid(), signal.SIGKILL)


def hang():
    time.sleep(3600)
