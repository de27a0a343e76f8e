// Prepares images for a neural network in one pass over memory: bytes with their channels last
// become normalised float16 with their channels first.
//
//   fusewise_demo [in.npy [out.npy]]

#include <algorithm>
#include <chrono>
#include <cstdio>
#include <fusewise/fusewise.hpp>
#include <iostream>
#include <random>

namespace fw = fusewise;

namespace {

/// (..., height, width, 3) becomes (..., 3, height, width). Any other array is only scaled.
fw::Expr normalise(const fw::Tensor& pixels) {
  const fw::Expr unit = fw::astype(pixels, fw::float32) * (1.0 / 255);
  if (pixels.ndim() < 3 || pixels.shape().back() != 3) return fw::astype(unit, fw::float16);

  // The statistics of ImageNet, for red, green and blue.
  const auto mean = fw::from_vector<float>({0.485F, 0.456F, 0.406F}, {}, pixels.device());
  const auto scale =
      fw::from_vector<float>({1 / 0.229F, 1 / 0.224F, 1 / 0.225F}, {}, pixels.device());

  fw::Axes channels_first;
  for (auto axis = -std::ssize(pixels.shape()); axis < 0; ++axis) channels_first.push_back(axis);
  std::rotate(channels_first.end() - 3, channels_first.end() - 1, channels_first.end());
  return fw::permute_dims(fw::astype((unit - mean) * scale, fw::float16), channels_first);
}

/// Enough images of noise that they do not fit in any cache.
fw::Tensor built_in_images() {
  const fw::Tensor images = fw::empty({512, 224, 224, 3}, fw::uint8);
  std::generate_n(images.data<std::uint8_t>(), images.size(), std::minstd_rand());
  return images;
}

/// The median time of evaluating `expr` into `out`.
double seconds_to_eval(const fw::Expr& expr, const fw::Tensor& out) {
  constexpr int batch = 10;
  std::vector<double> times;
  while (times.size() < 7) {
    const auto start = std::chrono::steady_clock::now();
    for (int call = 0; call < batch; ++call) fw::eval(expr, {.out = out});
    fw::synchronize(out.device());
    times.push_back(
        std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count() / batch);
  }
  std::ranges::sort(times);
  return times[times.size() / 2];
}

/// The bytes read and written each second by a plain copy that moves `bytes` in all.
double copy_bandwidth(std::int64_t bytes, fw::Device device) {
  const fw::Tensor source = fw::empty({bytes / 2}, fw::uint8, device);
  fw::set_tensor(source, 1);
  return static_cast<double>(bytes) /
         seconds_to_eval(source, fw::empty(source.shape(), fw::uint8, device));
}

void run(const char* input, const char* output) {
  const fw::Device device = fw::cuda_device_count() > 0 ? fw::cuda(0) : fw::cpu();
  const fw::Tensor pixels = (input != nullptr ? fw::load_npy(input) : built_in_images()).to(device);
  const fw::Expr normalised = normalise(pixels);
  const fw::Explanation plan = fw::explain(normalised);
  std::cout << "Device  " << device << ", " << fw::device_name(device) << "\n"
            << "Input   " << pixels.dtype() << ' ' << pixels.shape() << "\n"
            << "Output  " << normalised.dtype() << ' ' << normalised.shape() << "\n\n"
            << fw::to_string(plan, /*with_source=*/false) << '\n'
            << std::flush;

  const fw::Tensor result = fw::eval(normalised);
  if (output != nullptr) fw::save_npy(output, result);

  std::int64_t bytes = 0;
  for (const fw::KernelReport& kernel : plan.kernels)
    bytes += kernel.bytes_read + kernel.bytes_written;
  if (bytes == 0) return;
  const double seconds = seconds_to_eval(normalised, result);
  const double speed = static_cast<double>(bytes) / seconds, limit = copy_bandwidth(bytes, device);
  std::printf("Time    %.1f us, at %.1f GB/s\n", seconds * 1e6, speed / 1e9);
  std::printf("Share   %.0f%% of memory bandwidth (a plain copy of as many bytes: %.1f GB/s)\n",
              100 * speed / limit, limit / 1e9);
}

}  // namespace

int main(int argc, char** argv) try {
  if (argc > 3 || (argc > 1 && argv[1][0] == '-')) {
    std::cerr << "Usage: " << argv[0] << " [in.npy [out.npy]]\n";
    return 2;
  }
  run(argc > 1 ? argv[1] : nullptr, argc > 2 ? argv[2] : nullptr);
} catch (const std::exception& error) {
  std::cerr << error.what() << '\n';
  return 1;
}
