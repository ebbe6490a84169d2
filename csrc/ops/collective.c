// What the process group records. binding/channel.cpp is their only caller.
#include "ops/collective.h"

#include "ir/collective.h"
#include "ops/lowering.h"

// Adding zeros to the bits keeps them all, even a negative zero's.
static Ref broadcast(Graph *g, Ref x, TeamName team) {
  static const DType unsigned_by_size[] = {
      [1] = DTYPE_U8, [2] = DTYPE_U16, [4] = DTYPE_U32, [8] = DTYPE_U64};
  DType dtype = ir_dtype(g, x);
  DType bits = dtype_in(dtype, INTEGERS) ? dtype : unsigned_by_size[dtype_bytes(dtype)];
  Ref (*retype)(Graph *, Ref, DType) = dtype_in(dtype, BITS) ? ir_convert : ir_bitcast;
  return retype(g, ir_collective(g, IR_ALL_REDUCE, retype(g, x, bits), IR_ADD, team), dtype);
}

static void lower_exchange(Lowering *l) {
  static const Opcode opcodes[EXCHANGE_KIND_COUNT] = {[EXCHANGE_ALL_REDUCE] = IR_ALL_REDUCE,
                                                      [EXCHANGE_ALL_GATHER] = IR_ALL_GATHER,
                                                      [EXCHANGE_REDUCE_SCATTER] = IR_REDUCE_SCATTER,
                                                      [EXCHANGE_ALL_TO_ALL] = IR_ALL_TO_ALL,
                                                      [EXCHANGE_SEND] = IR_SEND};
  static const Opcode combiners[COMBINE_COUNT] = {
      [COMBINE_SUM] = IR_ADD,
      [COMBINE_PRODUCT] = IR_MULTIPLY,
      [COMBINE_MIN] = IR_MINIMUM,
      [COMBINE_MAX] = IR_MAXIMUM,
  };
  Graph *g = l->g;
  Ref x = tensor(l, 0, REALS);
  uint64_t kind = integer(l, 1);
  uint64_t combining = integer(l, 2);
  TeamName team = {(int)integer(l, 3), (int)integer(l, 4)};
  if (!require(l, kind < EXCHANGE_KIND_COUNT && combining < COMBINE_COUNT && team.size > 0)) {
    return;
  }
  bool combines = kind == EXCHANGE_ALL_REDUCE || kind == EXCHANGE_REDUCE_SCATTER;
  result(l,
         kind == EXCHANGE_BROADCAST
             ? broadcast(g, x, team)
             : ir_collective(g, opcodes[kind], x, combines ? combiners[combining] : IR_NONE, team));
  // One member's fault spoils what the others receive, so it becomes theirs too. As an output it
  // also keeps the program alive when the result is unused.
  Ref fault = ir_parameter(g, l->fragment->tensor_count, DTYPE_I32, (Shape){0});
  l->fault = ir_collective(g, IR_ALL_REDUCE, fault, IR_MAXIMUM, team);
}

// Passes `x` on, and sets a fault code.
static void lower_spoil(Lowering *l) {
  result(l, tensor(l, 0, ANY_KIND));
  int64_t code = integer(l, 1);
  if (code == SPOILED_BY_FAILURE) {
    fault_if(l, ir_constant(l->g, DTYPE_BOOL, number_integer(true)), FAULT_PEER);
  } else if (require(l, code > 0 && code <= INT32_MAX)) {
    l->fault = int32_number(l->g, code);
  }
}

const Operator collective_operators[] = {
    {"collective", lower_exchange,
     .schema = "_exchange(Tensor x, int kind, int combining, int team, int size) -> Tensor"},
    {"collective", lower_spoil, .schema = "_spoil(Tensor x, int code) -> Tensor"},
    {0},
};
