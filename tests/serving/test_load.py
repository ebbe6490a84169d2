"""A server with too small a cache, under load and abuse."""

import contextlib
import http.client
import json
import random
import time
import urllib.parse

import checkpoints
import openai
import pytest
from clients import SMALL, at_once, by_engine, complete, greedy, random_prompt, serving, text_of

PAGES = 36
GAUGES = by_engine(
    ("vllm:num_requests_running", "vllm:num_requests_waiting", "vllm:kv_cache_usage_perc"),
    ("sglang:num_running_reqs", "sglang:num_queue_reqs", "sglang:token_usage"),
)


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    folder = tmp_path_factory.mktemp("llama")
    reference = checkpoints.tiny_model(folder, "llama")
    eager = by_engine([], ["--schedule-conservativeness", 0.01, "--decode-log-interval", 1])
    with serving(folder, *eager, pages=PAGES, **SMALL) as running:
        running.reference = reference
        yield running


def gauges_come_to(server, is_right):
    deadline = time.monotonic() + 60
    while not is_right(*(values := [server.metric(name) for name in GAUGES])):
        assert time.monotonic() < deadline, values
    return values


def post(server, body):
    connection = http.client.HTTPConnection(urllib.parse.urlsplit(server.url).netloc, timeout=300)
    connection.request("POST", "/v1/completions", body, {"Content-Type": "application/json"})
    return connection


def test_the_gauges_that_llm_d_reads_are_true(server):
    server.get("/health")
    sizes = by_engine(["vllm:cache_config_info"], ["sglang:page_size", "sglang:num_pages"])
    assert [server.metric(name) for name in sizes] == by_engine([1], [SMALL["page"], PAGES])
    with contextlib.ExitStack() as connections:
        for seed in range(SMALL["requests"] + 2):
            body = {"model": server.model, "prompt": random_prompt(32, seed), "ignore_eos": True}
            connection = post(server, json.dumps(body | {"max_tokens": 100, "stream": True}))
            connections.callback(connection.close)
        full = SMALL["requests"], 2
        usage = gauges_come_to(server, lambda running, waiting, _: (running, waiting) == full)[2]
        # Each running request holds from 2 to 9 pages.
        assert 2 <= round(usage * PAGES) / SMALL["requests"] <= 9
    gauges_come_to(server, lambda *values: not any(values))


def test_preempted_requests_keep_their_answers(server):
    counter = by_engine("vllm:num_preemptions_total", "sglang:num_retracted_requests_total")
    before = server.metric(counter)
    prompts = [random_prompt(100, seed) for seed in range(4)]
    # SGLang sets aside room for all the tokens of a request that cannot end early.
    answers = at_once(lambda p: text_of(server, p, 90, extra={"ignore_eos": False}), prompts)
    assert answers == [greedy(server.reference, prompt, 90)[0] for prompt in prompts]
    assert server.metric(counter) > before


def test_a_thousand_requests_with_faults(server):
    prompts = [random_prompt(length) for length in (1, 5, 15, 16, 17, 40, 200, 260)]
    prompts += [prompts[5][:20] + prompt for prompt in prompts[:4]]
    expected = [greedy(server.reference, prompt, 4)[0] for prompt in prompts]
    asked = {"model": server.model, "prompt": "a"}
    spoilers = [
        {"prompt": [10**9]},
        {"prompt": [-5]},
        {"temperature": -1},
        {"top_p": 7},
        {"prompt": None},
    ]
    malformed = ["{", "[]", "\0", *(json.dumps(asked | spoiler) for spoiler in spoilers)]

    def answered(chance):
        index = chance.randrange(len(prompts))
        assert text_of(server, prompts[index], 4) == expected[index]

    def disconnected(chance):
        with complete(server, random_prompt(8, chance.random()), 400, stream=True) as events:
            next(events)

    def abandoned(chance):
        post(server, json.dumps(asked | {"max_tokens": 20})).close()

    def too_long(chance):
        with pytest.raises(openai.BadRequestError):
            complete(server, random_prompt(SMALL["context"] + chance.randrange(1, 2000)))

    def spoiled(chance):
        with contextlib.closing(post(server, body := chance.choice(malformed))) as connection:
            assert connection.getresponse().status in (400, 422), body

    def send(seed):
        chance = random.Random(seed)
        chance.choice([answered, answered, disconnected, abandoned, too_long, spoiled])(chance)

    at_once(send, range(300), threads=12)
    settled = server.megabytes()
    at_once(send, range(300, 1000), threads=12)
    gauges_come_to(server, lambda *values: not any(values))
    print(f"{settled:.0f} MB after 300 requests, and {server.megabytes():.0f} after 1,000")
    assert server.megabytes() < settled + 30
    assert [text_of(server, prompt, 4) for prompt in prompts] == expected
