// A cut goes where the fewest values are live, with ties broken by a hash of the nearby operators.
// Both depend only on the neighbourhood and not on sizes, so equal stretches of the tape, such as
// a model's layers or a loop's turns, get equal cuts and share one program.
#include "engine/cutting.h"

#include <limits.h>

#include "base/hash.h"

enum {
  SHORTEST_SEGMENT = 16,
  LONGEST_SEGMENT = 128,
  // How far liveness looks. This many entries also stay pending, so their temporaries can die.
  HORIZON = 24,
  // Loops shorter than this are unrolled up to the longest segment.
  SHORT_PERIOD = 16,
};

// A second pass over the same code must not be cut by what the first pass ended with.
static void recall_opening(Tape *tape) {
  size_t place = 0;
  while (place < COUNT_OF(tape->habits.openings) &&
         tape->habits.openings[place].context != tape->habits.context) {
    place++;
  }
  tape->new_opening = NULL;
  if (place == COUNT_OF(tape->habits.openings)) {
    place = tape->habits.opening_count++ % COUNT_OF(tape->habits.openings);
    tape->new_opening = &tape->habits.openings[place];
    *tape->new_opening = (Opening){tape->habits.context, tape->habits.favourite};
  }
  const Opening *opening = &tape->habits.openings[place];
  tape->habits.favourite = opening->favourite;
  tape->searched = opening->searched;
}

void cutting_note(Tape *tape, Entry *entry) {
  uint64_t serial = ++tape->recorded;
  entry->context = tape->habits.context = tape->habits.context << 4 ^ entry->fragment->flavour;
  tape->since_forced_cut = tape_uncut(tape) ? tape->since_forced_cut + 1 : 1;
  if (tape->since_forced_cut == SHORTEST_SEGMENT) {
    recall_opening(tape);
  }
  size_t position = tape->entries.count;
  const Use *uses = tape->uses.items + tape->uses.count - entry->use_count;
  for (int i = 0; i < entry->use_count; i++) {
    Value *value = uses[i].value;
    if (!value || i == entry_fault_use(entry)) {
      continue;
    }
    uint64_t distance = serial - value->last_entry;
    if (value->last_entry && distance > 0 && distance <= HORIZON) {
      entry->crossing_change--;
      if (distance <= position) {
        tape->entries.items[position - distance].crossing_change++;
      }
    }
    value->last_entry = serial;
  }
}

Habits cutting_replace_habits(Tape *tape, Habits habits) {
  Habits earlier = tape->habits;
  tape->habits = habits;
  tape->new_opening = NULL;
  tape->recorded += HORIZON;  // No value seems recently used.
  return earlier;
}

static const Entry *uncut(const Tape *tape) { return tape->entries.items + tape->cut.entries; }

// Cutting where the last cut was needs no look ahead, so the device can start sooner. Zero if that
// place is not among the first `longest` entries.
static size_t repeat_cut(Tape *tape, size_t longest) {
  for (tape->searched = MAX(tape->searched, SHORTEST_SEGMENT - 1); tape->searched < longest;
       tape->searched++) {
    if (uncut(tape)[tape->searched].context == tape->habits.favourite) {
      return tape->searched + 1;
    }
  }
  return 0;
}

typedef struct {
  size_t position;
  int crossing;
  uint64_t rank;
  bool in_short_loop;
} Cut;

static Cut best_cut(const Tape *tape, size_t longest) {
  Cut best = {.crossing = INT_MAX};
  int crossing = 0;
  for (size_t position = 1; position <= longest; position++) {
    const Entry *last = &uncut(tape)[position - 1];
    crossing += last->crossing_change;
    if (position < SHORTEST_SEGMENT || crossing > best.crossing) {
      continue;
    }
    uint64_t rank = hash_scramble(last->context);
    bool is_tie = crossing == best.crossing && rank == best.rank;
    if (is_tie ? position - best.position < SHORT_PERIOD
               : crossing < best.crossing || rank < best.rank) {
      best = (Cut){position, crossing, rank, is_tie};
    }
  }
  return best;
}

size_t cutting_choose(Tape *tape) {
  size_t settled = tape_uncut(tape) - MIN(tape_uncut(tape), HORIZON);
  size_t count = repeat_cut(tape, MIN(settled, LONGEST_SEGMENT));
  if (!count && settled >= LONGEST_SEGMENT) {
    Cut cut = best_cut(tape, LONGEST_SEGMENT);
    count = cut.position;
    tape->habits.favourite = cut.in_short_loop ? 0 : uncut(tape)[count - 1].context;
  }
  if (count && tape->new_opening) {
    tape->new_opening->favourite = tape->habits.favourite;
    tape->new_opening->searched = count - 1;
    tape->new_opening = NULL;
  }
  return count;
}

size_t cutting_choose_now(Tape *tape) {
  size_t count = tape_uncut(tape);
  size_t repeated = repeat_cut(tape, MIN(count, LONGEST_SEGMENT));
  if (repeated || count <= LONGEST_SEGMENT / 2) {
    return repeated ? repeated : count;
  }
  return best_cut(tape, MIN(count - HORIZON, LONGEST_SEGMENT)).position;
}
