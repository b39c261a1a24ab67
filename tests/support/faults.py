"""A task whose template makes kernels that are really faulty."""

import tunewright as tw
from tunewright.compiler.graph.definitions import Graph
from tunewright.compiler.language.builder import LoopBuilder


def faulty(faults):
    def doubled(x):
        return tw.compute(64, lambda i: x[i] * 2, "y")

    @tw.template(doubled)
    def template(schedule, knobs):
        fault = knobs.choice("fault", faults)
        if fault in ("none", "vector", "refused"):
            return (
                schedule
                if fault == "none"
                else schedule.vectorize("y", "i" if fault == "vector" else "j")
            )
        code, graph = LoopBuilder(), schedule.graph
        x, y = code.memory(*graph.inputs), code.memory(*graph.outputs)
        with code.range("i", 0, 63 if fault == "unwritten" else 64) as i:
            y[i] = x[i] * (2.001 if fault == "wrong" else 2)
        if fault == "crash":
            y[2**58] = 1
        if fault == "hang":
            with code.repeat_while(y[0] == y[0]):
                y[1] = y[1] + 1
        return tw.Schedule(
            Graph(graph.inputs, graph.constants, (code.routine(graph.outputs),), graph.outputs)
        )

    return tw.Task(doubled, tw.placeholder(64))
