#include "engine/launch.h"

#include "engine/capture.h"
#include "engine/device.h"
#include "engine/plan.h"
#include "ir/builder.h"
#include "ir/print.h"

static Status repad(Device *device, Value *value, const Padding *wanted) {
  Graph g = {0};
  const Padding *current = value_padding(value);
  Ref buffer = ir_parameter(&g, 0, value->dtype, padding_buffer_shape(current, &value->shape));
  graph_output(&g, padding_convert(&g, buffer, &value->shape, current, wanted));
  Program *program = NULL;
  if (!g.status) {
    graph_absorb(&g, program_find(device, &g, &(int){NOT_DONATED}, (Cause){journal_origin(), true},
                                  &program));
  }
  TRY(graph_finish(&g));
  Buffer *repadded;
  TRY(flights_launch(device, program, &value->buffer, 1, value->buffer_bytes, &repadded));
  value->last_flight = device->flights.launched;
  return value_set_buffer(device, value, repadded, wanted);
}

// Gives the value a buffer that is laid out as a program expects.
static Status conform(Device *device, Value *value, const Padding *wanted) {
  if (value->state == VALUE_LOST) {
    return status_copy(value->failure);
  }
  if (value->buffer && padding_interchangeable(value_padding(value), wanted)) {
    return NULL;
  }
  return value->host ? value_upload(device, value, wanted) : repad(device, value, wanted);
}

static Status upload_words(Device *device, const Packing *packing, const Number *scalars,
                           Buffer **out_buffer) {
  uint32_t *words = malloc(packing->word_count * sizeof *words);
  if (!words) {
    return STATUS_NO_HOST_MEMORY;
  }
  packing_fill(packing, scalars, words);
  Status status = plugin_upload(device->plugin, device->index, DTYPE_U32,
                                &(Shape){1, {packing->word_count}}, words, out_buffer);
  free(words);
  return status;
}

// `buffers` has room for the packed words, the inputs and the outputs, in that order.
static Status launch_with(Device *device, const Plan *plan, Value *const *values,
                          const Number *scalars, Buffer **buffers) {
  int64_t freed_bytes = 0;
  int donations = 0;
  for (size_t i = 0; i < plan->inputs.count; i++) {
    const Port *port = &plan->inputs.items[i];
    Value *value = values[port->local];
    TRY(conform(device, value, port_padding(port)));
    buffers[1 + i] = value->buffer;
    donations += port->donated;
    freed_bytes += port->is_last_use && !port->donated ? value->buffer_bytes : 0;
  }
  bool has_words = plan->packing.word_count > 0;
  if (has_words) {
    TRY(upload_words(device, &plan->packing, scalars, &buffers[0]));
  }
  Buffer **results = buffers + 1 + plan->inputs.count;
  TRY(flights_launch(device, plan->program, buffers + !has_words, plan->inputs.count + has_words,
                     freed_bytes, results));
  engine_count(COUNTER_DONATIONS, donations);
  for (size_t i = 0; i < plan->inputs.count; i++) {
    Value *value = values[plan->inputs.items[i].local];
    value->last_flight = device->flights.launched;
    if (plan->inputs.items[i].donated) {
      value_drop_buffer(device, value);
    }
  }
  for (size_t i = 0; i < plan->outputs.count; i++) {
    const Port *port = &plan->outputs.items[i];
    Value *value = values[port->local];
    value->last_flight = device->flights.launched;
    // The launch cannot be taken back, so this failure belongs to the one value.
    value->failure = value_set_buffer(device, value, results[i], port_padding(port));
    value->state = value->failure ? VALUE_LOST : VALUE_READY;
  }
  return NULL;
}

Status launch_plan(Device *device, const Plan *plan, Value *const *values, const Number *scalars) {
  if (!plan->program) {
    return NULL;
  }
  TRY(program_wait(plan->program));
  Buffer **buffers = calloc(1 + plan->inputs.count + plan->outputs.count, sizeof(Buffer *));
  if (!buffers) {
    return STATUS_NO_HOST_MEMORY;
  }
  Status status = launch_with(device, plan, values, scalars, buffers);
  if (buffers[0]) {
    flights_retire(device, buffers[0], device->flights.launched);
  }
  free((void *)buffers);
  return status;
}

static Status clear_fault(Device *device) {
  if (storage_value(device, device->fault)->state == VALUE_UNSET) {
    return NULL;
  }
  Value *cleared = value_new(device, VALUE_UNSET, DTYPE_I32, &(Shape){0});
  TRY(cleared ? NULL : STATUS_NO_HOST_MEMORY);
  storage_set_value(device, device->fault, cleared);
  return NULL;
}

static Status take_failure(Device *device) {
  Status status = tape_take_failure(&device->tape);
  status_keep_first(&status, device->flights.failure);
  device->flights.failure = NULL;
  return status;
}

static Status take_late_error(Device *device) {
  int32_t code = 0;
  Status status = take_failure(device);
  status_keep_first(&status, value_download(device, storage_value(device, device->fault), &code));
  status_keep_first(&status, clear_fault(device));
  return status || !code ? status : fault_status(code, "");
}

Status device_finish(Device *device) {
  TRY(tape_drain(device));
  return flights_wait(device, device->flights.launched);
}

Status device_peek(Device *device, Storage *storage, void *out_data, int32_t *out_fault) {
  TRY(device_finish(device));
  TRY(take_failure(device));
  TRY(value_download(device, storage_value(device, device->fault), out_fault));
  TRY(*out_fault ? NULL : clear_fault(device));
  return value_download(device, storage_value(device, storage), out_data);
}

Status device_check(Device *device) {
  TRY(tape_drain(device));
  TRY(flights_wait(device, storage_value(device, device->fault)->last_flight));
  return take_late_error(device);
}

Status device_synchronize(Device *device) {
  TRY(capture_forbid_transfer());
  TRY(device_finish(device));
  return take_late_error(device);
}
