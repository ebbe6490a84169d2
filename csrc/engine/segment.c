#include "engine/segment.h"

#include "engine/device.h"
#include "engine/plan.h"

bool will_be_on_host(const Value *value) {
  return value->host && (!value->promised || keeps_host_copy(value));
}

static bool note_use(Segment *segment, uint64_t serial, Value *value) {
  if (value->segment != serial) {
    value->segment = serial;
    value->local = (int32_t)segment->values.count;
    value->segment_references = 0;
    if (!VECTOR_PUSH(segment->values, value)) {
      return false;
    }
  }
  value->segment_references++;
  return true;
}

// Numbers the values, and writes all that the plan depends on into the device's key.
static void scan(Device *device, Segment *segment) {
  Key *key = &device->key;
  key_clear(key);
  key_add(key,
          segment->span.entries << 2 | device->teams.is_in_lockstep << 1 | segment->is_located);
  key_add(key, (uintptr_t)device->compile_options);
  uint64_t serial = ++device->segments.serial;
  const Tape *tape = &device->tape;
  const Use *use = tape->uses.items + tape->cut.uses;
  for (size_t i = 0; i < segment->span.entries; i++) {
    const Entry *entry = &tape->entries.items[tape->cut.entries + i];
    segment->span.uses += entry->use_count;
    segment->span.scalars += entry->scalar_count;
    key_add(key, (uintptr_t)entry->fragment);
    if (!entry->fragment || segment->is_located) {
      key_add(key, (uint64_t)entry->origin << 32 | (unsigned)entry->scalar_count);
    }
    for (int j = 0; j < entry->use_count; j++, use++) {
      if (entry->fragment && use->value) {
        key->failed |= !note_use(segment, serial, use->value);
      }
      if (entry->fragment && j < entry_first_output(entry)) {
        key_add(key,
                use->value ? (uint64_t)use->value->local << 1 | (use->access != NULL) : UINT64_MAX);
      }
      if (entry->fragment && use->access) {
        key_add(key, (uintptr_t)use->access);
      }
    }
  }
  for (size_t i = 0; i < segment->values.count; i++) {
    const Value *value = segment->values.items[i];
    const Padding *padding = value_expected_padding(value);
    key_add(key, (value->promised ? VALUE_READY : value->state) << 3 | (padding->count > 0) << 2 |
                     will_be_on_host(value) << 1 | outlives_segment(value));
    if (padding->count) {
      key_add_bytes(key, padding->factors, padding->count * sizeof(Factor));
    }
  }
}

static Status find_plan(Device *device, Segment *segment) {
  scan(device, segment);
  if (device->key.failed) {
    return STATUS_NO_HOST_MEMORY;
  }
  const Plan *plan = table_find(&device->plans, &device->key);
  if (!plan) {
    Plan built = {0};
    Status status = plan_build(device, segment, &built);
    plan = status ? NULL : table_insert(&device->plans, &device->key, &built, sizeof built);
    if (!plan) {
      plan_free(&built);
      return status ? status : STATUS_NO_HOST_MEMORY;
    }
  }
  segment->plan = plan;
  return NULL;
}

static void count_waiting_uses(const Use *uses, size_t count, int change) {
  for (size_t i = 0; i < count; i++) {
    Value *value = uses[i].value;
    if (value) {
      value->waiting_references += change;
      value->promised = value->waiting_references ? value->promised : NULL;
    }
  }
}

// Lets later segments be planned as if this one had been launched. A launch gives each input the
// layout that its plan expects, so a wrong promise can only cost time.
static void promise(Segment *segment, const Use *uses) {
  segment->has_promised = true;
  count_waiting_uses(uses, segment->span.uses, 1);
  const Plan *plan = segment->plan;
  for (size_t i = 0; i < plan->inputs.count; i++) {
    Value *value = segment->values.items[plan->inputs.items[i].local];
    const Padding *wanted = port_padding(&plan->inputs.items[i]);
    if (!(value->buffer || value->promised) ||
        !padding_interchangeable(value_expected_padding(value), wanted)) {
      value->promised = wanted;
    }
  }
  for (size_t i = 0; i < plan->outputs.count; i++) {
    const Port *port = &plan->outputs.items[i];
    segment->values.items[port->local]->promised = port_padding(port);
  }
}

bool segments_add(Device *device, size_t entry_count) {
  Tape *tape = &device->tape;
  Segments *segments = &device->segments;
  Segment *segment = &segments->items[segments->end++];
  *segment = (Segment){.span = {entry_count},
                       .values = segment->values,
                       .is_located = journal_level() == JOURNAL_LOCATIONS};
  segment->values.count = 0;
  segment->failure = find_plan(device, segment);
  bool waits = !segment->failure && segments->end < MAX_WAITING_SEGMENTS &&
               (segments->end > 1 || (segment->plan->program && segment->plan->program->build));
  if (waits) {
    promise(segment, tape->uses.items + tape->cut.uses);
  }
  tape->searched = 0;
  tape->cut.entries += segment->span.entries;
  tape->cut.uses += segment->span.uses;
  tape->cut.scalars += segment->span.scalars;
  return waits;
}

static void remove_first(Device *device, const Use *uses) {
  Segments *segments = &device->segments;
  const Segment *segment = &segments->items[segments->first++];
  if (segment->has_promised) {
    count_waiting_uses(uses, segment->span.uses, -1);
  }
  status_free(segment->failure);
  device->tape.cut.entries -= segment->span.entries;
  device->tape.cut.uses -= segment->span.uses;
  device->tape.cut.scalars -= segment->span.scalars;
  if (segments->first == segments->end) {
    segments->first = segments->end = 0;
  }
}

void segments_forget(Device *device) {
  for (const Use *uses = device->tape.uses.items; device->segments.end;) {
    size_t count = device->segments.items[device->segments.first].span.uses;
    remove_first(device, uses);
    uses += count;
  }
  device->tape.searched = 0;
}

Status segments_launch_first(Device *device, TapeSpan *out_span) {
  const Segment *segment = &device->segments.items[device->segments.first];
  *out_span = segment->span;
  Status status = segment->failure ? status_copy(segment->failure)
                                   : launch_plan(device, segment->plan, segment->values.items,
                                                 device->tape.scalars.items);
  if (!status) {
    remove_first(device, device->tape.uses.items);
  } else if (!is_pause(status)) {
    segments_forget(device);
  }
  return status;
}
