#include "engine/journal.h"

#include <ctype.h>
#include <inttypes.h>
#include <stdatomic.h>
#include <unistd.h>

#include "engine/value.h"
#include "engine/waiting.h"

enum { MAX_JOURNAL_BYTES = 256 << 20, LARGEST_TENSORS = 10 };

static _Atomic JournalLevel level;
static _Thread_local int current_origin;

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static Text events, peak_tensors;
static int64_t peak_bytes;
static VECTOR(Text) locations;

void journal_set_level(JournalLevel new_level) { level = new_level; }
JournalLevel journal_level(void) { return atomic_load_explicit(&level, memory_order_relaxed); }
int journal_origin(void) { return journal_level() >= JOURNAL_ORIGINS ? current_origin : 0; }
void journal_set_origin(int origin) { current_origin = origin; }

bool journal_name_origin(const char *file, int line) {
  Text location = {0};
  text_print(&location, " loc(\"");
  for (const unsigned char *c = (const unsigned char *)file; *c; c++) {
    text_print(&location, isalnum(*c) || strchr("/._- ", *c) ? "%c" : "\\%02X", *c);
  }
  text_print(&location, "\":%d:0)", line);
  pthread_mutex_lock(&lock);
  bool is_named = !location.failed && VECTOR_PUSH(locations, location);
  pthread_mutex_unlock(&lock);
  return is_named;
}

void journal_print_location(int origin, Text *out) {
  pthread_mutex_lock(&lock);
  if (origin > 0 && (size_t)origin <= locations.count) {
    text_print(out, "%s", locations.items[origin - 1].bytes.items);
  }
  pthread_mutex_unlock(&lock);
}

// On the clock of PyTorch's traces.
int64_t journal_begin(void) { return journal_level() ? read_clock(CLOCK_REALTIME) : 0; }

void journal_add(int64_t began, const char *kind, const char *name, int64_t bytes) {
  if (!began) {
    return;
  }
  int64_t duration = read_clock(CLOCK_REALTIME) - began;
  pthread_mutex_lock(&lock);
  if (events.bytes.count < MAX_JOURNAL_BYTES) {
    text_print(&events,
               "{\"kind\":\"%s\",\"name\":\"%s\",\"origin\":%d,\"thread\":%d,\"began\":%" PRId64
               ",\"nanoseconds\":%" PRId64 ",\"bytes\":%" PRId64 "}\n",
               kind, name, journal_origin(), gettid(), began, MAX(duration, 0), bytes);
  }
  pthread_mutex_unlock(&lock);
}

static void print_tensor(const Storage *storage, int64_t total) {
  const Value *value = storage->value;
  text_print(&peak_tensors, "{\"kind\":\"tensor\",\"name\":\"%s[", dtype_info[value->dtype].name);
  for (int axis = 0; axis < value->shape.rank; axis++) {
    text_print(&peak_tensors, "%s%" PRId64, axis ? ", " : "", value->shape.sizes[axis]);
  }
  text_print(&peak_tensors, "]\",\"origin\":%d,\"bytes\":%" PRId64 ",\"peak\":%" PRId64 "}\n",
             storage->origin, storage->bytes, total);
}

static void print_largest_tensors(const Storage *newest) {
  const Storage *largest[LARGEST_TENSORS + 1] = {0};
  for (const Storage *storage = newest; storage; storage = storage->older) {
    const Storage *rising = storage->value->state == VALUE_READY ? storage : NULL;
    for (int place = 0; rising && place < LARGEST_TENSORS; place++) {
      if (!largest[place] || largest[place]->bytes < rising->bytes) {
        const Storage *displaced = largest[place];
        largest[place] = rising;
        rising = displaced;
      }
    }
  }
  peak_tensors.bytes.count = 0;
  for (int place = 0; largest[place]; place++) {
    print_tensor(largest[place], peak_bytes);
  }
}

void journal_note_memory(const Storage *newest, int64_t bytes) {
  if (journal_level() < JOURNAL_ORIGINS) {
    return;
  }
  pthread_mutex_lock(&lock);
  // In steps of a hundredth, since each look goes through every tensor.
  if (bytes > peak_bytes + peak_bytes / 100) {
    peak_bytes = bytes;
    print_largest_tensors(newest);
  }
  pthread_mutex_unlock(&lock);
}

void journal_take(Text *out_lines) {
  pthread_mutex_lock(&lock);
  *out_lines = events;
  text_print(out_lines, "%.*s", (int)peak_tensors.bytes.count,
             peak_tensors.bytes.count ? peak_tensors.bytes.items : "");
  events = (Text){0};
  peak_tensors.bytes.count = 0;
  peak_bytes = 0;
  pthread_mutex_unlock(&lock);
}
