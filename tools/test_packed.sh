#!/usr/bin/env bash
# Runs the GPU tests that `./dev pack` gathered, on a machine that has g++, nanobind, pytest,
# pytest-xdist and the other libraries, but not LLVM. Given a command, it runs that instead, with
# the package importable.
set -euo pipefail
cd "$(dirname "$0")/.."
packed=$PWD/build/packed
package=$packed/python/fusewise
export LD_LIBRARY_PATH=$packed:${LD_LIBRARY_PATH-} PYTHONPATH=${package%/*}
export FUSEWISE_GPT2=$packed/fusewise_gpt2

nanobind=$(dirname "$(python3 -m nanobind --include_dir)")
version=$(sed -En 's/^project\(fusewise VERSION ([0-9.]+).*/\1/p' CMakeLists.txt)
mkdir -p "$package"
tar -xf build/packed.tar.gz -C "$packed"
cp -r python/fusewise python/fusewise.dist-info "${package%/*}"
printf '%s\n' "$PWD"/python/bindings/*.cpp "$nanobind/src/nb_combined.cpp" |
  xargs -P "$(nproc)" -n 1 env -C "$package" g++ -std=c++20 -O3 -DNDEBUG -fPIC -c \
    -fvisibility=hidden -fno-strict-aliasing -DFUSEWISE_VERSION="\"$version\"" \
    -I "$PWD/include" -I "$packed" -I "$nanobind/include" -I "$nanobind/ext/robin_map/include" \
    -I "$(python3 -c 'import sysconfig; print(sysconfig.get_path("include"))')"
g++ -shared "$package"/*.o "$packed"/libfusewise.so.* -o "$package/_core.so"
(($# == 0)) || exec "$@"

nvidia-smi --list-gpus
status=0
shards=$(nproc)
older_chips='*ProductOrder.*cuda*:Prologues.*cuda*:ReducingEpilogues.*cuda*:Scaled*cuda*:TwoP*cuda*'
older_chips+=':Attention*cuda*'
seq 0 $((shards - 1)) |
  GTEST_TOTAL_SHARDS=$shards xargs -P "$shards" -I {} env GTEST_SHARD_INDEX={} \
    "$packed/fusewise_tests" --gtest_brief=1 --gtest_filter='*cuda*-Exhaustion.*' || status=1
"$packed/fusewise_tests" --gtest_brief=1 --gtest_filter='Exhaustion.*cuda*' || status=1
for chip in sm_80 sm_75; do # The kernels for products and attention that older chips get.
  seq 0 $((shards - 1)) |
    FUSEWISE_GPU=$chip GTEST_TOTAL_SHARDS=$shards xargs -P "$shards" -I {} env GTEST_SHARD_INDEX={} \
      "$packed/fusewise_tests" --gtest_brief=1 --gtest_filter="$older_chips" || status=1
done
for program in toolkit manual; do
  "$packed/fusewise_${program}_tests" --gtest_brief=1 --gtest_filter='*cuda*' || status=1
done
"$packed/fusewise_train" || status=1
python3 -m pytest --quiet --numprocesses 8 -k cuda || status=1
exit $status
