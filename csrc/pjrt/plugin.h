// A loaded PJRT plugin: its devices, buffers and executables. All calls are thread-safe.
#pragma once

#include <semaphore.h>

#include "base/dtype.h"
#include "base/shape.h"
#include "base/status.h"
#include "base/text.h"
#include "pjrt/platform.h"

typedef struct Plugin Plugin;
typedef struct PJRT_Buffer Buffer;
typedef struct PJRT_Event Event;
typedef struct PJRT_LoadedExecutable Executable;

// A plugin cannot be unloaded, so it lives as long as the process.
// Its `name_count` indices go round its `device_count` devices.
Status plugin_open(Platform platform, const char *path, int device_count, int name_count,
                   const Cluster *cluster, Plugin **out_plugin);
Status plugin_device_place(const Plugin *plugin, int device, DevicePlace *out_place);
// Everything besides the program on which a serialised executable depends.
const Text *plugin_fingerprint(const Plugin *plugin);
const char *plugin_device_kind(const Plugin *plugin);
// Zero if the plugin does not say.
int64_t plugin_memory_limit(const Plugin *plugin, int device);

// `data` is row-major, and is free again on return.
Status plugin_upload(const Plugin *plugin, int device, DType dtype, const Shape *shape,
                     const void *data, Buffer **out_buffer);
// The same, but on success the plugin owns `data`, which came from host_allocate. The CPU plugin
// uses it as the buffer, and the others copy it in the background.
Status plugin_adopt(const Plugin *plugin, int device, DType dtype, const Shape *shape, void *data,
                    Buffer **out_buffer);
// Waits for the buffer, and writes it row-major.
Status plugin_download(const Plugin *plugin, Buffer *buffer, int rank, void *out_data, size_t size);
// May wait for launches that use the buffer.
void plugin_free_buffer(const Plugin *plugin, Buffer *buffer);

// The devices that run a program together.
typedef struct {
  int size;
  int device_ids[];
} Team;

typedef struct {
  const Text *options;  // A serialised xla.CompileOptionsProto to merge into the defaults, or NULL.
  int argument_count;
  const Team *team;  // NULL for a program that runs on any one device.
} CompileSettings;

Status plugin_compile(const Plugin *plugin, const Text *stablehlo, CompileSettings settings,
                      Executable **out_executable);
Status plugin_serialize(const Plugin *plugin, Executable *executable, Text *out_bytes);
Status plugin_deserialize(const Plugin *plugin, const Text *bytes, Executable **out_executable);
// The bytes that a launch allocates beyond its arguments.
Status plugin_memory_need(const Plugin *plugin, Executable *executable, int64_t *out_bytes);
void plugin_free_executable(const Plugin *plugin, Executable *executable);

// Returns before the work is done. `out_done` must go to plugin_wait.
Status plugin_launch(const Plugin *plugin, int device, Executable *executable,
                     Buffer *const *arguments, size_t argument_count, Buffer **out_results,
                     Event **out_done);
bool plugin_is_done(const Plugin *plugin, Event *event);
// Posts once, from any thread. False if the plugin cannot.
bool plugin_post_when_done(const Plugin *plugin, Event *event, sem_t *semaphore);
// Frees the event.
Status plugin_wait(const Plugin *plugin, Event *event);

// `options` is a serialised ProfileOptions. The session is NULL if the plugin has no profiler.
Status plugin_start_profiler(const Plugin *plugin, const char *options, size_t options_size,
                             void **out_session);
// Ends the session, and appends a serialised XSpace.
Status plugin_stop_profiler(const Plugin *plugin, void *session, Text *out_trace);
