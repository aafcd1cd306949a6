"""Collection of the names, shapes and ranges in sympy expressions, and inference of the unstated ones."""

from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

import sympy
from sympy.matrices.expressions.matexpr import MatrixElement

from dualbench.errors import DualbenchError
from dualbench.expressions.atoms import ATOMS
from dualbench.expressions.indices import ONE, IndexExpression, Range, Shape, make_index
from dualbench.expressions.naming import NameGenerator
from dualbench.language.lexer import KEYWORDS
from dualbench.language.limits import MAX_NESTING, MAX_SIZE

SCALAR_TYPES = (sympy.Symbol, sympy.Idx)
SYMBOL_TYPES = (*SCALAR_TYPES, sympy.IndexedBase, sympy.MatrixSymbol)


class ArrayAccess(NamedTuple):
    """An array entry, with its subscripts as written and its enclosing ranges, outermost first."""

    name: str
    subscripts: tuple[IndexExpression, ...]
    ranges: tuple[Range, ...]


def validate_name(name: str) -> str:
    if not name.isidentifier() or name in KEYWORDS or name in ATOMS:
        remedy = "Use letters, digits and underscores, such as xi_plus, and no keyword or function."
        raise DualbenchError(f"{name[:30]!r} cannot be a name", remedy)
    return name


class SymbolScanner:
    """Records the symbols in expressions. A MatrixSymbol loses its axes of length 1: a column is a vector."""

    def __init__(self, used_names: Iterable[str]) -> None:
        self.namer = NameGenerator(used_names)
        self.objects: dict[str, Any] = {}
        self.shapes: dict[str, Shape] = {}
        self._names_in_limits: set[str] = set()
        self.indices: set[str] = set()
        self.accesses: list[ArrayAccess] = []
        # The subscript of an IndexedBase's first entry.
        self.first_index = 1
        self._dummies: dict[Any, str] = {}

    @property
    def sizes(self) -> set[str]:
        return self._names_in_limits - self.indices

    def register_symbol(self, symbol: Any) -> str:
        if isinstance(symbol, sympy.Dummy):
            if symbol not in self._dummies:
                self._dummies[symbol] = self.namer.generate_name(*"jklpqrs")
            return self._dummies[symbol]
        name = validate_name(symbol.name)
        previous = self.objects.setdefault(name, symbol)
        if not (isinstance(symbol, SCALAR_TYPES) and isinstance(previous, SCALAR_TYPES)):
            if type(previous) is not type(symbol) or previous.shape != symbol.shape:
                raise DualbenchError(f"two different sympy objects are called '{name}'", "Rename one.")
            if symbol.shape is not None and name not in self.shapes:
                extents = (n for n in symbol.shape if n != 1 or isinstance(symbol, sympy.IndexedBase))
                self.declare_shape(name, tuple(map(self.convert_index, extents)))
        return name

    def declare_shape(self, name: str, shape: Shape) -> None:
        self.shapes[name] = shape
        self._names_in_limits.update(size for extent in shape for size in extent.names)

    def convert_index(self, expr: Any) -> IndexExpression:
        total = IndexExpression()
        for term in sympy.Add.make_args(expr):
            factor, rest = term.as_coeff_Mul()
            if not factor.is_Integer or rest != 1 and not isinstance(rest, SCALAR_TYPES):
                cause = f"{expr} is not a sum of indices, sizes and integers"
                raise DualbenchError(cause, "Shapes, subscripts and limits have the form n, t + 1 or n - 1.")
            if abs(factor) > MAX_SIZE:
                raise DualbenchError(f"a size exceeds the limit of {MAX_SIZE:,}", "Use a smaller one.")
            total += (ONE if rest == 1 else make_index(self.register_symbol(rest))) * int(factor)
        return total

    def convert_range(self, limit: Sequence[Any]) -> Range:
        if len(limit) != 3 or not isinstance(limit[0], SCALAR_TYPES):
            raise DualbenchError(f"{tuple(limit)} is not a range", "Write a range as (i, 1, n).")
        r = Range(self.register_symbol(limit[0]), self.convert_index(limit[1]), self.convert_index(limit[2]))
        self.indices.add(r.index)
        self._names_in_limits.update(r.lower.names + r.upper.names)
        return r

    def convert_sum_ranges(self, total: sympy.Sum) -> tuple[Range, ...]:
        """Return the ranges, outermost first. sympy's reverse order matters only for dependent ranges."""
        ranges = tuple(map(self.convert_range, total.limits))
        limit_names = {name for r in ranges for name in r.lower.names + r.upper.names}
        return ranges if limit_names.isdisjoint(r.index for r in ranges) else ranges[::-1]

    def scan_expression(self, expr: Any, ranges: tuple[Range, ...] = (), depth: int = 0) -> list[ArrayAccess]:
        """Record the symbols in `expr`, and return its array accesses."""
        if depth > MAX_NESTING:
            raise DualbenchError(f"the expression exceeds the nesting limit of {MAX_NESTING}", "Expand it.")
        if isinstance(expr, SYMBOL_TYPES):
            self.register_symbol(expr)
            return []
        if isinstance(expr, sympy.Indexed):
            name, subscripts = self.register_symbol(expr.base), tuple(map(self.convert_index, expr.indices))
            self.accesses.append(ArrayAccess(name, subscripts, ranges))
            return self.accesses[-1:]
        if isinstance(expr, MatrixElement):
            accesses = self.scan_expression(expr.parent, ranges, depth + 1)
            if isinstance(expr.parent, sympy.MatrixSymbol):
                accesses.append(ArrayAccess(expr.parent.name, self.convert_subscripts(expr), ranges))
            return accesses
        if isinstance(expr, sympy.Sum):
            return self.scan_expression(expr.function, ranges + self.convert_sum_ranges(expr), depth + 1)
        start = len(self.accesses)
        accesses = [access for part in expr.args for access in self.scan_expression(part, ranges, depth + 1)]
        if isinstance(expr, sympy.Piecewise):
            # Its conditions may exclude the limits of a range, so those limits do not determine a shape.
            self.accesses[start:] = [access._replace(ranges=()) for access in self.accesses[start:]]
        return accesses

    def convert_subscripts(self, element: Any) -> tuple[IndexExpression, ...]:
        pairs = zip(element.indices, element.parent.shape, strict=True)
        return tuple(self.convert_index(index) for index, extent in pairs if extent != 1)

    def get_first_index(self, name: str) -> int:
        return 0 if isinstance(self.objects.get(name), sympy.MatrixSymbol) else self.first_index

    def infer_shapes(self, first_index: int | None, givens: Iterable[str]) -> None:
        """After all scans, infer `first_index` (0 or 1) if it is None, and then the undeclared shapes."""
        subscripts = [(index, access.ranges) for access in self.accesses for index in access.subscripts]
        self._names_in_limits |= {name for index, _ in subscripts for name in index.names} & set(givens)
        if first_index is None:
            minima = (_compute_extremum(index, ranges, -1) for index, ranges in subscripts)
            first_index = int(bool(self.accesses) and IndexExpression() not in minima)
        self.first_index = first_index
        for name in (name for name, symbol in self.objects.items() if isinstance(symbol, sympy.IndexedBase)):
            accesses = [access for access in self.accesses if access.name == name]
            ranks = {len(access.subscripts) for access in accesses}
            if name not in self.shapes and len(ranks) < 2:
                axes = range(max(ranks, default=1))
                self.shapes[name] = tuple(self._infer_extent(name, accesses, axis) for axis in axes)
            elif len(ranks) > 1 or ranks - {len(self.shapes[name])}:
                raise DualbenchError(f"the number of subscripts of {name} varies", "Give one for each axis.")

    def _infer_extent(self, name: str, accesses: Sequence[ArrayAccess], axis: int) -> IndexExpression:
        maxima = [_compute_extremum(access.subscripts[axis], access.ranges, 1) for access in accesses]
        maxima = [bound for bound in maxima if self.sizes.issuperset(bound.names)]
        candidates = [bound for bound in maxima if bound.coefficients] or maxima
        # x[1] does not bound the free index of x[i].
        is_summed = any(access.subscripts[axis].coefficients and access.ranges for access in accesses)
        is_unbounded = len(maxima) < len(accesses) and not is_summed
        if len({bound.coefficients for bound in candidates}) != 1 or is_unbounded:
            remedy = f"State it: IndexedBase('{name}', shape=(n,))."
            raise DualbenchError(f"cannot infer the shape of {name}", remedy)
        return max(candidates) + (1 - self.first_index)

    def infer_free_ranges(self, accesses: Sequence[ArrayAccess]) -> tuple[Range, ...]:
        """Return, for each unbound index, the widest range that keeps its subscripts within their shapes."""
        bounds: dict[str, tuple[list[IndexExpression], list[IndexExpression]]] = {}
        for access in sorted(accesses, key=lambda access: -len(access.subscripts)):
            bound_names = self.sizes.union(r.index for r in access.ranges)
            shift = 1 - self.get_first_index(access.name)
            for subscript, extent in zip(access.subscripts, self.shapes[access.name], strict=True):
                for index in sorted(set(subscript.names) - bound_names):
                    offset = subscript - make_index(index) + shift
                    lowers, uppers = bounds.setdefault(index, ([], []))
                    if self.sizes.issuperset(offset.names):
                        lowers.append(ONE - offset)
                        uppers.append(extent - offset)
        for index, (lowers, uppers) in bounds.items():
            if any(len({bound.coefficients for bound in side}) != 1 for side in (lowers, uppers)):
                remedy = f"State it with the constraint: (relation, ({index}, 1, n))."
                raise DualbenchError(f"cannot infer the range of {index}", remedy)
        self.indices.update(bounds)
        return tuple(Range(index, max(lowers), min(uppers)) for index, (lowers, uppers) in bounds.items())


def _compute_extremum(subscript: IndexExpression, ranges: Sequence[Range], direction: int) -> IndexExpression:
    """Return the maximum of `subscript` over `ranges`, or its minimum if `direction` is -1."""
    for r in reversed(ranges):
        bound = r.upper if subscript.get_coefficient(r.index) * direction > 0 else r.lower
        subscript = subscript.substitute({r.index: bound})
    return subscript
