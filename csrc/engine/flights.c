#include "engine/flights.h"

#include "engine/device.h"

enum { MAX_FLYING_BYTES = 512 << 20 };

static Flight *flight_numbered(Flights *flights, uint64_t number) {
  return &flights->ring[number % MAX_FLIGHTS];
}

// The plugin's own wait cannot be cut short.
static Status wait_until_done(const Plugin *plugin, Flight *flight) {
  if (!flight->is_watched && !plugin_is_done(plugin, flight->done)) {
    sem_init(&flight->finished, 0, 0);
    flight->is_watched = plugin_post_when_done(plugin, flight->done, &flight->finished);
  }
  if (flight->is_watched) {
    int64_t began = journal_begin();
    Status pause = wait_for_post(&flight->finished);
    journal_add(began, "wait", "", 0);
    TRY(pause);
    sem_destroy(&flight->finished);
    flight->is_watched = false;
  }
  return NULL;
}

static Status land_oldest(Device *device) {
  Flights *flights = &device->flights;
  Flight *oldest = flight_numbered(flights, flights->landed + 1);
  Status pause = wait_until_done(device->plugin, oldest);
  if (oldest->team) {
    flights->stalled_launch = flights->landed + 1;
    flights->stalled_team = pause ? oldest->team : 0;
  }
  TRY(pause);
  flights->landed++;
  flights->bytes -= oldest->bytes;
  status_keep_first(&flights->failure, plugin_wait(device->plugin, oldest->done));
  while (oldest->retired.count) {
    plugin_free_buffer(device->plugin, oldest->retired.items[--oldest->retired.count]);
  }
  return NULL;
}

Status flights_wait(Device *device, uint64_t last_flight) {
  while (device->flights.landed < last_flight) {
    TRY(land_oldest(device));
  }
  return NULL;
}

bool flights_are_running(const Device *device) {
  const Flights *flights = &device->flights;
  bool running = false;
  for (uint64_t number = flights->landed + 1; number <= flights->launched; number++) {
    running |= !plugin_is_done(device->plugin, flights->ring[number % MAX_FLIGHTS].done);
  }
  return running;
}

void flights_retire(Device *device, Buffer *buffer, uint64_t last_flight) {
  if (last_flight <= device->flights.landed ||
      !VECTOR_PUSH(flight_numbered(&device->flights, last_flight)->retired, buffer)) {
    plugin_free_buffer(device->plugin, buffer);
  }
}

static bool should_land(Device *device) {
  Flights *flights = &device->flights;
  uint64_t flying = flights->launched - flights->landed;
  return flying == MAX_FLIGHTS || (flying > 1 && flights->bytes > MAX_FLYING_BYTES) ||
         (flying &&
          plugin_is_done(device->plugin, flight_numbered(flights, flights->landed + 1)->done));
}

Status flights_launch(Device *device, Program *program, Buffer *const *arguments,
                      size_t argument_count, int64_t freed_bytes, Buffer **out_results) {
  Flights *flights = &device->flights;
  TRY(program_wait(program));
  TRY(device_check_room(device, "a program", program->memory_need));
  while (should_land(device)) {
    TRY(land_oldest(device));
  }
  Flight *flight = flight_numbered(flights, flights->launched + 1);
  int64_t began = journal_begin();
  TRY(plugin_launch(device->plugin, device->index, program->executable, arguments, argument_count,
                    out_results, &flight->done));
  journal_add(began, "launch", "", program->memory_need);
  flight->bytes = program->memory_need + freed_bytes;
  flight->team = program->team;
  flights->bytes += flight->bytes;
  device->memory.peak_with_temporaries = MAX(device->memory.peak_with_temporaries,
                                             device->memory.bytes.current + program->memory_need);
  program->last_launch = ++flights->launched;
  engine_count(COUNTER_LAUNCHES, 1);
  return NULL;
}
