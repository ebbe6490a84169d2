// Turns a program's text into an executable, from the disk cache or the compiler. Each build has a
// thread of its own and touches no device state, so several can run at once, or be abandoned.
#pragma once

#include "engine/disk_cache.h"
#include "pjrt/plugin.h"

typedef struct Build Build;

// For the journal.
typedef struct {
  int origin;
  bool is_variant;  // Whether the same operators have been planned before.
} Cause;

typedef struct {
  const Plugin *plugin;
  DiskCache *disk_cache;  // May be NULL.
  Text stablehlo;
  CompileSettings settings;
  Cause cause;
} BuildOrder;

// Takes over the text, also when it returns NULL for lack of memory.
Build *build_start(BuildOrder order);
// May pause. After a failure, the next call builds again. After success only build_release is
// valid.
Status build_wait(Build *build, Executable **out_executable, int64_t *out_memory_need);
// Does not wait. A build that is still running goes on to fill the disk cache.
void build_release(Build *build);
bool builds_are_running(void);
