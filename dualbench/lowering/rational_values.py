"""Floating-point data as rationals, to recompute coefficients that cancel, as those of (t − t0)² do."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from fractions import Fraction
from typing import Any

import numpy as np
from flint import arb, ctx, fmpq

from dualbench.algebra.polynomial import Inverse
from dualbench.errors import DualbenchError
from dualbench.expressions.atoms import get_atom
from dualbench.lowering.assembly import MAX_CANCELLATION_RATIO, find_rounded_sums
from dualbench.lowering.matrices import compile_plan
from dualbench.lowering.values import Values, to_dense
from dualbench.model.program import Program
from dualbench.solvers.exact.warm_start import to_float_qp
from dualbench.solvers.operators import find_max
from dualbench.solvers.precision import DATA_EPSILON, find_inexact, to_rationals
from dualbench.solvers.records import QP, Array, Matrix

_MAX_CONVERTED_ENTRY_COUNT = 5 * 10**6
_MAX_RECOMPUTED_ENTRY_COUNT = 2 * 10**6
_BIT_COUNT = 128
_PERTURBATION_COUNT = 2
# The sampled changes may be smaller than the worst case by this factor.
_SAFETY_FACTOR = 4.0

# The binary value of each float. `to_rationals` instead recognizes short decimals.
to_binary_fractions = np.frompyfunc(Fraction, 1, 1)


class RationalValues(Values):
    """`source` as Fractions, converted on first access. Irrational values are rounded to `bit_count` bits."""

    def __init__(self, source: Values, bit_count: int = _BIT_COUNT) -> None:
        super().__init__({}, source.plan_key._replace(sparse_names=frozenset(), is_exact=True))
        self._source, self._bit_count = source, bit_count

    def merge_arrays(self, arrays: Mapping[str, Any]) -> Values:
        values = RationalValues(self._source, self._bit_count)
        values.update({**self, **arrays})
        return values

    def __missing__(self, symbol: str) -> Matrix:
        if isinstance(symbol, Inverse):
            return super().__missing__(symbol)
        array = self._source.originals.get(symbol, self._source[symbol])
        if np.prod(array.shape) > _MAX_CONVERTED_ENTRY_COUNT:
            raise DualbenchError(f"{symbol} is too large for rational arithmetic")
        if array.dtype == object:
            self[symbol] = np.asarray(np.frompyfunc(_to_rational, 1, 1)(array), object)
        else:
            self[symbol] = to_rationals(to_dense(array).astype(float))
        return self[symbol]

    def approximate_function(self, function: str, numbers: Sequence[Fraction]) -> Fraction:
        return approximate_atom(function, numbers, self._bit_count)


def approximate_atom(function: str, numbers: Sequence[Fraction], bit_count: int = _BIT_COUNT) -> Fraction:
    with ctx.workprec(bit_count):
        first, *others = (arb(fmpq(number.numerator, number.denominator)) for number in numbers)
        # Arb names its functions as sympy does.
        value = first ** others[0] if function == "^" else getattr(first, get_atom(function).sympy_name)()
        mantissa, exponent = value.mid().man_exp()
    # Such a value is negligible beside 1, and its denominator would make the arithmetic slow.
    is_negligible = exponent < -20 * bit_count
    return Fraction(0) if is_negligible else int(mantissa) * Fraction(2) ** int(exponent)


def _to_rational(value: Any) -> Any:
    """Return `value` as a Fraction, unless it is infinite."""
    if isinstance(value, float | np.floating):
        return to_rationals(np.array(value, float)).item()
    return Fraction(int(value) if isinstance(value, np.integer | np.bool_) else value)


def iter_inexact_names(values: Values) -> Iterator[str]:
    """Yield the names of the arrays that have an inexact float and no entry in `values.originals`."""
    for name, array in values.items():
        entries = array if isinstance(array, np.ndarray) else array.data
        if name not in values.originals and find_inexact(entries).any():
            yield name


def has_cancelled_constants(qp: QP) -> bool:
    """Return True if an entry of q or u sums rounded terms far above both it and min(mean entry, 1)."""
    assert qp.q_scale is not None and qp.bound_scale is not None
    values, scales = np.abs(np.concatenate((qp.q, qp.u))), np.concatenate((qp.q_scale, qp.bound_scale))
    scales = scales[scales > MAX_CANCELLATION_RATIO * values]
    if not len(scales):
        return False
    reference = min(values[np.isfinite(values)].mean(), 1.0)
    return find_max(scales[find_rounded_sums(scales)]) > MAX_CANCELLATION_RATIO * reference


def recompute_qp(program: Program, values: Values, qp: QP) -> QP:
    """Return `qp` with each coefficient rounded once from its exact value, or `qp` if that is too costly.

    A coefficient's uncertainty is its change under a perturbation of the last digits of the data. A matrix
    entry below its uncertainty is set to 0.
    """
    if qp.P.nnz + qp.A.nnz > _MAX_RECOMPUTED_ENTRY_COUNT:
        return qp
    rationals, rng = RationalValues(values), np.random.default_rng(0)
    try:
        plan = compile_plan(program, rationals.plan_key, False)
        exact = to_float_qp(plan.assemble_rational_qp(rationals))
        samples = (_perturb_values(values, rng) for _ in range(_PERTURBATION_COUNT))
        perturbed = [to_float_qp(plan.assemble_rational_qp(sample)) for sample in samples]
    except DualbenchError, OverflowError:
        return qp
    P, A = exact.P, exact.A
    for other in perturbed:
        P = (P - P.multiply(_SAFETY_FACTOR * abs(other.P - exact.P) > abs(exact.P))).tocsc()
        A = (A - A.multiply(_SAFETY_FACTOR * abs(other.A - exact.A) > abs(exact.A))).tocsc()
    q_scale = _compute_scales(exact.q, [other.q for other in perturbed])
    bound_scale = _compute_scales(exact.u, [other.u for other in perturbed])
    return replace(qp, P=P, q=exact.q, A=A, l=exact.l, u=exact.u, q_scale=q_scale, bound_scale=bound_scale)


def _compute_scales(exact: Array, perturbed: list[Array]) -> Array:
    """Return magnitudes whose last digits cover the changes. Their full mantissas mark them as inexact."""
    is_finite = np.isfinite(exact)
    exact = np.where(is_finite, exact, 0.0)
    changes = np.abs(np.where(is_finite, np.array(perturbed) - exact, 0.0)).max(axis=0)
    return np.abs(exact) + np.nextafter(changes * _SAFETY_FACTOR / DATA_EPSILON, 0.0)


def _perturb_values(values: Values, rng: np.random.Generator) -> Values:
    """Return `values` as Fractions, with each inexact float changed in its last digits."""
    perturbed = RationalValues(values)
    for name in iter_inexact_names(values):
        exact = perturbed[name]
        changes = DATA_EPSILON * rng.uniform(-1, 1, exact.shape) * find_inexact(exact.astype(float))
        perturbed[name] = np.asarray(exact * (1 + to_binary_fractions(changes)), object)
    return perturbed
