"""Starting a server, what is refused then, and when the plugin stands aside."""

import re
import subprocess

import checkpoints
import pytest
import servers
from clients import ENGINE, by_engine, serving
from skills import commands_of
from support import run_python

PLATFORM = by_engine("vllm.platforms", "sglang.srt.platforms")
PRINT_PLATFORM = f"""
from {PLATFORM} import current_platform
print(type(current_platform).__module__)
"""


@pytest.mark.skipif(ENGINE != "vllm", reason="the skill is for vLLM")
def test_the_commands_of_the_inference_skill(tmp_path):
    checkpoints.tiny_model(tmp_path, "llama")
    port = servers.free_port()
    own = {"MODEL": str(tmp_path), "8000": str(port)}
    lines = (line for line in commands_of("tpu-inference") if line.startswith("vllm"))
    serve, benchmark = ([own.get(word, word) for word in line.split()] for line in lines)
    with servers.running([*serve, "--host", "127.0.0.1"], tmp_path, port):
        printed = subprocess.check_output(benchmark, text=True)
    count = benchmark[benchmark.index("--num-prompts") + 1]
    assert re.search(rf"Successful requests: +{count}\b", printed)


def test_unsupported_features_are_named():
    flags = "--kv-cache-dtype", "fp8_e4m3", "--cpu-offload-gb", 1
    with (
        pytest.raises(RuntimeError, match="does not support") as raised,
        serving(servers.MODEL, *flags),
    ):
        pass
    assert raised.match("does not support: .*--kv-cache-dtype") and raised.match(
        "support: .*--cpu-offload-gb"
    )


def test_another_release_is_named(tmp_path):
    (tmp_path / f"{ENGINE}-9.9.dist-info").mkdir()
    (tmp_path / f"{ENGINE}-9.9.dist-info/METADATA").write_text(f"Name: {ENGINE}\nVersion: 9.9\n")
    with pytest.raises(AssertionError, match=f"serves with {ENGINE} .*, and 9.9 is installed"):
        run_python(f"import sys; sys.path.insert(0, {str(tmp_path)!r})" + PRINT_PLATFORM)


def test_without_the_device_the_engine_chooses_as_before():
    chosen = run_python(PRINT_PLATFORM, TORCH_DEVICE_BACKEND_AUTOLOAD="0")
    assert chosen.splitlines()[-1] == f"{PLATFORM}.interface"
