"""`verify` on known points, on typical mistakes, and on the results of `solve`."""

import json
from fractions import Fraction as F

import numpy as np
import pytest
import sympy
from random_problems import generate_data, generate_problem

import dualbench as db
from dualbench.analysis.system import System, compute_auxiliary_values
from dualbench.cli.main import main
from dualbench.lowering.binding import bind_data
from dualbench.lowering.instance import Instance
from dualbench.model.normalization import get_program

HOMEWORK, XOR, SVC = db.load("homework"), db.load("xor"), db.load("svc")
UPPER_BOUNDED = db.parse("variables x\nminimize 1/2 * x^2\nsubject to\n  lambda: x <= 1")
THIRDS = db.parse("variables x, y\nminimize x^2 + y^2 / 2\nsubject to\n  least: x + y >= 1")
MIXED = db.parse("variables x, y\nminimize x^2 + y^2\nsubject to\n  nu: x == 3\n  mu: y >= 1")
# Point 2 is inside the margin: w = 1/2, b = 0, ξ = (0, 1/2, 1/2, 0), α = (1/16, 1/8, 1/8, 1/16).
LINE = {"X": [[2], [1], [-1], [-2]], "y": [1, 1, -1, -1], "C": F(1, 8)}


def list_failures(verification):
    return [
        (failure.condition, failure.name, failure.index, failure.value) for failure in verification.failures
    ]


@pytest.fixture
def run_cli(capsys, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return lambda *arguments: (main(arguments), *capsys.readouterr())


def test_negative_multiplier_fails_only_dual_feasibility():
    verification = db.verify(UPPER_BOUNDED, {"x": 1, "lambda": -1})
    assert not verification.kkt and list_failures(verification) == [("dual", "lambda", (), -1)]
    assert verification.to_json()["failures"] == [
        {"condition": "dual", "name": "lambda", "index": [], "value": -1}
    ]
    assert verification.direction["x"] < 0 and verification.gap is None
    assert list_failures(db.verify(UPPER_BOUNDED, {"x": 1.0, "lambda": -1.0})) == list_failures(verification)


def test_each_condition_is_named_with_its_value():
    point = {"x1": 3, "x2": 1, "lambda1": 2, "lambda2": 0, "lambda3": -1}
    assert list_failures(db.verify(HOMEWORK, point)) == [
        ("primal", "lambda1", (), 1),
        ("dual", "lambda3", (), -1),
        ("stationarity", "x1", (), 3),
        ("stationarity", "x2", (), 4),
        ("complementarity", "lambda1", (), 2),
        ("complementarity", "lambda3", (), -1),
    ]


def test_missing_multipliers_are_computed_and_substituted():
    verification = db.verify(HOMEWORK, {"x1": 2, "x2": 1})
    assert verification.kkt and verification.exact and verification.gap == 0 and verification.objective == -11
    assert verification.multipliers == {"lambda1": 1, "lambda2": 0, "lambda3": 0}
    assert verification.active == {"lambda1": True, "lambda2": False, "lambda3": False}
    assert "2 + 2·1 = 4 ≤ 4" in str(verification) and "2·2 + 1 − 6 + 1 − 0 = 0" in str(verification)
    assert "<td" in verification._repr_html_()


@pytest.mark.parametrize("point", [(0, 0), (0, 2), (4, 0), (1, 1), (F(1, 2), F(7, 4))])
def test_without_multipliers_a_direction_stays_feasible_and_improves(point):
    verification = db.verify(HOMEWORK, dict(zip(("x1", "x2"), point, strict=True)))
    a, b = (
        start + verification.direction[name] / 1000 for start, name in zip(point, ("x1", "x2"), strict=True)
    )
    assert not verification.kkt and a >= 0 and b >= 0 and a + 2 * b <= 4
    assert a * a + a * b + b * b - 6 * a - 6 * b < verification.objective


def test_notes_explain_why_no_multipliers_exist():
    assert "lambda2 = -3" in db.verify(HOMEWORK, {"x1": 0, "x2": 2}).notes[0]
    assert "no constraint is active" in db.verify(HOMEWORK, {"x1": 1, "x2": 1}).notes[0]
    assert "not a combination" in db.verify(HOMEWORK, {"x1": 1, "x2": 0}).notes[0]
    outside = db.verify(HOMEWORK, {"x1": 5, "x2": 0})
    assert list_failures(outside) == [("primal", "lambda1", (), 1)] and outside.multipliers == {}


def test_gap_is_the_objective_minus_the_dual_function():
    # g(λ) = λ − ¾λ² for this problem.
    verification = db.verify(THIRDS, {"x": 1, "y": 1, "least": 1})
    assert (verification.objective, verification.dual_objective, verification.gap) == (
        F(3, 2),
        F(1, 4),
        F(5, 4),
    )


def test_wrong_multipliers_at_an_optimum_are_corrected():
    verification = db.verify(HOMEWORK, {"x1": 2, "x2": 1, "lambda1": 3})
    assert not verification.kkt and verification.correction["lambda1"] == 1 and not verification.direction


def test_multipliers_alone_give_the_point():
    verification = db.verify(SVC, {"alpha": "[1/16, 1/8, 1/8, 1/16]"}, LINE)
    assert (
        verification.kkt
        and verification.variables["w"].tolist() == [F(1, 2)]
        and verification.variables["b"] == 0
    )
    assert verification.variables["xi"].tolist() == [0, F(1, 2), F(1, 2), 0]
    assert verification.multipliers["beta"].tolist() == [F(1, 16), 0, 0, F(1, 16)]
    wrong = db.verify(SVC, {"alpha": "[1/16, 1/8, 1/8, 0]"}, LINE)
    assert wrong.variables["w"].tolist() == [F(3, 8)] and (
        "stationarity",
        "b",
        (),
        F(-1, 16),
    ) in list_failures(wrong)


def test_rational_input_is_exact_and_floats_are_not():
    assert db.verify(THIRDS, {"x": "1/3", "y": F(2, 3)}).exact
    assert not db.verify(THIRDS, {"x": F(1, 3) + F(1, 10**30), "y": F(2, 3)})
    assert not db.verify(THIRDS, {"x": "0.33333333333", "y": "0.66666666667"})
    assert db.verify(THIRDS, {"x": 0.33333333333, "y": 0.66666666667})
    assert db.verify(THIRDS, {"x": str(1 / 3), "y": str(2 / 3)})
    assert db.verify(THIRDS, {"x": "0.333", "y": "0.667"}, tol=1e-2)
    assert not db.verify(THIRDS, {"x": "0.3", "y": "0.7"}, tol=1e-2)


@pytest.mark.parametrize("scale", [1e-6, 1, 1e6])
def test_row_scaling_does_not_change_the_verdict(scale):
    problem = db.parse(f"variables x\nminimize x^2\nsubject to\n  least: {scale} * x >= {scale} / 3")
    assert db.verify(problem, {"x": 1 / 3}).multipliers["least"] == pytest.approx(2 / 3 / scale)
    assert not db.verify(problem, {"x": 1 / 3 - 1e-6}) and not db.verify(problem, {"x": 1 / 3 + 1e-6})


@pytest.mark.parametrize("x, y", [("0.333", "0.667"), ("0.33", "0.66"), (0.3333, 0.6667)])
def test_rounded_solution_is_recognised(x, y):
    verification = db.verify(THIRDS, {"x": x, "y": y})
    assert (
        not verification.kkt
        and "digits" in verification.notes[0]
        and verification.correction["x"] == pytest.approx(1 / 3)
    )


def test_wrong_last_digit_is_not_reported_as_rounding():
    assert "digits" not in db.verify(THIRDS, {"x": "0.335", "y": "0.665"}).notes[0]


@pytest.mark.parametrize(
    "nu, mu, expected_note",
    [(6, -2, "multipliers follow"), (6, 2, "of the equalities"), (-6, -2, "of the inequalities")],
)
def test_the_opposite_sign_convention_is_recognised(nu, mu, expected_note):
    verification = db.verify(MIXED, {"x": 3, "y": 1, "nu": nu, "mu": mu})
    assert (
        not verification.kkt
        and expected_note in verification.notes[0]
        and "opposite sign" in verification.notes[0]
    )
    assert {"nu": nu, "mu": mu, **verification.correction} == {"nu": -6, "mu": 2}


def test_the_opposite_sign_and_rounding_together():
    verification = db.verify(THIRDS, {"least": "-0.67"})
    assert "opposite sign" in verification.notes[0] and "digits" in verification.notes[1]


def test_a_maximisation_keeps_the_signs_of_its_lagrangian():
    problem = db.parse("variables x\nmaximize 4 * x - x^2\nsubject to\n  cap: x <= 1")
    assert db.verify(problem, {"x": 1}).multipliers == {"cap": 2}
    verification = db.verify(problem, {"x": 1, "cap": 1})
    assert list_failures(verification) == [("stationarity", "x", (), 1)]
    assert (verification.objective, verification.dual_objective, verification.gap) == (3, F(13, 4), F(1, 4))


def test_indices_are_the_values_of_the_loop_variables():
    problem = db.parse("variables x[3]\nminimize norm(x)^2\nsubject to\n  nu: x[t] >= x[t-1] for t in 2..3")
    verification = db.verify(problem, {"x": [0, 0, -1]})
    assert list_failures(verification) == [("primal", "nu", (3,), 1)] and "nu[3]" in str(verification)
    assert verification.active["nu"].tolist() == [True, False]


def test_auxiliary_variables_are_computed():
    problem = db.parse("variables x\nminimize x^2 + 2 * max(0, 1 - x)^2\nsubject to\n  near: abs(x - 3) <= 1")
    verification = db.verify(problem, {"x": 2})
    assert verification.kkt and verification.multipliers == {"near": 4} and verification.objective == 4
    inside = db.verify(problem, {"x": 3})
    assert {name for _, name, _, _ in list_failures(inside)} == {"x"} and inside.direction["x"] < 0


def test_noise_at_a_nonsmooth_point_passes_on_the_entire_optimal_face():
    problem = db.parse("variables x, y, z\nminimize abs(x) + abs(y - 1) + abs(y - 3) + max(abs(z), abs(x))")
    for y in (1.3, 2.9):
        assert db.verify(problem, {"x": 2e-7, "y": y, "z": -1e-7}, tol=1e-4)
        assert not db.verify(problem, {"x": 2e-3, "y": y, "z": -1e-7}, tol=1e-4)


def test_names_may_be_typed_as_they_are_printed():
    assert db.verify(HOMEWORK, {"λ1": 1, "x₂": 1}).multipliers["lambda1"] == 1
    assert db.verify(XOR, {"α": ["1/8"] * 4})
    with pytest.raises(db.DualbenchError, match="twice"):
        db.verify(HOMEWORK, {"λ1": 1, "lambda1": 2})


def test_irrational_problem_is_checked_in_floats():
    problem = db.parse("variables x\nminimize (x - sqrt(2))^2\nsubject to\n  cap: x <= 1")
    verification = db.verify(problem, {"x": 1})
    assert (
        verification.kkt
        and not verification.exact
        and verification.multipliers["cap"] == pytest.approx(2 * (2**0.5 - 1))
    )


def test_an_irrational_point_from_sympy():
    assert db.verify(db.parse("variables x\nminimize (x - sqrt(2))^2"), {"x": sympy.sqrt(2)})


@pytest.mark.parametrize("multiplier, bound", [(-1.0, 1), (-1.0, 2), (1.0, 2)])
def test_a_row_without_variables_still_limits_its_multiplier(multiplier, bound):
    problem = db.parse(f"variables x\nminimize x^2\nsubject to\n  fact: 1 <= {bound}")
    assert (
        db.verify(problem, {"x": 0, "fact": 0.0})
        and db.verify(problem, {"x": 0, "fact": multiplier}).failures
    )


def test_xor_by_its_multipliers():
    verification = db.verify(XOR, {"alpha": ["1/8"] * 4})
    assert (
        verification.kkt
        and verification.exact
        and verification.objective == F(1, 4)
        and set(verification.variables) == {"b", "xi"}
    )
    # One eighth needs C ≥ 1/8; below that the multipliers are C.
    assert not db.verify(XOR, {"alpha": ["1/8"] * 4}, {"C": F(1, 10)})
    assert db.verify(XOR, {"alpha": ["1/10"] * 4}, {"C": F(1, 10)})


def test_mistake_x1_x2_for_the_opposite_labels():
    # The features x₁, x₂ and x₁x₂, and labels opposite to those of xor.
    data = {"X": [[1, 1, 1], [-1, 1, -1], [-1, -1, 1], [1, -1, -1]], "y": [-1, 1, -1, 1]}
    hard = db.load("svc_hard")
    assert [failure.condition for failure in db.verify(hard, {"w": [0, 0, 1], "b": 0}, data).failures] == [
        "primal"
    ] * 4
    assert db.verify(hard, {"w": [0, 0, -1], "b": 0}, data)


def test_mistake_one_plus_xi_on_a_violated_margin():
    point = {"w": ["1/2"], "b": 0}
    assert ("primal", "beta", (2,), F(1, 2)) in list_failures(
        db.verify(SVC, {**point, "xi": "[0,-1/2,-1/2,0]"}, LINE)
    )
    assert db.verify(SVC, {**point, "xi": "[0, 1/2, 1/2, 0]"}, LINE)


def test_mistake_every_point_on_the_margin_is_a_support_vector():
    data, hard = {"X": [[1, 0], [1, 1], [-1, 0]], "y": [1, 1, -1]}, db.load("svc_hard")
    verification = db.verify(hard, {"w": [1, 0], "b": 0}, data)
    assert verification.active["alpha"].all() and verification.multipliers["alpha"].tolist() == [
        F(1, 2),
        0,
        F(1, 2),
    ]
    assert not db.verify(hard, {"w": [1, 0], "b": 0, "alpha": "[1/4, 1/4, 1/2]"}, data)


def test_mistake_in_the_dual_form_of_b():
    data, hard = {"X": [[3], [1]], "y": [1, -1]}, db.load("svc_hard")
    # 1 − Σⱼ α₁y₁⟨xⱼ, x₁⟩ is −5, and 1 − Σⱼ αⱼyⱼ⟨xⱼ, x₁⟩ is −2.
    assert not db.verify(hard, {"alpha": "[1/2, 1/2]", "b": -5}, data)
    assert db.verify(hard, {"alpha": "[1/2, 1/2]", "b": -2}, data)


def test_mistake_slack_penalty_counted_repeatedly():
    svr = db.load("svr")
    assert not db.verify(svr, db.solve(svr, {"C": 7}, exact=True), {"C": 1})
    assert db.verify(svr, db.solve(svr, {"C": 1}, exact=True), {"C": 1})


def test_mistake_bias_absorbed_but_its_constraint_kept():
    data, alpha = {"X": [[1, 3], [1, 1]], "y": [1, -1], "C": 10}, {"alpha": "[1/2, 1/2]"}
    assert db.verify(SVC, alpha, data) and not db.verify(db.load("svc_no_bias"), alpha, data)
    assert db.verify(db.load("svc_no_bias"), {"alpha": "[3/2, 7/2]"}, data)


@pytest.mark.parametrize("exact", [False, True])
@pytest.mark.parametrize("name", db.built_ins())
def test_complete_and_partial_solutions_pass(name, exact):
    problem = db.load(name)
    result = db.solve(problem, exact=exact)
    document = json.loads(json.dumps(result.to_json()))
    parts = [document["multipliers"], {} if problem.kernel else document["variables"]]
    for point in [result, document, *filter(None, parts)]:
        verification = db.verify(problem, point)
        assert (
            verification.kkt
            and verification.exact == exact
            and verification.objective == pytest.approx(result.objective)
        )


@pytest.mark.parametrize("name, count", [("svc", 30), ("svc", 500), ("nu_svr", 30), ("ridge", 30)])
def test_kernel_solution_passes_and_a_perturbed_one_fails(name, count):
    X = np.random.default_rng(0).normal(size=(count, 2))
    problem = db.load(name)
    data = dict(zip((given.name for given in problem.givens), (X, np.sign(X[:, 0] * X[:, 1])), strict=False))
    result = db.solve(problem, data, kernel="rbf(gamma=1)")
    document = result.to_json()
    assert db.verify(result.problem, document, data)
    perturbed = {
        k: np.multiply(v, 0.99) for k, v in (document["multipliers"] or document["auxiliary"]).items()
    }
    verification = db.verify(result.problem, perturbed, data)
    assert verification.failures and len(str(verification).splitlines()) < 150


@pytest.mark.parametrize("seed", range(12))
def test_point_passes_iff_it_is_feasible_with_the_optimal_value(seed):
    problem, data = db.parse(generate_problem(seed)), generate_data(seed, 3, 2)
    result = db.solve(problem, data)
    if result.status != "optimal":
        variable = problem.variables[0]
        zeros = np.zeros(result.data.plan_key.evaluate_shape(variable.shape))
        assert not db.verify(problem, {variable.name: zeros}, data)
        return
    assert db.verify(problem, result.variables, data)
    verification = db.verify(
        problem, {name: np.round(value) for name, value in result.variables.items()}, data
    )
    feasible = all(failure.condition != "primal" for failure in verification.failures)
    assert verification.kkt == (feasible and verification.objective == pytest.approx(result.objective))
    assert verification.kkt or not feasible or verification.direction or verification.correction


@pytest.mark.parametrize(
    "problem, point, message",
    [
        (HOMEWORK, {"x3": 1}, "neither a variable nor a multiplier"),
        (HOMEWORK, {}, "no values"),
        (HOMEWORK, [2, 1], "of type list"),
        (HOMEWORK, {"x1": [1, 2]}, "needs a single number"),
        (HOMEWORK, {"x1": float("nan")}, "finite"),
        (HOMEWORK, {"x1": 1e300}, "limit"),
        (HOMEWORK, {"x1": "two"}, "number"),
        (HOMEWORK, {"x1": None}, "not a real number"),
        (HOMEWORK, {"variables": [2, 1]}, "no names"),
        (HOMEWORK, {"status": "infeasible", "variables": None}, "infeasible"),
        (SVC, {"w": [1, 2, 3]}, r"needs shape \[2\]"),
        (SVC, {"w": [1, [2]]}, "w"),
        (SVC, {"w[1]": 1}, "whole array"),
        (SVC, {"C": 1}, "is a given"),
        (XOR, {"b": 0}, "needs alpha"),
        (XOR, {"w": [0, 0], "alpha": [1] * 4}, "feature space"),
        (db.parse("variables x\nminimize -x^2\nsubject to\n  -1 <= x <= 1"), {"x": 0}, "not convex"),
    ],
)
def test_invalid_input_raises(problem, point, message):
    with pytest.raises(db.DualbenchError, match=message):
        db.verify(problem, point)


def test_cli_exit_codes_and_json(run_cli):
    assert run_cli("verify", "homework", "--at", "x1=2", "x2=1")[0] == 0
    assert run_cli("verify", "homework", "--at", "x1=2, x2=1")[0] == 0
    code, out, _ = run_cli("verify", "homework", "--at", "x1=1/2", "--at", "x2=1.75", "--json")
    assert code == 1 and json.loads(out)["exact"]["variables"] == {"x1": "1/2", "x2": "7/4"}
    assert run_cli("verify", "homework", "--at", "x1=2.001", "x2=0.9995", "--tol", "0.01")[0] == 0
    assert run_cli("verify", "xor", "--at", "alpha=[0.1, 0.1, 0.1, 0.1]", "--set", "C=0.1")[0] == 0


@pytest.mark.parametrize("options", [(), ("--exact",)])
def test_cli_reads_the_output_of_solve(run_cli, tmp_path, options):
    (tmp_path / "point.json").write_text(run_cli("solve", "svr", "--json", *options)[1])
    code, out, _ = run_cli("verify", "svr", "--point", "point.json", "--json")
    assert code == 0 and json.loads(out)["kkt"] is True and bool(json.loads(out)["exact"]) == bool(options)
    assert run_cli("verify", "svr", "--point", "point.json", "--set", "C=3")[0] == 1


@pytest.mark.parametrize(
    "options",
    [(), ("--at", "x1"), ("--at", "x1=1", "x1=2"), ("--at", "x1=1", "--tol", "-1"), ("--point", "none.json")],
)
def test_cli_rejects_invalid_input(run_cli, options):
    code, out, err = run_cli("verify", "homework", *options)
    assert code == 2 and not out and err.startswith("error:")


def test_auxiliary_variables_take_the_values_of_their_definitions():
    A, b, x = np.array([[1.0, 2], [3, -1], [0, 4]]), np.array([1.0, 2, 3]), np.array([2.0, -5])
    problem = db.load("lasso")
    instance = Instance(get_program(problem), bind_data(problem, {"A": A, "b": b, "lambda": 3}))
    qp, point = instance.qp, np.zeros(len(instance.qp.q))
    point[: len(x)] = x
    point = compute_auxiliary_values(instance, System.from_instance(instance), point)
    expected = np.sum((A @ x - b) ** 2) / 2 + 3 * np.abs(x).sum()
    assert point @ qp.P @ point / 2 + qp.q @ point + qp.r == pytest.approx(expected)
    assert (qp.l <= qp.A @ point).all() and (qp.A @ point <= qp.u).all()
