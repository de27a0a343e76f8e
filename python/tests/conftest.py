import os
import sys

import hypothesis
import pytest

import fusewise as fw

os.environ.setdefault("FUSEWISE_VERIFY", "1")  # The JIT then runs LLVM's verifier.
os.environ.setdefault("SCIPY_ARRAY_API", "1")  # SciPy reads it when it is first imported.

hypothesis.settings.register_profile(
    "seeded",
    derandomize=True,
    database=None,
    deadline=None,
    max_examples=60,
    suppress_health_check=[hypothesis.HealthCheck.too_slow],
)
hypothesis.settings.load_profile("seeded")


@pytest.fixture(scope="session", params=["cpu", "cuda"])
def device(request):
    """Runs a test on each device. Tests that need a GPU have "cuda" in their names."""
    if request.param == "cuda" and fw.cuda_device_count() == 0:
        pytest.skip("No GPU is present.")
    return request.param


@pytest.fixture(scope="session")
def gpu():
    if fw.cuda_device_count() == 0:
        pytest.skip("No GPU is present.")


@pytest.fixture(scope="session")
def torch():
    return pytest.importorskip("torch")


@pytest.fixture(scope="session")
def cupy(gpu):
    return pytest.importorskip("cupy")


@pytest.fixture(scope="session")
def jax():
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("XLA_PYTHON_CLIENT_PREALLOCATE", "false")
        yield pytest.importorskip("jax")


@pytest.fixture
def counted():
    """Gives the fused formula, and a list that grows with each trace.

    A formula that kept the count itself would be traced at every call.
    """

    def fuse(formula, **options):
        traces = []

        def profile(frame, event, _):
            if event == "call" and frame.f_code is formula.__code__:
                traces.append(None)

        sys.setprofile(profile)
        return fw.fuse(formula, **options), traces

    yield fuse
    sys.setprofile(None)
