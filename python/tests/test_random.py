"""Seeds, states and distributions."""

import pytest
import torch
from torch import distributions

pytestmark = pytest.mark.usefixtures("ocl")
slow = pytest.mark.slow
COUNT = 50_000


def drawn(**options):
    return torch.rand(8, device="ocl", **options).tolist()


def test_a_seed_or_a_state_decides_what_follows(ocl):
    torch.manual_seed(7)
    first, state, second = drawn(), ocl.get_rng_state(), drawn()
    assert ocl.initial_seed() == 7 and not set(first) & set(second)
    ocl.set_rng_state(state)
    assert drawn() == second
    ocl.manual_seed(8)
    assert drawn() != first
    assert drawn(generator=torch.Generator("ocl").manual_seed(7)) == first


def test_another_devices_generator_and_state_are_refused(ocl):
    with pytest.raises(RuntimeError, match="generator for ocl"):
        drawn(generator=torch.Generator())
    with pytest.raises(RuntimeError, match="has 16 bytes"):
        ocl.set_rng_state(torch.get_rng_state())


@pytest.mark.filterwarnings("ignore:wavefill")
def test_the_devices_seed_decides_a_cpu_fallbacks_numbers(ocl, monkeypatch):
    monkeypatch.setenv("WAVEFILL_FALLBACK", "warn")
    rates, results = torch.full((20,), 9.0).to("ocl"), []
    for seed in (1, 1, 2):
        ocl.manual_seed(seed)
        results.append(torch.poisson(rates).tolist())
    assert results[0] == results[1] != results[2]


NORMAL = distributions.Normal(1.0, 2.0)


@pytest.mark.parametrize(
    ("draw", "distribution"),
    [
        (lambda x: x.uniform_(-1, 3), distributions.Uniform(-1.0, 3.0)),
        (lambda x: x.normal_(1, 2), NORMAL),
        pytest.param(lambda x: torch.normal(x.fill_(1), 2), NORMAL, marks=slow),
        pytest.param(lambda x: torch.normal(1, x.fill_(2)), NORMAL, marks=slow),
        pytest.param(lambda x: torch.normal(x.fill_(1), x + x), NORMAL, marks=slow),
        pytest.param(lambda x: x.log_normal_(1, 2).log(), NORMAL, marks=slow),
        pytest.param(
            lambda x: x.cauchy_(1, 2), distributions.Cauchy(1.0, 2.0), marks=slow
        ),
        pytest.param(
            lambda x: x.exponential_(3), distributions.Exponential(3.0), marks=slow
        ),
    ],
)
def test_continuous_distributions(draw, distribution):
    """A Kolmogorov-Smirnov test, at a significance level of 1e-3."""
    levels = distribution.cdf(draw(torch.empty(COUNT, device="ocl")).cpu())
    assert (
        levels.sort().values - torch.linspace(0, 1, COUNT)
    ).abs().max() < 1.95 / COUNT**0.5
    neighbours = torch.corrcoef(torch.stack([levels[1:], levels[:-1]]))
    assert neighbours[0, 1].abs() < 4 / COUNT**0.5


@slow
@pytest.mark.parametrize(
    ("draw", "shares"),
    [
        (lambda x: x.bernoulli_(0.3), [0.7, 0.3]),
        (lambda x: torch.bernoulli(x.fill_(0.3)), [0.7, 0.3]),
        (lambda x: x.random_(1, 4), [0, 1 / 3, 1 / 3, 1 / 3]),
        (lambda x: torch.dropout(x.fill_(3), 0.25, True), [0.25, 0, 0, 0, 0.75]),
    ],
)
def test_discrete_distributions(draw, shares):
    counts = draw(torch.empty(COUNT, device="ocl")).cpu().long().bincount()
    assert (counts / COUNT).tolist() == pytest.approx(shares, abs=2 / COUNT**0.5)


@slow
def test_rounding_to_16_bits_does_not_reach_one():
    assert torch.rand(COUNT, device="ocl", dtype=torch.bfloat16).cpu().max() < 1


def test_a_checkpoint_drops_the_same_elements_again():
    from torch.utils.checkpoint import checkpoint

    x = torch.ones(100, device="ocl", requires_grad=True)
    y = checkpoint(torch.nn.functional.dropout, x, use_reentrant=False)
    y.sum().backward()
    assert torch.equal(x.grad, y)


@slow
def test_a_permutation_has_each_number_once_and_anywhere():
    order = torch.randperm(COUNT, device="ocl").cpu()
    assert torch.equal(order.sort().values, torch.arange(COUNT))
    assert (
        torch.corrcoef(torch.stack([order, torch.arange(COUNT)]))[0, 1].abs()
        < 4 / COUNT**0.5
    )
