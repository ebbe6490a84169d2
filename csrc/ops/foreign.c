// A call of a function that another program exported.
#include "ops/foreign.h"

#include "ops/lowering.h"

enum { MODULE, INPUTS, REUSES };

static void lower_module_call(Lowering *l) {
  Graph *g = l->g;
  int count = list_count(l, INPUTS);
  Ref *inputs = graph_scratch(g, count, sizeof *inputs);
  if (!g->status) {
    for (int i = 0; i < count; i++) {
      int position = list_item(l, INPUTS, i);
      inputs[i] = operand(l, position, argument(l, position)->dtype);
    }
    Ref call = ir_call(g, (int)integer(l, MODULE), inputs, count);
    for (int i = 0; i < list_count(l, REUSES); i++) {
      int64_t reused = integer(l, list_item(l, REUSES, i));
      result(l, ir_result(g, call, i, reused >= 0 && reused < count ? inputs[reused] : NO_NODE));
    }
  }
  free(inputs);
}

const Operator *operator_for_modules(void) {
  static const Operator call = {"call_module", lower_module_call};
  return &call;
}
