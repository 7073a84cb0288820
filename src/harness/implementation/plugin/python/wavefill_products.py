"""What a plug-in's `prepare` is given."""

from collections.abc import Iterable
from typing import Any

import torch
from wavefill_devices import Cpu

# What a product has where it is only C = A B.
PLAIN: dict[str, Any] = {
    **{"alpha": 1.0, "beta": 0.0, "swizzle_a": False, "swizzle_b": False},
    **dict.fromkeys(["bias", "activation", "scale_a", "scale_b", "scale_c", "scale_d"]),
}


class Product:
    """C = scale_d activation(alpha (scale_a A) (scale_b B) + beta scale_c C + bias)"""

    def __init__(self, fields: dict[str, Any], unread: set[str]) -> None:
        # These stay out of the instance until they are read, which tells what a wrong plug-in has ignored.
        hidden = {name: fields.pop(name) for name in unread & fields.keys()}
        vars(self).update(fields, _hidden=hidden, _unread=unread)

    def __getattr__(self, name: str) -> Any:
        if name not in vars(self).get("_hidden", ()):
            raise AttributeError(
                f"a product has no `{name}`, but {', '.join(self._names())}"
            )
        self._unread.discard(name)
        return vars(self).setdefault(name, self._hidden[name])

    def __setattr__(self, name: str, value: object) -> None:
        # `p.c += x` assigns the same tensor.
        if value is not getattr(self, name, value):
            raise AttributeError(
                f"`{name}` cannot be assigned. Write into C, with `out=p.c` or `p.c.copy_`"
            )
        vars(self)[name] = value

    def __repr__(self) -> str:
        return f"Product({self.m}x{self.n}x{self.k}, {self.a.dtype})"

    def _names(self) -> list[str]:
        return sorted(
            name
            for name in {*vars(self), *vars(self).get("_hidden", ())}
            if name[0] != "_"
        )


class Products(list[Product]):
    """A group, with one item for each product of each batch."""

    def __init__(self, problems: list[dict[str, Any]], device: Cpu) -> None:
        self.unread = {
            name
            for problem in problems
            for name, plain in PLAIN.items()
            if (problem["tensors"] | problem["values"])[name] != plain
        }
        self.is_plain = not self.unread
        batches = {
            name: views([problem["tensors"][name] for problem in problems], device)
            for name in problems[0]["tensors"]
        }
        for at, problem in enumerate(problems):
            values = {
                name: tuple(value) if isinstance(value, list) else value
                for name, value in problem["values"].items()
            }
            count = problem["tensors"]["c"]["shape"][0]
            each = [
                products_of(name, tensors[at], count)
                for name, tensors in batches.items()
            ]
            self.extend(
                Product(values | dict(zip(batches, row)), self.unread)
                for row in zip(*each)
            )

    def cat(self, name: str, dim: int = 0) -> torch.Tensor:
        """Like `torch.cat` of one operand of every product, but a view."""
        tensors = self._operands(name)
        across = 1 - dim % 2
        if len({tensor.shape[across] for tensor in tensors}) > 1:
            raise NotImplementedError(
                f"the products' `{name}` differ in their size along axis {across}"
            )
        shape = list(tensors[0].shape)
        shape[dim] = sum(tensor.shape[dim] for tensor in tensors)
        whole = view_from(tensors[0], shape, tensors[0].stride(), name)
        require_same(
            whole.split([tensor.shape[dim] for tensor in tensors], dim), tensors, name
        )
        return whole

    def stack(self, name: str) -> torch.Tensor:
        """Like `torch.stack` of one operand of every product, but a view."""
        tensors = self._operands(name)
        first = tensors[0]
        if any(tensor.shape != first.shape for tensor in tensors):
            raise NotImplementedError(f"the products' `{name}` differ in shape")
        if len(tensors) > 1:
            stride = int(tensors[1].storage_offset() - first.storage_offset())
        else:
            stride = max(
                (size * step for size, step in zip(first.shape, first.stride())),
                default=1,
            )
        whole = view_from(
            first, [len(tensors), *first.shape], [stride, *first.stride()], name
        )
        require_same(whole.unbind(), tensors, name)
        return whole

    def _operands(self, name: str) -> list[torch.Tensor]:
        tensors = [getattr(product, name) for product in self]
        if any(tensor is None for tensor in tensors):
            raise NotImplementedError(f"a product has no `{name}`")
        return tensors


def views(specs: list[dict[str, Any] | None], device: Cpu) -> list[torch.Tensor | None]:
    """One operand of each batch. They share a storage, so that a view can span them."""

    def end(spec: dict[str, Any]) -> int:
        last = sum(
            (size - 1) * stride for size, stride in zip(spec["shape"], spec["strides"])
        )
        return int(
            spec["address"] + (last + 1) * getattr(torch, spec["dtype"]).itemsize
        )

    filled = [spec for spec in specs if spec and all(spec["shape"])]
    # Rounding out to 8 bytes lets any type view the storage. Allocations are aligned to more.
    start = min((spec["address"] for spec in filled), default=0) // 8 * 8
    count = -(-(max(map(end, filled), default=0) - start) // 8) * 8
    memory = device.bytes_at(start, count) if count else None

    def view(spec: dict[str, Any]) -> torch.Tensor:
        dtype = getattr(torch, spec["dtype"])
        if memory is None or not all(spec["shape"]):
            return torch.empty(spec["shape"], dtype=dtype, device=device.device)
        offset = (spec["address"] - start) // dtype.itemsize
        return memory.view(dtype).as_strided(spec["shape"], spec["strides"], offset)

    return [view(spec) if spec else None for spec in specs]


def products_of(
    name: str, batch: torch.Tensor | None, count: int
) -> Iterable[torch.Tensor | None]:
    if batch is None:
        return [None] * count
    return (batch[:, 0, 0] if name in ("scale_c", "scale_d") else batch).unbind()


def not_adjacent(name: str) -> NotImplementedError:
    return NotImplementedError(
        f"the products' `{name}` do not lie in memory as one tensor"
    )


def view_from(
    first: torch.Tensor, shape: Iterable[int], strides: Iterable[int], name: str
) -> torch.Tensor:
    try:
        return first.as_strided(tuple(shape), tuple(strides))
    except RuntimeError:
        raise not_adjacent(name) from None


def require_same(
    parts: Iterable[torch.Tensor], tensors: list[torch.Tensor], name: str
) -> None:
    def layout(tensor: torch.Tensor) -> object:
        strides = [
            stride for size, stride in zip(tensor.shape, tensor.stride()) if size > 1
        ]
        return (tensor.data_ptr(), tensor.dtype, strides) if tensor.numel() else None

    if any(layout(part) != layout(tensor) for part, tensor in zip(parts, tensors)):
        raise not_adjacent(name)
