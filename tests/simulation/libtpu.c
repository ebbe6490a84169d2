// A simulation of libtpu: XLA's CPU plugin, behind what libtpu is documented to do differently.
// It reads these variables:
//   SIMULATED_DEVICES   how many the host has
//   SIMULATED_MEMORY    each one's bytes
//   SIMULATED_LOG       a folder for the start's settings and for each program, if set
//   SIMULATED_FAILURE   a message with which to fail at the start, if set
//   SIMULATED_DRY_RUN   1 to compile programs and run none
#include <dlfcn.h>
#include <pthread.h>
#include <search.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>
#include <unistd.h>

#include "pjrt/profiler.h"
#include "ragged.h"

enum { MOST_PLAIN_ARGUMENTS = 2000, LATENESS_MICROSECONDS = 300 };

static const PJRT_Api *cpu;
static PJRT_Api api;
static PJRT_Client *client;

#define ARGUMENTS(name, function, ...) \
  PJRT_##function##_Args name = {.struct_size = PJRT_##function##_Args_STRUCT_SIZE, __VA_ARGS__}

// What is known about an error of ours, a buffer or a launch's event, by its address.
typedef struct {
  const void *address;
  int64_t number;  // An error's code, a buffer's bytes, or when an event is ready.
  const char *message;
} Note;

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static void *notes;
static _Atomic int64_t bytes_in_use;

static int by_address(const void *a, const void *b) {
  uintptr_t left = (uintptr_t)((const Note *)a)->address;
  uintptr_t right = (uintptr_t)((const Note *)b)->address;
  return (left > right) - (left < right);
}

static const void *add_note(const void *address, int64_t number, const char *message) {
  Note *note = malloc(sizeof *note);
  *note = (Note){address ? address : note, number, message};
  pthread_mutex_lock(&lock);
  tsearch(note, &notes, by_address);
  pthread_mutex_unlock(&lock);
  return note->address;
}

// Zeroed if there is none.
static Note find_note(const void *address, bool removes) {
  pthread_mutex_lock(&lock);
  Note **node = (Note **)tfind(&(Note){address}, &notes, by_address);
  Note *kept = node ? *node : NULL;
  Note found = kept ? *kept : (Note){0};
  if (kept && removes) {
    tdelete(kept, &notes, by_address);
    free(kept);
  }
  pthread_mutex_unlock(&lock);
  return found;
}

static PJRT_Error *refuse(const char *message) {
  return (PJRT_Error *)add_note(NULL, PJRT_Error_Code_INVALID_ARGUMENT, message);
}

static void error_message(PJRT_Error_Message_Args *args) {
  if ((args->message = find_note(args->error, false).message)) {
    args->message_size = strlen(args->message);
  } else {
    cpu->PJRT_Error_Message(args);
  }
}

static PJRT_Error *error_code(PJRT_Error_GetCode_Args *args) {
  args->code = (PJRT_Error_Code)find_note(args->error, false).number;
  return args->code ? NULL : cpu->PJRT_Error_GetCode(args);
}

static void error_destroy(PJRT_Error_Destroy_Args *args) {
  if (!find_note(args->error, true).message) {
    cpu->PJRT_Error_Destroy(args);
  }
}

static int64_t setting(const char *name) {
  const char *text = getenv(name);
  return text ? strtoll(text, NULL, 10) : 0;
}

static FILE *open_log(const char *name) {
  static atomic_int count;
  char path[4096];
  snprintf(path, sizeof path, "%s/%s-%d-%05d", getenv("SIMULATED_LOG") ?: "", name, getpid(),
           count++);
  return fopen(getenv("SIMULATED_LOG") ? path : "/dev/null", "we");
}

static int64_t product_of(const char *variable) {
  int64_t product = getenv(variable) != NULL;
  for (char *next = getenv(variable); next && *next; next += *next == ',') {
    product *= strtoll(next, &next, 10);
  }
  return product;
}

static int64_t length_of(const char *variable, int64_t unset) {
  const char *listed = getenv(variable);
  int64_t count = listed ? 1 : unset;
  for (; listed && *listed; listed++) {
    count += *listed == ',';
  }
  return count;
}

static bool is_known_option(const PJRT_NamedValue *option, FILE *log) {
  static const char *const texts[] = {"ml_framework_name", "ml_framework_version"};
  static const char *const integers[] = {"max_inflight_computations", "premapped_buffer_size"};
  bool is_text = option->type == PJRT_NamedValue_kString;
  if (is_text) {
    fprintf(log, "%s=%.*s\n", option->name, (int)option->value_size, option->string_value);
  } else {
    bool is_list = option->type == PJRT_NamedValue_kInt64List;
    fprintf(log, "%s=%lld\n", option->name,
            (long long)(is_list ? option->int64_array_value[0] : option->int64_value));
  }
  const char *const *known = is_text ? texts : integers;
  return !strcmp(option->name, known[0]) || !strcmp(option->name, known[1]);
}

#include "dry_run.h"
#include "nodes.h"

static PJRT_Error *create_client(PJRT_Client_Create_Args *args) {
  FILE *log = open_log("start");
  bool knows_options = true;
  for (size_t i = 0; i < args->num_options; i++) {
    knows_options &= is_known_option(&args->create_options[i], log);
  }
  for (char **variable = environ; *variable; variable++) {
    fprintf(log, "%s\n", strstr(*variable, "TPU_") ? *variable : "");
  }
  PJRT_Error *error = args->kv_put_callback ? meet_other_node(args, log) : NULL;
  fclose(log);
  if (error) {
    return error;
  }
  // Only a CUDA plugin is lent a store, and it has other options.
  knows_options |= args->kv_put_callback != NULL;
  int64_t count = length_of("TPU_VISIBLE_CHIPS", setting("SIMULATED_DEVICES"));
  if (getenv("SIMULATED_FAILURE") || !knows_options) {
    return refuse(knows_options ? getenv("SIMULATED_FAILURE") : "an unknown client option");
  }
  if (count < setting("SIMULATED_DEVICES") &&
      (product_of("TPU_CHIPS_PER_PROCESS_BOUNDS") != count ||
       product_of("TPU_PROCESS_BOUNDS") != length_of("TPU_PROCESS_ADDRESSES", 1))) {
    return refuse("the bounds do not match the visible chips");
  }
  static const char name[] = "cpu_device_count";
  args->create_options = &(PJRT_NamedValue){
      PJRT_NamedValue_STRUCT_SIZE, NULL, name, strlen(name), PJRT_NamedValue_kInt64,
      .int64_value = count,        1};
  args->num_options = 1;
  error = cpu->PJRT_Client_Create(args);
  client = args->client;
  return error;
}

static PJRT_Error *platform_name(PJRT_Client_PlatformName_Args *args) {
  args->platform_name = "tpu";
  args->platform_name_size = strlen(args->platform_name);
  return NULL;
}

static PJRT_Error *device_kind(PJRT_DeviceDescription_Kind_Args *args) {
  args->device_kind = "TPU, simulated";
  args->device_kind_size = strlen(args->device_kind);
  return NULL;
}

static PJRT_Error *memory_stats(PJRT_Device_MemoryStats_Args *args) {
  args->bytes_in_use = bytes_in_use;
  args->bytes_limit = setting("SIMULATED_MEMORY");
  args->bytes_limit_is_set = true;
  return NULL;
}

static int64_t size_of(PJRT_Buffer *buffer) {
  ARGUMENTS(measure, Buffer_OnDeviceSizeInBytes, .buffer = buffer);
  return cpu->PJRT_Buffer_OnDeviceSizeInBytes(&measure) ? 0
                                                        : (int64_t)measure.on_device_size_in_bytes;
}

static void count_buffer(PJRT_Buffer *buffer) {
  add_note(buffer, size_of(buffer), NULL);
  bytes_in_use += size_of(buffer);
}

static PJRT_Error *destroy_buffer(PJRT_Buffer_Destroy_Args *args) {
  bytes_in_use -= find_note(args->buffer, true).number;
  return cpu->PJRT_Buffer_Destroy(args);
}

// The devices share one count, so this is exact for a process that uses one.
static PJRT_Error *require_room(void) {
  return bytes_in_use <= setting("SIMULATED_MEMORY")
             ? NULL
             : (PJRT_Error *)add_note(NULL, PJRT_Error_Code_RESOURCE_EXHAUSTED, "HBM is exhausted");
}

static PJRT_Error *upload(PJRT_Client_BufferFromHostBuffer_Args *args) {
  if (args->type == PJRT_Buffer_Type_F64 || args->type == PJRT_Buffer_Type_C128) {
    return refuse("float64 would lose bits, and complex128 is not supported");
  }
  args->host_buffer_semantics = PJRT_HostBufferSemantics_kImmutableOnlyDuringCall;
  PJRT_Error *error = require_room();
  error = error ? error : cpu->PJRT_Client_BufferFromHostBuffer(args);
  if (!error) {
    count_buffer(args->buffer);
  }
  return error;
}

static PJRT_Error *address_of(PJRT_Buffer_OpaqueDeviceMemoryDataPointer_Args *args) {
  (void)args;
  return refuse("the host cannot read HBM");
}

static bool asks_for_row_major(const PJRT_Buffer_MemoryLayout *layout, size_t rank) {
  bool asks = layout && layout->type == PJRT_Buffer_MemoryLayout_Type_Tiled &&
              layout->tiled.minor_to_major_size == rank;
  for (size_t i = 0; asks && i < rank; i++) {
    asks = layout->tiled.minor_to_major[i] == (int64_t)(rank - 1 - i);
  }
  return asks;
}

// The device's own layout has the last axis first.
static PJRT_Error *download(PJRT_Buffer_ToHostBuffer_Args *args) {
  ARGUMENTS(shape, Buffer_Dimensions, .buffer = args->src);
  cpu->PJRT_Buffer_Dimensions(&shape);
  bool is_plain = shape.num_dims < 2 || asks_for_row_major(args->host_layout, shape.num_dims);
  args->host_layout = NULL;
  PJRT_Error *error = cpu->PJRT_Buffer_ToHostBuffer(args);
  if (error || is_plain || !args->dst_size) {
    return error;
  }
  ARGUMENTS(await, Event_Await, .event = args->event);
  cpu->PJRT_Event_Await(&await);
  size_t rows = 1;
  for (size_t i = 0; i + 1 < shape.num_dims; i++) {
    rows *= shape.dims[i];
  }
  size_t columns = shape.dims[shape.num_dims - 1];
  size_t width = args->dst_size / rows / columns;
  char *plain = memcpy(malloc(args->dst_size), args->dst, args->dst_size);
  for (size_t i = 0; i < rows * columns; i++) {
    memcpy((char *)args->dst + (i % columns * rows + i / columns) * width, plain + i * width,
           width);
  }
  free(plain);
  return NULL;
}

static const char *fault_in(const char *text, bool is_tupled) {
  int arguments = 0;
  const char *body = strstr(text, ") -> ");
  for (const char *next = text; next < body; next++) {
    arguments += *next == '%';
  }
  for (const char *cast = text; (cast = strstr(cast + 1, "bitcast_convert"));) {
    if (memmem(cast, strcspn(cast, "\n"), "i64>", 4)) {
      return "a bitcast of 64 bits is not implemented";
    }
  }
  return strstr(text, "f64>") ? "float64 would lose bits, and complex128 is not supported"
         : arguments > MOST_PLAIN_ARGUMENTS && !is_tupled ? "the arguments overflow SMEM"
                                                          : NULL;
}

static PJRT_Error *compile(PJRT_Client_Compile_Args *args) {
  char *text = strndup(args->program->code, args->program->code_size);
  FILE *log = open_log("program");
  fputs(text, log);
  fclose(log);
  // Field 2 set to true. The CPU plugin takes no tuples.
  // Unlike a TPU, it also drops NaN from a maximum unless it is told.
  static const char keep_nan[] = "\x3a\x21\x0a\x1bxla_cpu_enable_fast_min_max\x12\x02\x10";
  char *options = malloc(args->compile_options_size + sizeof keep_nan);
  memcpy(options, args->compile_options, args->compile_options_size);
  memcpy(options + args->compile_options_size, keep_nan, sizeof keep_nan);
  size_t at = 0;
  while (at < args->compile_options_size && options[at] != 2 << 3) {
    at += 2 + ((options[at] & 7) == 2 ? options[at + 1] & 127 : 0);
  }
  bool is_tupled = at < args->compile_options_size && options[at + 1];
  if (is_tupled) {
    options[at + 1] = 0;
  }
  args->compile_options = options;
  args->compile_options_size += sizeof keep_nan;
  const char *fault = fault_in(text, is_tupled);
  PJRT_Program program = *args->program;
  program.code = without_ragged_dots(text);
  program.code_size = strlen(program.code);
  args->program = &program;
  PJRT_Error *error = fault ? refuse(fault) : cpu->PJRT_Client_Compile(args);
  free(program.code);
  free(options);
  free(text);
  return error;
}

static int64_t microseconds(void) {
  struct timespec now;
  clock_gettime(CLOCK_MONOTONIC, &now);
  return now.tv_sec * 1000000 + now.tv_nsec / 1000;
}

static PJRT_Error *execute(PJRT_LoadedExecutable_Execute_Args *args) {
  ARGUMENTS(get, LoadedExecutable_GetExecutable, .loaded_executable = args->executable);
  cpu->PJRT_LoadedExecutable_GetExecutable(&get);
  ARGUMENTS(outputs, Executable_NumOutputs, .executable = get.executable);
  cpu->PJRT_Executable_NumOutputs(&outputs);
  PJRT_Error *error = require_room();
  if (!error) {
    error = setting("SIMULATED_DRY_RUN") ? pretend_to_execute(get.executable, args)
                                         : cpu->PJRT_LoadedExecutable_Execute(args);
  }
  ARGUMENTS(destroy, Executable_Destroy, .executable = get.executable);
  cpu->PJRT_Executable_Destroy(&destroy);
  if (error) {
    return error;
  }
  for (size_t i = 0; i < args->num_args; i++) {
    ARGUMENTS(donation, Buffer_IsDeleted, .buffer = args->argument_lists[0][i]);
    cpu->PJRT_Buffer_IsDeleted(&donation);
    bytes_in_use -= donation.is_deleted ? find_note(donation.buffer, true).number : 0;
  }
  for (size_t i = 0; i < outputs.num_outputs; i++) {
    count_buffer(args->output_lists[0][i]);
  }
  add_note(args->device_complete_events[0], microseconds() + LATENESS_MICROSECONDS, NULL);
  return NULL;
}

static int64_t time_left(PJRT_Event *event) {
  int64_t left = find_note(event, false).number - microseconds();
  return left > 0 ? left : 0;
}

static PJRT_Error *is_ready(PJRT_Event_IsReady_Args *args) {
  args->is_ready = false;
  return time_left(args->event) ? NULL : cpu->PJRT_Event_IsReady(args);
}

static void sleep_until_due(PJRT_Event *event) {
  while (time_left(event)) {
    usleep(time_left(event));
  }
}

static PJRT_Error *await(PJRT_Event_Await_Args *args) {
  sleep_until_due(args->event);
  return cpu->PJRT_Event_Await(args);
}

static void *call_back_late(void *copy) {
  PJRT_Event_OnReady_Args *args = copy;
  ARGUMENTS(wait, Event_Await, .event = args->event);
  args->callback(await(&wait), args->user_arg);
  free(args);
  return NULL;
}

static PJRT_Error *on_ready(PJRT_Event_OnReady_Args *args) {
  if (!time_left(args->event)) {
    return cpu->PJRT_Event_OnReady(args);
  }
  pthread_t thread;
  pthread_create(&thread, NULL, call_back_late, memcpy(malloc(sizeof *args), args, sizeof *args));
  pthread_detach(thread);
  return NULL;
}

static PJRT_Error *destroy_event(PJRT_Event_Destroy_Args *args) {
  find_note(args->event, true);
  return cpu->PJRT_Event_Destroy(args);
}

static void *create_profiler(ProfilerCreation *args) {
  FILE *log = open_log("profiler");
  fwrite(args->options, 1, args->options_size, log);
  fclose(log);
  args->session = &api;
  return NULL;
}

static void *succeed(ProfilerSession *args) {
  (void)args;
  return NULL;
}

// An XSpace with one empty plane. As in XLA, the size counts the final NUL.
static void *collect_profile(ProfilerSession *args) {
  static const char space[] = "\x0a\x0f\x12\x0d/device:TPU:0";
  args->trace = space;
  args->trace_size = sizeof space;
  return NULL;
}

__attribute__((visibility("default"))) const PJRT_Api *GetPjrtApi(void) {
  static const ProfilerApi profiler = {sizeof profiler,    .create = create_profiler,
                                       .destroy = succeed, .start = succeed,
                                       .stop = succeed,    .collect = collect_profile};
  static ProfilerExtension extension = {{sizeof extension, PJRT_Extension_Type_Profiler},
                                        &profiler};
  void *library = dlopen(CPU_PLUGIN_PATH, RTLD_NOW | RTLD_LOCAL);
  cpu = ((const PJRT_Api *(*)(void))dlsym(library, "GetPjrtApi"))();
  api = *cpu;
  api.extension_start = &extension.base;
  api.PJRT_Error_Message = error_message;
  api.PJRT_Error_GetCode = error_code;
  api.PJRT_Error_Destroy = error_destroy;
  api.PJRT_Client_Create = create_client;
  api.PJRT_Client_PlatformName = platform_name;
  api.PJRT_Client_Compile = compile;
  api.PJRT_Client_BufferFromHostBuffer = upload;
  api.PJRT_DeviceDescription_Kind = device_kind;
  api.PJRT_Device_MemoryStats = memory_stats;
  api.PJRT_Buffer_Destroy = destroy_buffer;
  api.PJRT_Buffer_OpaqueDeviceMemoryDataPointer = address_of;
  api.PJRT_Buffer_ToHostBuffer = download;
  api.PJRT_LoadedExecutable_Execute = execute;
  api.PJRT_Event_IsReady = is_ready;
  api.PJRT_Event_Await = await;
  api.PJRT_Event_OnReady = on_ready;
  api.PJRT_Event_Destroy = destroy_event;
  return &api;
}
