import copy

import torch

from shiftlab.training.optimizer import LONGEST_GRADIENT, Optimizer


def test_it_is_torchs_adamw_and_goes_on_from_its_state():
    theirs = torch.nn.Sequential(torch.nn.Linear(3, 4), torch.nn.Linear(4, 2))
    ours, inputs = copy.deepcopy(theirs), 9 * torch.randn(6, 5, 3)
    groups = [
        {"params": [layer.weight for layer in theirs], "weight_decay": 0.3},
        {"params": [layer.bias for layer in theirs], "weight_decay": 0},
    ]
    plain = torch.optim.AdamW(groups, lr=0.1, betas=(0.9, 0.99))
    for step, batch in enumerate(inputs):
        if step % 3 == 0:
            optimiser = Optimizer(list(ours.parameters()), 0.3)
            optimiser.restore(plain.state_dict()["state"])
        for model in (ours, theirs):
            model.zero_grad()
            model[: 1 + (step > 3)](batch).square().sum().backward()  # one layer joins late
        torch.nn.utils.clip_grad_norm_(theirs.parameters(), LONGEST_GRADIENT)
        plain.step()
        optimiser.step(0.1)
    torch.testing.assert_close(ours.state_dict(), theirs.state_dict())
