"""Operators that PyTorch's own decompositions make of ours. They run in Python, and so are the rarer ones."""

import torch
from torch._decomp import get_decompositions

_NAMES = """
    glu glu_backward log_sigmoid_forward log_sigmoid_backward _prelu_kernel_backward
    linspace logspace logaddexp2 special_entr trace addr renorm unfold_backward
    im2col col2im linalg_cross _weight_norm_interface
"""

# Its kernels last as long as it does.
_kernels = torch.library.Library("aten", "IMPL", "PrivateUse1")


def register() -> None:
    """Only where the CPU has a kernel: PyTorch composes the other overloads itself."""
    operators = [getattr(torch.ops.aten, name) for name in _NAMES.split()]
    for overload, decomposition in get_decompositions(operators).items():
        if overload.has_kernel_for_dispatch_key(torch._C.DispatchKey.CPU):
            _kernels.impl(overload, decomposition)
