// The engine's whole interface. Every call is thread-safe.
#pragma once

#include <stddef.h>

#include "base/status.h"
#include "engine/journal.h"
#include "ops/call.h"
#include "pjrt/platform.h"

typedef struct {
  Platform platform;
  const char *plugin_path;
  int device_count;
  const char *cache_folder;  // NULL for no disk cache.
  int64_t cache_bytes;
  // Asked about ten times a second while a call waits, on the caller's thread and under no lock. It
  // may use the engine. If it says yes, the call returns STATUS_INTERRUPTED. May be NULL.
  bool (*should_stop)(int device_index);
  // Asked likewise for each call's origin, while the journal wants them. If it is negative, the
  // call asks `should_stop`.
  int (*locate)(void);
  // If not zero, the process owns only this many devices, and the indices go round them.
  int owned_count;
  Cluster cluster;
} EngineOptions;

// Must succeed once before any call that takes a device or a storage. Later calls do nothing.
Status engine_start(const EngineOptions *options);
bool engine_is_started(void);
// What the plugin calls its devices. Valid after the start.
const char *engine_device_kind(void);

typedef enum { MODE_FUSE, MODE_LAUNCH_EACH, MODE_WAIT_FOR_EACH } Mode;

// For the whole process, since a backward pass runs on autograd's threads.
void engine_set_mode(Mode mode);
Mode engine_mode(void);
// Replaces the precision of the calls that are recorded from now on. Also for the whole process.
enum { PRECISION_AS_CALLED = -1 };
void engine_set_precision(int precision);
int engine_precision(void);
// A serialised xla.CompileOptionsProto, which is merged into the defaults. What is recorded already
// is launched under the old one. After the start, options that the plugin refuses change nothing.
Status engine_set_compile_options(const char *bytes, size_t size);
bool engine_is_building(void);
// As plugin_start_profiler and plugin_stop_profiler. Valid after the start.
Status engine_start_profiler(const char *options, size_t size, void **out_session);
Status engine_stop_profiler(void *session, Text *out_trace);
// False for the types that a TPU only approximates. Valid after the start.
bool engine_computes_with(DType dtype);

#define COUNTERS(X)                             \
  X(COMPILES, "compiles")                       \
  X(COMPILE_NANOSECONDS, "compile_nanoseconds") \
  X(DISK_CACHE_HITS, "disk_cache_hits")         \
  X(LAUNCHES, "launches")                       \
  X(DONATIONS, "donations")                     \
  X(HOST_FALLBACKS, "host_fallbacks")           \
  X(TRACES, "traces")                           \
  X(LIVE_BUFFERS, "live_buffers")

#define COUNTER_ENUMERATOR(id, name) COUNTER_##id,
typedef enum { COUNTERS(COUNTER_ENUMERATOR) COUNTER_COUNT } Counter;

void engine_count(Counter counter, int64_t change);
int64_t engine_counter(Counter counter);
// Frees what dropped tensors held, so that counts are current. Also valid before the start.
void engine_collect(void);

// The bytes behind one or more tensors.
typedef struct Storage Storage;

// Nothing is allocated until something is written. Until then it reads as zeros.
Status storage_create(int device_index, DType dtype, const Shape *shape, Storage **out_storage);
// Copies `data`, which is dense and row-major.
Status storage_upload(int device_index, DType dtype, const Shape *shape, const void *data,
                      Storage **out_storage);
// Waits, raises any late error, and writes all of the storage's bytes.
Status storage_download(Storage *storage, void *out_data);
// These two serve collectives that go through the host, and are no read or upload of the user's.
// A fault stays to be raised, and its code comes with the bytes.
Status storage_peek(Storage *storage, void *out_data, int32_t *out_fault);
// Takes over `*data`, which came from engine_allocate, by setting it to NULL.
Status storage_adopt(int device_index, DType dtype, const Shape *shape, void **data,
                     Storage **out_storage);
// It goes to free().
void *engine_allocate(size_t bytes);
// Gives `target` the contents of `source`, which has as many bytes and is on the same device.
Status storage_assign(Storage *target, Storage *source);
// Only enqueues, so it is safe from any thread and under any lock.
void storage_release(Storage *storage);
int storage_device(const Storage *storage);
int64_t storage_bytes(const Storage *storage);
// Not for reading. Libraries find tied weights by address, so each storage has a range of its own.
uintptr_t storage_address(const Storage *storage);
// The live storage that is exactly this range.
Status storage_find(int device_index, uintptr_t address, int64_t bytes, Storage **out_storage);
// The type of the elements that it was last given.
Status storage_dtype(Storage *storage, DType *out_dtype);

// The caller gives it room: for MAX_RESULTS, or for a region its inputs and twice its outputs.
typedef struct {
  Result *results;
  Storage **storages;  // Of the NEW results. The caller owns them.
  int count;
} Outcome;

void outcome_release(Outcome *outcome);

// Records a call, whose tensors are all on that device. STATUS_DECLINED leaves everything as it
// was.
Status engine_record(int device_index, const Call *call, Outcome *out_outcome);
// A region of a compiled graph is a call of operator_for_regions, which is declined until it has
// been captured for that signature: the calls that this thread makes between these two, on
// stand-ins for its tensors and scalars, are joined into one. At the end, `inputs` goes on with its
// integers and a key for each draw. An exact region has its numbers compiled in, and is never
// padded.
Status engine_begin_capture(int device_index, const Call *inputs, Outcome *out_stand_ins);
Status engine_end_capture(int device_index, const Call *inputs, const Argument *results,
                          int result_count, bool is_exact);
// Must follow a successful beginning, also after an error.
Status engine_close_capture(int device_index);
bool engine_is_capturing(void);
Status engine_forget_region(int device_index, int64_t region);

// Runs all that is recorded, waits for it, and raises any late error.
Status engine_synchronize(int device_index);
// The same, but a late error stays for the next read.
Status engine_wait_for_launches(int device_index);
// The next call will start a new program.
Status engine_cut(int device_index);
// Launches all that is recorded and raises any late error, with as little waiting as that takes.
Status engine_check(int device_index);

Status engine_device_place(int device_index, DevicePlace *out_place);
// Names the devices that will run collectives together, in the order of their ranks.
Status engine_add_team(int device_index, const int *device_ids, int size, int *out_team);
// Comes before and after a collective's call. It launches all that is recorded, and raises what
// failed to launch. In lockstep it does so only when the team changes, since a program has one.
enum { ANY_TEAM = 0 };
Status engine_set_apart(int device_index, int team);
// In lockstep, programs depend only on the calls since it began, so that ranks that make the same
// calls launch the same programs. Both its beginning and its end launch all that is recorded.
Status engine_set_lockstep(int device_index, bool is_in_lockstep);
// The team of the launch that a wait last paused for, or zero, and that launch's number. It takes
// no lock, so `should_stop` may ask.
int engine_stalled_team(int device_index, uint64_t *out_launch);

// Call it when the process is about to exit. Running work gets a second to finish. If some is still
// running when C's exit handlers begin, they are skipped, since they would destroy what it uses.
void engine_prepare_for_exit(void);

typedef struct {
  int64_t current, peak, allocated, freed;  // The last two are running totals.
} Amount;

typedef struct {
  Amount bytes, allocations;
  int64_t peak_with_temporaries;  // Those of a running program.
  int64_t refusals;               // Calls that ended in STATUS_OUT_OF_MEMORY.
  int64_t limit, capacity;
} MemoryUse;

typedef enum { RESET_NOTHING, RESET_PEAKS, RESET_TOTALS } MemoryReset;

// Launches all that is recorded, so that it counts. A failure is left for the next call to raise.
Status engine_memory(int device_index, MemoryReset reset, MemoryUse *out_use);
Status engine_limit_memory(int device_index, double fraction);
