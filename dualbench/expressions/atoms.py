"""The table of atoms: everything that the parser, algebra, lowering and printers know of each function."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from enum import IntEnum
from fractions import Fraction
from math import isqrt

from dualbench.errors import DualbenchError
from dualbench.expressions.syntax_tree import Expr, apply_operator, make_number

MAX_EXACT_EXPONENT = 10_000
# Internal identity functions. The argument of GROUP is one factor so that it can be a divisor, and is
# expanded at a positive power. The argument of NO_EXPAND is never expanded.
GROUP, NO_EXPAND = "group", "whole"


class Curvature(IntEnum):
    CONCAVE = -1
    NONE = 0
    CONVEX = 1


@dataclass(frozen=True)
class Atom:
    """A function of the problem language. It acts entry by entry unless `is_reduction`."""

    # None stands for one or more.
    argument_count: int | None = 1
    # With one argument, it maps an array to a scalar.
    is_reduction: bool = False
    # It may be written with a `for` clause.
    takes_ranges: bool = False
    # The equivalent expression in other atoms. An atom that has one needs none of the next five fields.
    definition: Callable[[Expr], Expr] | None = None
    # The attribute of sympy, which supplies the derivative, and the ufunc of NumPy.
    sympy_name: str = ""
    numpy_name: str = ""
    # The value at rational arguments in the domain, or None where it is not known to be rational.
    evaluate_exactly: Callable[..., Fraction | None] = lambda *_: None
    is_in_domain: Callable[..., bool] = lambda *_: True
    # The sign of the value from those of the arguments: ±2 is strict, ±1 is weak, and 0 is unknown.
    infer_sign: Callable[..., int] = lambda *_: 0
    # The error message for a value that is not finite.
    undefined_message: str = ""
    # A piecewise linear atom is rational on rationals, and may take variables: it has a linear epigraph.
    is_piecewise_linear: bool = False
    curvature: Curvature = Curvature.NONE
    # It is printed between double bars, with this subscript.
    norm_subscript: str | None = None
    # The hint for a malformed call.
    usage: str = ""

    @property
    def preserves_zero(self) -> bool:
        """Whether f(0) = 0, so that a sparse argument gives a sparse value."""
        zero = Fraction(0)
        return self.argument_count == 1 and self.is_in_domain(zero) and self.evaluate_exactly(zero) == 0


def _compute_square_root(value: Fraction) -> Fraction | None:
    root = Fraction(isqrt(value.numerator), isqrt(value.denominator))
    return root if root * root == value else None


def _compute_power(base: Fraction, exponent: Fraction) -> Fraction | None:
    is_rational = exponent.denominator == 1 and (base or exponent >= 0)
    return base ** int(exponent) if is_rational and abs(exponent) <= MAX_EXACT_EXPONENT else None


def _make_extremum(select: Callable[..., Fraction], numpy_name: str, curvature: Curvature) -> Atom:
    return Atom(
        argument_count=None,
        is_reduction=True,
        takes_ranges=True,
        sympy_name=select.__name__.title(),
        numpy_name=numpy_name,
        evaluate_exactly=lambda *values: select(values),
        infer_sign=lambda *signs: int(select(signs)),
        is_piecewise_linear=True,
        curvature=curvature,
    )


def _make_polyhedral_norm(reduction: str, subscript: str) -> Atom:
    return Atom(
        is_reduction=True,
        definition=lambda vector: apply_operator(reduction, apply_operator("abs", vector)),
        is_piecewise_linear=True,
        curvature=Curvature.CONVEX,
        norm_subscript=subscript,
    )


ATOMS: dict[str, Atom] = {
    "sqrt": Atom(
        sympy_name="sqrt",
        numpy_name="sqrt",
        evaluate_exactly=_compute_square_root,
        is_in_domain=lambda value: value >= 0,
        infer_sign=lambda sign: max(1, abs(sign)),
        undefined_message="sqrt is taken of a negative number",
    ),
    "exp": Atom(
        sympy_name="exp",
        numpy_name="exp",
        evaluate_exactly=lambda value: Fraction(1) if value == 0 else None,
        infer_sign=lambda _: 2,
        undefined_message="exp overflows",
    ),
    "log": Atom(
        sympy_name="log",
        numpy_name="log",
        evaluate_exactly=lambda value: Fraction(0) if value == 1 else None,
        is_in_domain=lambda value: value > 0,
        undefined_message="log is taken of a number that is not positive",
    ),
    "tanh": Atom(
        sympy_name="tanh",
        numpy_name="tanh",
        evaluate_exactly=lambda value: Fraction(0) if value == 0 else None,
        infer_sign=lambda sign: sign,
    ),
    "sum": Atom(is_reduction=True, takes_ranges=True, usage="Write sum(v) or sum(x[i] for i in 1..n)."),
    "norm": Atom(
        is_reduction=True,
        definition=lambda vector: apply_operator(
            "sqrt", apply_operator("^", apply_operator("norm", vector), make_number(2))
        ),
        norm_subscript="",
        usage="Write norm(v)^2, norm1(v) or norminf(v).",
    ),
    "norm1": _make_polyhedral_norm("sum", "1"),
    "norminf": _make_polyhedral_norm("max", "∞"),
    "abs": Atom(
        sympy_name="Abs",
        numpy_name="abs",
        evaluate_exactly=abs,
        infer_sign=lambda sign: max(1, abs(sign)),
        is_piecewise_linear=True,
        curvature=Curvature.CONVEX,
    ),
    "inv": Atom(),
    "dot": Atom(argument_count=2, usage="Write dot(a, b)."),
    "max": _make_extremum(max, "maximum", Curvature.CONVEX),
    "min": _make_extremum(min, "minimum", Curvature.CONCAVE),
}

_IDENTITY = Atom(evaluate_exactly=lambda value: value, infer_sign=lambda sign: sign)
# Functions of the normal form that have no name in the language.
_INTERNAL_ATOMS = {
    "^": Atom(
        argument_count=2,
        sympy_name="Pow",
        numpy_name="power",
        evaluate_exactly=_compute_power,
        infer_sign=lambda base, _: max(base, 0),
        undefined_message="a power is undefined or too large",
    ),
    GROUP: _IDENTITY,
    NO_EXPAND: _IDENTITY,
}
_OPERATOR = Atom()


def get_atom(function: str) -> Atom:
    """Return the table entry of `function`. An arithmetic operator has an entry with every default."""
    return ATOMS.get(function) or _INTERNAL_ATOMS.get(function, _OPERATOR)


def may_be_irrational(function: str) -> bool:
    """Return True if `function` can have an irrational value at rational arguments."""
    atom = get_atom(function)
    return bool(atom.numpy_name) and not atom.is_piecewise_linear


def evaluate_atom_exactly(function: str, arguments: Sequence[Fraction]) -> Fraction | None:
    """Return `function` of `arguments` if that is known to be rational. Raise outside its domain."""
    atom = get_atom(function)
    if not atom.is_in_domain(*arguments):
        cause = f"{function}({arguments[0]}) is not a real number"
        raise DualbenchError(cause, f"Use an argument in the domain of {function}.")
    return atom.evaluate_exactly(*arguments)
