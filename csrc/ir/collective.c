#include "ir/collective.h"

Ref ir_collective(Graph *g, Opcode opcode, Ref x, Opcode combiner, TeamName team) {
  Shape shape = ir_shape(g, x);
  bool splits = opcode == IR_REDUCE_SCATTER || opcode == IR_ALL_TO_ALL;
  if ((!shape.rank && (splits || opcode == IR_ALL_GATHER)) ||
      (splits && shape.sizes[0] % team.size)) {
    return graph_fail(g, STATUS_DECLINED, "the first axis does not suit a team of %d", team.size);
  }
  if (opcode == IR_ALL_GATHER) {
    shape.sizes[0] *= team.size;
  } else if (opcode == IR_REDUCE_SCATTER) {
    shape.sizes[0] /= team.size;
  }
  Node node = {opcode, ir_dtype(g, x), 1, .shape = shape,
               .attributes = {.slot = team.id, .combiner = combiner, .step = team.size}};
  return graph_emit(g, node, &x);
}

bool ir_is_collective(Opcode opcode) {
#define COLLECTIVE_ROW(name, ...) [IR_##name] = true,
  static const bool collectives[IR_OPCODE_COUNT] = {IR_COLLECTIVES(COLLECTIVE_ROW)};
  return collectives[opcode];
}

int graph_team(const Graph *g) {
  for (Ref ref = 1; ref < graph_end(g); ref++) {
    const Node *node = graph_node(g, ref);
    if (ir_is_collective(node->opcode)) {
      return node->attributes.slot;
    }
  }
  return 0;
}
