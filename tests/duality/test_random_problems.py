"""Primal, printed dual and dual of the dual agree with an independent evaluation, on random problems.

DUALBENCH_PROBLEMS=2000 runs a longer sample.
"""

import os
import random
from dataclasses import replace
from fractions import Fraction

import numpy as np
import pytest
from random_problems import generate_data, generate_problem
from reference import Reference

import dualbench as db
from dualbench.expressions.syntax_tree import Name, make_number, make_product, map_children

# The last ones have terms that count only at size 1, drifting multipliers, and costs that vanish.
SEEDS = sorted({*range(int(os.environ.get("DUALBENCH_PROBLEMS", "40"))), 584, 757, 963, 1613, 1933, 1948})


def approximate_value(value):
    """Return `value` with the tolerance of Clarabel."""
    return pytest.approx(value, rel=1e-6, abs=1e-6)


def parse_printed_dual(problem):
    return db.parse(db.write(db.derive(problem).dual))


def generate_instances(problem, seed):
    """Yield data at several sizes with its `Reference`, or None if a subscript is out of range."""
    for n, m in ((1, 1), (2, 3), (3, 1), (4, 2)):
        data = generate_data(seed, n, m)
        try:
            yield data, Reference(problem, data)
        except IndexError:
            yield data, None


def assert_kkt(problem, data, reference, result):
    at_point = Reference(problem, data, result.variables)
    assert at_point.objective == approximate_value(result.objective)
    for name, (gaps, is_equality) in at_point.rows.items():
        gaps, multipliers = np.array(gaps, float), np.ravel(result.multipliers[name])
        assert (np.abs(gaps) if is_equality else gaps).max(initial=0) <= 1e-7
        assert is_equality or multipliers.min(initial=0) >= 0
        assert np.abs(gaps * multipliers).max(initial=0) <= 1e-6
    assert reference.minimize_lagrangian(result.multipliers, result.variables) == approximate_value(
        result.objective
    )


@pytest.mark.parametrize("seed", SEEDS)
def test_primal_and_duals_agree(seed):
    problem = db.parse(generate_problem(seed))
    if all(reference is None for _, reference in generate_instances(problem, seed)):
        with pytest.raises(db.DualbenchError, match="range"):
            db.solve(problem, generate_data(seed, 4, 2))
        return
    try:
        text = db.derive(problem).text()
    except db.DualbenchError as error:
        # Only a problem that is undefined at every large size may be rejected.
        assert "empty range" in error.cause
        with pytest.raises(IndexError):
            Reference(problem, generate_data(seed, 5, 5))
        return
    assert not set("?%$&~«@#") & set(text)
    dual = parse_printed_dual(problem)
    second = parse_printed_dual(dual)
    for data, reference in generate_instances(problem, seed):
        if reference is None:
            with pytest.raises(db.DualbenchError, match="range"):
                db.solve(problem, data)
            continue
        status, value = reference.compute_optimum()
        result = db.solve(problem, data, route="dual")
        assert result.status == status or (status == "unknown" and result.status != "inaccurate")
        if result.status == "optimal":
            assert_kkt(problem, data, reference, result)
            for other in (dual, second):
                other_result = db.solve(other, data)
                assert (other_result.status, other_result.objective) == (
                    "optimal",
                    approximate_value(result.objective),
                )
                assert Reference(other, data, other_result.variables).objective == approximate_value(
                    result.objective
                )
            assert status == "unknown" or result.objective == approximate_value(value)


def generate_rescaled(problem, rng, scale):
    """Yield `problem` with its objective, one variable or one constraint multiplied by `scale`."""
    name = rng.choice(problem.variables).name

    def scale_variable(expr):
        return make_product([scale, expr]) if expr == Name(name) else map_children(expr, scale_variable)

    def map_sides(constraint, transform):
        return replace(
            constraint,
            relation=replace(constraint.relation, sides=tuple(map(transform, constraint.relation.sides))),
        )

    yield replace(problem, objective=make_product([scale, problem.objective]))
    constraints = tuple(map_sides(constraint, scale_variable) for constraint in problem.constraints)
    yield replace(problem, objective=scale_variable(problem.objective), constraints=constraints)
    for target in rng.sample(problem.constraints, min(1, len(problem.constraints))):
        scaled = map_sides(target, lambda side: make_product([scale, side]))
        yield replace(
            problem,
            constraints=tuple(
                scaled if constraint is target else constraint for constraint in problem.constraints
            ),
        )


@pytest.mark.parametrize("seed", SEEDS)
def test_rescaling_changes_no_status(seed):
    problem, data, rng = db.parse(generate_problem(seed)), generate_data(seed, 3, 2), random.Random(seed)

    def get_status(problem):
        try:
            return db.solve(problem, data).status
        except db.DualbenchError as error:
            return error.cause

    scale = make_number(Fraction(10) ** rng.choice([-6, 6]))
    assert (
        {get_status(variant) for variant in generate_rescaled(problem, rng, scale)}
        == {get_status(problem)}
        != {"inaccurate"}
    )
