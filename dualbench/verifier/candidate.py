"""Parsing the point to verify, with the number of decimal digits of each entry."""

import re
import unicodedata
from collections.abc import Mapping
from dataclasses import dataclass
from decimal import Decimal, InvalidOperation
from fractions import Fraction
from functools import partial
from typing import Any

import numpy as np
import sympy

from dualbench.errors import DualbenchError, suggest_name
from dualbench.expressions.syntax_tree import Name
from dualbench.language.parser import parse_value
from dualbench.lowering.conversion import to_array
from dualbench.lowering.values import PlanKey, to_dense
from dualbench.model.normalization import get_program
from dualbench.model.problem import Problem
from dualbench.pipeline.result import Result
from dualbench.printing.formulas import format_formula
from dualbench.printing.notation import Notation
from dualbench.rendering.numbers import Scalar
from dualbench.solvers.records import Array

# A decimal with this many significant digits is treated as a printed float, not as an exact number.
_FLOAT_DIGITS = 15
# The square of a larger number would overflow.
_MAX_MAGNITUDE = 1e150
_GROUPS = ("variables", "multipliers", "auxiliary")
_FRACTION = re.compile(r"-?\d{1,4000}/[1-9]\d{0,3999}")
_MAX_NAMES = 12


@dataclass(frozen=True, eq=False)
class InputValue:
    """The value given for one name. `literals` has the text of each entry, if any entry was a string."""

    numbers: Array
    literals: tuple[str, ...] = ()

    @property
    def has_floats(self) -> bool:
        if self.numbers.dtype != object:
            return self.numbers.dtype.kind == "f" and self.numbers.size > 0
        is_long = (len(d.as_tuple().digits) >= _FLOAT_DIGITS for d in map(_parse_decimal, self.literals) if d)
        return any(isinstance(number, float | np.floating) for number in self.numbers.flat) or any(is_long)

    def match_rounded(self, reference: Array) -> Array:
        """Return a mask of the entries that equal `reference` rounded or truncated to their last digit."""
        literals = self.literals or tuple(map(_format_literal, self.numbers.flat))
        decimals = list(map(_parse_decimal, literals))
        exponents = (int(decimal.as_tuple().exponent) for decimal in decimals if decimal is not None)
        precision, reference = -min(exponents, default=0), np.asarray(reference)
        matches = np.zeros(len(decimals), bool)
        for k, (literal, decimal, value) in enumerate(zip(literals, decimals, reference.flat, strict=True)):
            if decimal is None and precision > 0:
                # In an array with 0.333, the entry 0 may be a rounded 0.000.
                decimal = _parse_decimal(f"{literal}.{'0' * precision}")
            matches[k] = decimal is not None and _is_rounding_of(decimal, value)
        return matches.reshape(reference.shape)


def _format_literal(number: object) -> str:
    return str(number).removesuffix(".0")


def _parse_decimal(literal: str) -> Decimal | None:
    """Return None for an integer or a fraction, which are exact."""
    try:
        return Decimal(literal) if re.search("[.eE]", literal) else None
    except InvalidOperation:
        return None


def _is_rounding_of(decimal: Decimal, reference: Scalar) -> bool:
    _, digits, exponent = decimal.as_tuple()
    unit = Fraction(10) ** int(exponent)
    excess = (Fraction(reference) - Fraction(decimal)) * (-1 if decimal < 0 else 1)
    return abs(excess) <= unit / 2 or (len(digits) > 1 and 0 < excess < unit)


def flatten_point(point: Any) -> dict[str, Any]:
    """Convert `point`, a mapping, a `Result` or its JSON, to one mapping from names to values."""
    if isinstance(point, Result):
        point = {"status": point.status, **{group: getattr(point, group) for group in _GROUPS}}
    if not isinstance(point, Mapping):
        cause = f"the point is of type {type(point).__name__}"
        raise DualbenchError(cause, 'Give a mapping from names to values, such as {"x": 1}, or a Result.')
    is_grouped = "variables" in point or isinstance(point.get("multipliers"), Mapping)
    groups = [point.get(group) or {} for group in _GROUPS] if is_grouped else [point]
    if not all(isinstance(group, Mapping) for group in groups):
        remedy = 'Write them by name, as in {"variables": {"x": 1}, "multipliers": {"lambda": 0}}.'
        raise DualbenchError("the point's variables or multipliers have no names", remedy)
    values = {name: value for group in groups for name, value in group.items()}
    if not values:
        reason = f": its status is {point['status']}" if is_grouped and "status" in point else ""
        raise DualbenchError(f"the point has no values{reason}", "Give variables or multipliers, as in x=1.")
    return values


def parse_candidate(values: Mapping[str, Any], problem: Problem, plan_key: PlanKey) -> dict[str, InputValue]:
    symbols, inputs = get_program(problem).symbols, {}
    for key, value in values.items():
        name = key if key in symbols else _find_printed_name(str(key), problem)
        if name in inputs:
            raise DualbenchError(f"{name} is given twice", "Keep one of them.")
        shape = symbols.shapes[name]
        extents, (numbers, literals) = plan_key.evaluate_shape(shape), _parse_entries(name, value)
        floats = to_dense(to_array(name, numbers, len(extents)))
        if floats.shape != extents and (floats.size or np.prod(extents)):
            expected = f"shape {list(extents)}" if shape else "a single number"
            actual = f"has shape {list(floats.shape)}" if floats.ndim else "is a single number"
            remedy = "Give every entry, as in [1, 1/2]." if shape else "Give one number."
            raise DualbenchError(f"{name} needs {expected}, but its value {actual}", remedy)
        if np.abs(floats).max(initial=0) > _MAX_MAGNITUDE:
            raise DualbenchError(f"|{name}| exceeds the limit of {_MAX_MAGNITUDE:g}", "Rescale the problem.")
        array = np.asarray(numbers)
        inputs[name] = InputValue((array if array.size == floats.size else floats).reshape(extents), literals)
    return inputs


def _find_printed_name(symbol: str, problem: Problem) -> str:
    """Return the variable or multiplier that is printed as `symbol`, such as lambda1 for λ₁."""
    symbols, normalize = get_program(problem).symbols, partial(unicodedata.normalize, "NFKC")
    notation = Notation(symbols.shapes)
    for name in reversed(list(symbols.shapes)):
        if name in symbols and normalize(format_formula(Name(name), notation)) == normalize(symbol):
            return name
    if symbol in problem.symbols.shapes:
        remedy = f"Pass it as data: --set {symbol}=VALUE."
        raise DualbenchError(f"'{symbol}' is a given, not part of a point", remedy)
    known = [*(variable.name for variable in problem.variables), *problem.multiplier_shapes]
    remedy = f"The names are {', '.join(known[:_MAX_NAMES])}{', ...' * (len(known) > _MAX_NAMES)}."
    if (array_name := symbol.partition("[")[0]) in known:
        remedy = f"Give the whole array, as in {array_name}=[1, 1/2]."
    cause = f"'{symbol}' is neither a variable nor a multiplier"
    raise DualbenchError(cause, suggest_name(symbol, known) + remedy)


def _parse_entries(name: str, value: Any) -> tuple[Any, tuple[str, ...]]:
    """Return `value` with its strings parsed as numbers and, if it had any, the text of each entry."""
    if isinstance(value, str):
        return _parse_number(name, value), tuple(filter(None, re.split(r"[\[\],]", "".join(value.split()))))
    if isinstance(value, np.ndarray) and value.dtype.kind not in "OU":
        return value, ()
    try:
        array = np.array(value, object)
    except ValueError:
        return value, ()
    if not any(issubclass(kind, str | sympy.Expr) for kind in set(map(type, array.flat))):
        return value, ()
    literals = tuple(e.strip() if isinstance(e, str) else _format_literal(e) for e in array.flat)
    for index, entry in np.ndenumerate(array):
        if isinstance(entry, str):
            array[index] = _parse_number(name, entry)
        elif isinstance(entry, sympy.Expr) and entry.is_number and entry.is_real and not entry.is_Rational:
            array[index] = float(entry)
    return array, literals


def _parse_number(name: str, text: str) -> Any:
    # The fractions of an exact solve may be longer than a problem file allows.
    return Fraction(text) if _FRACTION.fullmatch(text) else parse_value(text, f"the value of {name}")
