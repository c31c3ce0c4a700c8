"""The socket link gives the simulator's bits by every route, and lets no stranger in."""

import itertools
import os
import select
import selectors
import socket
import tempfile
import threading
from contextlib import closing

import numpy as np
import pytest

import ray_efttsa as ef
from ray_efttsa.engines.links import frames, memory, sockets, waiting
from ray_efttsa.engines.links.channels import over_socket
from ray_efttsa.engines.links.handshake import Gate, connect
from ray_efttsa.engines.links.joining import Unreachable
from tests.engines.on_threads import OnThreads


def shard(target):
    return lambda x, y, rng: (y.mean() - x + rng.normal(size=x.size), target - y + rng.normal())


def solve(engine, size=10, agents=7, **settings):
    problem = ef.Problem([shard(one) for one in range(agents)], np.ones(size), np.zeros(3))
    defaults = {"steps": 12, "schedule": ef.Constant(0.1)}
    return ef.solve(problem, engine=engine, **defaults | settings)


def bits(result):
    return [one.tobytes() for one in (result.x, result.y, result.last_x)], result.traffic


@pytest.mark.slow
@pytest.mark.parametrize("nodes", ["a", "aaaaaaa", "b", "abbcb"])
@pytest.mark.parametrize(
    "settings",
    [
        {},
        {"size": 3000},  # relayed, in one read
        {"size": 70_000, "variance_reduction": ef.STORM()},
        {"size": 20_000, "compressor": ef.TopK(fraction=0.03), "local_steps": 3},
        {"size": 5000, "participation": 3},
        {"size": 5000, "participation": 1},
        {"size": 5000, "timing": ef.FixedDelay(4, "arrivals")},
        {"size": 5000, "optimizer": ef.Adam(), "local_steps": 2},  # which shares values
        {"schedule": ef.AutoSteps(), "steps": 40},
    ],
    ids=lambda settings: "-".join(settings),
)
def test_any_packing_on_any_nodes_gives_the_simulators_bits(nodes, settings):
    assert bits(solve(OnThreads(nodes), **settings)) == bits(solve("sim", **settings))


@pytest.mark.parametrize("participation", [None, 5])
def test_long_tasks_and_replies_pass_each_other_without_deadlock(participation):
    """One actor has several tasks in flight, each far longer than a socket's buffer."""
    result = ef.solve(
        ef.Problem(lambda x, rng: np.ones(x.size), np.zeros(600_000)),
        steps=4,
        agents=6,
        participation=participation,
        schedule=ef.Constant(30),
        timing=ef.Async(max_staleness=8),
        engine=OnThreads("ab"),
    )
    np.testing.assert_allclose(result.last_x, 120)


@pytest.mark.filterwarnings("ignore:An agent is drawn about")
def test_a_resumed_run_restores_agents_on_other_actors(tmp_path):
    settings = {"participation": 3, "compressor": ef.TopK(k=2)}
    solve(OnThreads("ab"), out=tmp_path, **settings)
    resumed = solve(OnThreads("aab"), out=tmp_path, resume=True, steps=30, **settings)
    assert bits(resumed)[0] == bits(solve("sim", steps=30, **settings))[0]


def test_z_is_sent_once_to_each_other_node_and_never_to_this_one(monkeypatch):
    sent, send = [], sockets._send_some
    monkeypatch.setattr(sockets, "_send_some", lambda *both: sent.append(send(*both)) or sent[-1])
    problem = ef.Problem(lambda x, rng: -x, np.ones(50_000))
    totals = []
    for steps in 20, 30:
        engine = OnThreads("aabbbccc")
        ef.solve(problem, agents=8, steps=steps, schedule=ef.Constant(0.1), engine=engine)
        totals.append(sum(sent) - sum(totals))
    assert (totals[1] - totals[0]) / (10 * 400_000) == pytest.approx(2, abs=0.01)


@pytest.fixture
def not_linux(monkeypatch, tmp_path):
    folder = tmp_path / ("long" * 50)
    folder.mkdir()
    for owner, names in [
        (os, "memfd_create sched_yield sched_getaffinity fork mkfifo pipe"),
        (select, "poll epoll"),
        (socket, "AF_UNIX send_fds TCP_KEEPIDLE"),
    ]:
        for name in names.split():
            monkeypatch.delattr(owner, name, raising=False)
    monkeypatch.setattr("selectors.DefaultSelector", selectors.SelectSelector)
    monkeypatch.setattr(memory, "_IN_MEMORY", str(tmp_path / "absent"))
    monkeypatch.setattr(memory, "_DESCRIPTORS", str(tmp_path / "absent"))
    monkeypatch.setattr(tempfile, "tempdir", str(folder))
    return folder


def test_it_needs_nothing_that_only_linux_has(not_linux):
    engine = OnThreads("aabb")
    assert bits(solve(engine, size=300_000, steps=3)) == bits(solve("sim", size=300_000, steps=3))
    for invitation in engine.invitations:
        assert invitation.address[0] == "127.0.0.1"
        assert invitation.memory.path.startswith(str(not_linux))
    assert list(not_linux.iterdir()) == []


def test_without_room_for_shared_memory_vectors_take_the_sockets(not_linux):
    not_linux.rmdir()
    engine = OnThreads("aabb")
    assert bits(solve(engine, size=5000)) == bits(solve("sim", size=5000))
    assert [invitation.memory for invitation in engine.invitations] == [None] * 4


def is_closed(connection):
    connection.settimeout(30)
    try:
        while connection.recv(100):
            pass
    except ConnectionError:
        pass
    return True


def test_strangers_neither_get_in_nor_hold_up_the_run():
    strangers = []

    def knock(invitation):
        for words in b"", b"GET / HTTP/1.1\r\n", bytes(68), os.urandom(5000):
            strangers.append(socket.create_connection(invitation.address))
            strangers[-1].sendall(words)
        return invitation

    engine = OnThreads("ab", tcp=True, before_inviting=knock)
    assert bits(solve(engine)) == bits(solve("sim"))
    for stranger in strangers:
        with stranger:
            assert is_closed(stranger)


def test_the_port_is_closed_once_the_actors_are_in_and_each_run_has_its_own_secret():
    engines = OnThreads("b"), OnThreads("b")

    def knock(snapshot):
        with pytest.raises(ConnectionRefusedError):
            socket.create_connection(engine.invitations[0].address)

    for engine in engines:
        solve(engine, callback=knock)
    assert len({engine.invitations[0].secret for engine in engines}) == 2


@pytest.mark.parametrize("change", [{"secret": bytes(32)}, {"actor": 9}])
def test_an_actor_without_its_own_invitation_is_turned_away(change):
    with pytest.raises(Unreachable, match="closed"):
        solve(OnThreads("b", before_inviting=lambda invitation: invitation._replace(**change)))


def test_an_actor_serves_no_one_who_lacks_the_secret():
    def pretend():
        with listener.accept()[0] as connection:
            connection.sendall(bytes(32))
            connection.sendall(connection.recv(68, socket.MSG_WAITALL)[-32:])  # its own proof

    with socket.create_server(("127.0.0.1", 0)) as listener:
        threading.Thread(target=pretend).start()
        with pytest.raises(ConnectionRefusedError, match="something else"):
            connect(listener.getsockname(), os.urandom(32), 0)


def test_a_crowd_of_silent_connections_does_not_lock_an_actor_out():
    with Gate({0}) as gate:
        address, crowd = gate.listen("127.0.0.1"), []
        for _ in range(200):
            crowd.append(socket.create_connection(address))
            assert gate.admit(30) == {}
        assert is_closed(crowd[0])
        actor = threading.Thread(target=lambda: crowd.append(connect(address, gate.secret, 0)))
        actor.start()
        while not (admitted := gate.admit(30)):
            pass
        actor.join()
    assert list(admitted) == [0]
    for one in *crowd, admitted[0]:
        one.close()


@pytest.mark.parametrize("sizes", [(2**31, 0), (0, 2**40)])
def test_an_endless_frame_is_refused_before_it_is_read(sizes):
    near, far = socket.socketpair()
    with near, far, pytest.raises(ConnectionAbortedError, match="a message of"):
        far.sendall(frames.PREFIX.pack(frames.INLINE, 0, *sizes))
        frames.FrameReader(over_socket(near), 800).read()


def test_frames_may_arrive_in_pieces_of_any_size():
    sent = [(0, -1, b"head", b"body"), (7, 3, b"", b""), (1, 2, b"h" * 40, b""), (0, 0, b"", b"b")]
    data = b"".join(frames.frame(*one) for one in sent)
    for piece in range(1, len(data)):
        near, far = socket.socketpair()
        with near, far:
            near.setblocking(False)
            reader, received = frames.FrameReader(over_socket(near), 800), []
            for start in range(0, len(data), piece):
                far.sendall(data[start : start + piece])
                while select.select([near], [], [], 0)[0]:
                    received += reader.read()
        assert [(*one[:3], bytes(one[3])) for one in received] == sent


@pytest.mark.skipif(
    not hasattr(os, "sched_getaffinity") or len(os.sched_getaffinity(0)) < 2, reason="one core"
)
@pytest.mark.parametrize(
    ("spare", "task_seconds", "kept"), [(0, 0, True), (1, 0, False), (0, 0.01, False)]
)
def test_only_a_crowded_actor_with_short_tasks_keeps_to_one_core(
    monkeypatch, spare, task_seconds, kept
):
    cores, clock = (
        os.sched_getaffinity(0),
        itertools.count(step=task_seconds * waiting.REVIEW_EVERY),
    )
    monkeypatch.setattr(waiting, "perf_counter", clock.__next__)
    with closing(waiting.HomeCore(1, len(cores) - spare)) as home:
        home.review()
        home.review()
        assert os.sched_getaffinity(0) == ({sorted(cores)[1]} if kept else cores)
    assert os.sched_getaffinity(0) == cores
