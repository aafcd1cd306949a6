import shutil
import subprocess

import pytest
import ziamath

from dualbench.derivation.derive import derive
from dualbench.expressions.atoms import ATOMS, Atom
from dualbench.expressions.indices import IndexExpression
from dualbench.language.catalogue import load
from dualbench.language.parser import parse, parse_relation
from dualbench.printing.formulas import format_formula
from dualbench.printing.notation import Line, Notation
from dualbench.printing.steps import Step, format_latex_document, format_latex_lines


def make_notation(declared, **options):
    entries = (entry.partition(":") for entry in declared.split())
    return Notation(
        {name: tuple(map(IndexExpression.from_value, shape)) for name, _, shape in entries}, **options
    )


SVM = make_notation("X:nd y:n alpha:n alpha_plus:n alpha_minus:n xi:n w:d C b price:n")
MATRICES = make_notation("Q:nn A:mn x:n c:n b:m nu:m lambda:m t", uses_matrices=True)
KERNEL = make_notation("X:nd w:d", kernel_on="X")
FORMULAS = [
    (
        SVM,
        "sum(alpha[i] for i in 1..n)"
        " - 1/2 * sum(alpha[i] * alpha[j] * y[i] * y[j] * dot(X[i], X[j]) for i in 1..n, j in 1..n)",
        "Σᵢ αᵢ − ½ Σᵢ Σⱼ αᵢ αⱼ yᵢ yⱼ ⟨xᵢ, xⱼ⟩",
    ),
    (SVM, "1/2 * norm(w)^2 + C * sum(xi[i] for i in 1..n)", "½‖w‖² + C Σᵢ ξᵢ"),
    (SVM, "sum((alpha_minus[i] - alpha_plus[i]) * y[i] for i in 1..n)", "Σᵢ (αᵢ⁻ − αᵢ⁺) yᵢ"),
    (SVM, "sum(y[i] for i in 1..n) * b", "(Σᵢ yᵢ) b"),
    (SVM, "sum(y[i] for i in 2..n)^2", "(Σ_{i=2..n} yᵢ)²"),
    (SVM, "abs(y[t+1] - y[t]) + y[q+1]", "|yₜ₊₁ − yₜ| + y[q + 1]"),
    (SVM, "price[i] * y[i] - (b - C)", "priceᵢ · yᵢ − (b − C)"),
    (SVM, "sum(y * xi) + X[i, k]", "𝟏ᵀ(y ∘ ξ) + Xᵢₖ"),
    (SVM, "3/7 * b + 1/(2 * C) - 0.10 * b", "(3/7) b + 1/(2C) − 0.10b"),
    (SVM, "(b if t >= 2 else 0) + (b if t == 1 else C)", "(b if t ≥ 2) + (b if t = 1 else C)"),
    (MATRICES, "1/2 * x @ Q @ x + dot(c, x)", "½xᵀQx + cᵀx"),
    (
        MATRICES,
        "b @ lambda - 1/2 * dot(A.T @ lambda - c, inv(Q) @ (A.T @ lambda - c))",
        "bᵀλ − ½(Aᵀλ − c)ᵀQ⁻¹(Aᵀλ − c)",
    ),
    (MATRICES, "lambda[i] * (A[i] @ x - b[i]) + norm1(x)", "λᵢ (Aᵢx − bᵢ) + ‖x‖₁"),
    (MATRICES, "nu @ A + dot(c, x) * x", "Aᵀν + (cᵀx) x"),
    (KERNEL, "dot(X[i], X[j]) + norm(X[i])^2 + dot(w, X[i])", "K(xᵢ, xⱼ) + K(xᵢ, xᵢ) + ⟨w, Φ(xᵢ)⟩"),
]


def parse_expression(text):
    return parse_relation(f"{text} == 0").sides[0]


@pytest.mark.parametrize(("names", "source_text", "expected"), FORMULAS)
def test_formula(names, source_text, expected):
    assert format_formula(parse_expression(source_text), names) == expected
    mathml = ziamath.Latex(format_formula(parse_expression(source_text), names, "latex")).mathmlstr()
    assert "\\" not in mathml


def test_an_atom_without_a_latex_command_is_upright(monkeypatch):
    monkeypatch.setitem(ATOMS, "softplus", Atom())
    assert (
        format_formula(parse_expression("softplus(b) + exp(b)"), SVM, "latex")
        == r"\mathrm{softplus}(b) + \exp(b)"
    )


def test_relations():
    assert (
        format_formula(parse_relation("0 <= alpha[i] <= C for i in 1..n"), SVM)
        == "0 ≤ αᵢ ≤ C    for i = 1..n"
    )
    assert format_formula(parse_relation("-t <= A.T @ nu <= t"), MATRICES) == "‖Aᵀν‖∞ ≤ t"
    assert format_formula(parse_relation("-c <= x <= c"), MATRICES) == "−c ≤ x ≤ c"


def test_names():
    expected = [
        format_formula(parse_expression(name), Notation())
        for name in ("lambda1", "xi_plus", "x_copy", "x_1", "mu_lo", "α")
    ]
    assert expected == ["λ₁", "ξ⁺", "x̃", "x₁", "μˡᵒ", "α"]
    assert format_formula(parse_expression("x1 + x_1"), make_notation("x1 x_1")) == "x1 + x_1"
    assert (
        format_formula(
            parse_expression("nu[t-1]"), Notation(origins={"nu": (IndexExpression.from_value(2),)})
        )
        == "νₜ"
    )


def test_statement_joins_bounds_and_declares_the_data_itself():
    problem = parse("given X[n, d], C > 0\nvariables 0 <= a[n] <= C\nminimize sum(a)\nkernel rbf on X")
    text = str(derive(problem).steps[0])
    assert "0 ≤ a ≤ C" in text
    assert "X ∈ ℝⁿˣᵈ, C > 0" in text
    assert "K(u, v) = exp(−‖u − v‖²)" in text


def test_long_formulas_break_before_signs():
    long = parse_expression(" + ".join(f"{k} * (y[{k}] - b)" for k in range(2, 40)))
    segments = format_latex_lines(Line((long,)), SVM)
    assert len(segments) > 3
    assert all(
        segment.startswith("{} +") and segment.count("(") == segment.count(")") for segment in segments[1:]
    )


SPECIAL_CHARACTERS = r"100% of $x_1$ & \input{no} <b> ñ 中"


def test_user_text_is_escaped():
    steps = [Step(SPECIAL_CHARACTERS, (), Notation(), (SPECIAL_CHARACTERS,))]
    assert r"\input" not in format_latex_document(steps, SPECIAL_CHARACTERS)
    assert "<b>" not in steps[0].format_markdown()


@pytest.mark.skipif(not shutil.which("pdflatex"), reason="needs TeX")
def test_latex_compiles_within_its_margins(tmp_path):
    unicode_problem = parse(
        "given año > 0, 中[n]\nvariables unit_cost[n], β_x\nminimize año * norm(unit_cost - 中)^2 + β_x^2"
    )
    steps = [
        step for problem in (load("svr"), load("mpc"), unicode_problem) for step in derive(problem).steps
    ]
    (tmp_path / "steps.tex").write_text(format_latex_document(steps, SPECIAL_CHARACTERS), "ascii")
    command = ["pdflatex", "-interaction=nonstopmode", "-halt-on-error", "steps.tex"]
    run = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, errors="replace")
    assert run.returncode == 0, run.stdout
    assert "Overfull" not in run.stdout
