"""Answers the worker's calls. Each reply is a Rust `Result`, as JSON."""

import atexit
import gc
import io
import itertools
import json
import os
import signal
import sys
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any, NamedTuple

import torch
from wavefill_devices import Cpu, Gpu, Run
from wavefill_errors import Declined, Refused, described, printable
from wavefill_products import Products
from wavefill_scripts import Folder, Script


class Prepared(NamedTuple):
    run: Run
    folder: Folder
    unread: set[str]


device = Cpu()
scripts: list[Script] = []
prepared: dict[int, Prepared] = {}
handles = itertools.count()


def start(gpu: dict[str, Any] | None) -> None:
    global device
    # The worker may be killed with its output unwritten.
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(line_buffering=True)
    if signal.getsignal(signal.SIGTERM) == signal.SIG_IGN:
        # Child processes would ignore it as the worker does, and `terminate` would not end them.
        signal.signal(signal.SIGTERM, lambda *_: None)
        signal.siginterrupt(signal.SIGTERM, False)
        os.register_at_fork(
            after_in_child=lambda: signal.signal(signal.SIGTERM, signal.SIG_DFL)
        )
    device = Gpu(**gpu) if gpu else Cpu()


def stop() -> None:
    atexit._run_exitfuncs()
    sys.stdout.flush()


def load(path: list[int]) -> tuple[int, str]:
    device.select()
    scripts.append(Script(Path(os.fsdecode(bytes(path))), len(scripts)))
    description = scripts[-1].description()
    # A full collection would otherwise visit all of PyTorch's objects, in the middle of a timed call.
    gc.freeze()
    return len(scripts) - 1, description


def prepare(index: int, problems: list[dict[str, Any]]) -> list[dict[str, Any]]:
    if not prepared:
        # The last group may have been declined, and so never released.
        forget_group()
    script = scripts[index]
    script.folder.enter()
    device.select()
    products = Products(problems, device)
    torch.set_grad_enabled(False)
    torch.set_float32_matmul_precision("high" if products[0].allow_tf32 else "highest")
    try:
        returned = script.module.prepare(products)
    except NotImplementedError as error:
        raise Declined(str(error) or "it declined the group") from None
    variants = []
    for name, run in named_runs(returned).items():
        for_module = getattr(script.module, "can_be_captured", False)
        can_be_captured = bool(getattr(run, "can_be_captured", for_module))
        handle = next(handles)
        call = device.for_capture(run) if can_be_captured else run
        prepared[handle] = Prepared(call, script.folder, products.unread)
        label = None if name is None else printable(str(name))
        variants.append(
            {"handle": handle, "name": label, "can_be_captured": can_be_captured}
        )
    return variants


def named_runs(returned: object) -> Mapping[object, Run]:
    if isinstance(returned, (list, tuple)):
        returned = dict(enumerate(returned))
    runs = returned if isinstance(returned, Mapping) else {None: returned}
    if not runs:
        raise Declined("it has no variant for the group")
    for run in runs.values():
        if not callable(run):
            raise Refused(
                f"`prepare` must return a function, or a dict of them, and gave {type(run).__name__}. "
                "To decline a group, raise NotImplementedError"
            )
    return runs


def unread(handle: int) -> list[str]:
    return sorted(prepared[handle].unread)


def release(handle: int) -> None:
    del prepared[handle]
    if not prepared:
        forget_group()


def forget_group() -> None:
    # Otherwise `torch.compile` would take later shapes as dynamic, and then give up on them.
    if "torch._dynamo" in sys.modules:
        torch.compiler.reset()
    gc.collect()
    device.free_memory()


REQUESTS: dict[str, Callable[..., object]] = {
    request.__name__: request
    for request in (start, stop, load, prepare, unread, release)
}


def failure(error: BaseException) -> bytes:
    kind = "Unsupported" if isinstance(error, Declined) else "Device"
    return json.dumps({"Err": {kind: described(error)}}).encode()


def answer(request: bytes) -> bytes:
    name, arguments = json.loads(request)
    try:
        return json.dumps({"Ok": REQUESTS[name](*arguments)}).encode()
    except BaseException as error:
        return failure(error)


def run(handle: int) -> bytes:
    call, folder, _ = prepared[handle]
    try:
        if Folder.current is not folder:
            folder.enter()
        call()
    except BaseException as error:
        return failure(error)
    return b""
