"""Writes a `prepare` function, with all that it uses, as a plug-in's source."""

import ast
import contextlib
import dis
import functools
import hashlib
import inspect
import io
import linecache
import marshal
import os
import pkgutil
import sys
import textwrap
from collections.abc import Callable, Iterator
from types import CodeType, FunctionType, ModuleType
from typing import Any

import cloudpickle
import torch

# It does not import wavefill, which would load a second copy of the library into the worker.
# It imports what its functions would, since `--resume` compares only the modules that loading it imports.
_PLUGIN = '''\
"""A function that was given to wavefill.bench."""

import contextlib, importlib, linecache, pickle, sys

sys.path[:] = dict.fromkeys({path!r} + sys.path)
for name, lines in {cells!r}.items():
    linecache.cache[name] = (0, None, lines, name)
prepare = pickle.loads({pickled!r})
can_be_captured = getattr(prepare, "can_be_captured", False)

for name in {imports!r}:
    with contextlib.suppress(Exception):
        importlib.import_module(name)
description = "wavefill.bench"
'''


def plugin_source(name: str, prepare: Callable[..., Any]) -> str:
    pickled = io.BytesIO()
    pickler = _Pickler(pickled)
    try:
        pickler.dump(prepare)
    except Exception as error:
        raise TypeError(
            f"wavefill: `{name}` cannot be sent to the worker process{_cause(pickler.functions)}: "
            f"{str(error).rstrip('.')}. Create that inside `prepare`, or import it from a module."
        ) from error
    return _PLUGIN.format(
        path=[os.path.abspath(folder) for folder in sys.path],
        cells=pickler.cells,
        pickled=pickled.getvalue(),
        imports=sorted(pickler.imports),
    )


class _Pickler(cloudpickle.Pickler):  # type: ignore[misc]
    """Also keeps a cell's source, and sends what Triton and `torch.compile` made as the calls that make it."""

    def __init__(self, file: io.BytesIO) -> None:
        super().__init__(file)
        self.cells: dict[str, list[str]] = {}
        self.functions: list[FunctionType] = []
        self.imports: set[str] = set()

    def reducer_override(self, value: Any) -> Any:
        if isinstance(value, CodeType):
            self.imports.update(_imports(value))
            # Version 2 has no references, which would make the bytes depend on reference counts.
            return marshal.loads, (marshal.dumps(self._with_source(value), 2),)
        # Some of PyTorch's modules are of subclasses, which cloudpickle does not know.
        if isinstance(value, ModuleType) and type(value) is not ModuleType:
            return pkgutil.resolve_name, (value.__name__,)
        if isinstance(value, (torch._ops.OpOverload, torch._ops.OpOverloadPacket)):
            return pkgutil.resolve_name, (f"torch:ops.{value}",)
        # A cached function is pickled by its name, which the worker's `__main__` lacks.
        if isinstance(value, functools._lru_cache_wrapper) and not _name_of(
            value, value.__wrapped__
        ):
            options = value.cache_parameters()
            return lambda x: functools.lru_cache(**options)(x), (value.__wrapped__,)
        reduced = _reduce_triton(value) or _reduce_compiled(value)
        if not reduced:
            reduced = super().reducer_override(value)
            if isinstance(value, FunctionType) and reduced is not NotImplemented:
                self.functions.append(value)
        return reduced

    def _with_source(self, code: CodeType) -> CodeType:
        """Names a cell after the function's own lines, so that neither a restart nor the rest of the cell matters."""
        if os.path.isfile(code.co_filename):
            return code
        if not (cell := linecache.getlines(code.co_filename)):
            return code
        start = code.co_firstlineno - 1
        if code.co_name == "<lambda>":
            ends = (line or 0 for x in _nested(code) for *_, line in x.co_lines())
            lines = cell[start : max(ends)]
        else:
            lines = inspect.getblock(cell[start:])
        lines = ["\n"] * start + list(lines)
        name = f"<cell {hashlib.sha256(''.join(lines).encode()).hexdigest()[:8]}>"
        self.cells[name] = lines
        return _renamed(code, name)


def _renamed(code: CodeType, name: str) -> CodeType:
    inner = (
        _renamed(x, name) if isinstance(x, CodeType) else x for x in code.co_consts
    )
    return code.replace(co_filename=name, co_consts=tuple(inner))


def _nested(code: CodeType) -> Iterator[CodeType]:
    yield code
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _nested(constant)


def _imports(code: CodeType) -> Iterator[str]:
    """What the code's own `import` statements may load."""
    module = ""
    for step in (step for x in _nested(code) for step in dis.get_instructions(x)):
        if step.opname == "IMPORT_NAME":
            yield (module := step.argval)
        elif step.opname == "IMPORT_FROM":
            yield f"{module}.{step.argval}"


def _is_a(value: object, module: str, name: str) -> bool:
    """`isinstance`, without importing the module."""
    return isinstance(value, getattr(sys.modules.get(module), name, ()))


def _name_of(decorated: object, function: Any) -> str | None:
    """Where the worker can import a decorated function from, if it can."""
    module, name = function.__module__, function.__name__
    is_there = getattr(sys.modules.get(module), name, None) is decorated
    return f"{module}:{name}" if is_there and module != "__main__" else None


def _reduce_triton(kernel: Any) -> Any:
    """A kernel holds locks and compiled code, so the worker decorates its function again."""
    is_interpreted = _is_a(kernel, "triton.runtime.interpreter", "InterpretedFunction")
    is_tuned = _is_a(kernel, "triton.runtime.autotuner", "Autotuner")
    is_jit = _is_a(kernel, "triton.runtime.jit", "JITFunction")
    is_constexpr = _is_a(kernel, "triton.runtime.jit", "ConstexprFunction")
    if not (is_interpreted or is_tuned or is_jit or is_constexpr):
        return None
    function = kernel.base_fn if is_tuned else kernel.fn
    if name := _name_of(kernel, function):
        return pkgutil.resolve_name, (name,)
    if is_tuned:
        tuning = ("best_config", "bench_time", "configs_timings", "do_bench", "nargs")
        state = {key: value for key, value in vars(kernel).items() if key not in tuning}
        return object.__new__, (type(kernel),), state | {"cache": {}}

    options = kernel.kwargs if is_interpreted else {}
    if is_jit:
        keys = list(inspect.signature(type(kernel)).parameters)[1:]
        options = {
            key: vars(kernel).get(key, vars(kernel).get(f"_{key}")) for key in keys
        }

    def rebuild(make: Any, function: FunctionType, named: dict[str, Any]) -> Any:
        function.__globals__.update(named)
        return make(function)

    kind: Callable[..., Any] = type(kernel)
    make = functools.partial(kind, **options)
    state = {"pre_run_hooks": getattr(kernel, "pre_run_hooks", [])}
    return rebuild, (make, function, _globals_in_source(function)), state


def _globals_in_source(function: FunctionType) -> dict[str, Any]:
    """Triton evaluates defaults and annotations from the source, and the bytecode lacks their names."""
    [tree] = ast.parse(textwrap.dedent(inspect.getsource(function))).body
    assert isinstance(tree, ast.FunctionDef)
    tree.decorator_list = []
    code = function.__code__
    names = {node.id for node in ast.walk(tree) if isinstance(node, ast.Name)}
    names -= {*code.co_varnames, *code.co_cellvars, *code.co_freevars, *code.co_names}
    return {
        x: function.__globals__[x] for x in sorted(names & function.__globals__.keys())
    }


def _reduce_compiled(value: Any) -> Any:
    """`torch.compile` wraps a function in a context, whose own pickling loses its options."""
    if isinstance(value, FunctionType) and value.__code__.co_name == "compile_wrapper":
        wrapped = inspect.getclosurevars(value).nonlocals
        if hasattr(value, "_torchdynamo_orig_callable"):
            return wrapped["self"], (wrapped["fn"],)
    if not _is_a(value, "torch._dynamo.eval_frame", "OptimizeContext"):
        return None
    backend = value.callback
    while hasattr(backend, "_torchdynamo_orig_backend"):
        backend = backend._torchdynamo_orig_backend
    options = {"nopython": value.fullgraph, "dynamic": value._dynamic}
    return functools.partial(
        pkgutil.resolve_name("torch._dynamo:optimize"), **options
    ), (backend,)


def _cause(functions: list[FunctionType]) -> str:
    """Names the variable that could not be pickled. Of the user's own functions, the last is the nearest to it."""
    for function in sorted(
        reversed(functions), key=lambda x: x.__module__ != "__main__"
    ):
        names = [name for code in _nested(function.__code__) for name in code.co_names]
        used = {x: function.__globals__[x] for x in names if x in function.__globals__}
        parameters = inspect.signature(function).parameters
        used |= {name: parameter.default for name, parameter in parameters.items()}
        for name, cell in zip(
            function.__code__.co_freevars, function.__closure__ or ()
        ):
            with contextlib.suppress(ValueError):
                used[name] = cell.cell_contents
        for name, value in used.items():
            try:
                _Pickler(io.BytesIO()).dump(value)
            except Exception:
                return f", because `{function.__qualname__}` uses `{name}`"
    return ""
