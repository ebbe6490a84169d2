#include "engine/waiting.h"

#include "base/vector.h"

enum { SECOND = 1000000000, PAUSE_PERIOD = SECOND / 10 };

// It spans calls, so that a long run of short waits pauses too.
static _Thread_local int64_t next_pause;

int64_t read_clock(clockid_t clock) {
  struct timespec now;
  clock_gettime(clock, &now);
  return now.tv_sec * SECOND + now.tv_nsec;
}

int64_t monotonic_nanoseconds(void) { return read_clock(CLOCK_MONOTONIC); }

// POSIX's timed waits take the wall clock, which may jump, so it only carries what is left.
static struct timespec deadline(void) {
  int64_t left = next_pause - monotonic_nanoseconds();
  int64_t end = read_clock(CLOCK_REALTIME) + MAX(left, 0);
  return (struct timespec){end / SECOND, end % SECOND};
}

static Status take_pause(void) {
  next_pause = monotonic_nanoseconds() + PAUSE_PERIOD;
  return STATUS_PAUSE;
}

Status wait_for_post(sem_t *semaphore) {
  struct timespec end = deadline();
  return sem_timedwait(semaphore, &end) == 0 ? NULL : take_pause();
}

Status wait_for_lock(pthread_mutex_t *lock) {
  if (pthread_mutex_trylock(lock) == 0) {
    return NULL;
  }
  struct timespec end = deadline();
  return pthread_mutex_timedlock(lock, &end) == 0 ? NULL : take_pause();
}
