"""The calls to Dask, with its many errors turned into ours."""

import importlib
import uuid
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from typing import Any, TypeAlias

from tunewright.compiler.errors import InputError
from tunewright.tuner.errors import TuningError

_SECONDS_TO_ANSWER = 10  # for the scheduler, or for a worker that is asked about itself
_SECONDS_TO_PART = 2

Future: TypeAlias = Any  # Dask's, which is imported only when it is needed


class DaskConnection:
    def __init__(self, cluster: Any) -> None:
        """From a scheduler's address, or from a client that stays the caller's to close."""
        self._owns_client = isinstance(cluster, str)
        self._client = _connect(cluster) if self._owns_client else cluster

    def worker_names(self) -> dict[str, str]:
        """Of those that are there now, by address."""
        client = self._client
        with _reaching_scheduler():
            workers = client.sync(
                client.scheduler.identity, n_workers=-1, callback_timeout=_SECONDS_TO_ANSWER
            )["workers"]
        return {address: str(worker["name"]) for address, worker in workers.items()}

    def ask(
        self,
        addresses: Sequence[str],
        function: Callable[..., Any],
        *arguments: Any,
        timeout: float = _SECONDS_TO_ANSWER,
    ) -> dict[str, Any]:
        """Call a function on each of these workers. By address, its result or what it raised."""
        if not addresses:
            return {}
        with _reaching_scheduler():
            answers: dict[str, Any] = self._client.run(
                function, *arguments, workers=addresses, on_error="return", callback_timeout=timeout
            )
        return answers

    def submit(self, address: str, function: Callable[..., Any], *arguments: Any) -> Future:
        key = f"tunewright-{uuid.uuid4().hex}"
        with _reaching_scheduler():
            return self._client.submit(
                _call, function, _Sealed(arguments), workers=[address], key=key
            )

    def close(self, addresses: Sequence[str], farewell: Callable[[], None]) -> None:
        """These workers call `farewell` first, if they can still be reached."""
        with suppress(TuningError):
            self.ask(addresses, farewell, timeout=_SECONDS_TO_PART)
        if self._owns_client:
            with suppress(Exception):  # its scheduler may be gone
                self._client.close(timeout=_SECONDS_TO_PART)


def result_of(future: Future) -> Any:
    """None if it was lost with its worker or its scheduler."""
    failure = future.exception() if future.status == "error" else None
    if isinstance(failure, InputError | TuningError):
        raise failure
    try:
        return future.result(timeout=_SECONDS_TO_ANSWER)
    except Exception as error:
        is_dasks_own = type(error).__module__.startswith("distributed")
        if future.status == "error" and not is_dasks_own:
            raise TuningError(f"a worker failed: {error!r}") from error
        return None


class _Sealed:
    """Dask would look through plain tuples and lists for futures, slowly, and rebuild them."""

    def __init__(self, arguments: tuple[Any, ...]) -> None:
        self.arguments = arguments


def _call(function: Callable[..., Any], sealed: _Sealed) -> Any:
    return function(*sealed.arguments)


@contextmanager
def _reaching_scheduler() -> Iterator[None]:
    try:
        yield
    except Exception as error:  # Dask has many ways to say so
        raise TuningError(
            f"the Dask scheduler is lost ({type(error).__name__}); the log can be resumed"
        ) from error


def _connect(address: str) -> Any:
    try:
        distributed = importlib.import_module("distributed")
    except ImportError:
        raise InputError("a cluster needs Dask: install tunewright's `cluster` extra") from None
    try:
        return distributed.Client(address, timeout=_SECONDS_TO_ANSWER, set_as_default=False)
    except (TypeError, ValueError) as error:
        raise InputError(f"the cluster's address {address!r} cannot be used: {error}") from None
    except OSError:
        raise TuningError(f"no Dask scheduler answers at {address}") from None
