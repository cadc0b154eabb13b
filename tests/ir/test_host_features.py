"""An AArch64 machine's features, from the words that Linux gives a process on real CPUs."""

import pytest
from llvmlite import binding

import tilewright as tw
from tilewright.ir import host_features, target
from tilewright.runtime import machine
from tilewright.runtime.signature import Machine

# AT_HWCAP and AT_HWCAP2.
WORDS = {"cortex-a72": (0x8FB, 0), "neoverse-n1": (0x119FFB, 0), "neoverse-v1": (0x119FFB, 0x6000)}


def code_for(name):
    chosen = tw.Target(name)
    return Machine(chosen.triple, chosen.cpu, chosen.features)


@pytest.mark.parametrize("cpu", WORDS)
def test_a_host_uses_all_that_it_has_and_refuses_what_it_lacks(monkeypatch, cpu):
    monkeypatch.setattr(binding, "get_process_triple", lambda: "aarch64-unknown-linux-gnu")
    monkeypatch.setattr(binding, "get_host_cpu_name", lambda: "generic")
    words = dict(zip((16, 26), WORDS[cpu], strict=True))
    monkeypatch.setattr(host_features, "_auxiliary_value", words.__getitem__)
    monkeypatch.setattr(target, "_host", target._host.__wrapped__)
    monkeypatch.setattr(machine, "host_machine", machine.host_machine.__wrapped__)
    assert tw.Target("llvm").features == tw.Target(f"llvm -mcpu={cpu}").features
    machine.check_runs_here(code_for("llvm"))
    for place, other in enumerate(WORDS):
        if place <= list(WORDS).index(cpu):
            machine.check_runs_here(code_for(f"llvm -mcpu={other}"))
        else:
            with pytest.raises(tw.TargetError, match=r"lacks: .*(dotprod|i8mm)"):
                machine.check_runs_here(code_for(f"llvm -mcpu={other}"))
