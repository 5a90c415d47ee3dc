import pytest
from harness import agree, both_refuse

AVERAGES = [
    lambda swa: {},
    lambda swa: {"use_buffers": True},
    lambda swa: {"avg_fn": swa.get_ema_avg_fn(0.8)},
    lambda swa: {"multi_avg_fn": swa.get_ema_multi_avg_fn(0.8), "use_buffers": True},
    lambda swa: {"multi_avg_fn": swa.get_swa_multi_avg_fn()},
]


@pytest.mark.parametrize("options", AVERAGES)
def test_an_average_and_its_statistics(options):
    def program(t):
        t.manual_seed(0)
        swa, model = t.optim.swa_utils, t.nn.Sequential(t.nn.Linear(2, 2), t.nn.BatchNorm1d(2))
        average = swa.AveragedModel(model, **options(swa))
        for _ in range(3):
            model[0].reset_parameters()
            model(t.randn(4, 2))
            average.update_parameters(model)
        state = [(name, tensor.clone()) for name, tensor in average.state_dict().items()]
        swa.update_bn([(t.randn(4, 2), "label"), t.randn(4, 2)], average.eval())
        return state, average(t.ones(1, 2)), average.training, average.module[1].momentum

    agree(program, slack=4)


@pytest.mark.parametrize("settings", [(0.05, 4), ([0.05], 3, "linear"), (0.05, 0)])
def test_the_schedule(settings):
    def program(t):
        optimizer, rates = t.optim.SGD([t.ones(1, requires_grad=True)], 0.5), []
        scheduler = t.optim.swa_utils.SWALR(optimizer, *settings)
        for _ in range(6):
            rates.append(round(scheduler.get_last_lr()[0], 12))
            optimizer.step()
            scheduler.step()
        return rates, sorted(scheduler.state_dict())

    agree(program)


def test_a_decay_above_one_is_refused():
    both_refuse(lambda t: t.optim.swa_utils.get_ema_multi_avg_fn(2))
