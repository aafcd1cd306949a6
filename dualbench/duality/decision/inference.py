"""Inference of a `Decision`. A function with a term that cannot be evaluated at a new point is an error."""

from collections.abc import Collection
from contextlib import suppress
from functools import lru_cache

from dualbench.algebra.canonical import normalize
from dualbench.algebra.polynomial import Factor, Polynomial, Term, collect_array_names
from dualbench.duality.decision.constraints import POINT, POINT_SUBSCRIPTS, PointModel, find_point_factors
from dualbench.duality.decision.isolation import (
    find_labelled_term,
    find_multiple,
    isolate_from_boundary,
    isolate_from_margins,
    isolate_from_residuals,
)
from dualbench.duality.decision.records import Decision
from dualbench.errors import DualbenchError, locate_errors
from dualbench.expressions.indices import make_equality_guards
from dualbench.model.program import Program, make_indexed, make_position_ranges, normalize_array

_CACHE_SIZE = 32


def infer_decision(program: Program, matrix_name: str, target: str) -> Decision:
    """Return the function that `program` fits to the rows of `matrix_name`. `target` may be ""."""
    points = PointModel(program, matrix_name, target)
    all_constraints = points.collect_constraints()
    constraints = [c for c in all_constraints if points.is_model_constraint(c.g)]
    if not (constraints := [c for c in constraints if not target or points.has_target(c.g)]):
        cause = f"the problem has no constraint or loss that takes a function of {matrix_name}[i]"
        raise points.make_error(f"{cause} and compares it with {target}[i]" if target else cause)
    if is_margin := any(find_labelled_term(constraint.g, points) for constraint in constraints):
        function = isolate_from_margins(constraints, points)
    elif target:
        function = isolate_from_residuals(constraints, points)
    else:
        function = isolate_from_boundary(constraints, all_constraints, points)
    g, location = constraints[0].g, constraints[0].location
    if not points.is_model_constraint(function) or any(map(points.is_slack, filter(points.has_features, g))):
        raise points.make_error(f"the problem fits no single function of the rows of {matrix_name}", location)
    with locate_errors(location):
        normal, self_product, offset = _split_function(function, points)
    factors, remainders = {}, {}
    for c in points.constraints:
        if points.is_model_constraint(c.g) and (factor := find_multiple(c.g, function, points)):
            factors[c.name], remainders[c.name] = factor, normalize(c.g - factor * function, points.symbols)
    scales, names = _find_weight_scales(normal, points), frozenset(v.name for v in program.variables)
    return Decision(matrix_name, normal, self_product, offset, scales, factors, remainders, is_margin, names)


@lru_cache(maxsize=_CACHE_SIZE)
def find_decision(program: Program, matrix_name: str = "") -> Decision | None:
    """Return the decision function on `matrix_name`, or else on the first matrix that has one."""
    givens = program.symbols.givens
    for matrix in [matrix_name] if matrix_name else [name for name in givens if len(givens[name].shape) == 2]:
        points = PointModel(program, matrix, "")
        if not any(points.is_model_constraint(constraint.g) for constraint in points.constraints):
            continue
        vectors = [name for name, given in givens.items() if given.shape == givens[matrix].shape[:1]]
        for target in [*sorted(vectors, key=lambda name: name != "y"), ""]:
            with suppress(DualbenchError):
                return infer_decision(program, matrix, target)
    return None


def find_affine_decision(program: Program, matrix_name: str = "") -> Decision | None:
    """Return the result of `find_decision` if its `weights` and `offsets` describe it completely."""
    decision = find_decision(program, matrix_name)
    return decision if decision and decision.weights else None


def _split_function(function: Polynomial, points: PointModel) -> tuple[Polynomial, Polynomial, Polynomial]:
    """Return the normal, the coefficient of ⟨x, x⟩ and the offset of `function`, which is D(xᵢ)."""
    shape, entry = points.matrix_shape, make_indexed(points.matrix_name, points.matrix_shape)
    square = normalize((entry * entry).sum_over(make_position_ranges(shape)[1:]), points.symbols)
    linear, quadratic, constant = [], [], []
    for term in function:
        features = find_point_factors(term, [points.matrix_name])
        cofactor = term.divide_by(*features)
        if POINT in cofactor.names:
            point_data = cofactor._replace(factors=tuple(f for f in cofactor.factors if f.has_index(POINT)))
            raise _make_term_error(collect_array_names([point_data]), points.matrix_name)
        if not features:
            constant.append(term)
        elif [factor.power for factor in features] == [1]:
            # The free index of the normal is that of the feature.
            delta = make_equality_guards(features[0].subscripts[1], POINT_SUBSCRIPTS[0])
            linear.append(cofactor._replace(guards=cofactor.guards | delta))
        else:
            quadratic.append(Term(term.coefficient, tuple(f for f in cofactor.factors if not f.subscripts)))
            if normalize(Polynomial((term,)) - Polynomial((quadratic[-1],)) * square, points.symbols):
                raise _make_term_error([points.matrix_name], points.matrix_name)
    normal = normalize_array(Polynomial.from_terms(linear), shape[1:], points.program.symbols)
    return normal, Polynomial.from_terms(quadratic), Polynomial.from_terms(constant)


def _make_term_error(point_data: Collection[str], X: str) -> DualbenchError:
    """Return the error for a term with `point_data` other than a linear factor from the matrix `X`."""
    if X in point_data:
        cause = f"the problem's fitted function is not linear in {X}[i], apart from norm({X}[i])^2"
        return DualbenchError(cause, f"Put the transformed features in columns of {X}, or use a kernel.")
    names = ", ".join(sorted(filter(str.isidentifier, point_data))) or "the point's index"
    cause = f"the problem's fitted function depends on {names}, which a new point does not have"
    return DualbenchError(cause, f"Put those values in columns of {X}, or remove the term.")


def _find_weight_scales(normal: Polynomial, points: PointModel) -> dict[str, Polynomial]:
    scales: dict[str, Polynomial] = {}
    for term in normal:
        name = next((factor.symbol for factor in term.find_factors(points.symbols)), "")
        scale = term.divide_by(Factor(name, POINT_SUBSCRIPTS))
        if points.symbols.shapes.get(name) != points.matrix_shape[1:] or POINT in scale.names:
            return {}
        scales[name] = scales.get(name, Polynomial()) + Polynomial((scale,))
    return scales
