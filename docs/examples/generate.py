"""Generates text from a Llama-style checkpoint of Hugging Face `transformers`. Each token is one call of a TKW program.

    python docs/examples/generate.py HuggingFaceTB/SmolLM2-135M-Instruct "The capital of France is" --tokens 8

It runs on the GPU if there is one, and otherwise on the simulator, where that model takes some seconds for a token.
"""

import argparse
import math
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

import tkw

PROGRAM = Path(__file__).resolve().parents[2] / "dsl-examples/programs/llama_decode.tkw"
PAGE_ROWS = 64
FAMILIES = "llama", "mistral", "qwen2"

# The program's parameters, and the weights of a layer that each is made of.
LAYER = {
    "attention_norm": ["input_layernorm"],
    "w_qkv": ["self_attn.q_proj", "self_attn.k_proj", "self_attn.v_proj"],
    "w_o": ["self_attn.o_proj"],
    "mlp_norm": ["post_attention_layernorm"],
    "w_gate": ["mlp.gate_proj"],
    "w_up": ["mlp.up_proj"],
    "w_down": ["mlp.down_proj"],
}


def check_model(model: Any, capacity: int) -> None:
    """Raises a ValueError if the model computes anything that the program does not."""
    config = model.config
    if config.model_type not in FAMILIES:
        raise ValueError(
            f"this is a {config.model_type} model, and only these compute as Llama does: {', '.join(FAMILIES)}"
        )
    known = {f"{name}.weight" for names in LAYER.values() for name in names} | {
        f"{name}.bias" for name in LAYER["w_qkv"]
    }
    if other := {name for name, _ in model.model.layers[0].named_parameters()} - known:
        raise ValueError(f"this model's layers have weights that Llama's lack: {', '.join(sorted(other))}")
    if config.hidden_act != "silu":
        raise ValueError(f"this model's activation is {config.hidden_act}, not silu")
    if (window := getattr(config, "sliding_window", None)) and window < capacity:
        raise ValueError(f"this model attends to only the last {window} tokens, and {capacity} are wanted")


def bias_of(linear: Any) -> Tensor:
    bias: Tensor = linear.weight.new_zeros(linear.out_features) if linear.bias is None else linear.bias
    return bias


class Decoder:
    """Holds the keys and values of `batch` sequences of up to `capacity` tokens."""

    def __init__(self, model: Any, batch: int, capacity: int) -> None:
        body, config = model.model, model.config
        self.step = tkw.load(PROGRAM, T=model.dtype).llama_decode
        self.capacity, self.length = capacity, 0

        def stacked(names: list[str], part: Callable[[Any], Tensor]) -> Tensor:
            return torch.stack(
                [torch.cat([part(layer.get_submodule(name)) for name in names]) for layer in body.layers]
            )

        self.arguments = {parameter: stacked(names, lambda each: each.weight) for parameter, names in LAYER.items()}
        self.arguments["b_qkv"] = stacked(LAYER["w_qkv"], bias_of)
        self.arguments |= {
            "embedding": body.embed_tokens.weight,
            "final_norm": body.norm.weight,
            "w_head": model.lm_head.weight,
        }

        with torch.device(model.device):
            cos, sin = (
                each[0].chunk(2, 1)[0] for each in body.rotary_emb(torch.empty(0), torch.arange(capacity)[None])
            )
            pages = torch.arange(batch * math.ceil(capacity / PAGE_ROWS), dtype=torch.int32).view(batch, -1)
            shape = (
                len(body.layers),
                pages.numel(),
                PAGE_ROWS,
                config.num_key_value_heads,
                body.layers[0].self_attn.head_dim,
            )
            keys, values = torch.zeros(2, *shape, dtype=model.dtype)
            self.lengths = torch.zeros(batch, dtype=torch.int32)
        self.arguments |= {
            "cos": cos,
            "sin": sin,
            "pages": pages,
            "keys": keys,
            "values": values,
            "lengths": self.lengths,
        }
        self.arguments["eps"] = config.rms_norm_eps

    def __call__(self, tokens: Tensor) -> Tensor:
        """Takes the next token of each sequence, and gives the logits of the one after it."""
        if self.length == self.capacity:
            raise ValueError(f"the cache is full at {self.capacity} tokens")
        self.length += 1
        self.lengths += 1
        logits: Tensor = self.step(tokens=tokens.int(), **self.arguments)
        return logits


def generate(model: Any, prompt: Sequence[int], count: int) -> Iterator[tuple[int, Tensor]]:
    """The likeliest token each time, with the logits that chose it."""
    decoder = Decoder(model, 1, len(prompt) + count)
    *earlier, token = prompt
    for known in earlier:
        decoder(torch.tensor([known], device=model.device))
    for _ in range(count):
        logits = decoder(torch.tensor([token], device=model.device))[0]
        token = int(logits.argmax())
        yield token, logits


def main() -> None:
    from transformers import AutoModelForCausalLM, AutoTokenizer

    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("model", help="a name on the Hugging Face Hub, or a folder")
    parser.add_argument("prompt")
    parser.add_argument("--tokens", type=int, default=32, help="the most to generate")
    options = parser.parse_args()

    torch.set_grad_enabled(False)
    tokenizer: Any = AutoTokenizer.from_pretrained(options.model)
    model: Any = AutoModelForCausalLM.from_pretrained(options.model, dtype=torch.bfloat16)
    model.to("cuda" if torch.cuda.is_available() else "cpu")
    tokens = tokenizer(options.prompt).input_ids
    if not tokens:
        parser.error("the prompt has no tokens")
    try:
        check_model(model, len(tokens) + options.tokens)
    except ValueError as error:
        parser.error(str(error))

    shown = ""
    for token, _ in generate(model, list(tokens), options.tokens):
        if token == tokenizer.eos_token_id:
            break
        tokens.append(token)
        # A character may take several tokens.
        text = tokenizer.decode(tokens, skip_special_tokens=True).rstrip("\N{REPLACEMENT CHARACTER}")
        print(text[len(shown) :], end="", flush=True)
        shown = text
    print()


if __name__ == "__main__":
    main()
