"""Conversion of a solver file's model to a Problem: in scalar form if it is small, else in matrix form."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
from scipy.sparse import csr_array, csr_matrix, identity, triu

from dualbench.errors import DualbenchError, SourceLocation
from dualbench.expressions import syntax_tree as tree
from dualbench.expressions.declarations import SEMIDEFINITE, Constraint, Given, Variable
from dualbench.expressions.indices import make_index
from dualbench.expressions.naming import CHAIN_SUFFIXES, NameGenerator
from dualbench.expressions.origins import Origin, Role
from dualbench.expressions.syntax_tree import ZERO, Expr, Name, Relation, apply_operator, make_product
from dualbench.formats import literals
from dualbench.formats.literals import to_literal
from dualbench.formats.solver_files.model import MatrixModel
from dualbench.lowering.rounded_matrices import describe_smallest_eigenvalue, is_nearly_semidefinite
from dualbench.model.problem import MAXIMIZE, MINIMIZE, Problem, validate_problem
from dualbench.solvers.convexity import is_positive_semidefinite
from dualbench.solvers.records import Array

# Up to this many columns, rows and entries in a triangle of P, a model takes the scalar form.
MAX_COLUMN_COUNT, MAX_ROW_COUNT, MAX_QUADRATIC_TERM_COUNT = 20, 30, 60


@dataclass(frozen=True, eq=False, repr=False)
class MatrixProblem(Problem):
    """`labels` has, for each variable and multiplier, the file's name for each of its entries."""

    labels: Mapping[str, tuple[str, ...]] = field(default_factory=dict)

    def _sum_by_label(self, arrays: Mapping[str, Any]) -> dict[str, Any]:
        """Sum the entries of `arrays` by label. The two bounds of a range share one label."""
        totals: dict[str, Any] = {}
        for name, array in arrays.items():
            for label, value in zip(self.labels[name], np.ravel(array).tolist(), strict=True):
                totals[label] = totals.get(label, 0) + value
        return totals

    def named_values(self, variables: Mapping[str, Any], prices: Mapping[str, Any]) -> dict[str, Any]:
        """Return each column's value, and the shadow price of each row and of each column's bounds."""
        bounds = map_bound_names(self)
        return {
            "columns": self._sum_by_label(variables),
            "row_prices": self._sum_by_label({name: prices[name] for name in prices if name not in bounds}),
            "bound_prices": self._sum_by_label({name: prices[name] for name in prices if name in bounds}),
        }


def map_bound_names(problem: Problem) -> dict[str, str]:
    """Map the name that each bound of a variable would have to that variable's name."""
    return {Origin(role, v.name).name: v.name for v in problem.variables for role in (Role.LOWER, Role.UPPER)}


def build_problem(model: MatrixModel, location: SourceLocation | None = None) -> MatrixProblem:
    """Convert `model` to a problem, omitting rows without bounds. Raise if it is not convex."""
    P, (m, n) = model.qp.P, model.qp.A.shape
    is_convex = is_positive_semidefinite(P)
    if not is_convex and not is_nearly_semidefinite(csr_array(P)):
        sign, shape, matrix = (-1, "concave", "negative") if model.maximize else (1, "convex", "positive")
        cause = f"the objective is not {shape}{describe_smallest_eigenvalue(P, 'its Hessian', sign)}"
        remedy = f"Its quadratic part must be {matrix} semidefinite. Check its signs and the sense."
        raise DualbenchError(cause, remedy, location)
    is_small = n <= MAX_COLUMN_COUNT and m <= MAX_ROW_COUNT and triu(P).nnz <= MAX_QUADRATIC_TERM_COUNT
    # A rounded Hessian can be replaced only if it is a given.
    build_form = _build_scalar_form if is_small and is_convex else _build_matrix_form
    problem = build_form(model, MAXIMIZE if model.maximize else MINIMIZE)
    name = literals.make_identifier(model.name, "model")
    description = f"{model.name}: {n:,} column{'s' * (n != 1)} and {m:,} row{'s' * (m != 1)}"
    return validate_problem(replace(problem, name=name, description=description, location=location))


def _build_scalar_form(model: MatrixModel, sense: str) -> MatrixProblem:
    namer, qp, (P, q, r) = NameGenerator(()), model.qp, model.compute_file_objective()
    columns = literals.make_unique_identifiers(model.column_names, "x", namer, CHAIN_SUFFIXES)
    rows = literals.make_unique_identifiers(model.row_names, "r", namer, CHAIN_SUFFIXES)
    x, entries = list(map(Name, columns)), np.argwhere(np.triu(P.toarray()))
    monomials = [literals.make_square(x[i]) if i == j else make_product([x[i], x[j]]) for i, j in entries]
    coefficients = [P[i, j] / 2 if i == j else P[i, j] for i, j in entries]
    objective = _build_linear_form([*coefficients, *q, r], [*monomials, *x, tree.make_number(1)])
    labels = {column: (label,) for column, label in zip(columns, model.column_names, strict=True)}
    constraints = []
    for name, label, row, lower, upper in zip(rows, model.row_names, qp.A.toarray(), qp.l, qp.u, strict=True):
        if np.isfinite([lower, upper]).any():
            constraints.append(Constraint(name, _build_relation(_build_linear_form(row, x), lower, upper)))
            labels.update((part.name, (label,)) for part in constraints[-1].split_chain())
    for column, lower, upper in zip(columns, model.lower, model.upper, strict=True):
        for operator, bound in ((">=", lower), ("<=", upper)):
            if np.isfinite(bound):
                constraints.append(Constraint.from_bound(column, operator, to_literal(bound)))
                labels[constraints[-1].name] = labels[column]
    variables = tuple(map(Variable, columns))
    return MatrixProblem((), variables, sense, objective, tuple(constraints), labels=labels)


def _build_linear_form(coefficients: Iterable[float], terms: Iterable[Expr]) -> Expr:
    pairs = zip(coefficients, terms, strict=True)
    return tree.make_sum(make_product([to_literal(c), term]) for c, term in pairs if c)


def _build_relation(row: Expr, lower: float, upper: float) -> Relation:
    if lower == -np.inf:
        return Relation((row, to_literal(upper)), "<=")
    if upper in (lower, np.inf):
        return Relation((row, to_literal(lower)), "==" if lower == upper else ">=")
    return Relation((to_literal(lower), row, to_literal(upper)), "<=")


def _build_matrix_form(model: MatrixModel, sense: str) -> MatrixProblem:
    """Ax = b, Fx ≥ f, Gx ≤ g, Lx ≥ l and Ux ≤ u. A ranged row is in both F and G."""
    qp, (_, q, r), x, labels = model.qp, model.compute_file_objective(), Name("x"), {"x": model.column_names}
    givens, data, terms, constraints = [], {}, [], []

    def add_given(name: str, value: Any, *sizes: str, structure: str = "") -> Expr:
        givens.append(Given(name, tuple(map(make_index, sizes)), structure=structure))
        data[name] = value
        return Name(name)

    def add_rows(
        name: str, operator: str, letters: str, A: csr_matrix, bounds: Array, names: Sequence[str]
    ) -> None:
        """Add the rows with finite `bounds`. `letters` name their matrix, right-hand side and row count."""
        matrix, rhs, count = list(letters)
        if len(rows := np.flatnonzero(np.isfinite(bounds))):
            left = apply_operator("@", add_given(matrix, A[rows], count, "n"), x)
            constraints.append(
                Constraint(name, Relation((left, add_given(rhs, bounds[rows], count)), operator))
            )
            labels[name] = tuple(names[k] for k in rows.tolist())

    if qp.P.nnz:
        half = apply_operator("/", tree.make_number(1), tree.make_number(2))
        form = literals.make_quadratic_form(x, add_given("Q", qp.P, "n", "n", structure=SEMIDEFINITE))
        terms.append(make_product([tree.negate_expr(half) if model.maximize else half, form]))
    if q.any() or not terms:
        terms.append(apply_operator("@", apply_operator("T", add_given("c", q, "n")), x))
    objective = tree.make_sum([*terms, add_given("c0", r) if r else ZERO])
    A, is_equality = csr_matrix(qp.A), qp.l == qp.u
    add_rows("nu", "==", "Abm", A, np.where(is_equality, qp.l, np.inf), model.row_names)
    add_rows("lambda", ">=", "Ffp", A, np.where(is_equality, np.inf, qp.l), model.row_names)
    add_rows("mu", "<=", "Ggk", A, np.where(is_equality, np.inf, qp.u), model.row_names)
    for operator, letters, bounds in ((">=", "Llr", model.lower), ("<=", "Uus", model.upper)):
        name = Origin(Role.LOWER if operator == ">=" else Role.UPPER, "x").name
        if np.isfinite(bounds).all():
            bound = add_given(letters[1], bounds, "n") if bounds.any() else ZERO
            constraints.append(Constraint.from_bound("x", operator, bound))
            labels[name] = model.column_names
        else:
            add_rows(name, operator, letters, identity(len(q), format="csr"), bounds, model.column_names)
    variables = (Variable("x", (make_index("n"),)),)
    return MatrixProblem(
        tuple(givens), variables, sense, objective, tuple(constraints), data=data, labels=labels
    )
