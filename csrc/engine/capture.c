#include "engine/capture.h"

#include "base/hash.h"
#include "engine/assemble.h"
#include "engine/device.h"
#include "ir/builder.h"
#include "ir/passes.h"
#include "ir/rewrite.h"

enum { FIXED = -1 };

// Where one of the graph's scalars comes from.
typedef struct {
  int slot;  // Among the scalars of the joined call, or FIXED for `number`.
  Number number;
} Source;

typedef struct {
  Storage *storage;  // NULL for an argument that is no tensor.
  Ref initial;
  int64_t strides[MAX_RANK];
} StandIn;

typedef struct {
  Device *device;
  uint64_t serial;  // The `segment` of its values.
  Graph g;
  VECTOR(Value *) values;  // References, by `local` number.
  VECTOR(Ref) refs;        // Likewise.
  VECTOR(Source) sources;
  StandIn *stand_ins;  // By argument.
  int argument_count, tensor_count, scalar_count;
  Storage *fault;
  bool can_fault;
} Capture;

static _Thread_local Capture *open_capture;

bool capture_is_open(void) { return open_capture != NULL; }

static Status refusal(const char *reason) {
  return status_new(STATUS_FAILED, "the graph cannot be one program, since %s", reason);
}

static void require_that(Graph *g, bool condition, const char *reason_if_not) {
  graph_absorb(g, condition ? NULL : refusal(reason_if_not));
}

Status capture_forbid_transfer(void) {
  return open_capture ? refusal("it moves data to or from the host") : NULL;
}

Storage *capture_fault_storage(Device *device) {
  return open_capture ? open_capture->fault : device->fault;
}

static Status adopt(Capture *c, Value *value, Ref ref) {
  if (!VECTOR_RESERVE(c->values, 1) || !VECTOR_PUSH(c->refs, ref)) {
    return STATUS_NO_HOST_MEMORY;
  }
  value->segment = c->serial;
  value->local = (int32_t)c->values.count;
  c->values.items[c->values.count++] = value_retain(value);
  return NULL;
}

// One that was never written is the same everywhere.
static Status require_own(Capture *c, Value *value) {
  if (!value || value->segment == c->serial) {
    return NULL;
  }
  return value->state == VALUE_UNSET ? adopt(c, value, NO_NODE)
                                     : refusal("it uses a tensor that is not among its inputs");
}

static Status stand_in_for(Capture *c, Ref stored, Storage **out_storage) {
  TRY(c->g.status ? status_copy(c->g.status) : NULL);
  TRY(storage_new(c->device, VALUE_PENDING, ir_dtype(&c->g, stored),
                  &graph_node(&c->g, stored)->shape, out_storage));
  (*out_storage)->is_stand_in = true;
  return adopt(c, (*out_storage)->value, stored);
}

static void add_source(Capture *c, int slot, Number number) {
  if (!VECTOR_PUSH(c->sources, (Source){slot, number})) {
    graph_absorb(&c->g, STATUS_NO_HOST_MEMORY);
  }
}

// A stand-in has the tensor's order of axes and its expanded ones, but no gaps and no offset.
static Ref declare_tensor(Capture *c, const Argument *given, Result *out_view) {
  Graph *g = &c->g;
  int slot = c->tensor_count++;
  out_view->shape = shape_of(given->sizes, given->count);
  Ref x = shape_elements(&out_view->shape) ? ir_parameter(g, slot, given->dtype, out_view->shape)
                                           : ir_zeros(g, given->dtype, out_view->shape);
  int order[MAX_RANK];
  axes_by_stride(given->strides, given->count, order);
  int64_t stride = 1;
  for (int place = given->count - 1; place >= 0; place--) {
    int axis = order[place];
    bool is_stored = given->sizes[axis] > 1 && given->strides[axis];
    out_view->strides[axis] = is_stored ? stride : given->strides[axis];
    stride *= is_stored ? given->sizes[axis] : 1;
    x = is_stored ? x : ir_resize(g, x, axis, MIN(given->sizes[axis], 1));
  }
  return ir_reshape(g, ir_transpose(g, x, order),
                    shape_in_memory(&graph_node(g, x)->shape, given->strides));
}

static Status declare_inputs(Capture *c, const Call *inputs, Outcome *outcome) {
  for (int i = 0; i < inputs->count; i++) {
    const Argument *given = &inputs->arguments[i];
    StandIn *stand_in = &c->stand_ins[i];
    Result view = {.kind = RESULT_NEW, .dtype = given->dtype};
    if (given->is_conjugated || given->is_negated ||
        (given->kind == ARGUMENT_SCALAR && dtype_is_complex(given->dtype))) {
      return refusal("an input is a conjugate view or a complex number");
    }
    if (given->kind == ARGUMENT_TENSOR) {
      stand_in->initial = declare_tensor(c, given, &view);
    } else if (given->kind == ARGUMENT_SCALAR) {
      stand_in->initial = ir_scalar(&c->g, given->dtype, (int)c->sources.count);
      add_source(c, c->scalar_count++, given->number);
    } else {
      continue;
    }
    Status status = stand_in_for(c, stand_in->initial, &stand_in->storage);
    if (stand_in->storage) {
      memcpy(stand_in->strides, view.strides, sizeof view.strides);
      outcome->results[outcome->count] = view;
      outcome->storages[outcome->count++] = stand_in->storage;
    }
    TRY(status);
  }
  return stand_in_for(c, ir_parameter(&c->g, c->tensor_count, DTYPE_I32, (Shape){0}), &c->fault);
}

Status capture_begin(Device *device, const Call *inputs, Outcome *out_stand_ins) {
  Capture *c = open_capture ? NULL : calloc(1, sizeof *c);
  if (!c) {
    return open_capture ? refusal("another is being joined") : STATUS_NO_HOST_MEMORY;
  }
  open_capture = c;
  c->device = device;
  c->serial = ++device->segments.serial;
  c->stand_ins = graph_scratch(&c->g, inputs->count, sizeof(StandIn));
  c->argument_count = inputs->count;
  out_stand_ins->count = 0;
  Status status = c->stand_ins ? declare_inputs(c, inputs, out_stand_ins) : STATUS_NO_HOST_MEMORY;
  if (status) {
    outcome_release(out_stand_ins);
    capture_close(device);
  }
  return status;
}

// XLA would copy the whole chain of fault codes into each guarded write, but it copies no
// reduction.
static Ref computed_once(Graph *g, Ref code) {
  Ref first = ir_equal(g, ir_iota(g, DTYPE_I32, (Shape){1, {2}}, 0), ir_like(g, code, 0));
  return ir_reduce(g, IR_ADD, ir_select(g, first, code, ir_like(g, code, 0)), axis_set(0));
}

Status capture_add(const Call *call, const Entry *entry, const Use *uses, const Number *scalars) {
  Capture *c = open_capture;
  for (int i = 0; i < entry->use_count; i++) {
    TRY(i < entry_first_output(entry) ? require_own(c, uses[i].value)
                                      : adopt(c, uses[i].value, NO_NODE));
  }
  int first_scalar = (int)c->sources.count;
  for (int i = 0; i < entry->scalar_count; i++) {
    add_source(c, FIXED, scalars[i]);
  }
  for (int i = 0, slot = first_scalar; i < call->count && !c->g.status; i++) {
    const Argument *given = &call->arguments[i];
    if (given->is_random_key) {
      c->sources.items[slot].slot = c->scalar_count + (int)given->number.integer;
    }
    slot += given->kind == ARGUMENT_SCALAR ? 1 + dtype_is_complex(given->dtype) : 0;
  }
  c->can_fault |= entry->fragment->can_fault;
  assemble_entry(&c->g, c->refs.items, entry, uses, first_scalar);
  if (entry->fragment->can_fault) {
    Ref *code = &c->refs.items[uses[entry->use_count - 1].value->local];
    *code = computed_once(&c->g, *code);
  }
  return c->g.status ? status_copy(c->g.status) : NULL;
}

static Ref contents(Capture *c, const Storage *storage) {
  Value *value = storage->value;
  graph_absorb(&c->g, require_own(c, value));
  return c->g.status || value->state == VALUE_UNSET ? ir_zeros(&c->g, value->dtype, value->shape)
                                                    : c->refs.items[value->local];
}

static FragmentResult *add_result(Capture *c, Fragment *fragment, ResultKind kind, Ref output) {
  FragmentResult *added = &fragment->results[fragment->result_count++];
  bool has_output = output && shape_elements(&graph_node(&c->g, output)->shape);
  *added = (FragmentResult){.result = {.kind = kind, .dtype = ir_dtype(&c->g, output)},
                            .output = has_output ? (int)c->g.outputs.count : NO_OUTPUT,
                            .stored = ir_shape(&c->g, output)};
  if (has_output) {
    graph_output(&c->g, output);
  }
  return added;
}

// A storage's mark is the `source` that views of it have.
static void mark(Capture *c, Storage *storage, int source) {
  storage->marked_by = c->serial;
  storage->mark = source;
}

static void add_writes(Capture *c, const Call *inputs, Fragment *fragment) {
  Graph *g = &c->g;
  for (int i = 0, tensor = 0; i < c->argument_count; i++) {
    const Argument *given = &inputs->arguments[i];
    const StandIn *stand_in = &c->stand_ins[i];
    if (!stand_in->storage) {
      continue;
    }
    mark(c, stand_in->storage, i);
    Ref final = contents(c, stand_in->storage);
    if (final != stand_in->initial && stand_in->storage->bytes) {
      require_that(g, given->kind == ARGUMENT_TENSOR, "it writes a number on the host");
      int order[MAX_RANK];
      int rank = g->status ? 0 : given->count;
      axes_by_stride(given->strides, rank, order);
      Shape in_order = {.rank = rank};
      for (int place = 0; place < rank; place++) {
        in_order.sizes[place] = given->sizes[order[place]];
      }
      final = ir_untranspose(g, ir_reshape(g, final, in_order), order);
      FragmentResult *written = add_result(c, fragment, RESULT_WRITTEN, final);
      written->result.argument = i;
      written->tensor = tensor;
    }
    tensor += given->kind == ARGUMENT_TENSOR;
  }
}

static bool stands_in_exactly(const Capture *c, const Call *inputs, int argument) {
  const Argument *given = &inputs->arguments[argument];
  return given->kind == ARGUMENT_TENSOR &&
         (!given->count ||
          !memcmp(c->stand_ins[argument].strides, given->strides, given->count * sizeof(int64_t)));
}

static void add_view(Capture *c, const Call *inputs, const Argument *given, Fragment *fragment) {
  Storage *storage = given->storage;
  if (storage->marked_by != c->serial) {
    mark(c, storage, inputs->count + fragment->result_count);
    add_result(c, fragment, RESULT_NEW, contents(c, storage));
  }
  require_that(&c->g, !given->is_conjugated && !given->is_negated, "it gives a conjugate view");
  require_that(
      &c->g,
      storage->mark >= inputs->count || (stands_in_exactly(c, inputs, storage->mark) &&
                                         inputs->arguments[storage->mark].dtype == given->dtype),
      "it gives a view of an input with gaps or of another dtype");
  Result *view = &add_result(c, fragment, RESULT_VIEW, NO_NODE)->result;
  view->argument = storage->mark;
  view->dtype = given->dtype;
  view->shape = shape_of(given->sizes, given->count);
  view->offset = given->offset;
  for (int axis = 0; axis < given->count; axis++) {
    view->strides[axis] = given->strides[axis];
  }
}

typedef struct {
  const Source *sources;
  bool is_exact;
} Settling;

static Ref settle_number(Rewrite *r, Ref ref) {
  const Settling *settling = r->context;
  const Node *node = graph_node(r->source, ref);
  if (node->opcode != IR_SCALAR && node->opcode != IR_NUMBER) {
    return rewrite_copy(r, ref);
  }
  Source source = node->opcode == IR_SCALAR ? settling->sources[node->attributes.slot]
                                            : (Source){FIXED, node->number};
  if (source.slot != FIXED) {
    return ir_scalar(r->g, node->dtype, source.slot);
  }
  if (!settling->is_exact) {
    return ir_number(r->g, node->dtype, source.number);
  }
  // XLA would round differently, as by dividing with a constant's reciprocal.
  Ref constant = ir_constant(r->g, node->dtype, source.number);
  return dtype_is_float(node->dtype) ? ir_barrier(r->g, constant) : constant;
}

Status capture_end(Device *device, const Call *inputs, const Argument *results, int result_count,
                   bool is_exact) {
  Capture *c = open_capture;
  TRY(c ? NULL : refusal("it was not begun"));
  Graph *g = &c->g;
  int64_t region = inputs->arguments[0].number.integer;
  Fragment fragment = {.flavour = hash_scramble(c->g.nodes.count),
                       .tensor_count = c->tensor_count,
                       .can_fault = c->can_fault,
                       .is_joined = true,
                       .is_exact = is_exact,
                       .region = region,
                       .results = graph_scratch(g, inputs->count + 2 * (size_t)result_count,
                                                sizeof(FragmentResult))};
  for (int i = 0; i < result_count && !g->status; i++) {
    require_that(g, results[i].kind == ARGUMENT_TENSOR || results[i].kind == ARGUMENT_INTEGER,
                 "it gives None or a tensor on the host");
  }
  if (!g->status) {
    add_writes(c, inputs, &fragment);
  }
  for (int i = 0; i < result_count && !g->status; i++) {
    if (results[i].kind == ARGUMENT_TENSOR) {
      add_view(c, inputs, &results[i], &fragment);
    } else {
      add_result(c, &fragment, RESULT_INTEGER, NO_NODE)->result.offset = results[i].number.integer;
    }
  }
  if (c->can_fault) {
    graph_output(g, contents(c, c->fault));
  }
  Graph settled = {0};
  graph_rewrite(&settled, g, settle_number, &(Settling){c->sources.items, is_exact}, NULL);
  TRY(fragment_finish(&fragment, &settled));
  if (!inputs->enclosing) {
    return device_add_fragment(device, inputs, &fragment, NULL);
  }
  Call call = *inputs->enclosing;
  call.body = &fragment;
  Fragment whole;
  Status status = fragment_lower(&call, &whole);
  fragment_free(&fragment);
  return status ? status : device_add_fragment(device, &call, &whole, NULL);
}

void capture_close(Device *device) {
  Capture *c = open_capture;
  if (!c) {
    return;
  }
  if (c->fault) {
    storage_release(c->fault);
  }
  for (size_t i = 0; i < c->values.count; i++) {
    Value *value = c->values.items[i];
    if (value->state == VALUE_PENDING && value->references > 1) {
      value->state = VALUE_LOST;
      value->failure = status_new(STATUS_FAILED, "this tensor only stood in for one in a graph");
    }
    value_release(device, value);
  }
  graph_free(&c->g);
  free((void *)c->values.items);
  free(c->refs.items);
  free(c->sources.items);
  free(c->stand_ins);
  free(c);
  open_capture = NULL;
}
