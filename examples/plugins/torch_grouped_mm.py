"""`torch._grouped_mm`, for products that differ only in m, or only in k: one call, with no staging.

    wavefill run experts --plugin grouped-mm=examples/plugins/torch_grouped_mm.py

Older releases of PyTorch have no `out=` for it. The result is then copied into C, that copy is timed,
and the variant's name says so. On ROCm it loops over the experts unless ROCM_ALLOW_GROUP_GEMM_CK=1.
"""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

description = f"torch._grouped_mm in PyTorch {torch.__version__}"

HAS_OUT = "out" in torch.ops.aten._grouped_mm.overloads()


def uses_cutlass(a: Tensor) -> bool:
    """Otherwise the call reads the offsets on the host, and so cannot be captured."""
    if not a.is_cuda or torch.version.hip or a.dtype != torch.bfloat16:
        return False
    return torch.cuda.get_device_capability(a.device)[0] in (9, 10)


def variant(
    form: str, a: Tensor, b: Tensor, c: Tensor, offsets: Tensor | None
) -> dict[str, Callable[[], None]]:
    strides = (stride for x in (a, b, c) for stride in x.stride() if stride != 1)
    if any(stride * a.element_size() % 16 for stride in strides):
        raise NotImplementedError("it needs strides that are multiples of 16 bytes")

    def run() -> None:
        if HAS_OUT:
            torch._grouped_mm(a, b, offsets, out=c)  # type: ignore[call-arg]
        else:
            c.copy_(torch._grouped_mm(a, b, offsets))

    run.can_be_captured = offsets is None or uses_cutlass(a)  # type: ignore[attr-defined]
    return {form if HAS_OUT else f"{form}, and a copy into C": run}


def prepare(products: Any) -> dict[str, Callable[[], None]]:
    p = products[0]
    if not products.is_plain or p.k == 0:
        raise NotImplementedError("it takes only plain products, with k above 0")
    types = (torch.float32, torch.float16, torch.bfloat16)
    if not (p.a.dtype == p.b.dtype == p.c.dtype and p.c.dtype in types):
        raise NotImplementedError("it takes only f32, f16 or bf16 throughout")
    if uses_cutlass(p.a) and len(products) >= 1024:
        raise NotImplementedError("it takes fewer than 1,024 products on this GPU")

    def ends(sizes: list[int]) -> Tensor:
        return torch.tensor(sizes).cumsum(0).to(p.c.device, torch.int32)

    # These are views, and decline the group if its layout has none.
    cat, stack = products.cat, products.stack
    ms, ks = [p.m for p in products], [p.k for p in products]
    if len(set(ms)) > 1:
        return variant("2-D by 3-D", cat("a"), stack("b"), cat("c"), ends(ms))
    if len(set(ks)) > 1:  # As in the gradients of the experts' weights.
        return variant("2-D by 2-D", cat("a", 1), cat("b"), stack("c"), ends(ks))
    return variant("3-D by 3-D", stack("a"), stack("b"), stack("c"), None)
