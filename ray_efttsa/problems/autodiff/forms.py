"""The equations of each builder, written once for both back ends.

G is the inner or only function and F the outer one. JAX compiles each form as a whole.
"""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple, Protocol, TypeAlias

from ray_efttsa.core.errors import require_integer

INNER, OUTER = 0, 1
Flat: TypeAlias = Mapping[str, Any]  # for each variable, something that adds like a vector
Batches: TypeAlias = Iterator[Any]


@dataclass(frozen=True)
class Exact:
    """The hypergradient with the inner Hessian's inverse, which a third variable tracks (SOBA).

    It needs a convex inner problem: with an indefinite Hessian that variable has no stable root.
    """


@dataclass(frozen=True)
class FirstOrder:
    """The hypergradient with the identity for the inner Hessian, as in DARTS (Liu et al., 2019).

        f = −(∇_x F − ∇²_xy G·∇_y F)      g = −∇_y G

    Args:
        period: f is worked out at one step in this many, and then counts as many times. It
            costs about three more gradients.
        signs: in f, put sign(v)·mean|v| for ∇_y F, where a third variable v tracks ∇_y F. Adam
            moves every weight about equally far, so this foresees its steps, as SAMA does (Choe
            et al., 2023). It suits an x whose entries get too few samples to average noise out.
    """

    period: int = 5
    signs: bool = False

    def __post_init__(self) -> None:
        require_integer("period", self.period, 1)


class Tape(Protocol):
    """Derivatives at one point z, each on one batch. It notes the losses and the statistics."""

    def gradients(self, batch: Any, names: str) -> list[Any]:
        """Of G, in each of these variables."""

    def outer_gradients(self, batch: Any) -> tuple[Any, Any]:
        """∇_x F, or 0, and ∇_y F."""

    def curvature(self, batch: Any, v: Any, names: str) -> list[Any]:
        """∇_y G, and the gradient of ⟨∇_y G, v⟩ in each of these variables."""

    def signs(self, v: Any) -> Any:
        """sign(v)·mean|v|."""

    def pull_back(self, batch: Any, u: Any) -> tuple[Any, Any]:
        """G(x), and Jᵀu for its Jacobian J."""


class Form(NamedTuple):
    """`equations` takes batches in the order of `draws`. A variable that it leaves out rests."""

    equations: Callable[[Tape, Flat, Batches], Flat]
    draws: tuple[int, ...]


def _descent(gradient: Any) -> Any:
    """In place, since a new vector costs a large model more than the arithmetic."""
    gradient *= -1
    return gradient


def _minimum(tape: Tape, z: Flat, batches: Batches) -> Flat:
    return {"x": _descent(tape.gradients(next(batches), "x")[0])}


def _saddle(tape: Tape, z: Flat, batches: Batches) -> Flat:
    in_x, in_y = tape.gradients(next(batches), "xy")
    return {"x": _descent(in_x), "y": in_y}


def _soba(tape: Tape, z: Flat, batches: Batches) -> Flat:
    gradient, hvp, cross = tape.curvature(next(batches), z["v"], "yx")
    direct, slope = tape.outer_gradients(next(batches))
    return {"x": -cross - direct, "y": -gradient, "v": -hvp - slope}


def _inner_descent(tape: Tape, z: Flat, batches: Batches) -> Flat:
    return {"y": _descent(tape.gradients(next(batches), "y")[0])}


def _first_order(tape: Tape, z: Flat, batches: Batches, signs: bool = False) -> Flat:
    """v, if there is one, tracks the pooled ∇_y F. That keeps f linear in each agent's shards."""
    direct, slope = tape.outer_gradients(next(batches))
    along = z.get("v", slope)
    gradient, cross = tape.curvature(next(batches), tape.signs(along) if signs else along, "x")
    sample = {"x": cross - direct, "y": _descent(gradient)}
    return sample | {"v": slope - z["v"]} if "v" in z else sample


def _chain_rule(tape: Tape, z: Flat, batches: Batches) -> Flat:
    """With the outer data in shards, u tracks the pooled ∇F."""
    slope = tape.outer_gradients(next(batches))[1]
    value, vjp = tape.pull_back(next(batches), -z.get("u", slope))  # y is the shorter to negate
    sample = {"x": vjp, "y": value - z["y"]}
    return sample | {"u": slope - z["u"]} if "u" in z else sample


def _inner_terms(tape: Tape, z: Flat, batches: Batches) -> Flat:
    terms = tape.curvature(next(batches), z["v"], "yx")
    return dict(zip(("gradient", "hvp", "cross"), terms, strict=True))


def _outer_terms(tape: Tape, z: Flat, batches: Batches) -> Flat:
    direct, slope = tape.outer_gradients(next(batches))
    return {"direct": 0 * z["x"] + direct, "slope": slope}


MINIMUM, SADDLE = Form(_minimum, (INNER,)), Form(_saddle, (INNER,))
SOBA, CHAIN_RULE = Form(_soba, (INNER, OUTER)), Form(_chain_rule, (OUTER, INNER))
FIRST_ORDER, INNER_DESCENT = Form(_first_order, (OUTER, INNER)), Form(_inner_descent, (INNER,))
FIRST_ORDER_SIGNS = Form(partial(_first_order, signs=True), FIRST_ORDER.draws)
INNER_TERMS, OUTER_TERMS = Form(_inner_terms, (INNER,)), Form(_outer_terms, (OUTER,))
