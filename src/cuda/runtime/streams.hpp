#pragma once

#include <memory>
#include <unordered_map>

#include "core/runtime.hpp"
#include "cuda/runtime/driver.hpp"

namespace fusewise {

struct StreamMark {
  StreamMark();
  ~StreamMark();
  StreamMark(const StreamMark&) = delete;
  StreamMark& operator=(const StreamMark&) = delete;

  CUevent event = nullptr;
};

namespace gpu {

using Mark = std::shared_ptr<StreamMark>;

inline CUstream handle_of(Stream stream) { return static_cast<CUstream>(stream.handle()); }

/// Orders work between streams. The caller may destroy a stream while tensors still remember it, so
/// they remember a mark instead: an event that follows our work there. The default stream is never
/// destroyed, so its event is recorded only when something must wait. Calls need the context and a
/// lock.
class Streams {
 public:
  Streams();

  static bool is_capturing(CUstream stream);

  /// `stream` is not being captured.
  const Mark& mark_of(CUstream stream);
  /// Notes that work was just queued on a stream.
  void advance(const Mark& mark, CUstream stream) const;
  /// The mark of a stream, moved past all that anyone has queued there.
  Mark mark_now(CUstream stream);
  /// Makes `stream` wait for the work queued under `mark`.
  void wait(CUstream stream, const Mark& mark) const;
  bool is_done(const Mark& mark) const;

  /// A stream that we may use, on which new work comes after that under `mark`.
  CUstream stream_after(const Mark& mark) const;
  /// Whether touching the stream of `mark` now would invalidate a capture on another.
  bool is_blocked(const Mark& mark) const;
  /// The same for another library's stream, which may also be the one that is being captured.
  bool would_break_capture(CUstream stream) const;
  /// Ours alone; it never waits for the default stream unless told to.
  CUstream side_stream() const { return side_stream_; }
  /// Also ours, and never waits for anything.
  CUstream idle_stream() const { return idle_stream_; }

 private:
  Mark default_mark_ = std::make_shared<StreamMark>();
  Mark latest_mark_;
  unsigned long long latest_id_ = 0;
  std::unordered_map<unsigned long long, std::weak_ptr<StreamMark>> marks_;
  CUstream side_stream_ = nullptr;
  CUstream idle_stream_ = nullptr;
};

}  // namespace gpu
}  // namespace fusewise
