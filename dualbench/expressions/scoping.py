"""Name resolution: each name must be declared, or be an index bound by an enclosing range."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

from dualbench.errors import DualbenchError, SourceLocation, suggest_name
from dualbench.expressions.indices import IndexExpression, Range, make_index
from dualbench.expressions.naming import NameGenerator
from dualbench.expressions.syntax_tree import (
    Expr,
    Name,
    Reduce,
    Relation,
    collect_names,
    list_index_expressions,
    map_children,
    substitute_indices,
)


@dataclass(frozen=True)
class Scope:
    """`kinds` maps each declared name to "given", "size", "variable" or "multiplier"."""

    kinds: Mapping[str, str]
    # The indices of the enclosing ranges.
    indices: tuple[str, ...] = ()

    def resolve_expression(self, expr: Expr, location: SourceLocation | None) -> Expr:
        """Validate the names in `expr`, and return it with every shadowing summation index renamed."""
        scope, location = self, expr.location or location
        if isinstance(expr, Reduce):
            expr = self._rename_shadowing_indices(expr)
            scope = self._bind_indices(expr.ranges, location, is_nested=True)
        elif isinstance(expr, Name) and self._get_kind(expr.name, location) == "multiplier":
            cause = f"'{expr.name}' is the name of a constraint, so it has no value here"
            raise DualbenchError(cause, "Rename the constraint, and declare this name.", location)
        else:
            for index_expr in list_index_expressions(expr):
                self._validate_index_expression(index_expr, location)
        return map_children(expr, lambda child: scope.resolve_expression(child, location))

    def resolve_relation(self, relation: Relation, location: SourceLocation | None) -> Relation:
        scope = self._bind_indices(relation.ranges, location, is_nested=False)
        return replace(relation, sides=tuple(scope.resolve_expression(s, location) for s in relation.sides))

    def _get_kind(self, name: str, location: SourceLocation | None) -> str:
        if name not in self.indices and name not in self.kinds:
            remedy = "Declare it under 'given' or 'variables', or give an index its range with 'for'."
            suggestion = suggest_name(name, [*self.kinds, *self.indices])
            raise DualbenchError(f"unknown name '{name}'", suggestion + remedy, location)
        return self.kinds.get(name, "index")

    def _rename_shadowing_indices(self, expr: Reduce) -> Reduce:
        if not any(r.index in self.indices for r in expr.ranges):
            return expr
        name_generator = NameGenerator([*self.kinds, *self.indices, *collect_names(expr)])
        renaming: dict[str, IndexExpression] = {}
        ranges = []
        for index, lower, upper in expr.ranges:
            new_index = name_generator.generate_name(*"jklpqs") if index in self.indices else index
            ranges.append(Range(new_index, lower.substitute(renaming), upper.substitute(renaming)))
            renaming[index] = make_index(new_index)
        return replace(expr, body=substitute_indices(expr.body, renaming), ranges=tuple(ranges))

    def _bind_indices(
        self, ranges: Sequence[Range], location: SourceLocation | None, is_nested: bool
    ) -> Scope:
        scope = self
        for index, *bounds in ranges:
            if index in self.kinds or index in scope.indices:
                cause = f"the index '{index}' is already the name of a {self.kinds.get(index, 'loop')}"
                raise DualbenchError(cause, "Choose another letter for the index.", location)
            for bound in bounds:
                scope._validate_index_expression(bound, location)
                if not is_nested and any(name in scope.indices for name in bound.names):
                    cause = f"the range of '{index}' depends on another index of this constraint"
                    remedy = "Use full ranges and a condition, as in (x[i] - x[j] if j <= i else 0) <= 0."
                    raise DualbenchError(cause, remedy, location)
            scope = Scope(self.kinds, (*scope.indices, index))
        return scope

    def _validate_index_expression(
        self, index_expr: IndexExpression, location: SourceLocation | None
    ) -> None:
        for name in index_expr.names:
            if (kind := self._get_kind(name, location)) not in ("index", "size"):
                cause = f"'{name}' is a {kind}, so it cannot be used in a subscript, range or condition"
                raise DualbenchError(cause, "Use indices, sizes and integers there.", location)
