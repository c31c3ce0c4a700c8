"""Corrections for agents with different data, so that the answer solves the mean equation."""

from ray_efttsa.core.layout import Vector
from ray_efttsa.core.messages import Step
from ray_efttsa.core.packing import State
from ray_efttsa.core.plan import Plan


class Credit:
    """Keeps fast agents from outvoting slow ones when asynchronous.

    Every agent is credited with schedule time as it passes, and a task spends what its agent is
    owed: its displacement is boosted by owed/K. Time is counted in oracle calls of all agents.
    """

    def __init__(self, plan: Plan, clock: int = 0) -> None:
        agents, task = plan.agents, plan.local_steps
        self._agents = agents
        self._most_spent = 2 * agents * agents  # per local step: at most twice a lone agent's step
        self._most_owed = 2 * self._most_spent * task
        # Staggered, so that agents who take turns are never boosted.
        self._served = [clock + (agent + 1 - agents) * task for agent in range(agents)]

    def overdue(self, clock: int) -> int | None:
        """The agent that all others must wait for, because it could never spend its credit."""
        least = min(self._served)
        return self._served.index(least) if clock - least > self._most_owed else None

    def spend(self, agent: int, clock: int, count: int) -> float:
        """The boost of a task of `count` steps that takes the clock to `clock`."""
        spent = min(clock - self._served[agent], self._most_spent * count)
        self._served[agent] += spent
        return spent / (self._agents * count)

    def state_dict(self) -> State:
        return list(self._served)

    def load_state_dict(self, state: State) -> None:
        self._served = state


def add_to_tally(tally: Vector, sent: Vector, task: Step, plan: Plan) -> None:
    """Drift correction for local steps (SCAFFOLD), built from the messages alone.

    Agent i tallies its own messages per unit of step size in Sᵢ, the coordinator tallies their
    mean in C, and local steps move along hᵢ + C − Sᵢ. The corrections average to zero, and they
    change until all agents move alike. C changes only where messages do, so patches stay sparse.
    """
    for block, variable in enumerate((plan.layout.x, plan.layout.y)):
        mass = sum(task.sizes[block::2])
        if mass:
            # A compressed message answers a correction 1/δ rounds late, so it gets less gain.
            gain = 0.5 * plan.retention[block] / max(task.boost, 1.0)
            tally[variable.span] += (gain / mass) * sent[variable.span]
