"""Why a config is slow, from facts about it."""

import re
from collections.abc import Iterator
from typing import NamedTuple

from tunewright.compiler.backends.cpu.target import CpuTarget
from tunewright.compiler.backends.target import Target
from tunewright.compiler.lowering.threads import WARP
from tunewright.compiler.schedule import Schedule
from tunewright.explorer.words import size
from tunewright.tuner.costs import cpu, cuda

_GOOD_USE = 0.9
_SUMS_TO_HIDE_LATENCY = 8
_SMALLEST_SHARE_SHOWN = 0.1
_BLOCKS_TO_FILL = 200


class Remark(NamedTuple):
    text: str
    is_fault: bool = False


def diagnose(
    schedule: Schedule, target: Target, assembly: str
) -> Iterator[tuple[str, list[Remark]]]:
    """A heading and remarks for each stage that matters, the costliest first."""
    if not isinstance(target, CpuTarget):
        yield from (
            (name, list(_launch(facts))) for name, facts in cuda.launch_facts(schedule).items()
        )
        return
    stages = sorted(cpu.stage_facts(schedule, target).items(), key=lambda item: -item[1].cycles)
    total = sum(facts.cycles for _, facts in stages) or 1
    for number, (name, facts) in enumerate(stages):
        if (share := facts.cycles / total) >= _SMALLEST_SHARE_SHOWN or not number:
            yield f"{name}: about {share:.0%} of the time", list(_stage(facts, target))
    if assembly:
        count = inner_spills(assembly)
        text = (
            f"{count} vector spills and reloads in its innermost loops"
            if count
            else "no vector is spilled in an innermost loop"
        )
        yield "the assembly", [Remark(text, count > 0)]


def inner_spills(assembly: str) -> int:
    """LLVM's comments mark both the loops and the spills."""
    loops = re.finditer(
        r"^(\.LBB\w+):(?:(?!^\.LBB).)*?This Inner Loop Header.*?\s\1$",
        assembly,
        re.MULTILINE | re.DOTALL,
    )
    return sum(
        len(re.findall(r"(?:16|32|64)-byte (?:Folded )?(?:Spill|Reload)", loop[0]))
        for loop in loops
    )


def _stage(facts: cpu.Facts, target: CpuTarget) -> Iterator[Remark]:
    registers = target.isa.registers
    if facts.sums_in_memory:
        yield Remark("the sums live in memory, and are loaded and stored at each step", True)
    elif count := round(facts.accumulators):
        verdict = (
            ": too many"
            if count + 2 > registers
            else ": too few to hide their latency"
            if count < _SUMS_TO_HIDE_LATENCY
            else ""
        )
        yield Remark(f"{count} accumulators in {registers} registers{verdict}", bool(verdict))
    if facts.loads and facts.work:
        yield Remark(
            f"{facts.loads / facts.work:.2f} loads for each operation",
            facts.accumulators > 0 and facts.loads > facts.work,
        )
    if facts.gathers:
        yield Remark("it reads vectors whose lanes are not neighbours in memory", True)
    if facts.lanes == 1:
        yield Remark("it uses no vectors", True)
    else:
        yield Remark(
            f"{1 - facts.lane_use:.0%} of the lanes are idle in tails", facts.lane_use < _GOOD_USE
        )
    if facts.tile_use < 0.97:
        yield Remark(
            f"tiles at the edges are only part full: {facts.tile_use:.0%} in all",
            facts.tile_use < _GOOD_USE,
        )
    for what, amount, wanted in zip(
        ("the innermost loop", "the loop around it"), facts.footprints, (1, 2)
    ):
        level = next((n for n, cache in enumerate(target.caches, 1) if amount <= cache), 4)
        where = (
            f"fits L{level} ({size(target.caches[level - 1])})" if level < 4 else "fits no cache"
        )
        yield Remark(
            f"{what} touches {size(amount)}, which {where}", level > wanted + (wanted == 1)
        )
    if facts.clashing_rows >= 8:
        yield Remark(
            f"{facts.clashing_rows:.0f} of its rows fall in the same set of the cache", True
        )
    if facts.redundancy > 1.2:
        yield Remark(f"each element is computed {facts.redundancy:.1f} times", True)
    if facts.threads < target.threads:
        yield Remark(f"it uses {facts.threads} of {target.threads} threads", True)
    else:
        idle = 1 - facts.balance
        yield Remark(
            f"{facts.pieces} pieces for {facts.threads} threads leave them {idle:.0%} idle",
            facts.balance < _GOOD_USE,
        )


def _launch(facts: cuda.Facts) -> Iterator[Remark]:
    yield Remark(
        f"{facts.blocks:,} blocks of {facts.threads} threads", facts.blocks < _BLOCKS_TO_FILL
    )
    yield Remark(
        f"{-facts.threads % WARP} lanes of a block's last warp are idle", facts.threads % WARP > 0
    )
    yield Remark(f"{size(facts.shared_bytes)} of shared memory a block")
    yield Remark(f"a thread works on {facts.tile} values at once, in vectors of {facts.vector}")
    yield Remark(
        f"about {facts.coalescing:.0%} of the bytes that it asks for are used",
        facts.coalescing < 0.5,
    )
