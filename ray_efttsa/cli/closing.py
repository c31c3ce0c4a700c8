"""What the command prints when a run ends."""

import shlex
import shutil
import sys
import textwrap
from pathlib import Path
from typing import Any

from ray_efttsa.cli.loading import ProblemSource
from ray_efttsa.runs import files
from ray_efttsa.runs.reader import Run
from ray_efttsa.runs.wording import facts


def closing_summary(run: Run, source: ProblemSource) -> str:
    assert run.summary
    summary: dict[str, Any] = run.summary | {"metrics": dict(run.summary["metrics"])}
    headline = _headline(summary["metrics"]) + _distance(run)
    width = max(shutil.get_terminal_size().columns, 60)
    described = headline + facts(summary)
    paths = [("answer", str(run.path / files.ANSWER))]
    paths += [("table", str(run.path / name)) for name in summary.get("tables", ())]
    paths.append(("watch", tensorboard_command(run.path)))
    if not summary["converged"]:
        more = summary["steps"] >= run.settings["steps"]
        extension = f" --steps {2 * run.settings['steps']}" if more else ""
        paths.append(("go on", resume_command(run.path, source) + extension))

    indent = max(len(label) for label, _ in described + paths) + 4
    engine = "the simulator" if run.starts[-1]["engine"] == "Simulator" else "Ray"
    agents = run.settings["agents"]
    lines = [f"{source.name}: {agents} agent{'s' * (agents > 1)} on {engine}"]
    for label, text in described:
        first = f"  {label}".ljust(indent)
        lines += textwrap.wrap(text, width, initial_indent=first, subsequent_indent=" " * indent)
    return "\n".join(lines + [f"  {label}".ljust(indent) + text for label, text in paths])


def tensorboard_command(folder: Path) -> str:
    """Works even where the environment that holds TensorBoard is not on the PATH."""
    beside = Path(sys.executable).with_name("tensorboard")
    found = shutil.which("tensorboard")
    program = str(beside) if beside.exists() and not found else "tensorboard"
    return shlex.join([program, "--logdir", _argument(folder)])


def resume_command(folder: Path, source: ProblemSource) -> str:
    again = [source.name] if source.steps is None else []
    return shlex.join(["efttsa", "resume", _argument(folder), *again])


def _argument(path: Path) -> str:
    return f"./{path}" if str(path).startswith("-") else str(path)


def _headline(metrics: dict[str, float | None]) -> list[tuple[str, str]]:
    """Takes the test error out of `metrics`, to stand beside the uncleaned model's."""
    if metrics.get("test_error") is None:
        return []
    text = f"{metrics.pop('test_error'):.1%}"
    if metrics.get("uncleaned_test_error") is not None:
        text += f" (uncleaned model: {metrics.pop('uncleaned_test_error'):.1%})"
    return [("test error", text)]


def _distance(run: Run) -> list[tuple[str, str]]:
    known = [name for name in "xy" if f"distance/{name}" in run.history]
    parts = [f"{name} {run.history[f'distance/{name}'][-1]:.3g}" for name in known]
    return [("off by", f"{', '.join(parts)} from the known solution")] if parts else []
