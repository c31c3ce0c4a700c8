"""The equations to solve: oracles, a starting point, and how to read the answer."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any, Self, TypeAlias

import numpy as np

from ray_efttsa.core.errors import InputError, require_functions, require_integer, require_positive
from ray_efttsa.core.layout import Layout, Value, Vector

Oracle: TypeAlias = Callable[..., Any]
Projection: TypeAlias = Callable[[Value], Value]
Table: TypeAlias = Mapping[str, Any]  # column name -> values


class Problem:
    """Find x and y with E f(x, y) = 0 and E g(x, y) = 0; the iteration moves along +f and +g.

    Args:
        oracle: `oracle(x, y, rng) -> (f, g)`, one noisy sample shaped like x and y. With a list,
            agent i calls entry i, and the mean equations are solved.
        x0, y0: the start: scalars, arrays, or dicts of arrays. Without y0 the oracle is
            `oracle(x, rng) -> f`, or keeps its three arguments and gets None for y.
        weights: each agent's share of the mean, such as its number of rows.
        project_x, project_y: maps onto the feasible sets.
        metrics: `metrics(x, y) -> dict`, evaluated at the running answer outside the round loop.
        x_star, y_star: the solution, where known; the history then has the distance to it.
        present: `present(x, y) -> (x, y)` turns iterates into what the caller is handed.
        tables: `tables(x, y) -> {name: {column: values}}`, written to the run folder as CSV.
        name: shown in the run folder and TensorBoard.

    >>> problem = Problem(lambda x, y, rng: (y - x, 1 + rng.normal() - y), 0.0, 0.0)
    """

    def __init__(
        self,
        oracle: Oracle | Sequence[Oracle],
        x0: Value,
        y0: Value = None,
        *,
        weights: Sequence[float] | Vector | None = None,
        project_x: Projection | None = None,
        project_y: Projection | None = None,
        metrics: Callable[[Value, Value], Mapping[str, float]] | None = None,
        x_star: Value = None,
        y_star: Value = None,
        present: Callable[[Value, Value], tuple[Any, Any]] | None = None,
        tables: Callable[[Value, Value], Mapping[str, Table]] | None = None,
        name: str = "custom",
    ) -> None:
        listed = isinstance(oracle, Sequence) and not isinstance(oracle, str)
        self.oracles: list[Any] = list(oracle) if listed else [oracle]  # type: ignore[arg-type]
        if not self.oracles:
            raise InputError("The list of oracles is empty.")
        optional = dict(  # noqa: C408
            project_x=project_x,
            project_y=project_y,
            metrics=metrics,
            present=present,
            tables=tables,
        )
        for one in self.oracles:
            require_functions({"The oracle": one})
        require_functions(optional, optional)
        if y0 is None and project_y is not None:
            raise InputError("project_y was given, but the problem has no y0.")

        self.layout = layout = Layout(x0, y0)
        self.start = layout.join(x0, y0, ("x0", "y0"))
        if not np.isfinite(self.start).all():
            raise InputError("x0 and y0 must be finite, but they hold a NaN or an infinity.")
        self.solution = {
            variable.name: variable.flatten(star, f"{variable.name}_star", np.dtype(float)).copy()
            for variable, star in ((layout.x, x_star), (layout.y, y_star))
            if star is not None
        }
        self.shards = len(self.oracles) if listed else None
        """How many agents have an oracle of their own; None when all share one."""
        self.weights = None if weights is None else _shares(weights, self.shards)
        self.loads_in_agent = False
        """Whether `oracles` holds `make`, to be called inside each agent."""
        self.descends = False
        self.project_x, self.project_y = project_x, project_y
        self.metrics, self.present, self.tables, self.name = metrics, present, tables, name

    @classmethod
    def per_agent(
        cls, make: Callable[[int], Oracle], x0: Value, y0: Value = None, *, agents: int, **rest: Any
    ) -> Self:
        """`make(i)` runs inside agent i and returns its oracle, so no shard passes the driver."""
        problem = cls([make] * require_integer("agents", agents, 1), x0, y0, **rest)
        problem.loads_in_agent = True
        return problem

    @classmethod
    def from_gradients(
        cls, oracle: Oracle | Sequence[Oracle], x0: Value, y0: Value = None, **rest: Any
    ) -> Self:
        """The oracle returns gradients, and the iteration moves against them."""
        problem = cls(oracle, x0, y0, **rest)
        problem.descends = True
        return problem

    def presented(self, z: Vector) -> tuple[Any, Any]:
        """A copy of z as the caller sees it."""
        x, y = self.layout.split(z.copy())
        return self.present(x, y) if self.present else (x, y)


def _shares(weights: Sequence[float] | Vector, shards: int | None) -> tuple[float, ...]:
    if shards is None:
        raise InputError("weights need one oracle per agent: pass a list, or use per_agent.")
    if np.shape(weights) != (shards,):
        raise InputError(f"weights must be {shards} numbers, one per agent, not {weights!r}.")
    sizes = [require_positive("Each weight", weight) for weight in weights]
    return tuple(size / sum(sizes) for size in sizes)
