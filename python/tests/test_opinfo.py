"""A slice of PyTorch's samples, and that docs/reference/operators.md leaves out nothing that is registered."""

import re

import operator_table
import pytest
import test_unsampled
import torch

pytestmark = pytest.mark.usefixtures("ocl")


@pytest.fixture(scope="module")
def opinfo():
    import opinfo

    return opinfo


@pytest.mark.parametrize(
    "name", ["add", "sum", "cat", "where", "clamp", "cumsum", "t", "exponential"]
)
def test_samples(opinfo, name):
    outcome = opinfo.run(name, "f32")
    assert outcome.cases and not outcome.failures


def test_neither_a_fallback_nor_a_wrong_value_passes(opinfo):
    assert opinfo.run("i0", "f32").passes == 0
    right = [torch.tensor([1.0, torch.inf])]
    for wrong in ([1.001, torch.inf], [1.0, -torch.inf], [torch.nan, torch.inf]):
        assert opinfo.difference([torch.tensor(wrong)], right, lambda: right, False)


def test_the_table_has_every_operator_that_is_registered():
    section = operator_table.PATH.read_text().partition("## What is registered")[2]
    assert not operator_table.registered() - set(re.findall(r"`(\w+)`", section))
    unsampled = re.findall(r"`(\w+)`", section.partition("No sample reaches")[2])
    assert set(unsampled) == set(" ".join(test_unsampled.CASES).split())
