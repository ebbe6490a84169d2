"""Quick checks of Hugging Face's libraries. tests/libraries and the model sweep have the rest."""

import copy
import subprocess
import sys
import wave
from pathlib import Path

import pytest
import safetensors
import safetensors.torch
import torch
import transformers
from models import architectures, pipelines
from PIL import Image
from support import counting, run_python

EXAMPLES = Path(__file__).parents[1] / "examples"
FAMILIES = ("qwen3", "llama", "gemma3_text", "mistral", "whisper", "clip")


@pytest.mark.parametrize(
    ("name", "is_compiled"),
    [(name, is_compiled) for name in FAMILIES for is_compiled in (False, True)],
)
def test_model_families(name, is_compiled):
    with counting() as grown:
        architectures.compare(architectures.specimen_of(name), is_compiled)
    assert grown["host_fallbacks"] == 0


def test_stable_diffusion_compiles_nothing_for_other_timesteps():
    pipelines.compare("Stable Diffusion, DDIM", is_compiled=False)


def test_offloading_and_compiling_repeated_blocks():
    reference, arguments = pipelines.make("FLUX")
    pipeline = copy.deepcopy(reference)
    pipeline.enable_model_cpu_offload()
    pipeline.transformer.compile_repeated_blocks(fullgraph=True)
    for seed in range(2):
        with counting() as grown:
            got = pipelines.draw(pipeline, arguments, "tpu", seed)
        pipelines.assert_same_picture(got, pipelines.draw(reference, arguments, "cpu", seed))
    assert grown["launches"] > 0 == grown["traces"] and pipeline.transformer.device.type == "cpu"


@pytest.mark.parametrize("device", ["tpu", "tpu:1", torch.device("tpu")], ids=repr)
def test_safetensors_loads_onto_the_device(device, tmp_path):
    want = {"a": torch.randn(3, 2), "b": torch.arange(4).bfloat16()}
    path = tmp_path / "weights.safetensors"
    safetensors.torch.save_file({name: x.to("tpu") for name, x in want.items()}, path, {"k": "v"})
    moved = {name: x.to(device) for name, x in want.items()}
    torch.testing.assert_close(safetensors.torch.load_file(path, device=device), moved)
    with safetensors.safe_open(path, "pt", device) as file:
        assert isinstance(file, safetensors.safe_open) and file.metadata() == {"k": "v"}
        torch.testing.assert_close(file.get_slice("a")[1:], moved["a"][1:])
    # Once this fails, the bridge can go.
    with pytest.raises(Exception, match="device"):
        safetensors.safe_open.__wrapped__(path, "pt", "tpu")


def test_safetensors_may_be_imported_before_torch(tmp_path):
    code = f"""
        from safetensors.torch import load_file, save_file
        import torch
        path = {str(tmp_path / "x")!r}
        save_file({{"x": torch.ones(1)}}, path)
        print(load_file(path, device="tpu")["x"].device)
    """
    assert run_python(code) == "tpu:0"


def run_example(name, *arguments):
    finished = subprocess.run(
        [sys.executable, EXAMPLES / name, *arguments], capture_output=True, text=True
    )
    assert finished.returncode == 0, finished.stderr
    return finished.stdout


@pytest.mark.slow
def test_the_fine_tuning_example(tmp_path):
    name = "HuggingFaceTB/SmolLM2-135M-Instruct"
    small = transformers.AutoModelForCausalLM.from_pretrained(name, num_hidden_layers=1)
    small.save_pretrained(tmp_path / "small")
    transformers.AutoTokenizer.from_pretrained(name).save_pretrained(tmp_path / "small")
    (tmp_path / "lines.txt").write_text("A lamp was lit.\n\nThe fog came in from the sea.\n")
    options = ["--model", tmp_path / "small", "--steps=2", "--output", tmp_path / "tuned"]
    assert "Trained on tpu:0" in run_example("fine_tune.py", tmp_path / "lines.txt", *options)
    tuned = transformers.AutoModelForCausalLM.from_pretrained(tmp_path / "tuned")
    assert 0 < (tuned.model.norm.weight - small.model.norm.weight).abs().max() < 1e-3


@pytest.mark.slow
def test_the_diffusion_example(tmp_path):
    assert "on tpu:0" in run_example("diffusion.py", "--steps=2", "--output", tmp_path / "a.png")
    assert Image.open(tmp_path / "a.png").size == (32, 32)


@pytest.mark.slow
def test_the_speech_example(tmp_path):
    with wave.open(str(tmp_path / "silence.wav"), "wb") as recording:
        recording.setparams((2, 2, 44100, 0, "NONE", ""))
        recording.writeframes(bytes(4 * 44100))
    on_cpu = transformers.pipeline(
        "automatic-speech-recognition", "openai/whisper-tiny", device="cpu"
    )
    want = on_cpu(torch.zeros(16000).numpy(), return_timestamps=True)["text"].strip()
    assert run_example("speech.py", tmp_path / "silence.wav").strip() == want
