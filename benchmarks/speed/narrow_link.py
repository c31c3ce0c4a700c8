"""Two Ray nodes joined by 100 Mbit/s: how soon top-1% reaches the error of an uncompressed run.

The steps that each run needs come from the simulator, which gives the same bits. The seconds per
step are measured over the link. It makes network interfaces, so run it as root under .ci/offline.
"""

import json
import os
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np

import ray_efttsa as ef
from ray_efttsa.problems.linear import linear

PROBLEM, STEPS, TOP = linear(50_000), 2000, ef.TopK(fraction=0.01)
HEAD, WORKER = "10.99.0.1", "10.99.0.2"
SHAPING = "root tbf rate 100mbit burst 16kb latency 200ms"


def steps_with_compression():
    target = ef.solve(PROBLEM, steps=STEPS, engine="sim").history["distance/x"][-1]
    result = ef.solve(
        PROBLEM,
        steps=10 * STEPS,
        compressor=TOP,
        engine="sim",
        record_every=50,
        callback=lambda now: np.linalg.norm(now.x - PROBLEM.solution["x"]) <= target,
    )
    return result.steps if result.stop_reason.startswith("callback") else float("inf")


def start_nodes(home):
    """The processes end with the namespace that .ci/offline made."""
    Path(home, "ray_bootstrap_config.yaml").write_text("{}")  # or the head seeks cloud metadata
    os.environ.update(
        HOME=home,
        RAY_AUTH_TOKEN=os.urandom(16).hex(),
        RAY_USAGE_STATS_ENABLED="0",
        RAY_USAGE_STATS_REPORT_URL="http://127.0.0.1:1",
    )
    ray, far = f"{Path(sys.executable).parent}/ray start", "ip netns exec far"
    script = f"""
        mkdir -p /run/netns && mount -t tmpfs none /run/netns && ip netns add far
        ip link add near type veth peer name away netns far
        ip addr add {HEAD}/24 dev near && ip link set near up && tc qdisc add dev near {SHAPING}
        {far} ip addr add {WORKER}/24 dev away && {far} ip link set away up
        {far} ip link set lo up && {far} tc qdisc add dev away {SHAPING}
        {ray} --head --node-ip-address {HEAD} --num-cpus 0 --include-dashboard false
        {far} {ray} --address {HEAD}:6379 --node-ip-address {WORKER} --num-cpus 4
    """
    subprocess.run(["bash", "-ec", script], check=True, stdout=subprocess.DEVNULL)


def seconds_per_step(steps, compressor):
    engine = ef.Ray(f"{HEAD}:6379", cpus=1)
    settings = {"schedule": ef.Constant(0.01), "compressor": compressor, "record_every": steps // 4}
    history = ef.solve(PROBLEM, steps=steps, engine=engine, **settings).history
    return np.diff(history["seconds"][[1, -1]])[0] / np.diff(history["step"][[1, -1]])[0]


if __name__ == "__main__":
    if os.getppid() != 1:
        sys.exit(__doc__)
    steps = steps_with_compression()
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as scratch:
        start_nodes(scratch)
        sparse, dense = seconds_per_step(400, TOP), seconds_per_step(24, None)
    rates = {
        f"top-1% ({steps:.0f} steps)": 1 / (steps * sparse),
        f"uncompressed ({STEPS} steps)": 1 / (STEPS * dense),
    }
    print("rates", json.dumps(rates))
