"""Solves inside another program: threads, signals, and worker processes that end."""

import operator
import os
import signal
import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import joblib
import numpy as np
import pytest
from scipy import sparse
from threadpoolctl import threadpool_info

import dualbench as db
from dualbench.solvers.worker import WorkerError, iterate_in_worker

# Its fill-in and its tolerance make either solver run long.
SLOW_SOLVE = """
import os, signal, sys, threading
import numpy as np
from scipy import sparse
from dualbench.pipeline.solve_qp import solve_qp

signal.signal(signal.SIGINT, signal.default_int_handler)
n, solver = int(sys.argv[1]), sys.argv[2]
rng = np.random.default_rng(0)
A = sparse.csc_matrix((rng.normal(size=8 * n), rng.integers(n, size=(2, 8 * n))), shape=(n, n))
threading.Timer(float(sys.argv[3]), os.kill, (os.getpid(), signal.SIGINT)).start()
try:
    solve_qp(sparse.identity(n), rng.normal(size=n), A, -1, 1, solver=solver, tol=1e-30)
except KeyboardInterrupt:
    print("stopped", solve_qp([[1]], [1], [[1]], 0, 1, solver=solver).status)
"""
# The worker holds the GIL, as PIQP does.
BUSY_WORKER = """
import os
from operator import call
from functools import partial
from dualbench.solvers.worker import iterate_in_worker

items = iterate_in_worker(map, (call, [os.getpid, partial(sum, range(10**15))]), float("inf"))
print(next(items), flush=True)
next(items)
"""
CONCURRENT_SOLVES = """
from concurrent.futures import ThreadPoolExecutor
import numpy as np, scipy.sparse, dualbench as db
n = 8000
identity = scipy.sparse.identity(n, format="csc")
A = scipy.sparse.vstack([identity, np.ones((1, n))]).tocsc()
large = identity, np.ones(n), A, np.r_[np.ones(n), -np.inf], np.r_[np.full(n, np.inf), 1]
small = [[1]], [0], [[1], [1]], [1, -np.inf], [np.inf, 0]
db.solve_qp([[1]], [0], [[1]], [1], [2])
with ThreadPoolExecutor(2) as pool:
    print(*pool.map(lambda qp: db.solve_qp(*qp, time_limit=30).status, [large, small]))
"""
posix_only = pytest.mark.skipif(os.name != "posix", reason="needs POSIX signals")


def run_script(script, *arguments):
    command = [sys.executable, "-c", script, *map(str, arguments)]
    return subprocess.run(command, capture_output=True, text=True, timeout=90).stdout


def is_running(process_id):
    state = subprocess.run(
        ["ps", "-o", "stat=", "-p", str(process_id)], capture_output=True, text=True
    ).stdout
    return state.strip()[:1] not in ("", "Z")


def call_in_worker(*functions, deadline=np.inf):
    return iterate_in_worker(map, (operator.call, functions), deadline)


# The smaller problem stays in the host's process, where the signal meets OSQP's set-up or its iterations.
@posix_only
@pytest.mark.parametrize(
    ("size", "solver", "delay"),
    [(20_000, "piqp", 1.5), (20_000, "osqp", 0.5), (1_500, "osqp", 0.1), (1_500, "osqp", 0.7)],
)
def test_ctrl_c_stops_a_solve(size, solver, delay):
    assert "stopped optimal" in run_script(SLOW_SOLVE, size, solver, delay)


@posix_only
@pytest.mark.parametrize("signal_name", ["SIGTERM", "SIGKILL"])
def test_a_busy_worker_ends_with_its_host(signal_name):
    with subprocess.Popen([sys.executable, "-c", BUSY_WORKER], stdout=subprocess.PIPE, text=True) as host:
        worker_id = int(host.stdout.readline())
        assert is_running(worker_id)
        host.send_signal(getattr(signal, signal_name))
    deadline = time.monotonic() + 20
    while is_running(worker_id) and time.monotonic() < deadline:
        time.sleep(0.05)
    assert not is_running(worker_id)


@posix_only
def test_a_worker_is_reused_until_a_deadline_ends_it():
    (worker_id,) = call_in_worker(os.getpid)
    assert worker_id != os.getpid()
    assert list(call_in_worker(os.getpid, signal.pause, deadline=time.monotonic() + 1)) == [worker_id]
    assert not is_running(worker_id)


def test_items_and_errors_arrive_in_order():
    items = call_in_worker(*(partial(operator.truediv, 1, number) for number in (1, 2, 0)))
    assert [next(items), next(items)] == [1, 0.5]
    with pytest.raises(ZeroDivisionError):
        next(items)


def test_a_worker_that_dies_is_an_error():
    with pytest.raises(WorkerError, match="exit code 3"):
        list(call_in_worker(partial(os._exit, 3)))


def test_items_are_computed_in_the_host_without_an_interpreter(monkeypatch):
    monkeypatch.setattr(sys, "executable", "")
    assert list(call_in_worker(os.getpid)) == [os.getpid()]


def test_concurrent_solves_finish():
    assert run_script(CONCURRENT_SOLVES).split() == ["infeasible", "infeasible"]


@posix_only
def test_threaded_solves_restore_ctrl_c_stdout_and_blas():
    def get_thread_counts():
        return [library["num_threads"] for library in threadpool_info() if library["user_api"] == "blas"]

    problem, rng = db.load("svc"), np.random.default_rng(0)
    data = {"X": rng.normal(size=(200, 4)), "y": rng.choice([-1, 1], 200)}
    expected = db.solve(problem, data).objective
    thread_counts, stdout, received = get_thread_counts(), sys.stdout, threading.Event()
    previous_handler = signal.signal(signal.SIGINT, lambda *_: received.set())
    try:
        with ThreadPoolExecutor(4) as pool:
            objectives = list(pool.map(lambda _: db.solve(problem, data).objective, range(24)))
        signal.raise_signal(signal.SIGINT)
    finally:
        signal.signal(signal.SIGINT, previous_handler)
    assert objectives == pytest.approx([expected] * 24)
    assert received.is_set() and sys.stdout is stdout and get_thread_counts() == thread_counts


def test_a_read_only_matrix_is_accepted(tmp_path):
    joblib.dump(sparse.identity(300, format="csc"), tmp_path / "P.joblib")
    P = joblib.load(tmp_path / "P.joblib", mmap_mode="r")
    assert db.solve_qp(P, np.ones(300), P, -1, 1).objective == pytest.approx(-150)
