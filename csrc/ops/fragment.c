#include "ops/fragment.h"

#include "base/hash.h"
#include "ir/passes.h"
#include "ops/lowering.h"

void call_add_signature(const Call *call, Key *key) {
  key_add(key, (uintptr_t)call->op);
  key_add(key, (uint64_t)call->blamed << 40 | (uint64_t)call->schema_count << 24 |
                   call->precision << 16 | call->default_float << 8 | call->in_place);
  for (int i = 0; i < call->count; i++) {
    const Argument *given = &call->arguments[i];
    bool baked = given->kind == ARGUMENT_SCALAR && call_bakes(call, i);
    key_add(key, (uint64_t)given->count << 32 | given->kind << 16 | given->dtype << 8 |
                     given->is_negated << 3 | given->is_conjugated << 2 |
                     given->is_python_number << 1 | baked);
    if (given->kind == ARGUMENT_TENSOR) {
      key_add_all(key, given->sizes, given->count);
      key_add_all(key, given->strides, given->count);
    } else if (given->kind == ARGUMENT_INTEGER || baked) {
      key_add(key, (uint64_t)given->number.integer);
    } else if (given->kind == ARGUMENT_TEXT) {
      key_add_bytes(key, given->text, given->count);
    }
  }
}

// Takes what a storage holds to what the tensor means, and back.
static Ref apply_view_bits(Graph *g, const Argument *tensor, Ref x) {
  x = tensor->is_conjugated ? ir_conjugate(g, x) : x;
  return tensor->is_negated ? ir_negate(g, x) : x;
}

static void declare_arguments(Lowering *l) {
  int scalar_count = 0;
  for (int i = 0; i < l->call->count; i++) {
    const Argument *given = &l->call->arguments[i];
    if (given->kind == ARGUMENT_SCALAR) {
      l->slots[i] = scalar_count;
      scalar_count += 1 + dtype_is_complex(given->dtype);
    } else if (given->kind == ARGUMENT_TENSOR) {
      Shape shape = shape_of(given->sizes, given->count);
      l->slots[i] = l->fragment->tensor_count++;
      Ref stored = shape_elements(&shape) ? ir_parameter(l->g, l->slots[i], given->dtype, shape)
                                          : ir_zeros(l->g, given->dtype, shape);
      l->tensors[i] = apply_view_bits(l->g, given, stored);
    }
  }
}

static void declare_outputs(Lowering *l) {
  Graph *g = l->g;
  for (int i = 0; i < l->fragment->result_count; i++) {
    FragmentResult *entry = &l->fragment->results[i];
    const Result *described = &entry->result;
    Ref value = l->values[i];
    if (described->kind == RESULT_NEW) {
      int order[MAX_RANK];
      axes_by_stride(described->strides, described->shape.rank, order);
      entry->stored = shape_in_memory(&described->shape, described->strides);
      value = ir_reshape(g, ir_transpose(g, value, order), entry->stored);
    } else if (described->kind == RESULT_WRITTEN) {
      value = apply_view_bits(g, &l->call->arguments[described->argument], value);
    }
    bool has_output = described->kind != RESULT_UNDEFINED && shape_elements(&described->shape);
    entry->output = has_output ? (int)g->outputs.count : NO_OUTPUT;
    if (has_output) {
      graph_output(g, value);
    }
    if (described->kind == RESULT_WRITTEN) {
      entry->tensor = l->slots[described->argument];
    }
  }
  if (l->fault) {
    l->fragment->can_fault = true;
    graph_output(g, l->fault);
  }
}

static void note_uses(Fragment *fragment) {
  const Graph *g = &fragment->graph;
  for (int i = 0; i < fragment->result_count; i++) {
    const FragmentResult *result = &fragment->results[i];
    if (result->result.kind == RESULT_WRITTEN && result->output != NO_OUTPUT) {
      fragment->writes = fragment->overwrites[result->tensor] = true;
    }
  }
  for (Ref ref = 1; ref < graph_end(g); ref++) {
    if (graph_node(g, ref)->opcode == IR_PARAMETER) {
      fragment->reads[graph_node(g, ref)->attributes.slot] = true;
    }
  }
  const Node *only = graph_node(g, g->outputs.count == 1 ? g->outputs.items[0] : NO_NODE);
  bool is_copy = only->opcode == IR_PARAMETER && fragment->writes && fragment->result_count == 1;
  fragment->copied_tensor = is_copy ? only->attributes.slot : -1;
}

Status fragment_lower(const Call *call, Fragment *out_fragment) {
  Graph draft = {0};
  Fragment *fragment = out_fragment;
  // Only a call of a module has more, and it lists them among its arguments.
  int room = MAX(MAX_RESULTS, call->count);
  *fragment = (Fragment){.flavour = hash_bytes(call->op->names, strlen(call->op->names)),
                         .results = graph_scratch(&draft, room, sizeof(FragmentResult))};
  Lowering l = {.g = &draft,
                .call = call,
                .op = call->op,
                .fragment = fragment,
                .slots = graph_scratch(&draft, call->count, sizeof(int)),
                .tensors = graph_scratch(&draft, call->count, sizeof(Ref)),
                .values = graph_scratch(&draft, room, sizeof(Ref))};
  if (!draft.status) {
    declare_arguments(&l);
    call->op->lower(&l);
  }
  if (require(&l, fragment->result_count > 0)) {
    declare_outputs(&l);
  }
  free(l.slots);
  free(l.tensors);
  free(l.values);
  return fragment_finish(fragment, &draft);
}

Status fragment_finish(Fragment *fragment, Graph *draft) {
  fragment->reads = graph_scratch(draft, fragment->tensor_count + 1, sizeof(bool));
  fragment->overwrites = graph_scratch(draft, fragment->tensor_count + 1, sizeof(bool));
  graph_prune(&fragment->graph, draft);
  graph_free(draft);
  if (fragment->graph.status) {
    Status status = graph_finish(&fragment->graph);
    fragment_free(fragment);
    return status;
  }
  note_uses(fragment);
  return NULL;
}

void fragment_free(Fragment *fragment) {
  graph_free(&fragment->graph);
  free(fragment->reads);
  free(fragment->overwrites);
  free(fragment->results);
  free(fragment->bounds.items);
}

Status fault_status(int32_t code, const char *detail) {
  static const char *const messages[FAULT_KIND_COUNT] = {
      [FAULT_INDEX] = "index out of range",
      [FAULT_INDEX_AS_RUNTIME] = "index out of bounds",
      [FAULT_ZERO_DIVISION] = "ZeroDivisionError",
      [FAULT_RANGE] = "the range is not finite",
      [FAULT_PROBABILITIES] =
          "the probabilities hold `inf`, `nan` or a value out of range, or sum to zero",
      [FAULT_PEER] = "another rank could not compute its part, and has raised the cause",
      [FAULT_PARAMETER] = "a parameter is `nan` or out of range",
  };
  int kind = code % FAULT_KIND_COUNT;
  const char *names = blamed_names(code / FAULT_KIND_COUNT);
  return status_new(kind == FAULT_INDEX ? STATUS_BAD_INDEX : STATUS_FAILED, "%.*s: %s%s",
                    (int)strcspn(names, ". "), names, messages[kind], detail);
}
