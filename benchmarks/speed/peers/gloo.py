"""All-reduce with torch.distributed."""

import multiprocessing
import os
import tempfile
from time import perf_counter

import numpy as np

from benchmarks.speed.workload import AGENTS, STEP_SIZE, sample, start


def _rank(rank, folder, size, seconds, results):
    os.environ["GLOO_SOCKET_IFNAME"] = "lo"
    import torch
    import torch.distributed as dist

    torch.set_num_threads(1)
    dist.init_process_group("gloo", f"file://{folder}/store", rank=rank, world_size=AGENTS)
    z, rng = torch.from_numpy(start(size)), np.random.default_rng(rank)

    def timed(rounds):
        began = perf_counter()
        for _ in range(rounds):
            h = torch.from_numpy(sample(z.numpy(), rng))
            dist.all_reduce(h)
            z.add_(h, alpha=STEP_SIZE / AGENTS)
        return rounds / (perf_counter() - began)

    timed(3)
    rounds = torch.tensor(int(seconds * timed(20)) + 1)
    dist.broadcast(rounds, 0)
    results.put(timed(int(rounds)))
    dist.destroy_process_group()


def all_reduce(size, seconds):
    context = multiprocessing.get_context("forkserver")
    context.set_forkserver_preload(["torch"])
    results = context.Queue()
    with tempfile.TemporaryDirectory() as folder:
        ranks = [
            context.Process(target=_rank, args=(rank, folder, size, seconds, results))
            for rank in range(AGENTS)
        ]
        for process in ranks:
            process.start()
        rates = [results.get(timeout=300) for _ in ranks]
        for process in ranks:
            process.join()
    return min(rates)
