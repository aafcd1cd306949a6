"""Maintains Kc as c changes: cheaply in float32, and in float64 on demand."""

import numpy as np

from dualbench.solvers.records import Array
from dualbench.solvers.working_set.equalities import ROUNDING
from dualbench.solvers.working_set.records import Gram
from dualbench.solvers.working_set.threads import run_tasks

# Below this many rows the cache costs more than it saves.
_MIN_CACHED_SIZE = 2500
_ENTRIES_PER_TASK = 2**21


class KernelValues:
    """`values` is Kc in the tracked rows, and `noise` its typical float32 error.

    Free variables move in every iteration, so their rows of K are cached, within `memory` bytes.
    """

    def __init__(self, gram: Gram, c: Array, memory: int) -> None:
        self._gram = gram
        self._is_caching = gram.size >= _MIN_CACHED_SIZE and gram.factor is None
        # Allocation costs more than computing the kernel values, so the subproblems and the cache share one
        # array. Pages that are never written take no memory.
        self._arena, self._reserved = np.empty(memory // 16 * 16, np.uint8), memory // 32 * 16
        self._rows = np.arange(gram.size) if gram.representatives is None else np.unique(gram.representatives)
        self.track_rows(self._rows)
        self.recompute(c)

    def reserve_buffer(self, byte_count: int) -> Array:
        """Return `byte_count` bytes that are valid until the next call, shrinking the cache if necessary."""
        if byte_count > len(self._arena):
            return np.empty(byte_count, np.uint8)
        if byte_count > self._reserved:
            self._reserved = min(byte_count // 10 * 16 + 16, len(self._arena))
            self.track_rows(self._tracked)
        return self._arena[:byte_count]

    def track_rows(self, rows: Array) -> None:
        """Update only `rows`, which are in ascending order, until the next `recompute`. Clears the cache."""
        buffer = self._arena[self._reserved :].view(np.float32 if self._gram.float32_error else float)
        slots = min(len(buffer) // max(len(rows), 1), len(rows)) if self._is_caching else 0
        self._store = buffer[: slots * len(rows)].reshape(slots, len(rows))
        self._tracked, self._slot_rows, self._used = rows, np.zeros(slots, dtype=int), 0

    def recompute(self, c: Array) -> None:
        self.values, self.noise = self._gram.matvec(c), 0.0
        if self._tracked is not self._rows:
            self.track_rows(self._rows)

    def apply_change(self, change: Array, free_rows: Array) -> None:
        """Add `change` to c, overwriting `change`. `free_rows` are likely to change again."""
        length = float(np.linalg.norm(change))
        self.noise = float(np.hypot(self.noise, (self._gram.float32_error or ROUNDING) * length))
        if len(self._store) and length:
            self._cache_rows(free_rows, change)
            cached_rows = self._slot_rows[: self._used]
            self.values[self._tracked] += length * self._multiply_cached(change[cached_rows] / length)
            change[cached_rows] = 0.0
        if change.any():
            self.values[self._tracked] += self._gram.matvec_float32(change, self._tracked)

    def _cache_rows(self, free_rows: Array, change: Array) -> None:
        """Cache the missing `free_rows`, evicting only rows whose entry in `change` is 0."""
        row_mask = np.zeros(self._gram.size, dtype=bool)
        row_mask[free_rows] = True
        cached_rows = self._slot_rows[: self._used]
        is_unchanged = change[cached_rows] == 0
        idle = np.flatnonzero(is_unchanged & ~row_mask[cached_rows])
        evictable = np.flatnonzero(is_unchanged & row_mask[cached_rows])
        row_mask[cached_rows] = False
        slots = np.concatenate([idle, np.arange(self._used, len(self._store)), evictable])
        rows = np.flatnonzero(row_mask & (change != 0))[: len(slots)]
        if len(rows):
            slots = slots[: len(rows)]
            self._gram.store_rows(rows, self._tracked, self._store, slots)
            self._slot_rows[slots] = rows
            self._used = max(self._used, int(slots.max()) + 1)

    def _multiply_cached(self, weights: Array) -> Array:
        """Return `weights` times the cached rows, in chunks that do not depend on the thread count."""
        weights = weights.astype(self._store.dtype)
        height = max(_ENTRIES_PER_TASK // len(self._tracked), 32)
        tops = [top for top in range(0, self._used, height) if weights[top : top + height].any()]
        parts = np.empty((len(tops), len(self._tracked)), self._store.dtype)

        def multiply_chunk(task: int) -> None:
            part = weights[tops[task] : tops[task] + height]
            np.matmul(part, self._store[tops[task] : tops[task] + len(part)], out=parts[task])

        run_tasks(multiply_chunk, range(len(tops)))
        return parts.sum(axis=0, dtype=float)
