"""Generation of readable, unique names."""

from collections.abc import Iterable, Sequence
from itertools import chain, count

from dualbench.expressions.origins import Role


class NameGenerator:
    """Generates names that differ from each other and from `used_names`."""

    def __init__(self, used_names: Iterable[str]) -> None:
        self.used_names = set(used_names)

    def generate_name(self, *preferred: str, suffixes: Sequence[str] = ("",)) -> str:
        """Reserve the first `preferred` name that is unused with every suffix, or else a numbered one."""
        numbered = (f"{preferred[0]}{k}" for k in count(2))
        name = next(n for n in chain(preferred, numbered) if self.is_unused(n, suffixes))
        self.used_names.update(name + suffix for suffix in suffixes)
        return name

    def generate_series(
        self, stems: Sequence[str], length: int, suffixes: Sequence[str] = ("",)
    ) -> list[str]:
        """Reserve one name, or stem1, stem2, … with the first of `stems` for which all are unused."""
        if length == 1:
            return [self.generate_name(*stems, suffixes=suffixes)]
        numbers, unused = range(1, length + 1), filter(self.is_unused, stems)
        candidates = (stem for stem in unused if all(self.is_unused(f"{stem}{k}", suffixes) for k in numbers))
        stem = next(candidates, stems[0])
        return [self.generate_name(f"{stem}{k}", suffixes=suffixes) for k in numbers]

    def is_unused(self, name: str, suffixes: Sequence[str] = ("",)) -> bool:
        return all(name + suffix not in self.used_names for suffix in suffixes)


# A chained constraint takes all three names.
CHAIN_SUFFIXES = ("", Role.LOWER.suffix, Role.UPPER.suffix)
INEQUALITY_STEMS = ("lambda", "mu", "eta", "rho", "kappa", "theta")
EQUALITY_STEMS = ("nu", "eta", "pi", "omega", "theta", "zeta")
# The two multipliers of an absolute value, their difference, and its bounds in the dual.
PAIR_SUFFIXES = (*CHAIN_SUFFIXES, Role.PLUS.suffix, Role.MINUS.suffix)
