#include "pjrt/options.h"

enum { WIRE_VARINT = 0, WIRE_BYTES = 2 };
enum { OPTIONS_TUPLED = 2, OPTIONS_BUILD = 3, OPTIONS_PORTABLE = 4, OPTIONS_OVERRIDES = 7 };
enum { BUILD_DEVICE = 1, BUILD_REPLICAS = 4, BUILD_PARTITIONS = 5, BUILD_ASSIGNMENT = 9 };
enum { ASSIGNMENT_REPLICAS = 1, ASSIGNMENT_PARTITIONS = 2, ASSIGNMENT_DEVICES = 3, DEVICES_ID = 1 };
enum { MAP_KEY = 1, MAP_VALUE = 2, OVERRIDE_BOOL = 2 };

// A TPU keeps their addresses in a small memory. JAX has the same bound.
enum { MOST_PLAIN_ARGUMENTS = 2000 };

static void add_varint(Text *out, uint64_t value) {
  do {
    text_add(out, &(char){(char)((value & 0x7f) | (value > 0x7f ? 0x80 : 0))}, 1);
  } while (value >>= 7);
}

static void add_number(Text *out, int field, int64_t value) {
  add_varint(out, field << 3 | WIRE_VARINT);
  add_varint(out, value);
}

// Frees the message.
static void add_message(Text *out, int field, Text *message) {
  add_varint(out, field << 3 | WIRE_BYTES);
  add_varint(out, message->bytes.count);
  text_add(out, message->bytes.items, message->bytes.count);
  out->failed |= message->failed;
  text_free(message);
}

static void set_flag(Text *out, const char *flag, bool value) {
  Text key = {0};
  Text override = {0};
  Text entry = {0};
  text_add(&key, flag, strlen(flag));
  add_number(&override, OVERRIDE_BOOL, value);
  add_message(&entry, MAP_KEY, &key);
  add_message(&entry, MAP_VALUE, &override);
  add_message(out, OPTIONS_OVERRIDES, &entry);
}

static void assign_devices(Text *build, const Team *team) {
  Text devices = {0};
  for (int i = 0; i < team->size; i++) {
    add_number(&devices, DEVICES_ID, team->device_ids[i]);
  }
  Text assignment = {0};
  add_number(&assignment, ASSIGNMENT_REPLICAS, team->size);
  add_number(&assignment, ASSIGNMENT_PARTITIONS, 1);
  add_message(&assignment, ASSIGNMENT_DEVICES, &devices);
  add_message(build, BUILD_ASSIGNMENT, &assignment);
  add_number(build, BUILD_DEVICE, -1);
}

void compile_options_write(Platform platform, CompileSettings settings, Text *out) {
  Text build = {0};
  add_number(&build, BUILD_REPLICAS, settings.team ? settings.team->size : 1);
  add_number(&build, BUILD_PARTITIONS, 1);
  if (settings.team) {
    assign_devices(&build, settings.team);
  }
  add_message(out, OPTIONS_BUILD, &build);
  add_number(out, OPTIONS_PORTABLE, !settings.team);
  // With this, fusion may skip the rounding that PyTorch does after each operator.
  set_flag(out, "xla_allow_excess_precision", false);
  if (platform == PLATFORM_CPU) {
    // maximum(1, NaN) would be 1.
    set_flag(out, "xla_cpu_enable_fast_min_max", false);
  }
  if (platform == PLATFORM_TPU && settings.argument_count > MOST_PLAIN_ARGUMENTS) {
    add_number(out, OPTIONS_TUPLED, true);
  }
  // In a message, a later field replaces an earlier one.
  if (settings.options) {
    text_add(out, settings.options->bytes.items, settings.options->bytes.count);
  }
}
