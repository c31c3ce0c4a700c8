"""Finding a Ray to run on, or starting one that keeps to this machine."""

import logging
import os
import secrets
import signal
import socket
import sys
import threading
from collections.abc import Callable, Iterator
from concurrent.futures import Future
from contextlib import contextmanager
from pathlib import Path
from typing import Any
from unittest.mock import patch
from urllib.parse import urlsplit

import ray
from ray._private import ray_constants, worker
from ray._private.node import Node
from ray.exceptions import AuthenticationError

from ray_efttsa.core.errors import ClusterError, InputError

_print_log = worker.print_to_stdstream
_starting = threading.Lock()


def connect(address: str | None) -> None:
    """Leaves Ray initialised, so that later runs start at once. Ray shuts down at exit."""
    with _starting:
        if ray.is_initialized():
            if not worker.global_worker.connected:
                raise _refuse_client()
            return
        address = address or os.environ.get("RAY_ADDRESS") or "local"
        if "://" in address:
            raise _refuse_client()
        worker.print_to_stdstream = _print_users_lines
        with (
            _keeping_sigterm_handler(),
            # Under `uv run`, Ray would upload the current folder, data and secrets included.
            patch.object(ray_constants, "RAY_ENABLE_UV_RUN_RUNTIME_ENV", False),
        ):
            if address == "local":
                _in_lasting_thread(_start_private)
            else:
                _join(address)


def _refuse_client() -> InputError:
    return InputError(
        "A run needs its driver on a node of the cluster, so Ray Client (ray://) and dashboard "
        "addresses cannot be used. Start the script with `ray job submit`."
    )


def _join(address: str) -> None:
    try:
        parts = urlsplit(f"//{address}")
        if parts.port:  # Ray itself would knock for many minutes
            socket.create_connection((parts.hostname, parts.port), timeout=20).close()
        ray.init(address, logging_level=logging.ERROR)
    except (OSError, ValueError, RuntimeError, AuthenticationError) as error:
        reason = " ".join(str(error).split())
        raise ClusterError(f"Cannot join the Ray cluster at {address!r}: {reason}") from None


def _start_private() -> None:
    if not (
        "RAY_AUTH_TOKEN_PATH" in os.environ or Path.home().joinpath(".ray/auth_token").exists()
    ):
        # Ray would write one into the user's home, and say so in a line of C++ log.
        os.environ.setdefault("RAY_AUTH_TOKEN", secrets.token_hex(32))
    environment = {
        "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",  # on any system: listen on loopback only
        "RAY_USAGE_STATS_ENABLED": "0",
        # At Ray's niceness of 15, one busy program beside it slows a run down tenfold.
        "RAY_worker_niceness": str(os.nice(0)),
    }
    with (
        # Ray reads its switches on import, so they are set both here and for its child processes.
        patch.dict(os.environ, environment),
        patch.object(ray_constants, "ENABLE_RAY_CLUSTER", False),
        # The API server queries cloud metadata addresses whatever the settings say, and the
        # monitor serves only autoscaling. A private Ray needs neither.
        patch.object(Node, "start_api_server"),
        patch.object(Node, "start_monitor"),
    ):
        ray.init("local", include_dashboard=False, logging_level=logging.ERROR)
    _sweep_at_exit(worker.global_worker.node)


def _sweep_at_exit(node: Node) -> None:
    """The sweeper waits on a pipe, which even SIGKILL closes."""
    raylet = node.all_processes[ray_constants.PROCESS_TYPE_RAYLET][0].process
    sockets = Path(node.get_session_dir_path(), "sockets")
    sweeper = Path(__file__).with_name("sweeper.py")
    command = [sys.executable, "-P", str(sweeper), str(raylet.pid), str(sockets)]
    reading, _open_until_exit = os.pipe()
    streams: list[Any] = [(os.POSIX_SPAWN_DUP2, reading, 0)]
    streams += [(os.POSIX_SPAWN_OPEN, output, os.devnull, os.O_WRONLY, 0) for output in (1, 2)]
    os.posix_spawn(sys.executable, command, os.environ, file_actions=streams, setsid=True)
    os.close(reading)


def _in_lasting_thread(start: Callable[[], None]) -> None:
    """Linux kills Ray's processes when the thread that started them ends."""
    if threading.current_thread() is threading.main_thread():
        start()
        return
    started: Future[None] = Future()

    def start_and_stay() -> None:
        try:
            start()
        except BaseException as error:
            started.set_exception(error)
        else:
            started.set_result(None)
            threading.Event().wait()

    threading.Thread(target=start_and_stay, name="efttsa-ray", daemon=True).start()
    started.result()


def _print_users_lines(data: dict[str, Any], ignore_prefix: bool) -> None:
    """What oracles print is shown. Ray's own remarks stay in its log files."""
    if data.get("pid") not in ("raylet", "autoscaler"):
        _print_log(data, ignore_prefix)


@contextmanager
def _keeping_sigterm_handler() -> Iterator[None]:
    """`ray.init` installs its own, which would exit without saving."""
    handler = signal.getsignal(signal.SIGTERM)
    try:
        yield
    finally:
        if handler is not None and threading.current_thread() is threading.main_thread():
            signal.signal(signal.SIGTERM, handler)
