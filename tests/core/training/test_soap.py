from functools import partial

import torch

from retina_cli.core.training.soap import Soap


def error_after(steps, optimizer, decay=0, **group):
    """Of a regression whose inputs are strongly correlated."""
    torch.manual_seed(0)
    mixing = torch.linalg.qr(torch.randn(12, 12)).Q * torch.logspace(0, -2, 12)
    truth, weight = torch.randn(4, 12), torch.zeros(4, 12, requires_grad=True)
    groups = [{"params": [weight], "betas": (0.9, 0.99)} | group]
    fitting = optimizer(groups, lr=0.05, weight_decay=decay)
    for _ in range(steps):
        weight.grad = None
        ((weight - truth) @ mixing @ torch.randn(12, 64)).square().mean().backward()
        fitting.step()
    return ((weight - truth).norm() / truth.norm()).item()


def test_it_is_adam_where_no_dims_are_named():
    adam = partial(torch.optim.AdamW, fused=True)
    assert error_after(20, Soap) == error_after(20, adam)
    assert error_after(20, Soap, 0.3) == error_after(20, adam, 0.3)


def test_it_finds_the_weak_directions_that_adam_misses():
    assert error_after(200, Soap, dims=(0, 1)) < 0.1
    assert error_after(200, torch.optim.AdamW) > 0.3


def test_a_weight_without_a_gradient_stays():
    frozen, idle = torch.ones(3, 2), torch.ones(3, 2, requires_grad=True)
    fitting = Soap([{"params": [frozen, idle], "dims": (0, 1)}], lr=0.1, weight_decay=0)
    (0 * idle.sum()).backward()
    fitting.step()
    assert frozen.eq(1).all() and idle.eq(1).all()
