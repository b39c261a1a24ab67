"""Which workers a cluster has, and what they can measure."""

import time
import warnings
from collections.abc import Iterable, Sequence

from tunewright.compiler.backends.device import Device
from tunewright.compiler.errors import InputError
from tunewright.tuner.errors import TuningError
from tunewright.tuner.measuring.cluster import remote
from tunewright.tuner.measuring.cluster.connection import DaskConnection
from tunewright.tuner.measuring.cluster.remote import Hardware

SECONDS_WITHOUT_WORKERS = 15
SECONDS_BETWEEN_UPDATES = 0.5


class Roster:
    """Each worker is asked about itself once, when it is first seen."""

    def __init__(self, connection: DaskConnection, target_name: str) -> None:
        self.names: dict[str, str] = {}  # of those that were there at the last update, by address
        self._connection = connection
        self._target_name = target_name
        self._usable: dict[str, Hardware] = {}
        self._refused: dict[str, str] = {}  # with the reason

    def addresses_of(self, device: Device) -> list[str]:
        return [
            address
            for address in self.names
            if address in self._usable and self._usable[address].target.device == device
        ]

    def choose(self, wanted: str | None) -> Hardware:
        """Wait for workers, and pick a device by its number or by a part of its name."""
        deadline = time.monotonic() + SECONDS_WITHOUT_WORKERS
        self._update()
        while not self.names:
            if time.monotonic() > deadline:
                raise TuningError("the cluster has no workers")
            time.sleep(SECONDS_BETWEEN_UPDATES)
            self._update()
        if not self._usable:
            raise InputError(f"no worker can be used: {'; '.join(self._refused.values())}")
        _warn_of(self._refused.values())
        return _chosen(_one_of_each_device(self._usable.values()), wanted)

    def update(self) -> None:
        _warn_of(self._update())

    def _update(self) -> list[str]:
        """Returns why any of the new workers are refused."""
        names = self._connection.worker_names()
        known = self._usable.keys() | self._refused.keys()
        new = [address for address in names if address not in known]
        versions = self._connection.ask(new, remote.version)
        matching = [address for address in new if versions.get(address) == remote.version()]
        answers = versions | self._connection.ask(matching, remote.describe, self._target_name)
        for address in new:
            answer = answers.get(address)
            if isinstance(answer, Hardware):
                self._usable[address] = answer
            else:
                self._refused[address] = f"the worker {names[address]} {_why_refused(answer)}"
        self.names = names
        return [self._refused[address] for address in new if address in self._refused]


def _why_refused(answer: object) -> str:
    """The answer is another version, or an exception."""
    if isinstance(answer, str):
        return f"has tunewright {answer}, not {remote.version()}"
    return f"cannot measure: {answer}"


def _warn_of(refusals: Iterable[str]) -> None:
    for refusal in refusals:
        warnings.warn(f"{refusal}; it is not used", stacklevel=2)


def _one_of_each_device(workers: Iterable[Hardware]) -> list[Hardware]:
    """In the order of their names. The least memory counts, since a job may go to any worker."""
    smallest: dict[Device, Hardware] = {}
    for hardware in sorted(workers, key=lambda hardware: hardware.memory_bytes):
        smallest.setdefault(hardware.target.device, hardware)
    return [smallest[device] for device in sorted(smallest, key=str)]


def _chosen(kinds: Sequence[Hardware], wanted: str | None) -> Hardware:
    names = {str(number): str(kind.target.device) for number, kind in enumerate(kinds, 1)}
    if wanted is None:
        matches = list(kinds)
    elif wanted.isdecimal():
        matches = [kind for number, kind in zip(names, kinds) if number == wanted]
    else:
        matches = [kind for kind in kinds if wanted and wanted in str(kind.target.device)]
    if len(matches) != 1:
        listed = "; ".join(f"{number}: {name}" for number, name in names.items())
        raise InputError(
            "choose one of the cluster's devices with --device, "
            f"by its number or a part of its name. {listed}"
        )
    return matches[0]
