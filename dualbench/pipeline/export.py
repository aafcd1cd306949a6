"""Exports a problem on its data for other solvers, as named matrices or as an MPS file."""

import gzip
import os
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from dualbench.derivation.derive import derive
from dualbench.duality.dualization import dualize
from dualbench.errors import DualbenchError, SourceLocation
from dualbench.files import get_suffix, write_atomically
from dualbench.formats.solver_files import mps_writer
from dualbench.formats.solver_files.from_instance import build_model
from dualbench.lowering.binding import check_program
from dualbench.lowering.instance import Instance
from dualbench.lowering.kernels import attach_gram
from dualbench.model.problem import Problem, require_problem
from dualbench.pipeline.compiled import CompiledProblem, compile_problem
from dualbench.pipeline.convexity import require_convex


def lower_problem(problem: Problem, data: Mapping[str, Any] | None) -> tuple[CompiledProblem, Instance]:
    """Validate and lower `problem` on `data`. A feature-space variable w stands for c in w = Σᵢ cᵢ Φ(xᵢ)."""
    require_problem(problem)
    compiled, values = compile_problem(problem).bind_data(problem, data)
    check_program(compiled.program, values)
    instance = Instance(compiled.program, values)
    if problem.kernel:
        instance = Instance(compiled.kernel_form.primal, attach_gram(problem.kernel, values))
    require_convex(instance)
    return compiled, instance


def write_mps(
    problem: Problem,
    path: str | os.PathLike[str],
    data: Mapping[str, Any] | None = None,
    *,
    dual: bool = False,
) -> tuple[int, int]:
    """Write `problem` or its derived dual to `path` as free MPS. Return the row and column counts."""
    output_path = os.fspath(path)
    if get_suffix(output_path) not in (".mps", ".qps"):
        cause = "the file would hold MPS, but its name says otherwise"
        raise DualbenchError(cause, "End the name in .mps, .qps or .mps.gz.", SourceLocation(output_path))
    compiled, instance = lower_problem(problem, data)
    if dual and compiled.program is compile_problem(problem).program:
        problem = derive(problem).dual
        _, instance = lower_problem(problem, data)
    elif dual:
        # Rows with infinite bounds were masked, and so are their multipliers in this dual.
        program = (compiled.kernel_form.dual if problem.kernel else dualize(compiled.program)).program
        problem = replace(problem, variables=program.variables, constraints=())
        instance = Instance(program, instance.values)
    elif problem.kernel and (features := compiled.kernel_form.feature_axes):
        cause = f"with a kernel, {' and '.join(features)} lives in feature space and has no columns"
        raise DualbenchError(cause, "Export the dual, with --dual.", problem.kernel.location)
    model = build_model(problem, instance)
    content = mps_writer.format_mps(model).encode()
    is_compressed = output_path.lower().endswith(".gz")
    write_atomically(output_path, gzip.compress(content, mtime=0) if is_compressed else content)
    return model.qp.A.shape
