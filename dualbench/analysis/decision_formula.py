"""D(x) as a sympy formula in x1, x2, … and as text, without the terms that are rounding error."""

from collections import Counter
from collections.abc import Iterator, Mapping
from fractions import Fraction
from math import inf

import numpy as np
import sympy

from dualbench.analysis.features import MAX_FEATURES, Monomial, PolynomialKernel, build_monomial
from dualbench.analysis.svm_model import ModelKind, SvmModel
from dualbench.errors import DualbenchError
from dualbench.expressions.indices import IndexExpression
from dualbench.interop.sympy_bridge.to_sympy import to_sympy
from dualbench.lowering.values import to_dense
from dualbench.printing.symbols import SUBSCRIPTS, SUPERSCRIPTS, to_script
from dualbench.rendering.numbers import Scalar, format_list, format_number, format_sum
from dualbench.solvers.records import Array

# A term is rounding error if on the data it stays below this fraction of D(x).
_ZERO_TOLERANCE = 1e-9
# A float within this tolerance of a fraction with such a small denominator is taken to be that fraction.
_MAX_DENOMINATOR, _FRACTION_TOLERANCE = 1000, 1e-11
_MAX_NUMBER_COUNT = 50_000
# A kernel formula is expanded only if that gives at most about this many terms.
_MAX_EXPANDED_TERMS = 2_000
_MAX_DISPLAYED_TERMS = 15

type Coefficients = Mapping[Monomial, Scalar]


def build_decision_formula(model: SvmModel) -> sympy.Expr:
    if (terms := _expand_polynomial(model, MAX_FEATURES)) is not None:
        return _sum_monomials(terms)
    assert model.kernel
    width, support = model.points.shape[1], np.flatnonzero(model.weights)
    if (count := len(support) * width) > _MAX_NUMBER_COUNT:
        cause = f"the formula would contain {count:,} numbers, above the limit of {_MAX_NUMBER_COUNT:,}"
        raise DualbenchError(cause, "Evaluate it with decision_values(points).")
    x, shape = [build_monomial((k,)) for k in range(width)], (IndexExpression.from_value(width),)
    K = to_sympy(model.kernel.build_formula(), {"u": shape, "v": shape}).doit()
    entries = K.atoms(sympy.Indexed)

    def evaluate_kernel(v: list[sympy.Expr]) -> sympy.Expr:
        return K.xreplace({e: (x if e.base.name == "u" else v)[int(e.indices[0]) - 1] for e in entries})

    summands = [sympy.S(_round_to_fraction(model.self_product)) * evaluate_kernel(x)]
    for weight, point in zip(model.weights[support], to_dense(model.points[support]), strict=True):
        v = [sympy.S(_round_to_fraction(value, 0)) for value in point]
        summands.append(sympy.S(_round_to_fraction(weight)) * evaluate_kernel(v))
    formula = sympy.Add(*summands, _sum_monomials(_round_coefficients(model, {(): model.offset})))
    generic = evaluate_kernel([sympy.Dummy() for _ in x])
    degree = sum(int(power.exp) for power in generic.atoms(sympy.Pow) if power.exp.is_Integer)
    if not generic.is_polynomial(*x) or len(support) * (width + 1) ** degree > _MAX_EXPANDED_TERMS:
        return formula
    expanded: dict[Monomial, Scalar] = {}
    for powers, value in sympy.Poly(formula, *x).terms():
        monomial = tuple(k for k, power in enumerate(powers) for _ in range(power))
        is_rational = model.solution.exact and value.is_Rational
        expanded[monomial] = Fraction(value.p, value.q) if is_rational else float(value)
    return _sum_monomials(_round_coefficients(model, expanded))


def _sum_monomials(terms: Coefficients) -> sympy.Expr:
    return sympy.Add(*(sympy.S(value) * build_monomial(monomial) for monomial, value in terms.items()))


def _expand_polynomial(model: SvmModel, max_features: int) -> Coefficients | None:
    """Return the nonzero coefficients of D(x), or None unless it is a polynomial within `max_features`."""
    kernel, width = model.kernel, model.points.shape[1]
    terms: dict[Monomial, Scalar]
    if not kernel or kernel.name in ("linear", "precomputed"):
        w = model.points.T @ model.weights if kernel and kernel.name == "linear" else model.weights
        terms = {(k, k): model.self_product for k in range(width) if model.self_product}
        terms |= {(k,): value for k, value in enumerate(w.tolist())}
    else:
        polynomial = PolynomialKernel.from_kernel(kernel)
        if not polynomial or model.self_product or polynomial.count_features(width) > max_features:
            return None
        support, to_number = np.flatnonzero(model.weights), model.solution.data.plan_key.to_number
        points, weights = to_dense(model.points[support]), model.weights[support]
        terms = {
            monomial: to_number(weight) * np.sum(weights * points[:, monomial].prod(axis=1))
            for monomial, weight in polynomial.iter_weighted_monomials(width)
        }
    return _round_coefficients(model, {**terms, (): terms.get((), 0) + model.offset})


def _round_coefficients(model: SvmModel, terms: Coefficients) -> Coefficients:
    if model.solution.exact:
        return {monomial: value for monomial, value in terms.items() if value}
    maxima = to_dense(abs(model.points).max(axis=0)).ravel()
    rounded, threshold = {}, _ZERO_TOLERANCE * model.scale
    for monomial, value in terms.items():
        if (magnitude := abs(value) * maxima[list(monomial)].prod()) > threshold:
            # Far from the origin large terms cancel, so the change in each must stay below `threshold`.
            rounded[monomial] = _round_to_fraction(value, min(_FRACTION_TOLERANCE, threshold / magnitude))
    is_rational = all(isinstance(value, Fraction) for value in rounded.values())
    return rounded if is_rational else {monomial: float(value) for monomial, value in rounded.items()}


def _round_to_fraction(value: Scalar, tolerance: float = _FRACTION_TOLERANCE) -> Scalar:
    if isinstance(value, Fraction):
        return value
    fraction = Fraction(value).limit_denominator(_MAX_DENOMINATOR)
    return fraction if abs(float(fraction) - value) <= tolerance * min(abs(value), 1) else float(value)


def describe_model(model: SvmModel) -> Iterator[tuple[str, str]]:
    """Yield the table rows for the formula of D(x), the margin and the classes of the points."""
    yield "formula", f"D(x) = {_format_formula(model)}"
    if model.kind == ModelKind.CLASSIFIER:
        yield "margin", _format_margin(model.margin)
    if model.classes is not None:
        yield "support vectors", _format_points(model.support)
        for name in model.kind.value:
            if (members := model.classes == name).any():
                yield name, _format_points(members)


def _format_formula(model: SvmModel) -> str:
    terms = _expand_polynomial(model, 4 * _MAX_DISPLAYED_TERMS)
    if terms is not None and len(terms) <= _MAX_DISPLAYED_TERMS:
        ordered = sorted(terms.items(), key=lambda term: (-len(term[0]), term[0]))
        return format_sum((value, _format_term(value, monomial)) for monomial, value in ordered)
    summands = [
        (1, "Σᵢ cᵢ K(xᵢ, x)" if model.kernel else f"⟨{model.decision.weights or 'normal'}, x⟩"),
        (model.self_product, f"{format_number(abs(model.self_product))} K(x, x)"),
        (model.offset or bool(model.decision.offset), format_number(abs(model.offset))),
    ]
    suffix = f", summed over {np.count_nonzero(model.weights):,} points" if model.kernel else ""
    return format_sum(summands) + suffix


def _format_term(coefficient: Scalar, monomial: Monomial) -> str:
    """Format |`coefficient`| times `monomial`, as in (1/2)x₁²x₃."""
    product = "".join(
        f"x{to_script(str(k + 1), SUBSCRIPTS)}{to_script(str(power), SUPERSCRIPTS) if power > 1 else ''}"
        for k, power in Counter(monomial).items()
    )
    number = "" if product and abs(coefficient) == 1 else format_number(abs(coefficient))
    return f"({number}){product}" if product and "/" in number else number + " " * ("e" in number) + product


def _format_margin(margin: float | sympy.Expr) -> str:
    if float(margin) == inf:
        return "∞, since the weights are 0"
    if isinstance(margin, float):
        return format_number(margin)
    exact = str(margin).replace("*sqrt", "sqrt").replace("sqrt(", "√").replace(")", "")
    return exact if margin.is_Rational else f"{exact} ≈ {format_number(float(margin))}"


def _format_points(mask: Array) -> str:
    indices = np.flatnonzero(mask) + 1
    count = len(indices)
    return f"point{'s' * (count > 1)} {format_list(map(str, indices), count)}" if count else "none"
