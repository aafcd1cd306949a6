"""An independent evaluator of problems: Python loops, numbered scalars, and Clarabel.

It shares only the parser with dualbench: no normal form, derivation or lowering.
"""

import functools
import itertools
import math
import operator
from collections import defaultdict

import clarabel
import numpy as np
from scipy import sparse

from dualbench.expressions.syntax_tree import Apply, Conditional, Name, Number, Reduce, Subscript

COMPARISONS = {
    "<": operator.lt, "<=": operator.le, ">": operator.gt, ">=": operator.ge,
    "==": operator.eq, "!=": operator.ne,
}  # fmt: skip
STATUSES = {"Solved": "optimal", "PrimalInfeasible": "infeasible", "DualInfeasible": "unbounded"}


class Polynomial:
    """Coefficients, keyed by the sorted indices of the scalars that they multiply."""

    def __init__(self, terms):
        self.terms = terms

    @staticmethod
    def from_value(value):
        return value if isinstance(value, Polynomial) else Polynomial({(): float(value)})

    def __add__(self, other):
        if isinstance(other, np.ndarray):
            return NotImplemented
        terms = defaultdict(float, self.terms)
        for key, value in Polynomial.from_value(other).terms.items():
            terms[key] += value
        return Polynomial(terms)

    def __mul__(self, other):
        if isinstance(other, np.ndarray):
            return NotImplemented
        terms = defaultdict(float)
        for (left, a), (right, b) in itertools.product(
            self.terms.items(), Polynomial.from_value(other).terms.items()
        ):
            terms[tuple(sorted(left + right))] += a * b
        return Polynomial(terms)

    __radd__, __rmul__ = __add__, __mul__

    def __pow__(self, power):
        return math.prod([self] * int(power))

    def __truediv__(self, other):
        return NotImplemented if isinstance(other, np.ndarray) else self * (1 / other)


class Reference:
    """With `point`, variables are numbers. Without it, they are scalars to solve for."""

    def __init__(self, problem, data, point=None):
        self.values = {name: np.array(value, float).astype(object) for name, value in data.items()}
        self.sizes = {size: int(data[size]) for size in problem.sizes}
        self.scalar_count, self.epigraph_constraints, self.columns = 0, [], {}
        self.infer_shape = problem.infer_shape
        for variable in problem.variables:
            shape = [max(extent.evaluate(self.sizes), 0) for extent in variable.shape]
            if point is None:
                self.columns[variable.name] = range(self.scalar_count, self.scalar_count + math.prod(shape))
                entries = [self.add_scalar() for _ in range(math.prod(shape))]
            else:
                entries = np.ravel(point[variable.name])
            self.values[variable.name] = np.array(entries, object).reshape(shape)
        self.sign = 1 if problem.sense == "minimize" else -1
        self.objective = self.evaluate_node(problem.objective, self.sizes)
        # For each multiplier, the flat list of its g, and whether they are equalities.
        self.rows = {half.name: self.expand_relation(half.relation) for half in problem.simple_constraints}

    def add_scalar(self):
        self.scalar_count += 1
        return Polynomial({(self.scalar_count - 1,): 1.0})

    def expand_relation(self, relation):
        direction = -1 if relation.operator == ">=" else 1
        residuals = []
        for scope in self.iter_scopes(relation.ranges, self.sizes):
            left, right = (self.evaluate_node(side, scope) for side in relation.sides)
            residuals += list(np.ravel((left + right * -1) * direction))
        return residuals, relation.operator == "=="

    def iter_scopes(self, ranges, scope):
        if not ranges:
            yield scope
            return
        for k in range(ranges[0].lower.evaluate(scope), ranges[0].upper.evaluate(scope) + 1):
            yield from self.iter_scopes(ranges[1:], {**scope, ranges[0].index: k})

    def evaluate_node(self, expression, scope):
        match expression:
            case Number(value):
                return float(value)
            case Name(name):
                return float(scope[name]) if name in scope else self.values[name][()]
            case Subscript(base, indices):
                positions = [None if index is None else index.evaluate(scope) for index in indices]
                if any(position is not None and position < 1 for position in positions):
                    raise IndexError(positions)
                return self.evaluate_node(base, scope)[
                    tuple(slice(None) if k is None else k - 1 for k in positions)
                ]
            case Conditional(value, conditions, otherwise):
                holds = all(COMPARISONS[op](a.evaluate(scope), b.evaluate(scope)) for a, op, b in conditions)
                return self.evaluate_node(value if holds else otherwise, scope) + self.make_zeros(expression)
            case Reduce("sum", body, ranges):
                return sum(
                    (self.evaluate_node(body, inner) for inner in self.iter_scopes(ranges, scope)),
                    self.make_zeros(expression),
                )
            case Reduce(function, body, ranges):
                return self.compute_extremum(
                    function, [self.evaluate_node(body, inner) for inner in self.iter_scopes(ranges, scope)]
                )
            case Apply("^", (Apply("norm", (vector,)), Number(2))):
                return np.sum(self.evaluate_node(vector, scope) ** 2)
        return self.apply_operator(
            expression.operator, *(self.evaluate_node(operand, scope) for operand in expression.operands)
        )

    def make_zeros(self, expression):
        shape = [max(extent.evaluate(self.sizes), 0) for extent in self.infer_shape(expression)]
        return np.zeros(shape).astype(object)[()]

    def apply_operator(self, name, first, *others):
        match name:
            case "+" | "*" | "/" | "^" | "@" | "dot":
                operation = {"+": operator.add, "*": operator.mul, "/": operator.truediv, "^": operator.pow}
                return functools.reduce(operation.get(name, np.dot), others, first)
            case "neg":
                return first * -1
            case "T":
                return first.T
            case "inv":
                return np.linalg.inv(first.astype(float)).astype(object)
            case "sum":
                return np.sum(first)
            case "abs":
                return self.compute_extremum("max", [first, first * -1])
            case "norm":
                return math.sqrt(np.sum(first**2))
            case "norm1" | "norminf":
                return self.apply_operator(
                    "sum" if name == "norm1" else "max", self.apply_operator("abs", first)
                )
            case "max" | "min":
                return self.compute_extremum(name, [first, *others] if others else list(np.ravel(first)))
        return np.frompyfunc(getattr(math, name), 1, 1)(first)

    def compute_extremum(self, name, operands):
        def compute_entry(*items):
            if not any(isinstance(item, Polynomial) for item in items):
                return {"max": max, "min": min}[name](items)
            bound = self.add_scalar()
            self.epigraph_constraints += [
                (item + bound * -1) * (1 if name == "max" else -1) for item in items
            ]
            return bound

        if not operands:
            raise IndexError("an extreme of nothing")
        return np.frompyfunc(compute_entry, len(operands), 1)(*operands)

    def compute_optimum(self):
        """Return the status and the optimal value."""
        equalities = [g for residuals, is_equality in self.rows.values() if is_equality for g in residuals]
        inequalities = [
            g for residuals, is_equality in self.rows.values() if not is_equality for g in residuals
        ]
        status, value = self.minimize_objective(self.objective * self.sign, equalities, inequalities)
        if status == "unbounded" and self.minimize_objective(0, equalities, inequalities)[0] == "infeasible":
            return "infeasible", None
        return status, value * self.sign

    def minimize_lagrangian(self, multipliers, point):
        """Return the minimum of L in a unit box around `point`: L at `point`, if that is stationary."""
        lagrangian = self.objective * self.sign
        for name, (residuals, _) in self.rows.items():
            lagrangian += sum(
                g * float(m) for g, m in zip(residuals, np.ravel(multipliers[name]), strict=True)
            )
        box = [
            Polynomial({(column,): side, (): -side * center - 1})
            for name, columns in self.columns.items()
            for column, center in zip(columns, np.ravel(point[name]), strict=True)
            for side in (1.0, -1.0)
        ]
        return self.minimize_objective(lagrangian, [], box)[1] * self.sign

    def minimize_objective(self, objective, equalities, inequalities):
        n = self.scalar_count + 1
        rows = [*equalities, *inequalities, *self.epigraph_constraints, -1]
        P, q, A, b = np.zeros((n, n)), np.zeros(n), np.zeros((len(rows), n)), np.zeros(len(rows))
        terms = Polynomial.from_value(objective).terms
        for key, value in terms.items():
            if key:
                (P if len(key) == 2 else q)[key] += value
        for k, row in enumerate(rows):
            for key, value in Polynomial.from_value(row).terms.items():
                (A[k] if key else b)[key or k] += value if key else -value
        settings = clarabel.DefaultSettings()
        settings.verbose = False
        cones = [clarabel.ZeroConeT(len(equalities)), clarabel.NonnegativeConeT(len(rows) - len(equalities))]
        upper = sparse.csc_matrix(np.triu(P + P.T))
        solution = clarabel.DefaultSolver(upper, q, sparse.csc_matrix(A), b, cones, settings).solve()
        return STATUSES.get(str(solution.status), "unknown"), solution.obj_val + terms.get((), 0)
