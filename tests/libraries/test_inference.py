"""Real weights, through the calls that Transformers and Diffusers document."""

import threading

import numpy as np
import pytest
import torch
import transformers
from PIL import Image
from support import counting, programs

SMOLLM = "HuggingFaceTB/SmolLM2-135M-Instruct"
GREEDY = {"max_new_tokens": 8, "do_sample": False}
PROMPT = "The capital of France is"


def picture():
    coarse = np.random.default_rng(0).integers(256, size=(6, 6, 3), dtype=np.uint8)
    return Image.fromarray(coarse).resize((240, 240))


def tone():
    return np.sin(np.linspace(0, 90, 32000, dtype=np.float32) ** 2)


def assert_same(got, want):
    if isinstance(want, dict):
        assert got.keys() == want.keys()
        assert_same(list(got.values()), list(want.values()))
    elif isinstance(want, list):
        for pair in zip(got, want, strict=True):
            assert_same(*pair)
    else:
        assert got == (pytest.approx(want, abs=1e-4) if isinstance(want, float) else want)


@pytest.mark.parametrize(
    ("task", "name", "given", "options"),
    [
        ("text-generation", SMOLLM, lambda: PROMPT, GREEDY),
        ("text-generation", "openai-community/gpt2", lambda: PROMPT, GREEDY | {"num_beams": 3}),
        ("feature-extraction", "google-bert/bert-base-uncased", lambda: PROMPT, {}),
        (
            "fill-mask",
            "google-bert/bert-base-uncased",
            lambda: [f"{PROMPT} [MASK].", "A [MASK]."],
            {"batch_size": 2},
        ),
        ("image-classification", "google/vit-base-patch16-224", picture, {}),
        ("image-classification", "microsoft/resnet-50", picture, {}),
        ("automatic-speech-recognition", "openai/whisper-tiny", tone, {"generate_kwargs": GREEDY}),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_pipelines(task, name, given, options):
    def answer(device):
        pipeline = transformers.pipeline(task, name, dtype=torch.float32, device=device)
        assert pipeline.model.device.type == device
        return pipeline(given(), **options)

    with counting() as grown:
        got = answer("tpu")
    assert_same(got, answer("cpu"))
    assert grown["launches"] > 0 == grown["host_fallbacks"]


def test_t5_translates():
    name = "google-t5/t5-small"
    ids = transformers.AutoTokenizer.from_pretrained(name)(
        "translate English to German: Good morning.", return_tensors="pt"
    ).input_ids
    got, want = (
        transformers.AutoModelForSeq2SeqLM.from_pretrained(name, device_map=device)
        .generate(ids.to(device), num_beams=2, **GREEDY)
        .tolist()
        for device in ("tpu", "cpu")
    )
    assert got == want


@pytest.fixture(scope="module")
def prompt_and_answer():
    ids = transformers.AutoTokenizer.from_pretrained(SMOLLM)(PROMPT, return_tensors="pt").input_ids
    return ids, load("cpu").generate(ids, **GREEDY).tolist()


def load(device_map, **options):
    return transformers.AutoModelForCausalLM.from_pretrained(
        SMOLLM, dtype=torch.float32, device_map=device_map, **options
    )


@pytest.mark.parametrize(
    ("device_map", "options", "places"),
    [
        ("tpu", {}, {"tpu:0"}),
        ("auto", {}, {"tpu:0"}),
        ("auto", {"max_memory": {0: "350MB", 1: "1GB"}}, {"tpu:0", "tpu:1"}),
        ("auto", {"max_memory": {0: "300MB", "cpu": "2GB"}}, {"tpu:0", "meta"}),
    ],
    ids=["named", "auto", "two devices", "offloaded"],
)
def test_device_maps(device_map, options, places, prompt_and_answer):
    ids, want = prompt_and_answer
    model = load(device_map, **options)
    assert {str(parameter.device) for parameter in model.parameters()} == places
    assert model.generate(ids.to("tpu"), **GREEDY).tolist() == want


def test_a_static_cache_compiles_by_itself(prompt_and_answer):
    ids, want = prompt_and_answer
    model = load("tpu")
    graphs = torch._dynamo.utils.counters["stats"]["unique_graphs"]
    for _ in range(3):
        with counting() as grown:
            got = model.generate(ids.to("tpu"), cache_implementation="static", **GREEDY)
        assert got.tolist() == want
    assert torch._dynamo.utils.counters["stats"]["unique_graphs"] == graphs + 1
    assert programs(grown) == grown["traces"] == 0


def test_streaming_from_another_thread(prompt_and_answer):
    ids, want = prompt_and_answer
    tokenizer = transformers.AutoTokenizer.from_pretrained(SMOLLM)
    streamer = transformers.TextIteratorStreamer(tokenizer, timeout=100)
    arguments = {"inputs": ids.to("tpu"), "streamer": streamer, **GREEDY}
    thread = threading.Thread(target=load("tpu").generate, kwargs=arguments)
    thread.start()
    assert "".join(streamer) == tokenizer.decode(want[0])
    thread.join()


def test_saving_keeps_tied_weights(tmp_path):
    model = load("tpu")
    model.save_pretrained(tmp_path)
    loaded = transformers.AutoModelForCausalLM.from_pretrained(tmp_path)
    assert loaded.lm_head.weight is loaded.model.embed_tokens.weight
    assert (tmp_path / "model.safetensors").stat().st_size < 4.01 * model.num_parameters()
    torch.testing.assert_close(
        model.state_dict(), loaded.state_dict(), atol=0, rtol=0, check_device=False
    )


@pytest.mark.parametrize("is_compiled", [False, True])
def test_ddpm_draws_the_picture_of_the_cpu(is_compiled):
    from diffusers import DDPMPipeline

    def draw(device):
        pipeline = DDPMPipeline.from_pretrained("google/ddpm-cifar10-32").to(device)
        if is_compiled and device == "tpu":
            pipeline.unet.compile(fullgraph=True)
        noise = torch.Generator().manual_seed(0)
        return pipeline(num_inference_steps=20, generator=noise, output_type="np").images

    want = draw("cpu")
    assert want.std() > 0.05
    np.testing.assert_allclose(draw("tpu"), want, atol=1 / 255)
