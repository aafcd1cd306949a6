"""Random convex problems that cover the grammar, and small data for them."""

import random

import numpy as np

GIVENS = (
    "given a[n], b[m], A[m, n], W[n, m], y[n] in {-1, 1}, p[n] > 0, h[n] >= 0, c > 0, k, 0 < f < 1\n"
    "given Q[n, n] positive definite, S[n, n] positive semidefinite, G[m, n, n] positive definite\n"
    "given M[n, n], g >= 0, loose\n"
)
SHAPES = {"x": "[n]", "z": "[n]", "u": "[m]", "Z": "[m, n]", "e": "[n + 1]", "v": "[2]", "s": "", "r": ""}


def generate_data(seed, n, m):
    rng = np.random.default_rng([seed, n, m])

    def sample_ints(*shape, low=-3):
        return rng.integers(low, 4, shape).astype(float)

    def make_definite():
        root = sample_ints(n, n)
        return root @ root.T + np.eye(n)

    column, skew = sample_ints(n, 1), sample_ints(n, n)
    return {
        "n": n, "m": m, "a": sample_ints(n), "b": sample_ints(m), "A": sample_ints(m, n),
        "W": sample_ints(n, m), "y": rng.choice([-1.0, 1.0], n), "p": sample_ints(n, low=1),
        "h": sample_ints(n, low=0), "c": sample_ints(low=1), "k": sample_ints(), "f": 0.25,
        "Q": make_definite(), "S": column @ column.T, "G": np.array([make_definite() for _ in range(m)]),
        "M": column @ column.T + skew - skew.T, "g": sample_ints(low=0), "loose": sample_ints(low=0),
    }  # fmt: skip


def generate_problem(seed):
    return _ProblemGenerator(seed).make_problem()


class _ProblemGenerator:
    """`scope` maps each index that encloses an expression to the size that bounds it."""

    def __init__(self, seed):
        self.rng = random.Random(seed)
        self.variables = self.rng.sample(list(SHAPES), self.rng.randint(1, 4))

    def choose(self, *options):
        return self.rng.choice(options)

    def choose_declared(self, options):
        """Return the text of a random (variables, text) whose variables are all declared, or None."""
        usable = [text for names, text in options if set(names) <= set(self.variables)]
        return self.choose(*usable) if usable else None

    def make_problem(self):
        declarations = [self.make_declaration(name) for name in self.variables]
        terms = [self.make_objective_term() for _ in range(self.rng.randint(1, 3))]
        terms += [self.make_quadratic(name) for name in self.variables if self.rng.random() < 0.6]
        objective = " + ".join(terms)
        sense = self.choose(f"minimize {objective}", f"minimize {objective}", f"maximize 1 - ({objective})")
        rows = [self.choose("", f"c{k}: ") + self.make_constraint() for k in range(self.rng.randint(0, 3))]
        constraints = "".join(f"  {row}\n" for row in rows)
        return (
            f"{GIVENS}variables {', '.join(declarations)}\n{sense}\n"
            + "subject to\n" * bool(rows)
            + constraints
        )

    def make_declaration(self, name):
        upper = self.choose("2", "c", "p" if SHAPES[name] == "[n]" else "3")
        return self.choose("{}", "{}", "{} >= 0", "{} <= 1", f"-1 <= {{}} <= {upper}").format(
            name + SHAPES[name]
        )

    def make_quadratic(self, name):
        options = [
            f"{self.make_weight({})} * norm({name})^2"
            if SHAPES[name]
            else f"{self.make_weight({})} * {name}^2"
        ]
        if SHAPES[name] == "[n]":
            options += [f"dot({name}, {matrix} @ {name})" for matrix in ("Q", "S", "M", "inv(Q)")]
            options += [f"sum({w}[i] * ({name}[i] - a[i])^2 for i in {self.make_range('n')})" for w in "ph"]
            options += [
                f"dot({name} - a, Q @ ({name} - a))",
                f"sum(Q[i, j] * {name}[i] * {name}[j] for i in 1..n, j in 1..n)",
            ]
        options += {
            "Z": [f"sum(dot(Z[j], {q} @ Z[j]) for j in {self.make_range('m')})" for q in ("Q", "G[j]")]
            + ["sum(dot(Z[j], Q @ Z[j]) for j in 1..m-1) + c * dot(Z[m], G[1] @ Z[m])"],
            "e": ["sum(e[i]^2 for i in 1..n) + c * e[n+1]^2", "sum(e[i+1]^2 for i in 1..n)"],
            "v": ["v[1]^2 + v[1] * v[2] + v[2]^2", "v[1]^2 - 2 * v[1] * v[2] + v[2]^2"],
            "s": ["s^2 + s * r + r^2"] * ("r" in self.variables),
        }.get(name, [])
        return self.choose(*options)

    def make_range(self, size, scope=()):
        ranges = [f"1..{size}"] * 4 + [f"2..{size}", f"1..{size}-1", f"2..{size}-1"]
        for index in (index for index in scope if scope[index] == size):
            ranges += [f"1..{index}", f"{index}..{size}", f"1..{index}-1"]
        return self.choose(*ranges)

    def make_loop(self, scope, nested=True):
        index, size = next(letter for letter in "ijlqto" if letter not in scope), self.choose("n", "n", "m")
        return f"for {index} in {self.make_range(size, scope if nested else ())}", {**scope, index: size}

    def make_index(self, scope, size):
        return self.choose(*[index for index in scope if scope[index] == size] * 6, "1", size)

    def make_weight(self, scope):
        i = self.make_index(scope, "n")
        return self.choose(
            "1", "1", "1/2", "3", "0.25", "c", "1/c", "g", "loose", "(1 - f)", "sqrt(c)", f"p[{i}]", "1/n", i
        )

    def make_given(self, scope):
        i, j = self.make_index(scope, "n"), self.make_index(scope, "m")
        return self.choose(
            "1", "2", "-1", "-3", "k", self.make_weight(scope), f"a[{i}]", f"y[{i}]", f"b[{j}]",
            f"A[{j}, {i}]", f"1/(p[{i}] + c)", "sum(a)/n", f"abs(a[{i}])", "max(a)", f"exp(-p[{i}])",
            f"f^{i}", "norm(b)",
        )  # fmt: skip

    def make_entry(self, scope, depth=0):
        if depth < 2 and self.rng.random() < 0.15:
            loop, inner = self.make_loop(scope)
            return f"sum({self.make_given(inner)} * {self.make_entry(inner, depth + 1)} {loop})"
        i, j = self.make_index(scope, "n"), self.make_index(scope, "m")
        options = [
            ("s", "s"),
            ("r", "r"),
            ("v", "v[1]"),
            ("v", "v[2]"),
            ("v", "sum(v)"),
            ("u", f"u[{j}]"),
            ("u", "dot(b, u)"),
        ]
        options += [
            ("Z", f"Z[{j}, {i}]"),
            ("Z", f"dot(Z[{j}], a)"),
            ("Z", f"sum(Z[:, {i}])"),
            ("Z", "sum(A * Z)"),
        ]
        options += [
            ("e", f"e[{i}]"),
            ("e", f"e[{i}+1]"),
            ("e", f"(e[{i}+1] - e[{i}])"),
            ("u", f"dot(W[{i}], u)"),
        ]
        for x in "xz":
            texts = [f"{x}[{i}]"] * 3 + [f"dot(A[{j}], {x})", f"sum({x})", f"{x}[n+1-{i}]", f"(Q @ {x})[{i}]"]
            texts += [f"({x}[{i}-1] if {i} >= 2 else 0)", f"({x}[{i}+1] if {i} < n else {x}[1])"]
            texts += [
                f"({x}[{i}] if {i} != {j} and n > 1 else 1)",
                self.choose(f"{x}[2]", f"{x}[1]", f"{x}[n]"),
            ]
            options += [(x, text) for text in texts]
        return self.choose_declared(options)

    def make_affine(self, scope):
        terms = [
            self.choose("", "", f"{self.make_given(scope)} * ") + self.make_entry(scope)
            for _ in range(self.choose(1, 1, 2, 3))
        ]
        return self.join_terms(terms + [self.make_given(scope)] * self.choose(0, 1))

    def join_terms(self, terms):
        return "".join((self.choose(" + ", " - ") if k else "") + term for k, term in enumerate(terms))

    def make_vector(self, scope):
        i, j = self.make_index(scope, "n"), self.make_index(scope, "m")
        long = [
            ("u", "W @ u"),
            ("u", "A.T @ u"),
            ("Z", f"Z[{j}]"),
            ("Z", "Z.T @ b"),
            ("s", "s * a"),
            ("r", "r * p"),
        ]
        long += [("u", "sum(u[w] * A[w] for w in 1..m)"), ("v", "v[1] * y"), ("e", f"e[{i}] * a")]
        short = [
            ("u", "u"),
            ("Z", f"Z[:, {i}]"),
            ("Z", "Z @ a"),
            ("s", "s * b"),
            ("r", "r * b"),
            ("v", "v[2] * b"),
            ("e", "e[1] * b"),
        ]
        for x in "xz":
            long += [
                (x, text) for text in (x, x, x, f"p * {x}", f"{x} / p", f"Q @ {x}", f"M.T @ {x}", f"y * {x}")
            ]
            short += [(x, f"A @ {x}"), (x, f"{x} @ W")]
        options, constant = self.choose((long, "a"), (short, "b"))
        terms = [self.choose_declared(options) for _ in range(self.choose(1, 1, 2))]
        return self.join_terms(terms + self.choose([], [constant], ["1"], [self.make_entry(scope)]))

    def make_atom(self, scope):
        (loop, inner), other = self.make_loop(scope), self.make_affine(scope)
        return self.choose(
            lambda: f"abs({self.make_affine(scope)})",
            lambda: f"{self.choose('norm1', 'norminf', 'max', '-min')}({self.make_vector(scope)})",
            lambda: f"max({self.make_affine(scope)}, {self.choose('0', other, f'abs({other})')})",
            lambda: f"-min({self.make_affine(scope)}, {self.make_affine(scope)})",
            lambda: f"sum({self.choose('abs(', 'max(0, ')}{self.make_vector(scope)}))",
            lambda: f"max({self.choose('', 'abs')}({self.make_affine(inner)}) {loop})",
            lambda: (
                f"sum({self.make_weight(inner)} * {self.make_atom(inner) if len(inner) < 3 else 1} {loop})"
            ),
            lambda: (
                f"(abs({self.make_affine(scope)}) if {self.make_index(scope, 'n')} > 1 "
                f"else {self.make_affine(scope)})"
            ),
        )()

    def make_objective_term(self):
        loop, scope = self.make_loop({})
        weight = self.make_weight({})
        return self.choose(
            lambda: self.make_affine({}),
            lambda: f"sum({self.make_affine(scope)} {loop})",
            lambda: f"{weight} * ({self.make_affine({})})^2",
            lambda: f"sum({self.make_weight(scope)} * ({self.make_affine(scope)})^2 {loop})",
            lambda: f"{weight} * norm({self.make_vector({})})^2",
            lambda: f"{weight} * {self.make_atom({})}",
            lambda: f"{weight} * {self.make_atom({})}",
            lambda: f"sum({self.choose('abs(', 'max(0, ', 'min(0, ')}{self.make_affine(scope)})^2 {loop})",
            lambda: f"{self.choose('norm1', 'norminf')}({self.make_vector({})})^2",
        )()

    def make_constraint(self):
        loops, scope = [], {}
        for _ in range(self.choose(0, 1, 1, 1, 2)):
            loop, scope = self.make_loop(scope, nested=False)
            loops.append(loop.removeprefix("for "))
        body = self.choose(self.make_affine, self.make_affine, self.make_vector)(scope)
        matrix = self.choose_declared([("Z", "Z - A <= 3"), ("Z", "Z.T >= W - 3"), ("Z", "Z @ W <= 2")])
        relation = self.choose(
            f"{body} <= {self.make_weight(scope)}", f"{body} >= -2",
            f"{body} >= {self.make_affine(scope)} - 1", f"{body} == {self.make_given(scope)}",
            f"-3 <= {body} <= c", f"4 >= {body} >= -c",
            f"{self.make_atom(scope)} <= 6", f"{self.make_entry(scope)} >= 0", matrix or "k <= 2",
        )  # fmt: skip
        return relation + f"  for {', '.join(loops)}" * bool(loops)
