"""The `efttsa` command."""

from ray_efttsa.cli.app import main

__all__ = ["main"]
