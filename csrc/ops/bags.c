// Embedding bags and their gradients. The forward operator's last three results only feed the
// gradients: each index's bag (-1 for the padding row), the bags' sizes, and which index won.
#include "ops/indexing.h"
#include "ops/lowering.h"

typedef enum { BAG_SUM, BAG_MEAN, BAG_MAX } BagMode;

// Combines rows by their bags.
static Ref per_bag(Graph *g, Opcode combiner, Ref rows, Ref bags, int64_t bag_count) {
  Shape shape = ir_shape(g, rows);
  shape.sizes[0] = bag_count;
  DType dtype = ir_dtype(g, rows);
  Ref neutral = ir_expand(g, ir_constant(g, dtype, ir_identity(combiner, dtype)), shape);
  return ir_scatter(g, combiner, neutral, as_column(g, bags), rows, 0);
}

static Ref averaged(Graph *g, Ref sums, Ref sizes) {
  Ref divisors = at_least(g, sizes, 1);
  return ir_divide(g, sums, as_column(g, ir_convert(g, divisors, ir_dtype(g, sums))));
}

static Ref weighted(Lowering *l, Ref rows, int weights) {
  Graph *g = l->g;
  return is_given(l, weights)
             ? ir_multiply(g, rows, as_column(g, operand(l, weights, ir_dtype(g, rows))))
             : rows;
}

static Ref bags_from_offsets(Lowering *l, Ref offsets, Ref indices) {
  Graph *g = l->g;
  Ref end = ir_count(g, ir_dtype(g, offsets), indices, ~0U);
  Ref is_first = is(g, ir_iota(g, DTYPE_I32, ir_shape(g, offsets), 0), IR_EQUAL, 0);
  fault_if(l,
           ir_or(g, is(g, offsets, IR_LESS, 0), ir_greater(g, offsets, zero_if(g, is_first, end))),
           FAULT_INDEX_AS_RUNTIME);
  Ref ones = ir_expand(g, ir_like(g, indices, 1), ir_shape(g, offsets));
  Ref begun = per_bag(g, IR_ADD, ones, offsets, ir_size(g, indices, 0));
  return ir_subtract(g, ir_scan(g, IR_ADD, begun, 0), ir_like(g, begun, 1));
}

static void lower_bags(Lowering *l) {
  enum { TABLE, INDICES, OFFSETS, MODE = 4, WEIGHTS = 6, HAS_END, PADDING_ROW };
  Graph *g = l->g;
  Ref table = tensor(l, TABLE, FLOATS);
  Ref offsets = tensor(l, OFFSETS, INTEGERS);
  Ref indices = checked_indices(l, INDICES, ir_size(g, table, 0), false, FAULT_INDEX_AS_RUNTIME);
  BagMode mode = (BagMode)integer(l, MODE);
  int64_t count = ir_size(g, offsets, 0) - integer(l, HAS_END);
  require(l, ir_rank(g, table) == 2 && ir_rank(g, indices) == 1 && ir_rank(g, offsets) == 1 &&
                 dtype_bytes(ir_dtype(g, offsets)) >= 4);
  require(l, !is_given(l, WEIGHTS) ||
                 (mode == BAG_SUM && argument(l, WEIGHTS)->dtype == ir_dtype(g, table) &&
                  ir_has_shape(g, tensor(l, WEIGHTS, FLOATS), ir_shape(g, indices))));
  Ref padding = ir_number(g, ir_dtype(g, indices), number_integer(integer(l, PADDING_ROW)));
  Ref bags = bags_from_offsets(l, offsets, indices);
  Ref is_unused = ir_or(g, ir_equal(g, indices, padding),
                        ir_equal(g, bags, ir_number(g, ir_dtype(g, bags), number_integer(count))));
  bags = constant_if(g, is_unused, -1, bags);
  Ref sizes = per_bag(g, IR_ADD, ir_expand(g, ir_like(g, bags, 1), ir_shape(g, bags)), bags, count);
  Ref rows = weighted(l, widen(g, items_at(g, table, indices)), WEIGHTS);
  Ref y = per_bag(g, mode == BAG_MAX ? IR_MAXIMUM : IR_ADD, rows, bags, count);
  Ref winners = ir_zeros(g, ir_dtype(g, bags), (Shape){1, {0}});
  if (mode == BAG_MAX) {
    Ref never = ir_constant(g, DTYPE_I32, dtype_highest(DTYPE_I32));
    Ref candidates = ir_select(g, ir_less(g, rows, items_at(g, y, bags)), never,
                               ir_iota(g, DTYPE_I32, ir_shape(g, rows), 0));
    winners = per_bag(g, IR_MINIMUM, candidates, bags, count);
    y = zero_if(g, as_column(g, is(g, sizes, IR_EQUAL, 0)), y);
  }
  result(l, cast(g, mode == BAG_MEAN ? averaged(g, y, sizes) : y, ir_dtype(g, table)));
  Ref saved[] = {bags, sizes, winners};
  for (size_t i = 0; i < COUNT_OF(saved); i++) {
    result(l, ir_convert(g, saved[i], argument(l, INDICES)->dtype));
  }
}

// For each index, the gradient of its bag.
static Ref spread(Graph *g, Ref incoming, Ref bags) {
  if (!ir_size(g, incoming, 0)) {
    return ir_zeros(g, ir_dtype(g, incoming),
                    (Shape){2, {ir_size(g, bags, 0), ir_size(g, incoming, 1)}});
  }
  return zero_if(g, as_column(g, is(g, bags, IR_LESS, 0)), items_at(g, incoming, bags));
}

static void lower_bags_backward(Lowering *l) {
  enum { INCOMING, INDICES, BAGS, SIZES, WINNERS, ROWS, BY_FREQUENCY, MODE, WEIGHTS };
  Graph *g = l->g;
  Ref incoming = widen(g, tensor(l, INCOMING, FLOATS));
  Ref bags = tensor(l, BAGS, INTEGERS);
  if (integer(l, MODE) == BAG_MEAN) {
    incoming = averaged(g, incoming, tensor(l, SIZES, INTEGERS));
  }
  Ref shares = weighted(l, spread(g, incoming, bags), WEIGHTS);
  if (integer(l, MODE) == BAG_MAX) {
    Ref own = ir_iota(g, ir_dtype(g, bags), ir_shape(g, shares), 0);
    shares =
        zero_unless(g, ir_equal(g, own, spread(g, tensor(l, WINNERS, INTEGERS), bags)), shares);
  }
  Ref gradient = table_gradient(g, shares, tensor(l, INDICES, INTEGERS), integer(l, ROWS),
                                integer(l, BY_FREQUENCY));
  result(l, cast(g, gradient, argument(l, INCOMING)->dtype));
}

static void lower_bag_weights_backward(Lowering *l) {
  enum { INCOMING, TABLE, INDICES, BAGS = 4 };
  Graph *g = l->g;
  Ref rows = widen(g, items_at(g, tensor(l, TABLE, FLOATS), tensor(l, INDICES, INTEGERS)));
  Ref shares = spread(g, widen(g, tensor(l, INCOMING, FLOATS)), tensor(l, BAGS, INTEGERS));
  result(l, cast(g, ir_reduce(g, IR_ADD, ir_multiply(g, rows, shares), axis_set(1)),
                 argument(l, INCOMING)->dtype));
}

const Operator bags_operators[] = {
    {"_embedding_bag _embedding_bag_forward_only", lower_bags},
    {"_embedding_bag_dense_backward", lower_bags_backward},
    {"_embedding_bag_per_sample_weights_backward", lower_bag_weights_backward},
    {0},
};
