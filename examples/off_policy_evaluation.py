"""Off-policy evaluation: what is a careful policy worth on FrozenLake, seen from a sloppy one?"""

import numpy as np

import ray_efttsa as ef
from ray_efttsa.problems import gradient_td

LEFT, DOWN, RIGHT, UP = np.eye(4)
CAREFUL = np.array(
    [
        [LEFT, UP, LEFT, UP],
        [LEFT, LEFT, LEFT, LEFT],
        [UP, DOWN, LEFT, LEFT],
        [LEFT, RIGHT, DOWN, LEFT],
    ]
).reshape(16, 4)
ONE_HOT = np.eye(16)

problem = gradient_td.from_environment(
    "FrozenLake-v1",
    features=lambda state: ONE_HOT[state],
    target=lambda state: CAREFUL[state],
    behaviour=lambda state: 0.8 * CAREFUL[state] + 0.05,  # one action in five is random
    discount=0.8,
    batch=8,
)
result = ef.solve(problem, steps=6_000, agents=4)
for state, value in enumerate(result.x):
    print(f"value of state {state} = {value:.3f}")
