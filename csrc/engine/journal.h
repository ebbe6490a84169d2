// What the engine spent time on, and for which line of the user's source. Closed, it costs a load.
#pragma once

#include <stdint.h>

#include "base/text.h"

struct Storage;

typedef enum {
  JOURNAL_CLOSED,
  JOURNAL_TIMES,
  JOURNAL_ORIGINS,    // Each call is also asked for its source line.
  JOURNAL_LOCATIONS,  // Programs also carry those lines, and so compile again.
} JournalLevel;

void journal_set_level(JournalLevel level);
JournalLevel journal_level(void);

// An origin numbers a source line from 1. This is the one of the thread's current call, or zero.
int journal_origin(void);
void journal_set_origin(int origin);
// Origins must be named in order. False if memory runs out.
bool journal_name_origin(const char *file, int line);
// Appends the origin as an MLIR location.
void journal_print_location(int origin, Text *out);

// Zero while the journal is closed, and then journal_add does nothing.
int64_t journal_begin(void);
// Neither text may need escapes in JSON. `name` may be empty.
void journal_add(int64_t began, const char *kind, const char *name, int64_t bytes);
// Remembers a device's largest tensors if its `bytes` are a new peak.
void journal_note_memory(const struct Storage *newest, int64_t bytes);
// Moves out one JSON object a line: the events so far, then the tensors of the latest peak.
void journal_take(Text *out_lines);
