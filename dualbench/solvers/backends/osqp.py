"""The OSQP backend, an ADMM method, isolated from the host program.

During each solve, OSQP replaces the process's SIGINT handler and keeps the previous one in a
single global, so two overlapping calls would lose it. It also prints its errors unconditionally.
"""

import ctypes
import os
import signal
import sys
import threading
import time
from collections.abc import Callable, Generator, Iterable
from types import SimpleNamespace
from typing import Any, TextIO, cast

import numpy as np

# The `osqp.OSQP` wrapper spends longer on SciPy conversions than a small problem takes to solve.
from osqp import ext_builtin as osqp

from dualbench.solvers.backends import Iterate, Stage, make_origin, make_trivial_iterate
from dualbench.solvers.operators import Operators, compute_column_indices, compute_indptr
from dualbench.solvers.records import Array

_Status = osqp.osqp_status_type
_UNFINISHED = (_Status.OSQP_SOLVED_INACCURATE, _Status.OSQP_MAX_ITER_REACHED, _Status.OSQP_TIME_LIMIT_REACHED)
_SCALING_PASSES = 2
# Duals with many active bounds converge sooner from this step size than from OSQP's 0.1.
_RHO, _RHO_INTERVAL = 1.0, 25
_MIN_TIMEOUT, _MAX_TIMEOUT = 1e-6, 1e9
# The tolerance for reporting infeasibility, relative to that for a solution.
_INFEASIBILITY_RATIO = 1e-2
# Keyed by process ID, since a host may fork while another thread holds the lock.
_locks: dict[int, threading.Lock] = {}
# This also detects a SIGINT after the last iteration. Not every build exports it.
_is_interrupted = getattr(ctypes.CDLL(osqp.__file__), "osqp_is_interrupted", bool)


def generate_iterates(ops: Operators, stages: Iterable[Stage], deadline: float) -> Generator[Iterate]:
    """Yield OSQP's point after each of the `stages`. Each continues from the previous one."""
    qp, (m, n) = ops.qp, ops.qp.A.shape
    if trivial := make_trivial_iterate(qp):
        yield trivial
        return
    settings = osqp.OSQPSettings()
    osqp.osqp_set_default_settings(settings)
    settings.verbose = settings.check_dualgap = 0
    settings.scaling, settings.rho, settings.adaptive_rho_interval = _SCALING_PASSES, _RHO, _RHO_INTERVAL
    columns = compute_column_indices(qp.P)
    is_upper = qp.P.indices <= columns
    P = _to_csc((n, n), qp.P.data[is_upper], qp.P.indices[is_upper], compute_indptr(columns[is_upper], n))
    A = _to_csc((m, n), qp.A.data, qp.A.indices, qp.A.indptr)
    l, u = np.maximum(qp.l, -osqp.OSQP_INFTY), np.minimum(qp.u, osqp.OSQP_INFTY)
    try:
        solver = _call_guarded(lambda: osqp.OSQPSolver(P, qp.q, A, l, u, m, n, settings))
    except ValueError:
        return
    for stage in stages:
        settings.eps_abs = settings.eps_rel = stage.tolerance
        settings.eps_prim_inf = settings.eps_dual_inf = stage.tolerance * _INFEASIBILITY_RATIO
        settings.max_iter = stage.max_iterations
        settings.time_limit = min(max(deadline - time.monotonic(), _MIN_TIMEOUT), _MAX_TIMEOUT)
        solver.update_settings(settings)
        status = _run_solver(solver)
        if stage.must_converge and status in _UNFINISHED:
            return
        if status == _Status.OSQP_SOLVED or status in _UNFINISHED:
            yield Iterate(solver.solution.x.copy(), solver.solution.y.copy())
        else:
            yield make_origin(qp, reported_infeasible=True)


def _to_csc(shape: tuple[int, int], data: Array, indices: Array, indptr: Array) -> osqp.CSC:
    indices, indptr = indices.astype(np.int32, copy=False), indptr.astype(np.int32, copy=False)
    return osqp.CSC(SimpleNamespace(shape=shape, nnz=len(data), data=data, indices=indices, indptr=indptr))


class _ThreadFilter:
    """A stream that drops what the creating thread writes, and passes on the rest."""

    def __init__(self, stream: TextIO | None) -> None:
        self._stream, self._thread = stream, threading.get_ident()

    def write(self, text: str) -> int:
        is_dropped = self._stream is None or threading.get_ident() == self._thread
        return len(text) if is_dropped else cast(TextIO, self._stream).write(text)

    def __getattr__(self, name: str) -> Any:
        return getattr(self._stream, name)


def _call_guarded[Result](function: Callable[[], Result]) -> Result:
    with _locks.setdefault(os.getpid(), threading.Lock()):
        stdout = sys.stdout
        # A pending Ctrl-C would be raised inside `redirect_stdout`, before it had restored the stream.
        try:
            sys.stdout = cast(TextIO, _ThreadFilter(stdout))
            return function()
        finally:
            sys.stdout = stdout


def _run_solver(solver: osqp.OSQPSolver) -> osqp.osqp_status_type:
    """Return the status of a solve. A SIGINT goes to the host's handler; if that returns, OSQP resumes."""
    while True:
        _, has_signal = _call_guarded(lambda: (solver.solve(), _is_interrupted()))
        status = _Status(solver.info.status_val)
        if has_signal or status == _Status.OSQP_SIGINT:
            signal.raise_signal(signal.SIGINT)
        if status != _Status.OSQP_SIGINT:
            return status
