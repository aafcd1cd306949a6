"""The table of backends, the order in which they are attempted, and the budget of each attempt.

Budgets count iterations and entries, never seconds, so a problem takes the same route on every machine.
"""

from collections.abc import Callable, Generator, Iterable
from dataclasses import dataclass
from itertools import product
from typing import NamedTuple

import numpy as np

from dualbench.solvers.backends import Iterate, Stage, highs, osqp, piqp, primal_active_set
from dualbench.solvers.operators import Operators
from dualbench.solvers.records import QP, Array
from dualbench.solvers.sparsity import estimate_band_work, estimate_dense_work

# Each stage has a tolerance, the backend's iteration limit, and the refinement's limit of Newton steps.
_OSQP_BUDGETED = (Stage(1e-3, 100, 0), Stage(1e-4, 300, 40), Stage(1e-5, 1500, 150))
_OSQP_LONG = (*_OSQP_BUDGETED, Stage(1e-7, 5000, 150), Stage(1e-9, 50_000, 150))

# Up to these sizes OSQP gets all of its budgeted stages. It converges slowly on a linear program.
_MAX_MEDIUM_VARIABLES, _MAX_MEDIUM_ENTRIES, _MAX_MEDIUM_LINEAR_ENTRIES = 2_000, 50_000, 2_000
# Above this many multiplications for each entry, PIQP's factorizations cost more than those stages.
_MAX_PIQP_WORK_PER_ENTRY = 100
# A dual is skipped if its factorization takes this many multiplications, and this multiple of the primal's.
_MAX_DUAL_WORK, _MAX_DUAL_WORK_RATIO = 1e7, 4
# Problems with fewer entries are always fast, and those with more never are. Between, the fill-in decides.
MAX_IN_PROCESS_ENTRIES, _MIN_WORKER_ENTRIES = 20_000, 500_000
_MAX_IN_PROCESS_WORK = 2e9
_MAX_SPARSE_COLUMN_ENTRIES, _MAX_SIMPLEX_ROWS, _MAX_SIMPLEX_ENTRIES = 30, 5_000, 100_000


class Backend(NamedTuple):
    """`generate_iterates(ops, stages, deadline)` yields a point for each stage, possibly in a worker process.

    A backend that `is_general` solves any convex QP. Users can name it as `solver`, and it is attempted on
    both routes, with and without rescaling, in the order of the table.
    """

    label: str
    generate_iterates: Callable[[Operators, Iterable[Stage], float], Generator[Iterate]]
    stages: tuple[Stage, ...]
    is_general: bool = False


BACKENDS = {
    "piqp": Backend("PIQP", piqp.generate_iterates, (Stage(1e-9, 250, 10), Stage(1e-13, 250, 60)), True),
    "osqp": Backend("OSQP", osqp.generate_iterates, _OSQP_LONG, True),
    "highs": Backend("HiGHS", highs.generate_iterates, (Stage(1e-7, 0, 0), Stage(1e-10, 0, 10))),
    "active-set": Backend("The active-set solver", primal_active_set.generate_iterates, (Stage(0, 5000, 0),)),
}


def list_general_backends() -> list[str]:
    return [name for name, backend in BACKENDS.items() if backend.is_general]


@dataclass(frozen=True)
class Attempt:
    """One solver on one route. If `is_budgeted`, it leaves proofs of infeasibility to later attempts.

    If `is_optional`, it is skipped when the dual is too costly to factorize. `generate_iterates`
    replaces a backend, and yields points of the primal.
    """

    route: str
    solver: str
    stages: tuple[Stage, ...]
    rescale: bool = False
    is_budgeted: bool = False
    is_optional: bool = False
    generate_iterates: Callable[[], Generator[Iterate]] | None = None

    def __str__(self) -> str:
        label = BACKENDS[self.solver].label if self.solver in BACKENDS else f"The {self.solver} solver"
        return f"{label} on the {'rescaled ' * self.rescale}{self.route}"


SIMPLEX = Attempt("primal", "highs", BACKENDS["highs"].stages)
PIVOTED = Attempt("primal", "active-set", BACKENDS["active-set"].stages, is_budgeted=True)


def make_warm_start(x: Array, y: Array) -> Attempt:
    """Return the attempt that only refines (`x`, `y`), the solution of a nearby problem."""

    def generate_start() -> Generator[Iterate]:
        yield Iterate(x, y)

    stages = (Stage(0, 0, newton_steps=20),)
    return Attempt("primal", "warm-start", stages, is_budgeted=True, generate_iterates=generate_start)


def plan_attempts(ops: Operators, routes: tuple[str, ...], solver: str) -> tuple[list[Attempt], ...]:
    """Return the primary and the fallback attempts on `routes`, by `solver` unless it is "auto"."""
    choices = product(list_general_backends() if solver == "auto" else [solver], routes, (False, True))
    unbudgeted = [Attempt(route, name, BACKENDS[name].stages, rescale) for name, route, rescale in choices]
    budgeted, is_unrestricted = [], solver == "auto" and "primal" in routes
    if "dual" in routes and (solver == "auto" or (solver == "osqp" and "primal" in routes)):
        # An unconverged point of a linear program says little about its vertex.
        short_run = (Stage(1e-3, 50, 0, must_converge=not ops.hessian_diagonal.any()),)
        stages = _OSQP_BUDGETED if _is_medium_sized(ops.qp) or _is_costly_for_piqp(ops) else short_run
        budgeted = [Attempt("dual", "osqp", stages, is_budgeted=True, is_optional=is_unrestricted)]
    elif solver == "auto" and _is_costly_for_piqp(ops):
        budgeted = [Attempt("primal", "osqp", _OSQP_BUDGETED, is_budgeted=True)]
    if is_unrestricted and not ops.hessian_diagonal.any():
        unbudgeted.insert(0 if _should_use_simplex(ops) else 1, SIMPLEX)
        return [*budgeted, *unbudgeted[:2]], unbudgeted[2:]
    return [*budgeted, unbudgeted[0]], [unbudgeted[1], *[PIVOTED] * is_unrestricted, *unbudgeted[2:]]


def _should_use_simplex(ops: Operators) -> bool:
    """Return True for a sparse program of moderate size. Dense columns make the basis costly to factorize."""
    row_count = int(np.count_nonzero(ops.row_entry_counts > 1))
    is_sparse = np.diff(ops.qp.A.indptr).max(initial=0) <= max(_MAX_SPARSE_COLUMN_ENTRIES, row_count / 3)
    return is_sparse and row_count <= _MAX_SIMPLEX_ROWS and ops.qp.entry_count <= _MAX_SIMPLEX_ENTRIES


def is_dual_too_costly(build_dual: Callable[[], QP], ops: Operators) -> bool:
    """Return True if OSQP's first factorization of the dual would take longer than solving the primal."""
    if _is_medium_sized(ops.qp):
        return False
    max_work = max(_MAX_DUAL_WORK, _MAX_DUAL_WORK_RATIO * piqp.estimate_work(ops))
    # The dual contains the primal's dense blocks, so these may decide before the dual is built.
    return estimate_dense_work(ops.qp) > max_work or estimate_dense_work(build_dual()) > max_work


def needs_worker(qp: QP) -> bool:
    """Return True if a backend could take seconds on `qp`, and so needs a process that can be stopped."""
    if qp.entry_count <= MAX_IN_PROCESS_ENTRIES or sum(qp.A.shape) ** 3 / 3 < _MAX_IN_PROCESS_WORK:
        return False
    return qp.entry_count > _MIN_WORKER_ENTRIES or estimate_band_work(qp) > _MAX_IN_PROCESS_WORK


def _is_medium_sized(qp: QP) -> bool:
    max_entry_count = _MAX_MEDIUM_ENTRIES if qp.P.data.any() else _MAX_MEDIUM_LINEAR_ENTRIES
    return len(qp.q) <= _MAX_MEDIUM_VARIABLES and qp.entry_count <= max_entry_count


def _is_costly_for_piqp(ops: Operators) -> bool:
    count = ops.qp.entry_count
    return count > _MAX_MEDIUM_ENTRIES and piqp.estimate_work(ops) > _MAX_PIQP_WORK_PER_ENTRY * count
