"""`histc`, `multinomial` and `isin` on `"ocl"`, beyond PyTorch's own samples."""

import pytest
import torch
from torch.testing import assert_close

pytestmark = pytest.mark.usefixtures("ocl")


@pytest.mark.parametrize(
    ("low", "high", "bins"),
    [(0, 127, 128), (2**60, 2**60 + 9, 3), (-(2**63), 2**63 - 1, 7), (5, 2**62, 1000)],
)
def test_integers_are_counted_exactly_beside_every_edge(low, high, bins):
    edges = (low + (high - low) * index // bins for index in range(bins + 1))
    values = [
        value
        for edge in edges
        for value in (edge - 1, edge, edge + 1)
        if -(2**63) <= value < 2**63
    ]
    expected = [0] * bins
    for value in values:
        if low <= value <= high:
            expected[min((value - low) * bins // (high - low), bins - 1)] += 1
    assert (
        torch.histc(torch.tensor(values).to("ocl"), bins, low, high).tolist()
        == expected
    )


def test_a_histogram_takes_its_range_from_the_data():
    for values, expected in (
        ([2**62 + 1, 2**62 + 3], [1, 0, 1]),
        ([2**63 - 1] * 2, [0, 2, 0]),
        ([], [0] * 3),
    ):
        assert (
            torch.histc(torch.tensor(values, dtype=torch.long).to("ocl"), 3).tolist()
            == expected
        )
    with pytest.raises(RuntimeError, match="finite range"):
        torch.histc(torch.tensor([1, torch.inf]).to("ocl"))


@pytest.mark.filterwarnings("ignore:wavefill")
@pytest.mark.parametrize("value", [0.1, 1e10])
def test_equal_reals_go_to_the_cpus_bin(monkeypatch, value):
    monkeypatch.setenv("WAVEFILL_FALLBACK", "warn")
    x = torch.full((3,), value)
    assert_close(torch.histc(x.to("ocl"), 4).cpu(), torch.histc(x, 4))


def test_many_threads_count_reals_as_the_cpu_does():
    x = torch.randn(300, 400).mul(8).round()
    x[0, :2] = torch.tensor([torch.nan, torch.inf])
    assert_close(
        torch.histc(x.to("ocl").mT, 30, -15, 15).cpu(),
        torch.histc(x, 30, -15, 15),
        rtol=0,
        atol=0,
    )


WEIGHTS, DRAWS = torch.tensor([0.0, 1, 0, 3, 4, 0]), 40_000


def assert_frequencies(draws, probabilities):
    counts = draws.cpu().flatten().bincount(minlength=len(probabilities))
    expected = DRAWS * probabilities
    assert ((counts - expected).abs() <= 5 * expected.sqrt()).all(), counts


def test_draws_follow_the_weights():
    weights, first = WEIGHTS.to("ocl"), WEIGHTS / WEIGHTS.sum()
    rows = weights.expand(DRAWS, -1)
    assert_frequencies(rows.multinomial(1), first)
    replaced = torch.stack([weights, weights.flip(0)]).multinomial(
        DRAWS, replacement=True
    )
    assert_frequencies(replaced[0], first)
    assert_frequencies(replaced[1], first.flip(0))

    draws = rows.multinomial(3).cpu()
    assert (draws.sort().values == torch.tensor([1, 3, 4])).all()
    odds = first / (1 - first)
    assert_frequencies(draws[:, 0], first)
    assert_frequencies(draws[:, 1], first * (odds.sum() - odds))


@pytest.mark.parametrize("count", [1, 2])
@pytest.mark.parametrize(
    "weights", [[2.0, -1], [0.0, 0], [1, torch.nan], [1, torch.inf]]
)
def test_invalid_weights_are_an_error(weights, count):
    with pytest.raises(RuntimeError, match="probabilities of `multinomial`"):
        torch.tensor(weights).to("ocl").multinomial(count, replacement=True).cpu()


def test_isin_compares_in_the_promoted_type():
    for elements, tests in (
        ([2**60, 2**60 + 1], [2**60 + 1]),
        ([1, 2], 1.5),
        (3, [[3]]),
        ([1], []),
    ):
        elements, tests = torch.tensor(elements), torch.tensor(tests)
        actual = torch.isin(elements.to("ocl"), tests.to("ocl"), invert=True)
        assert_close(actual.cpu(), torch.isin(elements, tests, invert=True))


def test_isin_falls_back_for_a_number_or_many_pairs():
    x = torch.arange(4097).to("ocl")
    for arguments in ((x, 2), (2, x), (x, x[1:])):
        with pytest.raises(NotImplementedError, match="isin.* would run on the CPU"):
            torch.isin(*arguments)
