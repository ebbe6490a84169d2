#include "ir/passes.h"

#include "ir/formulas.h"
#include "ir/rewrite.h"

static Ref copy_if_live(Rewrite *r, Ref ref) {
  const bool *live = r->context;
  return live[ref] ? rewrite_copy(r, ref) : NO_NODE;
}

void graph_prune(Graph *out, const Graph *g) {
  bool *live = graph_scratch(out, g->nodes.count, sizeof *live);
  if (!live) {
    return;
  }
  for (size_t i = 0; i < g->outputs.count; i++) {
    live[g->outputs.items[i]] = true;
  }
  for (Ref ref = graph_end(g) - 1; ref > NO_NODE; ref--) {
    const Node *node = graph_node(g, ref);
    for (int i = 0; live[ref] && i < node->operand_count; i++) {
      live[graph_operands(g, node)[i]] = true;
    }
  }
  graph_rewrite(out, g, copy_if_live, live, NULL);
  free(live);
}

typedef struct {
  const Ref *arguments;
  int first_slot;
} Inlining;

static Ref inline_node(Rewrite *r, Ref ref) {
  const Inlining *inlining = r->context;
  const Node *node = graph_node(r->source, ref);
  switch (node->opcode) {
    case IR_PARAMETER: return inlining->arguments[node->attributes.slot];
    case IR_SCALAR:
      return ir_scalar(r->g, node->dtype, inlining->first_slot + node->attributes.slot);
    default: return rewrite_copy(r, ref);
  }
}

void graph_inline(Graph *out, const Graph *g, const Ref *arguments, int first_slot,
                  Ref *out_results) {
  graph_rewrite(out, g, inline_node, &(Inlining){arguments, first_slot}, out_results);
}

static bool is_run_time_number(const Node *node) {
  return node->opcode == IR_NUMBER || node->opcode == IR_SCALAR;
}

static int words_in(DType dtype) { return dtype_bytes(dtype) > 4 ? 2 : 1; }

typedef struct {
  Packing *packing;
  Ref words;
} Packer;

static Ref next_word(Graph *g, Packer *packer) {
  Ref position = int32_constant(g, packer->packing->word_count++);
  return ir_reshape(g, ir_slice(g, packer->words, 0, position, 1, 1), (Shape){0});
}

static Ref pack_node(Rewrite *r, Ref ref) {
  Graph *g = r->g;
  Packer *packer = r->context;
  const Node *node = graph_node(r->source, ref);
  if (!is_run_time_number(node)) {
    return rewrite_copy(r, ref);
  }
  int slot = node->opcode == IR_SCALAR ? node->attributes.slot : PACKED_NUMBER;
  if (!VECTOR_PUSH(packer->packing->numbers, (Packed){node->dtype, slot, node->number})) {
    graph_absorb(g, STATUS_NO_HOST_MEMORY);
  }
  Ref bits = next_word(g, packer);
  if (words_in(node->dtype) == 2) {
    Ref high = ir_convert(g, next_word(g, packer), DTYPE_U64);
    high = ir_shift_left(g, high, ir_like(g, high, 32));
    bits = ir_or(g, ir_convert(g, bits, DTYPE_U64), high);
  }
  return (dtype_is_float(node->dtype) ? ir_bitcast : ir_convert)(g, bits, node->dtype);
}

void graph_pack(Graph *out, const Graph *g, Packing *out_packing) {
  int word_count = 0;
  for (Ref ref = 1; ref < graph_end(g); ref++) {
    word_count += is_run_time_number(graph_node(g, ref)) ? words_in(ir_dtype(g, ref)) : 0;
  }
  Packer packer = {out_packing, NO_NODE};
  if (word_count) {
    packer.words = ir_parameter(out, PACKED_WORDS_SLOT, DTYPE_U32, (Shape){1, {word_count}});
  }
  graph_rewrite(out, g, pack_node, &packer, NULL);
}

void packing_fill(const Packing *packing, const Number *scalars, uint32_t *out_words) {
  for (size_t i = 0; i < packing->numbers.count; i++) {
    const Packed *packed = &packing->numbers.items[i];
    Number number = packed->slot == PACKED_NUMBER ? packed->number : scalars[packed->slot];
    uint64_t bits = number_bits(number, packed->dtype);
    for (int word = 0; word < words_in(packed->dtype); word++) {
      *out_words++ = (uint32_t)(bits >> 32 * word);
    }
  }
}
