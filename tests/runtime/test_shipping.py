import ctypes
import io
import json
import pickle
import tarfile
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_array_equal

from support.runtime_kernels import adder, build, needs, output_of, row_gather
from tilewright import te, tir
from tilewright.ir.errors import ArgumentError, BoundsError, TargetError
from tilewright.runtime import load_module, module_format
from tilewright.runtime.linker import create_shared
from tilewright.runtime.machine import host_machine
from tilewright.runtime.serialize import module_from_bytes, module_to_bytes

# Each sample is row_gather("llvm -mtriple=x86_64-linux-gnu"), in a format that must stay readable.
SAMPLES = Path(__file__).parent / "samples"
SUFFIXES = ["tar", "o", pytest.param("so", marks=needs("cc"))]
AARCH64 = "llvm -mtriple=aarch64-linux-gnu"
on_x86 = pytest.mark.skipif(not host_machine().triple.startswith("x86_64"), reason="needs x86-64")

PROGRAM = r"""
#include <dirent.h>
#include <pthread.h>
#include <stdio.h>
#include <sys/wait.h>
#include <unistd.h>
#include "gather.h"

static float a[40][7], c[40][5];
static int32_t columns[5] = {6, 0, 1, 1, 3};

static int wrong_results(void) {
    int wrong = tw_gather(a[0], 40, 7, columns, 2.0f, c[0], 40) != 0;
    for (int i = 0; i < 40; i++)
        for (int j = 0; j < 5; j++) {
            wrong += c[i][j] != a[i][columns[j]] * 2 + 1;
            c[i][j] = 0;
        }
    return wrong;
}

static void *from_small_stack(void *wrong) {
    for (int i = 0; i < 3; i++) *(int *)wrong += wrong_results();
    return NULL;
}

static int threads(void) {
    int count = 0;
    DIR *folder = opendir("/proc/self/task");
    while (readdir(folder)) count++;
    closedir(folder);
    return count;
}

int main(int argc, char **argv) {
    for (int i = 0; i < 280; i++) a[i / 7][i % 7] = (float)i;
    int before = threads(), wrong = 0;
    printf("default %d\n", tilewright_get_num_threads());
    tilewright_set_num_threads(3);
    for (int i = 0; i < 50; i++) wrong += wrong_results();
    if (argc > 1 && argv[1][0] == 'f') {
        int status;
        if (fork() == 0) {
            alarm(10);
            int alone = threads();
            _exit(wrong_results() || threads() != alone + 2);
        }
        wait(&status);
        wrong += status != 0;
    }
    int workers = threads() - before;
    pthread_t thread;
    pthread_attr_t attributes;
    pthread_attr_init(&attributes);
    pthread_attr_setstacksize(&attributes, 128 << 10);
    if (pthread_create(&thread, &attributes, from_small_stack, &wrong)) return 1;
    pthread_join(thread, NULL);
    printf("wrong %d, workers %d\n", wrong, workers);
    columns[2] = 7;
    puts(tw_gather_error(tw_gather(a[0], 40, 7, columns, 2.0f, c[0], 40)));
    return 0;
}
"""


def check_gather(kernel):
    a, index = np.arange(63, dtype="float32").reshape(9, 7), np.array([6, 0, 1, 1, 3], "int32")
    result = np.zeros((9, 5), "float32")
    kernel(a, index, 2.0, result)
    assert_array_equal(result, a[:, index] * 2 + 1)
    with pytest.raises(BoundsError):
        kernel(a, index + 1, 2.0, result)


def check_adder(kernel):
    a = np.ones((4, 6), "float32")
    kernel(a, a, a)
    assert (a == 2).all()


def written(module, path):
    (module.save if path.suffix == ".o" else module.export_library)(path)
    return path


@pytest.mark.parametrize("suffix", SUFFIXES)
def test_round_trip_and_rewriting(tmp_path, suffix):
    path = tmp_path / f"a kernel.{suffix}"
    first = load_module(written(row_gather(), path))
    check_adder(load_module(str(written(adder(), path))))
    check_gather(first)
    assert first.signatures == row_gather().signatures


def test_bytes_round_trip():
    copy = module_from_bytes(module_to_bytes(row_gather()), source=lambda fmt: f"as {fmt}")
    check_gather(copy)
    assert copy.get_source("s") == "as asm"
    check_adder(pickle.loads(pickle.dumps(adder())))
    for damaged in (b"", module_to_bytes(copy)[:-1], module_to_bytes(copy) + b"x"):
        with pytest.raises(TargetError, match="damaged"):
            module_from_bytes(damaged)


@on_x86
@pytest.mark.parametrize("sample", ["version1.tar", "version1.o", "version1.so"])
def test_samples_of_each_format_open(sample):
    check_gather(load_module(SAMPLES / sample))


@pytest.mark.parametrize("suffix", SUFFIXES[::2])
def test_imports_are_exported(tmp_path, suffix):
    module = module_from_bytes(module_to_bytes(adder()))
    module.import_module(row_gather())
    loaded = load_module(written(module, tmp_path / f"both.{suffix}"))
    check_adder(loaded)
    check_gather(loaded["gather"])


@pytest.mark.parametrize("suffix", SUFFIXES)
def test_damage_anywhere_is_reported(tmp_path, suffix):
    path = written(adder(), tmp_path / f"add.{suffix}")
    whole = path.read_bytes()
    for position in range(0, len(whole) - 40, len(whole) // 23):
        flipped = whole[:position] + bytes([whole[position] ^ 1]) + whole[position + 1 :]
        for damaged in (flipped, whole[:position]):
            path.write_bytes(damaged)
            with pytest.raises(TargetError, match=rf"add\.{suffix}: it is damaged"):
                load_module(path)


@pytest.mark.parametrize("suffix", ["tar", "o"])
def test_a_newer_format_is_refused(tmp_path, monkeypatch, suffix):
    with monkeypatch.context() as patch:
        patch.setattr(module_format, "FORMAT_VERSION", 99)
        path = written(adder(), tmp_path / f"add.{suffix}")
    with pytest.raises(TargetError, match="format version 99"):
        load_module(path)


@on_x86
@pytest.mark.parametrize("suffix", ["tar", "o"])
def test_another_architecture_is_refused(tmp_path, suffix):
    with pytest.raises(TargetError, match="compiled for aarch64"):
        load_module(written(row_gather(AARCH64), tmp_path / f"gather.{suffix}"))


def test_an_archive_is_a_plain_tar_made_without_a_compiler(tmp_path, monkeypatch):
    monkeypatch.setenv("PATH", "")
    monkeypatch.delenv("CC", raising=False)
    data = written(adder(), tmp_path / "add.tar").read_bytes()
    with tarfile.open(fileobj=io.BytesIO(data)) as archive:
        assert json.load(archive.extractfile("manifest.json"))["version"] == 1
    with pytest.raises(TargetError, match="no C compiler"):
        adder().export_library(tmp_path / "add.so")


def test_text_formats_and_bad_paths(tmp_path):
    for suffix in ("ll", "s", "bc"):
        adder().save(tmp_path / f"add.{suffix}")
    assert (tmp_path / "add.ll").read_text() == adder().get_source()
    assert (tmp_path / "add.s").read_text() == adder().get_source("asm")
    assert (tmp_path / "add.bc").read_bytes().startswith(b"BC\xc0\xde")
    with pytest.raises(ArgumentError, match="format 'txt'"):
        adder().save(tmp_path / "add.txt")
    with pytest.raises(FileNotFoundError, match=r"add\.o"):
        adder().save(tmp_path / "absent" / "add.o")
    with pytest.raises(ValueError, match="No such file"):
        load_module(tmp_path / "absent.so")
    with pytest.raises(TargetError, match="not a Tilewright module"):
        load_module(tmp_path / "add.ll")


def test_a_handwritten_header_is_not_replaced(tmp_path):
    (tmp_path / "add.h").write_text("int mine;")
    with pytest.raises(ArgumentError, match="did not write"):
        adder().export_library(tmp_path / "add.so")
    assert (tmp_path / "add.h").read_text() == "int mine;"


@needs("cc", "strip")
def test_saved_objects_link_into_a_loadable_library(tmp_path):
    objects = [written(adder(), tmp_path / "add.o"), written(row_gather(), tmp_path / "gather.o")]
    library = tmp_path / "both.so"
    create_shared(library, objects)
    output_of("strip", library)
    with pytest.raises(TargetError, match="linking failed"):
        create_shared(library, [tmp_path / "absent.o"])
    check_adder(load_module(library))
    check_gather(load_module(library)["gather"])


@needs("cc")
def test_addons_define_external_functions(tmp_path):
    addon = tmp_path / "addon.c"
    addon.write_text("int addon_scale(int x) { return x; }")
    create_shared(tmp_path / "addon.so", addon)
    ctypes.CDLL(tmp_path / "addon.so", ctypes.RTLD_GLOBAL)
    B = te.compute((3,), lambda i: tir.call_extern("int32", "addon_scale", i), name="B")
    module, result = build(B, [B]), np.zeros(3, "int32")
    for factor in (2, 5):
        addon.write_text(f"int addon_scale(int x) {{ return {factor} * x; }}")
        module.export_library(tmp_path / "scaled.so", addons=[addon])
        load_module(tmp_path / "scaled.so")(result)
        assert result.tolist() == [0, factor, 2 * factor]


@pytest.mark.parametrize(
    ("target", "compiler", "launch"),
    [
        pytest.param("llvm", "gcc", ["./main", "fork"], marks=needs("gcc"), id="host"),
        pytest.param(
            AARCH64,
            "aarch64-linux-gnu-gcc",
            ["qemu-aarch64", "-L", "/usr/aarch64-linux-gnu", "./main"],
            marks=needs("aarch64-linux-gnu-gcc", "qemu-aarch64"),
            id="aarch64",
        ),
    ],
)
def test_a_c_program_calls_the_library(tmp_path, monkeypatch, target, compiler, launch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("TILEWRIGHT_NUM_THREADS", "5")
    row_gather(target).export_library("gather.so", cc=compiler)
    Path("main.c").write_text(PROGRAM)
    output_of(
        compiler, "-Wall", "-Wextra", "-Werror", "main.c", "./gather.so", "-pthread", "-o", "main"
    )
    default, outcome, message = output_of(*launch).splitlines()[:3]
    assert (default, outcome) == ("default 5", "wrong 0, workers 2")
    assert "out of bounds" in message


@needs("gcc")
def test_the_header_takes_any_names_and_scalars(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    names = ["int", "int", "*/ \u03b1\n\\", "", "9"]
    dtypes = ["int8", "uint16", "bool", "float64", "int64"]
    scalars = [te.var(name, dtype) for name, dtype in zip(names, dtypes, strict=True)]
    B = te.compute((1,), lambda i: sum(x.astype("float64") for x in scalars), name="NULL")
    build(B, [*scalars, B], name="main.1").export_library("odd.so")
    Path("main.c").write_text(
        '#include <stdio.h>\n#include "odd.h"\n'
        'int main(void) { double b; tw_main_1(-3, 65535, 256, 0.25, 8, &b); printf("%.2f", b); }'
    )
    output_of("gcc", "-std=c99", "-Wall", "-Werror", "main.c", "./odd.so", "-o", "main")
    assert output_of("./main") == "65541.25"
