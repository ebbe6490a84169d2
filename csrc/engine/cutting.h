// Where the next segment ends. Both calls look at the entries that no segment has taken yet.
#pragma once

#include "engine/tape.h"

// Sets the context of an entry that is about to be appended, and the crossings that it adds.
void cutting_note(Tape *tape, Entry *entry);
// The length of the next segment, or zero if it is too early to tell.
size_t cutting_choose(Tape *tape);
// The same, when no more entries will be waited for.
size_t cutting_choose_now(Tape *tape);
// The tape must be empty. Returns those that it had.
Habits cutting_replace_habits(Tape *tape, Habits habits);
