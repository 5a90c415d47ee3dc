import gzip
import importlib
import json

import pytest
from harness import agree
from processes import output_of

import evenflow
from evenflow.profiler import profile, record_function, schedule, tensorboard_trace_handler
from evenflow.utils.flop_counter import FlopCounterMode


def test_events_have_times_shapes_and_memory(tmp_path):
    layer, rows = evenflow.nn.Linear(5, 7), evenflow.ones(2, 5)
    with profile(record_shapes=True, profile_memory=True, with_flops=True, with_stack=True) as profiler:
        with record_function("[bold]step"):
            loss = (layer(rows) + layer(rows)).view(-1).sum()
        loss.backward()
    events = {event.key: event for event in profiler.key_averages(True, 1)}
    linear, step = events["aten::linear"], events["[bold]step"]
    assert (linear.count, linear.cpu_memory_usage, linear.flops) == (2, 2 * 56, 2 * 140)
    assert linear.input_shapes == [[2, 5], [7, 5], [7]]
    assert linear.stack[0].startswith(__file__)
    assert (events["aten::view"].cpu_memory_usage, step.cpu_memory_usage, step.self_cpu_memory_usage) == (0, 172, 0)
    assert events["MmBackward0"].flops == 2 * 140
    inside = [event for event in profiler.events() if event.cpu_parent and event.cpu_parent.name == step.name]
    assert step.self_cpu_time_total + sum(each.cpu_time_total for each in inside) == pytest.approx(step.cpu_time_total)

    assert "[bold]step" in profiler.key_averages().table(row_limit=1)
    largest = profiler.key_averages().table(sort_by="cpu_memory_usage", row_limit=1)
    assert ("MmBackward0" in largest, "step" in largest) == (True, False)
    profiler.export_chrome_trace(tmp_path / "trace.json")
    trace = json.loads((tmp_path / "trace.json").read_text())["traceEvents"]
    assert [(each["name"], each["ph"]) for each in trace] == [(event.name, "X") for event in profiler.events()]


def test_compilation_is_shown_apart(tmp_path, monkeypatch):
    monkeypatch.setenv("EVENFLOW_CACHE_DIR", str(tmp_path))
    code = """if True:
        import evenflow as torch
        x = torch.tensor([1.0])
        with torch.autograd.profiler.profile() as profiler:
            x + x, x + x
        first, *compilations, second = profiler.function_events
        print(first.name, second.name, *{each.name for each in compilations if each.cpu_parent is first})
    """
    assert output_of("-c", code).split() == ["aten::add", "aten::add", "evenflow::compile_kernel"]


def test_a_schedule_is_pytorchs():
    def actions(library):
        plans = [{"repeat": 2, "skip_first": 1}, {"skip_first": 3, "skip_first_wait": 1}]
        return [
            [library.profiler.schedule(wait=2, warmup=1, active=2, **plan)(n).name for n in range(14)] for plan in plans
        ]

    agree(actions)


def test_each_cycle_writes_a_trace(tmp_path):
    handler = tensorboard_trace_handler(str(tmp_path), use_gzip=True)
    with profile(schedule=schedule(wait=1, warmup=1, active=2), on_trace_ready=handler, record_shapes=True) as profiler:
        for size in range(7):
            evenflow.empty(size).neg()
            profiler.step()
    traces = [json.loads(gzip.decompress(path.read_bytes()))["traceEvents"] for path in sorted(tmp_path.iterdir())]
    shapes = [[each["args"]["Input Dims"] for each in trace if each["name"] == "aten::neg"] for trace in traces]
    assert shapes == [[[[2]], [[3]]], [[[6]]]]


def test_flops_are_counted_by_module():
    def program(library):
        nn = library.nn
        model = nn.Sequential(nn.Conv2d(2, 4, 3), nn.Sequential(nn.ConvTranspose2d(4, 2, 2), nn.Linear(5, 7)))
        counter = importlib.import_module(f"{library.__name__}.utils.flop_counter").FlopCounterMode(display=False)
        with counter:
            result = model(library.ones(3, 2, 6, 6, requires_grad=True))
            library.einsum("abij,abkj->abik", result, result).sum().backward()
        return sorted(
            (module, sum(counts.values()))
            for module, counts in counter.get_flop_counts().items()
            if module != "Sequential"
        )

    agree(program)


def test_attention_is_counted(capsys):
    query = evenflow.ones(1, 2, 4, 8, requires_grad=True)
    with evenflow.utils.flop_counter.FlopCounterMode():
        evenflow.nn.functional.scaled_dot_product_attention(query, query, query).sum().backward()
    assert f"{3 * 2 * (2 * 2 * 4 * 4 * 8):,}" in capsys.readouterr().out


def test_attention_in_inference_is_counted_once_whichever_kernel_runs_it():
    for features in (4, 32):
        x = evenflow.ones(2, 3, 5, features)
        with FlopCounterMode(display=False) as counter:
            evenflow.nn.functional.scaled_dot_product_attention(x, x, x)
        assert counter.get_total_flops() == 4 * 2 * 3 * 5 * 5 * features
