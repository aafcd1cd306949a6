"""Write a convex QP as a textbook would; get its dual derived, solved and certified.

Each name is imported when it is first used, so that deriving never loads a numeric library.
"""

from importlib import import_module
from typing import Any

_MODULES = {
    "DualbenchError": "errors",
    "Problem": "model.problem",
    "load": "pipeline.loading",
    "parse": "language.parser",
    "write": "language.writer",
    "built_ins": "language.catalogue",
    "from_sympy": "interop.sympy_bridge.from_sympy",
    "from_cvxpy": "interop.cvxpy_bridge.importer",
    "to_cvxpy": "pipeline.cross_check",
    "write_mps": "pipeline.export",
    "derive": "derivation.derive",
    "Derivation": "derivation.derive",
    "solve": "pipeline.solve",
    "Result": "pipeline.result",
    "Status": "solvers.records",
    "verify": "verifier.verify",
    "Verification": "verifier.verification",
    "feature_map": "analysis.features",
    "check": "checker.check",
    "Verdict": "checker.verdict",
    "sweep": "pipeline.sweep",
    "report": "web.report",
    "solve_qp": "pipeline.solve_qp",
    "SVM": "svm.generic_estimator",
    **dict.fromkeys(("SVC", "SVR", "NuSVC", "NuSVR", "OneClassSVM"), "svm.standard_estimators"),
    "fit": "svm.fitting",
    "tune": "svm.tuning",
    "Model": "svm.model",
    "save_model": "svm.storage",
    "load_model": "svm.storage",
}
__all__ = list(_MODULES)


def __getattr__(name: str) -> Any:
    if name == "__version__":
        return import_module("importlib.metadata").version("dualbench")
    if name not in _MODULES:
        raise AttributeError(f"module 'dualbench' has no attribute {name!r}")
    globals()[name] = getattr(import_module(f"dualbench.{_MODULES[name]}"), name)
    return globals()[name]


def __dir__() -> list[str]:
    return __all__
