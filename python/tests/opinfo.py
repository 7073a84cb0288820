"""Runs PyTorch's own samples (OpInfo) on `"ocl"` and on the CPU, and compares the results.

python opinfo.py add softmax    prints the outcome of these OpInfos
python opinfo.py --write        runs them all, and writes docs/reference/operators.md
"""

import argparse
import contextlib
import os
import re
import sys
import warnings
from collections import Counter
from dataclasses import dataclass, field
from unittest import mock

import torch
from torch.testing._internal import common_cuda
from torch.utils._pytree import tree_leaves, tree_map, tree_map_only

import wavefill.ocl  # noqa: F401

# OpInfo lists some of a GPU's types only if it sees a GPU that has them.
with mock.patch.object(common_cuda, "SM53OrLater", True, create=True):
    from torch.testing._internal.common_methods_invocations import op_db

# Each tolerance is both relative and absolute. Integers must be equal.
TOLERANCES = {
    torch.float64: 1e-9,
    torch.float32: 1e-4,
    torch.float16: 2e-3,
    torch.bfloat16: 1.6e-2,
}
TYPES = {"f32": torch.float32, "f16": torch.float16, "i64": torch.int64}
OTHER_TYPES = {
    "f64": torch.float64,
    "bf16": torch.bfloat16,
    "u8": torch.uint8,
    "bool": torch.bool,
}
COLUMNS = ("f32", "gradient", "f16", "i64", "errors")
# The device has no sparse tensors to make samples of.
OPINFOS = {op.full_name: op for op in op_db if "sparse" not in op.name}


@dataclass
class Outcome:
    """The results of one OpInfo in one column."""

    cases: int = 0
    # The cases that were compared by shape and type alone, as their values are random or uninitialised.
    shapes_only: int = 0
    failures: Counter = field(default_factory=Counter)
    reached: set = field(default_factory=set)

    @property
    def passes(self):
        return self.cases - self.failures.total()


def fallback(setting):
    return mock.patch.dict(os.environ, WAVEFILL_FALLBACK=setting)


def copied(arguments, device, wider=False):
    """Copies the arguments to a device, keeping their strides, offsets and aliasing."""
    storages = {}

    def copy(value):
        if isinstance(value, str | torch.device) and str(value).startswith("ocl"):
            return value if device == "ocl" else type(value)("cpu")
        if not isinstance(value, torch.Tensor):
            return value
        target = value.device if device == "ocl" else device
        storage = value.untyped_storage()
        if storage.data_ptr() not in storages or not storage.nbytes():
            whole = value.new_empty(0, dtype=torch.uint8).set_(storage)
            storages[storage.data_ptr()] = whole.to(target, copy=True).untyped_storage()
        layout = value.storage_offset(), value.shape, value.stride()
        made = value.new_empty(0, device=target)
        made.set_(storages[storage.data_ptr()], *layout)
        made = made.double() if wider and made.is_floating_point() else made
        return made.requires_grad_(value.requires_grad)

    return tree_map(copy, arguments)


def tensors_of(tree):
    return [leaf for leaf in tree_leaves(tree) if isinstance(leaf, torch.Tensor)]


def forward(op, sample, input, args, kwargs):
    return op(input, *args, **kwargs)


def in_place(op, sample, input, args, kwargs):
    op.inplace_variant(input, *args, **kwargs)
    return input


def into_out(op, sample, input, args, kwargs):
    made = op(input, *args, **kwargs)
    made = made if isinstance(made, torch.Tensor | list) else tuple(made)
    out = tree_map_only(torch.Tensor, lambda result: result.new_empty(0), made)
    op(input, *args, **kwargs, out=out)
    return out


def gradients(op, sample, input, args, kwargs):
    results = tensors_of(sample.output_process_fn_grad(op(input, *args, **kwargs)))
    results = [result for result in results if result.requires_grad]
    source = torch.Generator().manual_seed(0)
    weights = [
        torch.randn(result.shape, generator=source).to(result) for result in results
    ]
    leaves = [leaf for leaf in tensors_of((input, args, kwargs)) if leaf.requires_grad]
    return torch.autograd.grad(results, leaves, weights, materialize_grads=True)


def cases_of(op, column):
    """Pairs of a form and a sample on the device."""
    if column == "errors":
        errors = op.error_inputs("ocl") if op.error_inputs_func else []
        return [(forward, error.sample_input) for error in errors]
    dtype = (TYPES | OTHER_TYPES).get(column, torch.float32)
    is_gradient = column == "gradient"
    supported = op.supported_backward_dtypes if is_gradient else op.supported_dtypes
    if dtype not in supported("cpu"):
        return []
    samples = list(op.sample_inputs("ocl", dtype, requires_grad=is_gradient))
    if is_gradient:
        return [(gradients, sample) for sample in samples]
    cases = [(forward, sample) for sample in samples]
    if column == "f32":
        if "as_strided" not in op.name:
            cases += [(forward, sample.noncontiguous()) for sample in samples]
        if op.inplace_variant:
            cases += [(in_place, sample) for sample in samples]
        if op.supports_out:
            cases += [(into_out, sample) for sample in samples]
    return cases


def attempt(op, form, sample, device, wider=False):
    """Returns the results as CPU tensors, or the exception that was raised."""
    try:
        arguments = copied((sample.input, sample.args, sample.kwargs), device, wider)
        results = tree_leaves(form(op, sample, *arguments))
        return tree_map_only(
            torch.Tensor, lambda result: result.detach().cpu(), results
        )
    except Exception as error:
        return error
    finally:
        # Clear any pending fault, or it would be blamed on the next case.
        if device == "ocl":
            with contextlib.suppress(RuntimeError):
                torch.ocl.synchronize()


def max_error(result, exact):
    return (result.double() - exact).nan_to_num(0, 0, 0).abs().max()


def difference(actual, expected, exactly, by_shape):
    """Describes the mismatch, or returns None. `exactly` gives the CPU's results in f64."""
    if len(actual) != len(expected):
        return "the number of results differs"
    for index, (ours, theirs) in enumerate(zip(actual, expected)):
        if not isinstance(theirs, int | float | torch.Tensor):
            if ours != theirs:
                return "values differ"
            continue
        ours, theirs = torch.as_tensor(ours), torch.as_tensor(theirs)
        if (ours.shape, ours.dtype) != (theirs.shape, theirs.dtype):
            return "shapes or types differ"
        bound = TOLERANCES.get(theirs.dtype.to_real(), 0)
        if by_shape or torch.allclose(ours, theirs, bound, bound, equal_nan=True):
            continue
        finite = theirs.isfinite()
        if not bound or not torch.equal(ours.isfinite(), finite):
            return "values differ"
        if not torch.allclose(ours[~finite], theirs[~finite], equal_nan=True):
            return "values differ"
        exact = exactly()
        if isinstance(exact, Exception):
            return "values differ"
        if max_error(ours, exact[index]) > 2 * max_error(theirs, exact[index]):
            return "values differ"
    return None


def reason_of(error):
    text = str(error).partition("\n")[0]
    if found := re.search(r"aten::(\w+)\S* would run on the CPU, as (.*), and", text):
        why = "" if found[2] == "it has no OpenCL kernel" else f", as {found[2]}"
        return f"`{found[1]}` runs on the CPU{why}"
    return f"{type(error).__name__}: {text[:160]}"


@contextlib.contextmanager
def recording(names):
    """Adds the name of every operator that runs to `names`, including nested ones."""
    with torch.autograd.profiler.profile() as profile:
        yield
    names.update(event.name() for event in profile.kineto_results.events())


def run(name, column, show=lambda *failure: None):
    op, outcome = OPINFOS[name], Outcome()
    # Samples that restored the device's generator would hide that they drew from it.
    unfrozen = mock.patch(
        "torch.testing._utils.freeze_rng_state", contextlib.nullcontext
    )
    with fallback("warn"), unfrozen, warnings.catch_warnings():
        warnings.simplefilter("ignore")
        torch.manual_seed(0)
        cases = [(case, attempt(op, *case, "cpu")) for case in cases_of(op, column)]
        # Outside the column of errors, the CPU's refusal leaves nothing to compare with.
        is_error = column == "errors"
        cases = [pair for pair in cases if isinstance(pair[1], Exception) == is_error]
        runs = []
        with fallback("warn" if is_error else "error"), recording(outcome.reached):
            for case, _ in cases:
                torch.ocl.manual_seed(0)
                actual = attempt(op, *case, "ocl")
                runs.append((actual, any(torch.ocl.get_rng_state().tolist()[8:])))

        for (case, expected), (actual, has_drawn) in zip(cases, runs):
            by_shape = has_drawn or "empty" in op.name
            if is_error:
                why = None if isinstance(actual, Exception) else "bad input is accepted"
            elif isinstance(actual, Exception):
                why = reason_of(actual)
            else:
                exactly = lambda case=case: attempt(op, *case, "cpu", wider=True)  # noqa: E731
                why = difference(actual, expected, exactly, by_shape)
            outcome.cases += 1
            outcome.shapes_only += by_shape and not why and not is_error
            if why:
                if why not in outcome.failures and "on the CPU" not in why:
                    show(why, *case, actual, expected)
                outcome.failures[why] += 1
    return outcome


def main():
    import operator_table

    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("names", nargs="*", help="OpInfos; all, if there are none")
    parser.add_argument("--columns", nargs="+", choices=[*COLUMNS, *OTHER_TYPES])
    parser.add_argument(
        "--write", action="store_true", help="write docs/reference/operators.md"
    )
    parser.add_argument("--verbose", action="store_true", help="show failing samples")
    options = parser.parse_args()
    if options.write and (options.names or options.columns):
        parser.error("the table takes every OpInfo and column")
    if unknown := set(options.names) - set(OPINFOS):
        parser.error(f"PyTorch has no OpInfo named {', '.join(sorted(unknown))}")

    def show(why, form, sample, actual, expected):
        if options.verbose:
            print(f"  {why}, {form.__name__}: {sample.summary()}")
            print(f"    ocl: {str(actual)[:400]}\n    CPU: {str(expected)[:400]}")

    rows = {}
    for name in options.names or sorted(OPINFOS, key=str.lower):
        row = rows[name] = {}
        for column in options.columns or COLUMNS:
            outcome = row[column] = run(name, column, show)
            figures = f"{outcome.passes}/{outcome.cases}"
            print(name, column, figures, *outcome.failures, sep="\t", flush=True)
            if operator_table.is_left_to_the_cpu(row):
                break
    if options.write:
        operator_table.write(rows, COLUMNS)
    sys.exit(any(operator_table.unexplained(*entry) for entry in rows.items()))


if __name__ == "__main__":
    main()
