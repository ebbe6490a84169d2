#include "engine/program.h"

#include "engine/device.h"
#include "engine/sharing.h"
#include "ir/collective.h"
#include "ir/print.h"

// The CPU plugin maps a few regions a kernel, and Linux allows a process 65,530.
enum { MAX_PROGRAMS = 2048, MAX_PROGRAM_NODES = 200000 };

static Status add_program(Device *device, const Graph *g, const int *donations, const Key *key,
                          BuildOrder order, Program **out_program) {
  int team = graph_team(g);
  TRY(team ? teams_find(&device->teams, team, &order.settings.team) : NULL);
  Status status = print_stablehlo(g, donations, journal_print_location, &order.stablehlo);
  if (status) {
    text_free(&order.stablehlo);
    return status;
  }
  Program program = {.build = build_start(order), .node_count = g->nodes.count, .team = team};
  if (!program.build) {
    return STATUS_NO_HOST_MEMORY;
  }
  *out_program = table_insert(&device->programs, key, &program, sizeof program);
  if (!*out_program) {
    build_release(program.build);
    return STATUS_NO_HOST_MEMORY;
  }
  device->program_nodes += program.node_count;
  return NULL;
}

Status program_find(Device *device, const Graph *g, const int *donations, Cause cause,
                    Program **out_program) {
  BuildOrder order = {device->plugin, device->disk_cache, .settings = {device->compile_options},
                      .cause = cause};
  Key key = {0};
  key_add(&key, (uintptr_t)device->compile_options);
  graph_add_to_key(g, &key);
  for (Ref ref = 1; ref < graph_end(g); ref++) {
    if (graph_node(g, ref)->opcode == IR_PARAMETER) {
      key_add(&key, (uint64_t)donations[order.settings.argument_count++]);
    }
  }
  *out_program = table_find(&device->programs, &key);
  Status status = *out_program ? NULL : add_program(device, g, donations, &key, order, out_program);
  free(key.words.items);
  return status;
}

Status program_wait(Program *program) {
  if (program->build) {
    TRY(build_wait(program->build, &program->executable, &program->memory_need));
    build_release(program->build);
    program->build = NULL;
  }
  return NULL;
}

static bool exceeds(const Device *device, size_t fraction) {
  return device->programs.count > MAX_PROGRAMS / fraction ||
         (device->platform == PLATFORM_CPU && device->program_nodes > MAX_PROGRAM_NODES / fraction);
}

bool programs_are_over_bound(const Device *device) { return exceeds(device, 1); }

typedef struct {
  Device *device;
  uint64_t launched_by;
} Eviction;

static bool evict_if_old(void *record, void *context) {
  const Program *program = record;
  const Eviction *eviction = context;
  if (program->last_launch > eviction->launched_by || !exceeds(eviction->device, 2)) {
    return false;
  }
  eviction->device->program_nodes -= program->node_count;
  if (program->build) {
    build_release(program->build);
  } else {
    sharing_release(eviction->device->plugin, program->executable);
  }
  return true;
}

void programs_evict(Device *device) {
  if (!programs_are_over_bound(device)) {
    return;
  }
  uint64_t now = device->flights.launched;
  for (uint64_t age = now; exceeds(device, 2); age = age * 3 / 4) {
    table_remove_if(&device->programs, evict_if_old, &(Eviction){device, now - age});
  }
}
