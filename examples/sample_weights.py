"""A torch network, and a weight for each training row, learned so that wrong labels count less."""

import torch
from sklearn.datasets import load_digits
from torch import nn
from torch.nn.functional import cross_entropy

import ray_efttsa as ef
from ray_efttsa.problems import autodiff

torch.manual_seed(0)
images, labels = map(torch.tensor, load_digits(return_X_y=True))
images = (images - images.mean(0)).float() / 8
train, validation, test = torch.randperm(len(labels)).split([1000, 300, 497])
wrong = torch.rand(len(train)) < 0.4
given = (labels[train] + wrong * torch.randint(1, 10, wrong.shape)) % 10


def training_loss(scores, network, batch):
    inputs, targets, rows = batch
    losses = cross_entropy(network(inputs), targets, reduction="none")
    penalty = sum(parameter.square().sum() for parameter in network.parameters())
    return (scores[rows].sigmoid() * losses).mean() + 0.002 * penalty


def validation_loss(scores, network, batch):
    inputs, targets = batch
    return cross_entropy(network(inputs), targets)


problem = autodiff.bilevel(
    training_loss,
    validation_loss,
    x0=torch.zeros(len(train)),
    y0=nn.Sequential(nn.Linear(64, 32), nn.Tanh(), nn.Linear(32, 10)),
    inner_data=autodiff.Rows(images[train], given, torch.arange(len(train))).split(2),
    outer_data=autodiff.Rows(images[validation], labels[validation]).split(2),
)
result = ef.solve(problem, steps=1_500)

weights, network = result.x.sigmoid(), result.y
mistakes = network(images[test]).argmax(1) != labels[test]
print(f"mean weight of right labels = {weights[~wrong].mean():.2f}")
print(f"mean weight of wrong labels = {weights[wrong].mean():.2f}")
print(f"test error = {mistakes.float().mean():.3f}")
