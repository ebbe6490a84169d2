#include "engine/teams.h"

#include "engine/cutting.h"
#include "engine/device.h"

Status teams_add(Teams *teams, const int *device_ids, int size, int *out_id) {
  Team *team = malloc(sizeof *team + size * sizeof *device_ids);
  if (!team || !VECTOR_PUSH(teams->known, team)) {
    free(team);
    return STATUS_NO_HOST_MEMORY;
  }
  team->size = size;
  memcpy(team->device_ids, device_ids, size * sizeof *device_ids);
  *out_id = (int)teams->known.count;
  return NULL;
}

Status teams_find(const Teams *teams, int id, const Team **out_team) {
  if (id < 1 || (size_t)id > teams->known.count) {
    return status_new(STATUS_FAILED, "a collective names no process group of this device");
  }
  *out_team = teams->known.items[id - 1];
  return NULL;
}

Status teams_set_apart(Device *device, int team) {
  Teams *teams = &device->teams;
  bool changes = team != ANY_TEAM && teams->current != ANY_TEAM && team != teams->current;
  if (changes || !teams->is_in_lockstep) {
    TRY(tape_drain(device));
  }
  teams->current = team == ANY_TEAM ? teams->current : team;
  return tape_take_failure(&device->tape);
}

Status teams_set_lockstep(Device *device, bool is_in_lockstep) {
  Teams *teams = &device->teams;
  TRY(tape_drain(device));
  if (is_in_lockstep && !teams->is_in_lockstep) {
    // A rank that has just read would otherwise guard fewer writes than its peers.
    if (storage_value(device, device->fault)->state == VALUE_UNSET) {
      Value *zero;
      TRY(device_no_fault(device, &zero));
      storage_set_value(device, device->fault, value_retain(zero));
    }
    teams->own_habits = cutting_replace_habits(&device->tape, (Habits){0});
  } else if (!is_in_lockstep && teams->is_in_lockstep) {
    cutting_replace_habits(&device->tape, teams->own_habits);
  }
  teams->is_in_lockstep = is_in_lockstep;
  teams->current = ANY_TEAM;
  return NULL;
}
