"""What the cluster's autoscaler is doing. Ray has no public word on this, for either version."""

import json
from typing import Any

import ray
from ray._private.ray_constants import DEBUG_AUTOSCALING_STATUS
from ray._private.worker import global_worker


def is_present() -> bool:
    """Whether demand can bring new nodes."""
    if global_worker.node.head:  # started by ray.init()
        return False
    if report := _first_version().get("autoscaler_report"):
        # Without a provider, the monitor makes each node a type of its own.
        stand_ins = {f"node_{node['NodeID']}" for node in ray.nodes()}
        return not set(report["active_nodes"]) <= stand_ins
    return any(node.instance_id for node in _second_version().cluster_resource_state.node_states)


def is_idle() -> bool:
    """Whether it has seen unmet demand, and is not even trying to add a node."""
    status = _first_version()
    if report := status.get("autoscaler_report"):
        attempts = report["node_availability_summary"]["node_availabilities"].values()
        refused = not all(attempt["is_available"] for attempt in attempts)
        trying = report["pending_nodes"] or report["pending_launches"] or refused
        return bool(status["load_metrics_report"]["resource_demand"]) and not trying
    state = _second_version().autoscaling_state
    trying = state.pending_instance_requests or state.pending_instances
    return bool(state.infeasible_resource_requests) and not trying


def _first_version() -> dict[str, Any]:
    key = DEBUG_AUTOSCALING_STATUS.encode()
    return json.loads(global_worker.node.get_gcs_client().internal_kv_get(key, None) or "{}")


def _second_version() -> Any:
    from ray.core.generated import autoscaler_pb2

    reply = global_worker.node.get_gcs_client().get_cluster_status()
    return autoscaler_pb2.GetClusterStatusReply.FromString(reply)  # type: ignore[attr-defined]
