"""Turns JAX's exported module into functions that can stand in one of our programs."""

import hashlib
from typing import Any, NamedTuple

import jax
from jax.extend.mlir import ir
from jax.interpreters import mlir


class Functions(NamedTuple):
    text: str
    entry: str
    custom_calls: set[str]


def _text_of(functions: list[Any]) -> str:
    return "".join(
        f"{function.operation.get_asm(enable_debug_info=False, use_local_scope=True)}\n"
        for function in functions
    )


def _custom_calls(module: Any) -> set[str]:  # noqa: ANN401
    targets = set()

    def note(operation: Any) -> object:  # noqa: ANN401
        if operation.name == "stablehlo.custom_call":
            targets.add(operation.attributes["call_target_name"].value)
        return ir.WalkResult.ADVANCE

    module.operation.walk(note)
    return targets


def functions_of(exported: jax.export.Exported) -> Functions:
    """They are named after their content, so no two modules clash and the disk cache finds them."""
    with mlir.make_ir_context():
        module = ir.Module.parse(exported.mlir_module())
        functions = [op for op in module.body.operations if op.operation.name == "func.func"]
        digest = hashlib.sha256(_text_of(functions).encode()).hexdigest()
        for index, function in enumerate(functions):
            old = ir.StringAttr(function.attributes["sym_name"]).value
            new = f"kernel_{digest}" + ("" if old == "main" else f"_{index}")
            ir.SymbolTable.replace_all_symbol_uses(old, new, module.operation)
            ir.SymbolTable.set_symbol_name(function, new)
            ir.SymbolTable.set_visibility(function, "private")
        return Functions(_text_of(functions), f"kernel_{digest}", _custom_calls(module))
