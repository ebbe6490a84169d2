"""Reads the StableHLO that the main models give a TPU."""

import json
import math
import re

import pytest
from simulation import machine
from support import run_python

# For each stage, it prints how many programs there have been so far.
WORK = """
    import json, os, torch, transformers as t
    sizes = dict(hidden_size=96, intermediate_size=160, num_hidden_layers=2, num_attention_heads=4)
    config = t.LlamaConfig(vocab_size=200, num_key_value_heads=2, **sizes)
    llama = t.LlamaForCausalLM(config).to("tpu")
    vit = t.ViTForImageClassification(t.ViTConfig(image_size=32, **sizes)).to("tpu")
    ids, images = torch.randint(200, (2, 7)).to("tpu"), torch.randn(2, 3, 32, 32).to("tpu")
    optimizer = torch.optim.AdamW(llama.parameters())
    stages = {}

    def end(stage):
        torch.tpu.synchronize()
        stages[stage] = sum("program" in name for name in os.listdir(os.environ["SIMULATED_LOG"]))

    with torch.no_grad():
        kept = llama(ids), vit(images)
    end("forward")
    llama.generate(ids, attention_mask=torch.ones_like(ids), max_new_tokens=3, do_sample=False)
    end("generate")
    for step in ("first step", "second step"):
        llama(ids, labels=ids).loss.backward()
        optimizer.step()
        optimizer.zero_grad()
        end(step)
    kept = torch.compile(lambda x, scale: x @ x.mT * scale, dynamic=True)(images, 0.5)
    end("compiled")
    torch.set_float32_matmul_precision("high")
    vit(images).logits.sum().backward()
    end("high")
    with torch.tpu.precision(torch.tpu.Precision.DEFAULT):
        vit(images).logits.sum().backward()
    end("default")
    print(json.dumps(stages))
"""
WEIGHTS = {"96x96", "48x96", "160x96", "96x160", "200x96"}


@pytest.fixture(scope="module")
def stages(tmp_path_factory):
    root = tmp_path_factory.mktemp("machine")
    ends = json.loads(run_python(WORK, **machine.build(root), TORCH_TPU_HOST_FALLBACK="error"))
    texts = machine.logs(root, "program")
    starts = [0, *ends.values()]
    return {
        stage: texts[start:end] for (stage, end), start in zip(ends.items(), starts, strict=False)
    }


def lines_with(word, *stages):
    return [
        line for texts in stages for text in texts for line in text.splitlines() if word in line
    ]


def shapes_in(line):
    return re.findall(r"tensor<([0-9x]*?)x?[a-z]+[0-9]+>", line.rpartition(" : ")[2])


def check_precision(stages):
    for stage, texts in stages.items():
        wanted = stage.upper() if stage in ("high", "default") else "HIGHEST"
        lines = lines_with("dot_general", texts) + lines_with("stablehlo.convolution", texts)
        assert all(re.findall(r"HIGH\w*|DEFAULT", line) == [wanted] * 2 for line in lines), stage
    assert all(
        lines_with("stablehlo.convolution", stages[each]) for each in ("forward", "high", "default")
    )


def check_indexing(stages):
    """Only the embedding and the labels are indices."""
    for line in lines_with("stablehlo.gather", stages["forward"], stages["generate"]):
        assert shapes_in(line)[0] == "200x96" or line.endswith("i1>"), line
    assert not lines_with("stablehlo.scatter", stages["forward"], stages["generate"])
    for word in ("stablehlo.gather", "stablehlo.scatter"):
        assert all("200" in shapes_in(line)[0] for line in lines_with(word, stages["first step"]))


def check_no_flattening(stages):
    for line in lines_with("stablehlo.reshape", *stages.values()):
        before, after = (
            [int(size) for size in shape.split("x") if size] for shape in shapes_in(line)
        )
        # The model flattens its labels itself.
        assert len(after) != 1 or max(before, default=1) == math.prod(before) or "xi64" in line, (
            line
        )


def check_weights_stay_in_place(stages):
    for word in ("transpose", "reshape", "slice", "concatenate"):
        for line in lines_with(f"stablehlo.{word}", stages["forward"], stages["generate"]):
            assert shapes_in(line)[0] not in WEIGHTS, line
    updates = [
        text
        for text in stages["first step"] + stages["second step"]
        if "stablehlo.sqrt" in text and "dot_general" not in text
    ]
    for text in updates:
        arguments, _, results = text.splitlines()[1].partition("->")
        assert arguments.count("aliasing_output") >= sum(results.count(f"<{w}x") for w in WEIGHTS)
    assert updates


def test_programs_suit_a_tpu(stages):
    """One test, so that one worker runs the models. The simulation itself refuses float64."""
    check_precision(stages)
    check_indexing(stages)
    check_no_flattening(stages)
    check_weights_stay_in_place(stages)
