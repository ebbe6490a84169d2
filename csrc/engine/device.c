#include "engine/device.h"

#include "engine/plan.h"
#include "engine/program.h"
#include "engine/sizing.h"
#include "pjrt/host.h"

enum { MAX_FRAGMENT_NODES = 1 << 17, MAX_ACCESSES = 16384, MAX_PLANS = 4096, MAX_HISTORIES = 4096 };
// Asking the system costs about as much as touching this many bytes would.
enum { LARGE_ALLOCATION = 64 << 20 };

static double in_mebibytes(int64_t bytes) { return (double)bytes / (1 << 20); }

// Accelerate knows this error by the words " out of memory.".
Status device_out_of_memory(const Device *device, const char *what, int64_t bytes) {
  return status_new(STATUS_OUT_OF_MEMORY,
                    "tpu:%d is out of memory. It needs room for %s of %.1f MiB, and %.1f MiB of "
                    "%.1f MiB are in use",
                    device->index, what, in_mebibytes(bytes),
                    in_mebibytes(device->memory.bytes.current), in_mebibytes(device->memory.limit));
}

static void change_amount(Amount *amount, int64_t change) {
  amount->current += change;
  amount->peak = MAX(amount->peak, amount->current);
  *(change > 0 ? &amount->allocated : &amount->freed) += llabs(change);
}

void device_count_memory(Device *device, int64_t bytes) {
  change_amount(&device->memory.bytes, bytes);
  change_amount(&device->memory.allocations, bytes > 0 ? 1 : -1);
  journal_note_memory(device->newest_storage, device->memory.bytes.current);
}

static void reset_amount(Amount *amount, MemoryReset reset) {
  if (reset == RESET_PEAKS) {
    amount->peak = amount->current;
  } else if (reset == RESET_TOTALS) {
    amount->allocated = amount->freed = 0;
  }
}

Status device_report_memory(Device *device, MemoryReset reset, MemoryUse *out_use) {
  TRY(tape_drain(device));
  MemoryUse *use = &device->memory;
  reset_amount(&use->bytes, reset);
  reset_amount(&use->allocations, reset);
  use->refusals = reset == RESET_TOTALS ? 0 : use->refusals;
  use->peak_with_temporaries =
      MAX(use->bytes.peak, reset == RESET_PEAKS ? 0 : use->peak_with_temporaries);
  *out_use = *use;
  return NULL;
}

Status device_check_room(Device *device, const char *what, int64_t bytes) {
  bool fits = bytes <= device->memory.limit - device->memory.bytes.current;
  // Linux would grant the memory and later kill the process.
  if (fits && device->platform == PLATFORM_CPU && bytes > LARGE_ALLOCATION &&
      bytes + device->flights.bytes > host_memory_available()) {
    TRY(flights_wait(device, device->flights.launched));
    fits = bytes <= host_memory_available();
  }
  return fits ? NULL : device_out_of_memory(device, what, bytes);
}

Status device_no_fault(Device *device, Value **out_value) {
  if (!device->no_fault) {
    device->no_fault = value_new(device, VALUE_UNSET, DTYPE_I32, &(Shape){0});
  }
  Value *zero = *out_value = device->no_fault;
  TRY(zero ? NULL : STATUS_NO_HOST_MEMORY);
  return zero->state == VALUE_UNSET ? value_receive(device, zero, &(int32_t){0}) : NULL;
}

// Even a tiny fragment has room for 16 nodes.
static size_t weight_of(const Fragment *fragment) {
  return MAX(fragment->graph.nodes.capacity, 16) + fragment->tensor_count;
}

Status device_add_fragment(Device *device, const Call *call, Fragment *fragment,
                           const Fragment **out_kept) {
  key_clear(&device->key);
  call_add_signature(call, &device->key);
  const Fragment *kept = table_find(&device->fragments, &device->key);
  bool is_new = !kept;
  kept = is_new ? table_insert(&device->fragments, &device->key, fragment, sizeof *fragment) : kept;
  if (!is_new || !kept) {
    fragment_free(fragment);
  } else if (!kept->region) {
    device->fragment_nodes += weight_of(kept);
  }
  if (out_kept) {
    *out_kept = kept;
  }
  return kept ? NULL : STATUS_NO_HOST_MEMORY;
}

typedef struct {
  Device *device;
  int64_t region;
} Forgetting;

static bool unpin(void *record, void *context) {
  Fragment *fragment = record;
  const Forgetting *forgetting = context;
  if (fragment->region == forgetting->region) {
    fragment->region = 0;
    forgetting->device->fragment_nodes += weight_of(fragment);
  }
  return false;
}

void device_forget_region(Device *device, int64_t region) {
  table_remove_if(&device->fragments, unpin, &(Forgetting){device, region});
}

static bool free_fragment_unless_needed(void *record, void *context) {
  Fragment *fragment = record;
  Device *device = context;
  bool is_needed = fragment->region != 0;
  for (size_t i = 0; i < device->tape.entries.count && !is_needed; i++) {
    is_needed = device->tape.entries.items[i].fragment == fragment;
  }
  if (!is_needed) {
    device->fragment_nodes -= weight_of(fragment);
    fragment_free(fragment);
  }
  return !is_needed;
}

static bool is_access_off_tape(void *access, void *context) {
  const Tape *tape = context;
  for (size_t i = 0; i < tape->uses.count; i++) {
    if (tape->uses.items[i].access == access) {
      return false;
    }
  }
  return true;
}

Status device_trim_caches(Device *device) {
  bool is_over_bound = device->fragment_nodes > device->kept_fragment_nodes + MAX_FRAGMENT_NODES ||
                       device->accesses.count > device->kept_accesses + MAX_ACCESSES ||
                       device->plans.count > MAX_PLANS || programs_are_over_bound(device);
  // Segments point at plans. Launching the tape here would cut it in a new place.
  if (!is_over_bound || device->segments.end) {
    return NULL;
  }
  if (programs_are_over_bound(device)) {
    TRY(flights_wait(device, device->flights.launched));
  }
  table_clear(&device->plans, plan_free);
  table_remove_if(&device->fragments, free_fragment_unless_needed, device);
  table_remove_if(&device->accesses, is_access_off_tape, &device->tape);
  device->kept_fragment_nodes = device->fragment_nodes;
  device->kept_accesses = device->accesses.count;
  if (device->histories.count > MAX_HISTORIES) {
    table_clear(&device->histories, history_free);
  }
  programs_evict(device);
  return NULL;
}
