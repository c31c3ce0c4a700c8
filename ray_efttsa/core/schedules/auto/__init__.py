"""The default schedule, which finds its steps from the oracle alone."""

from ray_efttsa.core.schedules.auto.schedule import AutoSteps

__all__ = ["AutoSteps"]
