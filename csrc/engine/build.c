#include "engine/build.h"

#include <malloc.h>
#include <stdatomic.h>

#include "engine/engine.h"
#include "engine/sharing.h"
#include "engine/waiting.h"
#include "pjrt/host.h"

struct Build {
  BuildOrder order;
  atomic_int references;  // The owner's, and the thread's.
  bool is_started;
  sem_t finished;
  // The thread's until it posts.
  Status status;
  Executable *executable;
  int64_t memory_need;
};

static atomic_int running;
static atomic_llong trim_credit;  // Nanoseconds of compiling that no trim has used up.

static bool load_from_disk(const BuildOrder *order, Executable **out_executable) {
  Text bytes = {0};
  bool found = disk_cache_load(order->disk_cache, &order->stablehlo, &bytes);
  Status status = found ? plugin_deserialize(order->plugin, &bytes, out_executable) : NULL;
  text_free(&bytes);
  status_free(status);
  return found && !status;
}

static Status compile(const BuildOrder *order, Executable **out_executable) {
  engine_count(COUNTER_COMPILES, 1);
  int64_t began = monotonic_nanoseconds();
  Status status = plugin_compile(order->plugin, &order->stablehlo, order->settings, out_executable);
  int64_t nanoseconds = monotonic_nanoseconds() - began;
  engine_count(COUNTER_COMPILE_NANOSECONDS, nanoseconds);
  trim_credit += nanoseconds;
  if (status || !order->disk_cache) {
    return status;
  }
  Text bytes = {0};
  status = plugin_serialize(order->plugin, *out_executable, &bytes);
  if (!status) {
    disk_cache_store(order->disk_cache, &order->stablehlo, &bytes);
  }
  text_free(&bytes);
  status_free(status);
  return NULL;
}

static Status load_or_compile(const BuildOrder *order, Executable **out_executable) {
  journal_set_origin(order->cause.origin);
  int64_t began = journal_begin();
  bool is_loaded = order->disk_cache && load_from_disk(order, out_executable);
  engine_count(COUNTER_DISK_CACHE_HITS, is_loaded);
  TRY(is_loaded ? NULL : compile(order, out_executable));
  journal_add(began, is_loaded ? "load" : "compile", order->cause.is_variant ? "variant" : "", 0);
  return NULL;
}

static Status make_executable(Build *build) {
  const BuildOrder *order = &build->order;
  if (!build->executable) {
    TRY(order->settings.team ? sharing_acquire(order, load_or_compile, &build->executable)
                             : load_or_compile(order, &build->executable));
  }
  return plugin_memory_need(build->order.plugin, build->executable, &build->memory_need);
}

// More compiles than cores would only take more memory.
static sem_t free_cores;
static void count_cores(void) { sem_init(&free_cores, 0, host_cores()); }

static void finish(Build *build) {
  static pthread_once_t once = PTHREAD_ONCE_INIT;
  pthread_once(&once, count_cores);
  while (sem_wait(&free_cores) != 0) {
  }
  build->status = make_executable(build);
  sem_post(&free_cores);
  sem_post(&build->finished);
}

// The compiler has freed hundreds of megabytes, which malloc would keep for its threads. A trim
// walks the whole heap, so it gets only a share of the time that compiling takes.
static void trim_heap_if_due(void) {
  enum { COMPILING_PER_TRIMMING = 20 };
  if (running == 1 && trim_credit > 0) {
    int64_t began = monotonic_nanoseconds();
    malloc_trim(0);
    trim_credit = COMPILING_PER_TRIMMING * (began - monotonic_nanoseconds());
  }
}

static void *run(void *build) {
  finish(build);
  build_release(build);
  trim_heap_if_due();
  running--;
  return NULL;
}

static void start_thread(Build *build) {
  build->is_started = true;
  build->references++;
  running++;
  pthread_t thread;
  if (pthread_create(&thread, NULL, run, build) == 0) {
    pthread_detach(thread);
    return;
  }
  build->references--;
  running--;
  finish(build);
}

Build *build_start(BuildOrder order) {
  // The disk cache tells programs apart by their text.
  const Text *options = order.settings.options;
  for (size_t i = 0; options && i < options->bytes.count; i++) {
    text_print(&order.stablehlo, "%s%02x",
               i ? "" : "// Options: ", (unsigned char)options->bytes.items[i]);
  }
  const Team *team = order.settings.team;
  for (int i = 0; team && i < team->size; i++) {
    text_print(&order.stablehlo, "%s %d", i ? "" : "// Devices:", team->device_ids[i]);
  }
  Build *build = order.stablehlo.failed ? NULL : malloc(sizeof *build);
  if (!build) {
    text_free(&order.stablehlo);
    return NULL;
  }
  *build = (Build){.order = order, .references = 1};
  sem_init(&build->finished, 0, 0);
  start_thread(build);
  return build;
}

Status build_wait(Build *build, Executable **out_executable, int64_t *out_memory_need) {
  if (!build->is_started) {
    start_thread(build);
  }
  int64_t began = journal_begin();
  Status pause = wait_for_post(&build->finished);
  journal_add(began, "wait for a program", "", 0);
  TRY(pause);
  Status status = build->status;
  build->status = NULL;
  build->is_started = false;
  if (!status) {
    *out_executable = build->executable;
    *out_memory_need = build->memory_need;
    build->executable = NULL;
  }
  return status;
}

void build_release(Build *build) {
  if (--build->references > 0) {
    return;
  }
  if (build->executable) {
    sharing_release(build->order.plugin, build->executable);
  }
  status_free(build->status);
  text_free(&build->order.stablehlo);
  sem_destroy(&build->finished);
  free(build);
}

bool builds_are_running(void) { return running > 0; }
