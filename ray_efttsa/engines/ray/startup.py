"""Finding a Ray to run on, or starting one that keeps to this machine."""

import logging
import os
import signal
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from unittest.mock import patch

import ray
from ray._private import ray_constants
from ray._private.node import Node

from ray_efttsa.core.errors import ClusterError


def connect(address: str | None) -> None:
    """Leaves Ray initialised, so that later runs start at once. Ray shuts down at exit."""
    if ray.is_initialized():
        return
    address = address or os.environ.get("RAY_ADDRESS") or "local"
    with _keeping_sigterm_handler():
        if address == "local":
            with _confined():
                ray.init("local", include_dashboard=False, logging_level=logging.ERROR)
            return
        try:
            ray.init(address, logging_level=logging.ERROR)
        except (ConnectionError, ValueError) as error:
            raise ClusterError(f"Cannot join the Ray cluster at {address!r}: {error}") from error


@contextmanager
def _confined() -> Iterator[None]:
    """Ray reads its switches on import, so they are set both here and for its child processes."""
    environment = {
        "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",  # on any system: listen on loopback only
        "RAY_USAGE_STATS_ENABLED": "0",
    }
    with (
        patch.dict(os.environ, environment),
        # Under `uv run`, Ray would upload the current folder and build each worker's environment.
        patch.multiple(
            ray_constants, ENABLE_RAY_CLUSTER=False, RAY_ENABLE_UV_RUN_RUNTIME_ENV=False
        ),
        # The API server queries cloud metadata addresses whatever the settings say, and the
        # monitor serves only autoscaling. A private Ray needs neither.
        patch.object(Node, "start_api_server"),
        patch.object(Node, "start_monitor"),
    ):
        yield


@contextmanager
def _keeping_sigterm_handler() -> Iterator[None]:
    """`ray.init` installs its own, which would exit without saving."""
    handler = signal.getsignal(signal.SIGTERM)
    try:
        yield
    finally:
        if handler is not None and threading.current_thread() is threading.main_thread():
            signal.signal(signal.SIGTERM, handler)
