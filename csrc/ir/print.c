// A program's outline: its function, the nesting of its loops, and the modules that it calls.
#include "ir/print.h"

#include "ir/module.h"
#include "ir/print_node.h"

enum { MAX_LOOP_DEPTH = 4 };

// A node that depends on a loop's variables waits in that loop's body until the loop closes.
typedef struct {
  Text bodies[MAX_LOOP_DEPTH + 1];
  int open;
  int *depths;  // By node.
} Loops;

static void print_loop(Printer *p, Text *body) {
  int count = p->node->operand_count / 2;
  const Ref *carries = p->operands;
  PRINT("  %%%d:%d = \"stablehlo.while\"(", p->ref, count);
  for (int i = 0; i < count; i++) {
    PRINT("%s%%%d", i ? ", " : "", graph_operands(p->g, graph_node(p->g, carries[i]))[0]);
  }
  PRINT(") ({ ^bb0(");
  print_each(p, carries, count, "tested", true);
  PRINT("): stablehlo.return %%tested%d : tensor<i1> }, { ^bb0(", carries[0]);
  print_each(p, carries, count, "", true);
  PRINT("):\n");
  text_add(p->out, body->bytes.items, body->bytes.count);
  PRINT("  stablehlo.return ");
  body->bytes.count = 0;
  print_each(p, carries + count, count, "", false);
  static const char *const before_types[] = {" : ", " }) : (", ") -> ("};
  for (size_t i = 0; i < COUNT_OF(before_types); i++) {
    PRINT("%s", before_types[i]);
    print_each(p, carries, count, NULL, true);
  }
  PRINT(")\n");
}

// Each once, however often it is called.
static void print_called_modules(Printer *p) {
  VECTOR(int) printed = {0};
  for (Ref ref = 1; ref < graph_end(p->g); ref++) {
    const Node *node = graph_node(p->g, ref);
    bool is_new = node->opcode == IR_CALL && node->attributes.slot != BARRIER_MODULE;
    for (size_t i = 0; is_new && i < printed.count; i++) {
      is_new = printed.items[i] != node->attributes.slot;
    }
    if (is_new) {
      p->out->failed |= !VECTOR_PUSH(printed, node->attributes.slot);
      PRINT("%s", module_numbered(node->attributes.slot)->text);
    }
  }
  free(printed.items);
}

static void print_located_node(Printer *p, Loops *loops, PrintLocation *print_location) {
  size_t before = p->out->bytes.count;
  if (p->node->opcode == IR_REPEAT) {
    print_loop(p, &loops->bodies[loops->open + 1]);
  } else {
    print_node(p);
  }
  if (p->node->origin && p->out->bytes.count > before) {
    p->out->bytes.count--;  // The line's end.
    print_location(p->node->origin, p->out);
    PRINT("\n");
  }
}

// The depth of the loop in whose body a node belongs.
static int loop_depth(const Printer *p, Loops *loops) {
  switch (p->node->opcode) {
    case IR_CARRY: return loops->open += p->node->attributes.slot == 0;
    case IR_REPEAT: return --loops->open;
    case IR_FINAL: return loops->open;
    default: break;
  }
  int depth = 0;
  for (int i = 0; i < p->node->operand_count; i++) {
    depth = MAX(depth, loops->depths[p->operands[i]]);
  }
  return depth;
}

static Status print_nodes(Printer *p, PrintLocation *print_location) {
  Text *function = p->out;
  Loops loops = {.depths = calloc(p->g->nodes.count, sizeof(int))};
  Status status = loops.depths ? NULL : STATUS_NO_HOST_MEMORY;
  for (p->ref = 1; !status && p->ref < graph_end(p->g); p->ref++) {
    p->node = graph_node(p->g, p->ref);
    p->operands = graph_operands(p->g, p->node);
    int depth = loops.depths[p->ref] = loop_depth(p, &loops);
    if (depth > MAX_LOOP_DEPTH) {
      status = status_new(STATUS_FAILED, "loops nest more than %d deep", MAX_LOOP_DEPTH);
    } else {
      p->out = depth ? &loops.bodies[depth] : function;
      print_located_node(p, &loops, print_location);
    }
  }
  p->out = function;
  for (int depth = 1; depth <= MAX_LOOP_DEPTH; depth++) {
    function->failed |= loops.bodies[depth].failed;
    text_free(&loops.bodies[depth]);
  }
  free(loops.depths);
  return status;
}

Status print_stablehlo(const Graph *g, const int *donations, PrintLocation *print_location,
                       Text *out) {
  Printer *p = &(Printer){.g = g, .out = out};
  PRINT("module @torch_tpu {\nfunc.func @main(");
  for (Ref ref = 1, count = 0; ref < graph_end(g); ref++) {
    if (graph_node(g, ref)->opcode == IR_PARAMETER) {
      PRINT("%s", count ? ", " : "");
      print_each(p, &ref, 1, "", true);
      if (donations[count] != NOT_DONATED) {
        PRINT(" {tf.aliasing_output = %d : i32}", donations[count]);
      }
      count++;
    }
  }
  int output_count = (int)g->outputs.count;
  PRINT(") -> (");
  print_each(p, g->outputs.items, output_count, NULL, true);
  PRINT(") {\n");
  TRY(print_nodes(p, print_location));
  PRINT("  return ");
  print_each(p, g->outputs.items, output_count, "", false);
  PRINT(" : ");
  print_each(p, g->outputs.items, output_count, NULL, true);
  PRINT("\n}\n");
  print_called_modules(p);
  PRINT("}\n");
  return out->failed ? STATUS_NO_HOST_MEMORY : NULL;
}
