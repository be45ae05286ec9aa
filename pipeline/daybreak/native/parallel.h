// Threads for the kernels. TensorFlow's C interface does not lend its own.
#pragma once

#include <algorithm>
#include <atomic>
#include <cfenv>
#include <condition_variable>
#include <cstdint>
#include <functional>
#include <memory>
#include <mutex>
#include <queue>
#include <thread>

namespace daybreak {

using Index = std::int64_t;

// How many threads a kernel may use, its caller among them. It is set once, before any kernel runs.
inline int threads = 1;

// Threads that sleep until they are given a task. They last as long as the process.
class Helpers {
 public:
  explicit Helpers(int count) {
    while (count--) std::thread([this] { for (;;) next()(); }).detach();
  }

  void give(std::function<void()> task) {
    const std::lock_guard lock(mutex_);
    tasks_.push(std::move(task));
    given_.notify_one();
  }

 private:
  std::function<void()> next() {
    std::unique_lock lock(mutex_);
    given_.wait(lock, [this] { return !tasks_.empty(); });
    auto task = std::move(tasks_.front());
    tasks_.pop();
    return task;
  }

  std::mutex mutex_;
  std::condition_variable given_;
  std::queue<std::function<void()>> tasks_;
};

// Call work(start, stop) for each chunk of [0, count). The chunks are the same with any number of threads.
inline void in_chunks(Index count, Index chunk, const std::function<void(Index, Index)>& work) {
  struct Progress {
    std::atomic<Index> taken{0}, done{0};
  };
  static Helpers* helpers = new Helpers(threads - 1);
  const Index chunks = (count + chunk - 1) / chunk;
  const auto progress = std::make_shared<Progress>();  // a helper may wake after this call, to find nothing left
  std::fenv_t rounding;  // TensorFlow flushes tiny numbers to zero, and a result must not depend on its thread
  std::fegetenv(&rounding);
  const auto help = [=, &work] {
    std::fesetenv(&rounding);
    for (Index at; (at = progress->taken++) < chunks; ++progress->done)
      work(at * chunk, std::min(count, (at + 1) * chunk));
  };
  for (Index helper = 1; helper < std::min<Index>(threads, chunks); ++helper) helpers->give(help);
  help();
  while (progress->done < chunks) std::this_thread::yield();
}

}  // namespace daybreak
