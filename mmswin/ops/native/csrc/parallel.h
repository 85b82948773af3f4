// Sharing numbered tasks among threads. Which thread takes which task varies from run to run, so
// a task may write only what no other task touches.
#pragma once

#include <atomic>

#include "kernels.h"

void run_on_each_thread(Team team, void (*work)(void*), void* data);

class Tasks {
 public:
  explicit Tasks(Index count) : count_(count) {}

  bool take(Index& task) { return (task = next_.fetch_add(1, std::memory_order_relaxed)) < count_; }
  bool all_taken() const { return next_.load(std::memory_order_relaxed) >= count_; }

 private:
  const Index count_;
  std::atomic<Index> next_{0};
};

// Run worker(tasks) on each thread. A worker takes tasks until none is left, or returns at once if
// it cannot get its memory. The result says whether every task was done.
template <class Worker>
bool share_tasks(Team team, Index count, Worker worker) {
  Tasks tasks(count);
  auto work = [&] {
    if (!tasks.all_taken()) worker(tasks);
  };
  if (count <= 1) team.threads = 1;
  run_on_each_thread(
      team, [](void* data) { (*static_cast<decltype(work)*>(data))(); }, &work);
  return tasks.all_taken();
}

// Run body(start, stop) over [0, length) in steps, for work that needs no memory of its own.
template <class Body>
bool share_range(Team team, Index length, Index step, Body body) {
  return share_tasks(team, (length + step - 1) / step, [&](Tasks& tasks) {
    for (Index task; tasks.take(task);) {
      const Index stop = (task + 1) * step;
      body(task * step, stop < length ? stop : length);
    }
  });
}
