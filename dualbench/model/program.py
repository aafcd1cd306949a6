"""`Program`: a problem in normal form, the input of derivation, checking and lowering."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import NamedTuple

from dualbench.algebra.calculus import differentiate
from dualbench.algebra.canonical import normalize
from dualbench.algebra.expansion import IndexBoundsCheck
from dualbench.algebra.polynomial import Polynomial, Term, collect_array_names
from dualbench.algebra.symbol_table import SymbolTable
from dualbench.errors import SourceLocation
from dualbench.expressions.cones import Cone
from dualbench.expressions.declarations import Constraint, Variable
from dualbench.expressions.indices import (
    POSITION_PREFIX,
    IndexExpression,
    Range,
    Shape,
    Subscripts,
    get_subscripts,
    make_axis_ranges,
)
from dualbench.expressions.origins import STATED, Origin
from dualbench.expressions.syntax_tree import ZERO, Expr


def make_position_ranges(shape: Shape) -> tuple[Range, ...]:
    """Return the 1-based ranges of the free indices ?0, ?1, … in which arrays of `shape` are written."""
    return make_axis_ranges(shape, POSITION_PREFIX)


def make_position_names(shape: Shape) -> tuple[str, ...]:
    return tuple(r.index for r in make_position_ranges(shape))


def make_position_subscripts(shape: Shape) -> Subscripts:
    return get_subscripts(make_position_ranges(shape))


def make_indexed(name: str, shape: Shape) -> Polynomial:
    """Return the general entry name[?0, ?1, …] of an array."""
    return Polynomial.from_entry(name, make_position_subscripts(shape))


def substitute_array(
    polynomial: Polynomial, array_name: str, shape: Shape, replacement: Polynomial
) -> Polynomial:
    """Replace every entry of `array_name` in `polynomial` with the corresponding entry of `replacement`.

    `replacement` has one free index for each axis of `shape`. The result is not normalized.
    """
    return polynomial.substitute_symbol(array_name, make_position_names(shape), replacement)


def get_entry(polynomial: Polynomial, subscripts: Sequence[IndexExpression]) -> Polynomial:
    """Return the entry at `subscripts` of `polynomial`, an array in the free indices ?0, ?1, …"""
    return polynomial.substitute(dict(zip(make_position_names(tuple(subscripts)), subscripts, strict=True)))


def normalize_array(polynomial: Polynomial, shape: Shape, symbols: SymbolTable) -> Polynomial:
    return normalize(polynomial, symbols.assume_positions(shape))


def compute_gradient(polynomial: Polynomial, name: str, symbols: SymbolTable) -> Polynomial:
    """Return ∂polynomial/∂name as an array. `polynomial` must be a scalar."""
    shape = symbols.shapes[name]
    return differentiate(polynomial, name, make_position_subscripts(shape), symbols.assume_positions(shape))


def compute_gradients(
    scalar: Polynomial, names: Iterable[str], symbols: SymbolTable
) -> dict[str, Polynomial]:
    """Return the gradient of `scalar` by each of `names`, in one pass over its terms."""
    summands: dict[str, list[Term]] = {name: [] for name in names}
    for term in scalar:
        for name in filter(summands.__contains__, collect_array_names([term])):
            summands[name].append(term)
    return {x: compute_gradient(Polynomial(tuple(terms)), x, symbols) for x, terms in summands.items()}


@dataclass(frozen=True)
class CanonicalConstraint:
    """g ≤ 0 or g = 0 at every position of `shape`. `name` is the multiplier in L = f + Σ multiplier · g.

    A negative extent means no entries. `source` is the stated constraint, if there is one.
    """

    name: str
    shape: Shape
    g: Polynomial
    cone: Cone
    source: Constraint | None = None
    origin: Origin = STATED

    @property
    def is_equality(self) -> bool:
        return self.cone is Cone.ZERO

    @property
    def orientation(self) -> int:
        """The sign with which `g` is the left side minus the right side of `source`."""
        return -1 if self.source and self.source.relation.operator == ">=" else 1

    def build_lagrangian_term(self) -> Polynomial:
        """Return Σ multiplier · g."""
        return (make_indexed(self.name, self.shape) * self.g).sum_over(make_position_ranges(self.shape))


class LagrangianTerm(NamedTuple):
    """`sign` · Σ multiplier · (left side − right side) of `constraint`."""

    constraint: CanonicalConstraint
    sign: int

    @property
    def difference(self) -> Polynomial:
        return self.constraint.g * self.constraint.orientation


@dataclass(frozen=True, eq=False)
class Lagrangian:
    """The stated objective plus `terms`. A derivation prints, differentiates and optimizes this object."""

    objective: Polynomial
    terms: tuple[LagrangianTerm, ...]
    variables: tuple[Variable, ...]
    symbols: SymbolTable

    @cached_property
    def polynomial(self) -> Polynomial:
        summands = (c.build_lagrangian_term() * (sign * c.orientation) for c, sign in self.terms)
        return Polynomial.sum([self.objective, *summands])

    @cached_property
    def gradients(self) -> dict[str, Polynomial]:
        """∂L/∂x for each variable x."""
        return compute_gradients(self.polynomial, [x.name for x in self.variables], self.symbols)


class SignCondition(NamedTuple):
    """A condition on the data: no variable has a negative coefficient in the affine array `polynomial`."""

    shape: Shape
    polynomial: Polynomial
    cause: str
    location: SourceLocation | None


class AuxiliaryVariable(NamedTuple):
    """A variable that replaces an atom or a residual, and its defining constraints.

    `definition` is its value for the indices in `ranges`, which are its first axes; any further axes
    are those of the definition. It may refer to earlier auxiliary variables. `direction` is 1 if the
    constraints only bound the variable from below by that value, -1 if from above, and 0 for equality.
    """

    name: str
    definition: Expr
    ranges: tuple[Range, ...]
    direction: int
    constraints: tuple[Constraint, ...]


@dataclass(frozen=True, eq=False)
class Program:
    """Minimize `objective` subject to `constraints`. The stated objective is `sign` · `objective`.

    `symbols` declares both the variables and the multipliers. `source` is the syntax tree of the objective.
    """

    symbols: SymbolTable
    variables: tuple[Variable, ...]
    objective: Polynomial
    constraints: tuple[CanonicalConstraint, ...]
    sign: int = 1
    bounds_checks: tuple[IndexBoundsCheck, ...] = ()
    sign_conditions: tuple[SignCondition, ...] = ()
    auxiliaries: Mapping[str, AuxiliaryVariable] = field(default_factory=dict)
    location: SourceLocation | None = None
    source: Expr = ZERO

    @cached_property
    def lagrangian(self) -> Lagrangian:
        terms = tuple(LagrangianTerm(c, self.sign * c.orientation) for c in self.constraints)
        return Lagrangian(self.objective * self.sign, terms, self.variables, self.symbols)

    def build_lagrangian(self) -> Polynomial:
        """Return `objective` + Σ multiplier · g, which is the Lagrangian of the minimization."""
        return self.lagrangian.polynomial * self.sign
