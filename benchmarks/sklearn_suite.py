"""Run scikit-learn's own SVM tests, from the installed package, on dualbench's estimators.

    python benchmarks/sklearn_suite.py [--verbose]

A case counts if it constructs or fits one of the five estimators. Each failure must match an entry of
`EXPLANATIONS`; the exit code is 1 if one does not.
"""

import io
import re
import sys
import tempfile
from collections import Counter
from contextlib import chdir, redirect_stdout
from functools import wraps

import pytest
import sklearn.svm
from harness import make_parser

import dualbench

ESTIMATOR_NAMES = ("SVC", "NuSVC", "SVR", "NuSVR", "OneClassSVM")
TEST_MODULES = ("sklearn.svm.tests.test_svm", "sklearn.svm.tests.test_sparse")
DIFFERENCE, WORDING, PRIVATE = "documented difference", "wording", "private attribute"
# (category, reason, pattern for "test id: failure message"). The first match applies.
EXPLANATIONS = [
    (DIFFERENCE, "probability", r"probability is True|test_probability|probA_probB|predict_proba"),
    (WORDING, "errors and warnings", r"Regex pattern did not match"),
    (DIFFERENCE, "negative weights", r"Weights cannot be negative"),
    (DIFFERENCE, "sparse input", r"(test_bad_input|test_sparse_precomputed).*DID NOT RAISE"),
    (DIFFERENCE, "kernel function of the wrong shape", r"test_svr_errors.*the kernel returned shape"),
    (DIFFERENCE, "NuSVC with margin 0", r"the margin rho is 0"),
    (PRIVATE, "_gamma, _n_support, _dual_coef_", r"no attribute '_|test_tweak_params"),
    (
        DIFFERENCE,
        "digits",
        r"::test_(libsvm_parameters|precomputed|svc_clone_with_callable_kernel|svc_ovr_tie_breaking"
        r"|custom_kernel_not_array_input|svm_with_infinite_C)\b.*AssertionError",
    ),
]


class Recorder:
    """A pytest plugin. `failures` maps each case that used an estimator to its message, or to None."""

    def __init__(self) -> None:
        self.is_used = False
        self.failures: dict[str, str | None] = {}

    def replace_estimators(self) -> None:
        for name in ESTIMATOR_NAMES:
            estimator = getattr(dualbench, name)
            setattr(sklearn.svm, name, estimator)
            estimator.__init__, estimator.fit = map(self.wrap_method, (estimator.__init__, estimator.fit))

    def wrap_method(self, method):
        @wraps(method)
        def record_call(*arguments, **keywords):
            self.is_used = True
            return method(*arguments, **keywords)

        return record_call

    def pytest_runtest_setup(self) -> None:
        self.is_used = False

    def pytest_runtest_makereport(self, item: pytest.Item, call: pytest.CallInfo[None]) -> None:
        if call.when == "call" and self.is_used:
            error = call.excinfo
            message = error and " ".join(f"{error.typename}: {error.value}".split())
            self.failures[f"{item.path.stem}::{item.name}"] = message


def explain_failure(case: str, message: str) -> tuple[str, str]:
    """Return the category and reason of the first matching entry of `EXPLANATIONS`."""
    for category, reason, pattern in EXPLANATIONS:
        if re.search(pattern, f"{case}: {message}"):
            return category, reason
    return "unexplained", f"{case}: {message[:300]}"


def main() -> int:
    parser = make_parser(__doc__)
    parser.add_argument("--verbose", action="store_true", help="list each failing case")
    args, recorder = parser.parse_args(), Recorder()
    recorder.replace_estimators()
    with tempfile.TemporaryDirectory() as directory, chdir(directory), redirect_stdout(io.StringIO()):
        pytest.main(["--pyargs", *TEST_MODULES, "-p", "no:cacheprovider", "--tb=no"], plugins=[recorder])
    failures = {case: message for case, message in recorder.failures.items() if message}
    total = len(recorder.failures)
    print(f"scikit-learn {sklearn.__version__}: {total - len(failures)} of {total} cases pass")
    counts = Counter(explain_failure(case, message) for case, message in failures.items())
    for (category, reason), count in sorted(counts.items()):
        print(f"{count:4}  {category:<22} {reason}")
    for case, message in failures.items() if args.verbose else ():
        print(f"{case}: {message[:300]}")
    return int(not total or any(category == "unexplained" for category, _ in counts))


if __name__ == "__main__":
    sys.exit(main())
