"""A target as logs and saved kernels describe it."""

import msgspec


class Device(msgspec.Struct, frozen=True, omit_defaults=True, gc=False):
    """The identity of a target in logs. Times are only ever compared on one device."""

    kind: str
    model: str
    isa: str
    threads: int
    winograd: bool = True

    @property
    def spec(self) -> str:
        """The name of the target that has this device's settings."""
        threads = f",threads={self.threads}" * (self.kind == "cpu")
        return f"{self.kind}:{self.isa}{threads}{',winograd=off' * (not self.winograd)}"

    def __str__(self) -> str:
        details = [self.isa, f"{self.threads} thread{'s' * (self.threads != 1)}"]
        return f"{self.model} ({', '.join(details + ['no Winograd'] * (not self.winograd))})"
