// What one signature lowers to. A signature is an operator with its arguments' dtypes, sizes and
// strides, and the options that shape its code.
#pragma once

#include "ir/graph.h"
#include "ops/call.h"

// An error that only the values can show. The device computes its code, and zero means none.
typedef enum {
  FAULT_INDEX = 1,         // PyTorch raises IndexError.
  FAULT_INDEX_AS_RUNTIME,  // The same, where PyTorch raises RuntimeError.
  FAULT_ZERO_DIVISION,
  FAULT_PROBABILITIES,
  FAULT_PARAMETER,
  FAULT_RANGE,
  FAULT_PEER,
  FAULT_KIND_COUNT,
} FaultKind;

// A range that every call must keep to, since a signature does not include values.
typedef struct {
  int argument;
  double low, high;
  int high_argument;  // If not zero, this scalar takes the place of `high`.
  bool allows_non_finite;
  // Zero for a scalar, which is declined outside the range. Otherwise the argument is a tensor of
  // indices, and this is its fault code.
  int32_t fault;
} Bounds;

enum { NO_OUTPUT = -1 };

typedef struct {
  Result result;
  int output;    // In the graph. NO_OUTPUT if the result has no elements.
  int tensor;    // For a WRITTEN result: which of the call's tensors.
  Shape stored;  // For a NEW result: its axes in memory order, without those of size 1.
} FragmentResult;

typedef struct Fragment {
  // Parameter i is the call's i-th tensor, and scalar i its i-th scalar. If the fragment can
  // fault, the last output is the fault code.
  Graph graph;
  uint64_t flavour;  // A hash of the operator alone.
  int tensor_count;
  bool *reads, *overwrites;  // For each tensor. The fault code so far comes after them.
  bool can_fault, writes;
  // A captured graph takes the fault code so far as a parameter, and guards its own writes.
  bool is_joined;
  bool is_exact;      // It is never padded.
  int64_t region;     // If not zero, it is kept until that region is forgotten.
  int copied_tensor;  // If the one result is just this tensor's elements. Otherwise -1.
  int result_count;
  FragmentResult *results;
  VECTOR(Bounds) bounds;
} Fragment;

void call_add_signature(const Call *call, Key *key);
// After an error there is nothing to free.
Status fragment_lower(const Call *call, Fragment *out_fragment);
// Gives a fragment that has its results its graph, and frees `draft`. Likewise.
Status fragment_finish(Fragment *fragment, Graph *draft);
void fragment_free(Fragment *fragment);

// `detail` is appended to the message.
Status fault_status(int32_t code, const char *detail);
