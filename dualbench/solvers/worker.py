"""Run a solver in a worker process, so that Ctrl-C and the time limit can stop it.

PIQP holds the GIL until it finishes, and neither it nor OSQP's factorization checks a timeout. A worker
is a new interpreter, so it inherits no lock and runs none of the host's main module. Idle workers are reused.
"""

import atexit
import os
import pickle
import subprocess
import sys
import threading
import time
from collections.abc import Callable, Generator, Iterator
from contextlib import suppress
from queue import Empty, SimpleQueue
from typing import Any

# A solver that does check its timeout gets this long to send its last point.
_GRACE_SECONDS = 0.2
# On Windows, Ctrl-C does not end a wait.
_POLL_SECONDS = 0.1
_MAX_IDLE_WORKERS = 2
_SERVER = (
    "import pickle, sys; sys.path[:] = pickle.load(sys.stdin.buffer); "
    f"from {__name__} import serve_requests; serve_requests()"
)
# Its input closes when the host ends, even by SIGKILL. The worker cannot see that while PIQP runs.
_WATCHDOG = "import os, signal, sys; sys.stdin.buffer.read(); os.kill(int(sys.argv[1]), signal.SIGTERM)"
_ITEM, _END, _ERROR, _EXIT = range(4)


class WorkerError(ChildProcessError):
    """The worker process ended before it answered."""


def _start_python(flags: str, code: str, *arguments: str, stdout: int) -> subprocess.Popen[bytes]:
    """In a session of its own, the process does not receive the terminal's Ctrl-C."""
    command = [sys.executable, flags, "-c", code, *arguments]
    return subprocess.Popen(
        command, stdin=subprocess.PIPE, stdout=stdout, stderr=subprocess.DEVNULL, start_new_session=True
    )


class _Worker:
    def __init__(self) -> None:
        self.process = _start_python("-P", _SERVER, stdout=subprocess.PIPE)
        self._watchdog = _start_python("-IS", _WATCHDOG, str(self.process.pid), stdout=subprocess.DEVNULL)
        self._replies: SimpleQueue[tuple[int, Any]] = SimpleQueue()
        threading.Thread(target=self._read_replies, daemon=True).start()
        self.send_request(sys.path)

    def _read_replies(self) -> None:
        assert self.process.stdout
        try:
            with self.process.stdout as stream, suppress(EOFError, OSError, pickle.UnpicklingError):
                while True:
                    self._replies.put(pickle.load(stream))
        finally:
            self._replies.put((_EXIT, None))

    def send_request(self, request: object) -> None:
        assert self.process.stdin
        # If the worker has died, `receive_reply` reports that.
        with suppress(OSError):
            pickle.dump(request, self.process.stdin)
            self.process.stdin.flush()

    def receive_reply(self, deadline: float) -> tuple[int, Any] | None:
        """Return the next reply, or None once `time.monotonic()` passes `deadline`."""
        while time.monotonic() < deadline:
            with suppress(Empty):
                return self._replies.get(timeout=_POLL_SECONDS)
        return None

    def stop(self) -> None:
        for process in (self._watchdog, self.process):
            process.kill()
            process.wait()
            assert process.stdin
            with suppress(OSError):
                process.stdin.close()


# Keyed by process ID, since a host that forks must not share its workers.
_idle_workers: dict[int, list[_Worker]] = {}


def _get_idle_workers() -> list[_Worker]:
    return _idle_workers.setdefault(os.getpid(), [])


@atexit.register
def stop_idle_workers() -> None:
    with suppress(IndexError):
        while True:
            _get_idle_workers().pop().stop()


def _acquire_worker() -> _Worker:
    with suppress(IndexError):
        while (worker := _get_idle_workers().pop()).process.poll() is not None:
            worker.stop()
        return worker
    return _Worker()


def iterate_in_worker[Item](
    function: Callable[..., Iterator[Item]], arguments: tuple[Any, ...], deadline: float, is_long: bool = True
) -> Generator[Item]:
    """Yield the items of `function`(*`arguments`), each computed on request, until `deadline`.

    Unless `is_long`, or if no interpreter can be started, they are computed in this process.
    """
    worker = None
    if is_long and sys.executable and not getattr(sys, "frozen", False):
        with suppress(OSError):
            worker = _acquire_worker()
    if worker is None:
        yield from function(*arguments)
        return
    request: object = (function, arguments)
    is_idle = False
    try:
        while True:
            is_idle = False
            worker.send_request(request)
            if (reply := worker.receive_reply(deadline + _GRACE_SECONDS)) is None:
                return
            kind, value = reply
            if kind == _EXIT:
                raise WorkerError(f"the solver's process ended with exit code {worker.process.wait()}")
            is_idle, request = True, None
            if kind == _ERROR:
                raise value
            if kind == _END:
                return
            yield value
    finally:
        if is_idle and len(_get_idle_workers()) < _MAX_IDLE_WORKERS:
            # An empty job frees the memory of this one.
            worker.send_request(())
            _get_idle_workers().append(worker)
        else:
            worker.stop()


def serve_requests() -> None:
    """The worker's loop. A request is a function with its arguments, None for the next item, or ()."""
    replies = os.fdopen(os.dup(sys.stdout.fileno()), "wb")
    # What a solver prints must not reach the replies.
    os.dup2(sys.stderr.fileno(), sys.stdout.fileno())
    items: Iterator[Any] = iter(())
    while True:
        request = pickle.load(sys.stdin.buffer)
        if request == ():
            items = iter(())
            continue
        try:
            items = request[0](*request[1]) if request else items
            reply: tuple[int, Any] = _ITEM, next(items)
        except StopIteration:
            reply = _END, None
        except Exception as error:
            reply = _ERROR, error
        pickle.dump(reply, replies)
        replies.flush()
