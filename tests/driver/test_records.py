import dataclasses
import json
import os
import resource
import signal
import threading
from pathlib import Path

import numpy as np
import pytest

import tilewright as tw
from support.tuning import scale
from tilewright import te, topi
from tilewright.driver.tuned import recorded, records
from tilewright.driver.tuned.json_lines import RecordWarning, append_lines
from tilewright.driver.tuned.records import (
    Record,
    best_record,
    computation_of,
    key_of,
    load_records,
)
from tilewright.tune import record_files

pytestmark = pytest.mark.filterwarnings("error::tilewright.driver.tuned.json_lines.RecordWarning")

SAMPLE = Path(__file__).parent / "samples/records_version1.jsonl"


def split_by(factor):
    return [["split", 1, [{"axis": [1, 0]}, factor], {}]]


def record(trace, seconds=1e-6, outputs=None, **fields):
    key = key_of(outputs or [scale()[1]], (), tw.Target("llvm"), tw.get_num_threads())
    return dataclasses.replace(Record(*key, "ok", trace, seconds), **fields)


def write(path, *entries):
    append_lines(path, [each.line() for each in entries])
    return path


def chosen(path):
    a, b = scale(name="renamed")
    kernel = tw.compile([a], b, records=path)
    values = np.arange(4096, dtype="float32")
    np.testing.assert_array_equal(kernel(values), values * 3)
    return kernel.schedule.trace()


def product():
    a, b = te.placeholder((24, 40)), te.placeholder((40, 32))
    k = te.reduce_axis((0, 40))
    return a, b, te.compute((24, 32), lambda i, j: te.sum(a[i, k] * b[k, j], axis=k))


def test_keys_stay_the_same_in_every_release():
    _, b, c = product()
    x = te.placeholder((te.var("n"), 8), "int32")
    y = te.compute(x.shape, lambda i, j: te.if_then_else(j > 0, te.exp(x[i, j - 1] * 0.5), 0.0))
    keys = [computation_of(*each)[:16] for each in [([c], ()), ([c], [b]), ([y], ())]]
    assert keys == ["d261adf66011f127", "620047b064fbbfba", "0d82dda92e116900"]


def test_stated_derivatives_are_no_part_of_a_key():
    x = te.placeholder((64, 96))
    results = topi.nn.softmax(x), topi.nn.log_softmax(x), topi.nn.rms_norm(x, None, [1])
    assert [computation_of([each], ())[:16] for each in results] == [
        "e1d9fd74fa149ae4",
        "a99afe40bc922366",
        "bc1886b8ee1a6e09",
    ]


def test_a_file_of_format_version_1_still_applies(monkeypatch):
    a, b, c = product()
    monkeypatch.setattr(records, "target_name", lambda target: "x86_64 znver3 256-bit fma")
    monkeypatch.setattr(recorded, "get_num_threads", lambda: 1)
    kernel = tw.compile([a, b], c, records=SAMPLE)
    assert kernel.schedule.trace() == json.loads(SAMPLE.read_text().splitlines()[-1])["trace"]
    left, right = np.ones((24, 40), "float32"), np.arange(1280, dtype="float32").reshape(40, 32)
    np.testing.assert_array_equal(kernel(left, right), left @ right)


def test_target_names():
    names = ["llvm -mcpu=znver3", "llvm -mcpu=znver3 -keys=cpu", "llvm -mcpu=znver3 -mattr=-avx"]
    targets = [tw.Target(f"{each} -mtriple=x86_64-linux-gnu") for each in names]
    assert list(map(records.target_name, targets)) == [
        *["x86_64 znver3 256-bit fma"] * 2,
        "x86_64 znver3 128-bit",
    ]


def test_only_a_record_of_the_same_key_is_used(tmp_path):
    others = [
        record(split_by(3), 1e-9, threads=499),
        record(split_by(5), 1e-9, target="aarch64 other"),
        record(split_by(7), 1e-9, [scale(4095)[1]]),
        record(split_by(9), None, status="wrong"),
    ]
    path = write(tmp_path / "log", *others)
    assert chosen(path) == tw.auto_schedule(scale()[1]).trace()
    assert chosen(write(path, record(split_by(11)), record(split_by(13), 2e-6))) == split_by(11)


def test_compile_and_jit_use_the_users_store(tmp_path, monkeypatch):
    monkeypatch.setenv("TILEWRIGHT_CACHE_DIR", str(tmp_path))
    record_files.merge([write(tmp_path / "log", record(split_by(11)))], None)
    assert chosen(None) == split_by(11)
    triple = tw.jit(lambda x: te.compute(x.shape, lambda i: x[i] * 3.0))
    replay, traces = recorded.replayed, []
    monkeypatch.setattr(
        recorded, "replayed", lambda x, trace: traces.append(trace) or replay(x, trace)
    )
    np.testing.assert_array_equal(triple(np.ones(4096, "float32")), 3)
    assert traces == [split_by(11)]


def test_a_winner_outranks_a_lucky_timing_until_it_is_beaten():
    lucky, first = record(split_by(2), 1e-7), record(split_by(3), 1e-6, beat=[], time=1)
    second = record(split_by(4), 2e-6, beat=[first.digest], time=2)
    assert best_record([lucky, first]) == first
    assert best_record([second, lucky, first]) == second


def test_line_ends_marks_and_blank_lines_read_the_same(tmp_path):
    lines = [record(split_by(3), 2e-6).line(), record(split_by(5)).line()]
    (path := tmp_path / "log").write_bytes(b"\xef\xbb\xbf" + b"\r\n \r\n\n".join(lines[::-1]))
    assert chosen(path) == split_by(5)


@pytest.mark.parametrize(
    "damage",
    [
        lambda line: line[: len(line) // 2],
        lambda line: line[: line.rindex(b"}", 0, -1) + 1],
        lambda line: line.replace(b'"version":1', b'"version":2'),
        lambda line: line.replace(b"1e-09", b"NaN"),
        lambda line: line.replace(b"1e-09", b'"fast"'),
        lambda line: line.replace(b'"trace":[', b'"trace":[1e999,'),
        lambda line: line[:-1] + b',"x":' + b"[" * 100_000 + b"}",
        lambda line: b"\xff\xfe\x00garbage",
    ],
)
def test_a_damaged_line_is_skipped_and_never_joined(tmp_path, damage):
    (path := tmp_path / "log").write_bytes(damage(record(split_by(3), 1e-9).line()))
    write(path, record(split_by(5)))
    with pytest.warns(RecordWarning, match="skipped line 1"):
        assert chosen(path) == split_by(5)


@pytest.mark.parametrize(
    "trace",
    [
        [["split", 7, [], {}]],
        [["__init__", None, [[]], {}]],
        [["compute_inline", 1, [], {}]],
        [["pragma", 1, [{"axis": [1, 0]}, "import_llvm", "define void @f() { ret void }"], {}]],
        ["os.system"],
    ],
)
def test_a_record_that_does_not_apply_falls_back(tmp_path, trace):
    with pytest.warns(RecordWarning, match="is not used"):
        assert chosen(write(tmp_path / "log", record(trace))) != trace


def test_a_missing_file_is_a_warning_and_a_wrong_type_an_error(tmp_path):
    with pytest.warns(RecordWarning, match="no record file"):
        chosen(tmp_path / "absent")
    with pytest.raises(tw.ArgumentError, match="not the path"):
        chosen(3)


def test_a_lookup_parses_only_its_own_winners(tmp_path, monkeypatch):
    crowd = [record(split_by(2), computation=f"{n:064x}", beat=[]) for n in range(300)]
    path = write(
        tmp_path / "log", *crowd, *[record(split_by(3))] * 50, record(split_by(5), beat=[])
    )
    parsed = []
    monkeypatch.setattr(records, "parse", lambda line: parsed.append(line) or json.loads(line))
    assert chosen(path) == split_by(5)
    assert len(parsed) == 1


def test_a_full_disk_leaves_the_file_as_it_was(tmp_path):
    before = write(tmp_path / "log", record(split_by(3))).read_bytes()
    if not (child := os.fork()):
        try:
            signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
            resource.setrlimit(resource.RLIMIT_FSIZE, (len(before) + 20,) * 2)
            write(tmp_path / "log", record(split_by(5)))
        except OSError:
            os._exit(7)
        finally:
            os._exit(0)
    assert os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]) == 7
    assert (tmp_path / "log").read_bytes() == before


def test_writers_lose_nothing_to_each_other_or_to_pruning(tmp_path):
    model = record(split_by(3))
    path = write(tmp_path / "log", model)

    def append(start):
        for number in range(start, start + 40):
            write(path, dataclasses.replace(model, threads=number))

    writers = [threading.Thread(target=append, args=(start,)) for start in (1000, 2000)]
    for each in writers:
        each.start()
    while any(each.is_alive() for each in writers):
        record_files.prune(path, 1)
    assert len(record_files.read_all([path])) == 81
    assert os.listdir(tmp_path) == ["log"]


def test_merging_twice_adds_nothing_and_pruning_keeps_the_choice(tmp_path):
    winner = record(split_by(5), 3e-6, beat=[])
    one = write(tmp_path / "one", record(split_by(3)), record(split_by(4), None, status="crashed"))
    two = write(tmp_path / "two", record(split_by(3)), winner)
    assert [record_files.merge([one, two], tmp_path / "all") for _ in "12"] == [3, 0]
    append_lines(tmp_path / "all", [b'{"version": 2}', b'{"version":1,"torn'])
    with pytest.warns(RecordWarning):
        assert record_files.prune(tmp_path / "all", 1) == (2, 3)
        assert load_records(tmp_path / "all", winner.key) == [winner]
    assert b'{"version": 2}' in (tmp_path / "all").read_bytes()


def test_pruning_leaves_other_files_alone(tmp_path):
    (path := tmp_path / "notes").write_text("{\n\n  words\n")
    with pytest.warns(RecordWarning):
        record_files.prune(path, 1)
    assert path.read_text() == "{\n\n  words\n"
