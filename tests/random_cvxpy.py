"""Random CVXPY models from all the atoms that from_cvxpy takes. Each is feasible and strictly convex."""

import cvxpy as cp
import numpy as np
from scipy import sparse


class RandomModel:
    def __init__(self, seed):
        self.rng = np.random.default_rng(seed)
        self.variables = {}

    def choose(self, *options):
        return options[self.rng.integers(len(options))]

    def make_shape(self):
        return tuple(int(n) for n in self.rng.integers(1, 5, self.choose(0, 1, 1, 1, 2, 2)))

    def make_given(self, shape, positive=False):
        value = self.choose(self.rng.normal(size=shape), self.rng.integers(-2, 3, shape), np.full(shape, 2.0))
        value = abs(value) + 0.5 if positive else value
        kind = self.choose("array", "array", "array", "parameter", "sparse", "named")
        if kind == "parameter":
            return cp.Parameter(shape, pos=positive, value=value)
        if kind == "sparse" and len(shape) == 2 and not positive:
            return cp.Constant(sparse.csc_array(value.astype(float)))
        return cp.Constant(value, name="K") if kind == "named" else cp.Constant(value)

    def make_variable(self, shape):
        key = shape, self.choose(0, 0, 1)
        if key not in self.variables:
            attributes = self.choose({}, {}, {}, {"nonneg": True}, {"bounds": [-1, 2]})
            self.variables[key] = cp.Variable(shape, **attributes)
        return self.variables[key]

    def make_linear_map(self, shape, inner):
        """Return entries of `inner(...)` permuted, repeated or summed, which preserves convexity."""
        n, rank, size = self.choose(1, 2, 3), len(shape), int(np.prod(shape))
        options = [
            lambda: inner(shape) + inner(self.choose(shape, shape[1:], (), (*shape[:-1], 1)[:rank])),
            lambda: cp.multiply(self.make_given(self.choose(shape, ()), positive=True), inner(shape)),
            lambda: inner(shape) / self.make_given((), positive=True),
            lambda: inner((n, *shape))[self.choose(0, -1)],
            lambda: inner((*shape, n))[..., n - 1],
            lambda: cp.sum(inner((n, *shape)), axis=0),
            lambda: cp.sum(inner((*shape, n)), axis=rank),
            lambda: cp.reshape(
                inner(self.choose((size,), shape[::-1], (1, size))), shape, self.choose("C", "F")
            ),
        ][: 8 if rank < 2 else 3]
        if rank:
            length, rest = shape[0], shape[1:]
            options += [
                lambda: inner((length + n, *rest))[
                    self.choose(slice(n, None), slice(length), slice(-1, n - 1, -1))
                ],
                lambda: inner((2 * length, *rest))[::2],
                lambda: inner((n, *rest))[self.rng.integers(n, size=length)],
                lambda: cp.cumsum(inner(shape), axis=self.choose(0, rank - 1)),
                lambda: cp.concatenate([inner((1, *rest)), inner((length, *rest))])[self.choose(0, 1) :][
                    :length
                ],
            ]
        if rank == 0:
            options += [lambda: cp.trace(inner((n, n))), lambda: cp.sum(inner(self.make_shape()))]
        if rank == 1:
            options += [
                lambda: cp.diag(inner((size + 1, size + 1)), self.choose(-1, 1)),
                lambda: cp.hstack([inner(()) for _ in range(size)]),
            ]
        if rank == 2:
            options += [
                lambda: inner(shape[::-1]).T,
                lambda: cp.vstack([inner(shape[1:]) for _ in range(shape[0])]),
                lambda: cp.hstack([inner((shape[0], 1)), inner(shape)])[:, :-1],
                lambda: cp.diag(inner((max(shape),)), self.choose(-1, 0, 1))[: shape[0], : shape[1]],
                lambda: cp.reshape(inner(self.choose((size,), shape[::-1])), shape, self.choose("C", "F")),
            ]
        return self.choose(*options)()

    def make_affine(self, shape, depth=2):
        if not depth or self.rng.random() < 0.2:
            return self.make_variable(shape)

        def make_inner(shape):
            return self.make_affine(shape, depth - 1)

        n = self.choose(1, 2, 3)
        options = [
            *[lambda: self.make_linear_map(shape, make_inner)] * 5,
            lambda: self.make_given(shape) - make_inner(shape),
            lambda: cp.multiply(make_inner(shape), self.make_given(shape)),
            lambda: self.make_given((*shape[:1], n)) @ make_inner((n, *shape[1:])),
            lambda: make_inner((*shape[:-1], n)) @ self.make_given((n, *shape[-1:])),
        ]
        return self.choose(*options)()

    def make_piecewise(self, shape, depth=2):
        def make_affine(shape):
            return self.make_affine(shape, 1)

        def make_inner(shape):
            return self.make_piecewise(shape, depth - 1) if depth else make_affine(shape)

        n = self.choose(2, 3)
        options = [
            lambda: cp.abs(make_affine(shape)),
            lambda: cp.pos(make_inner(shape)),
            lambda: cp.neg(make_affine(shape)),
            lambda: cp.maximum(
                make_inner(shape), make_affine(self.choose(shape, ())), self.make_given(shape)
            ),
            lambda: -cp.minimum(-make_inner(shape), make_affine(shape)),
            *[lambda: self.make_linear_map(shape, make_inner)] * 3,
        ]
        if len(shape) < 2:
            tall, axis = ((n, *shape), 0) if shape else (self.choose((n,), (n, 2)), None)
            options += [
                lambda: cp.max(make_inner(tall), axis=axis),
                lambda: -cp.min(make_affine(tall), axis=axis),
                lambda: self.choose(cp.norm1, cp.norm_inf)(make_affine(tall), axis=axis),
                lambda: cp.sum_largest(make_inner(tall), self.choose(1, 1.5, 2), axis=axis),
            ]
        return self.choose(*options)()

    def make_quadratic(self):
        shape, n = self.make_shape(), self.choose(1, 2, 3)
        root = self.rng.normal(size=(n, self.choose(1, n)))
        return self.choose(
            lambda: cp.sum_squares(self.make_affine(shape)),
            lambda: cp.norm(cp.vec(self.make_affine(shape), "F")) ** 2,
            lambda: cp.quad_form(self.make_affine((n,)), root @ root.T),
            lambda: cp.sum(self.make_linear_map(shape, lambda shape: cp.square(self.make_affine(shape, 1)))),
            lambda: cp.sum_squares(cp.pos(self.make_piecewise(shape, 0))),
            lambda: cp.sum(cp.huber(self.make_affine(shape), 0.5)),
        )()

    def make_constraint(self):
        kind = self.choose("<=", ">=", "==", "piecewise")
        side = (self.make_piecewise if kind == "piecewise" else self.make_affine)(self.make_shape())
        for variable in self.variables.values():
            if variable.value is None:
                variable.value = self.rng.uniform(0.2, 1, variable.shape)
        value = side.value.toarray() if sparse.issparse(side.value) else side.value
        slack = self.rng.uniform(0.05, 0.5, side.shape)
        return (
            side == value
            if kind == "=="
            else side >= value - slack
            if kind == ">="
            else side <= value + slack
        )

    def build_problem(self):
        cost = self.make_quadratic() + self.make_piecewise(()) + self.make_affine(())
        constraints = [self.make_constraint() for _ in range(self.choose(1, 2, 3))]
        for variable in self.variables.values():
            cost += cp.sum_squares(variable - 2 * self.rng.normal(size=variable.shape))
        return cp.Problem(self.choose(cp.Minimize(cost), cp.Maximize(-cost)), constraints)
