"""Random changes of variable in a dual: renaming, negation, scaling and shifting."""

from dataclasses import replace
from fractions import Fraction

import dualbench as db
from dualbench.expressions.syntax_tree import (
    Name,
    Subscript,
    make_number,
    make_product,
    make_sum,
    map_children,
)

CHANGES = ("renamed", "negated", "scaled", "shifted")


def change_coordinates(primal, dual, change, rng):
    """Return `dual` in shuffled variables v1, v2, …, and after `change` of some of them."""
    shuffled = rng.sample(dual.variables, len(dual.variables))
    names = {variable.name: f"v{index}" for index, variable in enumerate(shuffled, 1)}
    scales, shifts = dict.fromkeys(names, make_number(1)), dict.fromkeys(names, make_number(0))
    data = [given for given in dual.givens if not given.shape and given.name in primal.symbols.givens]
    positive = [given.name for given in data if is_positive(primal.symbols.givens[given.name])]
    for name in rng.sample(list(names), rng.randint(1, len(names))):
        if change == "negated":
            scales[name] = make_number(-1)
        elif change == "scaled":
            scales[name] = rng.choice([make_number(2), make_number(Fraction(-1, 3)), *map(Name, positive)])
    if change == "shifted":
        shifts[shuffled[0].name] = rng.choice([make_number(1), *(Name(given.name) for given in data)])
    return substitute_variables(dual, names, scales, shifts)


def substitute_variables(dual, names, scales, shifts):
    """Replace each variable v of `dual` with scales[v] * names[v] + shifts[v], declared in that order."""
    variables = {variable.name: variable for variable in dual.variables}

    def substitute_expression(expression):
        base = expression.base if isinstance(expression, Subscript) else expression
        if not (isinstance(base, Name) and base.name in names):
            return map_children(expression, substitute_expression)
        entry = Name(names[base.name])
        entry = entry if base is expression else replace(expression, base=entry)
        return make_sum([make_product([scales[base.name], entry]), shifts[base.name]])

    def rewrite_constraint(constraint):
        relation = replace(
            constraint.relation, sides=tuple(map(substitute_expression, constraint.relation.sides))
        )
        return replace(constraint, relation=relation, is_bound=False)

    changed = replace(
        dual,
        variables=tuple(replace(variables[old], name=new) for old, new in names.items()),
        objective=substitute_expression(dual.objective),
        constraints=tuple(map(rewrite_constraint, dual.constraints)),
    )
    return db.parse(db.write(changed))


def scale_variable(dual, name, factor):
    names = {variable.name: variable.name for variable in dual.variables}
    scales = {other: make_number(factor if other == name else 1) for other in names}
    return substitute_variables(dual, names, scales, dict.fromkeys(names, make_number(0)))


def is_positive(given):
    return bool(given.lower and given.lower.is_strict and given.lower.value >= 0)
