#pragma once

// For language bindings: memory and streams that another library uses too, and signals.

#include <fusewise/tensor.hpp>
#include <span>

namespace fusewise::detail {

/// Another library, whose memory a tensor is in. No lock of ours is held while it is called.
class FUSEWISE_API Lender {
 public:
  struct State {
    /// Where the imported array's first element is now.
    void* data = nullptr;
    /// It changes when the library writes to the memory, and not when we do.
    std::int64_t version = 0;

    friend bool operator==(State, State) = default;
  };

  virtual ~Lender() = default;
  /// Throws if the memory is gone.
  virtual State state() = 0;
  /// We have written to the memory.
  virtual void note_write() = 0;
};

/// Says that a tensor that has just been wrapped is in another library's memory.
FUSEWISE_API void mark_imported(const Tensor& tensor, std::shared_ptr<Lender> lender = {});
/// Follows the tensor's memory, if its lender has moved it.
FUSEWISE_API void follow_lender(const Tensor& tensor);
/// Says that others have the address of its memory, and so may write to it unseen.
FUSEWISE_API void expose(const Tensor& tensor);

/// Says that a new tensor holds nothing, and that nobody chose its device.
FUSEWISE_API void mark_blank(const Tensor& tensor);
/// Whether that still holds, and nothing else refers to its memory. Another could then replace it.
FUSEWISE_API bool is_blank(const Tensor& tensor);

/// Whether they are views of one import or allocation.
FUSEWISE_API bool have_one_storage(const Tensor& a, const Tensor& b);

/// While it lives, this thread's GPU work on imported memory runs after what is queued on
/// `streams`, and what is queued there later runs after it.
class FUSEWISE_API LenderStreams {
 public:
  explicit LenderStreams(std::span<const Stream> streams);
  ~LenderStreams();
  LenderStreams(const LenderStreams&) = delete;
  LenderStreams& operator=(const LenderStreams&) = delete;

 private:
  std::span<const Stream> enclosing_;
};

/// Orders all our work on a tensor's memory with a consumer's stream in the same way, and its reuse
/// too, until the result is dropped. Without a stream that is sure to exist until then, the reuse
/// waits for the whole GPU.
FUSEWISE_API std::shared_ptr<void> lend(const Tensor& tensor, std::optional<Stream> stream);

/// Long work on the CPU calls `handler` now and then, on the thread that asked for it. If that
/// throws, the work stops.
FUSEWISE_API void set_interrupt_handler(void (*handler)());

}  // namespace fusewise::detail
