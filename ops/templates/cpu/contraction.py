"""Matrix products and convolutions: a choice of algorithm."""

from collections.abc import Sequence, Set

from tunewright.compiler.backends.cpu.target import CpuTarget
from tunewright.compiler.graph.definitions import Definition
from tunewright.compiler.ir.expr import Buffer
from tunewright.compiler.rewrites.contraction import Contraction
from tunewright.compiler.rewrites.winograd.convolution import Convolution
from tunewright.compiler.schedule.draft import Draft
from tunewright.ops.templates.cpu.direct import DirectTemplate
from tunewright.ops.templates.cpu.winograd import WinogradTemplate
from tunewright.ops.templates.knobs import Config, Knobs
from tunewright.ops.templates.template import Template


class ContractionTemplate(Template):
    """Only a convolution that Winograd's algorithm can compute has the knob "algorithm"."""

    def __init__(self, contraction: Contraction, known: Set[Buffer], target: CpuTarget) -> None:
        super().__init__(contraction.formula)
        self._algorithms: dict[str, Template] = {
            "direct": DirectTemplate(contraction, known, target)
        }
        self._convolution = Convolution.of(contraction) if target.winograd else None
        if self._convolution:
            for size in self._convolution.tile_sizes:
                winograd = WinogradTemplate(self._convolution, size, target)
                self._algorithms[f"winograd{size}"] = winograd

    def declare(self, knobs: Knobs) -> None:
        algorithm = knobs.choice("algorithm", self._algorithms) if self._convolution else "direct"
        self._algorithms[algorithm].declare(knobs)

    def definitions(self, config: Config) -> Sequence[Definition]:
        return self._chosen(config).definitions(config)

    def apply(self, draft: Draft, config: Config) -> None:
        self._chosen(config).apply(draft, config)

    def _chosen(self, config: Config) -> Template:
        return self._algorithms[config.get("algorithm", "direct")]
