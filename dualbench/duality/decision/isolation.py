"""D(xᵢ), separated from the slacks and thresholds of the constraints that contain it.

A margin is yᵢ·D(xᵢ) against a threshold, a residual is a multiple of D(xᵢ) − yᵢ, and without a target
D(xᵢ) ≥ 0 is the constraint with its slack at 0.
"""

from collections.abc import Iterable, Sequence
from fractions import Fraction

from dualbench.algebra.canonical import normalize
from dualbench.algebra.polynomial import Factor, Polynomial, Term
from dualbench.duality.decision.constraints import (
    POINT_SUBSCRIPTS,
    PointConstraint,
    PointModel,
    find_point_factors,
)

_CONFLICT_MESSAGE = "the problem's constraints fit different functions of the points"


def _divide_terms(terms: Iterable[Term], divisor: Term) -> Polynomial:
    """Divide by a monomial. A factor that a term lacks gets a negative power."""
    quotient = Polynomial.from_terms(term.divide_by(*divisor.factors) for term in terms)
    return quotient * (1 / divisor.coefficient)


def _count_factors(term: Term) -> int:
    return len(term.factors)


def find_multiple(g: Polynomial, function: Polynomial, points: PointModel) -> Polynomial:
    """Return the data c for which `g` contains c · `function`, judged by one term with the features."""
    leading = max(filter(points.is_model_term, function), key=_count_factors)
    similar = (term for term in g if (term.sum_depth, term.guards) == (leading.sum_depth, leading.guards))
    matches = (Term(t.coefficient, t.factors) for t in similar if set(leading.factors) <= set(t.factors))
    quotient = _divide_terms(matches, leading)
    return quotient.filter_terms(lambda t: not points.has_features(t) and t.names.isdisjoint(leading.indices))


def find_labelled_term(g: Polynomial, points: PointModel) -> Term | None:
    """Return the first term of `g` that multiplies the label, the features and a variable."""
    return next((term for term in g if points.is_model_term(term) and points.label in term.factors), None)


def isolate_from_margins(constraints: Sequence[PointConstraint], points: PointModel) -> Polynomial:
    """D is all that the label multiplies, with the sign for which a margin is bounded below."""
    labelled = ((constraint, find_labelled_term(constraint.g, points)) for constraint in constraints)
    margins = [(c, term, _find_threshold(c, points)) for c, term in labelled if term]
    # In g = threshold − y·D ≤ 0 the threshold is positive. An equality may have either orientation.
    reference, leading, threshold = next((margin for margin in margins if margin[2] > 0), margins[0])
    sign = (threshold > 0) - (threshold < 0) if reference.is_equality else 1
    if not sign:
        raise points.make_error("the problem's margin has no threshold to fix its sign", reference.location)
    # A number that multiplies both the threshold and the features scales the constraint, and not D.
    scale = abs(threshold) if abs(leading.coefficient) == abs(threshold) else Fraction(1)
    divisor = Term(-sign * scale, _find_point_data(leading, points))
    function = _divide_terms(_select_margin_terms(reference, points), divisor)
    for constraint, _, _ in margins:
        margin = _select_margin_terms(constraint, points)
        if normalize(margin - find_multiple(margin, function, points) * function, points.symbols):
            raise points.make_error(_CONFLICT_MESSAGE, constraint.location)
    return function


def _find_point_data(term: Term, points: PointModel) -> tuple[Factor, ...]:
    factors = (factor for factor in term.factors if factor.subscripts == POINT_SUBSCRIPTS)
    return tuple(factor for factor in factors if factor.symbol not in points.symbols)


def _select_margin_terms(constraint: PointConstraint, points: PointModel) -> Polynomial:
    """Data on the side without the features are a threshold, even one that depends on the label."""
    terms = [term for term in constraint.g if points.has_variable(term) and not points.is_slack(term)]
    terms += points.get_feature_side(constraint).select_degree(0, points.symbols)
    return Polynomial.from_terms(term for term in terms if points.label in term.factors)


def _find_threshold(constraint: PointConstraint, points: PointModel) -> Fraction:
    """Return the coefficient of the simplest term that has neither a slack nor the label."""
    terms = [term for term in constraint.g if not (points.is_slack(term) or points.label in term.factors)]
    return min(terms, key=_count_factors, default=Term(Fraction(0))).coefficient


def isolate_from_residuals(constraints: Sequence[PointConstraint], points: PointModel) -> Polynomial:
    """D has the terms that all `constraints` compare with the target alike. The others are a tube's width."""
    residuals, feature_sides = [], []
    for constraint in constraints:
        targets = [t for t in constraint.g if points.label in t.factors and not points.has_variable(t)]
        if not targets:
            cause = f"the problem does not compare a function of the points with {points.target}[i] itself"
            raise points.make_error(cause, constraint.location)
        residuals.append(_divide_by_target_factor(constraint.g, targets, points))
        feature_sides.append(_divide_by_target_factor(points.get_feature_side(constraint), targets, points))
    is_two_sided = len(constraints) > 1 or constraints[0].is_equality
    terms = []
    for monomial in dict.fromkeys(monomial for residual in residuals for monomial in residual):
        values = [residual.get(monomial, Fraction(0)) for residual in residuals]
        written = [side.get(monomial, Fraction(0)) for side in feature_sides]
        is_constant = not (points.has_variable(monomial) or points.has_features(monomial))
        if len(set(values)) == 1 and (is_two_sided or not is_constant):
            coefficient = values[0]
        elif len(set(written)) == 1 and written[0]:
            coefficient = written[0]
        elif is_constant and is_two_sided and min(values) * max(values) > 0:
            coefficient = (min(values) + max(values)) / 2
        elif not is_constant and any(written) and min(values) != -max(values):
            raise points.make_error(_CONFLICT_MESSAGE, constraints[-1].location)
        else:
            continue
        terms.append(monomial._replace(coefficient=coefficient))
    return Polynomial.from_terms(terms)


def _divide_by_target_factor(g: Polynomial, targets: list[Term], points: PointModel) -> dict[Term, Fraction]:
    """Return the coefficients by monomial of E, where `g` is c · (E − y) plus slacks and `targets` is −cy."""
    leading = max(targets, key=_count_factors).divide_by(points.label)
    # Division by a sum such as tau − 1 is exact on the multiples of its leading term.
    required = set(leading.factors if len(targets) > 1 else ())
    terms = (t for t in g if required <= set(t.factors) and not (points.is_slack(t) or t in targets))
    return {t._replace(coefficient=Fraction(1)): -t.coefficient for t in _divide_terms(terms, leading)}


def isolate_from_boundary(
    constraints: Sequence[PointConstraint], all_constraints: Sequence[PointConstraint], points: PointModel
) -> Polynomial:
    """D is positive where the one inequality on each point holds without its slack."""
    g, _, is_equality, location = constraints[-1]
    if len(constraints) > 1 or is_equality:
        requirement = "exactly one inequality on each point to define its inliers"
        raise points.make_error(f"without a target the problem needs {requirement}", location)
    variables = [variable.name for variable in points.program.variables]
    slacks = {factor.symbol for term in g for factor in find_point_factors(term, variables)}
    for other in (other for other in all_constraints if other not in constraints):
        names = other.g.symbol_names.keys() & variables
        if names & slacks and len(names) > 1:
            cause = "the problem's boundary depends on a variable of each point that is not a slack"
            raise points.make_error(cause, other.location)
    scale = _find_point_data(next(filter(points.is_model_term, g)), points)
    givens = (points.symbols.givens.get(factor.symbol) for factor in scale)
    if not all(given and given.lower and given.lower.value >= 0 for given in givens):
        cause = "the problem scales each point's constraint by data that are not declared positive"
        raise points.make_error(cause, location)
    return _divide_terms((term for term in g if not points.is_slack(term)), Term(Fraction(-1), scale))
