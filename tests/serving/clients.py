"""Talking to a server, and the answers that Transformers gives on the CPU."""

import contextlib
import importlib.util
import random
from concurrent.futures import ThreadPoolExecutor

import openai
import pytest
import servers
import torch
import transformers

# More threads would spin while the server has the cores.
torch.set_num_threads(1)
ENGINE = next(name for name in ("vllm", "sglang") if importlib.util.find_spec(name))
TOKENIZER = transformers.AutoTokenizer.from_pretrained(servers.MODEL)
# Few sizes to warm up, and prompts that take several chunks and pages.
SMALL = {"dtype": "float32", "context": 512, "requests": 4, "chunk": 16, "page": 16}
INCOMPLETE = "\N{REPLACEMENT CHARACTER}"


def by_engine(vllm, sglang):
    return vllm if ENGINE == "vllm" else sglang


def _has_runtime(process):
    return any("xla_cpu_pjrt" in mapping.path for mapping in process.memory_maps())


@contextlib.contextmanager
def serving(model, *more, **settings):
    """No step may compile or use the host."""
    cache = () if settings.pop("default_cache", False) else cache_of(settings.pop("pages", 64))
    variables = {"TORCH_TPU_HOST_FALLBACK": "error"}
    with servers.serve(ENGINE, model, [*cache, *more], variables, **settings) as server:
        server.client = openai.OpenAI(base_url=server.url + "/v1", api_key="-", max_retries=0)
        try:
            yield server
        finally:
            print(server.log()[-6000:])
        # A chip serves one process.
        assert sum(map(_has_runtime, server.processes())) == settings.get("ranks", 1)
        assert "Warmed up" in server.log()
        assert "A step compiled" not in server.log()


def cache_of(pages):
    return by_engine(["--num-gpu-blocks-override", pages + 1], ["--max-total-tokens", pages * 16])


def random_prompt(length, seed=0):
    return random.Random(f"{length} {seed}").choices(range(100, 40000), k=length)


def complete(server, prompt, tokens=8, *, temperature=0, model=None, extra=None, **options):
    return server.client.completions.create(
        model=model or server.model,
        prompt=prompt,
        max_tokens=tokens,
        temperature=temperature,
        extra_body={"ignore_eos": True, **(extra or {})},
        **options,
    )


def text_of(*arguments, **options):
    return complete(*arguments, **options).choices[0].text


def at_once(function, items, threads=32):
    with ThreadPoolExecutor(threads) as pool:
        return list(pool.map(function, items))


def on_cpu(path, dtype=torch.float32):
    model = transformers.AutoModelForCausalLM.from_pretrained(path, dtype=dtype)
    assert model.device.type == "cpu"
    return model


def greedy(model, prompt, tokens=8, **options):
    """The text, and each step's log-probabilities."""
    output = model.generate(
        torch.tensor([prompt]),
        attention_mask=torch.ones(1, len(prompt)),
        max_new_tokens=tokens,
        do_sample=False,
        eos_token_id=[],
        pad_token_id=0,
        output_logits=True,
        return_dict_in_generate=True,
        **options,
    )
    text = TOKENIZER.decode(output.sequences[0, len(prompt) :], skip_special_tokens=True)
    return text, torch.cat(output.logits).log_softmax(1)


def assert_answers_like(server, reference, prompts, tokens=8, **options):
    answers = at_once(lambda p: complete(server, p, tokens, logprobs=1, **options), prompts)
    for prompt, answer in zip(prompts, answers, strict=True):
        text, logprobs = greedy(reference, prompt, tokens)
        # vLLM holds back a last character whose bytes are incomplete.
        assert answer.choices[0].text.rstrip(INCOMPLETE) == text.rstrip(INCOMPLETE)
        best = logprobs.amax(1).tolist()
        assert answer.choices[0].logprobs.token_logprobs == pytest.approx(best, abs=2e-3)


def prompt_logprobs(server, prompt):
    answer = complete(server, prompt, 1, echo=True, logprobs=1)
    return torch.tensor(answer.choices[0].logprobs.token_logprobs[1 : len(prompt)])


@torch.no_grad()
def reference_logprobs(model, prompt):
    tokens = torch.tensor(prompt)
    logprobs = model(tokens[None]).logits[0, :-1].float().log_softmax(1)
    return logprobs.gather(1, tokens[1:, None])[:, 0]
