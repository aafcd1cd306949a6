import cvxpy as cp
import numpy as np
import pytest
from cvxpy_models import DEGENERATE, MODELS, A, Q, b, c
from random_cvxpy import RandomModel

import dualbench as db

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning", "ignore::RuntimeWarning")


def solve_with_cvxpy(model):
    tight = dict.fromkeys(("tol_gap_abs", "tol_gap_rel", "tol_feas"), 1e-11)
    return model.solve(cp.CLARABEL, ignore_dpp=True, **tight)


def to_dense(value):
    return value.toarray() if hasattr(value, "toarray") else value


@pytest.mark.parametrize("style", MODELS)
def test_value_point_and_multipliers_are_those_of_cvxpy(style):
    model = MODELS[style]()
    problem = db.from_cvxpy(model)
    result = db.solve(problem)
    assert result.status == "optimal"
    assert result.objective == pytest.approx(solve_with_cvxpy(model), abs=1e-7)
    for variable in model.variables():
        assert result.variables[problem.name_of(variable)] == pytest.approx(
            to_dense(variable.value), abs=1e-5
        )
    for constraint in model.constraints:
        multiplier = result.multipliers[problem.name_of(constraint)]
        assert np.shape(multiplier) == np.shape(constraint.dual_value)
        assert style in DEGENERATE or multiplier == pytest.approx(constraint.dual_value, abs=1e-5)


@pytest.mark.parametrize("seed", range(20, 50))
def test_random_models(seed):
    model = RandomModel(seed).build_problem()
    problem = db.from_cvxpy(model)
    result = db.solve(problem)
    assert result.objective == pytest.approx(solve_with_cvxpy(model), rel=1e-7, abs=1e-7)
    # Multipliers may not be unique. Right ones make CVXPY's Lagrangian attain the optimal value.
    sign = 1 if isinstance(model.objective, cp.Minimize) else -1
    terms = (cp.multiply(result.multipliers[problem.name_of(row)], row.expr) for row in model.constraints)
    lagrangian = cp.Problem(cp.Minimize(sign * model.objective.expr + sum(map(cp.sum, terms))))
    assert sign * solve_with_cvxpy(lagrangian) == pytest.approx(result.objective, rel=1e-6, abs=1e-6)


@pytest.mark.parametrize("style", ["textbook", "lasso", "control_by_slices", "reshapes", "largest_entries"])
def test_the_derived_dual_has_the_same_value(style):
    model = MODELS[style]()
    dual = db.derive(db.from_cvxpy(model)).dual
    assert db.solve(dual).objective == pytest.approx(solve_with_cvxpy(model), abs=1e-7)


def test_the_derivation_is_in_matrix_form():
    assert "‖Aᵀν‖∞ ≤ λ" in str(db.derive(db.from_cvxpy(MODELS["lasso"]())).dual)
    text = db.derive(db.from_cvxpy(MODELS["textbook"]())).text()
    assert "xᵀQx + cᵀx" in text and "Ax ≥ b" in text and "Q⁻¹" in text


def test_parameters_take_new_data_and_keep_their_signs():
    model = MODELS["lasso"]()
    problem = db.from_cvxpy(model)
    model.param_dict["lambda"].value = 1.5
    assert db.solve(problem, {"lambda": 1.5}).objective == pytest.approx(solve_with_cvxpy(model))
    assert db.solve(problem).objective < model.value - 1e-3
    with pytest.raises(db.DualbenchError, match="declared >= 0"):
        db.solve(problem, {"lambda": -1})


def test_parameter_without_a_value_is_required_only_by_solve():
    x, target = cp.Variable(2), cp.Parameter(2, name="target")
    problem = db.from_cvxpy(cp.Problem(cp.Minimize(cp.sum_squares(x - target)), [x >= 0]))
    assert "target" in db.derive(problem).text()
    assert db.solve(problem, {"target": [-3, 1]}).objective == pytest.approx(9)
    with pytest.raises(db.DualbenchError, match="no value for target"):
        db.solve(problem)


def test_names():
    x, keyword, duplicate = cp.Variable(4, name="x"), cp.Variable(name="max"), cp.Variable(name="x")
    unnamed, G = cp.Variable(), cp.Constant(A, name="G")
    rows = [G @ x <= 1, (cp.sum(x) == 1).set_label("total budget"), x >= -1, keyword == duplicate + unnamed]
    problem = db.from_cvxpy(cp.Problem(cp.Minimize(cp.sum_squares(A.T @ (A @ x - b))), [*rows, rows[0]]))
    assert [problem.name_of(part) for part in (x, keyword, duplicate, unnamed)] == ["x", "max_", "x_", "y"]
    assert [problem.name_of(part) for part in rows] == ["lambda1", "total_budget", "lambda2", "nu"]
    assert {given.name for given in problem.givens} == {"A", "b", "G"}
    with pytest.raises(db.DualbenchError, match="not a part"):
        problem.name_of(x <= 2)


@pytest.mark.parametrize("style", ["reshapes", "rollout", "other_linear_maps", "parameters_everywhere"])
def test_model_is_not_modified(style):
    model = MODELS[style]()
    first, *others = model.variables()
    first.value = np.full(first.shape, 7.0)
    text = str(model)
    db.solve(db.from_cvxpy(model))
    assert str(model) == text and (first.value == 7).all()
    assert all(variable.value is None for variable in others)
    assert all(constraint.dual_value is None for constraint in model.constraints)


@pytest.mark.parametrize(
    "style", ["robust_fit", "huber_of_hinge", "largest_entries", "rollout_with_parameters"]
)
def test_point_includes_auxiliary_variables(style):
    model = MODELS[style]()
    problem = db.from_cvxpy(model)
    solution = db.solve(problem).variables
    for variable in model.variables():
        variable.value = solution[problem.name_of(variable)]
    assert len(problem.point()) > len(model.variables())
    assert db.verify(problem, problem.point()).kkt
    model.variables()[0].value += 0.1
    assert not db.verify(problem, problem.point()).kkt


def test_an_empty_constraint_has_an_empty_multiplier():
    x = cp.Variable(1)
    rising = x[1:] >= x[:-1]
    problem = db.from_cvxpy(cp.Problem(cp.Minimize(cp.sum_squares(x - 1)), [rising]))
    assert db.solve(problem).multipliers[problem.name_of(rising)].shape == (0,)


def test_statuses():
    x = cp.Variable(2)
    lower, upper = x >= 1, cp.sum(x) <= 1
    problem = db.from_cvxpy(cp.Problem(cp.Minimize(0), [lower, upper]))
    assert {row.name for row in db.solve(problem).conflict} == {
        problem.name_of(lower),
        problem.name_of(upper),
    }
    assert db.solve(db.from_cvxpy(cp.Problem(cp.Maximize(x[0]), [lower]))).status == "unbounded"


x, S = cp.Variable(4, name="x"), cp.Variable((2, 2), name="S")


@pytest.mark.parametrize(
    ("objective", "constraints", "message"),
    [
        (cp.Variable(name="n", integer=True), [], "'n' is an integer"),
        (cp.Variable(name="on", boolean=True), [], "'on' is a boolean"),
        (cp.trace(cp.Variable((2, 2), name="P", PSD=True)), [], "'P' is a semidefinite"),
        (cp.abs(cp.Variable(name="z", complex=True)), [], "'z' is a complex"),
        (0, [x >= 0, cp.sum_squares(x) <= 1], r"constraints\[1\] is a quadratic constraint"),
        (0, [(cp.quad_form(x, Q) <= 1).set_label("risk")], "'risk' is a quadratic constraint"),
        (0, [cp.SOC(x[0], x[1:])], "SOC"),
        (0, [S >> 0], "PSD"),
        (0, [cp.norm(x) <= 1], "pnorm.*neither quadratic"),
        (cp.sum(cp.exp(x)), [], r"exp in exp\(x\)"),
        (cp.sum(x**4), [], "power"),
        (cp.quad_over_lin(x, S[0, 0]), [], "quad_over_lin"),
        (cp.max(x**2), [], "quadratic term inside"),
        (c @ x - cp.norm1(x), [], "DCP"),
        (x[0] * x[1], [], "DCP"),
        (0, [cp.abs(x) == 1], r"constraints\[0\].*DCP"),
        (0, [x == np.inf], "holds inf"),
        (cp.sum(cp.kron(cp.Parameter((2, 2)), S)), [], "kron.*one Parameter"),
    ],
)
def test_model_that_is_not_a_qp_is_rejected_with_its_cause(objective, constraints, message):
    with pytest.raises(db.DualbenchError, match=f"(?s){message}"):
        db.from_cvxpy(cp.Problem(cp.Minimize(objective), constraints))


def test_psd_wrap_of_an_indefinite_matrix_is_rejected():
    form = cp.quad_form(x, cp.psd_wrap(np.diag([1, 1, 1, -0.01])))
    with pytest.raises(db.DualbenchError, match="not convex"):
        db.solve(db.from_cvxpy(cp.Problem(cp.Minimize(form), [cp.abs(x) <= 1])))
