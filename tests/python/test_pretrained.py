"""`opcast export`, on tiny models that are saved here."""

import json
import struct

import numpy as np
import onnx
import onnxruntime
import pytest
import torch
import transformers
from command_line import json_of, opcast_command
from safetensors.torch import load_file, save_file

import opcast
from opcast._capture.walk.signals import CannotWalk
from opcast._pretrained import loading
from tools.pretrained.running import generate, generate_in_genai, run

pytestmark = pytest.mark.filterwarnings("error::opcast.ExportWarning")

TINY = {
    "hidden_size": 32,
    "intermediate_size": 48,
    "num_hidden_layers": 2,
    "num_attention_heads": 4,
    "vocab_size": 60,
    "initializer_range": 0.3,
}
DECODER = TINY | {"num_key_value_heads": 2, "head_dim": 8, "pad_token_id": 0}


def saved(folder, auto_class, model_type, saving=None, **settings):
    config = transformers.AutoConfig.for_model(model_type, **settings)
    model = getattr(transformers, auto_class).from_config(config).eval()
    for name, weight in model.named_parameters():
        if "norm" in name.lower():
            torch.nn.init.uniform_(weight, 0.5, 1.5)
    model.save_pretrained(folder / "model", **saving or {})
    return model


def padded(side="right", rows=3, length=11):
    ids = torch.randint(3, 60, (rows, length))
    mask = (torch.arange(length) < length - 2 * torch.arange(rows)[:, None]).long()
    return {"input_ids": ids, "attention_mask": mask if side == "right" else mask.flip(1)}


def assert_close(actual, expected):
    np.testing.assert_allclose(actual, expected.detach(), rtol=1e-3, atol=1e-4)


def op_types(path):
    return [node.op_type for node in onnx.load(path, load_external_data=False).graph.node]


def greedy(model, count, **inputs):
    options = {"do_sample": False, "eos_token_id": None, "max_new_tokens": count}
    return model.generate(**inputs, **options)[:, -count:].tolist()


@pytest.fixture
def bert(tmp_path):
    return saved(tmp_path, "AutoModelForSequenceClassification", "bert", **TINY)


def test_the_command_infers_the_task_and_the_inputs(bert, tmp_path):
    result = json_of("export", tmp_path / "model", "-o", tmp_path / "out", "--opset", 11)
    assert result["task"] == "text-classification"
    assert set(result["files"]) == {"config.json", "model.onnx", "opcast_export.json"}
    inputs = padded() | {"token_type_ids": torch.randint(2, (3, 11))}
    assert result["graphs"]["model.onnx"] == {
        "opset": 11,
        "inputs": list(inputs),
        "outputs": ["logits"],
        "weight_error": None,
    }
    assert_close(run(tmp_path / "out/model.onnx", inputs)["logits"], bert(**inputs).logits)


def test_inputs_can_be_pinned(bert, tmp_path):
    folder = opcast.export_pretrained(
        tmp_path / "model", tmp_path / "out", inputs=["input_ids:int64[1,tokens]"]
    )
    ports = onnxruntime.InferenceSession(folder.path / "model.onnx").get_inputs()
    assert [port.shape for port in ports] == [[1, "tokens"]] * 3
    with pytest.raises(opcast.UsageError, match=r"does not fit input_ids:int64\[batch_size,"):
        opcast.export_pretrained(tmp_path / "model", tmp_path / "out", inputs=["input_ids:[4]"])


@pytest.mark.parametrize(
    ("model_type", "settings"),
    [
        ("llama", {"tie_word_embeddings": True}),
        ("mixtral", {"num_local_experts": 3}),  # loading stacks and joins the experts' weights
    ],
)
def test_streamed_weights_are_those_that_from_pretrained_gives(model_type, settings, tmp_path):
    config = transformers.AutoConfig.for_model(model_type, **DECODER, **settings)
    model = transformers.AutoModelForCausalLM.from_config(config).bfloat16()
    model.save_pretrained(tmp_path, max_shard_size="20KB")
    assert len(list(tmp_path.glob("*.safetensors"))) > 1
    streamed = loading.load_model(tmp_path, None, loading.Loading()).model
    expected = type(model).from_pretrained(tmp_path, dtype=torch.float32)
    assert dict(streamed.named_parameters()).keys() == dict(expected.named_parameters()).keys()
    for name, weight in streamed.named_parameters():
        assert weight.is_meta == (weight.numel() > 256), name
        if weight.is_meta:
            data = torch.frombuffer(weight._opcast_recipe.read(), dtype=torch.float32)
            weight = data.reshape(weight.shape)
        assert torch.equal(weight, expected.get_parameter(name)), name


@pytest.mark.parametrize(
    ("model_type", "settings"),
    [("llama", DECODER), ("mistral", DECODER | {"sliding_window": 5}), ("gpt2", TINY)],
)
@pytest.mark.parametrize("target", ["onnxruntime", "onnxruntime-genai"])
def test_a_decoder_generates_the_same_tokens(model_type, settings, target, tmp_path):
    model = saved(tmp_path, "AutoModelForCausalLM", model_type, **settings)
    folder = opcast.export_pretrained(tmp_path / "model", tmp_path / "out", target=target)
    assert folder.task == "text-generation-with-past"
    is_fused = target == "onnxruntime-genai"
    ops = op_types(folder.path / "model.onnx")
    assert "If" not in ops
    assert ops.count("GroupQueryAttention") == 2 * is_fused
    assert sum(op.startswith("Skip") for op in ops) >= 4 * is_fused
    prompt = padded("left", rows=1 if is_fused else 3)
    assert generate(folder.path, prompt, 8) == greedy(model, 8, **prompt)


@pytest.mark.parametrize(("head_dim", "is_shared"), [(8, True), (6, False)])
def test_onnxruntime_genai_runs_the_folder(head_dim, is_shared, tmp_path):
    settings = DECODER | {"head_dim": head_dim, "eos_token_id": None}
    model = saved(tmp_path, "AutoModelForCausalLM", "llama", **settings)
    opcast.export_pretrained(tmp_path / "model", tmp_path / "out", target="onnxruntime-genai")
    config = json.loads((tmp_path / "out/genai_config.json").read_text())
    assert config["search"]["past_present_share_buffer"] is is_shared
    rows = [[5, 9, 7, 33, 21], [8, 4, 50]]
    expected = [greedy(model, 6, input_ids=torch.tensor([row]))[0] for row in rows]
    # Without an end token, it ends a row at the padding token.
    expected = [[token * (0 not in row[:i]) for i, token in enumerate(row)] for row in expected]
    assert generate_in_genai(tmp_path / "out", [rows[0], [*rows[1], 0, 0]], 6) == expected


def test_fused_attention_rejects_padding_that_it_cannot_skip(tmp_path):
    saved(tmp_path, "AutoModelForCausalLM", "llama", **DECODER)
    opcast.export_pretrained(tmp_path / "model", tmp_path / "out", target="onnxruntime-genai")
    with pytest.raises(Exception, match="padding_must_come_last"):
        generate(tmp_path / "out", padded("left"), 1)


@pytest.mark.parametrize("model_type", ["t5", "bart"])
def test_a_merged_decoder_projects_the_encoders_states_once(model_type, tmp_path):
    sizes = {"d_model": 32, "vocab_size": 60, "decoder_start_token_id": 0}
    sizes |= (
        {"d_kv": 8, "d_ff": 48, "num_layers": 2, "num_heads": 4}
        if model_type == "t5"
        else {
            "encoder_layers": 1,
            "decoder_layers": 2,
            "init_std": 0.3,
            "forced_eos_token_id": None,
        }
    )
    model = saved(tmp_path, "AutoModelForSeq2SeqLM", model_type, **sizes)
    folder = opcast.export_pretrained(tmp_path / "model", tmp_path / "out")
    assert list(folder.graphs) == ["encoder_model.onnx", "decoder_model_merged.onnx"]
    nodes = onnx.load(folder.path / "decoder_model_merged.onnx").graph.node
    (branch,) = (node for node in nodes if node.op_type == "If")
    products = {a.name: [n.op_type for n in a.g.node].count("MatMul") for a in branch.attribute}
    assert sorted(products.values()) == [0, 4]
    source = padded()
    assert generate(folder.path, source, 6, start=[0]) == greedy(model, 6, **source)


def test_a_kept_module_may_be_in_any_graph(tmp_path):
    sizes = {"d_model": 64, "vocab_size": 60, "d_ff": 128, "num_layers": 1, "num_heads": 1}
    saved(tmp_path, "AutoModelForSeq2SeqLM", "t5", **sizes)

    def floats(patterns):
        options = {"quantize": "int8-weights", "keep_precision": patterns}
        folder = opcast.export_pretrained(tmp_path / "model", tmp_path / "out", **options)
        graphs = [onnx.load(folder.path / name).graph for name in folder.graphs]
        return [
            sum(w.data_type == onnx.TensorProto.FLOAT and 128 in w.dims[1:] for w in g.initializer)
            for g in graphs
        ]

    assert floats("encoder.block") == [1, 0]
    assert floats(["decoder.*.wi"]) == [0, 1]
    with pytest.raises(opcast.UsageError, match="matches no module"):
        floats(["decodr"])


def test_the_advice_for_a_loop_over_the_text_works(tmp_path):
    model = saved(tmp_path, "AutoModelForCausalLM", "mamba", **TINY)
    arguments = (tmp_path / "model", tmp_path / "out", "text-generation")
    with pytest.raises(opcast.UnsupportedError, match=r"--input 'input_ids:\[batch_size,16\]'"):
        opcast.export_pretrained(*arguments)
    folder = opcast.export_pretrained(*arguments, inputs="input_ids:[batch_size,11]")
    inputs = padded()
    assert_close(run(folder.path / "model.onnx", inputs)["logits"], model(**inputs).logits)


def test_axis_ranges_move_the_example(bert, tmp_path):
    ranges = {"sequence_length": range(32, 129, 32)}
    folder = opcast.export_pretrained(bert, tmp_path / "out", axis_ranges=ranges)
    inputs = padded(length=64) | {"token_type_ids": torch.randint(2, (3, 64))}
    assert_close(run(folder.path / "model.onnx", inputs)["logits"], bert(**inputs).logits)
    with pytest.raises(opcast.UsageError, match="the axes are batch_size, sequence_length"):
        opcast.export_pretrained(bert, tmp_path / "out", axis_ranges={"length": range(1, 9)})


def test_the_weights_tell_the_task_if_the_config_does_not(tmp_path):
    model = saved(tmp_path, "AutoModelForMaskedLM", "distilbert", **TINY)
    config = json.loads((tmp_path / "model/config.json").read_text())
    (tmp_path / "model/config.json").write_text(json.dumps(config | {"architectures": None}))
    folder = opcast.export_pretrained(tmp_path / "model", tmp_path / "out")
    assert folder.task == "fill-mask"
    inputs = padded()
    assert_close(run(folder.path / "model.onnx", inputs)["logits"], model(**inputs).logits)


def test_a_missing_weight_that_only_training_reads_gets_no_warning(tmp_path):
    settings = {"conv_dim": [8], "conv_stride": [5], "conv_kernel": [10]}
    model = saved(tmp_path, "AutoModelForCTC", "wav2vec2", **TINY, **settings)
    weights = model.state_dict()
    del weights["wav2vec2.masked_spec_embed"]
    model.save_pretrained(tmp_path / "model", state_dict=weights)
    folder = opcast.export_pretrained(tmp_path / "model", tmp_path / "out")
    sound = torch.randn(3, 900)
    logits = run(folder.path / "model.onnx", {"input_values": sound})["logits"]
    assert_close(logits, model(sound).logits)


def test_weights_are_loaded_for_a_capture_that_runs_the_model(bert, tmp_path, monkeypatch):
    def give_up(_):
        raise CannotWalk("it was told to stop")

    monkeypatch.setattr("opcast._capture.lower_live.walk", give_up)
    with pytest.warns(opcast.ExportWarning, match="right only where sequence_length"):
        folder = opcast.export_pretrained(tmp_path / "model", tmp_path / "out")
    inputs = padded() | {"token_type_ids": torch.randint(2, (3, 11))}
    assert_close(run(folder.path / "model.onnx", inputs)["logits"], bert(**inputs).logits)


@pytest.mark.parametrize(
    ("model_type", "settings", "shape"),
    [
        ("vit", TINY | {"image_size": 32, "patch_size": 8}, ["batch_size", 3, 32, 32]),
        (
            "resnet",
            {"embedding_size": 8, "hidden_sizes": [8, 16], "depths": [1, 1]},
            ["batch_size", 3, "height", "width"],
        ),
    ],
)
def test_an_image_is_dynamic_where_the_model_allows(model_type, settings, shape, tmp_path):
    model = saved(tmp_path, "AutoModelForImageClassification", model_type, **settings)
    file = opcast.export_pretrained(tmp_path / "model", tmp_path / "out").path / "model.onnx"
    assert onnxruntime.InferenceSession(file).get_inputs()[0].shape == shape
    image = torch.randn(3, 3, 32, 32 if shape[-1] == 32 else 45)
    assert_close(run(file, {"pixel_values": image})["logits"], model(image).logits)


def test_a_sentence_model_pools_as_its_library_does(tmp_path):
    from sentence_transformers import SentenceTransformer
    from sentence_transformers.sentence_transformer import modules

    saved(tmp_path, "AutoModel", "bert", **TINY)
    words = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", *"abcdefg"]
    tokenizer = transformers.BertTokenizer(vocab={word: i for i, word in enumerate(words)})
    tokenizer.save_pretrained(tmp_path / "model")
    modes = ("cls", "max", "mean", "mean_sqrt_len_tokens", "weightedmean", "lasttoken")
    steps = [modules.Pooling(32, modes), modules.Dense(6 * 32, 10), modules.Normalize()]
    model = SentenceTransformer(modules=[modules.Transformer(str(tmp_path / "model")), *steps])
    model.save(str(tmp_path / "sentences"), create_model_card=False)
    folder = opcast.export_pretrained(tmp_path / "sentences", tmp_path / "out")
    assert {"tokenizer.json", "1_Pooling/config.json"} < folder.files.keys()
    texts = ["a b c d e", "g"]
    outputs = run(folder.path / "model.onnx", tokenizer(texts, padding=True, return_tensors="pt"))
    assert list(outputs) == ["token_embeddings", "sentence_embedding"]
    assert_close(outputs["sentence_embedding"], model.encode(texts, convert_to_tensor=True))


def test_a_diffusion_pipeline_has_a_graph_for_each_part(tmp_path):
    import diffusers

    text = transformers.CLIPTextModel(transformers.CLIPTextConfig(**TINY, eos_token_id=2)).eval()
    unet = diffusers.UNet2DConditionModel(
        block_out_channels=(8, 16),
        layers_per_block=1,
        norm_num_groups=4,
        attention_head_dim=2,
        cross_attention_dim=32,
        down_block_types=("CrossAttnDownBlock2D", "DownBlock2D"),
        up_block_types=("UpBlock2D", "CrossAttnUpBlock2D"),
    ).eval()
    vae = diffusers.AutoencoderKL(block_out_channels=(8,), norm_num_groups=4).eval()
    scheduler = diffusers.DDIMScheduler(steps_offset=1, clip_sample=False)
    pipeline = diffusers.StableDiffusionPipeline(vae, text, None, unet, scheduler, None, None)
    pipeline.save_pretrained(tmp_path / "model")
    out = opcast.export_pretrained(tmp_path / "model", tmp_path / "out").path
    for name in ("model_index", "scheduler/scheduler_config", "unet/config", "vae_decoder/config"):
        assert (out / f"{name}.json").exists()

    ids, image, latent = padded()["input_ids"], torch.randn(1, 3, 10, 6), torch.randn(3, 4, 7, 10)
    states = text(ids).last_hidden_state.detach()
    step = {"sample": latent, "timestep": torch.tensor(7.0), "encoder_hidden_states": states}
    for part, inputs, output, expected in [
        ("text_encoder", {"input_ids": ids}, "last_hidden_state", states),
        ("unet", step, "out_sample", unet(**step).sample),
        ("vae_encoder", {"sample": image}, "latent_parameters", vae.encode(image)[0].parameters),
        ("vae_decoder", {"latent_sample": latent}, "sample", vae.decode(latent).sample),
    ]:
        assert_close(run(out / part / "model.onnx", inputs)[output], expected)


def test_a_loaded_model_in_the_layout_of_transformers_js(bert, tmp_path):
    options = {"layout": "transformers.js", "external_data": True, "precision": "float16"}
    folder = opcast.export_pretrained(bert, tmp_path / "out", **options)
    assert {"onnx/model_fp16.onnx", "onnx/model_fp16.onnx_data"} < folder.files.keys()
    settings = json.loads((folder.path / "config.json").read_text())["transformers.js_config"]
    assert settings["use_external_data_format"] == {"model_fp16.onnx": 1}
    inputs = padded() | {"token_type_ids": torch.zeros(3, 11, dtype=torch.long)}
    logits = run(folder.path / "onnx/model_fp16.onnx", inputs)["logits"]
    np.testing.assert_allclose(logits, bert(**inputs).logits.detach(), atol=2e-2)


def test_calibration_takes_what_a_tokenizer_gives(tmp_path):
    model = saved(
        tmp_path, "AutoModelForCausalLM", "llama", **DECODER | {"initializer_range": 0.05}
    )
    np.savez(tmp_path / "c.npz", **{f"case{i}_input_ids": padded()["input_ids"] for i in range(4)})
    options = {"quantize": "int8-static", "calibration": tmp_path / "c.npz"}
    folder = opcast.export_pretrained(tmp_path / "model", tmp_path / "out", **options)
    assert "QuantizeLinear" in op_types(folder.path / "model.onnx")
    ids = padded()["input_ids"]
    logits = run(folder.path / "model.onnx", {"input_ids": ids})["logits"]
    expected = model(ids).logits.detach().numpy()
    assert np.linalg.norm(logits - expected) < 0.1 * np.linalg.norm(expected)


def test_only_an_earlier_export_is_replaced(bert, tmp_path):
    source, out = tmp_path / "model", tmp_path / "out"
    opcast.export_pretrained(source, out, external_data=True)
    assert "model.onnx_data" not in opcast.export_pretrained(source, out).files
    before = {path: path.read_bytes() for path in tmp_path.rglob("*") if path.is_file()}
    with pytest.raises(opcast.UnsupportedError):
        opcast.export_pretrained(source, out, target="tensorrt-8", opset_version=18)
    with pytest.raises(opcast.WriteError, match="which no export wrote"):
        opcast.export_pretrained(source, source)
    assert {path: path.read_bytes() for path in tmp_path.rglob("*") if path.is_file()} == before


def test_code_from_a_repository_runs_only_when_trusted(bert, tmp_path, monkeypatch):
    monkeypatch.setattr("transformers.dynamic_module_utils.HF_MODULES_CACHE", str(tmp_path / "hf"))
    source, witness = tmp_path / "model", tmp_path / "ran"
    (source / "own.py").write_text(
        "from transformers import BertConfig, BertModel\n"
        f"open({str(witness)!r}, 'w').close()\n"
        "class OwnConfig(BertConfig):\n    model_type = 'own'\n"
        "class OwnModel(BertModel):\n    config_class = OwnConfig\n"
    )
    config = json.loads((source / "config.json").read_text())
    config["auto_map"] = {"AutoConfig": "own.OwnConfig", "AutoModel": "own.OwnModel"}
    (source / "config.json").write_text(json.dumps(config))
    opcast.export_pretrained(source, tmp_path / "out")
    config |= {"model_type": "own", "architectures": ["OwnModel"]}
    (source / "config.json").write_text(json.dumps(config))
    with pytest.raises(opcast.UsageError, match="--trust-remote-code"):
        opcast.export_pretrained(source, tmp_path / "out")
    assert not witness.exists()
    folder = opcast.export_pretrained(source, tmp_path / "out", trust_remote_code=True)
    assert witness.exists() and folder.task == "feature-extraction"


def test_bad_checkpoints_name_the_cause(bert, tmp_path):
    source, file = tmp_path / "model", tmp_path / "model/model.safetensors"
    weights = load_file(file)
    del weights["classifier.weight"]
    save_file(weights, file)
    with pytest.warns(opcast.ExportWarning, match="classifier.weight, so they are random"):
        opcast.export_pretrained(source, tmp_path / "out")
    with pytest.raises(opcast.UsageError, match="did you mean 'fill-mask'"):
        opcast.export_pretrained(source, tmp_path / "out", "fill_mask")
    for content, cause in [
        (file.read_bytes()[:-9], "cut off"),
        (b"version https://git-lfs.github.com/spec/v1\n", "git lfs pull"),
        (struct.pack("<Q", 2) + b"{]", "header"),
    ]:
        file.write_bytes(content)
        with pytest.raises(opcast.FormatError, match=cause):
            opcast.export_pretrained(source, tmp_path / "out")
    file.unlink()
    index = {"weight_map": {"a": "../other.safetensors"}}
    (source / "model.safetensors.index.json").write_text(json.dumps(index))
    with pytest.raises(opcast.FormatError, match="not a file beside it"):
        opcast.export_pretrained(source, tmp_path / "out")


@pytest.mark.parametrize(
    ("failure", "advice"),
    [
        ("GatedRepoError", "Accept its terms"),
        ("RepositoryNotFoundError", "Check its spelling"),
        ("OfflineModeIsEnabled", "download it elsewhere"),
    ],
)
def test_a_failed_download_says_what_to_do(failure, advice, tmp_path, monkeypatch):
    import huggingface_hub

    kind = getattr(huggingface_hub.errors, failure)

    def fail(*_, **__):
        raise kind.__new__(kind)

    monkeypatch.setattr(huggingface_hub, "list_repo_files", fail)
    with pytest.raises(opcast.Error, match=advice):
        opcast.export_pretrained("someone/some-model", tmp_path / "out")
    assert list(tmp_path.iterdir()) == []


def test_a_missing_package_is_named(tmp_path, monkeypatch):
    (tmp_path / "model_index.json").write_text("{}")
    monkeypatch.setitem(__import__("sys").modules, "diffusers", None)
    with pytest.raises(opcast.UsageError, match="pip install diffusers"):
        opcast.export_pretrained(tmp_path, tmp_path / "out")


def test_a_saved_graph_is_sent_to_convert(tmp_path):
    (tmp_path / "m.pt2").touch()
    done = opcast_command("export", tmp_path / "m.pt2", "-o", tmp_path / "out", status=2)
    assert "opcast convert" in done.stderr
