"""Translation of sympy expressions to syntax trees, whose subscripts are 1-based."""

from collections.abc import Sequence
from fractions import Fraction
from functools import partial, reduce
from typing import Any

import sympy
from sympy.matrices.expressions.matexpr import MatrixElement

from dualbench.errors import DualbenchError
from dualbench.expressions import syntax_tree as tree
from dualbench.expressions.atoms import ATOMS
from dualbench.expressions.indices import IndexExpression, Range
from dualbench.expressions.syntax_tree import Expr, Name, apply_operator, make_number, make_product, make_sum
from dualbench.interop.sympy_bridge.scanner import SymbolScanner


def to_fraction(value: Any) -> Fraction:
    """Convert the sympy number `value`. A Float is converted through its shortest decimal representation."""
    if value.is_Rational:
        return Fraction(value.p, value.q)
    if not value.is_Float or abs(float(value)) == float("inf"):
        raise DualbenchError(f"{value} is not a finite decimal or fraction", "Use one, or make it a given.")
    return Fraction(repr(float(value)))


def to_nested_tuples(matrix: Any) -> Any:
    """Return the entries of an explicit `matrix` as nested tuples of Fractions, without axes of length 1."""
    rows = tuple(tuple(map(to_fraction, row)) for row in matrix.tolist())
    entries = rows if matrix.cols != 1 else tuple(row[0] for row in rows)
    return entries if matrix.rows != 1 else entries[0]


class Translator:
    """Call it on an expression. `matrices` collects explicit numeric matrices, which become givens."""

    def __init__(self, scanner: SymbolScanner) -> None:
        self.scanner = scanner
        self.matrices: dict[Any, str] = {}
        # Where subscripts start at 0, every index is incremented, so that x[i] stays x[i].
        self._offset = 1 - scanner.first_index

    def translate_ranges(self, ranges: Sequence[Range]) -> tuple[Range, ...]:
        return tuple(Range(r.index, *(self._shift_index(b) + self._offset for b in r[1:])) for r in ranges)

    def __call__(self, expr: Any) -> Expr:
        scanner = self.scanner
        match expr:
            case sympy.MatrixExpr() | sympy.MatrixBase():
                return self._translate_matrix(expr)
            case sympy.Symbol() | sympy.Idx():
                return tree.from_index_expression(self._shift_index(scanner.convert_index(expr)))
            case sympy.IndexedBase():
                return Name(scanner.register_symbol(expr))
            case sympy.Indexed():
                key = (self._shift_index(scanner.convert_index(i)) + self._offset for i in expr.indices)
                return tree.make_subscript(scanner.register_symbol(expr.base), key)
            case MatrixElement():
                key = (self._shift_index(i) + 1 for i in scanner.convert_subscripts(expr))
                return tree.make_subscript(self(expr.parent), key)
            case sympy.Sum():
                body = self(expr.function)
                return tree.make_summation(body, self.translate_ranges(scanner.convert_sum_ranges(expr)))
            case sympy.Piecewise():
                return self._translate_piecewise(expr.args)
            case sympy.Trace() if expr.arg.shape == (1, 1):
                return self(expr.arg)
            case sympy.Add():
                return make_sum(sorted(map(self, expr.as_ordered_terms()), key=tree.is_negated))
            case sympy.Mul() | sympy.Pow():
                return self._translate_product(expr)
        if expr is sympy.E:
            return apply_operator("exp", make_number(1))
        if expr.is_Atom and expr.is_number:
            return make_number(to_fraction(expr))
        for name, atom in ATOMS.items():
            if atom.sympy_name and expr.func is getattr(sympy, atom.sympy_name):
                return apply_operator(name, *map(self, expr.args))
        raise _make_unsupported_error(expr)

    def _shift_index(self, index: IndexExpression) -> IndexExpression:
        return index - self._offset * sum(c for name, c in index.coefficients if name in self.scanner.indices)

    def _translate_product(self, expr: Any) -> Expr:
        numerators, denominators = list[Expr](), list[Expr]()
        for factor in expr.as_ordered_factors():
            base, exponent = factor.args if factor.is_Pow else (factor, sympy.S.One)
            is_divisor = bool(exponent.is_Number and exponent < 0)
            part, exponent = self(base), -exponent if is_divisor else exponent
            if exponent == sympy.S.Half:
                part = apply_operator("sqrt", part)
            elif exponent != 1:
                part = apply_operator("^", part, self(exponent))
            (denominators if is_divisor else numerators).append(part)
        numerator, denominator = make_product(numerators), make_product(denominators)
        if denominators and tree.is_negated(numerator):
            return tree.negate_expr(apply_operator("/", tree.negate_expr(numerator), denominator))
        return apply_operator("/", numerator, denominator) if denominators else numerator

    def _translate_piecewise(self, branches: Sequence[Any]) -> Expr:
        if not branches:
            raise DualbenchError("a Piecewise has no value in some cases", "End it with (0, True).")
        (value, condition), rest = branches[0].args, branches[1:]
        if condition == sympy.true:
            return self(value)
        conditions = []
        for part in sympy.And.make_args(condition):
            if not part.is_Relational:
                raise _make_unsupported_error(part)
            left, right = (self._shift_index(self.scanner.convert_index(side)) for side in part.args)
            conditions.append(tree.Comparison(left, part.rel_op, right))
        return tree.Conditional(self(value), tuple(sorted(conditions)), self._translate_piecewise(rest))

    def _translate_matrix(self, expr: Any) -> Expr:
        """Translate the matrix expression `expr`, dropping its axes of length 1."""
        match expr:
            case sympy.MatrixSymbol():
                return Name(self.scanner.register_symbol(expr))
            case sympy.MatrixBase() if expr.shape == (1, 1):
                return self(expr[0])
            case sympy.MatrixBase():
                if expr.free_symbols:
                    cause = "an explicit Matrix of symbols cannot be mixed with a MatrixSymbol"
                    raise DualbenchError(cause, "Use one kind throughout.")
                if expr not in self.matrices:
                    letters = "abcdgh" if 1 in expr.shape else "ABGHM"
                    self.matrices[expr] = self.scanner.namer.generate_name(*letters)
                return Name(self.matrices[expr])
            case sympy.ZeroMatrix() | sympy.OneMatrix() | sympy.Identity(rows=1):
                return make_number(0 if expr.is_ZeroMatrix else 1)
            case sympy.MatAdd():
                return make_sum(sorted(map(self, expr.args), key=tree.is_negated))
            case sympy.HadamardProduct():
                return make_product(map(self, expr.args))
            case sympy.Transpose():
                return self(expr.arg) if expr.shape == (1, 1) else apply_operator("T", self(expr.arg))
            case sympy.Inverse():
                return apply_operator("inv", self(expr.arg))
            case sympy.MatPow() if expr.shape == (1, 1):
                return apply_operator("^", self(expr.base), self(expr.exp))
            case sympy.MatPow() if expr.exp in range(1, 9):
                return self._translate_chain([expr.base] * int(expr.exp))
            case sympy.MatMul():
                return self._translate_matrix_product(expr)
        raise _make_unsupported_error(expr)

    def _translate_matrix_product(self, expr: Any) -> Expr:
        coefficient, matrices = expr.as_coeff_matrices()
        for k, matrix in enumerate(matrices):
            # The language has no identity matrix, so a sum that contains one is expanded.
            if isinstance(matrix, sympy.MatAdd) and matrix.has(sympy.Identity) and matrices[1:]:
                products = ((coefficient, *matrices[:k], term, *matrices[k + 1 :]) for term in matrix.args)
                return make_sum(self(sympy.MatMul(*factors).doit(deep=False)) for factors in products)
        chains: list[list[Any]] = []
        for matrix in matrices:
            if not chains or matrix.rows == 1:
                chains.append([])
            chains[-1].append(matrix)
        if sum((chain[0].rows, chain[-1].cols) != (1, 1) for chain in chains) > 1:
            raise DualbenchError(f"{expr} is an outer product", "Expand it, or write it with indices.")
        return make_product([self(coefficient), *map(self._translate_chain, chains)])

    def _translate_chain(self, matrices: Sequence[Any]) -> Expr:
        if matrices[1:] and (matrices[0].rows, matrices[-1].cols) == (1, 1):
            for outer, others in ((matrices[0], matrices[1:]), (matrices[-1], matrices[:-1])):
                if isinstance(outer, sympy.OneMatrix) and not isinstance(others[0], sympy.OneMatrix):
                    return apply_operator("sum", self._translate_chain(others))
        return reduce(partial(apply_operator, "@"), map(self, matrices))


def _make_unsupported_error(expr: Any) -> DualbenchError:
    remedy = "Use arithmetic, Sum, Abs, Max, Min, Piecewise on indices, and sums and products of matrices."
    return DualbenchError(f"{type(expr).__name__} is not supported in this position", remedy)
