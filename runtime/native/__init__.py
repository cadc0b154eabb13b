"""The parts of the runtime that are written in LLVM IR, and their compilation."""

from __future__ import annotations

from pathlib import Path
from string import Template

from ...ir.errors import TargetError
from ...ir.large_stack import with_large_stack
from ...ir.strides import LONGEST_SHUFFLED_STEP
from .. import disk_cache
from ..machine import initialize_llvm, platform_of
from ..signature import CONTEXT_TYPE, INTERRUPTED, OUT_OF_MEMORY, PACKED_CALL_FAILED
from ..threads import MAXIMUM_THREADS

_SPIN_HINTS = {
    "x86_64": "call void @llvm.x86.sse2.pause()",
    "aarch64": "call void @llvm.aarch64.isb(i32 15)",  # `yield` does not wait on most cores
}
_FRONTS = {"gate": ("callbacks", "gate"), "standalone": ("standalone",)}
# Where the system cannot say how large a thread's stack is, every kernel gets another one.
_THREAD_ATTRIBUTES = {
    True: "declare i32 @pthread_getattr_np(i64, ptr)",
    False: "define internal i32 @pthread_getattr_np(i64, ptr) nounwind { ret i32 1 }",
}


def runtime_text(triple: str, front: str) -> str:
    """The thread pool and the allocator, behind the front "gate" (Python) or "standalone" (C)."""
    architecture, system = platform_of(triple)
    folder = Path(__file__).parent
    names = ("pool", "scratch", "stack", *_FRONTS[front])
    parts = [(folder / f"{name}.ll").read_text("utf-8") for name in names]
    return Template("\n".join(parts)).substitute(
        context=CONTEXT_TYPE,
        packed_call_failed=PACKED_CALL_FAILED,
        out_of_memory=OUT_OF_MEMORY,
        interrupted=INTERRUPTED,
        pthread_getattr_np=_THREAD_ATTRIBUTES[system == "linux"],
        longest_shuffled_step=LONGEST_SHUFFLED_STEP,
        maximum_threads=MAXIMUM_THREADS,
        spin_hint=_SPIN_HINTS.get(architecture, ""),
        monotonic_clock=1 if system == "linux" else 8,
        huge_page_advice=14 if system == "linux" else 0,
    )


def compile_text(text: str, triple: str) -> bytes:
    """A position-independent object for any CPU of the triple, from the disk cache if there."""
    import llvmlite.binding as llvm

    key = f"runtime {llvm.llvm_version_info} {triple}\n{text}"
    if cached := disk_cache.load(key):
        return cached
    initialize_llvm()
    try:
        target = llvm.Target.from_triple(triple)
    except RuntimeError as error:
        raise TargetError(f"LLVM cannot compile for {triple}: {error}") from None
    # The text is already in SSA form, so it needs code generation and no optimisation pass.
    with (
        target.create_target_machine(opt=1, reloc="pic", codemodel="small") as machine,
        llvm.create_context() as context,
        llvm.parse_assembly(text, context) as module,
    ):
        module.triple = triple
        module.data_layout = str(machine.target_data)
        module.verify()
        object_code: bytes = with_large_stack(machine.emit_object, module)
    disk_cache.store(key, object_code)
    return object_code
