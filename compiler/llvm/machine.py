"""LLVM itself: IR text to an object file or to assembly."""

import itertools
import threading
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from functools import cache

import llvmlite.binding as llvm

_numbers = itertools.count()
_lock = threading.Lock()  # a target machine compiles one module at a time


@cache
def _start() -> None:
    llvm.initialize_all_targets()
    llvm.initialize_all_asmprinters()
    llvm.initialize_native_asmparser()


@contextmanager
def _without_strength_reduction() -> Iterator[None]:
    """It would take half of all the time. The option is global, and Numba shares this LLVM."""
    llvm.set_option("tunewright", "-disable-lsr=true")
    try:
        yield
    finally:
        llvm.set_option("tunewright", "-disable-lsr=false")


class Machine:
    """A processor to compile for. It is costly to make, so get it from `machine_for`."""

    def __init__(self, triple: str, cpu: str, features: str) -> None:
        _start()
        self._triple = triple
        self._machine = llvm.Target.from_triple(triple).create_target_machine(
            cpu, features, opt=2, reloc="pic", codemodel="small"
        )
        self._machine.set_asm_verbosity(True)
        self._builder = llvm.create_pass_builder(
            self._machine, llvm.create_pipeline_tuning_options()
        )

    def object_code(self, text: str, has_coroutines: bool = False) -> bytes:
        with _lock, _without_strength_reduction(), self._tidied(text) as module:
            if has_coroutines:  # only a whole pipeline can split them, and the smallest will do
                builder = llvm.create_pass_builder(
                    self._machine, llvm.create_pipeline_tuning_options(0)
                )
                with builder, builder.getModulePassManager() as passes:
                    passes.run(module, builder)
            return bytes(self._machine.emit_object(module))

    def assembly(self, text: str) -> str:
        with _lock, _without_strength_reduction(), self._tidied(text) as module:
            return str(self._machine.emit_assembly(module))

    def _tidied(self, text: str) -> llvm.ModuleRef:
        """The emitter has done the vectorising and unrolling, so three passes are enough."""
        header = (
            f'target triple = "{self._triple}"\ntarget datalayout = "{self._machine.target_data}"\n'
        )
        # The default context would keep every constant of every module for good.
        module = llvm.parse_assembly(header + text, llvm.create_context())
        module.verify()  # invalid IR would end the process later
        with llvm.create_new_module_pass_manager() as passes:
            passes.add_sroa_pass()
            passes.add_instruction_combine_pass()
            passes.add_simplify_cfg_pass()
            passes.run(module, self._builder)
        return module


machine_for = cache(Machine)


@cache
def _linker() -> llvm.LLJIT:
    """JITLink keeps an object's sections together. MCJIT may put them more than 2 GB apart in a
    large process, and then ends it.
    """
    _start()
    return llvm.create_lljit_compiler(use_jit_link=True)


class Library:
    """Object code, linked into this process for as long as the library is kept."""

    def __init__(
        self, code: bytes, exports: Iterable[str], imports: Mapping[str, int] | None = None
    ) -> None:
        builder = llvm.JITLibraryBuilder().add_object_img(code).add_current_process()
        for name in exports:
            builder.export_symbol(name)
        for name, address in (imports or {}).items():
            builder.import_symbol(name, address)
        self._linked = builder.link(_linker(), f"library{next(_numbers)}")

    def address(self, name: str) -> int:
        return int(self._linked[name])

    def keep_for_good(self) -> None:
        """Never unload the code, not even at exit."""
        self._linked.detach()
