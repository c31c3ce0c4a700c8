"""Whether a run has converged, and how well it knows x."""

from ray_efttsa.core.convergence.judge import Judge, Verdict

__all__ = ["Judge", "Verdict"]
