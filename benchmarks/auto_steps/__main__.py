"""Prints the default schedule's error as a multiple of that of the best hand-set steps."""

from typing import Annotated

import numpy as np
import typer

from benchmarks.auto_steps import held_out_cases, revision_cases, tuning_cases, untuned_cases
from benchmarks.auto_steps.grid import SETTINGS
from benchmarks.auto_steps.study import compare

BUILDERS = held_out_cases.CASES + untuned_cases.CASES + revision_cases.CASES + tuning_cases.CASES
CASES = {build.__name__: build for build in BUILDERS}


def row(*cells: object) -> None:
    print("| " + " | ".join(map(str, cells)) + " |", flush=True)


def main(
    names: Annotated[list[str] | None, typer.Argument(help=", ".join(CASES))] = None,
    steps: int = 10_000,
    seeds: int = 4,
) -> None:
    """Ratios of root-mean-square error, on 4 simulated agents. * held out, † never tuned on."""
    if unknown := set(names or ()) - CASES.keys():
        raise typer.BadParameter(f"Unknown problems: {', '.join(sorted(unknown))}.")
    row("Problem", *SETTINGS, "Probes", "Back-offs")
    row(*["---"] * (len(SETTINGS) + 3))
    table = []
    for name in names or CASES:
        found = [compare(CASES[name](), setting, steps, seeds) for setting in SETTINGS.values()]
        ratios, probes, back_offs = zip(*found, strict=True)
        table.append(ratios)
        label = name + " *" * (CASES[name] in held_out_cases.CASES)
        label += " †" * (CASES[name] in untuned_cases.CASES)
        row(label, *[f"{ratio:.2f}" for ratio in ratios], f"{max(probes):.0%}", sum(back_offs))
    for label, ratios in ("Error", np.array(table)), ("Squared error", np.square(table)):
        for bound in 2, 10:
            row(f"{label} within {bound}×, of {len(table)}", *(ratios <= bound).sum(axis=0), "", "")
    row("Diverged", *np.isinf(table).sum(axis=0), "", "")


typer.run(main)
