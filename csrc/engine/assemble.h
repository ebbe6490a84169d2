#pragma once

#include "engine/segment.h"

// Adds one entry to a graph. `refs` has the node of each value by its local number, or NO_NODE for
// one that has not been met. The entry's scalars take the slots from `first_scalar`.
void assemble_entry(Graph *g, Ref *refs, const Entry *entry, const Use *uses, int first_scalar);
// Joins a segment's fragments and accesses into one graph. A parameter's slot is its value's local
// number. The outputs are the results that outlive the segment, in the order of those numbers.
void assemble_segment(Graph *g, const Tape *tape, const Segment *segment);
