"""The `local` link: a Unix socket to each agent, and shared memory for long vectors.

The sockets' folder exists only while they connect, and the memory has no name, so the system
reclaims all of it however the processes end.
"""

import hmac
import mmap
import os
import secrets
import select
import socket
import tempfile
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np
import ray

from ray_efttsa.core import wire
from ray_efttsa.core.agent import Agent
from ray_efttsa.core.layout import Vector
from ray_efttsa.core.messages import Reply, Task, Tasks
from ray_efttsa.core.plan import Plan
from ray_efttsa.engines.ray.frames import PREFIX, AgentLost, frame, unframe

_INLINE = 8192  # a shorter vector is quicker through the socket
_FIRST_READ = 1 << 16
_NO_SLOT = -1
_KEY_SIZE = 32


class _Slots:
    """For each agent, room for one task's point and for one update. Pages exist once written."""

    def __init__(self, plan: Plan, descriptor: int) -> None:
        size, itemsize = plan.layout.size, plan.layout.dtype.itemsize
        down, up = (-(-entries // 1024) * 1024 for entries in (plan.broadcast_size, size))
        length = plan.agents * (down + up) * itemsize
        if not os.fstat(descriptor).st_size:
            os.ftruncate(descriptor, length)
        memory = np.frombuffer(mmap.mmap(descriptor, length), plan.layout.dtype)
        rows = memory.reshape(plan.agents, down + up)
        self.down = [row[: plan.broadcast_size] for row in rows]
        self.up = [row[down : down + size] for row in rows]


def _is_long_vector(body: wire.Body) -> bool:
    return not isinstance(body, bytes) and body.nbytes > _INLINE


def _read(connection: socket.socket, slots: list[Vector]) -> tuple[bytes, Any]:
    """One message. The peer sends no other until it is answered, so a read cannot run past it."""
    data = connection.recv(_FIRST_READ)
    if len(data) < PREFIX.size:
        data = _read_on(connection, data, PREFIX.size)
    body_size, head_size, _ = PREFIX.unpack_from(data)
    if len(data) < PREFIX.size + body_size + head_size:
        data = _read_on(connection, data, PREFIX.size + body_size + head_size)
    head, body, slot = unframe(data)
    return head, body if slot == _NO_SLOT else slots[slot]


def _read_on(connection: socket.socket, data: bytes, size: int) -> bytes:
    parts, missing = [data], size - len(data)
    while missing:
        parts.append(connection.recv(missing, socket.MSG_WAITALL))
        if not parts[-1]:
            raise ConnectionError("its connection closed")
        missing -= len(parts[-1])
    return b"".join(parts)


class LocalLink:
    """The coordinator's side."""

    def __init__(self, plan: Plan) -> None:
        self._dtype = plan.layout.dtype
        if hasattr(os, "memfd_create"):
            self._memory = os.memfd_create("efttsa")
        else:
            with tempfile.TemporaryFile() as file:
                self._memory = os.dup(file.fileno())
        self._slots = _Slots(plan, self._memory)
        self._connections: dict[int, socket.socket] = {}
        self._agent_at: dict[int, int] = {}
        self._poller = select.poll()

    def attach(self, actors: dict[int, Any]) -> None:
        key = secrets.token_bytes(_KEY_SIZE)
        with (
            tempfile.TemporaryDirectory(prefix="efttsa-") as private_folder,
            socket.socket(socket.AF_UNIX) as listener,
        ):
            path = str(Path(private_folder, "link"))
            listener.bind(path)
            listener.listen(len(actors))
            listener.settimeout(0.1)
            pending = {agent: actor.serve.remote(path, key) for agent, actor in actors.items()}
            while pending:
                try:
                    pending.pop(self._admit(listener.accept()[0], key), None)
                except (TimeoutError, ConnectionError):
                    for agent, call in pending.items():
                        if ray.wait([call], timeout=0)[0]:
                            raise AgentLost(agent, "it could not connect") from None

    def _admit(self, connection: socket.socket, key: bytes) -> int:
        connection.settimeout(None)
        greeting = _read_on(connection, b"", _KEY_SIZE + 4)
        if not hmac.compare_digest(greeting[:_KEY_SIZE], key):
            connection.close()
            raise ConnectionRefusedError
        agent = int.from_bytes(greeting[_KEY_SIZE:])
        socket.send_fds(connection, [b"\0"], [self._memory])
        self._connections[agent], self._agent_at[connection.fileno()] = connection, agent
        self._poller.register(connection, select.POLLIN)
        return agent

    def send(self, tasks: Tasks) -> None:
        encoded: Task | None = None
        try:
            for agent, task in tasks:
                if task is not encoded:  # within a barrier, all read the first agent's slot
                    encoded, (head, body) = task, wire.encode_task(task)
                    if _is_long_vector(body):
                        self._slots.down[agent][:] = body
                        data = frame(head, b"", agent)
                    else:
                        data = frame(head, body, _NO_SLOT)
                self._connections[agent].sendall(data)
        except OSError:
            raise AgentLost(agent, "its connection closed") from None

    def receive(self, timeout: float) -> Sequence[Reply]:
        replies = []
        try:
            for descriptor, _ in self._poller.poll(1000 * timeout):
                agent = self._agent_at[descriptor]
                head, body = _read(self._connections[agent], self._slots.up)
                replies.append(wire.decode_reply(head, body, self._dtype))
        except OSError:
            raise AgentLost(agent, "its connection closed") from None
        return replies


def serve(agent: Agent, path: str, key: bytes) -> None:
    """The agent's side: answers tasks until the coordinator is gone."""
    with socket.socket(socket.AF_UNIX) as connection, suppress(ConnectionError):
        connection.connect(path)
        connection.sendall(key + agent.index.to_bytes(4))
        for memory in socket.recv_fds(connection, 1, 1)[1]:
            slots = _Slots(agent.plan, memory)
            os.close(memory)
            _answer_forever(agent, connection, slots)


def _answer_forever(agent: Agent, connection: socket.socket, slots: _Slots) -> None:
    dtype = agent.plan.layout.dtype
    agent.write_into(slots.up[agent.index])
    while True:
        head, body = _read(connection, slots.down)
        head, body = wire.encode_reply(agent.step(wire.decode_task(head, body, dtype)))
        if _is_long_vector(body):
            connection.sendall(frame(head, b"", agent.index))
        else:
            connection.sendall(frame(head, body, _NO_SLOT))
