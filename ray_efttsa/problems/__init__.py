"""From two losses, a table or an environment to a `Problem`."""

from ray_efttsa.problems.bilevel import BilevelDerivatives, BilevelModel, Neumann, bilevel_problem
from ray_efttsa.problems.compositional import (
    CompositionalDerivatives,
    CompositionalModel,
    compositional_problem,
)

__all__ = [
    "BilevelDerivatives",
    "BilevelModel",
    "CompositionalDerivatives",
    "CompositionalModel",
    "Neumann",
    "bilevel_problem",
    "compositional_problem",
]
