// Waits that pause about ten times a second, and at a signal. A pause is STATUS_INTERRUPTED: it
// unwinds to the entry point, which drops the lock, asks whether to stop, and otherwise tries
// again. Whatever can pause must therefore be safe to repeat.
#pragma once

#include <pthread.h>
#include <semaphore.h>
#include <stdbool.h>
#include <stdint.h>
#include <time.h>

#include "base/status.h"

static inline bool is_pause(const Failure *status) {
  return status && status->code == STATUS_INTERRUPTED;
}

Status wait_for_post(sem_t *semaphore);
Status wait_for_lock(pthread_mutex_t *lock);
// In nanoseconds.
int64_t read_clock(clockid_t clock);
int64_t monotonic_nanoseconds(void);
