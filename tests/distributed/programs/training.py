"""One recipe, which trains on the whole batch in PyTorch and on a shard in each of evenflow's ranks."""

import contextlib

SAMPLES = 24


def train(torch, seed, wrap=None, micro_batches=1):
    nn = torch.nn
    random = torch.Generator().manual_seed(5)
    tokens, labels = torch.randint(7, (2, SAMPLES), generator=random)
    torch.manual_seed(seed)
    model = nn.Sequential(nn.Embedding(7, 5), nn.Linear(5, 5), nn.Tanh(), nn.Linear(5, 5), nn.Linear(5, 7)).double()
    model[4].weight = model[0].weight
    model[3].bias.requires_grad_(False)
    data = torch.utils.data.TensorDataset(tokens, labels)
    sampler = torch.utils.data.DistributedSampler(data) if wrap else None
    trained = wrap(model) if wrap else model
    optimizer = torch.optim.SGD(trained.parameters(), lr=0.3, momentum=0.9)
    for epoch in range(4):
        if sampler:
            sampler.set_epoch(epoch)
        loader = torch.utils.data.DataLoader(data, len(sampler or data) // micro_batches, sampler=sampler)
        for number, (x, y) in enumerate(loader, 1):
            with trained.no_sync() if number < micro_batches else contextlib.nullcontext():
                (nn.functional.cross_entropy(trained(x), y) / micro_batches).backward()
        optimizer.step()
        optimizer.zero_grad(set_to_none=epoch == 0)
    return trained.state_dict()
