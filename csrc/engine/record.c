// The hot path: look a call's signature up, and append an entry to the tape.
#include "engine/record.h"

#include "engine/bounds.h"
#include "engine/capture.h"
#include "engine/device.h"

static Status find_fragment(Device *device, const Call *call, Entry *entry) {
  key_clear(&device->key);
  call_add_signature(call, &device->key);
  entry->fragment = table_find(&device->fragments, &device->key);
  entry->is_novel = !entry->fragment;
  if (entry->fragment) {
    return NULL;
  }
  if (call->op == operator_for_regions()) {
    return status_new(STATUS_DECLINED, "the region has not been captured");
  }
  Fragment lowered;
  TRY(fragment_lower(call, &lowered));
  for (Ref ref = 1; ref < graph_end(&lowered.graph); ref++) {
    if (!engine_computes_with(graph_node(&lowered.graph, ref)->dtype)) {
      fragment_free(&lowered);
      return status_new(STATUS_DECLINED, "it needs float64");
    }
  }
  return device_add_fragment(device, call, &lowered, &entry->fragment);
}

// Storages that PyTorch made as bytes, as torch.load does, take a dtype at their first use.
static Status adopt_dtypes(Device *device, const Call *call) {
  for (int i = 0; i < call->count; i++) {
    const Argument *tensor = &call->arguments[i];
    if (tensor->kind == ARGUMENT_TENSOR &&
        !access_can_reinterpret(storage_value(device, tensor->storage), tensor->dtype)) {
      TRY(storage_retype(device, tensor));
    }
  }
  return NULL;
}

static void push_use(Tape *tape, Value *value, const Access *access) {
  tape->uses.items[tape->uses.count++] = (Use){value ? value_retain(value) : NULL, access};
}

static Status push_tensor(Device *device, const Argument *tensor, bool is_read) {
  Tape *tape = &device->tape;
  Value *value = tensor->storage->value;
  if (!access_can_reinterpret(value, tensor->dtype)) {
    return status_new(STATUS_DECLINED, "one storage is used with elements of two sizes");
  }
  const Access *access;
  TRY(access_find(device, value, tensor, &access, tape->scalars.items + tape->scalars.count));
  if (value->state == VALUE_LOST) {
    if (is_read || !access_covers(access)) {
      return status_copy(value->failure);
    }
    value = value_new(device, VALUE_UNSET, value->dtype, &value->shape);
    if (!value) {
      return STATUS_NO_HOST_MEMORY;
    }
    storage_set_value(device, tensor->storage, value);
  }
  tape->scalars.count += access ? access->start_count : 0;
  push_use(tape, value, access);
  return NULL;
}

// While a fault may be waiting to be raised, a write has to be able to keep the old value.
static Status push_fault(Device *device, const Fragment *fragment, bool overwrites) {
  Value *fault = storage_value(device, capture_fault_storage(device));
  bool is_read = fragment->reads[fragment->tensor_count];
  if (is_read && fault->state == VALUE_UNSET) {
    TRY(device_no_fault(device, &fault));
  }
  bool is_needed = is_read || fragment->can_fault || (overwrites && fault->state != VALUE_UNSET);
  push_use(&device->tape, is_needed ? fault : NULL, NULL);
  return NULL;
}

static Status push_inputs(Device *device, const Call *call, Entry *entry) {
  Tape *tape = &device->tape;
  const Fragment *fragment = entry->fragment;
  Number *scalars = tape->scalars.items + tape->scalars.count;
  for (int i = 0; i < call->count; i++) {
    const Argument *given = &call->arguments[i];
    if (given->kind == ARGUMENT_SCALAR) {
      scalars[entry->call_scalar_count++] = given->number;
      if (dtype_is_complex(given->dtype)) {
        scalars[entry->call_scalar_count++] = number_real(given->imaginary);
      }
    }
  }
  tape->scalars.count += entry->call_scalar_count;
  bool overwrites = false;
  for (int i = 0, tensor = 0; i < call->count; i++) {
    const Argument *given = &call->arguments[i];
    if (given->kind != ARGUMENT_TENSOR) {
      continue;
    }
    bool written = fragment->overwrites[tensor];
    if (written || fragment->reads[tensor]) {
      TRY(push_tensor(device, given, fragment->reads[tensor]));
    } else {
      push_use(tape, NULL, NULL);
    }
    // What a capture makes itself has no old value that matters.
    overwrites |= written && given->storage->value->state != VALUE_UNSET &&
                  (given->storage->is_stand_in || !capture_is_open());
    tensor++;
  }
  return push_fault(device, fragment, overwrites);
}

static Status push_replacement(Device *device, const Storage *storage) {
  Tape *tape = &device->tape;
  Value *value = value_new(device, VALUE_PENDING, storage->value->dtype, &storage->value->shape);
  tape->uses.items[tape->uses.count++] = (Use){value, NULL};
  return value ? NULL : STATUS_NO_HOST_MEMORY;
}

// Each write would start from the old value, and only the last would stand.
static bool writes_a_storage_twice(Device *device, const Call *call, const Fragment *fragment) {
  uint64_t serial = ++device->segments.serial;
  bool twice = false;
  for (int i = 0; i < fragment->result_count; i++) {
    const Result *result = &fragment->results[i].result;
    if (result->kind == RESULT_WRITTEN) {
      Storage *storage = call->arguments[result->argument].storage;
      twice |= storage->marked_by == serial;
      storage->marked_by = serial;
    }
  }
  return twice;
}

static Status push_outputs(Device *device, const Call *call, const Fragment *fragment,
                           Outcome *outcome) {
  for (int i = 0; i < fragment->result_count; i++) {
    const FragmentResult *planned = &fragment->results[i];
    const Result *result = &planned->result;
    outcome->results[i] = *result;
    outcome->storages[outcome->count++] = NULL;
    if (result->kind == RESULT_NEW) {
      TRY(storage_new(device, VALUE_PENDING, result->dtype, &planned->stored,
                      &outcome->storages[i]));
    }
    if (planned->output != NO_OUTPUT && result->kind == RESULT_NEW) {
      push_use(&device->tape, outcome->storages[i]->value, NULL);
    } else if (planned->output != NO_OUTPUT) {
      TRY(push_replacement(device, call->arguments[result->argument].storage));
    }
  }
  return fragment->can_fault ? push_replacement(device, capture_fault_storage(device)) : NULL;
}

static void publish_writes(Device *device, const Call *call, const Entry *entry, const Use *uses) {
  const Use *outputs = uses + entry_first_output(entry);
  for (int i = 0; entry->fragment->writes && i < entry->fragment->result_count; i++) {
    const FragmentResult *planned = &entry->fragment->results[i];
    if (planned->result.kind == RESULT_WRITTEN && planned->output != NO_OUTPUT) {
      storage_set_value(device, call->arguments[planned->result.argument].storage,
                        value_retain(outputs[planned->output].value));
    }
  }
  if (entry->fragment->can_fault) {
    storage_set_value(device, capture_fault_storage(device),
                      value_retain(uses[entry->use_count - 1].value));
  }
}

// Values are immutable, so a copy between two storages that are laid out alike shares one.
static bool share_instead(Device *device, const Call *call, const Entry *entry, const Use *uses) {
  const Fragment *fragment = entry->fragment;
  if (fragment->copied_tensor < 0 || uses[entry_fault_use(entry)].value) {
    return false;
  }
  const Use *source = &uses[fragment->copied_tensor];
  const Use *target = &uses[fragment->results[0].tensor];
  if (source->access != target->access || !access_covers(source->access) ||
      (source->access && fragment->results[0].result.dtype != source->value->dtype)) {
    return false;
  }
  // A pending source may yet fail, and then the target must keep what it had.
  if (source->value->state == VALUE_PENDING && target->value->state != VALUE_UNSET) {
    return false;
  }
  Storage *storage = call->arguments[fragment->results[0].result.argument].storage;
  storage_set_value(device, storage, value_retain(source->value));
  return true;
}

static Status append(Device *device, const Call *call, Entry entry, Outcome *outcome) {
  const Fragment *fragment = entry.fragment;
  Tape *tape = &device->tape;
  size_t tensors = fragment->tensor_count;
  if (!VECTOR_RESERVE(tape->entries, 1) ||
      !VECTOR_RESERVE(tape->uses, tensors + fragment->result_count + 2) ||
      !VECTOR_RESERVE(tape->scalars, 2 * (size_t)call->count + tensors * MAX_RANK + 1)) {
    return STATUS_NO_HOST_MEMORY;
  }
  size_t first_use = tape->uses.count;
  size_t first_scalar = tape->scalars.count;
  const Use *uses = tape->uses.items + first_use;
  Status status = push_inputs(device, call, &entry);
  status = status ? status : push_outputs(device, call, fragment, outcome);
  entry.use_count = (int)(tape->uses.count - first_use);
  entry.scalar_count = (int)(tape->scalars.count - first_scalar);
  if (!status && fragment->graph.outputs.count && !share_instead(device, call, &entry, uses)) {
    publish_writes(device, call, &entry, uses);
    if (!capture_is_open()) {
      tape_append(tape, entry);
      return tape_advance(device);
    }
    status = capture_add(call, &entry, uses, tape->scalars.items + first_scalar);
  }
  while (tape->uses.count > first_use) {
    value_release(device, tape->uses.items[--tape->uses.count].value);
  }
  tape->scalars.count = first_scalar;
  return status;
}

Status record_call(Device *device, const Call *call, Outcome *out_outcome) {
  TRY(device_trim_caches(device));
  TRY(adopt_dtypes(device, call));
  Entry entry = {.origin = journal_origin()};
  TRY(find_fragment(device, call, &entry));
  const Fragment *fragment = entry.fragment;
  TRY(bounds_check(fragment, call));
  if (fragment->writes && writes_a_storage_twice(device, call, fragment)) {
    return status_new(STATUS_DECLINED, "two written tensors share a storage");
  }
  return append(device, call, entry, out_outcome);
}
