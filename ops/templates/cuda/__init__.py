"""The templates for GPUs. All use blockIdx.x alone, since y and z end at 65,535."""

from tunewright.compiler.analysis.accesses import has_windows
from tunewright.compiler.graph.definitions import Definition, Formula, Graph, Routine
from tunewright.compiler.rewrites.contraction import Contraction
from tunewright.ops.templates.cuda.contraction import ContractionTemplate
from tunewright.ops.templates.cuda.injective import InjectiveTemplate, TransposeTemplate, crossing
from tunewright.ops.templates.cuda.reduction import ReductionTemplate
from tunewright.ops.templates.cuda.routines import routine_template
from tunewright.ops.templates.cuda.rows import RowsTemplate, suits_rows
from tunewright.ops.templates.grouping.chains import chain_into
from tunewright.ops.templates.template import Template


def cuda_template(definition: Definition, graph: Graph) -> Template:
    """For the group of stages that ends in this one."""
    if isinstance(definition, Routine):
        return routine_template(definition)
    if (contraction := Contraction.of(definition)) and all(contraction.product.sides):
        return ContractionTemplate(contraction)
    if definition.reduction:
        return ReductionTemplate(definition)

    def may_join(producer: Formula) -> bool:
        return not (
            producer.buffer in graph.known or has_windows(producer) or Contraction.of(producer)
        )

    if suits_rows(chain := chain_into(definition, graph, may_join)):
        return RowsTemplate(chain)
    return TransposeTemplate(definition) if crossing(definition) else InjectiveTemplate(definition)
