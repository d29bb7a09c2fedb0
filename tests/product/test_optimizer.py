import copy

import pytest
import torch

from shiftlab.training.optimizer import MAX_GRAD_NORM, Optimizer


@pytest.mark.slow
def test_it_is_torchs_adamw_and_resumes_from_its_state():
    theirs = torch.nn.Sequential(torch.nn.Linear(3, 4), torch.nn.Linear(4, 2))
    ours, inputs = copy.deepcopy(theirs), 9 * torch.randn(6, 5, 3)
    groups = [
        {"params": [layer.weight for layer in theirs], "weight_decay": 0.3},
        {"params": [layer.bias for layer in theirs], "weight_decay": 0},
    ]
    plain = torch.optim.AdamW(groups, lr=0.1, betas=(0.9, 0.99), fused=True)
    for step, batch in enumerate(inputs):
        if step % 3 == 0:
            optimizer = Optimizer(list(ours.parameters()), 0.3)
            optimizer.restore(plain.state_dict()["state"])
        for model in (ours, theirs):
            model.zero_grad()
            model[: 1 + (step > 3)](batch).square().sum().backward()  # one layer joins late
        torch.nn.utils.clip_grad_norm_(groups[0]["params"] + groups[1]["params"], MAX_GRAD_NORM)
        plain.step()
        optimizer.step(0.1)
    torch.testing.assert_close(ours.state_dict(), theirs.state_dict(), rtol=0, atol=0)
