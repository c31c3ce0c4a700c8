"""Actor-critic on FrozenLake: a slow policy x, a fast critic y, and a callback that stops it."""

import gymnasium
import numpy as np

import ray_efttsa as ef
from ray_efttsa.problems.gradient_td import Episodes


class ActorCritic(Episodes):
    """`Episodes` brings the environment, the episode returns and exact checkpoints."""

    def __call__(self, preferences, values, rng, transitions=16):
        f, g = np.zeros_like(preferences), np.zeros_like(values)
        odds = np.exp(preferences - preferences.max(1, keepdims=True))
        policy = odds / odds.sum(1, keepdims=True)
        for _ in range(transitions):
            state = self.observe(rng)
            action = rng.multinomial(1, policy[state])
            following, reward, terminal = self.step(action.argmax())
            surprise = reward + (0 if terminal else 0.95 * values[following]) - values[state]
            f[state] += surprise * (action - policy[state])
            g[state] += surprise
        return f / transitions, g / transitions


def good_enough(snapshot):
    returns = snapshot.history.get("oracle/episode_return")  # absent until an episode has ended
    return returns is not None and returns[-1] >= 0.9


lake = gymnasium.make("FrozenLake-v1", is_slippery=False)
problem = ef.Problem(ActorCritic(lake), x0=np.zeros((16, 4)), y0=np.zeros(16))
result = ef.solve(problem, steps=20_000, agents=4, callback=good_enough)
print(f"steps = {result.steps}")
print("moves =", "".join("<v>^"[action] for action in result.last_x.argmax(1)))
