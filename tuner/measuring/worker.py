"""A child process that may crash or hang, and the handle to it."""

import contextlib
import gc
import os
import resource
import signal
import socket
import subprocess
import sys
import threading
from multiprocessing.connection import Connection
from typing import Any

from tunewright.compiler.backends.target import Target
from tunewright.compiler.errors import InputError
from tunewright.tuner.measuring.bench import Bench
from tunewright.tuner.measuring.messages import Outcome

_OBJECTS_BETWEEN_COLLECTIONS = 50_000  # lowering makes many small objects, and few cycles


class WorkerLost(Exception):
    """The process is gone. `outcome` says how."""

    def __init__(self, status: str, detail: str) -> None:
        super().__init__(status, detail)
        self.outcome = Outcome(status, detail=detail)


class Worker:
    """A request names a method of `Bench`. Its answer is that method's result, or an exception."""

    def __init__(self, target: Target) -> None:
        ours, theirs = socket.socketpair()
        # The BLAS behind the reference must leave no threads spinning while a candidate is timed.
        settings = {
            "OPENBLAS_NUM_THREADS": "1",
            "PYTHONPATH": os.pathsep.join(filter(None, sys.path)),
        }
        program = f"from {__name__} import serve; serve({theirs.fileno()})"
        with theirs:
            self._process = subprocess.Popen(
                [sys.executable, "-P", "-c", program],
                stdin=subprocess.PIPE,
                stdout=subprocess.DEVNULL,
                pass_fds=[theirs.fileno()],
                env=os.environ | settings,
                start_new_session=True,  # Ctrl-C is for the parent to handle
            )
        self.connection = Connection(ours.detach())
        self.connection.send(target)
        self.requests = 0
        self.jobs: list[str] = []  # those that it has set up

    @property
    def is_closed(self) -> bool:
        return self.connection.closed

    def send(self, method: str, *arguments: Any) -> None:
        self.requests += 1
        with contextlib.suppress(ConnectionError):  # `receive` will say why
            self.connection.send((method, arguments))

    def receive(self, timeout: float | None) -> Any:
        try:
            if not self.connection.poll(timeout):
                self.close()
                raise WorkerLost("timeout", f"no answer within {timeout:.3g} s")
            answer = self.connection.recv()
        except (EOFError, ConnectionError):
            return_code = self._process.wait()
            self.close()
            raise WorkerLost("crashed", _cause_of_death(return_code)) from None
        if isinstance(answer, Exception):
            self.close()
            raise answer
        return answer

    def call(self, method: str, *arguments: Any, timeout: float | None) -> Any:
        self.send(method, *arguments)
        return self.receive(timeout)

    def close(self) -> None:
        self._process.kill()
        self._process.communicate()
        self.connection.close()


def serve(descriptor: int) -> None:
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    threading.Thread(target=_leave_with_parent, daemon=True).start()
    connection = Connection(descriptor)
    with contextlib.suppress(EOFError, ConnectionError):
        bench = Bench(connection.recv())
        gc.freeze()
        gc.set_threshold(_OBJECTS_BETWEEN_COLLECTIONS)
        while True:
            method, arguments = connection.recv()
            try:
                answer = getattr(bench, method)(*arguments)
            except InputError as error:
                answer = error
            except Exception as error:  # whatever it was, this process can no longer be trusted
                answer = WorkerLost("crashed", f"{type(error).__name__}: {error}")
            connection.send(answer)


def _cause_of_death(return_code: int) -> str:
    if return_code < 0:
        return signal.strsignal(-return_code) or ""
    return f"exit status {return_code}"


def _leave_with_parent() -> None:
    """The pipe closes however the parent ends, and a hung kernel does not hold the GIL."""
    os.read(sys.stdin.fileno(), 1)
    os._exit(0)
