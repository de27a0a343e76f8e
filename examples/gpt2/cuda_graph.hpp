#pragma once

#include <functional>
#include <fusewise/device.hpp>

namespace gpt2 {

/// Records what `enqueue` puts on its stream, without running it. Each call of the result launches
/// that work as one graph on the default stream, and so in order with fusewise's other calls.
std::function<void()> record_cuda_graph(const std::function<void(fusewise::Stream)>& enqueue);

}  // namespace gpt2
