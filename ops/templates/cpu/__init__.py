"""The templates for CPUs."""

from tunewright.compiler.analysis.accesses import has_windows
from tunewright.compiler.backends.cpu.target import CpuTarget
from tunewright.compiler.graph.definitions import Definition, Formula, Graph, Routine
from tunewright.compiler.rewrites.contraction import Contraction
from tunewright.ops.templates.cpu.contraction import ContractionTemplate
from tunewright.ops.templates.cpu.injective import FixedTemplate, InjectiveTemplate
from tunewright.ops.templates.cpu.reduction import ReductionTemplate
from tunewright.ops.templates.cpu.routines import routine_template
from tunewright.ops.templates.cpu.rows import RowsTemplate
from tunewright.ops.templates.cpu.window import WindowTemplate, suits_window
from tunewright.ops.templates.grouping.chains import chain_into
from tunewright.ops.templates.template import Template


def cpu_template(definition: Definition, graph: Graph, target: CpuTarget) -> Template:
    """For the group of stages that ends in this one."""
    if isinstance(definition, Routine):
        return routine_template(definition, target)
    if contraction := Contraction.of(definition):
        return ContractionTemplate(contraction, graph.known, target)
    if definition.buffer in graph.known:
        return FixedTemplate(definition, target)
    if suits_window(definition):
        return WindowTemplate(definition, target)

    def may_join(producer: Formula) -> bool:
        return not (
            producer.buffer in graph.known or has_windows(producer) or Contraction.of(producer)
        )

    if len((chain := chain_into(definition, graph, may_join)).members) > 1:
        return RowsTemplate(chain, target)
    return (ReductionTemplate if definition.reduction else InjectiveTemplate)(definition, target)
