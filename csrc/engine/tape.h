// The calls that have been recorded and not yet launched.
#pragma once

#include "engine/access.h"
#include "ops/fragment.h"

typedef struct {
  Value *value;  // A reference, or NULL for a tensor that the entry neither reads nor writes.
  const Access *access;
} Use;

// An entry's uses are the call's tensors, the fault code so far, then one value for each output
// of the fragment. Its scalars are the call's, then the starts of each use's access.
typedef struct {
  const Fragment *fragment;  // NULL once cancelled.
  int use_count, scalar_count, call_scalar_count;
  int origin;
  bool is_novel;        // Whether its signature was new.
  uint64_t context;     // A hash of the latest few operators.
  int crossing_change;  // Of the number of values that a cut would cross, from before it to after.
} Entry;

static inline int entry_fault_use(const Entry *entry) { return entry->fragment->tensor_count; }
static inline int entry_first_output(const Entry *entry) { return entry_fault_use(entry) + 1; }

typedef struct {
  size_t entries, uses, scalars;
} TapeSpan;

// How the calls after a forced cut began, and where they were cut when first seen.
typedef struct {
  uint64_t context, favourite;
  size_t searched;
} Opening;

// What earlier calls have taught the choice of cuts.
typedef struct {
  uint64_t context;
  uint64_t favourite;    // The context of the latest chosen cut, or zero.
  Opening openings[64];  // The latest.
  size_t opening_count;
} Habits;

typedef struct {
  VECTOR(Entry) entries;
  VECTOR(Use) uses;
  VECTOR(Number) scalars;
  TapeSpan cut;       // The front, which segments have taken.
  uint64_t recorded;  // Entries ever. The latest has this serial number.
  Habits habits;
  Opening *new_opening;  // The current one, if it is new and no cut has followed.
  size_t since_forced_cut;
  size_t searched;  // The uncut entries that are known not to end with it.
  // Of dropped tensors that entries still read: since the latest cut, and before it.
  int64_t held_bytes, held_by_segments;
  // What a pause leaves to be resumed, so that no cut depends on timing.
  bool is_due;               // Whether the segments are to be launched.
  size_t suspects, attempt;  // What is left of a failed segment, and how much is tried at once.
  bool is_overflowing;       // Whether a bound asked for the whole tape.
  bool is_behind;            // The latest tape_advance paused, and should be repeated.
  Status failure;            // The first that has not been raised.
} Tape;

static inline size_t tape_uncut(const Tape *tape) {
  return tape->entries.count - tape->cut.entries;
}

// Appends an entry whose uses and scalars are already on the tape. There must be room for it.
void tape_append(Tape *tape, Entry entry);
// Launches as much as the mode and the bounds on pending work ask for. A pause only sets
// `is_behind`.
Status tape_advance(Device *device);
// Launches what keeps too much dropped memory alive. May pause.
Status tape_bound_memory(Device *device);
// Leaves no entry for a later segment, though new programs may still wait. May pause.
Status tape_cut_all(Device *device);
// Launches everything, unless it pauses. A failure stays in the tape, to be taken.
Status tape_drain(Device *device);
Status tape_take_failure(Tape *tape);
