"""Jobs that played no part in choosing the defaults. Tune nothing on them."""

import numpy as np
import torch
import torch.nn.functional as F
from torch import nn

from benchmarks.networks import common
from benchmarks.networks.single_loss import adamw, compare
from ray_efttsa.problems import autodiff

RATES, SEEDS = (1e-3, 3e-3, 1e-2), range(3)


def report(label, accuracies):
    spread = f"{min(accuracies):.1%} to {max(accuracies):.1%}"
    print(f"  {label:30}accuracy {np.mean(accuracies):.1%} ({spread})", flush=True)


def vision():
    """Fine-tunes the last four blocks of a pretrained DINOv2 on clothes, with a new head."""
    from transformers import AutoModelForImageClassification

    def loss(model, batch):
        pixels = F.interpolate(batch[0], 42, mode="bilinear").expand(-1, 3, -1, -1)
        return model(pixel_values=pixels, labels=batch[1]).loss

    torch.manual_seed(0)
    model = AutoModelForImageClassification.from_pretrained("facebook/dinov2-small", num_labels=10)
    for frozen in model.dinov2.embeddings, model.dinov2.encoder.layer[:-4]:
        frozen.requires_grad_(False)
    rows = autodiff.Rows(*common.fashion("train", 20_000), batch=16)
    compare(model, loss, rows, common.fashion("t10k", 500), 120, (2e-5, 6e-5, 2e-4))


def long_tail():
    """The classes have 2,000 down to 20 rows. A network weighs each row by its label and loss."""

    def inner(weigher, model, batch):
        losses = common.classification(model, batch, "none")
        weights = weigher(torch.cat([F.one_hot(batch[1], 10), losses.detach()[:, None]], 1))[:, 0]
        return (weights * losses).sum() / weights.sum()

    def outer(weigher, model, batch):
        return common.classification(model, batch)

    def start(seed):
        torch.manual_seed(seed)
        return nn.Sequential(common.mlp(11, 32, 1), nn.Softplus()), common.mlp(196, 128, 64, 10)

    def defaults(seed):
        problem = autodiff.bilevel(inner, outer, *start(seed), inner_data=rows, outer_data=trusted)
        return common.solve(problem, steps, seed).y

    def by_hand(seed, rate):
        """The same hypergradient in a plain loop, at every fifth step."""
        (weigher, model), rng = start(seed), np.random.default_rng(seed)
        x, y = list(weigher.parameters()), list(model.parameters())
        optimizer = torch.optim.Adam([{"params": x, "lr": 1e-3}, {"params": y}], rate)
        for step in range(steps):
            optimizer.zero_grad()
            loss = inner(weigher, model, [*map(torch.tensor, rows(rng))])
            if step % 5 == 0:
                along = torch.autograd.grad(-outer(x, model, [*map(torch.tensor, trusted(rng))]), y)
                slopes = torch.autograd.grad(loss, y, create_graph=True)
                torch.autograd.backward(slopes, along, retain_graph=True, inputs=x)
            loss.backward(inputs=y)
            optimizer.step()
        return model

    images, labels = common.fashion("train", 20_000)
    kept = torch.rand(19_800, generator=torch.Generator().manual_seed(0)) < 0.6 ** labels[200:]
    rows = autodiff.Rows(images[200:][kept], labels[200:][kept])
    trusted, steps = autodiff.Rows(images[:200], labels[:200]), 1500
    for rate in RATES:
        plain = [adamw(start(seed)[1], common.classification, rows, steps, rate) for seed in SEEDS]
        report(f"AdamW {rate:g}, even weights", [*map(common.accuracy, plain)])
        report(f"Adam {rate:g}, learnt weights", [common.accuracy(by_hand(s, rate)) for s in SEEDS])
    report("defaults", [common.accuracy(defaults(seed)) for seed in SEEDS])


def adaptation():
    """Domain-adversarial training (Ganin et al., 2016), for faded images that have no labels."""

    def faded(images):
        return 0.5 * images + torch.linspace(0, 1.5, 14)

    def value(model, critic, batch):
        features = model[0](torch.cat([batch[0], batch[2]]))
        source, target = critic(features).chunk(2)
        told_apart = F.logsigmoid(source).mean() + F.logsigmoid(-target).mean()
        return F.cross_entropy(model[1](features[: len(source)]), batch[1]) + 0.3 * told_apart

    def start(seed):
        torch.manual_seed(seed)
        return nn.Sequential(common.mlp(196, 128, 32), nn.Linear(32, 10)), common.mlp(32, 64, 1)

    def defaults(seed):
        return common.solve(autodiff.minimax(value, *start(seed), data=rows), steps, seed).x

    def by_hand(seed, rate):
        (model, critic), rng = start(seed), np.random.default_rng(seed)
        groups = {"params": model.parameters()}, {"params": critic.parameters(), "maximize": True}
        optimizer = torch.optim.Adam(groups, rate, betas=(0.5, 0.999))
        for _ in range(steps):
            optimizer.zero_grad()
            value(model, critic, [*map(torch.tensor, rows(rng))]).backward()
            optimizer.step()
        return model

    def accuracy(model):
        images, labels = common.fashion("t10k", 4000)
        return (model(faded(images)).argmax(1) == labels).float().mean().item()

    (images, labels), steps = common.fashion("train", 20_000), 2000
    rows = autodiff.Rows(images[:10_000], labels[:10_000], faded(images[10_000:]))
    for rate in 3e-4, 1e-3, 3e-3:
        report(f"Adam {rate:g}", [accuracy(by_hand(seed, rate)) for seed in SEEDS])
    report("defaults", [accuracy(defaults(seed)) for seed in SEEDS])
