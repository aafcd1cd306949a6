"""The model file: a ZIP archive of one JSON document and some NumPy arrays. docs/svm.md has the format."""

import io
import json
import os
import zipfile
import zlib
from collections.abc import Mapping
from compression.zstd import ZstdError
from dataclasses import asdict
from lzma import LZMAError
from math import isfinite
from typing import Any

import numpy as np
from scipy import sparse

from dualbench.errors import DualbenchError, SourceLocation
from dualbench.expressions.kernels import KERNELS, Kernel
from dualbench.files import MAX_BYTES, get_unpacked_size, read_bytes, write_atomically
from dualbench.language.parser import parse_generated
from dualbench.language.writer import write
from dualbench.pipeline.training import Certificate
from dualbench.solvers.records import Array, Matrix, Residuals, Status
from dualbench.svm.columns import Columns
from dualbench.svm.encoding import Encoding
from dualbench.svm.kernels import needs_gamma, serialize_kernel, validate_kernel_parameter
from dualbench.svm.model import Model
from dualbench.svm.predictor import Predictor
from dualbench.svm.task import TaskKind

FORMAT, VERSION = "dualbench model", 2
_DOCUMENT = "model.json"
_COLUMN_FIELDS = {"has_header": bool, "is_libsvm": bool, "target": str, "target_position": int}
# What a damaged archive, document or array raises as it is read.
_CORRUPTION_ERRORS = (
    zipfile.BadZipFile, zlib.error, EOFError, OSError, ValueError, TypeError, LookupError, AttributeError,
    RuntimeError, OverflowError, LZMAError, ZstdError,
)  # fmt: skip


def save_model(model: Any, path: str | os.PathLike[str]) -> None:
    """Write `model`, a `Model` or a fitted dualbench estimator, to `path` atomically."""
    has_function = callable(getattr(model, "kernel", None))
    model = model if isinstance(model, Model) else _to_model(model)
    predictor, encoding = model.predictor, model.encoding
    if has_function or not isinstance(predictor.kernel, Kernel):
        remedy = "Give the kernel as a formula, such as 'exp(-norm1(u - v))', or as 'precomputed'."
        raise DualbenchError("a Python function as the kernel cannot be saved", remedy)
    document = {
        "format": FORMAT,
        # The lowest version that can hold the model, so that earlier releases read it where they can.
        "version": 1 if predictor.self_products is None else 2,
        "problem": write(predictor.problem),
        "kind": predictor.kind,
        "kernel": serialize_kernel(predictor.kernel),
        "tol": float(predictor.tol),
        "certificates": [asdict(certificate) for certificate in predictor.certificates],
        "columns": vars(model.columns),
        "words": {str(column): words for column, words in encoding.categories.items()},
        "classes": model.classes,
        "spellings": model.class_texts,
        "target_centre": model.target_centre,
        "target_scale": model.target_scale,
    }
    names = "support", "points", "coefficients", "offsets", "normals"
    arrays = {name: getattr(predictor, name) for name in names}
    arrays |= {"centre": encoding.centre, "scale": encoding.scale, "self_products": predictor.self_products}
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w") as archive:
        for name, content in {_DOCUMENT: json.dumps(document).encode(), **_serialize_arrays(arrays)}.items():
            # Without a date, the same model is the same file.
            archive.writestr(zipfile.ZipInfo(name), content, zipfile.ZIP_DEFLATED, 1)
    write_atomically(os.fspath(path), buffer.getvalue())


def load_model(path: str | os.PathLike[str]) -> Model:
    """Read the model that `save_model`, `dualbench fit` or `dualbench tune` wrote to `path`."""
    content, location = read_bytes(os.fspath(path)), SourceLocation(os.fspath(path))
    remedy = "Make one with: dualbench fit TABLE -o MODEL."
    format_error = DualbenchError("this is not a dualbench model", remedy, location)
    if not content.startswith(b"PK") or _DOCUMENT.encode() not in content:
        raise format_error
    try:
        with zipfile.ZipFile(io.BytesIO(content)) as archive:
            if get_unpacked_size(archive) > 4 * MAX_BYTES:
                raise ValueError(f"it unpacks past the limit of {4 * MAX_BYTES:,} bytes")
            document = json.loads(archive.read(_DOCUMENT))
            is_model = isinstance(document, dict) and document.get("format") == FORMAT
            if is_model and (type(document["version"]) is not int or document["version"] < 1):
                raise ValueError("its version is not a positive integer")
            if is_model and document["version"] <= VERSION:
                return _read_model(document, archive)
    except _CORRUPTION_ERRORS as error:
        detail = "its archive is incomplete" if "not a zip" in str(error) else str(error).splitlines()[0:1]
        cause = f"the model file is damaged or truncated: {''.join(detail)[:100]}"
        raise DualbenchError(cause, "Copy it again, or fit the model again.", location) from None
    if not is_model:
        raise format_error
    cause = f"the model has format version {document['version']}, and this dualbench reads up to {VERSION}"
    raise DualbenchError(cause, "Upgrade dualbench.", location)


def _to_model(estimator: Any) -> Model:
    predictor = getattr(estimator, "predictor_", None)
    if not isinstance(predictor, Predictor):
        cause = f"this {type(estimator).__name__} is neither a Model nor a fitted dualbench estimator"
        raise DualbenchError(cause, "Fit it first. For a model that scales its features, use dualbench.fit.")
    has_header = hasattr(estimator, "feature_names_in_")
    names = estimator.feature_names_in_ if has_header else (f"x{k + 1}" for k in range(predictor.width))
    classes = tuple(estimator.classes_.tolist()) if predictor.class_count else ()
    if not all(isinstance(label, str | int | float) for label in classes):
        raise DualbenchError("only classes that are text or numbers can be saved", "Convert the labels.")
    target = "" if predictor.kind == TaskKind.OUTLIER_DETECTOR else estimator.target_name_in_
    columns = Columns(tuple(names), has_header, False, target, predictor.width)
    encoding = Encoding(np.zeros(predictor.width), np.ones(predictor.width), {})
    return Model(predictor, columns, encoding, classes, tuple(map(str, classes)))


def _serialize_arrays(arrays: Mapping[str, Matrix | None]) -> dict[str, bytes]:
    members = {}
    for name, array in arrays.items():
        parts = {} if array is None else {name: array}
        if array is not None and sparse.issparse(array):
            parts = {f"{name}.{part}": getattr(array, part) for part in ("data", "indices", "indptr")}
        for key, part in parts.items():
            np.save(buffer := io.BytesIO(), part, allow_pickle=False)
            members[f"{key}.npy"] = buffer.getvalue()
    return members


def _require_valid(condition: object, field_name: str) -> None:
    if not condition:
        raise ValueError(f"its field '{field_name}' is invalid")


def _get_field(fields: Mapping[str, Any], name: str, *types: type) -> Any:
    _require_valid(name in fields and type(fields[name]) in types, name)
    return fields[name]


def _get_number(fields: Mapping[str, Any], name: str) -> float:
    number = float(_get_field(fields, name, int, float))
    _require_valid(isfinite(number), name)
    return number


def _get_strings(fields: Mapping[str, Any], name: str) -> tuple[str, ...]:
    strings = tuple(_get_field(fields, name, list))
    _require_valid(all(isinstance(text, str) for text in strings), name)
    return strings


def _read_array(archive: zipfile.ZipFile, name: str, kind: str = "f") -> Array:
    array = np.load(io.BytesIO(archive.read(f"{name}.npy")), allow_pickle=False)
    _require_valid(array.dtype.kind == kind and np.isfinite(array).all(), name)
    return array


def _read_matrix(archive: zipfile.ZipFile, name: str, *shape: int) -> Matrix:
    if f"{name}.data.npy" not in archive.namelist():
        array = _read_array(archive, name)
        _require_valid(array.shape == shape, name)
        return array
    _require_valid(len(shape) == 2, name)
    index_arrays = (_read_array(archive, f"{name}.{part}", "i") for part in ("indices", "indptr"))
    matrix = sparse.csr_array((_read_array(archive, f"{name}.data"), *index_arrays), shape)
    matrix.check_format()
    return matrix


def _read_model(document: Mapping[str, Any], archive: zipfile.ZipFile) -> Model:
    """Raise ValueError for a field of the wrong type or value."""
    stored = document["columns"]
    fields = {name: _get_field(stored, name, field_type) for name, field_type in _COLUMN_FIELDS.items()}
    columns = Columns(_get_strings(stored, "names"), **fields)
    words = {int(key): _get_strings(document["words"], key) for key in _get_field(document, "words", dict)}
    classes, class_texts = tuple(_get_field(document, "classes", list)), _get_strings(document, "spellings")
    count, class_types = len(columns.names), set(map(type, classes))
    _require_valid(count and all(0 <= k < count for k in words), "columns")
    _require_valid(0 <= columns.target_position <= count, "columns")
    _require_valid(all(0 < len(set(categories)) == len(categories) for categories in words.values()), "words")
    is_numeric = class_types <= {int, float, bool} and all(map(isfinite, classes))
    _require_valid(class_types <= {str} or is_numeric, "classes")
    _require_valid(len(classes) == len(set(classes)) == len(class_texts), "classes")
    centres, scales = (_read_matrix(archive, name, count - len(words)) for name in ("centre", "scale"))
    encoding = Encoding(centres, scales, words)
    centre, scale = _get_number(document, "target_centre"), _get_number(document, "target_scale")
    _require_valid((encoding.scale > 0).all() and scale > 0, "scaling")
    predictor = _read_predictor(document, archive, encoding.width, len(classes))
    return Model(predictor, columns, encoding, classes, class_texts, centre, scale)


def _read_predictor(
    document: Mapping[str, Any], archive: zipfile.ZipFile, width: int, class_count: int
) -> Predictor:
    kind, support = TaskKind(document["kind"]), _read_array(archive, "support", "i")
    _require_valid(class_count >= 2 if kind == TaskKind.CLASSIFIER else not class_count, "classes")
    function_count, count = max(class_count * (class_count - 1) // 2, 1), len(support)
    problem = parse_generated(_get_field(document, "problem", str))
    kernel = _read_kernel(document, problem.kernel)
    precomputed = kernel.name == "precomputed"
    _require_valid(support.ndim == 1 and (support >= 0).all(), "support")
    _require_valid(not precomputed or (support < width).all(), "support")
    certificates, tol = tuple(map(_read_certificate, document["certificates"])), _get_number(document, "tol")
    has_self_products = document["version"] >= 2
    _require_valid(0 < tol < 1, "tol")
    _require_valid(not (has_self_products and precomputed), "kernel")
    _require_valid(len(certificates) == function_count, "certificates")
    return Predictor(
        problem=problem,
        kind=kind,
        kernel=kernel,
        width=width,
        class_count=class_count,
        support=support,
        points=_read_matrix(archive, "points", *((0, 0) if precomputed else (count, width))),
        coefficients=sparse.csr_array(_read_matrix(archive, "coefficients", count, function_count)),
        offsets=_read_matrix(archive, "offsets", function_count),
        normals=_read_matrix(archive, "normals", width, function_count) if kernel.name == "linear" else None,
        certificates=certificates,
        tol=tol,
        self_products=_read_matrix(archive, "self_products", function_count) if has_self_products else None,
    )


def _read_certificate(fields: Mapping[str, Any]) -> Certificate:
    """An uncertified fit may have values that are not finite."""
    numbers = [_get_field(fields, name, int, float) for name in ("objective", "dual_objective", "violation")]
    residuals = {name: _get_field(fields["residuals"], name, int, float) for name in fields["residuals"]}
    rounds, side = _get_field(fields, "rounds", int), _get_field(fields, "side", str)
    objective, dual_objective, violation = numbers
    status = Status(fields["status"])
    _require_valid(status in (Status.OPTIMAL, Status.STATIONARY, Status.INACCURATE), "status")
    return Certificate(status, objective, dual_objective, violation, Residuals(**residuals), rounds, side)


def _read_kernel(document: Mapping[str, Any], stated: Kernel | None) -> Kernel:
    """Return the stored kernel. A formula kernel is the one `stated` in the problem."""
    parameters = _get_field(document, "kernel", dict)
    name = _get_field(parameters, "name", str)
    if stated and name == stated.name == "formula":
        return stated
    keys = parameters.keys() - {"name"}
    _require_valid(name in KERNELS and keys <= KERNELS[name].defaults.keys(), "kernel")
    kernel = Kernel(name, {key: _get_number(parameters, key) for key in parameters if key in keys})
    _require_valid(not needs_gamma(kernel), "kernel")
    for key in keys:
        validate_kernel_parameter(key, kernel.parameters[key])
    return kernel
