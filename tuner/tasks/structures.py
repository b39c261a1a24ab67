"""Arguments that hold others: sequences, dicts, slices, named tuples and dataclasses."""

import copy
import dataclasses
from collections.abc import Callable, Iterator
from typing import Any, TypeAlias

Classes: TypeAlias = type | tuple[type, ...]  # as `isinstance` takes them


def items_of(value: Any) -> dict[Any, Any]:
    """By position or by key."""
    if isinstance(value, list | tuple):
        return dict(enumerate(value))
    if isinstance(value, slice):
        return dict(enumerate((value.start, value.stop, value.step)))
    return dict(value) if isinstance(value, dict) else {}


def attributes_of(value: Any) -> dict[str, Any]:
    """A dataclass's fields, and whatever else was set on the structure."""
    if type(value) in (list, tuple, dict, slice):
        return {}
    state: Any = object.__getstate__(value)  # None, the __dict__, or that and the slots
    in_dict, in_slots = state if isinstance(state, tuple) else (state, None)
    return (in_dict or {}) | (in_slots or {})


def is_structure(value: Any) -> bool:
    return isinstance(value, list | tuple | dict | slice) or dataclasses.is_dataclass(type(value))


def instances(value: Any, kind: Classes, enclosing: tuple[int, ...] = ()) -> Iterator[Any]:
    """Each instance of a kind, however deep, in the order in which `substituted` meets them."""
    if isinstance(value, kind):
        yield value
    elif is_structure(value) and id(value) not in enclosing:
        for part in (*items_of(value).values(), *attributes_of(value).values()):
            yield from instances(part, kind, (*enclosing, id(value)))


def substituted(
    value: Any, kind: Classes, change: Callable[[Any], Any], enclosing: tuple[int, ...] = ()
) -> Any:
    """The value with each instance of a kind changed. Only structures that hold one are copied."""
    if isinstance(value, kind):
        return change(value)
    if not is_structure(value) or id(value) in enclosing:
        return value

    def changes(parts: dict[Any, Any]) -> dict[Any, Any]:
        inside = (*enclosing, id(value))
        new = {key: substituted(part, kind, change, inside) for key, part in parts.items()}
        return {key: part for key, part in new.items() if part is not parts[key]}

    items = changes(items_of(value))
    attributes = changes(attributes_of(value))
    return _rebuilt(value, items, attributes) if items or attributes else value


def _rebuilt(value: Any, items: dict[Any, Any], attributes: dict[str, Any]) -> Any:
    """Without its constructor, which may check for arrays or work something out again."""
    if isinstance(value, slice):
        return slice(*(items_of(value) | items).values())
    if isinstance(value, tuple):
        result: Any = tuple.__new__(type(value), (items_of(value) | items).values())
        attributes = attributes_of(value) | attributes
    else:
        result = copy.copy(value)
        for key, item in items.items():
            result[key] = item
    for name, attribute in attributes.items():
        object.__setattr__(result, name, attribute)  # it may be frozen
    return result
