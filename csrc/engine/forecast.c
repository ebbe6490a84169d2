#include "engine/forecast.h"

#include <stdio.h>

#include "base/hash.h"
#include "base/vector.h"

typedef struct PastCall {
  uint64_t hash;
  char text[LONGEST_CALL];
} PastCall;

// One is the latest.
static PastCall *ago(const Forecast *forecast, uint64_t distance) {
  return &forecast->past[(forecast->count - distance) % FORECAST_MEMORY];
}

const char *forecast_next(const Forecast *forecast) {
  return forecast->period ? ago(forecast, forecast->period)->text : "";
}

bool forecast_is(const Forecast *forecast, const char *call) {
  return forecast->period &&
         ago(forecast, forecast->period)->hash == hash_bytes(call, strlen(call));
}

// The shortest distance at which the most of the latest calls stand again.
static uint64_t find_period(const Forecast *forecast) {
  uint64_t known = MIN(forecast->count, FORECAST_MEMORY);
  uint64_t best = 0;
  uint64_t longest = 0;
  for (uint64_t period = 1; period + longest < known; period++) {
    uint64_t length = 0;
    while (period + length < known &&
           ago(forecast, length + 1)->hash == ago(forecast, period + length + 1)->hash) {
      length++;
    }
    best = length > longest ? period : best;
    longest = MAX(longest, length);
  }
  return best;
}

bool forecast_add(Forecast *forecast, const char *call) {
  if (forecast->count == forecast->capacity && forecast->capacity < FORECAST_MEMORY) {
    size_t capacity = MAX(2 * forecast->capacity, 16);
    PastCall *past = realloc(forecast->past, capacity * sizeof *past);
    if (!past) {
      return false;
    }
    forecast->past = past;
    forecast->capacity = capacity;
  }
  bool was_right = forecast_is(forecast, call);
  forecast->count++;
  ago(forecast, 1)->hash = hash_bytes(call, strlen(call));
  snprintf(ago(forecast, 1)->text, LONGEST_CALL, "%s", call);
  forecast->period = was_right ? forecast->period : find_period(forecast);
  return true;
}

void forecast_free(Forecast *forecast) { free(forecast->past); }
