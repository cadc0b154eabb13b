"""Which of Tilewright's objects each TVM name stands for, and which names are not offered.

Keys are written as in a TVM program, without the leading `tvm.`. A name that is the same in both
systems, such as `te.compute`, needs no entry. To offer another, add one line to ALIASES.
The names inside `topi` are in topi/names.tsv.
"""

from __future__ import annotations

from .topi.names import VENDORS


def _each(prefix: str, module: str, names: str) -> dict[str, str]:
    return {prefix + name: f"{module}:{name}" for name in names.split()}


# "module" or "module:attribute", without the leading `tilewright.`. Nothing is imported until used.
ALIASES: dict[str, str] = {
    "_ffi": "compat.tvm.ffi",
    "_ffi.base": "compat.tvm.error",
    "_ffi.registry": "runtime.packed",
    "_ffi.runtime_ctypes": "compat.tvm.ffi",
    "auto_scheduler": "compat.tvm.auto_scheduler",
    "autotvm": "compat.tvm.autotvm",
    "autotvm.measure.measure": "compat.tvm.autotvm.measure",
    "autotvm.measure.measure_methods": "compat.tvm.autotvm.measure",
    "autotvm.task.dispatcher": "compat.tvm.autotvm.dispatch",
    "autotvm.task.ApplyHistoryBest": "compat.tvm.autotvm.record:ApplyHistoryBest",
    **_each(
        "autotvm.task.dispatcher.",
        "compat.tvm.autotvm.record",
        "ApplyHistoryBest apply_history_best",
    ),
    "autotvm.task.space": "compat.tvm.autotvm.space",
    "autotvm.task.task": "compat.tvm.autotvm.task",
    "autotvm.task.topi_integration": "compat.tvm.autotvm.topi_integration",
    "autotvm.tophub": "compat.tvm.autotvm.tophub",
    "autotvm.tuner.callback": "compat.tvm.autotvm.callback",
    "contrib": "compat.tvm.contrib",
    "contrib.cblas": "compat.tvm.contrib.cblas",
    "contrib.cc": "compat.tvm.contrib.cc",
    "contrib.clang": "compat.tvm.contrib.clang",
    "contrib.dlpack": "compat.tvm.contrib.dlpack",
    "contrib.nvcc": "compat.tvm.contrib.nvcc",
    "contrib.pickle_memoize": "compat.tvm.contrib.pickle_memoize",
    "contrib.sparse": "compat.tvm.contrib.sparse",
    "contrib.tedd": "compat.tvm.contrib.tedd",
    "contrib.utils": "compat.tvm.contrib.utils",
    "driver.build_module": "driver.build",
    "driver.build_module.schedule_to_module": "driver.build:lower",
    "error": "compat.tvm.error",
    "ir.IRModule": "driver.build:IRModule",
    "ir.PrimExpr": "ir.expr:Expr",
    "ir.Range": "compat.tvm.values:Range",
    "ir.module": "driver.build",
    "ir.transform": "compat.tvm.transform",
    "nd": "runtime.nd",
    "runtime.DataType": "compat.tvm.values:DataType",
    "runtime.PackedFunc": "runtime.module:Function",
    "runtime.module.BenchmarkResult": "runtime.timing:BenchmarkResult",
    "runtime.ndarray": "runtime.nd",
    "target": "compat.tvm.target",
    "target.codegen": "compat.tvm.target",
    "target.target": "compat.tvm.target",
    "te.autodiff": "te",
    "te.operation": "te",
    "te.schedule.Buffer": "te.buffers:Buffer",
    "te.tensor_intrin": "te.tensor_intrinsic",
    "testing": "compat.tvm.testing",
    # Were the file named so too, pytest's own finder could load it under the alias.
    "testing.plugin": "compat.tvm.testing.pytest_hooks",
    "testing.utils": "compat.tvm.testing",
    "tir": "te.tir",
    "tir.buffer": "te.tir",
    "tir.expr": "te.tir",
    "tir.generic": "te.tir",
    "tir.generic.cast": "ir.operators:cast",
    "tir.ir_builder": "te.ir_builder",
    "tir.op": "te.tir",
    "topi.testing": "compat.tvm.topi.testing",
    "transform": "compat.tvm.transform",
    **_each("", "compat.tvm.values", "DataType"),
    **_each("", "compat.tvm.values", "metal opencl rocm"),
    **_each("nd.", "compat.tvm.values", "metal opencl rocm"),
    **_each("runtime.", "compat.tvm.values", "const convert metal opencl rocm"),
    **_each("runtime.module.", "runtime", "enabled load_module"),
    **_each("te.schedule.", "schedule.relations", "Fuse Singleton Split"),
    **_each(
        "autotvm.task.",
        "compat.tvm.autotvm.topi_integration",
        "args_to_workload get_workload register_topi_compute register_topi_schedule",
    ),
    **{
        f"contrib.{library}": "compat.tvm.contrib.absent_library"
        for library in ("cublas", "cudnn", "dnnl", "miopen", "mkl", "nnpack", "rocblas", "thrust")
    },
    **{
        f"testing.requires_{feature}": "compat.tvm.testing.requirements:never"
        for feature in """aarch64_sme aarch64_sve arm_dot arm_fp16 cmsisnn corstone300 cutlass
        ethosn ethosu libtorch mrvl multi_gpu nccl openclml vitis_ai x86_amx""".split()  # noqa: SIM905
    },
    **{f"topi.{vendor}": f"compat.tvm.topi.{vendor}" for vendor in VENDORS},
    # Spellings that were gone by TVM 0.19.
    "build_config": "compat.tvm.target:build_config",
    "context": "runtime.device:device",
    "contrib.util": "compat.tvm.contrib.utils",
    "convert": "compat.tvm.values:convert",
    "expr": "te.tir",
    "ir_builder": "te.ir_builder",
    "make": "te.tir",
    "module": "runtime.module",
    "module.load": "runtime:load_module",
    "nd.context": "runtime.device:device",
    "ndarray": "runtime.nd",
    "runtime.context": "runtime.device:device",
    "select": "te.tir:Select",
    "tensor": "te.tensor",
    "topi.nn.util": "topi.nn.utils",
    "topi.util": "topi.utils",
    **_each(
        "",
        "te",
        """abs all any atan ceil comm_reducer compute cos create_schedule decl_tensor_intrin div erf
        exp extern floor floordiv floormod fmod if_then_else indexdiv indexmod isnan log max
        max_value min min_value nearbyint placeholder popcount power reduce_axis round rsqrt scan
        sigmoid sin size_var sqrt sum tag_scope tanh thread_axis trunc truncdiv truncmod var""",
    ),
    **_each("", "te.tir", "call_extern call_packed call_pure_extern const decl_buffer"),
    **_each("schedule.", "te.schedule", "AutoInlineElemWise AutoInlineInjective Schedule Stage"),
}

# The top-level names that `install` provides.
PACKAGES = {"tvm": "", "topi": "topi"}

# Modules that have no alias inside them, but explain a missing name as the others do.
EXPLAINED = ("auto_scheduler", "te.tensor", "tir.ir_builder")


def _absent(names: str, what: str, remedy: str) -> dict[str, tuple[str, str]]:
    return dict.fromkeys(names.split(), (what, remedy))


# What a missing name is a part of, and what to use instead. Any other gets a general message.
ABSENT: dict[str, tuple[str, str]] = {
    **_absent(
        "relay relax contrib.graph_executor contrib.graph_runtime contrib.debugger driver.tvmc",
        "TVM's graph level (Relay, Relax, their executors and tvmc)",
        "write the operators with te and topi",
    ),
    **_absent(
        "script te.hybrid hybrid",
        "TVMScript and hybrid script",
        "write the computation with te.compute, or its loops with te.extern and tir.ir_builder",
    ),
    **_absent(
        "tir.Schedule tir.schedule tir.TensorIntrin tir.tensor_intrin te.create_prim_func s_tir",
        "TensorIR scheduling",
        "use te.create_schedule",
    ),
    **_absent("meta_schedule dlight", "TensorIR tuning", "schedule with te.create_schedule"),
    **_absent(
        "rpc micro",
        "TVM's remote and embedded deployment",
        "export_library for that machine's target, and load_module there",
    ),
    **_absent(
        """arith instrument ir_pass stmt tir.analysis tir.stmt tir.stmt_functor tir.transform
        tir.PrimFunc tir.For tir.IfThenElse tir.Allocate tir.AttrStmt tir.SeqStmt tir.BufferLoad
        tir.BufferStore te.schedule.InferBound te.schedule.ScheduleOps ir.assert_structural_equal
        ir.structural_equal ir.structural_hash ir.save_json ir.load_json ir.instrument
        ir.register_intrin_lowering transform.Sequential transform.module_pass""",
        "TVM's compiler internals",
        "print lower(s, args) to see the loops",
    ),
}
