// A segment is a run of entries on the tape that becomes one program.
#pragma once

#include "engine/tape.h"

enum { MAX_WAITING_SEGMENTS = 128 };

typedef struct {
  TapeSpan span;
  VECTOR(Value *) values;  // Its inputs and results, by `local` number.
  const struct Plan *plan;
  Status failure;  // Why it has no plan.
  bool has_promised;
  bool is_located;  // Whether its program is to carry source lines.
} Segment;

// Those that have been cut and not launched. They are launched in order until none is left.
typedef struct {
  Segment items[MAX_WAITING_SEGMENTS];
  size_t first, end;
  uint64_t serial;
} Segments;

// These describe a value as the segment that is being planned will find it.
static inline bool outlives_segment(const Value *value) {
  return value->references > value->waiting_references + value->segment_references;
}
static inline bool is_segment_output(const Value *value) {
  return value->state == VALUE_PENDING && !value->promised && outlives_segment(value);
}
bool will_be_on_host(const Value *value);

// Cuts and plans the next entries. False if the segments should not wait for another.
bool segments_add(Device *device, size_t entry_count);
// Leaves its entries on the tape, and says which they are. After an error their results are still
// pending, and all segments are forgotten. May pause.
Status segments_launch_first(Device *device, TapeSpan *out_span);
// Their entries are uncut again.
void segments_forget(Device *device);
