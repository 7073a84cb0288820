"""Less common operators, implemented by PyTorch's Python decompositions into ours."""

import torch
from torch._decomp import decomposition_table, get_decompositions

_NAMES = """
    glu glu_backward log_sigmoid_forward log_sigmoid_backward _prelu_kernel_backward
    logspace logaddexp2 special_entr trace addr renorm unfold_backward
    im2col col2im linalg_cross _weight_norm_interface
"""

# This must stay alive, or its kernels are unregistered.
_kernels = torch.library.Library("aten", "IMPL", "PrivateUse1")


def _linspace(
    start: float, end: float, steps: int, *, out: torch.Tensor
) -> torch.Tensor:
    """PyTorch's kernels truncate the end points for an integer type, but its decomposition does not."""
    if not (out.is_floating_point() or out.is_complex()):
        start, end = int(start), int(end)
    decomposition = decomposition_table[torch.ops.aten.linspace.default]
    values = decomposition(start, end, steps, dtype=out.dtype, device=out.device)
    return (
        out.resize_(steps).copy_(values)
        if out.numel() != steps
        else out.copy_(values.view(out.shape))
    )


def register() -> None:
    """Registers the overloads that have a CPU kernel. PyTorch composes the others itself."""
    operators = [getattr(torch.ops.aten, name) for name in _NAMES.split()]
    for overload, decomposition in get_decompositions(operators).items():
        if overload.has_kernel_for_dispatch_key(torch._C.DispatchKey.CPU):
            _kernels.impl(overload, decomposition)
    _kernels.impl("linspace.out", _linspace)
