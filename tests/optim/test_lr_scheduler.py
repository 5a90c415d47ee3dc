import copy

import pytest
import torch
from harness import agree, assert_same, both_refuse

import evenflow

SINGLE = {
    "lambda": lambda s, o, **k: s.LambdaLR(o, [lambda epoch: 1 / (epoch + 1), lambda epoch: 0.9**epoch], **k),
    "multiplicative": lambda s, o, **k: s.MultiplicativeLR(o, lambda epoch: 0.9 - epoch / 100, **k),
    "step": lambda s, o, **k: s.StepLR(o, 2, 0.5, **k),
    "multistep": lambda s, o, **k: s.MultiStepLR(o, [0, 4, 4, 9], 0.5, **k),
    "constant": lambda s, o, **k: s.ConstantLR(o, 0.5, 4, **k),
    "linear": lambda s, o, **k: s.LinearLR(o, 1.0, 0.0, 7, **k),
    "exponential": lambda s, o, **k: s.ExponentialLR(o, 0.9, **k),
    "polynomial": lambda s, o, **k: s.PolynomialLR(o, 7, 2, **k),
    "cosine": lambda s, o, **k: s.CosineAnnealingLR(o, 5, 0.01, **k),
    "restarts": lambda s, o, **k: s.CosineAnnealingWarmRestarts(o, 2, 2, 0.01, **k),
    "cyclic": lambda s, o, **k: s.CyclicLR(o, 0.1, [1, 2], 2, 3, "triangular2", **k),
    "fading cyclic": lambda s, o, **k: s.CyclicLR(o, 0.1, 1, 3, mode="exp_range", gamma=0.9, **k),
    "custom cyclic": lambda s, o, **k: s.CyclicLR(o, 0.1, 1, 2, scale_fn=lambda x: 1 / x, cycle_momentum=False, **k),
    "no constant": lambda s, o, **k: s.ConstantLR(o, 0.1, 0, **k),
    "fractional length": lambda s, o, **k: s.LinearLR(o, 0.1, 1, 2.5, **k),
    "negative milestone": lambda s, o, **k: s.MultiStepLR(o, [-1, 1], 0.5, **k),
    "one cycle": lambda s, o, **k: s.OneCycleLR(o, [1, 2], 20, **k),
    "three phases": lambda s, o, **k: s.OneCycleLR(o, 1, None, 4, 5, anneal_strategy="linear", three_phase=True, **k),
}
COMBINED = {
    "chained": lambda s, o: s.ChainedScheduler([s.LinearLR(o), s.StepLR(o, 3), s.CosineAnnealingLR(o, 20)]),
    "sequential": lambda s, o: s.SequentialLR(o, [s.LinearLR(o), s.ConstantLR(o), s.CosineAnnealingLR(o, 9)], [3, 6]),
    "restarts first": lambda s, o: s.SequentialLR(o, [s.CosineAnnealingWarmRestarts(o, 3), s.StepLR(o, 2)], [7]),
    "no warm-up": lambda s, o: s.SequentialLR(o, [s.LinearLR(o, 0.01, 1, 0), s.CosineAnnealingLR(o, 4)], [0]),
    "from zero": lambda s, o: s.SequentialLR(o, [s.LambdaLR(o, lambda n: n), s.ConstantLR(o), s.StepLR(o, 2)], [0, 3]),
    "fractional": lambda s, o: s.SequentialLR(o, [s.LinearLR(o), s.PolynomialLR(o, 5.5)], [2.5]),
    "skipped": lambda s, o: s.SequentialLR(o, [s.LinearLR(o), s.ConstantLR(o), s.ExponentialLR(o, 0.9)], [2, 2]),
    "restarts second": lambda s, o: s.SequentialLR(o, [s.LinearLR(o), s.CosineAnnealingWarmRestarts(o, 3)], [2]),
    "nested": lambda s, o: s.SequentialLR(o, [s.ChainedScheduler([s.ExponentialLR(o, 0.8)]), s.StepLR(o, 2)], [7]),
}


def made(t, schedule, optimizer="SGD"):
    groups = [{"params": [t.ones(1, requires_grad=True)], "lr": rate} for rate in (0.1, 0.5)]
    return schedule(t.optim.lr_scheduler, getattr(t.optim, optimizer)(groups))


def run(scheduler, steps):
    seen = []
    for arguments in [()] * steps if isinstance(steps, int) else [(each,) for each in steps]:
        scheduler.optimizer.step()
        scheduler.step(*arguments)
        groups = scheduler.optimizer.param_groups
        momenta = [group.get("betas", [group.get("momentum")])[0] for group in groups]
        seen.append([round(float(each), 12) for each in (*scheduler.get_last_lr(), groups[0]["lr"], *momenta)])
    return seen


@pytest.mark.parametrize("name", SINGLE | COMBINED)
def test_rates(name):
    agree(lambda t: run(made(t, (SINGLE | COMBINED)[name], "Adam"), 14))


@pytest.mark.parametrize("name", SINGLE)
def test_jumping_to_an_epoch(name):
    agree(lambda t: run(made(t, SINGLE[name]), [3, 9, 2]))


@pytest.mark.parametrize("name", SINGLE)
def test_resuming_from_last_epoch(name):
    def program(t):
        first = made(t, SINGLE[name])
        run(first, 3)
        return run(SINGLE[name](t.optim.lr_scheduler, first.optimizer, last_epoch=3), 4)

    agree(program)


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("name", SINGLE | COMBINED)
@pytest.mark.parametrize(("writer", "reader"), [(torch, evenflow), (evenflow, torch)], ids=["in", "out"])
def test_state_resumes_in_the_other_library(name, writer, reader):
    first, second = (made(t, (SINGLE | COMBINED)[name]) for t in (writer, reader))
    run(first, 4)
    second.optimizer.load_state_dict(first.optimizer.state_dict())
    second.load_state_dict(copy.deepcopy(first.state_dict()))
    assert_same(run(second, 6), run(first, 6))


@pytest.mark.parametrize(
    "settings", [{"cooldown": 2, "min_lr": [0.02, 0]}, {"mode": "max", "threshold": 0.5, "threshold_mode": "abs"}]
)
def test_plateau(settings):
    metrics = [3, 2, 2, 2, 2.2, 1, 1, 1, 1, 4, 4, 4, 1]
    agree(lambda t: run(made(t, lambda s, o: s.ReduceLROnPlateau(o, patience=1, **settings)), metrics))


@pytest.mark.parametrize(
    "schedule",
    [
        lambda s, o: s.StepLR(None, 1),
        lambda s, o: s.LambdaLR(o, [abs]),
        lambda s, o: s.LinearLR(o, 0),
        lambda s, o: s.OneCycleLR(o, 1),
        lambda s, o: run(s.OneCycleLR(o, 1, 5), 6),
        lambda s, o: s.ReduceLROnPlateau(o, factor=1),
        lambda s, o: s.SequentialLR(o, [s.StepLR(o, 1)], [2]),
        lambda s, o: s.ChainedScheduler([s.ReduceLROnPlateau(o)]),
    ],
)
def test_misuse_raises_in_the_same_class(schedule):
    both_refuse(lambda t: made(t, schedule))


def test_resuming_needs_the_initial_rate():
    both_refuse(lambda t: made(t, lambda s, o: s.StepLR(o, 1, last_epoch=3)), KeyError)
