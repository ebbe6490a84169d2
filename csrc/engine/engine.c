// The entry points: start-up, locking, pauses and settings.
#include <stdio.h>
#include <unistd.h>

#include "engine/capture.h"
#include "engine/device.h"
#include "engine/options.h"
#include "engine/record.h"
#include "pjrt/host.h"

static Device *devices;
static atomic_int device_count;  // Zero until the start.
static bool (*should_stop)(int);
static int (*locate)(void);
static atomic_bool is_forked_child;
static _Atomic(const Text *) compile_options;
static _Atomic Mode mode;
static atomic_int precision = PRECISION_AS_CALLED;
static _Atomic int64_t counters[COUNTER_COUNT];

void engine_set_mode(Mode new_mode) { mode = new_mode; }
Mode engine_mode(void) { return mode; }
void engine_set_precision(int new_precision) { precision = new_precision; }
int engine_precision(void) { return precision; }
void engine_count(Counter counter, int64_t change) { counters[counter] += change; }
int64_t engine_counter(Counter counter) { return counters[counter]; }
bool engine_is_started(void) { return device_count > 0; }
const char *engine_device_kind(void) { return plugin_device_kind(devices[0].plugin); }

bool engine_computes_with(DType dtype) {
  return dtype_of_parts(dtype) != DTYPE_F64 || !device_count || devices[0].platform != PLATFORM_TPU;
}

static void note_fork(void) { is_forked_child = true; }
static void watch_for_forks(void) { pthread_atfork(NULL, NULL, note_fork); }

// A child may have inherited any lock in a held state, so this comes before each of them.
static Status refuse_forked_child(void) {
  return is_forked_child
             ? status_new(
                   STATUS_FAILED,
                   "the tpu device cannot be used in a forked child, because its runtime's threads "
                   "stayed in the parent; use the 'spawn' start method")
             : NULL;
}

static Status start(const EngineOptions *options) {
  Plugin *plugin;
  TRY(plugin_open(options->platform, options->plugin_path,
                  options->owned_count ? options->owned_count : options->device_count,
                  options->device_count, &options->cluster, &plugin));
  DiskCache *disk_cache =
      options->cache_folder
          ? disk_cache_open(options->cache_folder, options->cache_bytes, plugin_fingerprint(plugin))
          : NULL;
  devices = calloc(options->device_count, sizeof *devices);
  if (!devices) {
    return STATUS_NO_HOST_MEMORY;
  }
  for (int index = 0; index < options->device_count; index++) {
    Device *device = &devices[index];
    int64_t capacity = plugin_memory_limit(plugin, index);
    capacity = capacity ? capacity : host_memory_total();
    *device = (Device){.lock = PTHREAD_MUTEX_INITIALIZER,
                       .index = index,
                       .platform = options->platform,
                       .plugin = plugin,
                       .disk_cache = disk_cache,
                       .compile_options = compile_options,
                       .memory = {.limit = capacity, .capacity = capacity}};
    TRY(storage_new(device, VALUE_UNSET, DTYPE_I32, &(Shape){0}, &device->fault));
  }
  should_stop = options->should_stop;
  locate = options->locate;
  device_count = options->device_count;
  return NULL;
}

Status engine_start(const EngineOptions *options) {
  static pthread_once_t once = PTHREAD_ONCE_INIT;
  static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
  pthread_once(&once, watch_for_forks);
  TRY(refuse_forked_child());
  pthread_mutex_lock(&lock);
  Status status = engine_is_started() ? NULL : start(options);
  pthread_mutex_unlock(&lock);
  return status;
}

static Status enter(int index) {
  TRY(refuse_forked_child());
  if (index < 0 || index >= device_count) {
    return status_new(STATUS_FAILED, "there is no tpu:%d, since the device count is %d", index,
                      device_count);
  }
  if (journal_level() >= JOURNAL_ORIGINS) {
    int origin = locate();
    TRY(origin < 0 ? STATUS_PAUSE : NULL);
    journal_set_origin(origin);
  }
  TRY(wait_for_lock(&devices[index].lock));
  collect_released(&devices[index]);
  return NULL;
}

static Status leave(Device *device, Status status) {
  device->memory.refusals += status && status->code == STATUS_OUT_OF_MEMORY;
  pthread_mutex_unlock(&device->lock);
  return status;
}

static bool resumes(int index) {
  if (should_stop && should_stop(index)) {
    devices[index].was_interrupted = true;
    return false;
  }
  return true;
}

// Returns the status of `expression`, which sees `device` locked, and is repeated after a pause.
#define RETURN_LOCKED(index, expression)               \
  for (;;) {                                           \
    Status locked_status = enter(index);               \
    if (!locked_status) {                              \
      Device *device = &devices[index];                \
      locked_status = leave(device, (expression));     \
    }                                                  \
    if (!is_pause(locked_status) || !resumes(index)) { \
      return locked_status;                            \
    }                                                  \
  }

// False if another thread has the device.
static bool try_to_enter(Device *device) {
  return !is_forked_child && pthread_mutex_trylock(&device->lock) == 0;
}

void engine_collect(void) {
  for (int index = 0; index < device_count; index++) {
    if (try_to_enter(&devices[index])) {
      collect_released(&devices[index]);
      leave(&devices[index], NULL);
    }
  }
}

static bool is_busy(void) {
  bool busy = builds_are_running();
  for (int index = 0; index < device_count && !busy; index++) {
    busy = !try_to_enter(&devices[index]);
    if (!busy) {
      busy = flights_are_running(&devices[index]);
      leave(&devices[index], NULL);
    }
  }
  return busy && !is_forked_child;
}

static void exit_now_if_busy(int exit_status, void *unused) {
  (void)unused;
  if (is_busy()) {
    fflush(NULL);
    _exit(exit_status);
  }
}

void engine_prepare_for_exit(void) {
  for (int milliseconds = 0; milliseconds < 1000 && is_busy(); milliseconds++) {
    usleep(1000);
  }
  // Handlers run newest first, and the plugin registers its own as it goes.
  on_exit(exit_now_if_busy, NULL);
}

Status storage_create(int device_index, DType dtype, const Shape *shape, Storage **out_storage) {
  RETURN_LOCKED(device_index, storage_new(device, VALUE_UNSET, dtype, shape, out_storage));
}

static Status upload(Device *device, DType dtype, const Shape *shape, const void *data,
                     Storage **out_storage) {
  TRY(capture_forbid_transfer());
  TRY(tape_bound_memory(device));
  device->epoch++;
  TRY(storage_new(device, VALUE_UNSET, dtype, shape, out_storage));
  int64_t began = journal_begin();
  Status status = (*out_storage)->bytes ? value_receive(device, (*out_storage)->value, data) : NULL;
  journal_add(began, "upload", "", (*out_storage)->bytes);
  if (status) {
    storage_release(*out_storage);
  }
  return status;
}

Status storage_upload(int device_index, DType dtype, const Shape *shape, const void *data,
                      Storage **out_storage) {
  RETURN_LOCKED(device_index, upload(device, dtype, shape, data, out_storage));
}

static Status end_epoch(Device *device) {
  Status status = device_synchronize(device);
  device->epoch += !is_pause(status);
  return status;
}

static Status download(Device *device, Storage *storage, void *out_data) {
  TRY(end_epoch(device));
  int64_t began = journal_begin();
  Status status = value_download(device, storage_value(device, storage), out_data);
  journal_add(began, "download", "", storage->bytes);
  return status;
}

Status storage_download(Storage *storage, void *out_data) {
  RETURN_LOCKED(storage->device, download(device, storage, out_data));
}

Status storage_peek(Storage *storage, void *out_data, int32_t *out_fault) {
  RETURN_LOCKED(storage->device, device_peek(device, storage, out_data, out_fault));
}

static Status adopt(Device *device, DType dtype, const Shape *shape, void **data,
                    Storage **out_storage) {
  TRY(storage_new(device, VALUE_UNSET, dtype, shape, out_storage));
  Status status = value_adopt(device, (*out_storage)->value, data);
  if (status) {
    storage_release(*out_storage);
  }
  return status;
}

Status storage_adopt(int device_index, DType dtype, const Shape *shape, void **data,
                     Storage **out_storage) {
  RETURN_LOCKED(device_index, adopt(device, dtype, shape, data, out_storage));
}

void *engine_allocate(size_t bytes) { return host_allocate(bytes); }

static Status assign(Device *device, Storage *target, const Storage *source) {
  storage_set_value(device, target, value_retain(source->value));
  return NULL;
}

Status storage_assign(Storage *target, Storage *source) {
  RETURN_LOCKED(target->device, assign(device, target, source));
}

void storage_release(Storage *storage) {
  _Atomic(Storage *) *released = &devices[storage->device].released;
  storage->next_released = atomic_load_explicit(released, memory_order_relaxed);
  while (!atomic_compare_exchange_weak(released, &storage->next_released, storage)) {
  }
}

int storage_device(const Storage *storage) { return storage->device; }
int64_t storage_bytes(const Storage *storage) { return storage->bytes; }

uintptr_t storage_address(const Storage *storage) { return storage->address; }

static Status find(const Device *device, uintptr_t address, int64_t bytes, Storage **out_storage) {
  Storage *storage = device->newest_storage;
  while (storage && (storage->address != address || storage->bytes != bytes)) {
    storage = storage->older;
  }
  *out_storage = storage;
  return storage ? NULL
                 : status_new(STATUS_FAILED,
                              "tpu memory has no address to read, so a slice of a storage cannot "
                              "be used; slice a tensor instead");
}

Status storage_find(int device_index, uintptr_t address, int64_t bytes, Storage **out_storage) {
  RETURN_LOCKED(device_index, find(device, address, bytes, out_storage));
}

static Status find_dtype(Device *device, Storage *storage, DType *out_dtype) {
  *out_dtype = storage_value(device, storage)->dtype;
  return NULL;
}

Status storage_dtype(Storage *storage, DType *out_dtype) {
  RETURN_LOCKED(storage->device, find_dtype(device, storage, out_dtype));
}

// A pause may come before the call is on the tape or after, and then it must not be added again.
static Status record_once(Device *device, const Call *call, Outcome *outcome, bool *is_recorded) {
  if (*is_recorded) {
    TRY(tape_advance(device));
  } else {
    TRY(capture_is_open() ? NULL : tape_take_failure(&device->tape));
    TRY(record_call(device, call, outcome));
    *is_recorded = true;
  }
  return device->tape.is_behind && !capture_is_open() ? STATUS_PAUSE : NULL;
}

static Status record(int device_index, const Call *call, Outcome *outcome, bool *is_recorded) {
  RETURN_LOCKED(device_index, record_once(device, call, outcome, is_recorded));
}

static const Call *with_chosen_precision(const Call *call, Call *adjusted) {
  int chosen = precision;
  if (chosen == PRECISION_AS_CALLED || !operator_has(call->op, OPERATOR_MULTIPLIES_MATRICES)) {
    return call;
  }
  *adjusted = *call;
  adjusted->precision = (Precision)chosen;
  return adjusted;
}

void outcome_release(Outcome *outcome) {
  while (outcome->count) {
    if (outcome->storages[--outcome->count]) {
      storage_release(outcome->storages[outcome->count]);
    }
  }
}

Status engine_record(int device_index, const Call *call, Outcome *out_outcome) {
  Call adjusted;
  bool is_recorded = false;
  out_outcome->count = 0;
  Status status =
      record(device_index, with_chosen_precision(call, &adjusted), out_outcome, &is_recorded);
  if (status) {
    outcome_release(out_outcome);
  }
  return status;
}

bool engine_is_capturing(void) { return capture_is_open(); }

Status engine_begin_capture(int device_index, const Call *inputs, Outcome *out_stand_ins) {
  RETURN_LOCKED(device_index, capture_begin(device, inputs, out_stand_ins));
}

Status engine_end_capture(int device_index, const Call *inputs, const Argument *results,
                          int result_count, bool is_exact) {
  Call adjusted;
  inputs = with_chosen_precision(inputs, &adjusted);
  RETURN_LOCKED(device_index, capture_end(device, inputs, results, result_count, is_exact));
}

Status engine_close_capture(int device_index) {
  RETURN_LOCKED(device_index, (capture_close(device), NULL));
}

Status engine_forget_region(int device_index, int64_t region) {
  RETURN_LOCKED(device_index, (device_forget_region(device, region), NULL));
}

Status engine_synchronize(int device_index) { RETURN_LOCKED(device_index, end_epoch(device)); }
Status engine_wait_for_launches(int device_index) {
  RETURN_LOCKED(device_index, device_finish(device));
}
Status engine_cut(int device_index) { RETURN_LOCKED(device_index, tape_cut_all(device)); }
Status engine_check(int device_index) { RETURN_LOCKED(device_index, device_check(device)); }

Status engine_device_place(int device_index, DevicePlace *out_place) {
  RETURN_LOCKED(device_index, plugin_device_place(device->plugin, device->index, out_place));
}

Status engine_add_team(int device_index, const int *device_ids, int size, int *out_team) {
  RETURN_LOCKED(device_index, teams_add(&device->teams, device_ids, size, out_team));
}

Status engine_set_apart(int device_index, int team) {
  RETURN_LOCKED(device_index, teams_set_apart(device, team));
}

Status engine_set_lockstep(int device_index, bool is_in_lockstep) {
  RETURN_LOCKED(device_index, teams_set_lockstep(device, is_in_lockstep));
}

int engine_stalled_team(int device_index, uint64_t *out_launch) {
  *out_launch = devices[device_index].flights.stalled_launch;
  return devices[device_index].flights.stalled_team;
}

static Status switch_options(Device *device, const Text *options) {
  if (device->compile_options != options) {
    TRY(tape_drain(device));
    device->compile_options = options;
  }
  return NULL;
}

static Status switch_options_on(int device_index, const Text *options) {
  RETURN_LOCKED(device_index, switch_options(device, options));
}

Status engine_set_compile_options(const char *bytes, size_t size) {
  TRY(refuse_forked_child());
  const Text *options;
  TRY(options_intern(engine_is_started() ? devices[0].plugin : NULL, bytes, size, &options));
  for (int index = 0; index < device_count; index++) {
    TRY(switch_options_on(index, options));
  }
  compile_options = options;
  return NULL;
}

bool engine_is_building(void) { return builds_are_running(); }

Status engine_start_profiler(const char *options, size_t size, void **out_session) {
  TRY(refuse_forked_child());
  return plugin_start_profiler(devices[0].plugin, options, size, out_session);
}

Status engine_stop_profiler(void *session, Text *out_trace) {
  TRY(refuse_forked_child());
  return plugin_stop_profiler(devices[0].plugin, session, out_trace);
}

Status engine_memory(int device_index, MemoryReset reset, MemoryUse *out_use) {
  RETURN_LOCKED(device_index, device_report_memory(device, reset, out_use));
}

static Status limit_memory(Device *device, double fraction) {
  double limit = fraction * (double)device->memory.capacity;
  device->memory.limit = fraction < 1 ? (int64_t)limit : device->memory.capacity;
  return NULL;
}

Status engine_limit_memory(int device_index, double fraction) {
  RETURN_LOCKED(device_index, limit_memory(device, fraction));
}
