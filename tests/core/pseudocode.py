"""The paper's three algorithms, written out plainly and sharing no code with the package."""

import numpy as np

X0, Y0 = np.linspace(-1, 1, 5), np.linspace(2, 0, 3)
MIXING = np.arange(15).reshape(3, 5) % 4 / 4 - 0.3


def oracle(x, y, rng):
    f = -x - MIXING.T @ np.tanh(y) + rng.normal(size=5)
    g = MIXING @ np.sin(x) - y + rng.normal(size=3)
    return f, g


def alpha(k):
    return 2 / (k + 20)


def beta(k):
    return 3 / (k + 20)


def streams(n, seed=0):
    """Each agent's samples, as docs/algorithms.md defines them."""
    return [np.random.default_rng(np.random.SeedSequence(seed, spawn_key=(i, 0))) for i in range(n)]


def top(k):
    def compress(v):
        return np.where(np.abs(v) >= np.sort(np.abs(v))[-k], v, 0)

    return compress


def scaled_sign(v):
    return np.abs(v).mean() * np.sign(v)


def algorithm_1(n, steps, compress_x, compress_y):
    rngs, x, y = streams(n), X0, Y0
    d, e = [0 * x] * n, [0 * y] * n
    path = [np.r_[x, y]]
    for k in range(steps):
        mu, nu = [], []
        for i in range(n):
            f, g = oracle(x, y, rngs[i])
            mu.append(compress_x(d[i] + alpha(k) * f))
            d[i] = d[i] + alpha(k) * f - mu[i]
            nu.append(compress_y(e[i] + beta(k) * g))
            e[i] = e[i] + beta(k) * g - nu[i]
        x, y = x + sum(mu) / n, y + sum(nu) / n
        path.append(np.r_[x, y])
    return np.array(path)


def algorithm_2(n, steps, period):
    rngs, xs, ys = streams(n), [X0] * n, [Y0] * n
    path = [np.r_[X0, Y0]]
    for k in range(steps):
        for i in range(n):
            f, g = oracle(xs[i], ys[i], rngs[i])
            xs[i], ys[i] = xs[i] + alpha(k) * f, ys[i] + beta(k) * g
        if (k + 1) % period == 0 or k + 1 == steps:
            xs, ys = [sum(xs) / n] * n, [sum(ys) / n] * n
            path.append(np.r_[xs[0], ys[0]])
    return np.array(path)


def algorithm_3(steps, tau, sample, alpha=alpha, beta=beta):
    x, y, samples = X0, Y0, []
    path = [np.r_[x, y]]
    for k in range(steps):
        samples.append(sample(x, y, k))
        if k >= tau:
            f, g = samples[k - tau]
            x, y = x + alpha(k - tau) * f, y + beta(k - tau) * g
        path.append(np.r_[x, y])
    return np.array(path)


def all_three(n, steps, compress, period, tau):
    rngs, z, buffers, line = streams(n), np.r_[X0, Y0], [np.zeros(8)] * n, []
    path = [z]
    for first in range(0, steps, period):
        messages = []
        for i in range(n):
            local = z
            for k in range(first, min(first + period, steps)):
                f, g = oracle(local[:5], local[5:], rngs[i])
                local = local + np.r_[alpha(k) * f, beta(k) * g]
            owed = buffers[i] + local - z
            messages.append(np.r_[compress(owed[:5]), compress(owed[5:])])
            buffers[i] = owed - messages[i]
        line.append(sum(messages) / n)
        if len(line) > tau:
            z = z + line.pop(0)
        path.append(z)
    return np.array(path)
