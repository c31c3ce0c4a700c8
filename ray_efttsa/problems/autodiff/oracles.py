"""One agent's data and a back end's derivatives, as an oracle."""

from collections.abc import Mapping, Sequence
from typing import Any

from numpy.random import Generator

from ray_efttsa.core.packing import State
from ray_efttsa.core.seams.device import Device
from ray_efttsa.core.variables import Vector
from ray_efttsa.problems.assembly import Shapes
from ray_efttsa.problems.autodiff import forms
from ray_efttsa.problems.autodiff.data import Sampler, is_repeatable
from ray_efttsa.problems.autodiff.loaders import Loader
from ray_efttsa.problems.autodiff.structure import STATISTICS, Derivatives
from ray_efttsa.problems.bilevel import BilevelModel, Neumann, NeumannSeries


class FormOracle:
    """Evaluates one form at every step.

    `outer_scale` is the agent's share of the outer data over its share of the inner.
    """

    markov = False
    """Its state is a tally and a place in an epoch, so samples do not depend on earlier ones."""
    only_reads = True
    """It neither changes nor keeps z, and so needs no copy of it."""

    def __init__(
        self, form: Any, derivatives: Derivatives, samplers: Sequence[Sampler], outer_scale: float
    ) -> None:
        self._form, self._derivatives, self._scale = form, derivatives, outer_scale
        self._samplers = samplers
        self._loaders = [one for one in samplers if isinstance(one, Loader)]
        self._losses: dict[str, list[float]] = {}  # the sum and count since the last report
        self.rewinds = all(map(is_repeatable, samplers))
        """Whether `load_state_dict` takes it back as a fresh copy would, which costs a model."""
        self.runs_anywhere = derivatives.placement.device in (None, "cpu")
        """If not, the driver takes no trial sample: it may have no card, and should hold none."""

    def __call__(self, z: Mapping[str, Vector], rng: Generator) -> dict[str, Vector]:
        return self.evaluate(self._form, z, rng)

    def evaluate(
        self, form: forms.Form, z: Mapping[str, Vector], rng: Generator
    ) -> dict[str, Vector]:
        batches = (self._samplers[source](rng) for source in form.draws)
        sample, losses = self._derivatives.evaluate(form, z, batches, self._scale, rng)
        for name, loss in losses.items():
            total, count = self._losses.get(name, (0.0, 0))
            self._losses[name] = [total + loss, count + 1]
        return sample

    def device(self) -> Device | None:
        return self._derivatives.device()

    def metrics(self) -> dict[str, float]:
        """The mean of each loss over the batches since this was last asked."""
        losses, self._losses = self._losses, {}
        return {name: total / count for name, (total, count) in losses.items()}

    def serve_agent(self, agent: int, agents: int, seed: int) -> None:
        for loader in self._loaders:
            loader.serve_agent(agent, agents, seed)

    def state_dict(self) -> State:
        return {"losses": dict(self._losses), "drawn": [one.drawn for one in self._loaders]}

    def load_state_dict(self, state: State) -> None:
        if state:
            self._losses = dict(state["losses"])
            for loader, drawn in zip(self._loaders, state["drawn"], strict=True):
                loader.drawn = drawn


class FirstOrderOracle(FormOracle):
    """Between the slow variable's steps, only the inner gradient is worked out."""

    _form: forms.FirstOrder

    def __call__(self, z: Mapping[str, Vector], rng: Generator, k: float) -> dict[str, Vector]:  # type: ignore[override]
        period, slow = self._form.period, [name for name in "xv" if name in z]
        if int(k) % period:
            sample = self.evaluate(forms.INNER_DESCENT, z, rng)
            return sample | {name: 0 * z[name] for name in slow}
        form = forms.FIRST_ORDER_SIGNS if self._form.signs else forms.FIRST_ORDER
        sample = self.evaluate(form, z, rng)
        return sample | {name: period * sample[name] for name in slow}


class NeumannOracle(FormOracle):
    """The series asks for its terms one by one."""

    _form: Neumann

    def device(self) -> None:
        """The series is summed in NumPy."""

    def __call__(self, z: Mapping[str, Vector], rng: Generator, k: float) -> dict[str, Vector]:  # type: ignore[override]
        terms = _Terms(self, z)
        sample = NeumannSeries(self._form, terms, Shapes(z["x"], z["y"], None))(dict(z), rng, k)
        return sample | {STATISTICS: terms.latest[STATISTICS]} if STATISTICS in z else sample


class _Terms(BilevelModel):
    def __init__(self, oracle: FormOracle, z: Mapping[str, Vector]) -> None:
        self._oracle, self._z = oracle, z

    def inner(self, x: Vector, y: Vector, v: Vector, rng: Generator) -> tuple[Any, Any, Any]:
        self.latest = terms = self._oracle.evaluate(forms.INNER_TERMS, {**self._z, "v": v}, rng)
        return terms["gradient"], terms["hvp"], terms["cross"]

    def outer(self, x: Vector, y: Vector, rng: Generator) -> tuple[Any, Any]:
        terms = self._oracle.evaluate(forms.OUTER_TERMS, self._z, rng)
        return terms["direct"], terms["slope"]
