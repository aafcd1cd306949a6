"""What `derive` prints, and that the dual depends on the problem and not on how it was typed."""

import pytest
import sympy

import dualbench as db
from dualbench.model.normalization import build_expanded_program, get_program

GRAM = "½ Σᵢ Σⱼ αᵢ αⱼ yᵢ yⱼ ⟨xᵢ, xⱼ⟩"
CLASSIFIER = "given X[n, d], y[n] in {-1, 1}, C > 0, cost[n] > 0\n"
MARGIN = "  alpha: y[i] * (dot(w, X[i]) + b) >= 1 - xi[i] for i in 1..n\n"


def format_dual(problem):
    return str(next(step for step in db.derive(problem).steps if step.title == "Dual"))


def make_soft_margin(objective, margin=MARGIN, variables="w[d], b, xi[n] >= 0"):
    return db.parse(f"{CLASSIFIER}variables {variables}\nminimize {objective}\nsubject to\n{margin}")


@pytest.mark.parametrize(
    ("name", "lines"),
    [
        ("qp", ["½xᵀQx + cᵀx − λᵀ(Ax − b)", "Qx + c − Aᵀλ = 0", "λ ≥ 0", "λᵢ (Aᵢx − bᵢ) = 0", "bᵀλ − ½x̃ᵀQx̃"]),
        ("qp_definite", ["bᵀλ − ½(Aᵀλ − c)ᵀQ⁻¹(Aᵀλ − c)", "x = Q⁻¹(Aᵀλ − c)"]),
        ("svc_hard", ["w = Σᵢ αᵢ yᵢ xᵢ", f"Σᵢ αᵢ − {GRAM}", "Σᵢ αᵢ yᵢ = 0", "b = yᵢ − ⟨w, xᵢ⟩"]),
        ("svc", ["C − αᵢ − βᵢ = 0", f"Σᵢ αᵢ − {GRAM}", "0 ≤ αᵢ ≤ C", "ξᵢ is the multiplier of αᵢ ≤ C"]),
        ("xor", ["αᵢ αⱼ yᵢ yⱼ K(xᵢ, xⱼ)", "D(x) = Σᵢ αᵢ yᵢ K(xᵢ, x) + b"]),
        ("svr", ["w = Σᵢ (αᵢ⁻ − αᵢ⁺) xᵢ", "Σᵢ (αᵢ⁺ − αᵢ⁻) = 0", "b = yᵢ + ε − ⟨w, xᵢ⟩", "0 < αᵢ⁻ < C"]),
        ("svr", ["Σᵢ (αᵢ⁻ − αᵢ⁺) yᵢ − ε Σᵢ (αᵢ⁺ + αᵢ⁻) − ½ Σᵢ Σⱼ (αᵢ⁻ − αᵢ⁺)(αⱼ⁻ − αⱼ⁺) ⟨xᵢ, xⱼ⟩"]),
        ("lasso", ["−bᵀν − ½‖ν‖²", "‖Aᵀν‖∞ ≤ λ"]),
        ("lp", ["bᵀλ", "Aᵀλ ≤ c"]),
        ("isotonic", ["xᵢ = yᵢ + λᵢ₋₁ − λᵢ", "λ₀ = 0 and λₙ = 0"]),
    ],
)
def test_prints_the_textbook_formulas(name, lines):
    text = db.derive(db.load(name)).text()
    for line in lines:
        assert line in text


@pytest.mark.parametrize("name", db.built_ins())
def test_prints_no_internal_names_and_writes_a_valid_dual(name):
    derivation = db.derive(db.load(name))
    for word in ("Kronecker", "Piecewise", "Dummy", "%", "?", "«"):
        assert word not in derivation.text() + derivation.markdown()
    dual = db.parse(db.write(derivation.dual))
    value = db.solve(db.load(name)).objective
    assert db.solve(dual).objective == pytest.approx(value, rel=1e-8)
    assert db.solve(db.parse(db.write(db.derive(dual).dual))).objective == pytest.approx(value, rel=1e-8)


@pytest.mark.parametrize(
    ("objective", "margin"),
    [
        ("sum(C * xi[k] for k in 1..n) + dot(w, w) / 2", MARGIN),
        ("0.5 * sum(w[k]^2 for k in 1..d) + C * sum(xi)", MARGIN),
        ("norm(w)^2 / 2 + C * sum(xi)", "  alpha: 1 - y[j] * b <= xi[j] + y[j] * dot(X[j], w) for j in 1..n"),
    ],
)
def test_rearranging_the_primal_preserves_the_dual(objective, margin):
    expected, actual = (
        build_expanded_program(db.derive(problem).dual)
        for problem in (
            make_soft_margin("1/2 * norm(w)^2 + C * sum(xi)"),
            make_soft_margin(objective, margin),
        )
    )
    assert set(actual.objective) == set(expected.objective)
    assert {constraint.name: set(constraint.g) for constraint in actual.constraints} == {
        constraint.name: set(constraint.g) for constraint in expected.constraints
    }


def test_renaming_everything_renames_the_dual():
    renamed = db.parse("""
        given P[m, k], t[m] in {-1, 1}, B > 0
        variables s[m], c, v[k]
        minimize B * sum(s[i] for i in 1..m) + 1/2 * norm(v)^2
        subject to
          mu: s[i] >= 0 for i in 1..m
          a: t[i] * (dot(v, P[i]) + c) >= 1 - s[i] for i in 1..m
    """)
    for line in ("Σᵢ aᵢ − ½ Σᵢ Σⱼ aᵢ aⱼ tᵢ tⱼ ⟨pᵢ, pⱼ⟩", "Σᵢ aᵢ tᵢ = 0", "0 ≤ aᵢ ≤ B"):
        assert line in format_dual(renamed)


def test_changing_the_problem_changes_the_dual():
    assert "0 ≤ αᵢ ≤ costᵢ" in format_dual(make_soft_margin("1/2 * norm(w)^2 + dot(cost, xi)"))
    squared = format_dual(make_soft_margin("1/2 * norm(w)^2 + C * norm(xi)^2", variables="w[d], b, xi[n]"))
    assert f"Σᵢ αᵢ − 1/(4C) Σᵢ αᵢ² − {GRAM}" in squared
    assert "≤" not in squared
    assert "= 0" not in format_dual(db.load("svc_no_bias"))


def test_lists_its_assumptions():
    text = db.derive(db.parse("given Q[n, n]\nvariables x[n]\nminimize x @ Q @ x + x[2]")).text()
    assert "Q + Qᵀ is positive semidefinite" in text
    assert "n ≥ 2" in text


def test_a_terminal_cost_and_a_partial_bound_need_no_copy():
    problem = db.parse("""
        given Q[p, p] positive definite, P[p, p] positive definite, c[T]
        variables x[T, p], u[T]
        minimize sum(x[t] @ Q @ x[t] for t in 1..T-1) + x[T] @ P @ x[T] + dot(c, u)
        subject to
          nu: sum(x[t]) == u[t] for t in 1..T
          mu: u[t] >= 0 for t in 2..T
    """)
    assert [variable.name for variable in db.derive(problem).dual.variables] == ["nu"]


@pytest.mark.parametrize(
    ("objective", "variables", "expected_message"),
    [
        ("norm(w)^2 + norm1(w) + sum(xi)", "w[d], b, xi[n] >= 0", "abs(w)"),
        ("norm(w)^2 + sum(xi)", "w[d] >= 0, b, xi[n] >= 0", "w >= 0"),
        ("norm(w)^2 + w[1] + sum(xi)", "w[d], b, xi[n] >= 0", "w[1]"),
        ("norm(w)^2 + sum(w) + sum(xi)", "w[d], b, xi[n] >= 0", "sum(w)"),
        ("sum(xi)", "w[d], b, xi[n] >= 0", "norm(w)^2"),
    ],
)
def test_names_the_term_that_prevents_the_kernel_trick(objective, variables, expected_message):
    problem = make_soft_margin(objective, MARGIN + "kernel rbf(gamma=1) on X", variables)
    with pytest.raises(db.DualbenchError, match="kernel trick") as error_info:
        db.derive(problem)
    assert expected_message in error_info.value.cause
    assert error_info.value.place.line


@pytest.mark.parametrize(
    "objective",
    ["x * y", "x^2 + 3 * x * y + y^2", "-norm(v)^2", "v[1]^2 - v[2]^2", "(abs(x) - 1)^2", "max(x, y)^2",
     "x * abs(x)", "min(x, y)", "abs(abs(x) - 1)", "-c * abs(x)"],
)  # fmt: skip
def test_rejects_a_nonconvex_objective(objective):
    with pytest.raises(db.DualbenchError, match="convex") as error_info:
        db.derive(db.parse(f"given c > 0\nvariables x, y, v[2]\nminimize {objective}"))
    assert error_info.value.place.line == 3


def test_a_square_that_offsets_a_concave_term_gets_no_residual():
    problem = db.parse("given A[m, n]\nvariables x[n]\nminimize norm(A @ x - 1)^2 - norm(x)^2 / 2")
    assert not get_program(problem).auxiliaries
    assert db.solve(problem, {"A": [[1]]}).variables["x"] == pytest.approx([2])


@pytest.mark.parametrize(
    "atom", ["abs(abs(v[1]))", "norm1(max(0, v))", "norminf(min(0, -v))", "abs(max(v[1], 0))"]
)
def test_the_absolute_value_of_an_atom_with_a_sign_is_convex(atom):
    assert db.solve(db.parse(f"variables v[1]\nminimize {atom} + norm(v - 2)^2")).objective == pytest.approx(
        1.75
    )


def test_formulas_convert_to_sympy():
    derivation = db.derive(db.parse("variables x\nminimize x^2\nsubject to\n  mu: x >= 1"))
    x, mu = sympy.symbols("x mu")
    assert sympy.expand(derivation.lagrangian) == x**2 - mu * x + mu
    assert derivation.dual_objective == mu - mu**2 / 4
    assert derivation.kkt["stationarity"] == [sympy.Eq(2 * x - mu, 0)]
    assert derivation.dual_constraints == {"mu_lo": mu >= 0}


def test_a_sign_constraint_is_not_repeated():
    text = "variables x, z\nminimize (x - 3)^2\nsubject to\n  a: x + z <= 2\n  b: z >= 1/2"
    problem = db.parse(text)
    assert [constraint.name for constraint in db.derive(problem).dual.constraints] == ["a_lo"]
    assert db.solve(problem, route="dual").variables == pytest.approx({"x": 1.5, "z": 0.5})


@pytest.mark.parametrize("operator", ["<=", ">=", "=="])
@pytest.mark.parametrize("sense", ["minimize", "maximize"])
def test_printed_lagrangian_is_stationary_at_the_solution(sense, operator):
    """The constraint is active with multiplier ±2, so a wrong sign leaves a gradient of magnitude 4."""
    bound, sign = (3 if operator == ">=" else -1), (1 if sense == "minimize" else -1)
    objective = f"{sign} * (x^2 + (z - 1)^2)"
    problem = db.parse(f"variables x, z\n{sense} {objective}\nsubject to\n  mu: x + z {operator} {bound}")
    result, derivation = db.solve(problem, exact=True), db.derive(problem)
    values = {**result.variables, **result.multipliers}
    point = {symbol: values[symbol.name] for symbol in derivation.lagrangian.free_symbols}
    variables = sorted((symbol for symbol in point if symbol.name != "mu"), key=str)
    assert abs(values["mu"]) == 2
    for variable, condition in zip(variables, derivation.kkt["stationarity"], strict=True):
        derivative = derivation.lagrangian.diff(variable)
        assert derivative.subs(point) == 0
        assert sympy.expand(derivative - condition.lhs) == 0
