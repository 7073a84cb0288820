"""`torch.nn`'s LSTM and GRU for inference."""

import functools
import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn
from torch.nn.utils.rnn import PackedSequence, pack_padded_sequence, pad_packed_sequence

from ._lent import (
    MOST_PLANS,
    Form,
    Key,
    Plan,
    autocast,
    dense,
    key_of,
    needs_autograd,
    never_compiled,
    require_alike,
    storage_of,
    takes_tf32,
    target_of,
)

# Each row of the recurrent weights starts on so many bytes.
_PIECE_BYTES = 16


class _Network(NamedTuple):
    """In the order that the library takes."""

    is_lstm: bool
    width: int
    hidden: int
    layers: int
    is_bidirectional: bool
    is_batch_first: bool
    has_bias: bool

    def weight_shapes(self) -> dict[str, tuple[int, ...]]:
        lines = (4 if self.is_lstm else 3) * self.hidden
        suffixes = ("", "_reverse")[: 1 + self.is_bidirectional]
        shapes: dict[str, tuple[int, ...]] = {}
        for layer in range(self.layers):
            width = len(suffixes) * self.hidden if layer else self.width
            for suffix in suffixes:
                shapes[f"weight_ih_l{layer}{suffix}"] = lines, width
                shapes[f"weight_hh_l{layer}{suffix}"] = lines, self.hidden
                if self.has_bias:
                    shapes[f"bias_ih_l{layer}{suffix}"] = (lines,)
                    shapes[f"bias_hh_l{layer}{suffix}"] = (lines,)
        return shapes


class _Planned(NamedTuple):
    # None for an empty batch.
    plan: Plan | None
    output_shape: tuple[int, ...]
    state_shape: tuple[int, ...]
    # The places, among the input, the states and the weights, of what must be made dense.
    copied: list[int]


def _dense_steps(shape: Sequence[int]) -> tuple[int, ...]:
    return tuple(math.prod(shape[axis + 1 :]) for axis in range(len(shape)))


def _as_matrices(shape: Sequence[int], steps: Sequence[int]) -> list[int] | None:
    """An input by step, sequence and feature, as the fewest evenly spaced matrices.

    That is how many, how far apart, their storage, and whether their rows run along the steps.
    """
    ways = []
    for outer, inner in (0, 1), (1, 0):
        count, rows = shape[outer], shape[inner]
        if steps[outer] == rows * steps[inner]:
            joined = storage_of((count * rows, shape[2]), (steps[inner], steps[2]))
            ways += [[1, 0, *joined, outer]] if joined else []
        each = storage_of((rows, shape[2]), (steps[inner], steps[2]))
        ways += [[count, steps[outer], *each, outer]] if each else []
    return min(ways, default=None)


@functools.lru_cache(MOST_PLANS)
def _plan(network: _Network, state_count: int, is_tf32: bool, *keys: Key) -> _Planned:
    weight_shapes = network.weight_shapes()
    names = ["the input", *("h_0", "c_0")[:state_count], *weight_shapes]
    forms = [Form(*key) for key in keys]
    given = require_alike(dict(zip(names, forms)))
    if given.dtype not in (torch.float32, torch.float16, torch.bfloat16):
        raise ValueError(
            f"wavefill: RNNs run in float32, float16 and bfloat16, not in {given.dtype}"
        )
    if len(given.shape) not in (2, 3) or given.shape[-1] != network.width:
        raise ValueError(
            f"wavefill: the input is {list(given.shape)}, and must have 2 or 3 "
            f"dimensions, of which the last is {network.width}"
        )
    is_batched = len(given.shape) == 3

    def by_step(values: Sequence[int]) -> Sequence[int]:
        if not is_batched:
            return values[0], 1, values[1]
        return (values[1], values[0], values[2]) if network.is_batch_first else values

    shape, directions = by_step(given.shape), 1 + network.is_bidirectional
    steps, batch = shape[:2]
    if steps == 0:
        raise ValueError("wavefill: the input has no steps")
    state_shape = (network.layers * directions, *[batch] * is_batched, network.hidden)
    output_shape = (*given.shape[:-1], directions * network.hidden)
    needed = [given.shape, *[state_shape] * state_count, *weight_shapes.values()]
    for name, form, own in zip(names, forms, needed):
        if tuple(form.shape) != tuple(own):
            raise ValueError(
                f"wavefill: {name} is {list(form.shape)}, and must be {list(own)}"
            )
    if batch == 0:
        return _Planned(None, output_shape, state_shape, [])

    def is_readable(place: int) -> bool:
        form = forms[place]
        if form.is_negated:
            return False
        if place == 0:
            return _as_matrices(shape, by_step(form.steps)) is not None
        return place <= state_count or form.steps == _dense_steps(form.shape)

    copied = [place for place in range(len(forms)) if not is_readable(place)]
    read_steps = [
        _dense_steps(form.shape) if place in copied else form.steps
        for place, form in enumerate(forms[: 1 + state_count])
    ]
    matrices = _as_matrices(shape, by_step(read_steps[0]))
    target = target_of(given.device)
    assert matrices is not None and target is not None
    sizes = [*network, steps, batch, *matrices]
    for own in read_steps[1:]:
        sizes += own if is_batched else (own[0], 0, own[1])
    sizes += [0, 0, 0] * (2 - state_count)
    plan = Plan("rnn", target, given.dtype, is_tf32, sizes)
    return _Planned(plan, output_shape, state_shape, copied)


def _in_whole_pieces(weights: Tensor) -> Tensor:
    """A copy of recurrent weights whose rows all start on a piece."""
    piece, (lines, hidden) = _PIECE_BYTES // weights.itemsize, weights.shape
    padded = weights.new_zeros(lines, hidden + -hidden % piece)
    padded[:, :hidden] = weights
    return padded


def _launch(
    network: _Network, state_count: int, lengths: Tensor | None, *operands: Tensor
) -> tuple[Tensor, ...]:
    """From the input, the states and the weights, to the output and the final states."""
    tensors, input = list(operands), operands[0]
    keys = [key_of(own) for own in tensors]
    plan, output_shape, state_shape, copied = _plan(
        network, state_count, takes_tf32(input.dtype), *keys
    )
    output = input.new_empty(output_shape)
    finals = [input.new_empty(state_shape) for _ in range(1 + network.is_lstm)]
    if plan is None:
        return output, *finals

    for place in copied:
        tensors[place] = dense(tensors[place])
    first_weight, of_a_set = 1 + state_count, 4 if network.has_bias else 2
    row_bytes = network.hidden * input.itemsize
    for place in range(first_weight + 1, len(tensors), of_a_set):
        if (tensors[place].data_ptr() | row_bytes) % _PIECE_BYTES:
            tensors[place] = _in_whole_pieces(tensors[place])
    given = [own.data_ptr() for own in tensors]
    addresses = [given[0], output.data_ptr(), *[*given[1:first_weight], 0, 0][:2]]
    addresses += finals[0].data_ptr(), finals[-1].data_ptr()
    addresses.append(0 if lengths is None else lengths.data_ptr())
    for place in range(first_weight, len(given), of_a_set):
        addresses += [*given[place : place + of_a_set], 0, 0][:4]
    plan.run(input, addresses)
    return output, *finals


class _WithoutGradients(torch.autograd.Function):
    """A model may run outside `no_grad`, but a gradient must not go missing in silence."""

    @staticmethod
    def forward(ctx: Any, *arguments: Any) -> tuple[Tensor, ...]:
        return _launch(*arguments)

    @staticmethod
    def backward(ctx: Any, *_: Tensor) -> None:
        raise NotImplementedError(
            "wavefill: LSTM and GRU are for inference, and have no gradients on this device. "
            "Train torch.nn's, and load its state dict"
        )


class _Recurrent(nn.RNNBase):
    def __init__(self, *arguments: Any, **named: Any) -> None:
        super().__init__(*arguments, **named)
        if self.proj_size:
            raise NotImplementedError(
                "wavefill: proj_size is not supported; use torch.nn.LSTM"
            )

    def flatten_parameters(self) -> None:
        """Does nothing: the kernels read each weight where it lies."""

    def _has_kernels(self) -> bool:
        return target_of(self.weight_hh_l0.device) is not None  # type: ignore[arg-type]

    @never_compiled
    def _forward(
        self, input: Tensor | PackedSequence, states: Sequence[Tensor]
    ) -> tuple[Tensor | PackedSequence, list[Tensor]]:
        if not isinstance(input, PackedSequence):
            return self._run(input, states, None)
        # Without its indices, it is padded and packed again in its sorted order.
        order, back = input.sorted_indices, input.unsorted_indices
        in_order = PackedSequence(input.data, input.batch_sizes)
        padded, lengths = pad_packed_sequence(in_order, self.batch_first)
        if order is not None:
            # Any other is refused further on.
            states = [
                own[:, order] if own.shape[1:-1] == order.shape else own
                for own in states
            ]
        output, finals = self._run(
            padded, states, lengths.to(padded.device, torch.int32)
        )
        packed = pack_padded_sequence(output, lengths, self.batch_first)
        finals = finals if back is None else [own[:, back] for own in finals]
        return PackedSequence(packed.data, input.batch_sizes, order, back), finals

    def _run(
        self, input: Tensor, states: Sequence[Tensor], lengths: Tensor | None
    ) -> tuple[Tensor, list[Tensor]]:
        # By name, since pruning and parametrisations put other tensors in their place.
        weights = [getattr(self, name) for name in self._flat_weights_names]
        tensors = autocast([input, *states, *weights])
        if self.training and self.dropout and self.num_layers > 1:
            raise RuntimeError(
                f"wavefill: {self.mode} is for inference and has no dropout. Call .eval()"
            )
        network = _Network(
            self.mode == "LSTM",
            self.input_size,
            self.hidden_size,
            self.num_layers,
            bool(self.bidirectional),
            bool(self.batch_first),
            bool(self.bias),
        )
        run = _WithoutGradients.apply if needs_autograd(tensors) else _launch
        output, *finals = run(network, len(states), lengths, *tensors)
        return output, finals


class LSTM(_Recurrent, nn.LSTM):
    """`torch.nn.LSTM` for inference, with the same arguments and state dict.

    On tensors that are not ROCm's or CUDA's, it runs as `torch.nn`'s does.
    """

    def forward(  # type: ignore[override]
        self, input: Tensor | PackedSequence, hx: tuple[Tensor, Tensor] | None = None
    ) -> tuple[Tensor | PackedSequence, tuple[Tensor, Tensor]]:
        if not self._has_kernels():
            return super().forward(input, hx)  # type: ignore[has-type, no-any-return]
        if hx is not None and (isinstance(hx, Tensor) or len(hx) != 2):
            raise TypeError("wavefill: an LSTM's state is the pair (h_0, c_0)")
        output, (h_n, c_n) = self._forward(input, hx or ())
        return output, (h_n, c_n)


class GRU(_Recurrent, nn.GRU):
    """`torch.nn.GRU` for inference, with the same arguments and state dict.

    On tensors that are not ROCm's or CUDA's, it runs as `torch.nn`'s does.
    """

    def forward(  # type: ignore[override]
        self, input: Tensor | PackedSequence, hx: Tensor | None = None
    ) -> tuple[Tensor | PackedSequence, Tensor]:
        if not self._has_kernels():
            return super().forward(input, hx)  # type: ignore[has-type, no-any-return]
        output, (h_n,) = self._forward(input, () if hx is None else (hx,))
        return output, h_n
