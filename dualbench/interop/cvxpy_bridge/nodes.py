"""Queries on one node of a CVXPY expression tree."""

from typing import Any

import cvxpy as cp
import numpy as np
from cvxpy.atoms.affine.affine_atom import AffAtom
from cvxpy.atoms.affine.wraps import Wrap

from dualbench.errors import DualbenchError

_MAX_QUOTE_LENGTH = 70
# Other names of the same function. The first two differ only in how CVXPY converts them to cones.
_ALIASES = {"PowerApprox": "Power", "PnormApprox": "Pnorm", "Promote": "broadcast_to", "norm_inf": "norminf"}
# These hold a nested function or problem, which `args` does not show.
_TRANSFORMS = ("PartialProblem", "indicator", "SuppFuncAtom", "PerspectiveAtom")


def get_kind(node: Any) -> str:
    """Return the name of the node's exact class. A subclass is another function: `log1p` extends `log`."""
    name = type(node).__name__
    return "Wrap" if isinstance(node, Wrap) else _ALIASES.get(name, name)


def get_shape(node: Any) -> tuple[int, ...]:
    return tuple(map(int, node.shape))


def list_axes(node: Any, rank: int) -> list[int]:
    """Return the axes that `node` reduces in an operand with `rank` axes."""
    return [int(axis) % rank for axis in (range(rank) if node.axis is None else np.atleast_1d(node.axis))]


def get_user_name(leaf: Any) -> str:
    """Return the name that the user gave to a variable, parameter or constant; "" if CVXPY generated it."""
    if isinstance(leaf, cp.Constant):
        return "" if leaf.name() == cp.Constant(leaf.value).name() else str(leaf.name())
    return "" if leaf.name() in (f"var{leaf.id}", f"param{leaf.id}") else str(leaf.name())


def is_linear_operator(node: Any) -> bool:
    """Return True if the atom is linear in each argument. `cumprod` is an `AffAtom` that is not."""
    return isinstance(node, AffAtom) and get_kind(node) != "cumprod"


def format_node(node: Any) -> str:
    text = " ".join(str(node).split())
    return text if len(text) <= _MAX_QUOTE_LENGTH else f"{text[:_MAX_QUOTE_LENGTH]}..."


def evaluate_constant(node: Any) -> Any:
    """Return the value of a node without variables and parameters, with the shape that it declares.

    `node.value` broadcasts wrongly above an atom whose value lacks an axis, such as `upper_tri`.
    """
    if not node.args or not node.size:
        return node.value
    arguments = [evaluate_constant(arg) for arg in node.args]
    try:
        value = node.numeric(arguments)
        return value.reshape(node.shape) if np.ndim(value) else np.full(node.shape, value)
    except (ValueError, TypeError, NotImplementedError) as error:
        cause = f"CVXPY cannot evaluate the constant {format_node(node)}: {error}"
        raise DualbenchError(cause, "Compute it first, and pass the array.") from None


def reject_transforms(model: cp.Problem) -> None:
    """Raise if the model has an expression that embeds another function or problem."""
    pending: list[Any] = [model.objective, *model.constraints]
    visited = set()
    while pending:
        node = pending.pop()
        if get_kind(node) in _TRANSFORMS:
            cause = f"{get_kind(node)} embeds another function or problem, which is not translated"
            raise DualbenchError(cause, "State its variables and constraints in the model itself.")
        if id(node) not in visited:
            visited.add(id(node))
            pending += node.args


def make_unsupported_error(node: Any) -> DualbenchError:
    """Return the error for an atom that no rule translates."""
    subject = f"{get_kind(node).removesuffix('Approx').lower()} in {format_node(node)}"
    if not node.variables():
        cause = f"{subject} is a function of parameters that has no translation to the problem language"
        return DualbenchError(cause, "Compute its value first, and pass that as one Parameter.")
    if node.is_qpwa() or not type(node).__module__.startswith("cvxpy."):
        cause = f"{subject} has no translation to the problem language"
        return DualbenchError(cause, "Compute its coefficients first, and pass them as one Parameter.")
    cause = f"{subject} is neither quadratic nor piecewise linear"
    return DualbenchError(cause, "It needs a cone, so the model is not a QP. A 2-norm must be squared.")
