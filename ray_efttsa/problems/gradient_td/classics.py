"""Two small processes with known answers."""

import numpy as np

from ray_efttsa.core.problem import Problem
from ray_efttsa.problems.gradient_td.mdp import FiniteMDP, from_mdp


def baird(method: str = "tdc") -> Problem:
    """Baird's counterexample, on which off-policy TD(0) diverges.

    Action 0 leads to one of the first six states and action 1 to the seventh. The behaviour policy
    takes them with probabilities 6/7 and 1/7; the target policy always takes action 1. Nothing is
    ever paid, so all values are zero. Eight features describe seven states: x* is not unique.
    """
    transitions = np.zeros((7, 2, 7))
    transitions[:, 0, :6] = 1 / 6
    transitions[:, 1, 6] = 1
    features = np.column_stack([np.diag([2, 2, 2, 2, 2, 2, 1]), [1, 1, 1, 1, 1, 1, 2]])
    return from_mdp(
        FiniteMDP(transitions, np.zeros((7, 2)), discount=0.99),
        features,
        target=np.tile([0, 1], (7, 1)),
        behaviour=np.tile([6 / 7, 1 / 7], (7, 1)),
        method=method,
        x0=[1, 1, 1, 1, 1, 1, 10, 1],
        name="baird",
    )


def boyan(method: str = "tdc") -> Problem:
    """Boyan's chain, whose weights are (−24, −16, −8, 0).

    An episode runs from state 12 to state 0, one or two states at a time, at a cost of 3 a step
    (2 from state 1). The features interpolate between the states 12, 8, 4 and 0.
    """
    states = np.arange(13)
    transitions = (np.eye(13, k=-1) + np.eye(13, k=-2)) / 2
    transitions[1, 0] = 1
    rewards = np.where(states == 1, -2, -3)
    features = np.maximum(0, 1 - abs(states[:, None] - [12, 8, 4, 0]) / 4)
    mdp = FiniteMDP(transitions[:, None], rewards[:, None], 1, start=states == 12, terminal=[0])
    return from_mdp(mdp, features, target=np.ones((13, 1)), method=method, name="boyan")
