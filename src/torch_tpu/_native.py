"""The compiled library, whose functions are in csrc/binding/exports.cpp."""

import ctypes
import functools
from collections.abc import Callable
from ctypes import POINTER, c_bool, c_char_p, c_int, c_int64, c_ulong, c_void_p
from pathlib import Path
from typing import Any

import torch

import torch_tpu

_PREFIX = "_binding_torch_"
# The result type, then the arguments'.
_FUNCTIONS: dict[str, tuple[type | None, list[type]]] = {
    "register": (c_char_p, [c_int, c_bool]),
    "errors_raised": (c_int64, []),
    "is_started": (c_bool, []),
    "device_kind": (c_char_p, []),
    "set_mode": (None, [c_int]),
    "mode": (c_int, []),
    "set_precision": (None, [c_int]),
    "precision": (c_int, []),
    "is_building": (c_bool, []),
    "set_journal_level": (None, [c_int]),
    "name_origin": (c_bool, [c_char_p, c_int]),
    "forget_region": (None, [c_int, c_int64]),
    "watch_signals": (None, [c_ulong]),
    "watch_backward": (None, [c_void_p, c_int]),
    "note_interrupt_handled": (None, []),
    "prepare_for_exit": (None, []),
    "counter": (c_char_p, [c_int, POINTER(c_int64)]),
}


def _path() -> Path:
    built = {
        path.stem.removeprefix(_PREFIX).replace("_", "."): path
        for folder in torch_tpu.__path__
        for path in Path(folder).glob(f"{_PREFIX}*.so")
    }
    running = torch.__version__.split("+")[0]
    if not built:
        raise RuntimeError("torch_tpu's compiled library is missing: reinstall torch-tpu-c")
    if running not in built:
        raise RuntimeError(
            f"torch_tpu was built for PyTorch {max(built)}, but this is PyTorch {running}: "
            f"pip install torch=={max(built)}"
        )
    return built[running]


@functools.cache
def library() -> ctypes.CDLL:
    loaded = ctypes.CDLL(str(_path()))
    for name, (result, arguments) in _FUNCTIONS.items():
        function = getattr(loaded, f"torch_tpu_{name}")
        function.restype, function.argtypes = result, arguments
    return loaded


def call(operator: str, *arguments: object) -> Any:  # noqa: ANN401
    """Calls one of the binding's own operators, unseen by any mode that traces or fakes."""
    with torch._C._DisableTorchDispatch(), torch._C.DisableTorchFunction():
        return getattr(torch.ops.torch_tpu, operator).default(*arguments)


@functools.cache
def _callbacks() -> torch.library.Library:
    return torch.library.Library("torch_tpu", "FRAGMENT")  # type: ignore[no-untyped-call]


def untraced(function: Callable[..., object]) -> Callable[..., object]:
    """For a kernel. After a graph break, Dynamo would compile it as if it were the user's code."""

    def kernel(*args: object, **kwargs: object) -> object:
        return function(*args, **kwargs)

    # torch.compiler.disable would import Dynamo, which takes a second.
    frames = torch._C._dynamo.eval_frame
    skip = frames._FrameAction.SKIP
    frames.set_code_exec_strategy(kernel.__code__, frames._FrameExecStrategy(skip, skip))
    return kernel


def define(schema: str, function: Callable[..., object], dispatch_key: str) -> None:
    """Makes a Python function an operator in `torch_tpu::`, which the binding can call."""
    callbacks: Any = _callbacks()
    callbacks.define(schema)
    callbacks.impl(schema.partition("(")[0], untraced(function), dispatch_key)


def register_callbacks(*functions: Callable[[], None]) -> None:
    """Lets the binding's call_python reach each function by its name."""
    for function in functions:
        define(f"{function.__name__}() -> ()", function, "CPU")
