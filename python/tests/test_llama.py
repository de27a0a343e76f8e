"""examples/llama.py and its model, against transformers and against itself."""

import hashlib
import json
import os
from pathlib import Path

import numpy as np
import pytest

import fusewise as fw
from support import assert_same, host

torch = pytest.importorskip("torch")
transformers = pytest.importorskip("transformers", "5")

import llama  # noqa: E402
from llama_checkpoint import build_model, read_end_tokens, read_settings, read_tensors  # noqa: E402
from llama_matrices import Floats, Int4, Int4TimesInt8, Int8  # noqa: E402
from llama_model import forward, new_cache  # noqa: E402
from llama_sampling import Sampling, sample  # noqa: E402
from random_llama import SETTINGS, random_tensors  # noqa: E402

TINY = SETTINGS["tiny"]
TOKENS = np.arange(32 * 40).reshape(32, 40) ** 2 % TINY.vocab_size


def tiny_model(device, dtype="bfloat16", form=Floats):
    return build_model(TINY, random_tensors(TINY), getattr(fw, dtype), form, device)


def logits_of(model, tokens, lengths=None, precision="reproducible"):
    """Feeds the tokens in pieces of those lengths."""
    device, step = model.norm.device, fw.fuse(forward, precision=precision)
    cache, parts, start = new_cache(model, len(tokens), 48), [], 0
    for length in lengths or [tokens.shape[1]]:
        given = tokens[:, start : start + length], np.full(len(tokens), start)
        parts.append(host(step(model, cache, *(fw.asarray(x, device=device) for x in given))))
        start += length
    return np.concatenate(parts, axis=1)


@pytest.fixture(scope="module")
def saved(tmp_path_factory):
    """A folder of shards, and the logits that transformers gives for it."""
    torch.manual_seed(0)
    scaling = {"factor": 8.0, "low_freq_factor": 1.0, "high_freq_factor": 4.0}
    rope = {"rope_type": "llama3", "rope_theta": 500.0, "original_max_position_embeddings": 32}
    changes = {"rope_parameters": rope | scaling, "head_dim": 48, "initializer_range": 0.1}
    model = transformers.LlamaForCausalLM(transformers.LlamaConfig(**TINY.to_dict() | changes))
    folder = tmp_path_factory.mktemp("llama")
    with torch.no_grad():
        for name, weight in model.named_parameters():
            weight.mul_(torch.rand_like(weight) + 0.5 if "norm" in name else 1)
        model.save_pretrained(folder, max_shard_size="1MB")
        return str(folder), model(torch.tensor(TOKENS[:2])).logits.numpy()


def test_a_sharded_checkpoint_has_the_logits_of_transformers(device, saved):
    folder, expected = saved
    assert len(list(Path(folder).glob("*.safetensors"))) > 1
    model = build_model(read_settings(folder), read_tensors(folder), fw.float32, Floats, device)
    np.testing.assert_allclose(logits_of(model, TOKENS[:2]), expected, atol=2e-4)


@pytest.mark.parametrize(("form", "bound"), [(Int8, 0.01), (Int4, 0.12), (Int4TimesInt8, 0.13)])
def test_a_quantised_matrix_is_near_its_floats(device, form, bound):
    """For normal values, a step of about 2.8 deviations over 128 or 8 has these errors."""
    generator = np.random.default_rng(0)
    weights, x = (generator.standard_normal((n, 320), np.float32) for n in (70, 3))
    weights[5], x[2] = 0, 0
    matrix = form.of(fw.asarray(weights, device=device))
    found = matrix.apply(fw.asarray(x, device=device)), matrix.rows(fw.asarray([5, 69, 0]))
    for own, exact in zip(found, (x @ weights.T, weights[[5, 69, 0]]), strict=True):
        assert np.linalg.norm(host(own) - exact) < bound * np.linalg.norm(exact)


@pytest.mark.parametrize(
    ("dtype", "form"),
    [("float32", Floats), ("bfloat16", Floats), ("float16", Int8)]
    + [("bfloat16", form) for form in (Int4, Int4TimesInt8)],
)
def test_logits_have_the_same_bits_in_a_batch_and_when_decoded(device, dtype, form):
    model = tiny_model(device, dtype, form)
    alone = logits_of(model, TOKENS[17:18])
    assert np.isfinite(alone).all()
    assert_same(logits_of(model, TOKENS)[17:18], alone)
    assert_same(logits_of(model, TOKENS[17:18], [33, *[1] * 7]), alone)


@pytest.mark.parametrize(
    ("dtype", "form", "precision", "digest"),
    [
        ("float32", Floats, "reproducible", "a93e7d8fb285c2e1"),
        ("bfloat16", Floats, "portable", "f6472f8ab01d207b"),
        ("bfloat16", Int4, "portable", "3463e2ed570b80c3"),
    ],
)
def test_logits_have_the_same_bits_on_every_machine(device, dtype, form, precision, digest):
    logits = logits_of(tiny_model(device, dtype, form), TOKENS[:2], [39, 1], precision)
    assert hashlib.sha256(logits.tobytes()).hexdigest()[:16] == digest


@pytest.mark.parametrize(
    ("sampling", "shares"),
    [
        (Sampling(), [0, 1, 0, 0, 0]),
        (Sampling(1.0), [2, 8, 1, 0, 4]),
        (Sampling(0.5), [4, 64, 1, 0, 16]),
        (Sampling(1.0, top_k=3), [2, 8, 0, 0, 4]),
        (Sampling(1.0, top_k=9, top_p=0.6), [0, 8, 0, 0, 4]),
        (Sampling(1.0, top_k=2, top_p=0.6), [0, 1, 0, 0, 0]),
    ],
)
def test_tokens_are_drawn_with_their_probabilities(device, sampling, shares):
    draws = 20_000
    logits = fw.log(fw.asarray(np.tile(np.float32([2, 8, 1, 0, 4]), (draws, 1)), device=device))
    found = np.bincount(host(sample(logits, sampling, fw.asarray(3)))[:, 0], minlength=5)
    expected = draws * np.divide(shares, sum(shares))
    assert (np.abs(found - expected) <= 4 * np.sqrt(expected)).all()


def test_a_seed_fixes_the_text(device, monkeypatch):
    generator = llama.Generator(tiny_model(device), 24, fw.Precision.reproducible)

    def text(seed):
        tokens = generator.tokens_after([5, 6, 7], Sampling(1.0, top_k=50, seed=seed))
        return [next(tokens) for _ in range(20)]

    first = text(1)
    assert len(set(first)) > 10
    assert text(2) != first
    monkeypatch.setattr(llama, "PREFILL_CHUNK", 1)
    assert text(1) == first


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"model_type": "mistral"}, "the architecture 'mistral', not 'llama'"),
        ({"num_attention_heads": 5}, "has a bad config.json"),
        ({"attention_bias": True}, "attention_bias=True"),
        ({"rope_parameters": {"rope_type": "dynamic", "factor": 2.0}}, "rope_type is 'dynamic'"),
        ({"num_hidden_layers": 3}, "no tensor model.layers.2"),
        ({"intermediate_size": 64}, r"gate_proj.weight has shape \(320, 192\)"),
    ],
)
def test_another_model_is_an_error_that_names_the_difference(saved, tmp_path, changes, message):
    settings = json.loads(Path(saved[0], "config.json").read_text()) | changes
    (tmp_path / "config.json").write_text(json.dumps(settings))
    with pytest.raises(ValueError, match=message):
        build_model(read_settings(str(tmp_path)), read_tensors(saved[0]), fw.float32, Floats, "cpu")


@pytest.mark.parametrize(
    "names", [["model.embed_tokens"], ["lm_head"], ["model.embed_tokens", "lm_head"]]
)
def test_a_tied_checkpoint_uses_the_matrices_that_it_has(names):
    tensors = random_tensors(TINY)
    both = {name: tensors.pop(f"{name}.weight") for name in ("model.embed_tokens", "lm_head")}
    tensors |= {f"{name}.weight": both[name] for name in names}
    tied = transformers.LlamaConfig(**TINY.to_dict() | {"tie_word_embeddings": True})
    model = build_model(tied, tensors, fw.bfloat16, Floats, "cpu")
    assert (model.head is model.embedding) == (len(names) == 1)
    for name, matrix in zip(both, (model.embedding, model.head), strict=True):
        assert_same(host(matrix.values), host(both[name if name in names else names[0]]))


def test_files_are_preferred_as_in_transformers(tmp_path):
    fw.save_safetensors(tmp_path / "model.safetensors", {"new": np.zeros(1)})
    (tmp_path / "model.safetensors.index.json").write_text('{"weight_map": {"old": "gone"}}')
    (tmp_path / "config.json").write_text('{"eos_token_id": 0}')
    assert (list(read_tensors(str(tmp_path))), read_end_tokens(str(tmp_path))) == (["new"], [0])
    (tmp_path / "generation_config.json").write_text('{"eos_token_id": [2, 7]}')
    assert read_end_tokens(str(tmp_path)) == [2, 7]


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("nope", "is not a folder"),
        ("config.json", "is not a folder"),
        ("", "has no tokenizer.json"),
    ],
)
def test_a_wrong_path_is_an_error_that_says_what_is_missing(saved, name, message):
    with pytest.raises(ValueError, match=message):
        llama.main(llama.parse_arguments([f"{saved[0]}/{name}", "--prompt", "a"]))


@pytest.mark.skipif(
    not os.environ.get("FUSEWISE_TEST_DOWNLOADS"), reason="Set FUSEWISE_TEST_DOWNLOADS=1."
)
def test_smollm2_writes_the_greedy_text_of_transformers(device, capsys):
    name, prompt = "HuggingFaceTB/SmolLM2-135M-Instruct", "Æbleskiver are cooked in"
    tokenizer = transformers.AutoTokenizer.from_pretrained(name)
    model = transformers.AutoModelForCausalLM.from_pretrained(name, dtype=torch.float32)
    given = tokenizer(prompt, return_tensors="pt")
    whole = model.generate(**given, max_new_tokens=40, do_sample=False)[0]

    options = ["--prompt", prompt, "--tokens", "40", "--dtype", "float32", "--device", device]
    llama.main(llama.parse_arguments([name, *options]))
    assert prompt + capsys.readouterr().out == tokenizer.decode(whole, True) + "\n"
