"""The tables of atoms and kernels are consistent, and one new entry works in every feature."""

from fractions import Fraction

import numpy as np
import pytest
import sympy

import dualbench as db
from dualbench.expressions.atoms import ATOMS, Atom, evaluate_atom_exactly
from dualbench.expressions.kernels import KERNELS, KernelType
from dualbench.expressions.syntax_tree import Name, apply_operator, make_product, make_sum, negate_expr

ARGUMENTS = [Fraction(numerator, 4) for numerator in (-8, -1, 0, 1, 4, 9)]


@pytest.mark.parametrize("name", [name for name, atom in ATOMS.items() if atom.numpy_name])
def test_exact_float_and_symbolic_values_agree(name):
    atom = ATOMS[name]
    for value in filter(atom.is_in_domain, ARGUMENTS):
        arguments = [value] if atom.argument_count else [value, Fraction(1, 2)]
        expected = getattr(sympy, atom.sympy_name)(*map(sympy.Rational, arguments))
        assert getattr(np, atom.numpy_name)(*map(float, arguments)) == pytest.approx(float(expected))
        assert evaluate_atom_exactly(name, arguments) == (expected if expected.is_Rational else None)
        sign = atom.infer_sign(*(2 * int(np.sign(argument)) for argument in arguments))
        assert sign * expected > 0 if abs(sign) == 2 else sign * expected >= 0


def test_a_new_atom_is_one_table_entry(monkeypatch):
    monkeypatch.setitem(ATOMS, "cosh", Atom(sympy_name="cosh", numpy_name="cosh", infer_sign=lambda _: 2))
    problem = db.parse("given c\nvariables x\nminimize cosh(c) * x^2\nsubject to\n  mu: x >= 1")
    derivation, result = db.derive(problem), db.solve(problem, {"c": 0.5})
    assert "cosh(c)" in derivation.text() and derivation.dual_objective.has(sympy.cosh)
    assert result.objective == pytest.approx(np.cosh(0.5))
    assert result.derivatives["c"] == pytest.approx(np.sinh(0.5))
    assert db.check(problem, "variables mu >= 0\nmaximize mu - mu^2 / (4 * cosh(c))").verdict == "equivalent"
    assert db.check(problem, "variables mu >= 0\nmaximize mu - mu^2 / (2 * cosh(c))").verdict == "different"


def test_a_new_kernel_is_one_table_entry(monkeypatch):
    def build_laplacian(gamma):
        return apply_operator(
            "exp",
            negate_expr(
                make_product([gamma, apply_operator("norm1", make_sum([Name("u"), negate_expr(Name("v"))]))])
            ),
        )

    monkeypatch.setitem(KERNELS, "laplacian", KernelType({"gamma": 1}, build_laplacian))
    X = np.random.default_rng(0).normal(size=(30, 2))
    y = np.sign(X[:, 0] * X[:, 1])
    named, typed = (
        db.SVC(kernel=text, tol=1e-8) for text in ("laplacian(gamma=2)", "exp(-2 * norm1(u - v))")
    )
    np.testing.assert_allclose(named.fit(X, y).decision_function(X), typed.fit(X, y).decision_function(X))
