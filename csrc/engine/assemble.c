#include "engine/assemble.h"

#include "ir/builder.h"
#include "ir/passes.h"

typedef struct {
  Graph *g;
  Ref *refs;  // By local number.
  const Entry *entry;
  const Use *uses;
  int first_scalar;
} Assembly;

static Ref ref_of(Assembly *a, const Value *value) {
  Ref *ref = &a->refs[value->local];
  if (!*ref) {
    *ref = value->state == VALUE_UNSET
               ? ir_zeros(a->g, value->dtype, value->shape)
               : ir_parameter(a->g, value->local, value->dtype, value->shape);
  }
  return *ref;
}

// For each tensor: the slot of its access's first start.
static void find_start_slots(const Assembly *a, int *out_slots) {
  int slot = a->first_scalar + a->entry->call_scalar_count;
  for (int i = 0; i < a->entry->fragment->tensor_count; i++) {
    out_slots[i] = slot;
    slot += a->uses[i].access ? a->uses[i].access->start_count : 0;
  }
}

static Ref read_use(Assembly *a, const Use *use, Shape shape, int start_slot) {
  Ref value = ref_of(a, use->value);
  return use->access ? access_read(a->g, use->access, value, start_slot)
                     : ir_reshape(a->g, value, shape);
}

static bool only_rearranges(const Node *node) {
  return node->opcode == IR_RESHAPE || node->opcode == IR_TRANSPOSE;
}

static Ref skip_if(Graph *g, Ref faulted, const Node *write) {
  Node node = *write;
  Ref operands[3];
  memcpy(operands, graph_operands(g, write), sizeof operands);
  int axis = node.attributes.axis;
  Ref instead = node.opcode == IR_SCATTER
                    ? ir_like(g, operands[1], -1)
                    : ir_slice(g, operands[0], axis, operands[2], ir_size(g, operands[1], axis), 1);
  operands[1] = ir_select(g, faulted, instead, operands[1]);
  return graph_emit(g, node, operands);
}

// Selecting between whole arrays would keep a write to part of one, such as a cache, from being
// done in place. So a write that starts from `old` is itself skipped. NO_NODE for anything else.
static Ref guarded_part(Graph *g, Ref faulted, Ref old, Ref written) {
  enum { MAX_STEPS = 4 };
  Node steps[MAX_STEPS];
  int count = 0;
  const Node *node = graph_node(g, written);
  for (; count < MAX_STEPS && only_rearranges(node);
       node = graph_node(g, *graph_operands(g, node))) {
    steps[count++] = *node;
  }
  if (node->opcode != IR_SCATTER && node->opcode != IR_UPDATE) {
    return NO_NODE;
  }
  Ref untouched = *graph_operands(g, node);
  Ref guarded = skip_if(g, faulted, node);
  while (count--) {
    untouched = graph_emit(g, steps[count], &untouched);
    guarded = graph_emit(g, steps[count], &guarded);
  }
  return graph_before_reshape(g, untouched) == graph_before_reshape(g, old) ? guarded : NO_NODE;
}

static Ref write_use(Assembly *a, const Use *use, Ref written, Ref faulted, int start_slot) {
  Graph *g = a->g;
  if (faulted && use->value->state != VALUE_UNSET) {
    Ref old = read_use(a, use, ir_shape(g, written), start_slot);
    Ref skipping = guarded_part(g, faulted, old, written);
    written = skipping ? skipping : ir_select(g, faulted, old, written);
  }
  return use->access ? access_write(g, use->access, ref_of(a, use->value), written, start_slot)
                     : ir_reshape(g, written, use->value->shape);
}

// Passes the first fault on, and returns whether there has been one. NO_NODE if there cannot be.
static Ref update_fault(Assembly *a, const Ref *outputs) {
  const Value *before = a->uses[entry_fault_use(a->entry)].value;
  if (!before) {
    return NO_NODE;
  }
  Graph *g = a->g;
  Ref code = ref_of(a, before);
  Ref zero = ir_like(g, code, 0);
  const Fragment *fragment = a->entry->fragment;
  if (fragment->can_fault) {
    Ref own = outputs[fragment->graph.outputs.count - 1];
    code = ir_select(g, ir_equal(g, code, zero), own, code);
    a->refs[a->uses[a->entry->use_count - 1].value->local] = code;
  }
  return fragment->is_joined ? NO_NODE : ir_not_equal(g, code, zero);
}

static void assemble(Assembly *a, Ref *arguments, int *start_slots, Ref *outputs) {
  const Fragment *fragment = a->entry->fragment;
  find_start_slots(a, start_slots);
  for (Ref ref = 1; ref < graph_end(&fragment->graph); ref++) {
    const Node *node = graph_node(&fragment->graph, ref);
    if (node->opcode == IR_PARAMETER) {
      int tensor = node->attributes.slot;
      arguments[tensor] = read_use(a, &a->uses[tensor], node->shape, start_slots[tensor]);
    }
  }
  graph_inline(a->g, &fragment->graph, arguments, a->first_scalar, outputs);
  Ref faulted = update_fault(a, outputs);
  for (int i = 0; i < fragment->result_count; i++) {
    const FragmentResult *result = &fragment->results[i];
    if (result->output == NO_OUTPUT) {
      continue;
    }
    Ref output = outputs[result->output];
    if (result->result.kind == RESULT_WRITTEN) {
      output = write_use(a, &a->uses[result->tensor], output, faulted, start_slots[result->tensor]);
    }
    a->refs[a->uses[entry_first_output(a->entry) + result->output].value->local] = output;
  }
}

void assemble_entry(Graph *g, Ref *refs, const Entry *entry, const Use *uses, int first_scalar) {
  size_t count = entry->use_count;
  Ref *scratch = graph_scratch(g, 3 * count, sizeof *scratch);
  if (!g->status) {
    assemble(&(Assembly){g, refs, entry, uses, first_scalar}, scratch, scratch + count,
             scratch + 2 * count);
  }
  free(scratch);
}

void assemble_segment(Graph *g, const Tape *tape, const Segment *segment) {
  Ref *refs = graph_scratch(g, segment->values.count, sizeof *refs);
  const Use *uses = tape->uses.items + tape->cut.uses;
  int first_scalar = 0;
  for (size_t i = 0; i < segment->span.entries && !g->status; i++) {
    const Entry *entry = &tape->entries.items[tape->cut.entries + i];
    if (entry->fragment) {
      g->origin = segment->is_located ? entry->origin : 0;
      assemble_entry(g, refs, entry, uses, first_scalar);
    }
    uses += entry->use_count;
    first_scalar += entry->scalar_count;
  }
  for (size_t i = 0; i < segment->values.count && !g->status; i++) {
    const Value *value = segment->values.items[i];
    if (is_segment_output(value)) {
      graph_output(g, refs[i]);
    }
  }
  free(refs);
}
