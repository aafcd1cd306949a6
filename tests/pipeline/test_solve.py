"""`solve` against CVXPY on the catalogue, and what a result holds."""

import json
import pickle
from fractions import Fraction

import cvxpy as cp
import numpy as np
import pytest
from catalogue_models import CATALOGUE, build_cvxpy_problem
from scipy import sparse

import dualbench
import dualbench as db
from dualbench.errors import DualbenchError
from dualbench.language.catalogue import load
from dualbench.language.parser import parse
from dualbench.lowering.binding import bind_data
from dualbench.lowering.matrices import compile_plan
from dualbench.pipeline.compiled import compile_problem
from dualbench.pipeline.solve import solve

TIGHT = {"solver": cp.CLARABEL, "tol_gap_abs": 1e-12, "tol_gap_rel": 1e-12, "tol_feas": 1e-12}


def generate_data(name, *size, seed=1):
    return CATALOGUE[name].generate_data(np.random.default_rng(seed), *(size or CATALOGUE[name].small))


def assert_agrees_with_cvxpy(result, name, data):
    peer, variables, rows = build_cvxpy_problem(name, data)
    assert result.status == "optimal" and result.residuals.maximum <= 1e-8
    assert result.objective == pytest.approx(peer.solve(**TIGHT), rel=1e-8)
    assert result.dual_objective == pytest.approx(result.objective, rel=1e-8)
    assert set(result.multipliers) == set(rows)
    for key, variable in variables.items():
        np.testing.assert_allclose(result.variables[key], variable.value, atol=1e-5, err_msg=key)
    for key, row in rows.items():
        np.testing.assert_allclose(result.multipliers[key], row.dual_value, atol=1e-4, err_msg=key)


@pytest.mark.parametrize("route", ["auto", "primal"])
@pytest.mark.parametrize("name", CATALOGUE)
def test_the_catalogue_agrees_with_cvxpy(name, route):
    data = generate_data(name)
    result = solve(load(name), data, route=route)
    assert_agrees_with_cvxpy(result, name, data)
    primal_solver = "piqp" if result.instance.qp.P.nnz else "highs"
    assert (result.route, result.solver) == (
        ("dual", "osqp") if route == "auto" else ("primal", primal_solver)
    )


@pytest.mark.parametrize("name", [*CATALOGUE, "xor"])
def test_exact_answers_on_the_default_data(name):
    rounded = solve(load(name))
    for route in ("auto", "dual"):
        result = solve(load(name), exact=True, route=route)
        assert float(result.objective) == pytest.approx(rounded.objective, rel=1e-9)
        values = [result.objective, *result.variables.values(), *result.shadow_prices.values()]
        assert all(isinstance(entry, Fraction) for value in values for entry in np.ravel(value))


@pytest.mark.parametrize("name", ["svc", "svr", "nu_svc", "one_class", "ridge"])
def test_a_tall_matrix_goes_to_the_working_set_solver(name):
    data = generate_data(name, 1000, 3)
    result = solve(load(name), data)
    assert (result.route, result.solver, result.fallbacks) == ("dual", "working-set", ())
    peer, variables, _ = build_cvxpy_problem(name, data)
    assert result.objective == pytest.approx(peer.solve(**TIGHT), rel=1e-8)
    for key, variable in variables.items():
        np.testing.assert_allclose(result.variables[key], variable.value, atol=1e-5)


@pytest.mark.parametrize("name", ["lasso", "nnls", "huber"])
def test_sparse_data_give_the_dense_answer(name):
    data = generate_data(name, 150, 40)
    data["A"] *= np.random.default_rng(0).random(data["A"].shape) < 0.2
    result = solve(load(name), data | {"A": sparse.coo_matrix(data["A"])})
    assert sparse.issparse(result.data["A"])
    assert_agrees_with_cvxpy(result, name, data)


def test_the_dual_keeps_a_thin_factor_only_where_that_is_smaller():
    problem = load("svc")
    for size, copies in (((300, 3), ["w"]), ((60, 300), [])):
        plan_key = bind_data(problem, generate_data("svc", *size)).plan_key
        assert list(compile_problem(problem).choose_dual(plan_key).copies) == copies


def test_the_dual_of_cumulative_sums_keeps_its_variable():
    problem = parse(
        "variables x[n]\nminimize norm(x - 1)^2\nsubject to\n  sum(x[j] for j in 1..i) <= 1 for i in 1..n"
    )
    plan_key = bind_data(problem, {"n": 600}).plan_key
    assert list(compile_problem(problem).choose_dual(plan_key).copies) == ["x"]


def test_exact_solving_rejects_a_problem_over_the_size_limit():
    with pytest.raises(DualbenchError, match="limit of 4,000"):
        solve(load("isotonic"), {"y": np.arange(3000)}, exact=True)


def test_new_data_reuse_the_plan_and_do_not_change_earlier_results():
    first = solve(load("lasso"), generate_data("lasso"))
    x, A, misses = first.variables["x"].copy(), first.instance.qp.A.copy(), compile_plan.cache_info().misses
    data = generate_data("lasso", seed=2)
    data["A"][0] = 0
    assert_agrees_with_cvxpy(solve(load("lasso"), data), "lasso", data)
    assert compile_plan.cache_info().misses == misses
    assert (first.variables["x"] == x).all() and (first.instance.qp.A != A).nnz == 0


def test_auxiliary_variables_are_reported_separately():
    result = solve(load("lasso"))
    assert list(result.variables) == ["x"] and not result.multipliers
    sizes = np.abs(result.variables["x"])
    assert any(np.shape(v) == sizes.shape and np.allclose(v, sizes) for v in result.auxiliary.values())


@pytest.mark.parametrize("exact", [False, True])
def test_a_conflict_is_named_by_its_loop_variables(exact):
    text = "variables x[5]\nminimize norm(x)^2\nsubject to\n  rise: x[t] >= x[t-1] + 1 for t in 2..5\n"
    result = solve(parse(text + "  cap: x[4] <= x[2]"), exact=exact)
    assert [(conflict.name, conflict.index) for conflict in result.conflict] == [
        ("rise", (3,)),
        ("rise", (4,)),
        ("cap", ()),
    ]
    assert [conflict.weight for conflict in result.conflict] == pytest.approx([1, 1, 1])
    document = json.loads(json.dumps(result.to_json(), allow_nan=False))
    assert document["status"] == "infeasible" and document["conflict"][0]["index"] == [3]
    assert all(document[key] is None for key in ("objective", "variables", "multipliers", "residuals"))


def test_an_unbounded_problem_has_a_point_and_a_direction():
    result = solve(parse("variables x >= 1, y\nmaximize y - (x - y)^2"))
    assert result.status == "unbounded" and result.objective is None and result.variables["x"] >= 1
    assert result.to_json()["direction"] == pytest.approx({"x": 1, "y": 1})


def test_no_zero_is_negative():
    document = solve(
        parse("variables x[2] >= 0\nmaximize -norm(x + 1)^2 + 2\nsubject to\n  x <= 3")
    ).to_json()
    assert document["objective"] == 0 and "-0.0" not in json.dumps(document)


def test_empty_families_and_matrix_constraints():
    text = "given c[m, n]\nvariables x[m, n]\nminimize sum((x - c)^2)\nsubject to\n"
    result = solve(parse(text + "  up: x[i] <= x[i+1] for i in 1..m-1\n  cap: x.T <= 1"), {"c": [[0, 2, 3]]})
    assert result.multipliers["up"].shape == (0, 3)
    np.testing.assert_allclose(result.multipliers["cap"], [[0], [2], [4]])


@pytest.mark.parametrize(
    "options", [{"route": "both"}, {"solver": "simplex"}, {"tol": 0}, {"time_limit": -1}, {"kernel": 3}]
)
def test_bad_options(options):
    with pytest.raises(DualbenchError):
        solve(load("svc"), **options)


def test_a_cost_that_decays_with_the_state_is_certified():
    text = """
        given T
        variables x[T + 1], u[T]
        minimize norm(u)^2 + 10 * x[T + 1]^2
        subject to
          x[1] == 1
          x[t + 1] == 0.9 * x[t] + u[t] for t in 1..T
    """
    result = solve(parse(text), {"T": 2000})
    assert (result.status, result.fallbacks) == ("optimal", ())
    assert result.variables["x"][:100] == pytest.approx(0.9 ** np.arange(100), rel=1e-9)


@pytest.mark.parametrize("name", ["lasso", "svc"])
def test_a_result_can_be_pickled(name):
    result = solve(load(name))
    document = result.to_json()
    assert pickle.loads(pickle.dumps(result)).to_json() == document


@pytest.mark.parametrize("function", ["solve", "derive", "write", "report", "to_cvxpy"])
def test_a_name_instead_of_a_problem_suggests_load(function):
    with pytest.raises(DualbenchError, match="load"):
        getattr(dualbench, function)("svc")


@pytest.mark.parametrize("target", ["p * y", "y / p", "y / n"])
def test_a_scaled_target_is_solved_and_printed(target):
    X, y = np.array([[1.0, 0], [2, 1], [-1, 0]]), np.array([1.0, 2, 3])
    problem = db.parse(
        f"given X[n, d], y[n], p\nvariables w[d]\nminimize norm(X @ w - {target})^2 + norm(w)^2"
    )
    result, scale = (
        db.solve(problem, {"X": X, "y": y, "p": 2}),
        {"p * y": 2, "y / p": 1 / 2, "y / n": 1 / 3}[target],
    )
    expected = np.linalg.solve(X.T @ X + np.eye(2), X.T @ y)
    assert result.variables["w"] == pytest.approx(scale * expected) and "optimal" in str(result)
    assert result.decision_values(X) == pytest.approx(X @ expected)


def test_start_must_be_a_result():
    with pytest.raises(db.DualbenchError, match="start is a dict"):
        db.solve(db.load("lp"), start={})
