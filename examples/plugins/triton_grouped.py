"""A grouped GEMM in Triton: one launch, with a program for each tile of each C.

    wavefill run experts --plugin triton=examples/plugins/triton_grouped.py

It takes f32, tf32, f16 and bf16, with any sizes, transposes, scalars, bias and activation. The list of
tiles is made on the host, untimed.

On the CPU it runs in Triton's interpreter, which suits only small products and whose time means nothing.
The kernel calls no other `triton.jit` function, such as `tl.zeros`: that would need TRITON_INTERPRET=1.
"""

import functools
import math
from collections.abc import Callable
from typing import Any

import torch
import triton
import triton.language as tl
from triton.runtime.interpreter import InterpretedFunction

description = f"A grouped GEMM in Triton {triton.__version__}"
can_be_captured = True

TYPES = {
    torch.float32: tl.float32,
    torch.float16: tl.float16,
    torch.bfloat16: tl.bfloat16,
}
ACTIVATIONS = [None, "relu", "gelu"]
# A tile's rows and columns, its bytes along K, and its warps.
TILES = [(16, 64, 256, 4), (32, 32, 128, 4), (64, 64, 128, 4), (128, 128, 64, 8)]


@triton.jit  # type: ignore[misc]
def grouped_gemm(
    tiles: tl.tensor,
    problems: tl.tensor,
    scalars: tl.tensor,
    CONSTANTS: tl.constexpr,
    DIVISORS: tl.constexpr,
    INPUT: tl.constexpr,
    OUTPUT: tl.constexpr,
    PRECISION: tl.constexpr,
    IS_INTERPRETED: tl.constexpr,
    BLOCK_M: tl.constexpr,
    BLOCK_N: tl.constexpr,
    BLOCK_K: tl.constexpr,
) -> None:
    tile = tiles + 3 * tl.program_id(0)
    index = tl.load(tile)
    top = tl.load(tile + 1) * BLOCK_M
    left = tl.load(tile + 2) * BLOCK_N

    # Triton vectorises only what it can prove contiguous and aligned, and knows nothing of a loaded
    # number. So each field is a constant, or is stored divided and multiplied back here.
    fields = ()  # type: Any
    for i in tl.static_range(len(DIVISORS)):
        if CONSTANTS[i] >= 0:
            fields += (tl.cast(CONSTANTS[i], tl.int64),)
        else:
            fields += (tl.load(problems + index * len(DIVISORS) + i) * DIVISORS[i],)
    a, b, c, bias, m, n, k, a_m, a_k, b_k, b_n, c_m, bias_m, bias_n, activation = fields
    # A cast to a pointer loses the divisor.
    a = tl.multiple_of(a.to(tl.pointer_type(INPUT)), tl.constexpr(DIVISORS[0]))
    b = tl.multiple_of(b.to(tl.pointer_type(INPUT)), tl.constexpr(DIVISORS[1]))
    c = tl.multiple_of(c.to(tl.pointer_type(OUTPUT)), tl.constexpr(DIVISORS[2]))

    rows = top + tl.arange(0, BLOCK_M)[:, None]
    columns = left + tl.arange(0, BLOCK_N)[None, :]
    ks = tl.arange(0, BLOCK_K)
    is_row = rows < m.to(tl.int32)
    is_column = columns < n.to(tl.int32)
    k = k.to(tl.int32)
    a += rows * a_m + ks[None, :] * a_k
    b += ks[:, None] * b_k + columns * b_n

    total = tl.full((BLOCK_M, BLOCK_N), 0, tl.float32)
    for done in range(0, k, BLOCK_K):
        is_k = ks < k - done
        x = tl.load(a, is_row & is_k[None, :], 0.0)
        y = tl.load(b, is_k[:, None] & is_column, 0.0)
        if IS_INTERPRETED:  # The interpreter would multiply bf16's bits as integers.
            x, y = x.to(tl.float32), y.to(tl.float32)
        total = tl.dot(x, y, total, input_precision=PRECISION)
        a += BLOCK_K * a_k
        b += BLOCK_K * b_k

    is_inside = is_row & is_column
    c += rows * c_m + columns
    total *= tl.load(scalars + 2 * index)
    beta = tl.load(scalars + 2 * index + 1)
    if beta != 0:  # Otherwise C may hold NaN.
        total += beta * tl.load(c, is_inside).to(tl.float32)
    if bias != 0:
        biases = bias.to(tl.pointer_type(OUTPUT)) + rows * bias_m + columns * bias_n
        total += tl.load(biases, is_inside).to(tl.float32)
    if activation == 1:
        total = tl.maximum(total, 0.0)
    if activation == 2:
        total *= 0.5 + 0.5 * tl.erf(total * 0.7071067811865476)
    tl.store(c, total.to(OUTPUT), is_inside)


def describe(p: Any) -> list[int]:
    """A product's fields, in the kernel's order."""
    addresses = [0 if x is None else x.data_ptr() for x in (p.a, p.b, p.c, p.bias)]
    strides = [*p.a.stride(), *p.b.stride(), p.c.stride(0)]
    strides += (0, 0) if p.bias is None else p.bias.expand(p.m, p.n).stride()
    return [*addresses, p.m, p.n, p.k, *strides, ACTIVATIONS.index(p.activation)]


@functools.lru_cache(len(TILES))  # Every copy of the operands has the same tiles.
def list_tiles(
    sizes: tuple[tuple[int, int, int], ...],
    rows: int,
    columns: int,
    device: torch.device,
) -> torch.Tensor:
    """Each tile's product, row and column. The largest K is first, so that it does not end last."""
    tiles = [
        (index, row, column)
        for index, (m, n, _) in sorted(enumerate(sizes), key=lambda item: -item[1][2])
        for column in range(triton.cdiv(n, columns))
        for row in range(triton.cdiv(m, rows))
    ]
    return torch.tensor(tiles, dtype=torch.int32, device=device)


def has_tf32(device: torch.device) -> bool:
    if device.type == "cpu":
        return False
    target = triton.runtime.driver.active.get_current_target()
    return bool(target.backend == "cuda" or target.arch == "gfx942")


def prepare(products: Any) -> dict[str, Callable[[], object]]:
    p = products[0]
    if p.a.dtype != p.b.dtype or p.a.dtype not in TYPES or p.c.dtype not in TYPES:
        raise NotImplementedError("it takes only f32, f16 and bf16")
    scales = (p.scale_a, p.scale_b, p.scale_c, p.scale_d)
    if p.swizzle_a or p.swizzle_b or any(scale is not None for scale in scales):
        raise NotImplementedError("it takes no scales or swizzles")

    device = p.c.device
    problems = [describe(p) for p in products]
    by_field = list(zip(*problems))
    constants = tuple(f[0] if set(f) in ({0}, {1}) else -1 for f in by_field)
    divisors = tuple(math.gcd(16, *f) for f in by_field)
    table = (torch.tensor(problems) // torch.tensor(divisors)).to(device)
    scalars = [(p.alpha, p.beta) for p in products]
    scalar_table = torch.tensor(scalars, dtype=torch.float32, device=device)
    sizes = tuple((p.m, p.n, p.k) for p in products)

    is_interpreted = device.type == "cpu"
    kernel = InterpretedFunction(grouped_gemm.fn) if is_interpreted else grouped_gemm
    suffix = ", interpreted" if is_interpreted else ""
    variants: dict[str, Callable[[], object]] = {}
    for rows, columns, k_bytes, warps in TILES:
        tiles = list_tiles(sizes, rows, columns, device)
        block_k = k_bytes // p.a.element_size()
        variants[f"{rows}x{columns}x{block_k}{suffix}"] = functools.partial(
            kernel[(len(tiles),)],
            tiles,
            table,
            scalar_table,
            CONSTANTS=constants,
            DIVISORS=divisors,
            INPUT=TYPES[p.a.dtype],
            OUTPUT=TYPES[p.c.dtype],
            PRECISION="tf32" if p.allow_tf32 and has_tf32(device) else "ieee",
            IS_INTERPRETED=is_interpreted,
            BLOCK_M=rows,
            BLOCK_N=columns,
            BLOCK_K=block_k,
            num_warps=warps,
            enable_fp_fusion=True,
        )
    return variants
