import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import adamw
import fusewise as fw
import heat_equation
import normalize_images
import rotary_embeddings
from support import assert_same, host

EXAMPLES = Path(__file__).parents[2] / "examples"


@pytest.mark.parametrize("example", [adamw, heat_equation, normalize_images, rotary_embeddings])
def test_each_example_runs(example, device, capsys):
    example.main(device)
    output = capsys.readouterr().out
    assert output
    assert "nan" not in output


def test_dask_runs_fused_functions_on_chunks_that_are_tensors():
    pytest.importorskip("dask.distributed")
    pytest.importorskip("numpy", "2.4")
    command = [sys.executable, EXAMPLES / "dask_chunks.py"]
    assert "the same values" in subprocess.check_output(command, text=True, timeout=300)


def test_normalized_images_have_numpys_bits(device):
    pixels = np.random.default_rng(0).integers(0, 256, (3, 37, 44, 3), np.uint8)
    mean, deviation = np.float32(normalize_images.MEAN), np.float32(normalize_images.DEVIATION)
    window = pixels[:, 3:33, 7:37][:, :, ::-1]
    expected = ((window / np.float32(255) - mean) / deviation).astype(np.float16)

    inputs = [fw.asarray(x, device=device) for x in (pixels, mean, deviation)]
    assert_same(normalize_images.normalize(*inputs, 30), expected.transpose(0, 3, 1, 2))
    assert len(fw.explain(normalize_images.normalize.__wrapped__(*inputs, 30)).kernels) == 1


@pytest.mark.parametrize("steps", [0, 1, 50])
def test_heat_decays_as_the_schemes_exact_solution(device, steps):
    """A plane stays as it is, and a sine that is 0 at the edges shrinks by a known factor."""
    rows, columns, rate = 33, 70, 0.2
    y, x = np.linspace(0, 1, rows)[:, None], np.linspace(0, 1, columns)
    plane, wave = 1 + x - 2 * y, np.sin(2 * np.pi * y) * np.sin(3 * np.pi * x)
    half_angles = np.pi * np.array([2 / (rows - 1), 3 / (columns - 1)]) / 2
    factor = 1 - 4 * rate * np.sum(np.sin(half_angles) ** 2)

    start = fw.asarray(plane + wave, device=device)
    result = heat_equation.diffuse(start, rate, steps)
    np.testing.assert_allclose(host(result), plane + factor**steps * wave, rtol=0, atol=1e-13)
    assert_same(start, plane + wave)


@pytest.mark.parametrize(("dtype", "tolerance"), [("float32", 1e-6), ("float16", 1e-3)])
def test_rotary_embeddings_multiply_by_complex_phases(device, dtype, tolerance):
    random = np.random.default_rng(0)
    x = random.standard_normal((2, 5, 3, 64)).astype(dtype)
    positions = random.integers(0, 4096, (2, 5))
    angles = positions[:, :, None, None] / 10_000 ** (np.arange(32) / 32)
    turned = (x[..., :32] + 1j * x[..., 32:].astype(float)) * np.exp(1j * angles)

    inputs = [fw.asarray(each, device=device) for each in (x, positions)]
    inputs += rotary_embeddings.tables(4096, 64, device)
    result = host(rotary_embeddings.rotate(*inputs))
    assert result.dtype == dtype
    expected = np.concatenate([turned.real, turned.imag], -1)
    np.testing.assert_allclose(result, expected, rtol=tolerance, atol=1e-6)
    assert len(fw.explain(rotary_embeddings.rotate.__wrapped__(*inputs)).kernels) == 1


def test_adamw_follows_the_papers_steps_on_one_flat_vector(device):
    random = np.random.default_rng(0)
    shapes = [(40, 33), (33,), (), (5, 7, 3), (1000,), (1,)]
    ends = np.cumsum([np.prod(shape, dtype=int) for shape in shapes])

    def tensors(flat):
        parts = zip(np.split(flat.astype(np.float32), ends[:-1]), shapes, strict=True)
        return [fw.asarray(part.reshape(shape), device=device) for part, shape in parts]

    w, m, v = random.standard_normal(ends[-1]), 0, 0
    settings = adamw.Settings(beta1=0.8, beta2=0.95, epsilon=1e-3, weight_decay=0.1, max_norm=2)
    optimizer = adamw.AdamW(tensors(w), settings)
    # The norms are about 50 times these scales, so some steps clip and some do not.
    for t, scale in enumerate([1, 0.01, 30, 0, 0.02], start=1):
        g, rate = scale * random.standard_normal(ends[-1]), 0.1 / t
        optimizer.step(tensors(g), rate)
        g *= min(1, 2 / (np.linalg.norm(g) + 1e-6))
        m, v = 0.8 * m + 0.2 * g, 0.95 * v + 0.05 * g**2
        w -= rate * (m / (1 - 0.8**t) / (np.sqrt(v / (1 - 0.95**t)) + 1e-3) + 0.1 * w)
        actual = np.concatenate([host(each).ravel() for each in optimizer.weights])
        np.testing.assert_allclose(actual, w, rtol=0, atol=2e-6)


@pytest.fixture(scope="module")
def gpt2():
    """Runs examples/gpt2, which the build puts beside the package."""
    program = Path(fw.__file__).parents[2] / "examples" / "gpt2" / "fusewise_gpt2"
    if "FUSEWISE_GPT2" in os.environ:
        program = os.environ["FUSEWISE_GPT2"]
    elif not (program.parents[2] / "CMakeCache.txt").exists():
        pytest.skip("The package is not in a build folder, and FUSEWISE_GPT2 is not set.")

    def run(*arguments):
        command = [program, *map(str, arguments)]
        return subprocess.run(command, capture_output=True, text=True, timeout=300)

    return run


@pytest.fixture
def decode(gpt2, tmp_path):
    def tokens_and_logits(model, device, prompt, count):
        logits = tmp_path / "logits.npy"
        result = gpt2("--device", device, "--tokens", count, "--logits", logits, model, *prompt)
        assert result.returncode == 0, result.stderr
        return list(map(int, result.stdout.split())), np.load(logits)

    return tokens_and_logits


def write_random_model(path, **sizes):
    options = [f"--{name}={size}" for name, size in sizes.items()]
    subprocess.check_call([sys.executable, EXAMPLES / "gpt2" / "random_model.py", path, *options])
    return path


@pytest.fixture(scope="module")
def small_model(tmp_path_factory):
    path = tmp_path_factory.mktemp("gpt2") / "model.safetensors"
    return write_random_model(path, blocks=2, width=192, vocabulary=301, context=24)


def numpy_gpt2(model, tokens):
    """The logits after each token, in float64, from the whole sequence at once and no cache."""
    weights = {
        name.removeprefix("transformer."): host(tensor).astype(np.float64)
        for name, tensor in fw.load_safetensors(model).items()
    }

    def norm(x, name):
        x = (x - x.mean(-1, keepdims=True)) / np.sqrt(x.var(-1, keepdims=True) + 1e-5)
        return x * weights[f"{name}.weight"] + weights[f"{name}.bias"]

    def linear(x, name):
        return x @ weights[f"{name}.weight"] + weights[f"{name}.bias"]

    x = weights["wte.weight"][tokens] + weights["wpe.weight"][: len(tokens)]
    for block in sorted(name.removesuffix("ln_1.bias") for name in weights if "ln_1.b" in name):
        qkv = linear(norm(x, block + "ln_1"), block + "attn.c_attn")
        q, k, v = qkv.reshape(len(tokens), 3, -1, 64).transpose(1, 2, 0, 3)
        shares = np.tril(np.exp(q @ k.mT / 8))
        attended = (shares / shares.sum(-1, keepdims=True)) @ v
        x = x + linear(np.hstack(attended), block + "attn.c_proj")
        h = linear(norm(x, block + "ln_2"), block + "mlp.c_fc")
        h = h / 2 * (1 + np.tanh(np.sqrt(2 / np.pi) * (h + 0.044715 * h**3)))
        x = x + linear(h, block + "mlp.c_proj")
    return norm(x, "ln_f") @ weights["wte.weight"].T


def assert_greedy(tokens, logits, prompt, count, expected_logits, tolerance):
    np.testing.assert_allclose(logits, expected_logits, rtol=0, atol=tolerance)
    assert tokens == prompt + expected_logits[len(prompt) - 1 :].argmax(-1).tolist()
    assert len(tokens) == len(prompt) + count


@pytest.mark.parametrize(("prompt", "count"), [([7], 1), ([0], 12), ([300, 0, 17, 17, 5], 19)])
def test_gpt2_matches_numpy(decode, small_model, device, prompt, count):
    tokens, logits = decode(small_model, device, prompt, count)
    assert_greedy(tokens, logits, prompt, count, numpy_gpt2(small_model, tokens[:-1]), 1e-4)
    assert len(set(tokens)) > count / 2, "A model that repeats itself would test little."


def test_gpt2_reads_16_bit_weights_and_names_without_a_prefix(decode, small_model, tmp_path):
    model = tmp_path / "half.safetensors"
    halves = {
        name.removeprefix("transformer."): fw.eval(tensor.astype(fw.float16))
        for name, tensor in fw.load_safetensors(small_model).items()
    }
    fw.save_safetensors(model, halves)
    tokens, logits = decode(model, "cpu", [1, 2], 6)
    assert_greedy(tokens, logits, [1, 2], 6, numpy_gpt2(model, tokens[:-1]), 1e-4)


def test_gpt2_prints_its_time_after_the_same_tokens(gpt2, small_model, device):
    tokens, timing = gpt2("--device", device, "--time", small_model, 1, 2).stdout.splitlines()
    assert gpt2("--device", device, small_model, 1, 2).stdout == f"{tokens}\n"
    assert float(timing.removesuffix(" us per token")) > 0


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ([1, 301], "There is no token 301: ids run from 0 to 300."),
        ([-1], "There is no token -1"),
        (["1.5"], "'1.5' is not a 64-bit integer."),
        ([2**63], "is not a 64-bit integer."),
        (["--tokens", 23, 1, 2], "too long: 2 given and 23 new tokens, in a context of 24."),
        (["--tokens", 2**63 - 1, 1], "too long"),
        (["--tokens", 0, 1], "at least one more"),
        ([], "Usage:"),
        ([1, "--tokens"], "Usage:"),
        (["--device", "tpu", 1], "Usage:"),
    ],
)
def test_gpt2_refuses_bad_arguments(gpt2, small_model, arguments, message):
    result = gpt2("--device", "cpu", small_model, *arguments)
    assert (result.returncode, result.stdout) == (1, "")
    assert message in result.stderr


def test_gpt2_refuses_other_models(gpt2, small_model, tmp_path):
    model = tmp_path / "other.safetensors"
    tensors = fw.load_safetensors(small_model)
    del tensors["transformer.h.1.mlp.c_fc.bias"]
    fw.save_safetensors(model, tensors)
    assert "has no h.1.mlp.c_fc.bias" in gpt2("--device", "cpu", model, 1).stderr
    write_random_model(model, blocks=1, width=96, vocabulary=10)
    assert "no multiple of 64" in gpt2("--device", "cpu", model, 1).stderr


@pytest.mark.usefixtures("gpu")
def test_gpt2_of_distilgpt2s_shapes_matches_the_cpu_on_cuda(decode, tmp_path):
    model = write_random_model(tmp_path / "model.safetensors")
    prompt = [464, 50256, 0, 1917]
    on_cpu, on_gpu = (decode(model, device, prompt, 28) for device in ("cpu", "cuda"))
    model.unlink()
    assert_greedy(*on_gpu, prompt, 28, on_cpu[1], 1e-3)
    assert on_gpu[0] == on_cpu[0]


@pytest.mark.skipif(
    not os.environ.get("FUSEWISE_TEST_DOWNLOADS"),
    reason="Set FUSEWISE_TEST_DOWNLOADS=1 to download distilgpt2.",
)
@pytest.mark.parametrize(
    "text", ["The", "The quickest way to add two arrays is", "1, 2, 3, 4, " * 30], ids=len
)
def test_gpt2_matches_transformers_on_the_published_weights(decode, text):
    import huggingface_hub
    import torch
    import transformers

    name, count = "distilbert/distilgpt2", 40
    prompt = transformers.AutoTokenizer.from_pretrained(name).encode(text)
    reference = transformers.AutoModelForCausalLM.from_pretrained(name)
    with torch.inference_mode():
        ids = torch.tensor([prompt])
        ids = reference.generate(ids, max_new_tokens=count, do_sample=False, eos_token_id=None)
        expected = reference(ids[:, :-1]).logits[0].numpy()

    model = huggingface_hub.hf_hub_download(name, "model.safetensors")
    tokens, logits = decode(model, "cpu", prompt, count)
    assert tokens == ids[0].tolist()
    np.testing.assert_allclose(logits, expected, rtol=0, atol=1e-3)
