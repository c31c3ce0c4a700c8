"""Derivatives by JAX. Each form is compiled as a whole, once in each process."""

import copyreg
from collections.abc import Callable, Mapping, Sequence
from contextlib import ExitStack
from functools import partial
from itertools import chain
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.interpreters.partial_eval import dce_jaxpr
from numpy.random import Generator

from ray_efttsa.core.errors import InputError
from ray_efttsa.core.variables import Vector
from ray_efttsa.problems.autodiff.forms import INNER, OUTER, Batches, Form
from ray_efttsa.problems.autodiff.jax_arrays import Arrays, Device, Inbound, joined, parcels
from ray_efttsa.problems.autodiff.jax_trees import Structure, is_float
from ray_efttsa.problems.autodiff.sharing import OnePerProcess
from ray_efttsa.problems.autodiff.structure import (
    STATISTICS,
    Objective,
    Placement,
    require_scalar,
    unused,
)

_LIKE_Y = {"u", "v"}

# In JAX 0.10, custom_vjp.__new__ demands an argument that unpickling does not pass.
copyreg.pickle(jax.custom_vjp, lambda rule: (object.__new__, (jax.custom_vjp,), vars(rule)))


class Derivatives:
    """See `structure.Derivatives`. Traced functions are pure, so all copies share one program."""

    def __init__(
        self,
        objectives: Sequence[Objective],
        structures: Mapping[str, Structure],
        placement: Placement,
    ) -> None:
        self._x64, self._seeded = structures["x"].x64, any(s.has_keys for s in structures.values())
        # In another precision, the arrays in the user's closures would be rounded on arrival.
        setting = partial(_in_precision, self._x64)
        program = _Program(objectives, structures, placement)
        self._program = OnePerProcess(program, "The loss or a model", setting)
        self.placement = placement

    @staticmethod
    def value(inner: Callable[..., Any], x: Structure, flat: Vector, batch: Any) -> Any:
        with x.evaluating():
            result = inner(x.build({"x": flat}), x.cast(batch))
        return _with_state("inner", result)[0] if x.returns_state else result

    def device(self) -> Device | None:
        named = self.placement.device or jax.default_backend() != "cpu"
        # In float64, its arithmetic would have to be done in the problem's precision too.
        return Device(self.placement.device) if named and not self._x64 else None

    def evaluate(
        self, form: Form, z: Mapping[str, Vector], batches: Batches, scale: float, rng: Generator
    ) -> tuple[dict[str, Any], dict[str, float]]:
        drawn = list(batches)
        seeds = rng.integers(2**32, size=2, dtype=np.uint32) if self._seeded else None
        run, arguments = self._program.value.run, (z, drawn, None if scale == 1 else scale, seeds)
        if jax.enable_x64.value == self._x64:
            return run(form, *arguments)
        with jax.enable_x64(self._x64):
            return run(form, *arguments)


def _in_precision(x64: bool) -> Any:
    return jax.enable_x64(x64)


class _Program:
    """A form's results come back as one vector, unless z is on the device and they stay there."""

    def __init__(
        self,
        objectives: Sequence[Objective],
        structures: Mapping[str, Structure],
        placement: Placement,
    ) -> None:
        self.objectives, self.structures, self.placement = objectives, structures, placement
        self._compiled: dict[tuple[Form, bool], Callable[..., Any]] = {}
        self._layouts: dict[Form, tuple[dict[str, slice], list[str]]] = {}

    def __reduce__(self) -> tuple[Any, ...]:
        return _Program, (self.objectives, self.structures, self.placement)

    def run(self, form: Form, z: Any, *arguments: Any) -> tuple[dict[str, Any], dict[str, float]]:
        stays = not isinstance(z["x"], np.ndarray)
        if (form, stays) not in self._compiled:
            self._compiled[form, stays] = self._compile(form, z, stays)
        results = self._compiled[form, stays](z, *arguments)
        if stays:
            return results[0], {label: float(loss) for label, loss in results[1].items()}
        parts = [np.asarray(part).ravel() for part in results]
        flat = np.concatenate(parts) if len(parts) > 1 else parts[0]
        spans, labels = self._layouts[form]
        losses = dict(zip(labels, flat[len(flat) - len(labels) :].tolist(), strict=True))
        return {name: flat[span] for name, span in spans.items()}, losses

    def _compile(self, form: Form, z: Any, stays: bool) -> Callable[..., Any]:
        device = Device(self.placement.device)
        placed: Any = {"out_shardings": device.where} if self.placement.device else {}
        trace = partial(
            self._by_variable if stays else partial(self._end_to_end, device.is_cpu), form
        )
        if stays or not device.is_cpu:
            return jax.jit(trace, **placed)
        inbound = Inbound({name: self._spans(name, part.size) for name, part in z.items()})
        compiled = jax.jit(lambda packed, *rest: trace(inbound.unpacked(packed), *rest), **placed)
        return lambda z, *rest: compiled(inbound.packed(z), *rest)

    def _spans(self, name: str, size: int) -> list[slice]:
        like = self.structures.get("y" if name in _LIKE_Y else name)
        return like.unknowns.spans if like else [slice(0, size)]

    def _trace(self, form: Form, z: Any, batches: Any, scale: Any, seeds: Any) -> tuple[Any, Any]:
        tape = _Tape(self, z, scale, seeds)
        with ExitStack() as stack:
            if self.placement.autocast:
                stack.enter_context(jax.default_matmul_precision(self.placement.autocast))
            return {**form.equations(tape, tape.z, iter(batches)), **tape.statistics}, tape.losses

    def _by_variable(self, form: Form, z: Any, *arguments: Any) -> tuple[Any, Any]:
        sample, losses = self._trace(form, z, *arguments)
        return {name: joined(arrays, z["x"].dtype) for name, arrays in sample.items()}, losses

    def _end_to_end(self, on_cpu: bool, form: Form, z: Any, *arguments: Any) -> list[jax.Array]:
        sample, losses = self._trace(form, z, *arguments)
        sizes = [sum(one.size for one in arrays) for arrays in sample.values()]
        edges = np.cumsum([0, *sizes]).tolist()
        spans = dict(zip(sample, map(slice, edges, edges[1:]), strict=True))
        self._layouts[form] = spans, list(losses)
        arrays, dtype = [*chain(*sample.values()), *losses.values()], z["x"].dtype
        return parcels(arrays, dtype) if on_cpu else [joined(arrays, dtype)]


class _Tape:
    """See `forms.Tape`."""

    def __init__(self, program: _Program, z: Any, scale: Any, seeds: Any) -> None:
        self._objectives, self._structures = program.objectives, program.structures
        self._z, self._scale, self._seeds = z, scale, seeds
        self._at = {name: one.unknowns.pieces(z[name]) for name, one in self._structures.items()}
        like_y = {
            name: self._structures["y"].unknowns.pieces(z[name]) for name in z.keys() & _LIKE_Y
        }
        self.z = {name: Arrays(arrays) for name, arrays in (self._at | like_y).items()}
        self.losses: dict[str, Any] = {}
        self.statistics: dict[str, Any] = {}

    def gradients(self, batch: Any, names: str) -> list[Any]:
        slopes = jax.grad(self._function(INNER, batch, needs=names))(self._at)
        return [Arrays(slopes[name]) for name in names]

    def outer_gradients(self, batch: Any) -> tuple[Any, Any]:
        slopes = jax.grad(self._function(OUTER, batch, needs="y"))(self._at)
        scale = 1 if self._scale is None else self._scale
        return scale * Arrays(slopes["x"]), scale * Arrays(slopes["y"])

    def curvature(self, batch: Any, v: Any, names: str) -> list[Any]:
        loss = self._function(INNER, batch, needs="y")

        def slope(at: Any) -> Any:
            return jax.grad(loss)(at)["y"]

        _require_use(f"The gradient of {self._objectives[INNER].label} in y", "x", slope, self._at)
        gradient, pull_back = jax.vjp(slope, self._at)
        (second,) = pull_back(list(v))
        return [Arrays(gradient), *[Arrays(second[name]) for name in names]]

    def signs(self, v: Any) -> Any:
        size = sum(abs(one).sum() for one in v) / sum(one.size for one in v)
        return size * Arrays(map(jnp.sign, v))

    def pull_back(self, batch: Any, u: Any) -> tuple[Any, Any]:
        inner = self._function(INNER, batch, needs="x", like=self._structures["y"])
        value, pull_back = jax.vjp(inner, self._at)
        return Arrays(value), Arrays(pull_back(list(u))[0]["x"])

    def _function(
        self, place: int, batch: Any, needs: str, like: Structure | None = None
    ) -> Callable[[Any], Any]:
        """An objective on this batch. It is traced once, and the compiler merges its calls."""
        label, before = self._objectives[place].label, self._z.get(STATISTICS)
        traced = jax.jit(partial(self._call, place, batch, like))

        def function(at: Any) -> Any:
            return traced(at, before)[0]

        for name in needs:
            _require_use(label, name, function, self._at)
        if like is None:
            self.losses[label] = function(self._at)
        if place == INNER and before is not None:
            self.statistics[STATISTICS] = [_to_target(lambda one: traced(self._at, one)[1], before)]
        return function

    def _call(self, place: int, batch: Any, like: Structure | None, at: Any, before: Any) -> Any:
        """The objective's value, and the statistics after it."""
        label, function, takes = self._objectives[place]
        taken = [self._structures[name] for name in takes]
        seed = None if self._seeds is None else self._seeds[place]
        z = {} if before is None else {STATISTICS: before}
        trees = [one.assemble(at[one.name], one.statistics_in(z), seed) for one in taken]
        result, returned = function(*trees, taken[0].cast(batch)), []
        if any(one.returns_state for one in taken) and (place == INNER or type(result) is tuple):
            result, state = _with_state(label, result)
            returned = [leaf for leaf in jax.tree.leaves(state) if is_float(leaf)]
        after = before
        for one, tree in zip(taken, trees, strict=True):
            if place == INNER and (shapes := one.statistics.shapes):
                moved = returned[: len(shapes)] if one.returns_state else one.mutated(tree)
                del returned[: len(shapes) * one.returns_state]
                if [leaf.shape for leaf in moved] != shapes:
                    raise InputError(f"The state from {label} is not built like {one.name}0's.")
                after = after.at[one.own].set(joined(moved, one.dtype))
        if like:
            values = like.arrays(result, f"{label}'s result")
            return [jnp.asarray(value, like.dtype) for value in values], after
        return require_scalar(label, result, jax.Array).reshape(()), after


def _to_target(update: Callable[[Any], Any], value: Any) -> Any:
    """target − value, for an update that moves some unknown share of the way."""
    moved = update(value) - value
    shift = 1 + abs(value) + abs(moved)  # a difference, since layers stop the gradient
    share = (moved - (update(value + shift) - value - shift)) / shift
    return jnp.where(share > 0, moved / share, 0)


def _with_state(label: str, result: Any) -> tuple[Any, Any]:
    if type(result) is not tuple or len(result) != 2:
        raise InputError(
            f"The model has running statistics, so {label} must return (its value, the new state)."
        )
    return result


def _require_use(label: str, name: str, function: Callable[[Any], Any], at: Any) -> None:
    """JAX gives a zero gradient for an unused argument, and the run would rest at its start."""
    traced = jax.make_jaxpr(lambda own: function({**at, name: own}))(at[name]).jaxpr
    if not any(dce_jaxpr(traced, [True] * len(traced.outvars))[1]):
        raise unused(label, name)
