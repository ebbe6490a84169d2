// Predicts a group's next collective from its earlier ones.
//
// Ranks that have made the same calls make the same forecast. A rank whose call is the forecast one
// launches it at once, and any other first meets its peers. So two different collectives are never
// both launched, and a loop that repeats needs no meetings.
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

enum { FORECAST_MEMORY = 4096, LONGEST_CALL = 120 };

// A zeroed one has seen no calls.
typedef struct {
  struct PastCall *past;  // A ring of the latest.
  size_t capacity;
  uint64_t count;
  uint64_t period;  // How far back the calls that are being repeated lie, or zero.
} Forecast;

// Empty if there is none. It may be cut short, and lasts until the next call is added.
const char *forecast_next(const Forecast *forecast);
bool forecast_is(const Forecast *forecast, const char *call);
// False if memory ran out.
bool forecast_add(Forecast *forecast, const char *call);
void forecast_free(Forecast *forecast);
