"""An immutable dictionary that, unlike `types.MappingProxyType`, can be pickled."""

from typing import Any, NoReturn


class FrozenDict(dict[str, Any]):
    """Problems are shared and their derivations are cached, so their mappings must not change."""

    def _reject_change(self, *arguments: Any, **keywords: Any) -> NoReturn:
        raise TypeError(
            'a problem cannot be changed. Pass other data to each call, as in solve(problem, {"C": 5}).'
        )

    __setitem__ = __delitem__ = __ior__ = clear = pop = popitem = setdefault = update = _reject_change

    def __reduce__(self) -> tuple[type[FrozenDict], tuple[dict[str, Any]]]:
        return FrozenDict, (dict(self),)
