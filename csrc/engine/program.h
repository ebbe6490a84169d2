// Compiled programs: from memory, else from the disk cache, else from the plugin's compiler.
#pragma once

#include "engine/build.h"
#include "engine/value.h"

typedef struct {
  Build *build;  // Until program_wait has filled in the next two.
  Executable *executable;
  int64_t memory_need;
  size_t node_count;
  int team;  // Zero if it has no collectives.
  uint64_t last_launch;
} Program;

// `donations` is as for print_stablehlo. A new program's build starts here, and is not waited for.
// The program stays valid until programs_evict.
Status program_find(Device *device, const Graph *g, const int *donations, Cause cause,
                    Program **out_program);
// May pause.
Status program_wait(Program *program);
bool programs_are_over_bound(const Device *device);
// Drops the least recently launched, if there are too many. No plan or flight may exist.
void programs_evict(Device *device);
