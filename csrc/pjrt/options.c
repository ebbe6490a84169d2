// The few protobuf fields needed here are each shorter than 128 bytes, so tags and lengths are
// single bytes.
#include "pjrt/options.h"

enum { WIRE_VARINT = 0, WIRE_BYTES = 2 };
enum { OPTIONS_TUPLED = 2, OPTIONS_BUILD = 3, OPTIONS_PORTABLE = 4, OPTIONS_OVERRIDES = 7 };
enum { BUILD_REPLICAS = 4, BUILD_PARTITIONS = 5 };
enum { MAP_KEY = 1, MAP_VALUE = 2, OVERRIDE_BOOL = 2 };

// A TPU keeps their addresses in a small memory. JAX has the same bound.
enum { MOST_PLAIN_ARGUMENTS = 2000 };

static void add_field(Text *out, int field, int wire_type, size_t value) {
  text_add(out, (char[]){(char)(field << 3 | wire_type), (char)value}, 2);
}

static void set_flag(Text *out, const char *flag, bool value) {
  add_field(out, OPTIONS_OVERRIDES, WIRE_BYTES, strlen(flag) + 6);
  add_field(out, MAP_KEY, WIRE_BYTES, strlen(flag));
  text_add(out, flag, strlen(flag));
  add_field(out, MAP_VALUE, WIRE_BYTES, 2);
  add_field(out, OVERRIDE_BOOL, WIRE_VARINT, value);
}

void compile_options_write(Platform platform, CompileSettings settings, Text *out) {
  add_field(out, OPTIONS_BUILD, WIRE_BYTES, 4);
  add_field(out, BUILD_REPLICAS, WIRE_VARINT, 1);
  add_field(out, BUILD_PARTITIONS, WIRE_VARINT, 1);
  add_field(out, OPTIONS_PORTABLE, WIRE_VARINT, true);
  // With this, fusion may skip the rounding that PyTorch does after each operator.
  set_flag(out, "xla_allow_excess_precision", false);
  if (platform == PLATFORM_CPU) {
    // maximum(1, NaN) would be 1.
    set_flag(out, "xla_cpu_enable_fast_min_max", false);
  }
  if (platform == PLATFORM_TPU && settings.argument_count > MOST_PLAIN_ARGUMENTS) {
    add_field(out, OPTIONS_TUPLED, WIRE_VARINT, true);
  }
  // In a message, a later field replaces an earlier one.
  if (settings.options) {
    text_add(out, settings.options->bytes.items, settings.options->bytes.count);
  }
}
