"""A fit and a prediction score, as text and as JSON."""

from dataclasses import asdict
from typing import Any

from dualbench.expressions.kernels import Kernel
from dualbench.rendering.numbers import format_number
from dualbench.rendering.serialization import to_json_value
from dualbench.svm.columns import format_names
from dualbench.svm.encoding import find_case_variants
from dualbench.svm.fitting import TrainingData
from dualbench.svm.kernels import serialize_kernel
from dualbench.svm.model import Model, Score
from dualbench.svm.task import TaskKind


def _get_parameters(data: TrainingData) -> dict[str, float]:
    values = data.options.task.resolve_givens(data.options.givens)
    return {name: float(value) for name, value in values.items() if not hasattr(value, "__len__")}


def summarize_fit(data: TrainingData, model: Model, path: str) -> dict[str, Any]:
    kernel = model.predictor.kernel
    assert isinstance(kernel, Kernel)
    document = {
        **asdict(model.certificate),
        "problem": data.options.task.source,
        "kind": model.predictor.kind,
        "parameters": _get_parameters(data),
        "kernel": serialize_kernel(kernel),
        "rows": len(data.features),
        "features": len(model.columns.names),
        "target": model.columns.target or None,
        "scale_target": data.scale_target,
        "classes": model.classes,
        "support_vectors": len(model.predictor.support),
        "model": path,
    }
    return to_json_value(document)


def describe_fit(data: TrainingData, model: Model, path: str) -> str:
    kernel, certificate, columns = model.predictor.kernel, model.certificate, model.columns
    assert isinstance(kernel, Kernel)
    kernel_parameters = ", ".join(f"{k}={format_number(float(v))}" for k, v in kernel.parameters.items())
    settings = [f"{name} = {format_number(value)}" for name, value in _get_parameters(data).items()]
    categorical = [columns.names[column] for column in model.encoding.categories]
    features = f"{len(columns.names):,}" + ", standardised" * data.scale
    target = f"'{columns.target}'" if model.predictor.kind != TaskKind.OUTLIER_DETECTOR else ""
    classes = f", with {len(model.classes)} classes: {format_names(model.class_texts)}" * bool(model.classes)
    lines = {
        "problem": ", ".join([data.options.task.source, *settings]),
        "kernel": kernel.name + f"({kernel_parameters})" * bool(kernel_parameters),
        "rows": f"{len(data.features):,}",
        "features": features + f"; text in {format_names(categorical)}" * bool(categorical),
        "target": target + ", standardised" * data.scale_target + classes,
        "support vectors": f"{len(model.predictor.support):,}" * data.options.task.allows_kernel,
        "status": f"{certificate.status}, with KKT residuals up to {certificate.residuals.maximum:.1e}",
    }
    return "\n".join([*(f"{name:<17}{text}" for name, text in lines.items() if text), f"Wrote {path}."])


def list_category_warnings(model: Model) -> list[str]:
    categories = {model.columns.names[column]: values for column, values in model.encoding.categories.items()}
    return [
        f"In the column '{name}', {format_names(similar)} count as different words."
        for name, values in {**categories, model.columns.target: model.class_texts}.items()
        if (similar := find_case_variants(values))
    ]


def summarize_score(score: Score) -> dict[str, float]:
    error = {} if score.error is None else {"rmse": score.error}
    return {score.name: score.value, "rows": score.row_count, **error}


def describe_score(score: Score) -> str:
    rows = f"{score.row_count:,} rows"
    if score.error is None:
        return f"accuracy {score.value:.4f} ({round(score.value * score.row_count):,} of {rows})"
    return f"r2 {score.value:.4f}, rmse {score.error:.6g} ({rows})"
