#include "parallel.h"

#include <pthread.h>

namespace {

struct Job {
  void (*work)(void*);
  void* data;
  Index threads;
};

// Each thread starts half of those that remain. If one fails to start, the others do its tasks.
void* run_as_tree(void* argument) {
  const Job job = *static_cast<Job*>(argument);
  if (job.threads <= 1) {
    job.work(job.data);
    return nullptr;
  }
  Job theirs{job.work, job.data, job.threads / 2};
  Job ours{job.work, job.data, job.threads - theirs.threads};
  pthread_t thread;
  const bool started = pthread_create(&thread, nullptr, run_as_tree, &theirs) == 0;
  run_as_tree(&ours);
  if (started) pthread_join(thread, nullptr);
  return nullptr;
}

}  // namespace

void run_on_each_thread(Team team, void (*work)(void*), void* data) {
  // torch's OpenMP threads spin between its operators, and would take the cores from any others.
  if (team.threads > 1 && team.openmp) return team.openmp(work, data, team.threads, 0);
  Job job{work, data, team.threads};
  run_as_tree(&job);
}
