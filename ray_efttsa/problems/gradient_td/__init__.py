"""Off-policy evaluation with linear features: GTD2, TDC and TDRC.

x holds the weights of the value function, V(s) ≈ φ(s)·x, and y the auxiliary weights.
"""

from ray_efttsa.problems.gradient_td.classics import baird, boyan
from ray_efttsa.problems.gradient_td.environment import from_environment
from ray_efttsa.problems.gradient_td.episodes import Episodes
from ray_efttsa.problems.gradient_td.logs import Transitions, from_loader, from_transitions
from ray_efttsa.problems.gradient_td.mdp import FiniteMDP, from_mdp
from ray_efttsa.problems.gradient_td.rules import METHODS

__all__ = [
    "METHODS",
    "Episodes",
    "FiniteMDP",
    "Transitions",
    "baird",
    "boyan",
    "from_environment",
    "from_loader",
    "from_mdp",
    "from_transitions",
]
