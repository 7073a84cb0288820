"""A plug-in that applies every field of a product, in f64."""

import torch

E2M1 = torch.tensor([0, 0.5, 1, 1.5, 2, 3, 4, 6], dtype=torch.float64)


def unpacked(x, shape):
    if x.dtype not in (torch.uint8, torch.float4_e2m1fn_x2):
        return x.double()
    axis = int(x.shape[1] != shape[1])
    pairs = x.view(torch.uint8).long()
    codes = torch.stack([pairs & 15, pairs >> 4], axis + 1).flatten(axis, axis + 1)
    if x.dtype == torch.uint8:
        return ((codes ^ 8) - 8).double()
    return E2M1[codes & 7] * (1 - codes // 8 * 2)


def unswizzled(b, k, n):
    tiles = b.T.view(b.shape[1] // 16, b.shape[0] // 16, 16, 16)
    return tiles.transpose(1, 2).reshape(b.T.shape).T[:k, :n]


def scaled(x, scales, block):
    if scales is None:
        return x
    each = scales.double().repeat_interleave(block[0], 0).repeat_interleave(block[1], 1)
    return x * each[: x.shape[0], : x.shape[1]]


def prepare(products):
    def run():
        for p in products:
            a, b = unpacked(p.a, (p.m, p.k)), unpacked(p.b, (p.k, p.n))
            b = unswizzled(b, p.k, p.n) if p.swizzle_b else b
            x = (
                p.alpha
                * scaled(a, p.scale_a, p.block_a)
                @ scaled(b, p.scale_b, p.block_b)
            )
            if p.beta:
                x += p.beta * p.c * (1 if p.scale_c is None else p.scale_c)
            if p.bias is not None:
                x += p.bias
            if p.activation:
                x = getattr(torch.nn.functional, p.activation)(x)
            p.c.copy_(x * (1 if p.scale_d is None else p.scale_d))

    return run
