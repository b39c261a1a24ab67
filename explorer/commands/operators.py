"""`tunewright ops`."""

from tunewright.compiler.errors import InputError, unknown_name
from tunewright.explorer.commands.output import say, say_json
from tunewright.ops import registry


def run(pattern: str, *, as_json: bool) -> None:
    matches = {name: function for name, function in registry.OPERATORS.items() if pattern in name}
    if not matches:
        raise InputError(unknown_name("operator", pattern, registry.OPERATORS))
    for name, function in matches.items():
        signature = registry.signature_text(function)
        meaning = registry.summary(function)
        if as_json:
            say_json(name=name, signature=signature, meaning=meaning)
        else:
            say(f"{name}{signature}")
            if meaning:
                say(f"    {meaning}")
