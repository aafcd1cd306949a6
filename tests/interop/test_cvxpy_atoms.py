"""Every CVXPY atom has CVXPY's own value after translation, or is rejected with a true reason."""

import inspect
from itertools import cycle

import cvxpy as cp
import numpy as np
import pytest
import sympy
from cvxpy_atoms import CALLS, SQUARE

import dualbench as db
from dualbench.expressions.atoms import ATOMS, Atom

pytestmark = pytest.mark.filterwarnings("ignore")

# Atoms of a QP that are documented to need constant coefficients.
NEED_CONSTANTS = ("conv", "convolve", "kron")
TRANSFORMS = ("indicator", "partial_optimize", "perspective", "suppfunc")
# One letter for each operand: variable, parameter or constant.
OPERAND_KINDS = ("v", "p", "c", "pv", "vp", "cv")


def draw_value(random, shape):
    """Return a value in the domain of every atom. A square matrix is positive definite."""
    value = random.uniform(0.1, 0.9, shape)
    return (value + value.T) / 20 + np.eye(4) / 2 if shape == SQUARE else value


def build_expression(call, kinds, random):
    """Return the expression, or None if `kinds` has unused letters or CVXPY rejects such operands."""
    letters, operands = cycle(kinds), []

    def make_operand(shape):
        value, letter = draw_value(random, shape), next(letters)
        leaf = {"v": cp.Variable, "p": cp.Parameter}.get(letter)
        operands.append(leaf(shape, value=value) if leaf else cp.Constant(value))
        return operands[-1]

    try:
        expression = call(make_operand)
    except ValueError:
        return None, operands
    return expression if len(kinds) <= max(len(operands), 1) else None, operands


def assert_true_reason(cause, name, model, expression):
    if "embeds" in cause:
        assert name in TRANSFORMS
    elif "DCP" in cause:
        assert not model.is_dcp()
    elif "function of parameters" in cause:
        assert expression.parameters() and not expression.variables()
    elif "no translation" in cause:
        assert name in NEED_CONSTANTS and expression.parameters()
    else:
        assert "neither quadratic" in cause or "inside another atom" in cause
        assert not expression.is_qpwa()


def test_every_public_atom_is_called():
    public = {
        prefix + name
        for prefix, module in (("", cp), ("nlp.", cp.nlp))
        for name, member in inspect.getmembers(module, callable)
        # Capitalized classes are what the functions of the same names return.
        if getattr(member, "__module__", "").startswith("cvxpy.atoms") and name[0].islower()
    }
    assert public <= {name for name, _, _ in CALLS}


@pytest.mark.parametrize(("name", "call"), [pytest.param(n, c, id=f"{n}{text}") for n, text, c in CALLS])
def test_atom_has_the_value_of_cvxpy(name, call):
    random = np.random.default_rng(0)
    built = [build_expression(call, kinds, random) for kinds in OPERAND_KINDS]
    built = [(expression, operands) for expression, operands in built if expression is not None]
    assert built
    for expression, operands in built:
        weights = random.uniform(0.5, 1.5, expression.shape)
        goal = cp.Minimize if expression.is_convex() else cp.Maximize
        fixed = [leaf == leaf.value for leaf in operands if isinstance(leaf, cp.Variable)]
        model = cp.Problem(goal(cp.sum(cp.multiply(weights, expression))), [cp.Variable() == 0, *fixed])
        try:
            problem = db.from_cvxpy(model)
        except db.DualbenchError as error:
            assert_true_reason(error.cause, name, model, expression)
            continue
        # New values show that no function of a parameter was frozen.
        parameters = [leaf for leaf in operands if isinstance(leaf, cp.Parameter)]
        for leaf in parameters:
            leaf.value = draw_value(random, leaf.shape)
        data = {problem.name_of(leaf): leaf.value for leaf in model.parameters()}
        # CVXPY's value of upper_tri lacks an axis, so that of its parent has the wrong shape.
        value = operands[0].value[np.triu_indices(4, 1)] if name == "upper_tri" else expression.value
        assert db.solve(problem, data, route="primal").objective == pytest.approx(np.sum(weights * value))


@pytest.mark.parametrize(
    "make_expression",
    [
        lambda x, p: cp.cumprod(p) @ x,
        lambda x, p: cp.log1p(p) @ x,
        lambda x, p: cp.dotsort(x, p),
        lambda x, p: cp.dotsort(x, -p[:2]),
        lambda x, p: cp.dotsort(cp.abs(x), cp.abs(p[1:])),
        lambda x, p: cp.sum_squares(p @ cp.stack([cp.outer(x, [1, 2]), cp.outer(x[::-1], [3, 1])])),
    ],
)
def test_function_of_a_parameter_is_translated(make_expression):
    x, p = cp.Variable(3), cp.Parameter(3, value=[0.5, -0.25, 2])
    model = cp.Problem(cp.Minimize(make_expression(x, p) + cp.sum_squares(x - [1, 4, -2])))
    problem = db.from_cvxpy(model)
    result = db.solve(problem)
    assert result.objective == pytest.approx(model.solve(cp.CLARABEL, ignore_dpp=True), rel=1e-6)
    x.value = result.variables[problem.name_of(x)]
    assert db.verify(problem, problem.point()).kkt


@pytest.mark.parametrize(
    ("shape", "attributes"),
    [
        ((2, 2, 2), {"symmetric": True}),
        ((3, 2, 2), {"symmetric": True}),
        ((2, 2, 2), {"sparsity": ([0, 1], [1, 1], [0, 1])}),
        ((2, 2, 2), {"bounds": (1, 3)}),
        ((2, 2), {"diag": True}),
    ],
)
def test_attribute_has_the_meaning_of_cvxpy(shape, attributes):
    target = np.arange(float(np.prod(shape))).reshape(shape)
    model = cp.Problem(cp.Minimize(cp.sum_squares(cp.Variable(shape, **attributes) - target)))
    assert db.solve(db.from_cvxpy(model)).objective == pytest.approx(model.solve(cp.CLARABEL))


def test_subclass_of_an_atom_is_not_read_as_its_base():
    class ShiftedAbs(cp.abs):
        def numeric(self, values):
            return np.abs(values[0]) + 1

    with pytest.raises(db.DualbenchError, match="shiftedabs.*no translation"):
        db.from_cvxpy(cp.Problem(cp.Minimize(ShiftedAbs(cp.Variable()))))


def test_new_table_entry_is_translated_by_both_bridges(monkeypatch):
    monkeypatch.setitem(ATOMS, "sinh", Atom(sympy_name="sinh", numpy_name="sinh"))
    x, p = cp.Variable(), cp.Parameter(name="p", value=0.5)
    y, q = sympy.symbols("y q")
    for problem in (
        db.from_cvxpy(cp.Problem(cp.Minimize(x), [x >= cp.nlp.sinh(p)])),
        db.from_sympy(y, y, [y >= sympy.sinh(q)], data={q: 0.5}),
    ):
        assert db.solve(problem).objective == pytest.approx(np.sinh(0.5))
