"""What each actor asks of the cluster."""

from typing import Any, NamedTuple

import ray
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

from ray_efttsa.core.errors import ClusterError
from ray_efttsa.engines.ray.options import Ray


class Placement(NamedTuple):
    agent: dict[str, Any]  # options for Ray
    coordinator: dict[str, Any]
    grows: bool  # whether nodes may yet arrive


def place(options: Ray, agents: int) -> Placement:
    nodes = [node["Resources"] for node in ray.nodes() if node["Alive"]]
    cpus = options.cpus or 0
    wanted = {"CPU": cpus, "GPU": options.gpus, "memory": options.memory, **options.resources}
    for name, amount in wanted.items():
        if amount and sum(node.get(name, 0) // amount for node in nodes) < agents:
            raise ClusterError(
                f"The cluster can never hold {agents} agents with {name}={amount:g}."
            )
    here = NodeAffinitySchedulingStrategy(ray.get_runtime_context().get_node_id(), soft=False)
    agent = {
        "num_cpus": cpus,
        "num_gpus": options.gpus,
        "memory": options.memory or None,
        "resources": dict(options.resources),
        "label_selector": dict(options.labels) or None,
    }
    return Placement(agent, {"num_cpus": 0, "scheduling_strategy": here}, grows=False)
