from dataclasses import replace

import model_qps as models
import numpy as np
import pytest
from random_qps import (
    INF,
    assert_proved,
    build_dorn_dual,
    generate_planted_qp,
    generate_small_qp,
    make_qp,
    rescale_qp,
    solve_qp_exactly,
)
from scipy import optimize, sparse
from sklearn.linear_model import Lasso
from sklearn.svm import SVC, SVR

from dualbench.errors import DualbenchError
from dualbench.solvers.attempts import BACKENDS, Backend
from dualbench.solvers.backends import Iterate, Stage
from dualbench.solvers.records import QP
from dualbench.solvers.settings import Settings
from dualbench.solvers.strategy import solve_convex_qp

ROUTES_AND_SOLVERS = [(route, solver) for route in ("dual", "primal") for solver in ("osqp", "piqp")]


def solve_with_dorn_dual(qp, route="auto", **settings):
    return solve_convex_qp(qp, Settings(**settings), lambda: build_dorn_dual(qp), route)


def solve_with_textbook_dual(qp, thin=False):
    result = solve_convex_qp(qp, Settings(), lambda: models.build_textbook_dual(qp, thin))
    assert result.status == "optimal"
    assert_proved(qp, result)
    return result


def generate_data(rows, columns):
    rng = np.random.default_rng(rows)
    X = rng.normal(size=(rows, columns))
    return X, X[:, :3].sum(axis=1) + rng.normal(size=rows)


def build_1d_svc(*values, C):
    return models.build_svc(np.array(values, dtype=float)[:, None], np.repeat([-1, 1], len(values) // 2), C)


# Each has its status or optimal value, and the leading entries of x and of y where they are unique.
EDGE_CASES = {
    "constant objective": (make_qp([0], [0], [1], [1], [2]), 0, [], [0]),
    "small descent rate": (make_qp([2, -2, -2, 2], [0, -1e-4], [1, 0], [0], [INF]), "unbounded", [], []),
    "far feasible set": (
        make_qp(np.eye(2), [0, 0], [1, 0, -1, 1e-5], [1, 0], [INF, INF]),
        5000000000.5,
        [1, 1e5],
        [-10000000001, -1e10],
    ),
    "small curvature": (make_qp([1e-6], [-1], [1], [0], [INF]), -5e5, [1e6], [0]),
    "inseparable": (
        make_qp([1, 0, 0, 0], [0, 0], [0, -1, 1, 1, -2, -1], [1] * 3, [INF] * 3),
        "infeasible",
        [],
        [],
    ),
    "constant term": (make_qp([2], [0], [1], [2], [INF], r=7), 11, [2], [-4]),
    "narrow conflict": (make_qp([2], [0], [1, 1], [-INF, 5e-4], [0, INF]), "infeasible", [], []),
    "conflict and ray": (make_qp([0] * 4, [-1, 0], [0, 1, 0, 1], [1, -INF], [INF, 0]), "infeasible", [], []),
    "conflict far away": (
        make_qp(np.eye(2), [-1e8, -1e8], [1, -1, 1, -1], [1, -INF], [INF, 0]),
        "infeasible",
        [],
        [],
    ),
    "narrow conflict far away": (
        make_qp(np.eye(2), [-1e8, -1e8], [1, -1, 1, -1], [1, -INF], [INF, 0.99999]),
        "infeasible",
        [],
        [],
    ),
    "repeated row": (make_qp([2], [0], [1, 1, 2], [0, 1, 2], [INF] * 3), 1, [1], [0]),
    "rank one": (make_qp(np.outer([1, 2, 3], [1, 2, 3]) / 100, [-0.1, -0.2, -0.3]), -0.5, [], []),
    "tiny row": (make_qp([2], [0], [1e-5], [1e-5], [INF]), 1, [1], [-2e5]),
    "range": (make_qp([2], [-10], [1], [2], [3], r=25), 4, [3], [4]),
    "empty row that fails": (make_qp([2], [0], [0], [-INF], [-1]), "infeasible", [], []),
    "empty row that holds": (make_qp([2], [-2], [0], [-1], [0]), -1, [1], [0]),
    "no rows": (make_qp([2], [-2]), -1, [1], []),
    "no rows, no curvature": (make_qp([0], [1]), "unbounded", [], []),
    "no variables": (make_qp([], [], [], [-1], [1], r=3), 3, [], [0]),
    "nothing": (make_qp([], []), 0, [], []),
    "far points": (build_1d_svc(100001, 100003, C=10), 0.5, [1, -100002, 0, 0], [-0.5, -0.5, -9.5, -9.5]),
    "free intercept": (build_1d_svc(1, 3, C=0.1), 0.18, [0.2], [-0.1, -0.1, 0, 0]),
    "no free support vector": (build_1d_svc(0, 0, 2, -1, C=1), 3.5, [1, -1, 0, 0, 0, 3], [-1] * 4 + [0] * 4),
    "no support vector": (
        models.build_svr(np.array([[0.0], [1], [2]]), np.array([0, 0, 1.0]), C=2, epsilon=1),
        0,
        [0],
        [0] * 6 + [-2] * 6,
    ),
}


@pytest.mark.parametrize(("route", "solver"), [("auto", "auto"), *ROUTES_AND_SOLVERS])
@pytest.mark.parametrize("name", EDGE_CASES)
def test_edge_cases_are_solved_by_every_route_and_solver(name, route, solver):
    qp, expected, x, y = EDGE_CASES[name]
    result = solve_with_dorn_dual(qp, route, solver=solver)
    assert result.status == (expected if isinstance(expected, str) else "optimal")
    if name == "empty row that fails":
        assert result.solver == "presolve"
    elif route != "auto":
        assert (result.route, result.solver) == (route, solver)
    assert_proved(qp, result)
    if result.status == "optimal":
        actual = [result.objective, *result.x[: len(x)], *result.y[: len(y)]]
        assert actual == pytest.approx([expected, *x, *y], rel=1e-8, abs=0)


@pytest.mark.parametrize("route", ["auto", "primal"])
def test_degenerate_problems_agree_with_exact_arithmetic(route):
    rng, seen = np.random.default_rng(route == "auto"), set()
    for _ in range(120):
        qp = generate_small_qp(rng)
        result, exact = solve_with_dorn_dual(qp, route), solve_qp_exactly(qp)
        assert result.status == exact.status
        if exact.status == "optimal":
            assert result.objective == pytest.approx(float(exact.objective), rel=1e-9, abs=1e-12)
        assert_proved(qp, result)
        seen.add(result.status)
    assert seen == {"optimal", "infeasible", "unbounded"}


@pytest.mark.parametrize("route", ["auto", "primal"])
@pytest.mark.parametrize("status", ["optimal", "infeasible", "unbounded"])
def test_rescaling_changes_no_status(status, route):
    rng = np.random.default_rng(len(status))
    for _ in range(25):
        unscaled, value = generate_planted_qp(rng, status)
        qp, cost = rescale_qp(unscaled, rng)
        result = solve_with_dorn_dual(qp, route)
        assert result.status == status
        assert status != "optimal" or result.objective / cost == pytest.approx(value, rel=1e-7, abs=1e-7)


@pytest.mark.parametrize("thin", [False, True])
def test_support_vector_machines_stay_with_osqp_on_the_dual(thin):
    X, y = generate_data(200, 6)
    for qp, reference in (
        (models.build_svc(X, np.sign(y)), SVC(kernel="linear", tol=1e-10).fit(X, np.sign(y))),
        (models.build_svr(X, y), SVR(kernel="linear", tol=1e-10).fit(X, y)),
    ):
        result = solve_with_textbook_dual(qp, thin)
        assert (result.route, result.solver, result.fallbacks) == ("dual", "osqp", ())
        assert result.x[:7] == pytest.approx(np.r_[reference.coef_[0], reference.intercept_], abs=1e-4)
        assert np.count_nonzero(result.y[: len(qp.l) // 2]) == len(reference.support_)


@pytest.mark.parametrize("shape", [(400, 150), (120, 500)])
def test_lasso_with_a_dense_design_has_exact_zeros(shape):
    X, y = generate_data(*shape)
    reference = Lasso(30 / len(X), fit_intercept=False, tol=1e-13, max_iter=10**5).fit(X, y)
    qp = models.build_lasso(X, y, 30)
    for result in solve_with_textbook_dual(qp), solve_convex_qp(qp, Settings()):
        assert result.x[: shape[1]] == pytest.approx(reference.coef_, rel=1e-6, abs=0)


def test_a_long_chain_agrees_with_isotonic_regression():
    signal = np.linspace(0, 5, 8000) + np.random.default_rng(0).normal(size=8000)
    result = solve_with_textbook_dual(models.build_isotonic(signal))
    assert result.x == pytest.approx(optimize.isotonic_regression(signal).x, abs=1e-10)


def test_a_state_that_decays_is_certified():
    A, B, start = np.array([[1, 0.5], [0, 1]]), np.array([[0.1], [0.5]]), np.array([5.0, 0])
    short, long = (solve_with_textbook_dual(models.build_control(A, B, start, steps)) for steps in (60, 3000))
    assert (long.solver, long.objective) == ("osqp", pytest.approx(short.objective, rel=1e-10))


def test_a_large_linear_program_falls_back_and_reports_it():
    cost = np.random.default_rng(0).random((50, 50))
    result = solve_with_textbook_dual(models.build_transport(cost, np.ones(50), np.ones(50)))
    assert result.objective == pytest.approx(cost[optimize.linear_sum_assignment(cost)].sum(), rel=1e-10)
    assert (result.route, result.solver) == ("primal", "highs")
    assert len(result.fallbacks) == 1 and result.fallbacks[0].startswith("OSQP on the dual")


def test_a_dual_too_costly_to_factorize_is_skipped_and_reported():
    X, _ = generate_data(400, 300)
    qp = models.build_simplex_qp(X.T @ X, X[0])
    result = solve_with_dorn_dual(qp)
    assert_proved(qp, result)
    assert (result.route, result.solver) == ("primal", "piqp") and "skipped" in result.fallbacks[0]


def test_a_farkas_vector_names_only_the_rows_in_conflict():
    chain = models.build_isotonic(np.zeros(300))
    bound_rows = sparse.eye(300, format="csr")[[100, 104]]
    A = sparse.vstack([chain.A, bound_rows], format="csc")
    qp = replace(chain, A=A, l=np.r_[chain.l, 1, -INF], u=np.r_[chain.u, INF, 0])
    result = solve_convex_qp(qp, Settings())
    assert_proved(qp, result)
    assert result.y.nonzero()[0].tolist() == [100, 101, 102, 103, 299, 300]


def test_a_large_problem_is_proved_unbounded():
    X, y = generate_data(2000, 12)
    qp = models.build_svc(X, np.sign(y), C=-1)
    result = solve_convex_qp(qp, Settings())
    assert result.status == "unbounded"
    assert_proved(qp, result)


def test_crossed_bounds_mark_their_row():
    result = solve_convex_qp(make_qp([1], [0], [1, 1], [0, 2], [5, 1]), Settings())
    assert result.status == "infeasible" and result.y.nonzero()[0].tolist() == [1]


def test_rounding_in_a_sum_of_constants_is_no_conflict():
    qp = make_qp([2], [0], [0, 1], [0.1 + 0.2 - 0.3, 1], [INF, INF], bound_scale=np.array([0.6, 1]))
    assert solve_convex_qp(qp, Settings()).objective == 1


@pytest.mark.parametrize(("route", "solver"), ROUTES_AND_SOLVERS)
def test_a_named_route_and_solver_are_kept_even_in_failure(route, solver):
    X, y = generate_data(8, 3)
    result = solve_with_dorn_dual(models.build_svr(X, y), route, solver=solver, tol=1e-30)
    assert (result.status, result.route, result.solver) == ("inaccurate", route, solver)
    assert result.fallbacks and all(
        solver.upper() in sentence and route in sentence for sentence in result.fallbacks
    )
    assert 0 < result.residuals.maximum < 1e-8


def test_the_dual_is_built_at_most_once():
    qp, calls = models.build_svr(*generate_data(8, 3)), []

    def build_dual():
        calls.append(qp)
        return build_dorn_dual(qp)

    solve_convex_qp(qp, Settings(), build_dual, "primal")
    assert not calls
    assert len(solve_convex_qp(qp, Settings(tol=1e-30), build_dual).fallbacks) > 4 and len(calls) == 1


def test_a_timeout_gives_the_best_point():
    X, y = generate_data(300, 5)
    qp = models.build_svr(X, y)
    result = solve_convex_qp(qp, Settings(time_limit=0), lambda: models.build_textbook_dual(qp, thin=True))
    assert result.status == "inaccurate" and "time limit" in result.fallbacks[-1]
    assert len(result.x) == len(qp.q) and result.residuals.maximum > 1e-8


@pytest.mark.parametrize("route", ["dual", "sideways"])
def test_a_route_that_does_not_exist_is_rejected(route):
    qp = QP(sparse.eye(1, format="csc"), np.ones(1), sparse.csc_matrix((0, 1)), np.ones(0), np.ones(0))
    with pytest.raises(DualbenchError, match="route"):
        solve_convex_qp(qp, Settings(), None, route)


@pytest.mark.parametrize("route", ["primal", "dual"])
def test_a_backend_is_one_table_entry(monkeypatch, route):
    def generate_iterates(ops, stages, deadline):
        for _ in stages:
            yield Iterate(np.ones(ops.n), np.zeros(len(ops.qp.l)))

    backend = Backend("The constant solver", generate_iterates, (Stage(0, 0, 20),), is_general=True)
    monkeypatch.setitem(BACKENDS, "constant", backend)
    result = solve_with_dorn_dual(make_qp([2], [-10], [1], [2], [3], r=25), route, solver="constant")
    assert (result.objective, result.route, result.solver, result.fallbacks) == (4, route, "constant", ())
