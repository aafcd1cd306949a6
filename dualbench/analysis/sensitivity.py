"""The derivative of the optimal value with respect to each scalar given p: ∂L/∂p at the solution.

If solutions are not unique, ∂L/∂p may differ between them. The right derivative is then its minimum over
the optimal points and maximum over the optimal multipliers, and the left derivative is the reverse.
"""

from dataclasses import dataclass
from fractions import Fraction
from functools import lru_cache

import numpy as np

from dualbench.algebra.calculus import differentiate, find_dependent_calls
from dualbench.algebra.polynomial import Polynomial, Term
from dualbench.analysis.faces import BudgetExceeded
from dualbench.analysis.solution import Solution
from dualbench.analysis.system import make_zeros
from dualbench.analysis.uniqueness import OptimalSet
from dualbench.errors import DualbenchError
from dualbench.expressions.atoms import get_atom
from dualbench.lowering.evaluation import evaluate_polynomial
from dualbench.lowering.matrices import PLAN_CACHE_SIZE
from dualbench.model.program import Program, compute_gradient
from dualbench.rendering.numbers import Scalar, format_extended_real, format_number
from dualbench.solvers.operators import ROUNDING

_STEP, _EXACT_STEP = 1e-6, Fraction(1, 10**30)
_EQUALITY_TOLERANCE, _MAX_DRIFT = 1e-6, 1e-3


@dataclass(frozen=True)
class Derivative:
    """`value` is ∂L/∂p at the solution, or None if that is undefined or, in an exact solve, irrational.

    `left` and `right` are the one-sided derivatives, or None if they could not be determined.
    """

    value: Scalar | None = None
    left: Scalar | None = None
    right: Scalar | None = None

    def format_value(self, exact: bool) -> str:
        if self.value is None:
            return f"undefined{' or irrational' * exact} at these data"
        if self.left is None or self.right is None:
            return f"{format_number(self.value)}  (may be one-sided if the solution is not unique)"
        if self.left == self.right:
            return format_number(self.value)
        left, right = map(format_extended_real, (self.left, self.right))
        return f"one-sided: {left} from the left, {right} from the right"


def compute_derivatives(optimum: OptimalSet) -> dict[str, Derivative]:
    problem = optimum.solution.problem
    names = (given.name for given in problem.givens if not (given.shape or given.choices))
    return {name: _compute_derivative(optimum, name) for name in names if name not in problem.sizes}


def _compute_derivative(optimum: OptimalSet, name: str) -> Derivative:
    solution, program = optimum.solution, optimum.solution.instance.program
    try:
        partial, piecewise = _differentiate_lagrangian(program, name)
        smooth = solution.evaluate(partial).item()
        left, value = (smooth + _compute_quotient(solution, piecewise, name, side) for side in (-1, 1))
        (x_low, x_high), (y_low, y_high) = _compute_variation(optimum, partial, piecewise)
    except DualbenchError:
        return Derivative()
    except BudgetExceeded:
        return Derivative(optimum.convert_number(program.sign * value + 0))
    # An unbounded set of multipliers makes one side infeasible, and so infinite.
    left, right = left + x_high + y_low, value + x_low + y_high
    if abs(right - left) <= (0 if solution.exact else _EQUALITY_TOLERANCE) * abs(value):
        left = right = value
    return Derivative(*(optimum.convert_number(program.sign * number + 0) for number in (value, left, right)))


@lru_cache(maxsize=8 * PLAN_CACHE_SIZE)
def _differentiate_lagrangian(program: Program, name: str) -> tuple[Polynomial, Polynomial]:
    """Return ∂L/∂`name` of the smooth terms, and the terms that have `name` under abs, max or min."""

    def is_piecewise(term: Term) -> bool:
        return any(get_atom(call.function).is_piecewise_linear for call in find_dependent_calls(term, name))

    lagrangian = program.build_lagrangian()
    smooth = lagrangian.filter_terms(lambda term: not is_piecewise(term))
    return differentiate(smooth, name, (), program.symbols), lagrangian.filter_terms(is_piecewise)


def _compute_quotient(solution: Solution, polynomial: Polynomial, name: str, side: int) -> Scalar:
    """Return the second-order one-sided difference of `polynomial` in `name`, at the fixed solution."""
    if not polynomial:
        return 0
    value, program = solution.point[name].item(), solution.instance.program
    step = side * (_EXACT_STEP if solution.exact else _STEP) * (abs(value) or 1)
    points = (solution.point.merge_arrays({name: np.asarray(value + k * step)}) for k in (0, 1, 2, 4))
    f0, f1, f2, f4 = (evaluate_polynomial(polynomial, (), program, point).item() for point in points)
    quotient, coarse = (4 * f1 - 3 * f0 - f2) / (2 * step), (4 * f2 - 3 * f0 - f4) / (4 * step)
    if abs(quotient - coarse) > _MAX_DRIFT * abs(quotient) + ROUNDING * (1 + abs(f0)) / abs(step):
        raise DualbenchError(f"the difference quotient in {name} does not converge")
    return quotient.limit_denominator(10**20) if solution.exact else quotient


def _compute_variation(
    optimum: OptimalSet, partial: Polynomial, piecewise: Polynomial
) -> list[tuple[Scalar, Scalar]]:
    """Return the range of the change in ∂L/∂p over the optimal points, and over the optimal multipliers."""
    solution, symbols = optimum.solution, optimum.solution.instance.program.symbols
    used_names, ranges, varying = {**partial.symbol_names, **piecewise.symbol_names}, [], []
    for vector in optimum.primal, optimum.dual:
        names, face = [name for name in vector.layout.blocks if name in used_names], vector.face
        if names and face is None:
            raise BudgetExceeded
        cost = make_zeros(vector.layout.size, solution.x)
        for name in vector.find_varying_names(names):
            start, _, stop = vector.layout.blocks[name]
            gradient = compute_gradient(partial, name, symbols)
            cost[start:stop] = solution.evaluate(gradient, symbols.shapes[name]).ravel()
            varying.append(name)
        ranges.append(face.compute_range(cost) if face and (cost != 0).any() else (0, 0))
    # A linear program gives the extremes only if ∂L/∂p is affine in the varying names.
    is_nonlinear = any(len(term.find_factors(varying)) > 1 for term in partial)
    if is_nonlinear or any(term.find_factors(varying) for term in piecewise):
        raise BudgetExceeded
    return ranges
