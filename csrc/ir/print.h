#pragma once

#include "base/text.h"
#include "ir/graph.h"

enum { NOT_DONATED = -1 };

// Prints a packed graph as a StableHLO module. Its arguments are the parameters in node order.
// `donations` has, for each, the output that reuses its buffer, or NOT_DONATED.
// `print_location` appends the location of a node that has an origin.
Status print_stablehlo(const Graph *g, const int *donations, void (*print_location)(int, Text *),
                       Text *out);
