"""docs/examples/generate.py, and so the Llama decode step, against `transformers` in f32."""

import copy
import runpy
from types import SimpleNamespace

import pytest

torch = pytest.importorskip("torch")
transformers = pytest.importorskip("transformers")

SMALL = {"hidden_size": 128, "intermediate_size": 200, "num_hidden_layers": 2, "vocab_size": 300}
SMALL |= {"num_attention_heads": 4, "num_key_value_heads": 2, "initializer_range": 0.1}


@pytest.fixture
def example(root):
    with torch.no_grad():
        yield SimpleNamespace(**runpy.run_path(root / "docs/examples/generate.py"))


def exact_logits(model, tokens):
    return copy.deepcopy(model).float()(tokens).logits


@pytest.mark.parametrize(("family", "batch"), [("llama", 1), ("qwen2", 1), ("qwen2", 3)])
def test_each_step_gives_the_logits_of_the_whole_model(example, device, family, batch):
    torch.manual_seed(0)
    model = transformers.AutoModelForCausalLM.from_config(transformers.AutoConfig.for_model(family, **SMALL))
    for name, parameter in model.named_parameters():
        parameter += torch.randn_like(parameter) / 4 if "norm" in name or "bias" in name else 0
    model = model.to(device, torch.bfloat16)
    # On the GPU it goes on past the end of a page.
    tokens = torch.randint(300, (batch, 70 if device == "cuda" else 3), device=device)
    example.check_model(model, tokens.shape[1])
    decoder = example.Decoder(model, *tokens.shape)
    ours = torch.stack([decoder(column) for column in tokens.T], 1)
    exact = exact_logits(model, tokens)
    assert (ours - exact).norm() <= 1.5 * (model(tokens).logits - exact).norm()
    with pytest.raises(ValueError, match="the cache is full"):
        decoder(tokens[:, 0])


def test_a_model_that_computes_otherwise_is_refused(example):
    model = transformers.AutoModelForCausalLM.from_config(transformers.AutoConfig.for_model("gemma", **SMALL))
    with pytest.raises(ValueError, match="this is a gemma model"):
        example.check_model(model, 10)


def test_greedy_decoding_of_a_real_checkpoint(example, device):
    name = "HuggingFaceTB/SmolLM2-135M-Instruct"
    try:
        prompt = transformers.AutoTokenizer.from_pretrained(name)("One, two").input_ids
        model = transformers.AutoModelForCausalLM.from_pretrained(name, dtype=torch.bfloat16).to(device)
    except OSError as error:
        pytest.skip(f"{name} cannot be had: {error}")
    ours = [token for token, _ in example.generate(model, prompt, 4)]
    exact = exact_logits(model, torch.tensor([prompt + ours], device=device))[0, len(prompt) - 1 : -1]
    assert ours == exact.argmax(1).tolist()
