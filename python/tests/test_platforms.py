"""Containers, and GPUs that are older or newer than the one at hand."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

MEMORY_POOLS, MAJOR_CAPABILITY = "ATTRIBUTE_115", "ATTRIBUTE_75"
ON_A_GPU = """
x = fw.eval(fw.ones((256, 256), dtype="float16", device="cuda"))
for _ in range(100):
    y = fw.eval(fw.softmax(x @ x).T + x)
fw.trim_memory("cuda")
print(y.sum(dtype="float32").item())
"""


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    shim = tmp_path_factory.mktemp("shim") / "shim.so"
    source = Path(__file__).with_name("platform_shim.cpp")
    subprocess.run(["g++", "-std=c++20", "-shared", "-fPIC", source, "-o", shim], check=True)

    def run(script, **settings):
        command = [sys.executable, "-c", f"import fusewise as fw\n{script}"]
        environment = os.environ | {"LD_PRELOAD": str(shim), "FUSEWISE_THREADS": ""} | settings
        result = subprocess.run(command, env=environment, capture_output=True, text=True)
        return result.stdout + result.stderr

    return run


@pytest.mark.parametrize(
    ("group", "files", "is_limited"),
    [
        ("0::/pod/app", {"pod/cpu.max": "50000 100000", "pod/app/cpu.max": "max 100000"}, True),
        ("0::/", {"cpu.max": "max 100000"}, False),
        ("3:cpu,cpuacct:/app", {"cpu/cpu.cfs_quota_us": "9", "cpu/cpu.cfs_period_us": "9"}, True),
    ],
)
def test_the_threads_keep_to_a_containers_quota(run, tmp_path, group, files, is_limited):
    files = {f"sys/fs/cgroup/{name}": text for name, text in files.items()}
    for name, text in (files | {"proc/self/cgroup": group}).items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text + "\n")
    report = run("print(fw.explain(fw.empty(1 << 24) + 1))", SYSTEM_ROOT=str(tmp_path))
    assert " thread" in report
    assert ("on 1 thread" in report) == (is_limited or len(os.sched_getaffinity(0)) == 1)


def test_a_save_syncs_the_file_and_then_its_folder(run, tmp_path):
    calls = run(f"fw.save_npy('{tmp_path}/x.npy', fw.empty(3))")
    assert calls.split() == ["sync-file", "rename", "sync-folder"]


def test_a_gpu_without_memory_pools_works_cuda(run, gpu):
    assert run(ON_A_GPU, **{MEMORY_POOLS: "0"}) == f"{256 * 257}.0\n"


def test_a_gpu_that_nvrtc_does_not_know_gets_ptx_cuda(run, gpu, tmp_path):
    output = run(ON_A_GPU, NVRTC_KNOWS="75", FUSEWISE_CACHE_DIR=str(tmp_path))
    if "does not suit" in output:
        pytest.skip("NVRTC is newer than the driver, which could not read its PTX.")
    assert output == f"{256 * 257}.0\n"
    assert all(b".target sm_75" in file.read_bytes() for file in tmp_path.iterdir())


def test_a_gpu_that_is_too_old_is_refused_cuda(run, gpu):
    assert "needs 7.0 or later" in run(ON_A_GPU, **{MAJOR_CAPABILITY: "6"})
