// The teams that a device runs collectives with, and how their programs are kept alike.
#pragma once

#include "engine/tape.h"

typedef struct {
  VECTOR(Team *) known;  // A team's id counts from one. Builds use them, so none is freed.
  int current;           // The only one that the tape may have collectives of.
  bool is_in_lockstep;
  Habits own_habits;  // Put aside meanwhile.
} Teams;

Status teams_add(Teams *teams, const int *device_ids, int size, int *out_id);
Status teams_find(const Teams *teams, int id, const Team **out_team);
// engine_set_apart and engine_set_lockstep, under the lock. They may pause.
Status teams_set_apart(Device *device, int team);
Status teams_set_lockstep(Device *device, bool is_in_lockstep);
