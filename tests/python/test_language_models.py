"""The caches and outputs of transformers."""

import numpy as np
import pytest
import torch
import transformers
from harness import export, session

SIZES = dict(vocab_size=64, hidden_size=16, num_hidden_layers=2, num_attention_heads=4)
SIZES |= dict(initializer_range=0.5, bos_token_id=None, eos_token_id=None)
GROUPED = dict(SIZES, intermediate_size=32, num_key_value_heads=2)
CONFIGS = {
    "gpt2": transformers.GPT2Config(**SIZES),
    "llama": transformers.LlamaConfig(**GROUPED),
    "sliding_window": transformers.MistralConfig(**GROUPED, sliding_window=6),
}
SHAPES = {"input_ids": {0: "batch", 1: "new"}, "attention_mask": {0: "batch", 1: "total"}}


def generate(loaded, prompt, count):
    feeds = {
        port.name: np.zeros((len(prompt), port.shape[1], 0, port.shape[3]), np.float32)
        for port in loaded.get_inputs()
        if port.name.startswith("past_key_values.")
    }
    tokens = new = prompt.numpy()
    for _ in range(count):
        feeds |= {"input_ids": new, "attention_mask": np.ones_like(tokens)}
        logits, *present = loaded.run(None, feeds)
        for port, value in zip(loaded.get_outputs()[1:], present, strict=True):
            feeds[port.name.replace("present", "past_key_values")] = value
        new = logits[:, -1:].argmax(-1)
        tokens = np.concatenate([tokens, new], 1)
    return tokens.tolist()


@pytest.mark.parametrize(
    ("name", "opset", "filled"),
    [
        ("gpt2", 14, False),
        ("gpt2", None, True),
        ("llama", 14, True),
        ("llama", None, False),
        ("sliding_window", None, False),
    ],
)
def test_one_graph_serves_the_prompt_and_each_later_step(name, opset, filled):
    model = transformers.AutoModelForCausalLM.from_config(CONFIGS[name]).eval()
    ids, cache = torch.tensor([[5, 9, 2]]), transformers.DynamicCache(config=model.config)
    mask = torch.ones_like(ids)
    if filled:
        model(ids[:, :2], past_key_values=cache)
        ids = ids[:, 2:]
    kwargs = {"input_ids": ids, "attention_mask": mask, "past_key_values": cache}
    program = export(model, (), kwargs=kwargs, opset=opset, dynamic_shapes=SHAPES, verify=True)

    members = ["0.key", "0.value", "1.key", "1.value"]
    assert set(program.input_names) == {*SHAPES, *(f"past_key_values.{m}" for m in members)}
    assert program.output_names == ["logits", *(f"present.{m}" for m in members)]
    assert program.notes == []
    assert cache.get_seq_length() == (2 if filled else 0)
    prompt = torch.randint(64, (2, 4))
    expected = model.generate(prompt, attention_mask=torch.ones_like(prompt), max_new_tokens=32)
    assert generate(session(program.model_proto), prompt, 32) == expected.tolist()
    torch.testing.assert_close(
        program(**kwargs), program.call_reference(**kwargs), rtol=1e-3, atol=1e-4
    )


def test_a_decoder_step_with_a_model_output_and_a_two_part_cache():
    config = transformers.T5Config(
        vocab_size=64, d_model=16, d_kv=4, d_ff=32, num_layers=1, num_heads=2
    )
    model = transformers.T5ForConditionalGeneration(config).eval()

    def step(source_length, past_length):
        encoded = model.encoder(torch.randint(64, (2, source_length)))
        first = model(
            encoder_outputs=encoded, decoder_input_ids=torch.randint(64, (2, past_length))
        )
        return {
            "decoder_input_ids": torch.randint(64, (2, 1)),
            "encoder_outputs": encoded,
            "past_key_values": first.past_key_values,
        }

    with torch.no_grad():
        example, other = step(5, 3), step(8, 1)
        shapes = {"encoder_outputs": [{1: "encoder_sequence_length"}]}
        program = export(model, (), kwargs=example, dynamic_shapes=shapes)
        assert "past_key_values.0.encoder.key" in program.input_names
        assert program.output_names[:2] == ["logits", "present.0.decoder.key"]
        torch.testing.assert_close(program(**other)[0], model(**other).logits, rtol=1e-3, atol=1e-4)
