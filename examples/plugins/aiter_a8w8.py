"""AITER's tuned GEMMs for 8-bit operands, with row scales or DeepSeek-V3's: a call for each product.

    wavefill run fp8-layers.csv --plugin aiter=examples/plugins/aiter_a8w8.py --timeout 3600

NEVER RUN: this was written from AITER's source at commit e4048607 (August 2026), with no AMD GPU.

Only one of these functions takes `out=`. The others' result is copied into C, that copy is timed, and
the variant's name says so. AITER may compile a kernel at its first call, hence the long timeout.
"""

from collections.abc import Callable
from functools import partial
from typing import Any

import aiter
import torch
from torch import Tensor

description = "AITER's gemm_a8w8 functions. This plug-in was never run by its authors."
can_be_captured = True


def copy_result(gemm: Callable[[], Tensor], c: Tensor) -> None:
    c.copy_(gemm())


def bind(p: Any) -> tuple[str, Callable[[], object]]:
    """A product's variant and call. AITER takes B as (n, k), and its scales likewise."""
    if (p.alpha, p.beta) != (1, 0) or p.bias is not None or p.activation:
        raise NotImplementedError("it takes no scalars, bias or activation")
    a, b = p.a, p.b.t()
    if p.k == 0 or not all(x.is_contiguous() for x in (a, b, p.c)):
        raise NotImplementedError("it needs dense operands, and only B transposed")
    # wavefill's swizzle is `shuffle_weight(b, (16, 16))` where it has no padding.
    if p.swizzle_b and (p.n % 16 or p.k % 64 or a.dtype == torch.int8):
        raise NotImplementedError("a swizzled B needs fp8, n in 16s and k in 64s")

    scale_a, scale_b = p.scale_a, p.scale_b.t()
    if scale_a.shape == (p.m, 1) and scale_b.shape == (p.n, 1):
        name = "gemm_a8w8_bpreshuffle" if p.swizzle_b else "gemm_a8w8"
    elif (p.block_a, p.block_b) != ((1, 128), (128, 128)) or a.dtype == torch.int8:
        raise NotImplementedError("it takes row scales, or 1x128 by 128x128 in fp8")
    elif p.swizzle_b:
        by_columns = scale_a.t().contiguous().view(scale_a.shape)
        gemm = partial(aiter.gemm_a8w8_blockscale_bpreshuffle, dtype=p.c.dtype, out=p.c)
        call = partial(gemm, a, b, by_columns, scale_b.contiguous())
        return "gemm_a8w8_blockscale_bpreshuffle", call
    else:
        name = "gemm_a8w8_blockscale"
    scales = (scale_a.contiguous(), scale_b.contiguous())
    gemm = partial(getattr(aiter, name), a, b, *scales, dtype=p.c.dtype)
    return f"{name}, and a copy into C", partial(copy_result, gemm, p.c)


def prepare(products: Any) -> dict[str, Callable[[], None]]:
    p = products[0]
    is_8_bit = p.a.dtype == p.b.dtype and p.a.dtype in (aiter.dtypes.fp8, torch.int8)
    if not (p.c.is_cuda and is_8_bit and p.c.dtype in (torch.float16, torch.bfloat16)):
        raise NotImplementedError("it takes only fp8 or int8, to 16 bits, on a GPU")
    if any(s is None or s.dtype != torch.float32 for s in (p.scale_a, p.scale_b)):
        raise NotImplementedError("it needs f32 scales of A and B")
    if p.swizzle_a or p.scale_c is not None or p.scale_d is not None:
        raise NotImplementedError("it takes no swizzled A, and no scale of C or D")
    names, calls = zip(*map(bind, products))

    def run() -> None:
        for call in calls:
            call()

    return {names[0]: run}
