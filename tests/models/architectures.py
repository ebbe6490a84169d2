"""Builds a small model of each Transformers architecture, and compares tpu with the CPU on it."""

import copy
import itertools
import re
from typing import NamedTuple

import torch
import transformers
from torch.utils._pytree import tree_leaves
from transformers.models.auto import modeling_auto

from models import inputs, settings, shrinking

LENGTHS = (7, 13, 11)
MOST_PARAMETERS = 125_000_000
# Those that can generate come first.
FIRST_HEADS = "IMAGE_TEXT_TO_TEXT SPEECH_SEQ_2_SEQ SEQ_TO_SEQ_CAUSAL_LM CAUSAL_LM"
MAPPINGS = [
    getattr(modeling_auto, name)
    for name in (
        *(f"MODEL_FOR_{head}_MAPPING_NAMES" for head in FIRST_HEADS.split()),
        "MODEL_MAPPING_NAMES",
        *(
            name
            for name in dir(modeling_auto)
            if name.endswith("_MAPPING_NAMES") and name.startswith("MODEL_FOR")
        ),
    )
]
NAMES = sorted({name for mapping in MAPPINGS for name in mapping})


class LeftOut(Exception):
    pass


class Differs(AssertionError):
    pass


class Specimen(NamedTuple):
    model: torch.nn.Module
    kinds: list[str]
    generates: bool
    has_gradients: bool


def classes_of(name):
    listed = tree_leaves([mapping[name] for mapping in MAPPINGS if name in mapping])
    base = tree_leaves(modeling_auto.MODEL_MAPPING_NAMES.get(name, []))
    return list(dict.fromkeys([listed[0], *base[:1]]))


def build(name, class_name, recipe):
    original = transformers.CONFIG_MAPPING[name]()
    shrunken = shrinking.shrunken(original.to_dict(), recipe)
    config = type(original).from_dict(settings.apply(name, shrunken))
    kind = getattr(transformers, class_name)
    with torch.device("meta"):
        size = sum(parameter.numel() for parameter in kind(copy.deepcopy(config)).parameters())
    if size > MOST_PARAMETERS:
        raise LeftOut(f"it still has {size // 10**6} million parameters")
    torch.manual_seed(0)
    model = kind(config).float().eval()
    # Weights that start out constant would hide some paths, and make ties in others.
    for parameter in model.parameters():
        if (
            parameter.is_floating_point()
            and parameter.numel()
            and parameter.min() == parameter.max()
        ):
            parameter.data += 0.02 * torch.randn_like(parameter)
    return model


def on(device, given):
    return {name: tensor.to(device) for name, tensor in given.items()}


def as_dtype(dtype, given):
    return {name: x.to(dtype) if x.is_floating_point() else x for name, x in given.items()}


def outputs_of(model, given):
    return [leaf for leaf in tree_leaves(model(**given)) if isinstance(leaf, torch.Tensor)]


def run(model, given, has_gradients):
    """Returns the outputs, and the gradients of a weighted sum of them."""
    with torch.set_grad_enabled(has_gradients):
        outputs = outputs_of(model, given)
    draws = torch.Generator().manual_seed(0)
    sources = [x for x in outputs if x.requires_grad]
    weights = [torch.randn(x.shape, generator=draws).to(x) for x in sources]
    model.zero_grad()
    torch.autograd.backward(sources, weights)
    gradients = {name: p.grad for name, p in model.named_parameters() if p.grad is not None}
    return [x.detach().cpu() for x in outputs], on("cpu", gradients)


def generate(model, given):
    given = {name: tensor for name, tensor in given.items() if name != "decoder_input_ids"}
    made = model.generate(**given, max_new_tokens=4, min_new_tokens=4, do_sample=False, num_beams=1)
    return next(leaf for leaf in tree_leaves(made) if isinstance(leaf, torch.Tensor)).cpu()


def try_on_cpu(unused, kinds, has_gradients=True):
    """Raises unless the model runs, repeatably. Once it has run, it may hold tensors that stay."""
    model = copy.deepcopy(unused)
    for length in LENGTHS[:2]:
        given = inputs.make(model, kinds, length)
        try:
            outputs, gradients = run(model, given, has_gradients)
        except (RuntimeError, AssertionError) as error:
            if not has_gradients or not re.search(
                "a second time|an inplace operation|training mode", str(error)
            ):
                raise
            return try_on_cpu(unused, kinds, has_gradients=False)
    if not outputs or any(x.isnan().any() for x in [*outputs, *gradients.values()]):
        raise LeftOut("it gives NaN")
    if not all(map(torch.equal, outputs, outputs_of(model, given))):
        raise LeftOut("it draws random numbers")
    try:
        return Specimen(unused, kinds, generate(model, given) is not None, has_gradients)
    except Exception:
        return Specimen(unused, kinds, False, has_gradients)


def specimen_of(name):
    """Prefers the fullest inputs, and then the smallest model."""
    failures = []
    found = []
    for class_name, recipe in itertools.product(classes_of(name), shrinking.RECIPES):
        # Fuller inputs are not worth a larger model.
        if found and (recipe.keeps_vocabulary or len(found) == 2):
            break
        try:
            model = build(name, class_name, recipe)
        except Exception as error:
            failures.append(error)
            continue
        choices = inputs.choices(model)
        for kinds in choices:
            try:
                found.append(try_on_cpu(model, kinds))
                break
            except Exception as error:
                failures += [error] * ("required positional" not in str(error) or not failures)
        if found and len(found[-1].kinds) == len(choices[0]):
            break
    if not found:
        reasons = dict.fromkeys(" ".join(str(error).split())[-150:] for error in failures)
        raise LeftOut("\n".join(reasons))
    return max(found, key=lambda specimen: len(specimen.kinds))


def largest(tensor):
    return tensor.abs().nan_to_num(0, 0, 0).max().item() if tensor.numel() else 0


def assert_near(got, want, scale, what):
    exact = {} if want.is_floating_point() else {"atol": 0, "rtol": 0}
    tolerances = exact or {"atol": 1e-3 * scale, "rtol": 1e-3}
    try:
        torch.testing.assert_close(got, want, **tolerances)
    except AssertionError as error:
        raise Differs(f"{what}: {error}") from None


def compare(specimen, is_compiled, device="tpu", backend="inductor", dtype=torch.float32):
    reference = copy.deepcopy(specimen.model)
    if dtype != torch.float32:
        reference.to(dtype)
    model = copy.deepcopy(reference).to(device)
    if is_compiled:
        torch.compiler.reset()
        model.forward = torch.compile(model.forward, dynamic=True, backend=backend)
    batches = [as_dtype(dtype, inputs.make(specimen.model, specimen.kinds, n)) for n in LENGTHS]
    for length, given in zip(LENGTHS, batches, strict=True):
        moved = on(device, given)
        # Tracing with symbols for an image's sides takes PyTorch minutes, and they never change.
        for name in given.keys() if is_compiled else ():
            if all(batch[name].shape == given[name].shape for batch in batches):
                torch._dynamo.mark_static(moved[name])
        want_outputs, want_gradients = run(reference, given, specimen.has_gradients)
        outputs, gradients = run(model, moved, specimen.has_gradients)
        for index, (got, want) in enumerate(zip(outputs, want_outputs, strict=True)):
            scale = largest(want.where(want.abs() < 1e30, 0)) if want.is_floating_point() else 0
            assert_near(got, want, scale, f"output {index} at length {length}")
        # A gradient that should be zero, such as a key's bias, holds the rounding of larger ones.
        floor = 1e-2 * max(map(largest, want_gradients.values()), default=0)
        for name, want in want_gradients.items():
            got = gradients.get(name, torch.zeros_like(want))
            assert_near(
                got, want, max(largest(want), floor), f"gradient of {name} at length {length}"
            )
    if specimen.generates:
        assert_near(generate(model, moved), generate(reference, given), 0, "tokens")
