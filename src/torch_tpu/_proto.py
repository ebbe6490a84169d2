"""Just enough of protobuf's wire format for the options that users give XLA."""

from collections.abc import Mapping

Value = bool | int | str | bytes


def _varint(number: int) -> bytes:
    number %= 1 << 64
    shifts = range(0, max(number.bit_length(), 1), 7)
    return bytes(number >> shift & 127 | (shift != shifts[-1]) << 7 for shift in shifts)


def field(number: int, value: Value) -> bytes:
    if isinstance(value, int):
        return _varint(number << 3) + _varint(value)
    content = value.encode() if isinstance(value, str) else value
    return _varint(number << 3 | 2) + _varint(len(content)) + content


def option_map(number: int, options: Mapping[str, Value]) -> bytes:
    """XLA's and the profiler's maps number the kinds of value alike."""
    kinds = {str: 1, bool: 2, int: 3}
    for name, value in options.items():
        if not isinstance(name, str) or type(value) not in kinds:
            raise TypeError(f"the option {name!r} must be a str, bool or int, not {value!r}")
    return b"".join(
        field(number, field(1, name) + field(2, field(kinds[type(value)], value)))
        for name, value in sorted(options.items())
    )
