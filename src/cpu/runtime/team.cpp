// A step of a model is hundreds of kernels that take microseconds. So a thread of oneTBB's that has
// run a share stays awake for the next one, which then reaches it through one cache line.

#include "cpu/runtime/team.hpp"

#include <hwy/cache_control.h>
#include <oneapi/tbb/task_arena.h>
#include <pthread.h>

#include <atomic>
#include <chrono>
#include <thread>
#include <vector>

#include "cpu/runtime/runs.hpp"
#include "cpu/runtime/threads.hpp"

namespace fusewise::host {
namespace {

/// Longer than the serial kernels between two parallel ones.
constexpr std::chrono::microseconds time_awake{100};

/// One round of a wait. The thread that it waits for may need this core.
void relax(std::int64_t round) {
  constexpr int rounds_before_yielding = 256;
  round < rounds_before_yielding ? hwy::Pause() : std::this_thread::yield();
}

class Job {
 public:
  Job(int shares, const std::function<void(int)>& run) : run_(run), unfinished_(shares) {}

  void run(int share) {
    try {
      run_(share);
    } catch (...) {
      if (!has_failed_.test_and_set()) error_ = std::current_exception();
    }
    --unfinished_;
  }

  void finish() const {
    for (std::int64_t round = 0; unfinished_ > 0; ++round) relax(round);
    if (error_) std::rethrow_exception(error_);
  }

 private:
  const std::function<void(int)>& run_;
  std::atomic<int> unfinished_;
  std::atomic_flag has_failed_;
  std::exception_ptr error_;
};

/// Whoever takes a job out of it runs that job's share.
struct alignas(line_bytes) Mailbox {
  std::atomic<Job*> job = nullptr;
  std::atomic<bool> is_watched = false;

  bool replace(Job* expected, Job* desired) {
    return job == expected && job.compare_exchange_strong(expected, desired);
  }
};

void watch(Mailbox& mailbox, int share) {
  using Clock = std::chrono::steady_clock;
  Clock::time_point last_work = Clock::now();
  for (int round = 0;; ++round) {
    if (Job* job = mailbox.job; job != nullptr && mailbox.replace(job, nullptr)) {
      job->run(share);
      last_work = Clock::now();
      round = 0;
    } else if (Clock::now() - last_work > time_awake) {
      mailbox.is_watched = false;
      // A job that came just now found the mailbox watched, and woke no other thread.
      if (mailbox.job == nullptr || mailbox.is_watched.exchange(true)) return;
    }
    relax(round);
  }
}

/// A forked child has none of TBB's threads, and one of them may have been holding a lock.
bool has_lost_threads = false;

struct Team {
  Team() {
    pthread_atfork(nullptr, nullptr, [] { has_lost_threads = true; });
  }

  /// Fails if another caller's job is waiting there.
  bool send(Job& job, int share) {
    Mailbox& mailbox = mailboxes[share];
    if (!mailbox.replace(nullptr, &job)) return false;
    if (!mailbox.is_watched && !mailbox.is_watched.exchange(true))
      arena.enqueue([&mailbox, share] { watch(mailbox, share); });
    return true;
  }

  tbb::task_arena arena{thread_count()};
  std::vector<Mailbox> mailboxes{static_cast<std::size_t>(thread_count())};
};

}  // namespace

void run_shares(int shares, const std::function<void(int)>& run) {
  static auto& team = *new Team;
  Job job(shares, run);
  const int threads = has_lost_threads ? 1 : std::min(shares, thread_count());
  std::vector<int> unsent;
  for (int share = 1; share < shares; ++share) {
    if (share >= threads || !team.send(job, share)) unsent.push_back(share);
  }
  job.run(0);
  for (const int share : unsent) job.run(share);
  for (int share = 1; share < threads; ++share) {
    if (team.mailboxes[share].replace(&job, nullptr)) job.run(share);
  }
  job.finish();
}

}  // namespace fusewise::host
