"""Conversion of summands to sympy expressions, and of sympy's results back to the normal form.

sympy captures indices across a `Sum`, so the indices, ranges and guards stay in the normal form: sympy
sees each subscript as one symbol, and each sum as a linear operator.
"""

from fractions import Fraction
from functools import reduce
from operator import mul

import sympy

from dualbench.algebra.functions import compute_power, compute_reciprocal, make_call
from dualbench.algebra.polynomial import Call, Factor, Polynomial, Term, has_argument
from dualbench.algebra.symbol_table import SymbolTable
from dualbench.errors import DualbenchError
from dualbench.expressions.atoms import ATOMS, get_atom
from dualbench.expressions.indices import Guards, IndexExpression, make_equality_guards, make_index


class GuardedSum(sympy.Expr):
    """The sum of args[0] over the region with number args[1] in a `SympyConverter`."""

    is_commutative = True

    def _eval_derivative(self, variable: sympy.Expr) -> sympy.Expr:
        summand, region_number = self.args
        derivative = summand.diff(variable)
        return derivative if derivative == 0 else GuardedSum(derivative, region_number)


class SympyConverter:
    """Converts expressions in the array `name`. A function factor that is constant in it stays one symbol."""

    def __init__(self, name: str, symbols: SymbolTable) -> None:
        self.name, self.symbols = name, symbols
        # The sympy expression of each factor with power 1, and the value of each such expression.
        self.expressions: dict[Factor, sympy.Expr] = {}
        self.values: dict[sympy.Expr, Factor | Polynomial] = {}
        self.subscripts: dict[sympy.Symbol, IndexExpression] = {}
        # The summed indices and guards of each GuardedSum. Region 0 is a single point.
        self._regions: list[tuple[list[str], Guards]] = [([], frozenset())]

    def convert_term(self, term: Term) -> sympy.Expr:
        if not (term.sum_depth or term.guards):
            powers = (self.convert_entry(factor) ** factor.power for factor in term.factors)
            return sympy.Mul(term.coefficient, *powers)
        number = len(self._regions)
        free_indices = {index: make_index(f"{index}'{number}") for index in term.indices}
        term = term.substitute(free_indices)
        self._regions.append((list(map(str, free_indices.values())), term.guards))
        return GuardedSum(self.convert_term(Term(term.coefficient, term.factors)), sympy.Integer(number))

    def convert_entry(self, factor: Factor) -> sympy.Expr:
        """Return `factor` without its power."""
        entry = symbol, subscripts, _ = factor._replace(power=1)
        if entry not in self.expressions:
            indices = [sympy.Symbol(str(subscript), integer=True) for subscript in subscripts]
            self.subscripts.update(zip(indices, subscripts, strict=True))
            if has_argument(symbol, self.name):
                expr = self._convert_call(symbol, entry)
            else:
                expr = sympy.IndexedBase(str(symbol))[indices] if indices else sympy.Symbol(str(symbol))
            self.expressions[entry], self.values[expr] = expr, entry
        return self.expressions[entry]

    def _convert_call(self, call: Call, factor: Factor) -> sympy.Expr:
        atom = get_atom(call.function)
        if atom.is_piecewise_linear:
            raise DualbenchError(f"{call.function} is not differentiable in {self.name}")
        arguments = (argument.substitute(factor.bindings) for argument in call.arguments)
        first, *others = (sympy.Add(*map(self.convert_term, argument)) for argument in arguments)
        if others or not atom.sympy_name:
            # The base of a power and the argument of an identity function must not be distributed.
            first = GuardedSum(first, sympy.S.Zero)
        return getattr(sympy, atom.sympy_name)(first, *others) if atom.sympy_name else first

    def restore_polynomial(self, expr: sympy.Expr) -> Polynomial:
        """Return `expr`, which is made of converted factors, as a polynomial that is not yet normalized."""
        base, exponent = expr.args if expr.is_Pow and expr not in self.values else (expr, sympy.S.One)
        match self.values.get(base):
            case Factor(symbol, subscripts) if exponent.is_Integer:
                return Polynomial.from_entry(symbol, subscripts, int(exponent))
            case Polynomial() as value if exponent == 1:
                return value
        if expr.is_Rational:
            return Polynomial.from_number(Fraction(int(expr.p), int(expr.q)))
        if isinstance(expr, sympy.KroneckerDelta):
            delta = make_equality_guards(*(self.subscripts[index] for index in expr.args))
            return Polynomial.from_number(1).restrict_to(delta)
        operands = list(map(self.restore_polynomial, expr.args))
        match expr:
            case sympy.Add():
                return Polynomial.sum(operands)
            case sympy.Mul():
                return reduce(mul, operands)
            case sympy.Pow() if exponent == -1:
                return compute_reciprocal(operands[0], self.symbols)
            case sympy.Pow():
                return compute_power(operands[0], operands[1], self.symbols)
            case GuardedSum():
                return operands[0].sum_indices(*self._regions[expr.args[1]])
        functions = {atom.sympy_name: name for name, atom in ATOMS.items()}
        if function := functions.get(type(expr).__name__):
            return make_call(function, operands, self.symbols)
        if expr is sympy.E:
            return make_call("exp", [Polynomial.from_number(1)], self.symbols)
        # The derivative or inverse of an atom need not be an atom itself.
        if (elementary := expr.rewrite(sympy.exp).rewrite(sympy.log)) == expr:
            raise DualbenchError(f"a formula in {self.name} contains {expr}, which is not a real function")
        return self.restore_polynomial(elementary)
