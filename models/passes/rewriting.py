"""The walk that every pass makes."""

from collections.abc import Callable, Container
from dataclasses import replace
from typing import Any, TypeAlias

from tunewright.models.network import Network, Node, Value
from tunewright.tuner.tasks.structures import substituted

Rule: TypeAlias = Callable[[Node], Value]


def rewritten(network: Network, rule: Rule, only: Container[Node] | None = None) -> Network:
    """The network with each call, or `only` some, replaced by what the rule gives for it.

    The rule sees a copy of the call, whose operands have been replaced already, and returns that
    copy to keep it. A call with several results or with checked indices is always kept.
    """
    replacements: dict[Node, Value] = {}

    def updated(structure: Any) -> Any:
        return substituted(structure, Node, lambda node: replacements.get(node, node))

    # Even a call that stays the same is copied, which keeps the calls in their order.
    for node in network.nodes():
        if node in replacements:
            continue
        arguments = updated(node.arguments)
        if node.results:
            copies = tuple(replace(result, arguments=arguments) for result in node.results)
            for result, copy in zip(node.results, copies):
                copy.results = copies
                replacements[result] = copy
        else:
            copy = replace(node, arguments=arguments)
            is_offered = node.index_range is None and (only is None or node in only)
            replacements[node] = rule(copy) if is_offered else copy
    return replace(network, outputs=updated(network.outputs), stranded=updated(network.stranded))
