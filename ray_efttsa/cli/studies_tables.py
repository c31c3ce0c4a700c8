"""The tables that studies print."""

import math
from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING

from ray_efttsa.runs.wording import in_bytes

if TYPE_CHECKING:
    from pandas import DataFrame

_EXTRAS = {"ratio": "÷ no delay", "seconds": "seconds", "seconds_to_goal": "to the goal"}


def print_means(means: "DataFrame", error: str, seeds: int) -> None:
    extras = [name for name in _EXTRAS if name in means]
    rows = []
    for label, row in means.iterrows():
        if row["diverged"]:
            last = f"{row['diverged']:.0f} of {seeds} diverged"
        else:
            last = " ± ".join(
                filter(None, [_digits(row["error"]), _digits(row["standard_error"], 2)])
            )
        traffic = [in_bytes(row["bytes"])] if "bytes" in row else []
        rows.append([str(label), last, *(_digits(row[name]) for name in extras), *traffic])
    titles = ["run", f"last {error}", *(_EXTRAS[name] for name in extras)]
    _print([*titles, *["traffic"] * ("bytes" in means)], rows)
    if seeds > 1:
        print(f"Means over {seeds} seeds, ± the standard error.")


def print_checks(checks: "DataFrame") -> None:
    rows = []
    for title, group in checks.groupby("group", sort=False):
        rows.append([f"{title}"])
        for check in group.itertuples():
            numbers = [f"{check.predicted:.4g}", f"{check.measured:.4g}"]
            band = f"{check.low:.3g} to {check.high:.3g}"
            verdict = "pass" if check.passed else "FAIL"
            rows.append([f"  {check.case}: {check.quantity}", *numbers, band, verdict])
    _print(["check", "predicted", "measured", "allowed", ""], rows)
    print(f"{checks['passed'].sum()} of {len(checks)} checks pass.")


def _digits(value: float, count: int = 3) -> str:
    if not math.isfinite(value):
        return ""
    return f"{value:.0f}" if 100 <= abs(value) < 1e6 else f"{value:#.{count}g}".removesuffix(".")


def _print(titles: Sequence[str], rows: Iterable[Sequence[str]]) -> None:
    from rich import box
    from rich.console import Console
    from rich.table import Table

    table = Table(box=box.SIMPLE_HEAD, pad_edge=False, show_edge=False)
    for place, title in enumerate(titles):
        table.add_column(title, justify="right" if place else "left", overflow="fold")
    for row in rows:
        table.add_row(*row, style="bold red" if row[-1] == "FAIL" else None)
    console = Console(markup=False, emoji=False, highlight=False)
    if not console.is_terminal:
        console.width = 200
    console.print(table)
