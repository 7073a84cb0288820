"""AITER's grouped GEMM in Triton, for experts in f16 or bf16 that share n and k.

    wavefill run experts --plugin aiter=examples/plugins/aiter_gmm.py

NEVER RUN: this was written from AITER's source at commit e4048607 (August 2026), with no AMD GPU.
"""

from collections.abc import Callable
from functools import partial
from typing import Any

import torch
from aiter.ops.triton.gmm import gmm

description = "AITER's Triton gmm. This plug-in was never run by its authors."
can_be_captured = True


def prepare(products: Any) -> dict[str, Callable[[], object]]:
    p = products[0]
    halves = (torch.float16, torch.bfloat16)
    if not products.is_plain or p.k == 0 or not p.c.is_cuda:
        raise NotImplementedError(
            "it takes only plain products on a GPU, with k above 0"
        )
    if p.a.dtype != p.b.dtype or p.a.dtype not in halves or p.c.dtype not in halves:
        raise NotImplementedError("it takes only f16 and bf16")

    a, b, c = products.cat("a"), products.stack("b"), products.cat("c")
    n, k = p.n, p.k
    layouts_of_b = [(k * n, 1, k)]
    if (
        n != k
    ):  # Otherwise gmm cannot tell a row-major B from a transposed one, and refuses it.
        layouts_of_b.append((k * n, n, 1))
    if a.stride() != (k, 1) or c.stride() != (n, 1) or b.stride() not in layouts_of_b:
        raise NotImplementedError(
            "it needs dense operands, A row-major, and B transposed if n equals k"
        )

    rows = torch.tensor([p.m for p in products], dtype=torch.int32, device=c.device)
    run = partial(gmm, a, b, rows, preferred_element_type=c.dtype, existing_out=c)
    return {"persistent": run, "work stealing": partial(run, work_stealing=True)}
