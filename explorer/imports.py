"""`--import`: every public function that a file defines becomes an operator."""

import inspect
import runpy
import sys
import traceback
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from tunewright.compiler.errors import InputError
from tunewright.ops import registry
from tunewright.ops.templates.plan import USER_TEMPLATES

_local_modules: set[str] = set()  # those that the files imported from their own folders


def import_files(paths: Iterable[Path]) -> None:
    """A second call runs the files as they are now, with the modules beside them."""
    for name in _local_modules:
        sys.modules.pop(name, None)
    _local_modules.clear()
    for path in paths:
        for name, function in _run(path).items():
            is_own = inspect.isfunction(function) and function.__module__ == path.stem
            if is_own and not name.startswith("_") and function not in USER_TEMPLATES.values():
                registry.operator(function, name)


def _run(path: Path) -> dict[str, Any]:
    if not path.is_file():
        raise InputError(f"the file {path} to import does not exist")
    folder = path.resolve().parent
    if str(folder) not in sys.path:
        sys.path.append(str(folder))
    before = set(sys.modules)
    try:
        return runpy.run_path(str(path), run_name=path.stem)
    except Exception as error:  # the user's code may raise anything
        frames = traceback.extract_tb(error.__traceback__)
        lines = [frame.lineno for frame in frames if frame.filename == str(path)]
        place = f"{path}:{lines[-1]}" if lines else path
        raise InputError(f"{place}: {type(error).__name__}: {error}") from None
    finally:
        imported = sys.modules.keys() - before
        _local_modules.update(name for name in imported if _lies_in(folder, name))


def _lies_in(folder: Path, module: str) -> bool:
    package = module.partition(".")[0]
    file = Path(getattr(sys.modules[module], "__file__", None) or "")
    is_inside = file == folder / f"{package}.py" or file.is_relative_to(folder / package)
    return is_inside and package != "tunewright"
