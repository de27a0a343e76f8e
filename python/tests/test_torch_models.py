"""Tiny versions of whole models through the back end, against eager mode."""

import pytest

import fusewise as fw

torch = pytest.importorskip("torch")
pytest.importorskip("transformers")

from models import MODELS  # noqa: E402


@pytest.fixture(autouse=True)
def fresh_dynamo():
    torch.compiler.reset()
    torch.manual_seed(0)


def tiny(name, device, dtype=torch.float32):
    model = MODELS[name].with_random_weights(is_tiny=True).to(device, dtype)
    return model, MODELS[name].inputs(model, "tiny", with_labels=True)


def results(run, model, inputs):
    outputs = run(**inputs)
    weights = [x for x in model.parameters() if x.requires_grad]
    gradients = torch.autograd.grad(outputs.loss, weights, allow_unused=True)
    return [outputs.loss, outputs.logits, *(x for x in gradients if x is not None)]


@pytest.mark.parametrize("name", MODELS)
def test_outputs_and_gradients_are_those_of_eager(name, device):
    model, inputs = tiny(name, device)
    model.train(name == "resnet")  # The others would drop out other elements.
    with torch.backends.cudnn.flags(enabled=True, allow_tf32=False):
        expected = results(model, model, inputs)
        explanations = []

        def run(**given):
            outputs = []
            explanations.append(fw.torch.explain(lambda: outputs.append(model(**given))))
            return outputs[0]

        found = results(run, model, inputs)
    scale = max(float(x.abs().max()) for x in expected[2:])
    for actual, wanted in zip(found, expected, strict=True):
        torch.testing.assert_close(actual, wanted, rtol=1e-3, atol=1e-4 * scale)
    assert all("convolution" in operator for operator in explanations[0].fallbacks)
    assert explanations[0].graphs == 1


def test_two_training_runs_have_the_same_loss_bits(device):
    def losses(seed):
        torch.manual_seed(0)
        model, inputs = tiny("gpt2", device)
        run = torch.compile(model.train(), backend="fusewise")
        optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
        torch.manual_seed(seed)
        found = []
        for _ in range(5):
            with torch.autocast(device, torch.bfloat16):
                loss = run(**inputs).loss
            loss.backward()
            optimizer.step()
            optimizer.zero_grad()
            found.append(loss.item())
        return found

    first = losses(seed=1)
    assert losses(seed=1) == first
    assert losses(seed=2) != first
    assert first[-1] < first[0]


def test_a_sequence_has_the_same_logit_bits_alone_and_in_a_batch(device):
    model, _ = tiny("smollm2", device, torch.bfloat16)
    run = torch.compile(model.eval(), backend="fusewise")
    tokens = torch.randint(200, (9, 40), device=device)
    with torch.no_grad():
        alone, together = run(tokens[4:5]).logits, run(tokens).logits
    assert torch.equal(alone[0], together[4])
