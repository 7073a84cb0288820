"""DeepGEMM, for experts in bf16, or on Hopper in fp8 with 1x128 by 128x128 scales.

    wavefill run experts --plugin deepgemm=examples/plugins/deepgemm_grouped.py

NEVER RUN: this was written from the source of DeepGEMM 2.6.1, with no NVIDIA GPU.

Its contiguous layout starts each expert at a multiple of 128 rows. If the experts do not lie so, A is
gathered into that layout and C out of it. Those copies are timed, and the variant's name says so. A
model may fuse them into its routing.
"""

from collections.abc import Callable
from functools import partial
from typing import Any

import deep_gemm
import torch

description = (
    f"DeepGEMM {deep_gemm.__version__}. This plug-in was never run by its authors."
)
can_be_captured = True


def has_fp8_operands(products: Any) -> bool:
    """Whether the group is in fp8 rather than bf16. Declines it if DeepGEMM takes neither."""
    p = products[0]
    major = torch.cuda.get_device_capability(p.c.device)[0] if p.c.is_cuda else None
    if major not in (9, 10):
        raise NotImplementedError("it needs SM90 or SM100")
    if p.a.dtype != p.b.dtype or p.c.dtype != torch.bfloat16:
        raise NotImplementedError("it needs A and B of one type, and C in bf16")
    if p.a.dtype == torch.bfloat16 and products.is_plain:
        return False
    # On SM100 it takes only scales that are powers of two.
    blocks = (p.block_a, p.block_b)
    if (p.a.dtype, major, blocks) != (torch.float8_e4m3fn, 9, ((1, 128), (128, 128))):
        raise NotImplementedError("it takes plain bf16, or block-scaled fp8 on SM90")
    if p.swizzle_a or p.swizzle_b or p.scale_c is not None or p.scale_d is not None:
        raise NotImplementedError("it takes no swizzle, and no scale of C or D")
    for p in products:
        if (p.alpha, p.beta) != (1, 0) or p.bias is not None or p.activation:
            raise NotImplementedError("it takes no scalars, bias or activation")
    return True


def prepare(products: Any) -> dict[str, Callable[[], object]]:
    is_fp8 = has_fp8_operands(products)
    a, b, c = products.cat("a"), products.stack("b").mT, products.cat("c")
    count, n, k = b.shape
    if k == 0 or k % (128 if is_fp8 else 64) or n % 8:
        raise NotImplementedError("it needs n in 8s, and k in 64s, or in 128s for fp8")
    is_b_dense = b.is_contiguous() or (not is_fp8 and b.mT.is_contiguous())
    if not (a.is_contiguous() and c.is_contiguous() and is_b_dense):
        raise NotImplementedError(
            "it needs dense operands, A row-major, and in fp8 B transposed"
        )

    # For each row of the contiguous layout, its expert, or -1 in the padding, and its row of A.
    alignment = deep_gemm.get_mk_alignment_for_contiguous_layout()
    layout: list[int] = []
    for expert, p in enumerate(products):
        layout += [expert] * p.m + [-1] * (-p.m % alignment)
    experts = torch.tensor(layout, dtype=torch.int32, device=c.device)
    sources = (experts >= 0).cumsum(0) - 1
    places = (experts >= 0).nonzero().flatten()

    if is_fp8:
        scale_a = torch.cat([p.scale_a for p in products])[sources]
        scale_a = deep_gemm.get_mn_major_tma_aligned_tensor(scale_a)
        scale_b = torch.stack([p.scale_b.t() for p in products])

    def multiply(a: torch.Tensor, d: torch.Tensor) -> None:
        if is_fp8:
            gemm = deep_gemm.m_grouped_fp8_gemm_nt_contiguous
            gemm((a, scale_a), (b, scale_b), d, experts)
        else:
            deep_gemm.m_grouped_bf16_gemm_nt_contiguous(a, b, d, experts)

    def multiply_padded() -> None:
        d = c.new_empty(len(experts), n)
        multiply(a.index_select(0, sources), d)
        torch.index_select(d, 0, places, out=c)

    if len(experts) == len(a):
        return {"contiguous": partial(multiply, a, c)}
    variants: dict[str, Callable[[], object]] = {
        "contiguous, and copies of A and C": multiply_padded
    }
    m = products[0].m
    if b.is_contiguous() and all(p.m == m for p in products):
        # The masked layout needs no padding where the experts have equal loads.
        masked, x, y = deep_gemm.m_grouped_bf16_gemm_nt_masked, a.view(count, m, k), b
        if is_fp8:
            scales = torch.stack([p.scale_a for p in products])
            x, y = (x, deep_gemm.get_mn_major_tma_aligned_tensor(scales)), (b, scale_b)
            masked = deep_gemm.m_grouped_fp8_gemm_nt_masked
        loads = experts.new_full((count,), m)
        variants["masked"] = partial(masked, x, y, c.view(count, m, n), loads, m)
    return variants
