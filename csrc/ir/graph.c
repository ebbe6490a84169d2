#include "ir/graph.h"

#include "base/hash.h"
#include "ir/simplify.h"
#include "ir/verify.h"

#define UNARY_ROW(opcode, function, name, kinds) [IR_##opcode] = {FORM_UNARY, name, kinds},
#define BINARY_ROW(opcode, function, name, kinds) [IR_##opcode] = {FORM_BINARY, name, kinds},
#define COMPARE_ROW(opcode, function, name, kinds) [IR_##opcode] = {FORM_COMPARISON, name, kinds},
#define CONVERT_ROW(opcode, function, name, kinds) [IR_##opcode] = {FORM_CONVERSION, name, kinds},
#define OTHER_ROW(opcode, function, name, kinds) [IR_##opcode] = {FORM_STRUCTURAL, name, kinds},

// clang-format off
const Primitive ir_primitives[IR_OPCODE_COUNT] = {
  [IR_NONE] = {FORM_STRUCTURAL, "none", ANY_KIND},
  IR_UNARY(UNARY_ROW)
  IR_BINARY(BINARY_ROW)
  IR_COMPARISONS(COMPARE_ROW)
  IR_CONVERSIONS(CONVERT_ROW)
  IR_STRUCTURAL(OTHER_ROW)
  IR_COLLECTIVES(OTHER_ROW)
};
// clang-format on

static const Node absent_node = {.opcode = IR_NONE, .dtype = DTYPE_F32};

const Node *graph_node(const Graph *g, Ref ref) {
  return ref == NO_NODE ? &absent_node : &g->nodes.items[ref];
}

Status graph_finish(Graph *g) {
  Status status = g->status;
  free(g->nodes.items);
  free(g->operands.items);
  free(g->outputs.items);
  *g = (Graph){0};
  return status;
}

void graph_free(Graph *g) { status_free(graph_finish(g)); }

void graph_absorb(Graph *g, Status status) { status_keep_first(&g->status, status); }

Ref graph_fail(Graph *g, StatusCode code, const char *format, ...) {
  va_list arguments;
  va_start(arguments, format);
  graph_absorb(g, status_from_list(code, format, arguments));
  va_end(arguments);
  return NO_NODE;
}

void *graph_scratch(Graph *g, size_t count, size_t item_size) {
  void *memory = calloc(count + 1, item_size);
  if (!memory) {
    graph_absorb(g, STATUS_NO_HOST_MEMORY);
  }
  return memory;
}

Ref graph_emit(Graph *g, Node node, const Ref *operands) {
  if (!g->status) {
    g->status = verify_node(g, &node, operands);
  }
  if (g->status) {
    return NO_NODE;
  }
  Ref simpler = simplify_node(g, &node, operands);
  if (simpler != NO_NODE || g->status) {
    return simpler;
  }
  if (!VECTOR_RESERVE(g->nodes, 2) || !VECTOR_RESERVE(g->operands, node.operand_count + 1U)) {
    graph_absorb(g, STATUS_NO_HOST_MEMORY);
    return NO_NODE;
  }
  if (g->nodes.count == 0) {
    g->nodes.items[g->nodes.count++] = absent_node;
  }
  node.origin = g->origin;
  node.first_operand = (int32_t)g->operands.count;
  for (int i = 0; i < node.operand_count; i++) {
    g->operands.items[g->operands.count++] = operands[i];
  }
  g->nodes.items[g->nodes.count] = node;
  return (Ref)g->nodes.count++;
}

Ref graph_emit_mapped(Graph *g, const Graph *source, Node node, const Ref *map) {
  Ref few[4] = {0};
  bool is_many = node.operand_count > (int)COUNT_OF(few);
  Ref *operands = is_many ? graph_scratch(g, node.operand_count, sizeof(Ref)) : few;
  if (!operands) {
    return NO_NODE;
  }
  for (int i = 0; i < node.operand_count; i++) {
    operands[i] = map[graph_operands(source, &node)[i]];
  }
  Ref emitted = graph_emit(g, node, operands);
  if (is_many) {
    free(operands);
  }
  return emitted;
}

void graph_output(Graph *g, Ref output) {
  if (!VECTOR_PUSH(g->outputs, output)) {
    graph_absorb(g, STATUS_NO_HOST_MEMORY);
  }
}

void graph_add_to_key(const Graph *g, Key *key) {
  key_add(key, g->nodes.count);
  for (Ref ref = 1; ref < graph_end(g); ref++) {
    const Node *node = graph_node(g, ref);
    key_add(key, (uint64_t)node->operand_count << 32 | node->opcode << 16 | node->dtype << 8 |
                     (unsigned)node->shape.rank);
    key_add_all(key, node->shape.sizes, node->shape.rank);
    key_add(key, node->origin);
    if (node->opcode == IR_CONSTANT) {
      key_add(key, number_bits(node->number, node->dtype));
    } else if (ir_primitives[node->opcode].form == FORM_STRUCTURAL) {
      bool slides = node->opcode == IR_CONVOLVE;
      key_add_bytes(key, &node->attributes,
                    slides ? sizeof(Attributes) : offsetof(Attributes, sliding));
    }
  }
  key_add_bytes(key, g->operands.items, g->operands.count * sizeof(Ref));
  key_add_bytes(key, g->outputs.items, g->outputs.count * sizeof(Ref));
}

uint64_t graph_structure_hash(const Graph *g) {
  uint64_t hash = hash_bytes(g->operands.items, g->operands.count * sizeof(Ref));
  for (Ref ref = 1; ref < graph_end(g); ref++) {
    const Node *node = graph_node(g, ref);
    hash = hash_step(hash, node->opcode << 16 | node->dtype << 8 | (unsigned)node->shape.rank);
  }
  return hash;
}
