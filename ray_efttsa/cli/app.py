"""Gathers the commands, and turns errors and warnings into plain messages."""

import sys
import warnings
from collections.abc import Sequence
from typing import Any

import typer

from ray_efttsa.cli import solving, studies
from ray_efttsa.core.errors import EfttsaError, InputError

app = typer.Typer(
    help="Distributed two-time-scale stochastic approximation with error feedback, on Ray.",
    no_args_is_help=True,
    add_completion=False,
    rich_markup_mode=None,
    pretty_exceptions_enable=False,
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100},
)
solving.register(app)
studies.register(app)


def main(arguments: Sequence[str] | None = None) -> None:
    """Exits with 0, with 1 if a run failed, or with 2 for bad input."""
    with warnings.catch_warnings():
        warnings.showwarning = _show_warning
        try:
            app(arguments, prog_name="efttsa")
        except EfttsaError as error:
            print(f"Error: {error}", *getattr(error, "__notes__", ()), sep="\n", file=sys.stderr)
            sys.exit(2 if isinstance(error, InputError) else 1)


def _show_warning(message: Warning | str, *where: Any, **more: Any) -> None:
    print(f"Warning: {message}", file=sys.stderr)
