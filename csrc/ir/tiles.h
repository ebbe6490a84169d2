#pragma once

#include "ir/graph.h"

// A RAGGED_DOT as loops over plain products, for the CPU plugin, which lacks it.
Ref ragged_dot_by_tiles(Graph *g, const Node *node, Ref left, Ref right, Ref sizes);
