"""Messages as bytes: a small head and a body, which a link may carry apart."""

import struct
from functools import cache
from typing import Any, TypeAlias

import numpy as np

from ray_efttsa.core.layout import Vector
from ray_efttsa.core.messages import (
    Answer,
    Audit,
    Failure,
    Probe,
    Reply,
    Restore,
    Snapshot,
    Step,
    Task,
    Update,
)

Body: TypeAlias = Vector | bytes

_DENSE, _PACKED = 0, 1  # the kinds of Step and of Update; the other messages follow
_TASKS: tuple[Any, ...] = (None, None, Probe, Audit, Snapshot, Restore)
_REPLIES: tuple[Any, ...] = (None, None, Answer, Failure)
_STEP, _UPDATE = "<BHIdd?", "<BBIHI"
_STEP_SIZE, _UPDATE_SIZE = struct.calcsize(_STEP), struct.calcsize(_UPDATE)
_CONTROL, _ANSWER = struct.Struct("<BHI"), struct.Struct("<BIHI")


@cache
def _with_floats(prefix: str, count: int) -> struct.Struct:
    return struct.Struct(f"{prefix}{count}d")


def encode_task(task: Task) -> tuple[bytes, Body]:
    if not isinstance(task, Step):
        return _CONTROL.pack(_TASKS.index(type(task)), task.epoch, task.sequence), task.body
    epoch, sequence, time, boost, wants_notes, sizes, point = task
    kind = _PACKED if type(point) is bytes else _DENSE
    layout = _with_floats(_STEP, len(sizes))
    return layout.pack(kind, epoch, sequence, time, boost, wants_notes, *sizes), point


def decode_task(head: bytes, body: Any, dtype: np.dtype) -> Task:
    kind = head[0]
    if kind > _PACKED:
        return _TASKS[kind](*_CONTROL.unpack(head)[1:], bytes(body))
    fields = _with_floats(_STEP, (len(head) - _STEP_SIZE) // 8).unpack(head)
    if type(body) is not np.ndarray:
        body = bytes(body) if kind else np.frombuffer(body, dtype)
    return Step(fields[1], fields[2], fields[3], fields[4], fields[5], fields[6:], body)


def encode_reply(reply: Reply) -> tuple[bytes, Body]:
    if not isinstance(reply, Update):
        return _ANSWER.pack(_REPLIES.index(type(reply)), *reply[:3]), reply.body
    agent, epoch, sequence, moments, notes, payload = reply
    kind = _PACKED if type(payload) is bytes else _DENSE
    layout = _with_floats(_UPDATE, len(moments))
    return layout.pack(kind, len(moments), agent, epoch, sequence, *moments) + notes, payload


def decode_reply(head: bytes, body: Any, dtype: np.dtype) -> Reply:
    kind = head[0]
    if kind > _PACKED:
        return _REPLIES[kind](*_ANSWER.unpack(head)[1:], bytes(body))
    layout = _with_floats(_UPDATE, head[1])
    fields = layout.unpack_from(head)
    if type(body) is not np.ndarray:
        body = bytes(body) if kind else np.frombuffer(body, dtype)
    return Update(fields[2], fields[3], fields[4], fields[5:], head[layout.size :], body)


def body_size(body: Body) -> int:
    return len(body) if isinstance(body, bytes) else body.nbytes


def step_size(step: Step) -> int:
    """The bytes that `encode_task` gives, without making them."""
    return _STEP_SIZE + 8 * len(step.sizes) + body_size(step.point)


def update_size(update: Update) -> int:
    """The bytes that `encode_reply` gives, without making them."""
    return _UPDATE_SIZE + 8 * len(update.moments) + len(update.notes) + body_size(update.payload)
