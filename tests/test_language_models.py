"""The main job, with real weights."""

import json

import pytest
import torch
from support import counting, programs, run_python
from transformers import AutoModelForCausalLM, AutoTokenizer, LlamaConfig, LlamaForCausalLM

SMOLLM = "HuggingFaceTB/SmolLM2-135M-Instruct"
GPT2 = "openai-community/gpt2"
PROMPTS = ["The capital of France is", "Once upon a time, in a village by the sea, there", "Hi"]


@pytest.fixture(
    scope="module",
    params=[SMOLLM, pytest.param(GPT2, marks=pytest.mark.slow)],
    ids=["smollm", "gpt2"],
)
def name(request):
    return request.param


@pytest.fixture(autouse=True)
def _no_host_fallback():
    with counting() as grown:
        yield
    assert grown["host_fallbacks"] == 0


def load(name, device, dtype=torch.float32):
    model = AutoModelForCausalLM.from_pretrained(name, dtype=dtype, device_map=device)
    assert model.device.type == device
    return model


def encode(name, texts):
    tokenizer = AutoTokenizer.from_pretrained(name, padding_side="left")
    tokenizer.pad_token = tokenizer.eos_token
    return tokenizer(texts, padding=True, return_tensors="pt")


def generate(model, inputs, **options):
    inputs = {key: value.to(model.device) for key, value in inputs.items()}
    return model.generate(**inputs, **{"max_new_tokens": 12, "pad_token_id": 0} | options).tolist()


def test_greedy_tokens_equal_the_cpus(name):
    on_cpu, on_tpu = load(name, "cpu"), load(name, "tpu")
    # The batches are padded on the left.
    for texts in [PROMPTS[:1], PROMPTS[1:2], PROMPTS, PROMPTS[::2]]:
        inputs = encode(name, texts)
        assert generate(on_tpu, inputs) == generate(on_cpu, inputs)


@pytest.mark.parametrize("mode", list(torch.tpu.EagerMode)[1:], ids=lambda mode: mode.name)
def test_strict_modes_give_the_same_tokens(mode):
    inputs = encode(SMOLLM, PROMPTS[:1])
    with torch.tpu.set_eager_mode(mode):
        got = generate(load(SMOLLM, "tpu"), inputs, max_new_tokens=6)
    assert got == generate(load(SMOLLM, "cpu"), inputs, max_new_tokens=6)


def test_sampling_follows_the_seed_and_the_filters(name):
    model, inputs = load(name, "tpu"), encode(name, PROMPTS[:1])

    def sample(seed):
        torch.manual_seed(seed)
        return generate(
            model, inputs, do_sample=True, temperature=1.5, top_k=5, top_p=0.95, min_new_tokens=12
        )

    first = sample(1)
    assert sample(1) == first
    assert sample(2) != first
    length = inputs.input_ids.shape[1]
    with torch.no_grad():
        likeliest = (
            load(name, "cpu")(torch.tensor(first)).logits[0, length - 1 : -1].topk(6).indices
        )
    assert all(
        token in row for token, row in zip(first[0][length:], likeliest.tolist(), strict=True)
    )


def test_bfloat16_is_as_near_to_float32_as_on_the_cpu(name):
    inputs = encode(name, PROMPTS[1:2])
    model = load(name, "tpu", torch.bfloat16)
    answer = model.generate(
        **inputs.to("tpu"), max_new_tokens=8, output_logits=True, return_dict_in_generate=True
    )
    ids = answer.sequences.cpu()
    with torch.no_grad():
        exact, rounded = (
            load(name, "cpu", dtype)(ids).logits[0, -9:-1].float().log_softmax(-1)
            for dtype in (torch.float32, torch.bfloat16)
        )
    ours = torch.cat(answer.logits).cpu().log_softmax(-1)
    assert (ours - exact).abs().mean() < 1.5 * (rounded - exact).abs().mean()


def exact_loss(logits, labels):
    return torch.nn.functional.cross_entropy(logits[:, :-1].mT.double(), labels[:, 1:])


def test_adamw_steps_give_the_cpus_loss_and_gradients(name):
    def steps(device):
        model = load(name, device)
        optimizer = torch.optim.AdamW(model.parameters(), lr=1e-5)
        for texts in (PROMPTS[:2], PROMPTS[::2]):
            inputs = encode(name, texts).to(device)
            labels = inputs.input_ids.masked_fill(inputs.attention_mask == 0, -100)
            optimizer.zero_grad()
            output = model(**inputs, labels=labels)
            # The CPU's float32 softmax over a whole vocabulary errs by as much as is allowed here.
            loss = output.loss if device == "tpu" else exact_loss(output.logits, labels)
            loss.backward()
            yield loss.item(), {key: p.grad.cpu() for key, p in model.named_parameters()}
            optimizer.step()

    for (loss, gradients), (cpu_loss, cpu_gradients) in zip(
        steps("tpu"), steps("cpu"), strict=True
    ):
        assert loss == pytest.approx(cpu_loss, rel=1e-4)
        for key, want in cpu_gradients.items():
            assert (gradients[key] - want).norm() <= 1e-3 * want.norm(), key


@pytest.mark.slow
def test_training_with_dropout_stays_on_the_device():
    model = load(GPT2, "tpu").train()
    ids = encode(GPT2, PROMPTS[1:2]).input_ids.to("tpu")
    losses = [model(ids, labels=ids).loss for _ in range(2)]
    losses[0].backward()
    assert losses[0].item() != losses[1].item()
    assert all(p.grad.isfinite().all() for p in model.transformer.h[0].parameters())


def small_llama(layers=8):
    config = LlamaConfig(
        vocab_size=300, hidden_size=48, intermediate_size=80, num_hidden_layers=layers,
        num_attention_heads=4, num_key_value_heads=2, initializer_range=0.3,
    )  # fmt: skip
    return LlamaForCausalLM(config).eval()


@pytest.mark.slow
def test_compiles_grow_with_the_logarithm_of_the_length(tmp_path):
    on_cpu = small_llama()
    on_cpu.save_pretrained(tmp_path)
    # A process of its own, since what has run before decides what is padded.
    code = f"""
        import json, torch
        from transformers import AutoModelForCausalLM
        model = AutoModelForCausalLM.from_pretrained({str(tmp_path)!r}, device_map="tpu")
        compiles = []
        for length, tokens in [(9, 20), (12, 100), (7, 500)]:
            prompt = torch.arange(10, 10 + length)[None].to("tpu")
            mask = torch.ones(1, length, dtype=torch.long).to("tpu")
            answer = model.generate(
                prompt, attention_mask=mask, min_new_tokens=tokens, max_new_tokens=tokens
            )
            compiles.append(torch.tpu.stats()["compiles"])
        print(json.dumps([compiles, answer.tolist()]))
    """
    compiles, answer = json.loads(run_python(code, TORCH_TPU_CACHE_MB=0))
    assert compiles[1] == compiles[0]
    assert compiles[2] - compiles[1] <= 12  # Two doublings.
    with torch.no_grad():
        logits = on_cpu(torch.tensor(answer)).logits[0, 6:-1]
    logits[:, on_cpu.config.eos_token_id] = -torch.inf
    chosen = logits.gather(1, torch.tensor(answer)[0, 7:, None])[:, 0]
    torch.testing.assert_close(chosen, logits.amax(1), atol=1e-3, rtol=0)


@pytest.mark.parametrize("batch", [1, 3])
def test_a_new_prompt_in_a_seen_bucket_compiles_nothing(batch):
    model = small_llama().to("tpu")

    def answer(length):
        mask = torch.ones(batch, length, dtype=torch.long)
        mask[1:, :2] = 0
        inputs = {"input_ids": torch.randint(3, 300, mask.shape), "attention_mask": mask}
        generate(model, inputs, min_new_tokens=5, max_new_tokens=5)

    answer(19)
    answer(20)
    with counting() as grown:
        for length in (23, 18, 25):
            answer(length)
    assert programs(grown) == 0


def test_a_second_process_compiles_nothing(tmp_path):
    code = f"""
        import json, torch
        from transformers import AutoModelForCausalLM
        model = AutoModelForCausalLM.from_pretrained({SMOLLM!r}, device_map="tpu")
        prompt = torch.tensor([[504, 3575, 282, 4649, 314]], device="tpu")
        answer = model.generate(prompt, max_new_tokens=8)
        print(json.dumps([answer.tolist(), torch.tpu.stats()]))
    """
    (first, cold), (second, warm) = (
        json.loads(run_python(code, TORCH_TPU_CACHE_DIR=tmp_path)) for _ in range(2)
    )
    assert second == first
    assert (warm["compiles"], warm["disk_cache_hits"]) == (0, cold["compiles"])
    assert cold["compiles"] <= 20  # The 30 layers share programs.
    assert cold["launches"] < 8 * 50


def test_a_token_id_out_of_range_raises_and_the_model_still_works():
    model = small_llama(layers=1).to("tpu")
    ids = torch.tensor([[5, 6, 7]], device="tpu")
    before = generate(model, {"input_ids": ids})
    with pytest.raises(IndexError, match="embedding: index out of range: 300"):
        model(torch.tensor([[5, 300]], device="tpu"))
    with pytest.raises(IndexError, match="embedding: index out of range"):
        generate(model, {"input_ids": ids * 100})
    assert generate(model, {"input_ids": ids}) == before
