"""Runs the named jobs, or all. Times are CPU seconds on one thread, except in the race."""

import argparse

import torch

from benchmarks.networks import (
    cartpole,
    held_out,
    meta_weights,
    other_models,
    single_loss,
    two_levels,
)

JOBS = {
    "meta-weights": meta_weights.defaults,
    "betty": meta_weights.beside_betty,
    "race": meta_weights.race,
    "distributed": meta_weights.distributed,
    "cnn": single_loss.cnn,
    "transformer": single_loss.transformer,
    "rows": two_levels.row_weights,
    "domains": two_levels.domains,
    "robust": two_levels.robust,
    "gan": two_levels.gan,
    "cartpole": cartpole.actor_critic,
    "recurrent": other_models.recurrent,
    "autoencoder": other_models.autoencoder,
    "fine-tuning": other_models.fine_tuning,
    "vision": held_out.vision,
    "long-tail": held_out.long_tail,
    "adaptation": held_out.adaptation,
}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("jobs", nargs="*", help=f"by default all: {', '.join(JOBS)}")
    names = parser.parse_args().jobs
    if unknown := set(names) - set(JOBS):
        parser.error(f"no such job: {', '.join(unknown)}")
    torch.set_num_threads(1)
    for name in names or JOBS:
        print(name, flush=True)
        JOBS[name]()


if __name__ == "__main__":
    main()
