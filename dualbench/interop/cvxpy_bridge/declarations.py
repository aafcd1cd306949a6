"""The variables, parameters and constants of a CVXPY model, as declarations with names and data."""

from collections.abc import Sequence
from dataclasses import replace
from fractions import Fraction
from operator import attrgetter
from typing import Any

import cvxpy as cp
import numpy as np
from scipy import sparse

from dualbench.errors import DualbenchError
from dualbench.expressions.declarations import DEFINITE, SEMIDEFINITE, SYMMETRIC, Given, GivenBound
from dualbench.expressions.naming import CHAIN_SUFFIXES, NameGenerator
from dualbench.expressions.syntax_tree import Expr, apply_operator, make_number, negate_expr
from dualbench.formats.literals import make_identifier, make_unique_identifiers, to_literal, to_shape
from dualbench.interop.cvxpy_bridge.arrays import Formula, fill_array, from_name
from dualbench.interop.cvxpy_bridge.nodes import get_user_name
from dualbench.lowering.properties import is_positive
from dualbench.solvers.records import to_dense

# Names for constants, by role.
COST_NAMES, WEIGHT_NAMES, HESSIAN_NAMES, MAP_NAMES = "cdfg", "wvh", "QRP", "MST"
_NAMES_BY_RANK = (("gamma", "alpha", "beta", "delta", "tau"), "bdhgfa", "ABCDFGH")
_MAX_LITERAL_LENGTH = 8
_MAX_DENOMINATOR = 1000
_MAX_CONDITION_NUMBER = 1e8
_MAX_INVERSE_SIZE = 1000
_UNSUPPORTED_ATTRIBUTES = {
    "integer": "an integer variable",
    "boolean": "a boolean variable",
    **dict.fromkeys(("PSD", "NSD"), "a semidefinite variable, which is a cone constraint"),
}


class Declarations:
    """`names` has the name of each variable, parameter and labelled constraint, by its CVXPY id."""

    def __init__(self, model: cp.Problem) -> None:
        self.namer = NameGenerator(())
        self.names: dict[int, str] = {}
        self.givens: dict[str, Given] = {}
        self.data: dict[str, Any] = {}
        self._names_by_signature: dict[Any, list[str]] = {}
        self.variables = variables = sorted(model.variables(), key=attrgetter("id"))
        parameters = sorted(model.parameters(), key=attrgetter("id"))
        self._assign_names({leaf.id: get_user_name(leaf) for leaf in variables}, "x", CHAIN_SUFFIXES)
        self._assign_names({leaf.id: get_user_name(leaf) for leaf in parameters}, "p", ("",))
        self._assign_names({c.id: getattr(c, "label", None) for c in model.constraints}, "c", ("",))
        for leaves, stems in ((variables, "xyzuvw"), (parameters, ("theta", "p", "q"))):
            unnamed = [leaf.id for leaf in leaves if leaf.id not in self.names]
            names = self.namer.generate_series(stems, len(unnamed), CHAIN_SUFFIXES)
            self.names.update(zip(unnamed, names, strict=True))
        for variable in variables:
            _require_continuous(variable)
        for parameter in parameters:
            self._declare_parameter(parameter)

    def _assign_names(self, user_names: dict[int, str | None], prefix: str, suffixes: Sequence[str]) -> None:
        requested = {node_id: str(name) for node_id, name in user_names.items() if name}
        unique_names = make_unique_identifiers(list(requested.values()), prefix, self.namer, suffixes)
        self.names.update(zip(requested, unique_names, strict=True))

    def _declare_parameter(self, leaf: Any) -> None:
        name, flags = self.names[leaf.id], leaf.attributes
        if leaf.is_complex():
            raise DualbenchError(f"the parameter '{leaf.name()}' is complex", "Split it into two real ones.")
        lower, upper = map(_to_given_bound, leaf.bounds or (None, None))
        lower = GivenBound(Fraction(0), flags["pos"]) if flags["nonneg"] or flags["pos"] else lower
        upper = GivenBound(Fraction(0), flags["neg"]) if flags["nonpos"] or flags["neg"] else upper
        structure = SEMIDEFINITE if flags["PSD"] else SYMMETRIC if flags["symmetric"] or flags["NSD"] else ""
        self.givens[name] = Given(name, to_shape(leaf.shape), lower, upper, structure=structure)
        if (value := leaf.value if flags["sparsity"] is False else leaf.value_sparse) is not None:
            self.data[name] = _copy_as_float(value)

    def declare_constant(
        self, value: Any, stems: Sequence[str] = (), is_signed: bool = False, name: str = ""
    ) -> Formula:
        """Return `value` as a short literal, or else as a given, which equal or transposed arrays share.

        If `is_signed`, it multiplies a nonaffine term, so its sign is declared. `name` is always used.
        """
        value = _copy_as_float(value)
        shape, minimum, maximum = value.shape, value.min(), value.max()
        if not (np.isfinite(minimum) and np.isfinite(maximum)):
            cause = f"a constant holds {maximum if np.isfinite(minimum) else minimum}"
            raise DualbenchError(cause, "Only a bound may be infinite, and nothing may be NaN.")
        if minimum == maximum and not name and ((literal := _make_short_literal(minimum)) or shape):
            return fill_array(literal or self.declare_constant(minimum, is_signed=is_signed).first, shape)
        if not shape and minimum < 0 and not name:
            return fill_array(negate_expr(self.declare_constant(-minimum, is_signed=is_signed).first))
        array, given = self._find_or_declare_given(value, stems, name)
        if is_signed and (minimum >= 0 or maximum <= 0):
            bound = GivenBound(Fraction(0), bool(minimum > 0 or maximum < 0))
            lower, upper = (bound, given.upper) if minimum >= 0 else (given.lower, bound)
            self.givens[given.name] = replace(given, lower=lower, upper=upper)
        return array

    def declare_hessian(self, value: Any, name: str = "") -> tuple[int, Formula]:
        """Return (s, Q), where sQ is the symmetric part of `value` and Q's definiteness is declared."""
        value = _copy_as_float(value)
        value = (value + value.T) / 2
        sign = -1 if value.diagonal().sum() < 0 and not name else 1
        if not np.isfinite(value.sum()):
            return 1, self.declare_constant(value)
        array, given = self._find_or_declare_given(Q := sign * value, HESSIAN_NAMES, name)
        if not given.structure:
            structure = DEFINITE if _is_safe_to_invert(Q) else SEMIDEFINITE if is_positive(Q) else SYMMETRIC
            self.givens[given.name] = replace(given, structure=structure)
        return sign, array

    def _find_or_declare_given(self, value: Any, stems: Sequence[str], name: str) -> tuple[Formula, Given]:
        shape = value.shape
        signature = name, sparse.issparse(value), *sorted(shape), value.min(), value.max()
        for other in (candidates := self._names_by_signature.setdefault(signature, [])):
            if _is_equal(self.data[other], value):
                return from_name(other, shape), self.givens[other]
            if value.ndim == 2 and _is_equal(self.data[other], value.T):
                return from_name(other, shape[::-1]).rearrange_axes(shape, (1, 0)), self.givens[other]
        stems = [make_identifier(name, "c")] if name else stems or _NAMES_BY_RANK[min(value.ndim, 2)]
        candidates.append(name := self.namer.generate_name(*stems))
        self.givens[name], self.data[name] = Given(name, to_shape(shape)), value
        return from_name(name, shape), self.givens[name]


def _require_continuous(variable: cp.Variable) -> None:
    kinds = [kind for key, kind in _UNSUPPORTED_ATTRIBUTES.items() if variable.attributes[key] is not False]
    if kinds or variable.is_complex():
        cause = f"'{variable.name()}' is {kinds[0] if kinds else 'a complex variable'}; a QP has none"
        raise DualbenchError(cause, "Remove the attribute to solve the real, continuous relaxation.")


def _copy_as_float(value: Any) -> Any:
    if np.iscomplexobj(value):
        raise DualbenchError("a constant is complex", "State the problem in real numbers.")
    if sparse.issparse(value):
        return sparse.csr_array(value, dtype=float, copy=True) if value.ndim == 2 else value.toarray() + 0.0
    return np.array(value, dtype=float)


def _is_equal(first: Any, second: Any) -> bool:
    return first.shape == second.shape and not (first != second).sum()


def _to_given_bound(bound: Any) -> GivenBound | None:
    """Convert a parameter's `bound` if it is a finite scalar; otherwise return None."""
    if bound is None or isinstance(bound, cp.Expression) or np.ndim(bound) or not np.isfinite(bound):
        return None
    return GivenBound(Fraction(repr(float(bound))), False)


def _make_short_literal(value: float) -> Expr | None:
    """Return `value` as a short decimal or fraction, such as 0.25 or 1/3, or None if it is neither."""
    if len(repr(abs(float(value)))) <= _MAX_LITERAL_LENGTH:
        return to_literal(value)
    ratio = Fraction(float(value)).limit_denominator(_MAX_DENOMINATOR)
    if float(ratio) != value or abs(value) > _MAX_DENOMINATOR:
        return None
    magnitude = apply_operator("/", make_number(abs(ratio.numerator)), make_number(ratio.denominator))
    return negate_expr(magnitude) if value < 0 else magnitude


def _is_safe_to_invert(matrix: Any) -> bool:
    """Return whether Q⁻¹ is small and accurate enough for the textbook dual, which contains it."""
    if matrix.shape[0] > _MAX_INVERSE_SIZE:
        return False
    spectrum = np.linalg.eigvalsh(to_dense(matrix))
    return bool(spectrum[0] * _MAX_CONDITION_NUMBER > spectrum[-1] > 0)
