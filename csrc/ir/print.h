#pragma once

#include "base/text.h"
#include "ir/graph.h"

enum { NOT_DONATED = -1 };

// Appends the location of a node that has an origin.
typedef void PrintLocation(int origin, Text *out);

// Prints a packed graph as a StableHLO module. Its arguments are the parameters in node order.
// `donations` has, for each, the output that reuses its buffer, or NOT_DONATED.
Status print_stablehlo(const Graph *g, const int *donations, PrintLocation *print_location,
                       Text *out);
