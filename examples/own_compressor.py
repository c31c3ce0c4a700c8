"""Your own compressor: one byte for each entry. Error feedback makes up for the rounding."""

import numpy as np

import ray_efttsa as ef


class OneByte(ef.Compressor):
    """The largest magnitude, then each entry as a whole number of 127ths of it."""

    def encode(self, vector, rng):
        unit = np.float64(abs(vector).max() / 127 or 1)
        return unit.tobytes() + np.rint(vector / unit).astype(np.int8).tobytes()

    def decode(self, payload, size, dtype):
        unit = np.frombuffer(payload, np.float64, count=1)
        return (unit * np.frombuffer(payload, np.int8, offset=unit.nbytes)).astype(dtype)


answer = np.linspace(-1, 1, 200)


def oracle(x, y, rng):
    return y - x, rng.normal(answer) - y


problem = ef.Problem(oracle, x0=np.zeros(200), y0=np.zeros(200))
for name, compressor in [("plain", None), ("one byte", OneByte())]:
    result = ef.solve(problem, steps=2_000, agents=4, compressor=compressor)
    print(f"{name} error = {np.sqrt(np.mean((result.x - answer) ** 2)):.4f}")
    print(f"{name} megabytes sent = {result.traffic.up / 1e6:.2f}")
