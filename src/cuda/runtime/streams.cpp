#include "cuda/runtime/streams.hpp"

namespace fusewise {

StreamMark::StreamMark() {
  gpu::check(gpu::driver().cuEventCreate(&event, CU_EVENT_DISABLE_TIMING), "create an event");
}

StreamMark::~StreamMark() { gpu::driver().cuEventDestroy(event); }

namespace gpu {
namespace {

bool is_default(CUstream stream) { return stream == nullptr || stream == CU_STREAM_LEGACY; }

}  // namespace

Streams::Streams() {
  for (CUstream* stream : {&side_stream_, &idle_stream_}) {
    check(driver().cuStreamCreate(stream, CU_STREAM_NON_BLOCKING), "create a stream");
  }
}

bool Streams::is_capturing(CUstream stream) {
  if (is_default(stream)) return false;
  CUstreamCaptureStatus status = CU_STREAM_CAPTURE_STATUS_NONE;
  check(driver().cuStreamIsCapturing(stream, &status), "use the stream");
  return status != CU_STREAM_CAPTURE_STATUS_NONE;
}

const Mark& Streams::mark_of(CUstream stream) {
  if (is_default(stream)) return default_mark_;
  // Handles are reused after a stream is destroyed, but ids are not.
  unsigned long long id = 0;
  check(driver().cuStreamGetId(stream, &id), "use the stream");
  if (latest_mark_ && id == latest_id_) return latest_mark_;

  Mark mark = marks_[id].lock();
  if (!mark) {
    marks_[id] = mark = std::make_shared<StreamMark>();
    std::erase_if(marks_, [](const auto& entry) { return entry.second.expired(); });
  }
  latest_id_ = id;
  return latest_mark_ = std::move(mark);
}

void Streams::advance(const Mark& mark, CUstream stream) const {
  if (mark != default_mark_) check(driver().cuEventRecord(mark->event, stream), "record an event");
}

Mark Streams::mark_now(CUstream stream) {
  Mark mark = mark_of(stream);
  advance(mark, stream);
  return mark;
}

bool Streams::would_break_capture(CUstream stream) const {
  return is_default(stream) ? is_blocked(default_mark_) : is_capturing(stream);
}

void Streams::wait(CUstream stream, const Mark& mark) const {
  if (mark == default_mark_) check(driver().cuEventRecord(mark->event, nullptr), "record an event");
  check(driver().cuStreamWaitEvent(stream, mark->event, 0), "order two streams");
}

bool Streams::is_done(const Mark& mark) const {
  const CUresult status =
      mark == default_mark_ ? driver().cuStreamQuery(nullptr) : driver().cuEventQuery(mark->event);
  return status != CUDA_ERROR_NOT_READY;
}

CUstream Streams::stream_after(const Mark& mark) const {
  if (mark == default_mark_) return nullptr;
  if (mark) wait(side_stream_, mark);
  return side_stream_;
}

bool Streams::is_blocked(const Mark& mark) const {
  CUstreamCaptureStatus status = CU_STREAM_CAPTURE_STATUS_NONE;
  return mark == default_mark_ &&
         driver().cuStreamIsCapturing(nullptr, &status) == CUDA_ERROR_STREAM_CAPTURE_IMPLICIT;
}

}  // namespace gpu
}  // namespace fusewise
