"""Emptiness and implication tests on sets of integer points, by Fourier–Motzkin elimination.

The tests are sound but incomplete: True is a proof, and False may only mean that none was found.
"""

from collections.abc import Iterable
from functools import lru_cache
from math import gcd, prod

from dualbench.expressions.indices import Guards, IndexExpression, Range, make_range_guards

_MAX_GUARD_COUNT = 300


def tighten_guards(guards: Iterable[IndexExpression]) -> Guards:
    """Return equivalent guards without common divisors, duplicates or tautologies."""
    min_constants: dict[tuple[tuple[str, int], ...], int] = {}
    for coefficients, constant in guards:
        divisor = gcd(*(coefficient for _, coefficient in coefficients))
        if divisor > 1:
            coefficients = tuple((name, coefficient // divisor) for name, coefficient in coefficients)
            constant //= divisor
        if coefficients or constant < 0:
            min_constants[coefficients] = min(constant, min_constants.get(coefficients, constant))
    return frozenset(IndexExpression(*item) for item in min_constants.items())


def project_guards(guards: Guards, names: Iterable[str]) -> Guards:
    """Eliminate `names` from `guards`, and return the implied guards on the remaining names."""
    for name in names:
        lower = [guard for guard in guards if guard.get_coefficient(name) > 0]
        upper = [guard for guard in guards if guard.get_coefficient(name) < 0]
        combined = [b * -a.get_coefficient(name) + a * b.get_coefficient(name) for b in lower for a in upper]
        guards = tighten_guards([*guards.difference(lower, upper), *combined])
    return guards


@lru_cache(maxsize=2**15)
def is_empty(guards: Guards) -> bool:
    guards = tighten_guards(guards)
    while 0 < len(guards) <= _MAX_GUARD_COUNT:
        counts: dict[str, list[int]] = {}
        for guard in guards:
            if not guard.coefficients:
                return True
            for name, coefficient in guard.coefficients:
                counts.setdefault(name, [0, 0])[coefficient > 0] += 1
        if one_sided := {name for name, bound_counts in counts.items() if 0 in bound_counts}:
            guards = frozenset(guard for guard in guards if one_sided.isdisjoint(guard.names))
        else:
            guards = project_guards(guards, [min(counts, key=lambda name: (prod(counts[name]), name))])
    return False


def is_implied(assumptions: Guards, *claims: IndexExpression) -> bool:
    """Return True if `assumptions` provably imply every guard in `claims`."""
    return all(claim in assumptions or is_empty(assumptions | {-claim - 1}) for claim in claims)


def remove_redundant_guards(guards: Guards, assumptions: Guards) -> Guards:
    # Guards on several names are tested first, so that single-index bounds are the ones that remain.
    for guard in sorted(guards, key=lambda guard: (-len(guard.coefficients), guard)):
        if is_implied(assumptions | (guards - {guard}), guard):
            guards -= {guard}
    return guards


def complement_guards(guards: Guards) -> list[Guards]:
    """Return disjoint guard sets whose union is the complement of `guards`."""
    ordered = sorted(guards)
    return [frozenset([*ordered[:k], -guard - 1]) for k, guard in enumerate(ordered)]


@lru_cache(maxsize=2**12)
def find_loop_nest(
    indices: tuple[str, ...], guards: Guards, assumptions: Guards
) -> tuple[tuple[Range, ...], Guards] | None:
    """Return nested ranges, outermost first, that cover `guards`, and the guards that they do not imply.

    The order of `indices` is preserved where possible. Return None if an index has no lower or upper
    bound with coefficient ±1.
    """
    ranges: list[Range] = []
    pending, outer = list(indices), guards
    while pending:
        candidates = (_find_range(index, outer, assumptions) for index in reversed(pending))
        if (innermost := next(filter(None, candidates), None)) is None:
            return None
        ranges.insert(0, innermost)
        pending.remove(innermost.index)
        outer = project_guards(outer, [innermost.index])
    return tuple(ranges), remove_redundant_guards(guards, assumptions | make_range_guards(ranges))


def _find_range(index: str, guards: Guards, assumptions: Guards) -> Range | None:
    bounds, outer = [], frozenset(guard for guard in guards if not guard.get_coefficient(index))
    for side in (1, -1):
        candidates = frozenset(guard for guard in guards if guard.get_coefficient(index) == side)
        if not candidates:
            return None
        tightest = remove_redundant_guards(candidates, assumptions | outer) or candidates
        bounds.append(max(tightest, key=lambda guard: (len(guard.coefficients), guard)).solve_for(index))
    return Range(index, *bounds)
