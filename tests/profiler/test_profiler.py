"""The profiler's events, schedules, tables and traces."""

import gzip
import itertools
import json
import threading

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

import ctorch
from ctorch import nn
from ctorch.dispatch import registry
from ctorch.frontend.autograd.observers import visitor
from ctorch.frontend.core.modes import get_mode
from ctorch.nn.modules._global_hooks import GLOBAL_HOOKS
from ctorch.profiler import profile, record_function, schedule, tensorboard_trace_handler
from ctorch.utils.checkpoint import checkpoint


@pytest.fixture(autouse=True)
def _leaves_nothing_on():
    with registry.without("cpu_numba"):
        yield
    assert (get_mode().interceptor, visitor.get(), GLOBAL_HOOKS) == (None, None, {})


def net():
    return nn.Sequential(nn.Linear(4, 8), nn.Sequential(nn.Tanh(), nn.Linear(8, 2)))


def counts(prof):
    return {row.key: row.count for row in prof.key_averages()}


@pytest.mark.filterwarnings("ignore:Profiler won't be using warmup")
@given(*[st.integers(0, 3)] * 5, st.booleans())
def test_schedules_match_pytorchs(wait, warmup, more, repeat, skip, skips_wait):
    settings = {"wait": wait, "warmup": warmup, "active": more + 1, "repeat": repeat}
    ours, theirs = (
        T.profiler.schedule(**settings, skip_first=skip, skip_first_wait=skips_wait)
        for T in (ctorch, torch)
    )
    assert [ours(n).name for n in range(40)] == [theirs(n).name for n in range(40)]


@pytest.mark.parametrize(("accumulates", "expected"), [(False, [2, 2, 1]), (True, [2, 4, 5])])
def test_each_cycle_hands_over_its_steps(accumulates, expected):
    seen, x = [], ctorch.ones(2)
    with profile(
        schedule=schedule(wait=1, warmup=1, active=2),
        on_trace_ready=lambda prof: seen.append(counts(prof)),
        acc_events=accumulates,
    ) as prof:
        for step in range(11):
            if step:
                prof.step()
            x.exp()
    assert seen == [{"ProfilerStep*": n, "exp": n} for n in expected]


def test_events_nest_and_their_times_add_up():
    model, x = net(), ctorch.ones(3, 4)
    with profile(record_shapes=True, with_flops=True) as prof, record_function("step"):
        model(x).sum().backward()
    step, *others = events = prof.events()
    assert step.name == "step" and events.self_cpu_time_total == pytest.approx(step.cpu_time_total)
    assert [each.name for each in step.cpu_children][:4] == ["linear", "tanh", "linear", "sum"]
    for each in others:
        (start, end), outer = each.time_range, each.cpu_parent
        assert outer.time_range.start <= start <= end <= outer.time_range.end
    assert others[0].input_shapes == [[3, 4], [8, 4], [8]]
    assert events.total_average().flops == 2 * 3 * (2 * 4 * 8 + 3 * 8 * 2)
    assert {each.kernel for each in others if each.name == "tanh"} == {"cpu_numpy"}
    assert sum(row.key == "linear" for row in prof.key_averages(group_by_input_shape=True)) == 2


@pytest.mark.parametrize("recomputes", [False, True])
def test_a_backward_pass_counts_for_the_modules_of_its_ops(recomputes):
    model, x = net(), ctorch.ones(3, 4)
    with profile() as prof, ctorch.profile(quiet=True) as brief:
        y = checkpoint(model, x, use_reentrant=False) if recomputes else model(x)
        y.sum().backward()
    nodes = [(each.name, each.module) for each in prof.events() if "Backward" in each.name]
    assert nodes == [
        ("SumBackward0", ""),
        ("LinearBackward0", "Sequential.1.1"),
        ("TanhBackward0", "Sequential.1.0"),
        ("LinearBackward0", "Sequential.0"),
    ]
    rows = {row.module: row for row in prof.module_averages()}
    whole = rows["Sequential"]
    assert whole.forward + whole.backward == pytest.approx(sum(row.own for row in rows.values()))
    assert rows["Sequential.0"].calls == 1 + recomputes
    assert {row.module: row.own for row in brief.module_averages()} == pytest.approx(
        {path: row.own for path, row in rows.items()}
    )


def test_models_of_one_class_are_kept_apart():
    first, second, x = nn.ReLU(), nn.ReLU(), ctorch.ones(1)
    with profile() as prof:
        first(second(first(x)))
    assert {row.module: row.calls for row in prof.module_averages()} == {"ReLU": 2, "ReLU#2": 1}


def test_labels_may_overlap_outlast_the_profile_and_decorate():
    first, second, x = record_function("first"), record_function("second"), ctorch.ones(1)
    with record_function("outside"), profile() as prof:
        first.__enter__()
        second.__enter__()
        first.__exit__(None, None, None)
        record_function("function")(ctorch.exp)(x)
    second.__exit__(None, None, None)
    parents = {each.name: each.cpu_parent and each.cpu_parent.name for each in prof.events()}
    assert parents == {"first": None, "second": "first", "function": "second", "exp": "function"}


def test_an_error_or_another_thread_leaves_the_events_in_order():
    model, x = net(), ctorch.ones(3, 4)
    with profile() as prof:
        with pytest.raises(RuntimeError):
            model(x.T)
        other = threading.Thread(target=model, args=[x])
        other.start()
        other.join()
        x.exp()
    last = prof.events()[-1]
    assert (last.name, last.module, last.cpu_parent) == ("exp", "", None)
    assert "tanh" not in counts(prof)


def test_the_table_sorts_cuts_and_refuses():
    x = ctorch.ones(256)
    with profile(profile_memory=True) as prof:
        kept = x.sin(), x.exp(), x.exp()
    table = prof.key_averages().table(sort_by="count", row_limit=1)
    assert "sin" not in table and "Self CPU time total" in table and len(kept) == 3
    assert table.splitlines()[2].split()[-6:] == ["2.00", "KiB", "2.00", "KiB", "2", "cpu_numpy"]
    assert "sin" in prof.key_averages().table(sort_by="self_cuda_time_total", row_limit=-1)
    with pytest.raises(AttributeError, match="self_cpu_time_total"):
        prof.key_averages().table(sort_by="speed")


def test_traces_and_stacks(tmp_path):
    model, x, label = net(), ctorch.ones(3, 4), 'a "label"\n'
    handler = tensorboard_trace_handler(tmp_path / "logs", "worker", use_gzip=True)
    with profile(on_trace_ready=handler, with_stack=True, profile_memory=True) as prof:
        prof.add_metadata("note", "text")
        with record_function(label):
            model(x)
    [file] = (tmp_path / "logs").glob("worker.*.pt.trace.json.gz")
    trace = json.loads(gzip.decompress(file.read_bytes()))
    spans = {each["name"]: each for each in trace["traceEvents"] if each["ph"] == "X"}
    assert {label, "nn.Module: Sequential.1.0", "tanh"} <= spans.keys() and trace["note"] == "text"
    assert spans["tanh"]["args"]["kernel"] == "cpu_numpy"
    assert {each["ph"] for each in trace["traceEvents"]} == {"X", "C"}
    prof.export_stacks(tmp_path / "stacks")
    assert "test_traces_and_stacks;tanh " in (tmp_path / "stacks").read_text()


def test_the_spans_on_each_track_of_a_trace_nest(tmp_path):
    """Perfetto drops a span that outlives the one in which it began."""
    with profile(schedule=schedule(wait=0, warmup=0, active=4)) as prof:
        for _ in range(2):
            with record_function("across steps"):
                prof.step()
        with record_function("outer"), record_function("inner"):
            prof.stop()
    prof.export_chrome_trace(tmp_path / "trace.json")
    entries = json.loads((tmp_path / "trace.json").read_text())["traceEvents"]
    spans = [each for each in entries if each["ph"] == "X"]
    assert sorted(each["name"] for each in spans) == sorted(each.name for each in prof.events())
    for a, b in itertools.permutations(spans, 2):
        if a["tid"] == b["tid"]:
            assert not a["ts"] < b["ts"] < a["ts"] + a["dur"] < b["ts"] + b["dur"]
    tracks = {each["name"]: each["tid"] for each in spans}
    assert tracks["outer"] == tracks["inner"]
    assert tracks["across steps"] != tracks["ProfilerStep#0"]


def test_the_older_interface():
    x = ctorch.ones(2)
    with ctorch.autograd.profiler.profile(enabled=False) as nothing:
        assert nothing is None and get_mode().interceptor is None
    with ctorch.autograd.profiler.profile() as prof, ctorch.autograd.profiler.record_function("a"):
        x.exp()
    assert [each.name for each in prof.function_events] == ["a", "exp"] and "exp" in str(prof)


@pytest.mark.parametrize("static", [False, True])
def test_a_compiled_model_keeps_its_plan(static):
    compiled, x = ctorch.compile(net(), static=static), ctorch.ones(3, 4)
    for _ in range(3):
        compiled(x).sum().backward()
    with profile(profile_memory=True) as prof:
        compiled(x).sum().backward()
    assert counts(prof)["matmul"] == 5 and "linear" not in counts(prof)


def test_ops_that_a_compiled_call_runs_eagerly_are_seen():
    @ctorch.compile
    def function(x):
        return ctorch.compiler.disable(ctorch.sin)(x + 1) * 2

    for _ in range(3):
        with profile() as prof:
            function(ctorch.ones(2))
        assert counts(prof)["sin"] == 1


def test_every_backward_pass_of_a_compiled_model_is_seen_to_its_end():
    model = ctorch.compile(nn.Sequential(nn.Embedding(4, 2), nn.Linear(2, 2), nn.Linear(2, 2)))
    for _ in range(4):
        with registry.without("cpu_numba"), profile() as prof:
            model(ctorch.arange(4)).sum().backward()
        assert counts(prof)["index_put_"] == 1
