// All the state of one device. Its lock guards everything but the atomic fields.
#pragma once

#include <pthread.h>
#include <stdatomic.h>

#include "engine/disk_cache.h"
#include "engine/flights.h"
#include "engine/journal.h"
#include "engine/launch.h"
#include "engine/segment.h"
#include "engine/tape.h"
#include "engine/teams.h"
#include "engine/transfer.h"
#include "engine/waiting.h"

struct Device {
  pthread_mutex_t lock;
  _Atomic(Storage *) released;
  atomic_bool was_interrupted;
  int index;
  Platform platform;
  const Plugin *plugin;
  DiskCache *disk_cache;
  const Text *compile_options;  // Interned, or NULL.
  MemoryUse memory;  // Staged uploads count, so that there is room for them at their first use.

  Storage *newest_storage;
  uint64_t addresses_used;

  Tape tape;
  Segments segments;
  // Its value is the code of the first fault since the last read, and unset if none is possible.
  Storage *fault;
  Value *no_fault;  // A real zero, so that a region needs no second program for the unset case.
  Staging staging;
  Flights flights;
  Teams teams;
  // Counts reads and uploads. Sizes that differ within one epoch are taken to be different uses of
  // the same code, as a model's layers are, and not one size that moves.
  uint64_t epoch;

  Table fragments;  // By signature.
  Table accesses;   // By view.
  Table plans;      // By segment, at its exact sizes.
  Table histories;  // By a segment's structure, whatever its sizes.
  Table programs;   // By padded graph.
  size_t fragment_nodes, program_nodes;
  size_t kept_fragment_nodes, kept_accesses;  // By the latest trim, for the tape.

  // Scratch space, kept to spare the hot path its allocations.
  Key key;
  SpareValues spare_values;
};

Status device_out_of_memory(const Device *device, const char *what, int64_t bytes);
// Counts one allocation, or with a negative size its end.
void device_count_memory(Device *device, int64_t bytes);
// engine_memory, under the lock. May pause.
Status device_report_memory(Device *device, MemoryReset reset, MemoryUse *out_use);
// Refuses an allocation that does not fit beside what is live. May pause.
Status device_check_room(Device *device, const char *what, int64_t bytes);
// A real zero for the fault code, in place of an unset one.
Status device_no_fault(Device *device, Value **out_value);
// Keeps the fragment under the call's signature, or frees it. `out_kept` may be NULL.
Status device_add_fragment(Device *device, const Call *call, Fragment *fragment,
                           const Fragment **out_kept);
// Lets a trim drop that region's fragments.
void device_forget_region(Device *device, int64_t region);
// Once a cache has passed its bound, drops what the tape does not need. May pause.
Status device_trim_caches(Device *device);
