"""Operators that PyTorch's own decompositions make of ours. They run in Python, and so are the rarer ones."""

import torch
from torch._decomp import decomposition_table, get_decompositions

_NAMES = """
    glu glu_backward log_sigmoid_forward log_sigmoid_backward _prelu_kernel_backward
    logspace logaddexp2 special_entr trace addr renorm unfold_backward
    im2col col2im linalg_cross _weight_norm_interface
"""

# Its kernels last as long as it does.
_kernels = torch.library.Library("aten", "IMPL", "PrivateUse1")


def _linspace(
    start: float, end: float, steps: int, *, out: torch.Tensor
) -> torch.Tensor:
    """PyTorch's kernels cut the ends of a line of integers, and its decomposition does not."""
    if not (out.is_floating_point() or out.is_complex()):
        start, end = int(start), int(end)
    line = decomposition_table[torch.ops.aten.linspace.default]
    made = line(start, end, steps, dtype=out.dtype, device=out.device)
    return (
        out.resize_(steps).copy_(made)
        if out.numel() != steps
        else out.copy_(made.view(out.shape))
    )


def register() -> None:
    """Only where the CPU has a kernel: PyTorch composes the other overloads itself."""
    operators = [getattr(torch.ops.aten, name) for name in _NAMES.split()]
    for overload, decomposition in get_decompositions(operators).items():
        if overload.has_kernel_for_dispatch_key(torch._C.DispatchKey.CPU):
            _kernels.impl(overload, decomposition)
    _kernels.impl("linspace.out", _linspace)
