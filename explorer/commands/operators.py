"""`tunewright ops`, and `--import`."""

import inspect
import runpy
import sys
import traceback
from pathlib import Path

from tunewright.compiler.errors import InputError, unknown_name
from tunewright.explorer.commands.output import say, say_json
from tunewright.ops import registry
from tunewright.ops.templates.plan import USER_TEMPLATES


def run(pattern: str, as_json: bool) -> None:
    matches = {name: function for name, function in registry.OPERATORS.items() if pattern in name}
    if not matches:
        raise InputError(unknown_name("operator", pattern, registry.OPERATORS))
    for name, function in matches.items():
        signature, meaning = registry.signature_text(function), registry.summary(function)
        if as_json:
            say_json(name=name, signature=signature, meaning=meaning)
        else:
            say(f"{name}{signature}")
            if meaning:
                say(f"    {meaning}")


def import_operators(path: Path) -> None:
    """Every public function that the file defines becomes an operator."""
    if not path.is_file():
        raise InputError(f"the file {path} to import does not exist")
    sys.path.append(str(path.resolve().parent))
    try:
        names = runpy.run_path(str(path), run_name=path.stem)
    except Exception as error:  # the user's code may raise anything
        lines = [
            frame.lineno
            for frame in traceback.extract_tb(error.__traceback__)
            if frame.filename == str(path)
        ]
        raise InputError(
            f"{path}{''.join(f':{n}' for n in lines[-1:])}: {type(error).__name__}: {error}"
        ) from None
    for name, function in names.items():
        is_own = inspect.isfunction(function) and function.__module__ == path.stem
        if is_own and not name.startswith("_") and function not in USER_TEMPLATES.values():
            registry.operator(function, name)
