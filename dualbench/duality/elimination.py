"""Minimization of the Lagrangian over the primal variables, one coupled group at a time."""

from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from fractions import Fraction
from itertools import product
from math import prod

from dualbench.algebra.calculus import differentiate
from dualbench.algebra.canonical import normalize
from dualbench.algebra.polynomial import Factor, Polynomial, Term, collect_array_names
from dualbench.algebra.signs import infer_sign
from dualbench.algebra.symbol_table import SymbolTable
from dualbench.duality.inversion import invert_hessian
from dualbench.duality.records import RIGHT_HAND_SIDE, Formula, SolvedVariable, make_square_name
from dualbench.errors import DualbenchError
from dualbench.expressions.indices import (
    Guards,
    IndexExpression,
    Shape,
    Subscripts,
    get_subscripts,
    make_axis_ranges,
    make_delta_guards,
)
from dualbench.expressions.naming import NameGenerator
from dualbench.expressions.origins import Origin, Role
from dualbench.model.convexity import is_provably_convex
from dualbench.model.program import (
    Program,
    compute_gradient,
    compute_gradients,
    get_entry,
    make_indexed,
    make_position_ranges,
    make_position_subscripts,
    normalize_array,
    substitute_array,
)

# Above these limits, substituting one variable into the next gives a longer dual than keeping them all.
_MAX_SCALAR_COUNT = 12
_MAX_ARRAY_COUNT = 4
_MAX_TERM_COUNT = 600


@dataclass(frozen=True)
class Elimination:
    """The Lagrangian after minimization over the primal variables.

    `factored_objective` is the dual function, with `squares` unexpanded. Each of `equations` must be zero:
    it is the derivative by a variable, or by a region of one, that has no closed form.
    """

    factored_objective: Polynomial = Polynomial()
    squares: dict[str, Formula] = field(default_factory=dict)
    solved: tuple[SolvedVariable, ...] = ()
    equations: dict[str, Polynomial] = field(default_factory=dict)
    copies: dict[str, str] = field(default_factory=dict)
    is_convex: bool = True


@dataclass(frozen=True)
class _Group:
    """The `terms` of the Lagrangian that contain a set of coupled variables, and their `gradients`."""

    terms: Polynomial
    gradients: Mapping[str, Polynomial]
    symbols: SymbolTable
    program: Program
    # The array entry that each variable stands for, if the group is eliminated elementwise.
    entries: Mapping[str, Factor] = field(default_factory=dict)


def eliminate_variables(
    program: Program, keep: Collection[str], name_generator: NameGenerator
) -> Elimination:
    groups = _group_coupled_variables(program.objective, [variable.name for variable in program.variables])
    terms_by_group: dict[str, list[Term]] = {}
    for term in normalize(program.build_lagrangian(), program.symbols):
        leader = next((groups[name][0] for name in collect_array_names([term]) if name in groups), "")
        terms_by_group.setdefault(leader, []).append(term)
    parts = [Elimination(Polynomial(tuple(terms_by_group.get("", ()))))]
    for names in (names for leader, names in groups.items() if leader == names[0]):
        terms = Polynomial(tuple(terms_by_group.get(names[0], ())))
        group = _Group(terms, compute_gradients(terms, names, program.symbols), program.symbols, program)
        is_kept = any(name in keep for name in names)
        part = None if is_kept else _eliminate_sequentially(group) or _eliminate_elementwise(group)
        parts.append(part or _build_dorn_dual(group, name_generator))
    return Elimination(
        Polynomial.sum(part.factored_objective for part in parts),
        {name: square for part in parts for name, square in part.squares.items()},
        tuple(solved for part in parts for solved in part.solved),
        {name: equation for part in parts for name, equation in part.equations.items()},
        {name: copy for part in parts for name, copy in part.copies.items()},
        all(part.is_convex for part in parts),
    )


def _group_coupled_variables(objective: Polynomial, names: Sequence[str]) -> dict[str, list[str]]:
    """Map each of `names` to its connected component, in order. A term of `objective` joins its variables."""
    components = {name: {name} for name in names}
    for term in objective:
        first, *others = [components[n] for n in collect_array_names([term]) if n in components] or [set()]
        if any(other is not first for other in others):
            joined = first.union(*others)
            components.update(dict.fromkeys(joined, joined))
    members: dict[int, list[str]] = {}
    for name in names:
        members.setdefault(id(components[name]), []).append(name)
    return {name: members[id(components[name])] for name in names}


def _eliminate_sequentially(group: _Group) -> Elimination | None:
    """Minimize over the variables of `group` by block Gaussian elimination.

    Return None if a nonzero Hessian block is not provably positive definite, or if the group exceeds
    _MAX_ARRAY_COUNT, _MAX_SCALAR_COUNT or _MAX_TERM_COUNT.
    """
    terms, names, symbols = group.terms, list(group.gradients), group.symbols
    if len(names) > (_MAX_ARRAY_COUNT if any(symbols.shapes[name] for name in names) else _MAX_SCALAR_COUNT):
        return None
    factored_objective, squares, solved, equations = Polynomial(), {}, [], {}
    for name in names:
        shape = symbols.shapes[name]
        gradient = group.gradients[name] if terms is group.terms else compute_gradient(terms, name, symbols)
        hessian_product, b = gradient.select_degree(1, [name]), -gradient.select_degree(0, [name])
        inverse = invert_hessian(hessian_product, name, symbols)
        if inverse is None:
            _reject_nonconvex(gradient, name, group)
        is_singular = inverse is None or (inverse.zero_regions and len(names) > 1)
        if len(terms) > _MAX_TERM_COUNT or (hessian_product and is_singular):
            return None
        terms = terms.select_degree(0, [name])
        if inverse is None:
            equations[name] = gradient
            continue
        formula, is_coupled, factored = inverse.apply(b), bool(b.select_degree(1, names)), None
        if inverse.zero_regions:
            equations[name] = Polynomial.sum(map((-b).restrict_to, inverse.zero_regions))
            formula += Polynomial.sum(map(make_indexed(name, shape).restrict_to, inverse.zero_regions))
        elif not is_coupled:
            factored = inverse.apply(make_indexed(RIGHT_HAND_SIDE, shape)), b
        solved.append(SolvedVariable(name, Formula(shape, formula), inverse.reason, factored))
        if not is_coupled and any(s.coefficients for term in b for f in term.factors for s in f.subscripts):
            squares[make_square_name(name)] = Formula(shape, b)
            b = make_indexed(make_square_name(name), shape)
        # The minimum of ½xᵀHx − bᵀx is −½bᵀH⁻¹b.
        quadratic_form = (inverse.apply(b) * b).sum_over(make_position_ranges(shape))
        minimum = normalize(quadratic_form * Fraction(-1, 2), symbols)
        terms += minimum.filter_terms(lambda term: term.compute_degree(names))
        factored_objective += minimum.select_degree(0, names)
    # Back substitution.
    for k in reversed(range(len(solved))):
        shape, formula = solved[k].formula
        for later in solved[k + 1 :]:
            formula = substitute_array(formula, later.name, *later.formula)
        solved[k] = solved[k]._replace(formula=Formula(shape, normalize_array(formula, shape, symbols)))
    return Elimination(factored_objective, squares, tuple(solved), equations)


def list_literal_positions(shape: Shape) -> list[Subscripts] | None:
    """Return every position of `shape` if its extents are small integer literals, and otherwise None."""
    axes = [range(1, max(extent.constant, 0) + 1) for extent in shape]
    if (
        any(extent.coefficients for extent in shape)
        or prod(axis.stop - 1 for axis in axes) > _MAX_SCALAR_COUNT
    ):
        return None
    return list(product(*(map(IndexExpression.from_value, axis) for axis in axes)))


def make_position_guards(subscripts: Subscripts) -> Guards:
    """Return the guards that hold only at the position `subscripts`."""
    return make_delta_guards(make_position_subscripts(subscripts), subscripts)


def _eliminate_elementwise(group: _Group) -> Elimination | None:
    """Eliminate each entry of a small array as a scalar, if the Hessian has no indexed givens."""
    shapes = {name: group.symbols.shapes[name] for name in group.gradients}
    positions = {name: list_literal_positions(shape) for name, shape in shapes.items()}
    factors = (factor for term in group.terms.select_degree(2, shapes) for factor in term.factors)
    has_indexed_givens = any(factor.subscripts and factor.symbol not in shapes for factor in factors)
    if None in positions.values() or has_indexed_givens or not any(shapes.values()):
        return None
    entries = {f"{x}{list(map(str, k))}": Factor(x, k) for x in shapes for k in positions[x] or ()}

    def gather_array(name: str, values: Mapping[str, Polynomial]) -> Polynomial:
        positions = {s: subscripts for s, (x, subscripts, _) in entries.items() if x == name and s in values}
        return Polynomial.sum(values[s].restrict_to(make_position_guards(k)) for s, k in positions.items())

    def restore_arrays(scalars: Iterable[str], values: Mapping[str, Polynomial]) -> dict[str, Polynomial]:
        """Gather `values` into each array that has one of `scalars`, and undo the renaming of entries."""
        arrays = {}
        for name in dict.fromkeys(entries[scalar].symbol for scalar in scalars):
            array = gather_array(name, values)
            for scalar, entry in entries.items():
                array = array.substitute_symbol(scalar, (), Polynomial.from_entry(*entry))
            arrays[name] = normalize_array(array, shapes[name], group.symbols)
        return arrays

    terms, identity = group.terms, {scalar: Polynomial.from_entry(scalar) for scalar in entries}
    for name, shape in shapes.items():
        terms = substitute_array(terms, name, shape, gather_array(name, identity))
    symbols = group.symbols.declare_arrays(dict.fromkeys(entries, ()))
    terms = normalize(terms, symbols)
    gradients = compute_gradients(terms, entries, symbols)
    if not (part := _eliminate_sequentially(_Group(terms, gradients, symbols, group.program, entries))):
        return None
    formulas = {variable.name: variable.formula.polynomial for variable in part.solved}
    solved = tuple(
        SolvedVariable(name, Formula(shapes[name], array), ("the Hessian is written out",))
        for name, array in restore_arrays(formulas, identity | formulas).items()
    )
    return replace(part, solved=solved, equations=restore_arrays(part.equations, part.equations))


def _build_dorn_dual(group: _Group, name_generator: NameGenerator) -> Elimination:
    """Return Dorn's dual: where the gradient is zero, ½xᵀHx + qᵀx equals −½xᵀHx."""
    quadratic = group.terms.select_degree(2, group.gradients)
    is_convex = all(is_provably_convex(term, group.symbols) for term in quadratic)
    for name, gradient in () if is_convex else group.gradients.items():
        _reject_nonconvex(gradient, name, group)
    copied_names = filter(quadratic.symbol_names.__contains__, group.gradients)
    copies = {name: name_generator.generate_name(Origin(Role.COPY, name).name) for name in copied_names}
    equations = {name: gradient.rename_symbols(copies) for name, gradient in group.gradients.items()}
    return Elimination(-quadratic.rename_symbols(copies), {}, (), equations, copies, is_convex)


def _reject_nonconvex(gradient: Polynomial, name: str, group: _Group) -> None:
    """A semidefinite Hessian has a nonnegative diagonal, and a zero on it implies a zero row."""
    if not gradient.select_degree(1, group.gradients):
        return
    shape = group.symbols.shapes[name]
    columns, symbols = make_axis_ranges(shape, "!"), group.symbols.assume_positions(shape)
    block = differentiate(gradient, name, get_subscripts(columns), symbols.assume_ranges(columns))
    to_rows = dict(zip((r.index for r in columns), make_position_subscripts(shape), strict=True))
    diagonal = normalize(block.substitute(to_rows), symbols)
    # A term that is present only at the smallest sizes, such as (1 − m) where m ≤ 1, may be zero.
    if any(symbols.has_size_upper_bound(term.guards) for term in diagonal):
        return
    entries = [normalize(get_entry(diagonal, k), symbols) for k in list_literal_positions(shape) or ()]
    if diagonal and not any(infer_sign(entry, symbols) < 0 for entry in (diagonal, *entries)):
        return
    coupled = (symbol for symbol in (name, *gradient.symbol_names) if symbol in group.gradients)
    names = " and ".join({group.entries.get(symbol, Factor(symbol)).symbol: None for symbol in coupled})
    curvature = "convex" if group.program.sign > 0 else "concave"
    cause = f"the objective is not {curvature} in {names}, so the problem is not convex"
    remedy = "The Hessian must be positive semidefinite to minimise, and negative semidefinite to maximise."
    raise DualbenchError(cause, remedy, group.program.location)
