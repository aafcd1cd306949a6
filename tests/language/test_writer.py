import pickle
import random
from dataclasses import replace
from fractions import Fraction
from pathlib import Path

import numpy as np
import pytest
from scipy import sparse

from dualbench.errors import DualbenchError
from dualbench.expressions.indices import ONE, IndexExpression, Range
from dualbench.expressions.syntax_tree import (
    Apply,
    Comparison,
    Conditional,
    Name,
    Number,
    Reduce,
    Relation,
    Subscript,
)
from dualbench.language.catalogue import built_ins, load
from dualbench.language.parser import parse, parse_relation
from dualbench.language.writer import write
from dualbench.printing.source import format_source

FIELDS = "givens", "variables", "sense", "objective", "constraints", "kernel", "data", "description"


def assert_round_trips(problem):
    reparsed = parse(write(problem))
    for field in FIELDS:
        assert getattr(reparsed, field) == getattr(problem, field), field


@pytest.mark.parametrize("name", built_ins())
def test_built_in_round_trips(name):
    assert_round_trips(load(name))


def test_cases_round_trip():
    problems = []
    for path in sorted((Path(__file__).parents[1] / "cases").glob("*.qp")):
        try:
            problems.append(load(path))
        except DualbenchError:
            continue
    assert len(problems) > 20
    for problem in problems:
        assert_round_trips(problem)


def generate_tree(rng, depth):
    if not depth:
        return rng.choice([Name("a"), Name("b"), Number(Fraction(2)), Number(Fraction(1, 10), "0.1")])
    first, second, third = (generate_tree(rng, rng.randrange(depth)) for _ in range(3))
    i = IndexExpression.from_value("i")
    return rng.choice(
        [
            *(Apply(operator, (first, second)) for operator in ("+", "*", "/", "^", "@", "max")),
            *(Apply(operator, (first, second, third)) for operator in "+*"),
            *(Apply(operator, (first,)) for operator in ("neg", "neg", "T", "abs")),
            Subscript(first, (None, ONE - i * 2)),
            Reduce("sum", first, (Range("i", ONE, IndexExpression.from_value("n") - 1),)),
            Conditional(first, (Comparison(i, ">=", ONE), Comparison(i, "!=", -ONE)), second),
        ]
    )


def test_random_trees_round_trip():
    rng = random.Random(0)
    for _ in range(1000):
        relation = Relation((generate_tree(rng, 4), generate_tree(rng, 2)), "<=")
        assert parse_relation(format_source(relation)) == relation


def test_long_lines_are_wrapped():
    terms = " - ".join(f"{k} * (x[{k}] + x[1])" for k in range(1, 40))
    problem = parse(f"variables x[40]\nminimize {terms}\nsubject to\n  {terms} <= {terms}")
    assert max(map(len, write(problem).splitlines())) <= 104
    assert_round_trips(problem)


def test_arrays_are_written_as_their_shortest_decimals():
    problem = parse("given A[2, 2], c[2]\nvariables x[2]\nminimize dot(c, A @ x)")
    data = {"A": sparse.eye_array(2).tocsr(), "c": np.array([0.1, -1e-9])}
    reparsed = parse(write(replace(problem, data=data)))
    assert reparsed.data == {"A": ((1, 0), (0, 1)), "c": (Fraction(1, 10), Fraction(-1, 10**9))}


def test_a_long_value_is_wrapped_and_round_trips():
    numbers = [[k / 8, -k] for k in range(2000)]
    problem = parse(f"given A[m, n]\nvariables x[n]\nminimize norm(A @ x)^2\ndata\n  A = {numbers}")
    text = write(problem)
    assert parse(text).data == problem.data and max(map(len, text.splitlines())) <= 100


def test_loaded_problem_cannot_be_changed():
    problem = load("xor")
    for mapping in (problem.data, problem.kernel.parameters, pickle.loads(pickle.dumps(problem)).data):
        with pytest.raises(TypeError, match="cannot be changed"):
            mapping["C"] = 5
        with pytest.raises(TypeError, match="cannot be changed"):
            mapping.update(C=5)
    assert load("xor").data["C"] == 1
