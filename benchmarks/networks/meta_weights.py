"""Meta-Weight-Net (Shu et al., 2019) with 40% wrong labels, beside Betty.

The clock stops while accuracy is measured: every 50 steps, until it is first 80%.
"""

import logging
import math
from contextlib import suppress
from itertools import product
from statistics import mean, median
from time import perf_counter, process_time

import numpy as np
import torch
import torch.fx.experimental.symbolic_shapes  # or an actor would load it with the clock running
from torch import nn

import ray_efttsa as ef
from benchmarks.networks import common
from ray_efttsa.problems import autodiff

STEPS, EVERY, TARGET, SEEDS = 1500, 50, 0.8, range(10)


def start(seed):
    torch.manual_seed(seed)
    return common.cnn(), nn.Sequential(common.mlp(1, 100, 1), nn.Sigmoid())


def inner(weigher, model, batch):
    losses = common.classification(model, batch, "none")
    weights = weigher(losses.detach()[:, None])[:, 0]
    return (weights * losses).sum() / weights.sum()


def outer(weigher, model, batch):
    return common.classification(model, batch)


class Stopwatch:
    """In a race it reads wall time, and `look` says when to stop."""

    def __init__(self, racing):
        self.racing, self.clock = racing, perf_counter if racing else process_time
        self.began, self.reached = self.clock(), math.inf

    def look(self, model):
        now = self.clock()
        if self.reached == math.inf and common.accuracy(model()) >= TARGET:
            self.reached = now - self.began
        self.began += self.clock() - now
        return self.racing and self.reached < math.inf


def reweighting(model, weigher, form=None):
    noisy, _, trusted = common.mislabelled()
    data = {"inner_data": autodiff.Rows(*noisy), "outer_data": autodiff.Rows(*trusted)}
    return autodiff.bilevel(inner, outer, weigher, model, form=form, **data)


def ours(seed, steps=STEPS, racing=False, **settings):
    """Seconds to the target, and the final accuracy."""
    models, _ = start(seed), common.mislabelled()
    watch = Stopwatch(racing)
    if not settings:
        settings = {"record_every": EVERY, "callback": lambda now: watch.look(lambda: now.y)}
    result = common.solve(reweighting(*models), steps, seed, **settings)
    return watch.reached, common.accuracy(result.y)


def on_ray(seed, form):
    """Seconds to the target with an agent on each core, and the seconds outside the run.

    Actors do not wait for a callback, so its snapshots are judged afterwards, by the run's clock.
    """
    seen, began = [], perf_counter()
    settings = {"agents": 2, "engine": "ray", "record_every": EVERY, "callback": seen.append}
    result = common.solve(reweighting(*start(seed), form), 400, seed, **settings)
    outside = perf_counter() - began - result.seconds
    reached = (now.seconds for now in seen if common.accuracy(now.y) >= TARGET)
    return next(reached, math.inf), outside


def betty(seed, kind, rate, outer_rate, steps=STEPS, racing=False, period=5, batch=64):
    from betty.configs import Config, EngineConfig
    from betty.engine import Engine
    from betty.problems import ImplicitProblem

    class Inner(ImplicitProblem):
        def training_step(self, batch):
            return inner(self.outer, self.module, batch)

    class Outer(ImplicitProblem):
        def training_step(self, batch):
            return outer(None, self.inner, batch)

    class Watched(Engine):
        def validation(self):
            if watch.look(lambda: model):
                raise StopIteration

    def level(kind, name, module, rows, rate, config):
        draws = torch.tensor(
            np.random.default_rng(seed).integers(len(rows[0]), size=(steps, batch))
        )
        loader = torch.utils.data.DataLoader(
            draws, batch_size=None, collate_fn=lambda at: (rows[0][at], rows[1][at])
        )
        optimizer = torch.optim.Adam(module.parameters(), rate)
        return kind(name, config, module, optimizer, train_data_loader=loader)

    logging.disable(logging.INFO)
    (model, weigher), (noisy, _, trusted) = start(seed), common.mislabelled()
    low = level(Inner, "inner", model, noisy, rate, Config(type=kind, unroll_steps=period))
    high = level(Outer, "outer", weigher, trusted, outer_rate, Config())
    links = {"u2l": {high: [low]}, "l2u": {low: [high]}}
    engine = Watched([high, low], EngineConfig(train_iters=steps, valid_step=EVERY), links)
    watch = Stopwatch(racing)
    with suppress(StopIteration):
        engine.run()
    return watch.reached, common.accuracy(model)


def report(label, trials):
    seconds, accuracies = zip(*trials, strict=True)
    reached = f"{sum(map(math.isfinite, seconds))} of {len(seconds)} reach {TARGET:.0%}"
    final = f"{mean(accuracies):.1%} ({min(accuracies):.1%} to {max(accuracies):.1%})"
    print(f"  {label:30}{reached}, median {median(seconds):.2f} s; ends at {final}", flush=True)


def defaults():
    ours(0, steps=10)  # torch loads much on first use
    report("defaults", [ours(seed) for seed in SEEDS])


def beside_betty():
    betty(0, "darts", 1e-3, 1e-3, steps=10)
    for kind in "darts", "sama":
        for rates, period in product([(1e-3, 1e-3), (3e-3, 1e-3), (3e-3, 3e-3)], [5, 10]):
            label = "Betty {} {:g}, {:g}, {}".format(kind, *rates, period)
            report(label, [betty(seed, kind, *rates, period=period) for seed in range(3)])


def race():
    """Wall time to the target, on one core and on two. The first calls are start-up."""

    def show(label, seconds):
        print(f"  {label}: median {median(seconds):.2f} s", np.round(seconds, 1), flush=True)

    for name, first in ("ours", lambda: ours(0, 10)), ("Betty", lambda: betty(0, "sama", 0, 0, 10)):
        began = perf_counter()
        first()
        print(f"  start-up of {name}: {perf_counter() - began:.1f} s")
    show("defaults, one agent", [ours(seed, racing=True)[0] for seed in SEEDS])
    # The best rates in `beside_betty`. Its own data parallelism needs CUDA, so threads stand in.
    entrants = [("darts", 1e-3, 5, 64), ("darts", 1e-3, 10, 64), ("sama", 3e-3, 5, 64)]
    for threads, more in (2, [("darts", 1e-3, 10, 128)]), (1, []):
        torch.set_num_threads(threads)
        for kind, rate, period, batch in entrants + more:
            seconds = [betty(seed, kind, 3e-3, rate, 900, True, period, batch)[0] for seed in SEEDS]
            show(f"Betty {kind}, period {period}, batch {batch}, threads={threads}", seconds)
    # Last, so that no process of Ray's is there while Betty runs.
    for form in None, autodiff.FirstOrder(period=10):
        seconds, outside = zip(*[on_ray(seed, form) for seed in SEEDS], strict=True)
        show(f"{form or 'defaults'}, two agents on Ray", seconds)
        print(f"  start-up and close: {outside[0]:.1f} s, and then {median(outside[1:]):.1f} s")


def distributed():
    """Four agents, without and with top-5%, eight local steps and asynchrony."""
    frugal = {"compressor": ef.TopK(fraction=0.05), "local_steps": 8, "timing": ef.Async()}
    for label, settings in ("in lockstep", {}), ("top-5%, K = 8, async", frugal):
        accuracies = [ours(seed, 750, agents=4, **settings)[1] for seed in range(3)]
        print(f"  {label:26}" + ", ".join(f"{one:.1%}" for one in accuracies), flush=True)
