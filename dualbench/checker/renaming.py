"""A candidate dual rewritten in the primal's sizes and givens."""

from collections.abc import Iterable
from dataclasses import replace

from dualbench.checker.prover.conditions import IndexValues
from dualbench.errors import DualbenchError, suggest_name
from dualbench.expressions.declarations import DEFINITE, Constraint, Given
from dualbench.expressions.indices import IndexExpression, Shape, format_shape, make_index
from dualbench.expressions.naming import CHAIN_SUFFIXES, NameGenerator
from dualbench.expressions.origins import Role
from dualbench.expressions.syntax_tree import Apply, Relation, collect_names, substitute_indices, walk_tree
from dualbench.model.problem import Problem


def adopt_primal_names(dual: Problem, primal: Problem) -> Problem:
    """Return `dual` with the givens of `primal`, their properties included, and its names for sizes."""
    _validate_givens(dual, primal)
    sizes = _match_sizes(dual, primal)
    _validate_sizes(dual, primal, sizes)
    data, namer = {*primal.symbols.givens, *primal.sizes}, NameGenerator(dual.names | primal.names)
    declared = {*dual.symbols.shapes, *(c.name for c in (*dual.constraints, *dual.simple_constraints))}
    indices = sorted(dual.names & data - declared)
    values = sizes | {index: make_index(namer.generate_name(f"{index}_")) for index in indices}

    def rename_constraint(constraint: Constraint) -> Constraint:
        sides = tuple(substitute_indices(side, values) for side in constraint.relation.sides)
        ranges = tuple(r.substitute(values) for r in constraint.relation.ranges)
        has_clash = any(part.name in data for part in constraint.split_chain())
        name = namer.generate_name(constraint.name, suffixes=CHAIN_SUFFIXES) if has_clash else constraint.name
        return replace(constraint, name=name, relation=Relation(sides, constraint.relation.operator, ranges))

    problem = replace(
        dual,
        givens=primal.givens,
        variables=tuple(replace(v, shape=_substitute_sizes(v.shape, sizes)) for v in dual.variables),
        objective=substitute_indices(dual.objective, values),
        constraints=tuple(map(rename_constraint, dual.constraints)),
        data={},
    )
    missing = [Given(size) for size in primal.sizes if size not in problem.symbols.shapes]
    return replace(problem, givens=(*problem.givens, *missing)) if missing else problem


def find_assumed_definite(dual: Problem, primal: Problem) -> list[str]:
    """Return the givens that `dual` inverts, though `primal` does not declare them positive definite."""
    nodes = (node for expr in dual.iter_expressions() for node in walk_tree(expr))
    inverted = collect_names(*(node for node in nodes if isinstance(node, Apply) and node.operator == "inv"))
    undeclared = [given.name for given in primal.givens if given.structure != DEFINITE]
    return [name for name in undeclared if name in inverted and dual.symbols.get_structure(name) == DEFINITE]


def _validate_givens(dual: Problem, primal: Problem) -> None:
    data, used = [*primal.symbols.givens, *primal.sizes], collect_names(*dual.iter_expressions())
    for given in dual.givens:
        if given.name not in data and given.name not in dual.sizes and given.name in used:
            remedy = (
                f"Write the dual in the primal's givens: {', '.join(primal.symbols.givens) or 'it has none'}."
            )
            if matrix := primal.kernel and primal.kernel.matrix_name:
                remedy += f" K(x_i, x_j) is dot({matrix}[i], {matrix}[j])."
            cause = f"'{given.name}' is not a given of the primal"
            raise DualbenchError(cause, suggest_name(given.name, data) + remedy, given.location)
    for variable in (variable for variable in dual.variables if variable.name in data):
        cause = f"'{variable.name}' is a variable of the dual, but a given of the primal"
        raise DualbenchError(cause, "Declare it under 'given', or rename the variable.", variable.location)


def _validate_sizes(dual: Problem, primal: Problem, sizes: IndexValues) -> None:
    for given in dual.givens:
        expected = primal.symbols.shapes.get(given.name)
        if expected is not None and _substitute_sizes(given.shape, sizes) != expected:
            actual = format_shape(given.shape)
            cause = f"{given.name} is {actual} in the dual, but {format_shape(expected)} in the primal"
            raise DualbenchError(cause, "Declare the givens as the primal does.", given.location)
    remedy = f"Use the primal's sizes: {', '.join(primal.sizes) or 'it has only numbers'}."
    for variable in dual.variables:
        for size in (name for extent in variable.shape for name in extent.names if name not in sizes):
            raise DualbenchError(
                f"the size '{size}' matches no size of the primal", remedy, variable.location
            )
    for name in collect_names(*dual.iter_expressions()):
        if name in dual.sizes and name not in sizes:
            raise DualbenchError(f"'{name}' is not a size of the primal", remedy, dual.location)


def _match_sizes(dual: Problem, primal: Problem) -> dict[str, IndexExpression]:
    """Map the sizes of `dual` by the givens' shapes, then by name, then by the variables' shapes."""
    shapes = {**primal.symbols.shapes, **primal.multiplier_shapes}
    sizes = {size: make_index(size) for size in dual.sizes if size in primal.sizes}
    sizes |= _solve_sizes(((given.shape, primal.symbols.shapes.get(given.name)) for given in dual.givens), {})
    pairs = (
        (v.shape, shapes.get(v.name) or shapes.get(Role.COPY.strip_suffix(v.name))) for v in dual.variables
    )
    sizes = _solve_sizes(pairs, sizes)
    # If one size is left on each side, equate them so that every variable has a shape of the primal.
    unmatched = [size for size in dual.sizes if size not in sizes]
    targets = [size for size in primal.sizes if not any(size in value.names for value in sizes.values())]
    for offset in (0, -1, 1) if len(unmatched) == len(targets) == 1 else ():
        inferred = sizes | {unmatched[0]: make_index(targets[0]) + offset}
        if all(_substitute_sizes(variable.shape, inferred) in shapes.values() for variable in dual.variables):
            return inferred
    return sizes


def _solve_sizes(
    pairs: Iterable[tuple[Shape, Shape | None]], known: IndexValues
) -> dict[str, IndexExpression]:
    """Extend `known` so that the shapes in each of `pairs` are equal, where they have the same rank."""
    matched = ((first, second) for first, second in pairs if second and len(first) == len(second))
    sizes, equations = dict(known), [extents for pair in matched for extents in zip(*pair, strict=True)]
    for actual, expected in equations * len(equations):
        names = [name for name in actual.names if name not in sizes]
        if len(names) == 1 and abs(sign := actual.get_coefficient(names[0])) == 1:
            sizes[names[0]] = (expected - actual.substitute({**sizes, names[0]: IndexExpression()})) * sign
    return sizes


def _substitute_sizes(shape: Shape, sizes: IndexValues) -> Shape:
    return tuple(extent.substitute(sizes) for extent in shape)
