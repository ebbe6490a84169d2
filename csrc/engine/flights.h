// The launches that may still be running. Bounding them keeps the host from getting too far ahead.
#pragma once

#include <stdatomic.h>

#include "engine/program.h"

enum { MAX_FLIGHTS = 32 };

typedef struct {
  Event *done;
  bool is_watched;  // Whether the plugin will post `finished`.
  sem_t finished;
  int64_t bytes;
  int team;
  // Freeing a buffer would wait for the launches that use it, so it is put off until they land.
  VECTOR(Buffer *) retired;
} Flight;

typedef struct {
  Flight ring[MAX_FLIGHTS];
  uint64_t launched, landed;  // Counts. The latest launch has the number `launched`.
  int64_t bytes;
  Status failure;  // The first since the last synchronisation.
  // As engine_stalled_team gives them.
  atomic_int stalled_team;
  _Atomic uint64_t stalled_launch;
} Flights;

// May pause, before it launches. `freed_bytes` are those of the arguments that only this launch
// keeps alive.
Status flights_launch(Device *device, Program *program, Buffer *const *arguments,
                      size_t argument_count, int64_t freed_bytes, Buffer **out_results);
// Frees a buffer once the launch with this number has finished.
void flights_retire(Device *device, Buffer *buffer, uint64_t last_flight);
// For the launches up to this number. May pause.
Status flights_wait(Device *device, uint64_t last_flight);
bool flights_are_running(const Device *device);
