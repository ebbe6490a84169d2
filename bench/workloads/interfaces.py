"""The libraries' own entry points, and what a call of compiled code costs."""

import itertools
import tempfile
import time
from collections.abc import Callable, Sequence
from functools import partial

import torch
import transformers
from devices import Device
from timing import Figures, median_after, time_calls

from workloads.common import SMOLLM, STORY, greedy, load, story_ids

CALLS = 200


def stack_up(*tensors: torch.Tensor) -> torch.Tensor:
    return torch.stack(tensors).sum(0).tanh()


def chain(x: torch.Tensor, other: torch.Tensor, operators: int) -> torch.Tensor:
    for _ in range(operators // 2):
        x = (x + other).tanh()
    return x


def call_cost(
    device: Device,
    function: Callable[..., torch.Tensor],
    arguments: int,
    lengths: Sequence[int] = (4,),
) -> Figures:
    """Calls take the lengths in turn."""

    def microseconds(
        call: Callable[..., torch.Tensor], clock: Callable[[], float] = time.perf_counter
    ) -> float:
        def repeat() -> float:
            began = clock()
            for tensors in itertools.islice(itertools.cycle(batches), CALLS):
                result = call(*tensors)
            result.cpu()
            return clock() - began

        return median_after(3, (repeat() for _ in range(18))) / CALLS * 1e6

    batches = [[torch.rand(n).to(device.name) for _ in range(arguments)] for n in lengths]
    figures = {"µs a call": microseconds(device.prepare(function))}
    if device.compiles and device.name == "tpu":
        from torch.fx.experimental.proxy_tensor import make_fx

        from torch_tpu import _journal
        from torch_tpu._compile import compile_aten_graph

        figures["µs with Dynamo and no backend"] = microseconds(
            torch.compile(function, backend="eager")
        )
        mode = "symbolic" if len(lengths) > 1 else "fake"
        graph = make_fx(lambda *given: [function(*given)], tracing_mode=mode)(*batches[0])
        run = compile_aten_graph(graph, batches[0])
        # A wait for the device is not host time.
        direct = microseconds(lambda *given: run(list(given))[0], time.thread_time)
        with _journal.listening(_journal.Level.TIMES) as events:
            microseconds(lambda *given: run(list(given))[0])
        launches = (event["nanoseconds"] for event in events if event["kind"] == "launch")
        figures["as one program, µs in the launch"] = launch = median_after(0, launches) / 1e3
        figures["as one program, µs in our backend"] = direct - launch
    return figures


def text_pipeline(device: Device) -> Figures:
    pipeline = transformers.pipeline(
        "text-generation", SMOLLM, dtype=torch.float32, device=device.name
    )
    options = greedy(16) | device.generation_options(64)
    prompts = [" ".join(STORY.split()[: 8 + words]) for words in range(7)]
    return time_calls(lambda text: pipeline(text, **options), prompts, 2, "token", 16)


def trainer(device: Device, uses_lora: bool) -> Figures:
    model, story = load(transformers.AutoModelForCausalLM, SMOLLM, device), story_ids(SMOLLM)[0]
    if uses_lora:
        import peft

        model = peft.get_peft_model(model, peft.LoraConfig(task_type="CAUSAL_LM"))
    ends = []

    class Clock(transformers.TrainerCallback):
        def on_log(self, *_: object, **__: object) -> None:
            ends.append(time.perf_counter())

    lengths = range(63, 49, -1)
    with tempfile.TemporaryDirectory() as folder:
        settings = transformers.TrainingArguments(
            folder,
            num_train_epochs=1,
            per_device_train_batch_size=1,
            logging_steps=1,
            save_strategy="no",
            use_cpu=device.name == "cpu",
            torch_compile=device.compiles,
        )
        rows = [{"input_ids": story[:length], "labels": story[:length]} for length in lengths]
        transformers.Trainer(model, settings, train_dataset=rows, callbacks=[Clock]).train()
    steps = (end - start for start, end in itertools.pairwise(ends[: len(lengths)]))
    return {"ms a step": median_after(4, steps) * 1e3}


def diffusion_pipeline(device: Device) -> Figures:
    from diffusers import DDIMPipeline

    pipeline = DDIMPipeline.from_pretrained("google/ddpm-cifar10-32").to(device.name)
    pipeline.set_progress_bar_config(disable=True)
    if device.compiles:
        pipeline.unet.compile()
    return time_calls(lambda _: pipeline(num_inference_steps=5), range(6), 2, "step", 5)


WORKLOADS = {
    "A call with 3 tensors": partial(call_cost, function=stack_up, arguments=3),
    "A call with 300 tensors": partial(call_cost, function=stack_up, arguments=300),
    "A call of 64 operators": partial(
        call_cost, function=partial(chain, operators=64), arguments=2
    ),
    "A call of 400 operators, at four lengths": partial(
        call_cost, function=partial(chain, operators=400), arguments=2, lengths=(5, 6, 7, 8)
    ),
    "Text pipeline": text_pipeline,
    "Trainer step, ragged": partial(trainer, uses_lora=False),
    "Trainer step with LoRA, ragged": partial(trainer, uses_lora=True),
    "Diffusion pipeline": diffusion_pipeline,
}
