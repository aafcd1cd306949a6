"""The index style of a problem: which axes have subscripts, their letters, and the order of names."""

from collections.abc import Container, Mapping
from dataclasses import dataclass, replace
from itertools import chain, count

from dualbench.algebra.polynomial import get_array_name
from dualbench.expressions.indices import ONE, IndexExpression
from dualbench.expressions.syntax_tree import Name, Subscript, walk_tree
from dualbench.model.problem import Problem
from dualbench.model.program import Program, make_position_names

Axis = tuple[str, int]
_RELATED_LETTERS = {"t": "sk", "s": "tk", "k": "lj", "j": "kl"}


@dataclass(frozen=True)
class IndexStyle:
    """An axis in `letters` is written with subscripts. `origins` is as in `Notation`."""

    letters: Mapping[Axis, str]
    letters_by_extent: Mapping[IndexExpression, str]
    origins: Mapping[str, tuple[IndexExpression, ...]]
    order: Mapping[str, int]
    reserved: frozenset[str]
    uses_matrices: bool

    def get_letter(self, symbol: str, axis: int) -> str:
        return self.letters.get((get_array_name(symbol), axis), "")

    def get_origin(self, symbol: str, axis: int) -> IndexExpression:
        return self.origins[symbol][axis] if symbol in self.origins else ONE

    def get_order(self, symbol: str) -> int:
        return self.order.get(get_array_name(symbol), len(self.order))

    def choose_letter(self, hint: str, used: Container[str]) -> str:
        numbered = (f"i{k}" for k in count(1))
        candidates = chain([hint] if hint else [], _RELATED_LETTERS.get(hint, ""), "ijklpqrst", numbered)
        return next(letter for letter in candidates if letter not in used and letter not in self.reserved)

    def add_aliases(self, aliases: Mapping[str, str]) -> IndexStyle:
        """Return a style in which each key of `aliases` is written as its value is."""
        letters, origins, order = dict(self.letters), dict(self.origins), dict(self.order)
        for new, old in aliases.items():
            letters |= {(new, axis): letter for (name, axis), letter in self.letters.items() if name == old}
            order[new] = self.get_order(old)
            if old in origins:
                origins[new] = origins[old]
        reserved = self.reserved.union(aliases)
        return replace(self, letters=letters, origins=origins, order=order, reserved=reserved)


def infer_index_style(problem: Problem, program: Program) -> IndexStyle:
    symbols = program.symbols
    letters: dict[Axis, str] = {}
    for node in (node for expr in problem.iter_expressions() for node in walk_tree(expr)):
        if isinstance(node, Subscript) and isinstance(node.base, Name):
            for axis, index in enumerate(node.indices):
                for name in (name for name in (index.names if index else ()) if name not in symbols.sizes):
                    letters.setdefault((node.base.name, axis), name)
    if problem.kernel:
        # An axis in feature space has no subscripts.
        matrix = problem.kernel.matrix_name
        height, width = symbols.shapes[matrix]
        letters.setdefault((matrix, 0), "i")
        for name, axis in list(letters):
            if (name, axis) == (matrix, 1) or symbols.shapes[name][axis] == width != height:
                del letters[name, axis]
    for constraint, source in zip(program.constraints, problem.simple_constraints, strict=True):
        letters.update({(constraint.name, axis): r.index for axis, r in enumerate(source.relation.ranges)})
        # The bounds of a variable that has subscripts have them too.
        positions = make_position_names(constraint.shape)
        for entry in (entry for term in constraint.g for entry in term.find_factors(symbols)):
            for axis, at in enumerate(entry.subscripts):
                if at.name in positions and (letter := letters.get((entry.symbol, axis))):
                    letters.setdefault((constraint.name, positions.index(at.name)), letter)
    by_extent = {symbols.shapes[symbol][axis]: letter for (symbol, axis), letter in reversed(letters.items())}
    order = {name: k for k, name in enumerate(symbols.shapes)}
    reserved = frozenset([*symbols.shapes, *(constraint.name for constraint in problem.constraints)])
    origins = dict(problem.notation.origins)
    for name, auxiliary in program.auxiliaries.items():
        starts = tuple(r.lower for r in auxiliary.ranges)
        origins[name] = starts + (ONE,) * (len(symbols.shapes[name]) - len(starts))
    origins = {name: origin for name, origin in origins.items() if set(origin) - {ONE}}
    return IndexStyle(letters, by_extent, origins, order, reserved, problem.notation.uses_matrices)
