"""The builders on torch networks."""

import copy

import numpy as np
import pytest

pytest.importorskip("torch")
import torch
import torch.nn.functional as F
from safetensors.torch import load_file
from torch import nn

import ray_efttsa as ef
from ray_efttsa.core.errors import InputError, OracleError
from ray_efttsa.problems import Neumann, autodiff
from ray_efttsa.problems.autodiff import Exact, FirstOrder, Rows
from tests.problems.autodiff import by_hand
from tests.problems.autodiff.by_hand import sample, somewhere, table

INPUTS = torch.tensor(np.random.default_rng(0).normal(2, 3, (200, 4)), dtype=torch.float32)
TARGETS = INPUTS[:, :1].abs()
ONE = {"agents": 1, "engine": "sim"}


def network(norm=nn.BatchNorm1d):
    torch.manual_seed(0)
    return nn.Sequential(nn.Linear(4, 16), norm(16), nn.ReLU(), nn.Linear(16, 1))


def error(model, batch):
    return F.mse_loss(model(batch[0]), batch[1])


def reweighting(model, inner_data=None, outer_data=None, x0=0.0, **settings):
    rows = Rows(INPUTS, TARGETS)
    return autodiff.bilevel(
        lambda x, model, batch: x.mean().exp() * error(model, batch),
        lambda x, model, batch: error(model, batch),
        x0,
        model,
        inner_data=inner_data or rows,
        outer_data=outer_data or rows,
        **settings,
    )


def test_minimize_by_hand_set_adam_is_torchs_own_loop_statistics_and_losses_included():
    model, losses = network(), []
    problem = autodiff.minimize(error, model, data=Rows(INPUTS, TARGETS, batch=None))
    by_adam = {"optimizer": ef.Adam(eps=1e-3), "schedule": ef.Constant(0.01), "record_every": 10}
    result = ef.solve(problem, steps=20, **by_adam, **ONE)
    optimizer = torch.optim.Adam(model.parameters(), 0.01, eps=1e-3)
    for _ in range(20):
        optimizer.zero_grad()
        losses.append(error(model, (INPUTS, TARGETS)))
        losses[-1].backward()
        optimizer.step()
    model[1].num_batches_tracked.zero_()
    torch.testing.assert_close(result.last_x.state_dict(), model.state_dict(), atol=1e-4, rtol=0)
    means = torch.stack(losses).reshape(2, 10).mean(1).tolist()
    assert result.history["oracle/loss"][1:] == pytest.approx(means, rel=1e-4)
    assert result.y is None


@pytest.mark.parametrize(
    "settings",
    [{}, {"compressor": ef.PowerSGD(rank=1), "local_steps": 4, "timing": ef.Async()}],
    ids=["plain", "frugal"],
)
def test_statistics_are_pooled_over_shards_and_the_saved_model_loads_strictly(tmp_path, settings):
    model = nn.Sequential(nn.BatchNorm1d(4), network(nn.Identity))
    order = INPUTS[:, 1].argsort()
    shards = Rows(INPUTS[order], TARGETS[order]).split(2)
    problem = autodiff.minimize(error, model, data=shards)
    result = ef.solve(problem, steps=300, engine="sim", out=tmp_path, **settings)
    model.load_state_dict(load_file(tmp_path / "x.safetensors"), strict=True)
    torch.testing.assert_close(model.state_dict(), result.x.state_dict())
    torch.testing.assert_close(model[0].running_mean, INPUTS.mean(0), atol=0.15, rtol=0)
    assert error(model.eval(), (INPUTS, TARGETS)) < TARGETS.var() / 4


@pytest.mark.parametrize("form", [Exact(), FirstOrder(), Neumann(smoothness=9, terms=2)], ids=str)
def test_statistics_follow_the_inner_data_alone_in_every_form(form):
    model = nn.Sequential(nn.BatchNorm1d(4, momentum=None), nn.Linear(4, 1))
    data = Rows(INPUTS, TARGETS, batch=None), Rows(INPUTS + 50, TARGETS)
    problem = reweighting(model, *data, form=form)
    found = sample(problem, at=problem.start, **({} if form == Exact() else {"k": 0}))
    assert found[-8:] == pytest.approx(np.r_[INPUTS.mean(0), INPUTS.var(0) - 1], rel=1e-4)


def test_a_spectral_norm_comes_back_with_its_vectors():
    model = network(nn.Identity)
    nn.utils.parametrizations.spectral_norm(model[0])
    problem = autodiff.minimize(error, model, data=Rows(INPUTS, TARGETS))
    trained = ef.solve(problem, steps=200, **ONE).x.eval()
    assert torch.linalg.matrix_norm(trained[0].weight, 2).item() == pytest.approx(1, abs=0.03)


def test_frozen_statistics_stay_and_may_not_be_woken_in_the_loss():
    rows = Rows(INPUTS, TARGETS)
    assert autodiff.minimize(error, network().eval(), data=rows).variables.names == ["x"]
    waking = autodiff.minimize(
        lambda m, batch: error(m.train(), batch), network().eval(), data=rows
    )
    with pytest.raises(InputError, match=r"Call train\(\) before building"):
        sample(waking)


def test_the_builder_picks_the_form_says_which_and_takes_an_override():
    deep = reweighting(network())
    assert (deep.form, deep.period, deep.name) == (FirstOrder(5), 5, "bilevel, first-order")
    assert reweighting(network(), x0=torch.zeros(200)).form == FirstOrder(1, signs=True)
    assert reweighting(nn.Linear(4, 1)).form == reweighting(network(), form=Exact()).form == Exact()
    with pytest.raises(InputError, match="form must be Exact"):
        reweighting(network(), form="darts")


@pytest.mark.parametrize("library", ["torch", "jax.numpy"])
def test_the_first_order_form_matches_hand_derivatives_on_unlike_shards(library):
    lib, train, validation = pytest.importorskip(library), table(50, 0), table(30, 1)
    truth = by_hand.logistic_derivatives(None, None)

    def problem(*data, signs=False):
        starts = lib.zeros(3), {"b": 0.0, "w": lib.zeros(3)}
        sources = dict(zip(["inner_data", "outer_data"], data, strict=True))
        return autodiff.bilevel(
            *by_hand.logistic_losses(lib), *starts, form=FirstOrder(3, signs), **sources
        )

    whole = Rows(*train, batch=None), Rows(*validation, batch=None)
    z = somewhere(problem(*whole))
    x, y = z[:3], {"b": z[3], "w": z[4:]}
    slope, gradient = truth.outer_grad_y(x, y, validation), truth.inner_grad(x, y, train)
    f = truth.inner_cross(x, y, slope, train) - truth.outer_grad_x(x, y, validation)
    g = -np.r_[gradient["b"], gradient["w"]]
    assert sample(problem(*whole), k=3) == pytest.approx([*3 * f, *g], abs=1e-6)
    assert sample(problem(*whole), k=4) == pytest.approx([0, 0, 0, *g], abs=1e-6)
    shards = problem(*[rows.split(2) for rows in whole])
    at = np.r_[z, slope["b"], slope["w"]].astype(np.float32)
    pooled = np.mean([sample(shards, agent, at=at, k=3) for agent in (0, 1)], axis=0)
    assert pooled == pytest.approx([*3 * f, *g, 0, 0, 0, 0], abs=1e-6)
    signs = np.sign(at[7:]) * abs(at[7:]).mean()
    f = truth.inner_cross(x, y, {"b": signs[0], "w": signs[1:]}, train)
    f -= truth.outer_grad_x(x, y, validation)
    found = sample(problem(*whole, signs=True), at=at, k=3)
    assert found == pytest.approx([*3 * f, *g, 0, 0, 0, 0], abs=1e-6)


@pytest.mark.parametrize("library", ["torch", "jax.numpy"])
def test_small_convex_problems_keep_their_exact_answers(library):
    lib, (features, signs) = pytest.importorskip(library), table(50, 0)
    rows = Rows(features, signs, batch=None)
    squares = autodiff.minimize(
        lambda w, batch: ((batch[0] @ w - batch[1]) ** 2).mean(),
        lib.zeros(3),
        data=rows,
        metrics=lambda w: {"first": w[0]},
    )
    best, result = np.linalg.lstsq(features, signs)[0], ef.solve(squares, steps=500, **ONE)
    assert [*result.x.tolist(), result.metrics["first"]] == pytest.approx(
        [*best, best[0]], abs=1e-4
    )
    game = autodiff.minimax(lambda x, y, _: (x - 1) ** 2 + 2 * x * y - y**2, lib.zeros(()), 0.0)
    saddle = ef.solve(game, steps=500, **ONE)
    assert [float(saddle.x), float(saddle.y)] == pytest.approx([0.5, 0.5], abs=1e-3)


def test_rival_networks_share_one_rate_and_a_weight_for_each_row_gets_small_steps():
    def peaks(problem):
        chosen = ef.solve(problem, steps=2, **ONE).schedule
        return chosen["peak/x"], chosen["peak/y"]

    def game(forger, judge, inputs):
        return F.logsigmoid(judge(inputs) - judge(inputs + forger(inputs))).mean()

    def weighted(scores, model, batch):
        return (scores[batch[2]].exp() * (model(batch[0]) - batch[1])[:, 0] ** 2).mean()

    first, second = peaks(autodiff.minimax(game, network(), network(), data=Rows(INPUTS)))
    assert first == second > 0
    rows = Rows(INPUTS, TARGETS, torch.arange(200), batch=4)
    data = {"inner_data": rows, "outer_data": rows}
    problem = autodiff.bilevel(
        weighted, lambda _, m, batch: error(m, batch), torch.zeros(200), network(), **data
    )
    # exp changes by 80% within a radius of 0.6 to 1.6, and two batches touch 4% of the rows.
    assert 0.5 < peaks(problem)[0] * 20 / 0.04**0.5 < 1.7


def test_the_rate_is_found_on_the_same_batches_however_they_are_drawn():
    class InTurn:
        drawn = 0

        def __call__(self, rng):
            self.drawn += 1
            return [one.split(8)[(self.drawn - 1) % 25] for one in (INPUTS, TARGETS)]

    def peak(data):
        problem = autodiff.minimize(error, network(), data=data)
        return ef.solve(problem, steps=1, **ONE).schedule["peak/x"]

    loader = torch.utils.data.DataLoader(torch.utils.data.TensorDataset(INPUTS, TARGETS), 8)
    assert peak(loader) == peak(InTurn())


def test_autocast_multiplies_in_bfloat16_and_keeps_the_parameters_precision():
    def checked(model, batch):
        outputs = model(batch[0])
        assert outputs.dtype == torch.bfloat16
        return F.mse_loss(outputs, batch[1])

    given = {"x0": network(), "data": Rows(INPUTS, TARGETS)}
    lowered = autodiff.minimize(checked, **given, device="cpu", autocast=torch.bfloat16)
    found = sample(lowered, at=lowered.start)
    exact = sample(autodiff.minimize(error, **given), at=lowered.start)
    assert found.dtype == np.float32
    assert 0 < np.linalg.norm(found - exact) < 0.05 * np.linalg.norm(exact)


def test_the_model_and_the_batch_go_to_the_device_and_the_answer_does_not():
    def report(model, batch):
        tensors = [*model.state_dict().values(), batch["inputs"]]
        raise LookupError({one.device.type for one in tensors})

    model = network()
    model[0].bias.requires_grad_(False)
    problem = autodiff.minimize(report, model, data=lambda rng: {"inputs": INPUTS}, device="meta")
    with pytest.raises(OracleError, match=r"LookupError: \{'meta'\}"):
        ef.solve(problem, steps=1, **ONE)
    torch.testing.assert_close(problem.presented(problem.start)[0].state_dict(), model.state_dict())


@pytest.mark.parametrize("library", ["torch", "jax.numpy"])
def test_a_missing_device_is_found_by_the_agents_and_named(library):
    problem = autodiff.minimize(
        lambda x, _: x @ x, pytest.importorskip(library).ones(2), device="cuda:63"
    )
    with pytest.raises(InputError, match=r"(?s)device='cuda:63' is not to be had.*gpus=1"):
        ef.solve(problem, steps=1, **ONE)


@pytest.mark.slow
def test_a_hugging_face_model_trains_on_a_tokenizers_batches_and_loads_back(tmp_path):
    transformers = pytest.importorskip("transformers")
    sizes = {"vocab_size": 8, "n_positions": 8, "n_embd": 8, "n_layer": 1, "n_head": 1}
    torch.manual_seed(0)
    model = transformers.GPT2LMHeadModel(transformers.GPT2Config(**sizes))
    counting = [(torch.arange(6) + first) % 8 for first in range(8)]

    def collate(rows):
        return transformers.BatchEncoding(dict.fromkeys(["input_ids", "labels"], torch.stack(rows)))

    loader = torch.utils.data.DataLoader(counting, 4, shuffle=True, collate_fn=collate)
    problem = autodiff.minimize(lambda model, batch: model(**batch).loss, model, data=loader)
    ef.solve(problem, steps=200, out=tmp_path, **ONE)
    trained = copy.deepcopy(model).eval()
    trained.load_state_dict(load_file(tmp_path / "x.safetensors"), strict=True)
    assert trained(counting[0][None]).logits.argmax(-1).tolist() == [[1, 2, 3, 4, 5, 6]]


@pytest.mark.parametrize(
    "settings",
    [
        {"optimizer": ef.Momentum(0.9)},
        {"server_optimizer": ef.Momentum(0.9, nesterov=True), "local_steps": 5},
        {"server_optimizer": ef.Adam(), "local_steps": 5},
        {"compressor": ef.TopK(fraction=0.2), "error_feedback": ef.EF21()},
        {"variance_reduction": ef.STORM()},
        {"participation": 1},
        {"timing": ef.FixedDelay(10)},
    ],
    ids=lambda settings: "-".join(settings),
)
def test_a_network_with_statistics_and_a_loader_trains_under_other_settings(settings):
    data = torch.utils.data.TensorDataset(INPUTS, TARGETS)
    problem = autodiff.minimize(error, network(), data=torch.utils.data.DataLoader(data, 50, True))
    result = ef.solve(problem, steps=300, agents=2, engine="sim", **settings)
    assert error(result.x.eval(), (INPUTS, TARGETS)) < TARGETS.var() / 10
