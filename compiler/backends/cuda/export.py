"""A kernel as PTX, with a JSON file that says how to launch it."""

import json

from tunewright.compiler.backends.device import Device
from tunewright.compiler.backends.target import Binary
from tunewright.compiler.runtime.signature import Parameter, Signature


def export_files(
    binary: Binary, signature: Signature, device: Device, name: str, title: str
) -> dict[str, bytes]:
    """The files, by their names."""
    parameters = [
        *(_described(parameter, "input") for parameter in signature.inputs),
        *(_described(parameter, "output") for parameter in signature.outputs),
        {"name": "prepared", "bytes": binary.prepared_bytes},
        {"name": "scratch", "bytes": binary.scratch_bytes},
    ]
    description = {
        "workload": title,
        "architecture": device.isa,
        "parameters": parameters,
        "prepare": [launch._asdict() for launch in binary.prepare_launches],
        "run": [launch._asdict() for launch in binary.run_launches],
    }
    return {
        f"{name}.ptx": binary.code,
        f"{name}.json": json.dumps(description, indent=2).encode() + b"\n",
    }


def _described(parameter: Parameter, role: str) -> dict[str, object]:
    return {
        "name": parameter.name,
        "role": "const" if parameter.const else role,
        "dtype": parameter.dtype_name,
        "shape": parameter.shape,
    }
