"""What the builders share: a tracked vector beside the user's y, and one oracle per agent."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np

from ray_efttsa.core.errors import InputError, require_functions
from ray_efttsa.core.layout import Layout, Value, Variable, Vector
from ray_efttsa.core.problem import Oracle, Problem


class Shapes:
    """Moves between the user's structures and flat vectors, checking each derivative's shape.

    The fast variable is one flat vector: y and then, if `tracked`, a second vector as long.
    """

    def __init__(self, x0: Value, y0: Value, *, tracked: bool) -> None:
        if y0 is None:
            raise InputError("y0 is needed: it gives the inner variable's shape and start.")
        self._layout = Layout(x0, y0)
        self._y = Variable("y", y0, 0)
        self.size = self._y.size
        self.tracked = tracked
        self.x0 = x0
        self.fast0 = np.zeros(self.size * (1 + tracked), self._layout.dtype)
        self.fast0[: self.size] = self.flat_y(y0, "y0")

    def flat_x(self, value: Value, label: str) -> Vector:
        return self._layout.x.flatten(value, label, self._layout.dtype)

    def flat_y(self, value: Value, label: str) -> Vector:
        return self._y.flatten(value, label, self._layout.dtype)

    def like_x(self, flat: Vector) -> Value:
        return self._layout.x.view(flat)

    def like_y(self, flat: Vector) -> Value:
        """The start of `flat`, in the structure of y."""
        return self._y.view(flat)


def assemble(
    kind: type,
    models: Any,
    oracle_of: Callable[[Any, Shapes], Oracle],
    shapes: Shapes,
    agents: int | None,
    settings: dict[str, Any],
) -> Problem:
    """A problem from one model of this `kind`, a list of them, or `make(i)` with `agents`."""
    build = partial(_oracle, kind, oracle_of, shapes)
    settings = _hide_tracker(shapes, settings)
    if callable(models) and not isinstance(models, kind):
        if agents is None:
            raise InputError(
                f"Pass a {kind.__name__}, a list of them, or a function make(i) with agents=N."
            )
        make = partial(_load, build, models)
        return Problem.per_agent(make, shapes.x0, shapes.fast0, agents=agents, **settings)
    if agents is not None:
        raise InputError("agents= goes with a function make(i). Otherwise give it to solve.")
    oracles = [build(one) for one in models] if isinstance(models, Sequence) else build(models)
    return Problem(oracles, shapes.x0, shapes.fast0, **settings)


def _oracle(kind: type, oracle_of: Callable[..., Oracle], shapes: Shapes, model: Any) -> Oracle:
    if not isinstance(model, kind):
        raise InputError(f"Expected a {kind.__name__}, not {type(model).__name__}.")
    return oracle_of(model, shapes)


def _load(build: Callable[[Any], Oracle], make: Callable[[int], Any], agent: int) -> Oracle:
    return build(make(agent))


def _hide_tracker(shapes: Shapes, settings: dict[str, Any]) -> dict[str, Any]:
    """`Problem`'s keywords, rewritten so that the user's functions meet only their own y."""
    settings = {name: value for name, value in settings.items() if value is not None}
    settings.setdefault("present", _both)
    for name in settings.keys() & {"metrics", "tables", "present", "project_y"}:
        function = settings[name]
        require_functions({name: function})
        settings[name] = partial(_project_y if name == "project_y" else _at_y, function, shapes)
    if "y_star" in settings:
        if shapes.tracked:
            raise InputError("This form tracks a second vector beside y, so give x_star alone.")
        settings["y_star"] = shapes.flat_y(settings["y_star"], "y_star")
    return settings


def _both(x: Value, y: Value) -> tuple[Value, Value]:
    return x, y


def _at_y(function: Callable[[Value, Value], Any], shapes: Shapes, x: Value, fast: Vector) -> Any:
    return function(x, shapes.like_y(fast))


def _project_y(project: Callable[[Value], Value], shapes: Shapes, fast: Vector) -> Vector:
    y = shapes.flat_y(project(shapes.like_y(fast)), "project_y's result")
    return np.concatenate([y, fast[shapes.size :]])


def draw(sample: Callable[[np.random.Generator], Any] | None, rng: np.random.Generator) -> Any:
    """The batch to hand to the user's derivatives: the generator itself if there is no sampler."""
    return rng if sample is None else sample(rng)
