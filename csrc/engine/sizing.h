// Decides which sizes to pad, and how far. It looks only at the calls so far, so the same calls
// give the same programs.
#pragma once

#include "engine/segment.h"
#include "ir/axes.h"

// Sets `moving` and `capacity` on the leaves of `axes`.
Status sizing_decide(Device *device, const Segment *segment, Axes *axes);
void history_free(void *history);
// Whether the segment that is being planned is never padded.
bool sizing_is_exact(const Device *device);
