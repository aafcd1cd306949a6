"""Mutated KKT conditions of random numeric problems, and an oracle that enumerates active sets in NumPy."""

import itertools
import random

import numpy as np

import dualbench as db

VARIABLES, MULTIPLIERS = ("x", "y"), ("a", "b", "c")


def format_sum(coefficients, names):
    *weights, constant = coefficients
    return " + ".join(
        [*(f"({weight}) * {name}" for weight, name in zip(weights, names, strict=True)), f"({constant})"]
    )


def generate_problem(seed):
    """Return min ½ zᵀ diag(d) z + qᵀz subject to Az <= u, and its d, q, A and u. The origin is feasible."""
    rng = np.random.default_rng(seed)
    d, q = rng.integers(1, 4, 2), rng.integers(-6, 7, 2)
    A, u = rng.choice([-2, -1, 1, 3], (3, 2)), rng.integers(1, 5, 3)
    rows = (f"  {name}: {format_sum([*A[i], -u[i]], VARIABLES)} <= 0" for i, name in enumerate(MULTIPLIERS))
    objective = f"{d[0]}/2 * x^2 + {d[1]}/2 * y^2 + {format_sum([*q, 0], VARIABLES)}"
    return db.parse("\n".join(["variables x, y", f"minimize {objective}", "subject to", *rows])), (d, q, A, u)


def list_candidates(d, q, A, u):
    """Yield the solution (x, y, a, b, c, 1) of the KKT equations for each set of independent active rows."""
    for active in map(np.array, itertools.product([True, False], repeat=len(u))):
        matrix = np.block([[np.diag(d), A.T], [A * active[:, None], np.diag(~active)]])
        if abs(np.linalg.det(matrix)) > 0.5:
            yield np.append(np.linalg.solve(matrix, np.concatenate([-q, u * active])), 1)


def list_claims(seed, mutant_count):
    """Yield the problem, a claim, whether it is an unchanged KKT line, and whether it holds in every case."""
    problem, (d, q, A, u) = generate_problem(seed)
    candidates, names, rng = list(list_candidates(d, q, A, u)), VARIABLES + MULTIPLIERS, random.Random(seed)
    # A line is an affine form, times the variable with this index if there is one.
    lines = [(None, [*np.diag(d)[j], *A[:, j], q[j]]) for j in range(2)]
    lines += [(2 + i, [*A[i], 0, 0, 0, -u[i]]) for i in range(3)]
    mutants = []
    for factor, form in rng.choices(lines, k=mutant_count):
        index = rng.choice([index for index, weight in enumerate(form) if weight])
        mutants.append((factor, [*form[:index], form[index] * rng.choice([-1, 0, 2]), *form[index + 1 :]]))
    for line in lines + mutants:
        factor, form = line
        text = format_sum(form, names) if factor is None else f"{names[factor]} * ({format_sum(form, names)})"
        holds = all(
            abs(point @ form * (1 if factor is None else point[factor])) < 1e-9 for point in candidates
        )
        yield problem, f"{text} == 0", line in lines, holds
