"""SmolLM2 behind the OpenAI interface."""

import json
import re

import openai
import pytest
import servers
import torch
from clients import (
    TOKENIZER,
    assert_answers_like,
    at_once,
    by_engine,
    complete,
    greedy,
    on_cpu,
    prompt_logprobs,
    random_prompt,
    reference_logprobs,
    serving,
    text_of,
)

STORY = TOKENIZER.encode("Once upon a time there was a cat. The cat sat on the mat. The cat")
QUESTION = [{"role": "user", "content": "What is the capital of France?"}]


@pytest.fixture(scope="module")
def server():
    with serving(servers.MODEL, dtype="float32", chunk=256, default_cache=True) as running:
        yield running


@pytest.fixture(scope="module")
def reference():
    return on_cpu(servers.MODEL)


def chat(server, **options):
    return server.client.chat.completions.create(model=server.model, messages=QUESTION, **options)


def test_greedy_answers_do_not_depend_on_the_batch(server, reference):
    prompts = [STORY, STORY[:1], random_prompt(300), random_prompt(70), STORY[:5]]
    wild = {"temperature": 1.5, "top_p": 0.9, "frequency_penalty": 1, "logprobs": 3}
    jobs = [lambda: assert_answers_like(server, reference, prompts)]
    jobs += [lambda n=n: complete(server, random_prompt(n), 4 + n, **wild) for n in range(1, 7)]
    at_once(lambda job: job(), jobs)
    assert_answers_like(server, reference, prompts[:1])


def test_chat_and_completions_stream(server, reference):
    prompt = TOKENIZER.apply_chat_template(QUESTION, add_generation_prompt=True)["input_ids"]
    events = chat(server, temperature=0, max_tokens=6, stream=True)
    parts = [event.choices[0].delta.content or "" for event in events if event.choices]
    assert "".join(parts) == greedy(reference, prompt, 6)[0]
    events = complete(server, STORY, stream=True)
    assert "".join(event.choices[0].text for event in events) == greedy(reference, STORY)[0]


def test_the_health_check_that_generates(server):
    server.get("/health_generate")
    assert text_of(server, STORY)


def test_a_shared_prefix_comes_from_the_cache(server, reference):
    prefix = random_prompt(140)
    complete(server, prefix + STORY, 1)
    answer = complete(server, prefix + STORY[:3])
    assert answer.usage.prompt_tokens_details.cached_tokens >= 128
    assert answer.choices[0].text == greedy(reference, prefix + STORY[:3])[0]


def test_a_seed_decides_the_answer_in_any_batch(server):
    alone = text_of(server, STORY, temperature=1.5, seed=7)
    together = at_once(lambda seed: text_of(server, STORY, temperature=1.5, seed=seed), [5, 6, 7])
    assert together[2] == alone
    assert len(set(together)) == 3


@pytest.mark.parametrize("narrowing", [{"top_k": 3}, {"top_p": 0.3}, {"min_p": 0.3}])
def test_filters_keep_the_tokens_that_transformers_keeps(server, reference, narrowing):
    odds, tokens = (
        greedy(reference, STORY[:4], 1)[1][0].mul(1 / 1.5).softmax(0).sort(descending=True)
    )
    count = min(
        narrowing.get("top_k", len(odds)),
        int((odds.cumsum(0) - odds < narrowing.get("top_p", 2)).sum()),
        int((odds >= odds[0] * narrowing.get("min_p", 0)).sum()),
    )
    answer = complete(server, STORY[:4], 1, temperature=1.5, n=24, extra=narrowing)
    seen = {choice.text for choice in answer.choices}
    assert seen <= {TOKENIZER.decode(token) for token in tokens[:count]}
    assert len(seen) > 1 or count == 1


def test_penalties_and_biases(server, reference):
    prompt = TOKENIZER.encode("one two one two one two one two one two")
    counts_prompt = by_engine(vllm=True, sglang=False)

    def penalized(tokens, logits):
        uses = tokens[0, len(prompt) :].bincount(minlength=logits.shape[1])
        return logits - 2 * uses - 1.5 * (uses > 0)

    def repeated(tokens, logits):
        seen = tokens[0, 0 if counts_prompt else len(prompt) :]
        logits[0, seen] = torch.where(logits > 0, logits / 2, logits * 2)[0, seen]
        return logits

    plain = text_of(server, prompt)
    text = text_of(server, prompt, frequency_penalty=2, presence_penalty=1.5)
    assert plain != text == greedy(reference, prompt, logits_processor=[penalized])[0]
    text = text_of(server, prompt, extra={"repetition_penalty": 2.0})
    assert plain != text == greedy(reference, prompt, logits_processor=[repeated])[0]
    assert text_of(server, prompt, 2, logit_bias={"5000": 100}) == TOKENIZER.decode([5000, 5000])


def test_stop_strings_and_the_least_length(server):
    whole = text_of(server, STORY)
    stop = whole.split()[2]
    choice = complete(server, STORY, stop=[stop]).choices[0]
    assert (choice.text, choice.finish_reason) == (whole[: whole.index(stop)], "stop")
    assert chat(server, temperature=0, max_tokens=14).usage.completion_tokens < 14
    answer = chat(server, temperature=0, max_tokens=14, extra_body={"min_tokens": 14})
    assert answer.usage.completion_tokens == 14


def test_log_probabilities(server, reference):
    tops = complete(server, STORY, 2, logprobs=5).choices[0].logprobs.top_logprobs
    for top, logprobs in zip(tops, greedy(reference, STORY, 2)[1], strict=True):
        values, tokens = logprobs.topk(5)
        expected = dict(zip(map(TOKENIZER.decode, tokens), values.tolist(), strict=True))
        assert top == pytest.approx(expected, abs=1e-3)
    prompt = random_prompt(290)
    expected = reference_logprobs(reference, prompt)
    torch.testing.assert_close(prompt_logprobs(server, prompt), expected, atol=2e-3, rtol=0)


def test_structured_output_beside_free_text(server, reference):
    properties = {"city": {"enum": ["Paris", "Rome"]}, "large": {"type": "boolean"}}
    schema = {"type": "object", "properties": properties, "required": list(properties)}
    layout = {"name": "city", "schema": schema | {"additionalProperties": False}}
    pattern = r"[0-9]{3}-[a-c]{2}"
    extra = by_engine({"structured_outputs": {"regex": pattern}}, {"regex": pattern})
    shaped, matched, free = at_once(
        lambda job: job(),
        [
            lambda: chat(
                server,
                temperature=0,
                max_tokens=60,
                response_format={"type": "json_schema", "json_schema": layout},
            ),
            lambda: text_of(server, STORY, temperature=1, extra=extra | {"ignore_eos": False}),
            lambda: text_of(server, STORY),
        ],
    )
    assert json.loads(shaped.choices[0].message.content).keys() == properties.keys()
    assert re.fullmatch(pattern, matched)
    assert free == greedy(reference, STORY)[0]


def test_a_request_for_what_we_lack_is_refused_by_name(server):
    name, value = by_engine(("thinking_token_budget", 4), ("return_sampling_mask", True))
    with pytest.raises(openai.BadRequestError, match=name):
        chat(server, max_tokens=1, extra_body={name: value})
