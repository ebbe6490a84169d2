// Primitives that the devices of a team run together. Their arrays are never padded.
#pragma once

#include "ir/builder.h"

typedef struct {
  int id;  // The engine knows which devices it stands for.
  int size;
} TeamName;

// ALL_REDUCE combines the members' arrays. ALL_GATHER joins them along the first axis.
// REDUCE_SCATTER combines them, and leaves each member its share of that axis. ALL_TO_ALL gives
// each its share of every member's array. SEND gives the second of two members the first one's
// array.
Ref ir_collective(Graph *g, Opcode opcode, Ref x, Opcode combiner, TeamName team);
bool ir_is_collective(Opcode opcode);
// The id in the graph's collectives, or zero if it has none.
int graph_team(const Graph *g);
