"""`torch.tpu.compiler`: XLA's options. They hold for the whole process, and so for backward."""

import contextlib
from collections.abc import Iterator, Mapping

from torch_tpu import _native, _proto
from torch_tpu.tpu.devices import init

__all__ = ["custom_compiler_options"]

# Fields of xla.CompileOptionsProto, and of its build options.
_BUILD_OPTIONS, _OVERRIDES = 3, 7
_LEVEL_FIELDS = {"xla_optimization_level": 24, "xla_memory_fitting_level": 25}
_LEVELS = {"O0": 9, "O1": 19, "O2": 29, "O3": 39}
_TRUTHS = {"true": True, "false": False}

_options: dict[str, _proto.Value] = {}


def _serialized(options: Mapping[str, _proto.Value]) -> bytes:
    flags = {
        name: _TRUTHS.get(str(value).lower(), value)
        for name, value in options.items()
        if name not in _LEVEL_FIELDS
    }
    message = _proto.option_map(_OVERRIDES, flags)
    for name, number in _LEVEL_FIELDS.items():
        if name in options:
            if (level := str(options[name])) not in _LEVELS:
                raise ValueError(f"{name} is {level!r}, and must be one of: {', '.join(_LEVELS)}")
            message += _proto.field(_BUILD_OPTIONS, _proto.field(number, _LEVELS[level]))
    return message


def option(name: str) -> _proto.Value | None:
    return _options.get(name)


def change(options: Mapping[str, _proto.Value | None]) -> None:
    """None restores an option's default. Nothing changes if the plugin refuses one."""
    global _options
    merged = {name: value for name, value in {**_options, **options}.items() if value is not None}
    _native.call("set_compile_options", _serialized(merged))
    _options = merged


@contextlib.contextmanager
def custom_compiler_options(options: Mapping[str, _proto.Value]) -> Iterator[None]:
    """Compiles the operators that are called in a `with` block under these XLA flags.

    `xla_optimization_level` and `xla_memory_fitting_level` take "O0" to "O3".
    """
    init()
    previous = {name: option(name) for name in options}
    change(options)
    try:
        yield
    finally:
        change(previous)
