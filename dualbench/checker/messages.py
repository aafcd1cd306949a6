"""Phrases that the verdicts on duals and claims share."""

from collections.abc import Iterable
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from dualbench.checker.samples import Sample
from dualbench.derivation.dual_problem import build_relation
from dualbench.derivation.regrouping.regrouper import Regrouper
from dualbench.expressions.cones import Cone
from dualbench.expressions.syntax_tree import Expr, Relation
from dualbench.lowering.evaluation import evaluate_expression
from dualbench.model.program import CanonicalConstraint, Program
from dualbench.printing.source import format_source
from dualbench.rendering.numbers import Scalar, format_number


class Diagnostic(NamedTuple):
    """One independent mistake. `notes` are further sentences, such as the origin of the correct formula."""

    message: str
    notes: tuple[str, ...] = ()


class Violation(NamedTuple):
    """The values of both sides of a relation at `subscripts`, and a `phrase` that states them."""

    left: Scalar
    right: Scalar
    subscripts: tuple[int, ...]
    phrase: str


def quote_source(item: Expr | Relation) -> str:
    return f"`{format_source(item)}`"


def join_words(words: Iterable[str]) -> str:
    words = list(words)
    return " and ".join(filter(None, [", ".join(words[:-1]), *words[-1:]]))


def to_relation(row: CanonicalConstraint, writer: Regrouper) -> Relation:
    """Return `row` as a relation. An equality is oriented so that most variables are on the left."""
    linear_part = row.g.select_degree(1, writer.symbols)
    is_negated = row.is_equality and 2 * sum(term.coefficient < 0 for term in linear_part) > len(linear_part)
    relation = build_relation(replace(row, g=-row.g if is_negated else row.g, cone=Cone.NONNEGATIVE), writer)
    return replace(relation, operator="==") if row.is_equality else relation


def find_violation(relation: Relation, program: Program, sample: Sample) -> Violation | None:
    """Return the largest violation of `relation` at the values of `sample`, or None if it holds."""
    sides = [evaluate_expression(side, relation.ranges, program, sample.values) for side in relation.sides]
    rank = max(side.ndim for side in sides)
    left, right = np.broadcast_arrays(
        *(side.reshape(side.shape + (1,) * (rank - side.ndim)) for side in sides)
    )
    gap, tolerance = np.asarray(left - right), sample.tolerance * (1 + abs(left) + abs(right))
    excess = np.asarray({"<=": gap, ">=": -gap, "==": abs(gap)}[relation.operator] - tolerance)
    if not excess.size or excess.max() <= 0:
        return None
    position = tuple(int(k) for k in np.unravel_index(excess.argmax(), excess.shape))
    starts = [r.lower.evaluate(sample.values.sizes) for r in relation.ranges]
    index = tuple(k + start for k, start in zip(position, [*starts, *[1] * rank], strict=False))
    labels = [f"{r.index} = {k}" for r, k in zip(relation.ranges, index, strict=False)]
    labels += [f"entry {', '.join(map(str, index[len(starts) :]))}"] * (rank > len(starts))
    first, second = sample.to_display_value(left[position]), sample.to_display_value(right[position])
    phrase = f"the left side is {format_number(first)} and the right side {format_number(second)}"
    return Violation(first, second, index, f"at {join_words(labels)} {phrase}" if labels else phrase)
