// Products whose rows are sorted into groups with a matrix each, as in a mixture of experts. A loop
// takes one tile of one group at a time, so the work follows the rows and nothing is read back.
#include "ir/loop.h"
#include "ops/matmul.h"
#include "ops/pointwise.h"

enum { LEFT, RIGHT, ENDS, BIAS, DTYPE };
enum { SMALL_TILE = 8, LARGE_TILE = 128 };
enum { FIRST_ROW, TOTAL, STATE_COUNT };

typedef struct {
  Loop loop;
  int64_t size;
  Ref group, end, is_last;
  Ref is_in_group;  // For each of the tile's rows.
} Tiles;

// So that the last tile lies within the array.
static Ref with_spare_rows(Graph *g, Ref x, int64_t count) {
  Ref spare = ir_zeros(g, ir_dtype(g, x), (Shape){2, {count, ir_size(g, x, 1)}});
  return ir_concatenate(g, (Ref[]){x, spare}, 2, 0);
}

static int64_t tile_size(Graph *g, Ref rows, Ref ends) {
  return ir_size(g, rows, 0) < ir_size(g, ends, 0) * LARGE_TILE / 4 ? SMALL_TILE : LARGE_TILE;
}

static Tiles begin_tiles(Graph *g, Ref rows, Ref ends, Ref total) {
  Tiles t = {.size = tile_size(g, rows, ends)};
  Ref row_count = ir_count(g, DTYPE_I32, rows, axis_set(0));
  Ref group_count = ir_count(g, DTYPE_I32, ends, axis_set(0));
  Ref zero = ir_like(g, row_count, 0);
  Ref size = ir_like(g, zero, (double)t.size);
  ends = clamped(g, ends, zero, row_count);
  Ref last_end = ir_reduce(g, IR_MAXIMUM, ends, axis_set(0));
  t.loop = ir_loop_begin(g, ir_add(g, row_count, group_count), (Ref[]){zero, total}, STATE_COUNT);
  Ref first = t.loop.state[FIRST_ROW];
  Ref passed = ir_convert(g, ir_less_equal(g, ends, first), DTYPE_I32);
  t.group = ir_minimum(g, ir_reduce(g, IR_ADD, passed, axis_set(0)),
                       ir_subtract(g, group_count, ir_like(g, zero, 1)));
  Ref group_end = ir_reshape(g, ir_slice(g, ends, 0, t.group, 1, 1), (Shape){0});
  t.end = clamped(g, group_end, first, ir_add(g, first, size));
  t.is_last = ir_greater_equal(g, t.end, last_end);
  Ref positions = ir_add(g, first, ir_iota(g, DTYPE_I32, (Shape){2, {t.size, 1}}, 0));
  t.is_in_group = ir_less(g, positions, t.end);
  return t;
}

static Ref tile_of(Graph *g, const Tiles *t, Ref x) {
  Ref rows = ir_slice(g, with_spare_rows(g, x, t->size), 0, t->loop.state[FIRST_ROW], t->size, 1);
  return zero_unless(g, t->is_in_group, rows);
}

static Ref end_tiles(Graph *g, Tiles *t, Ref total) {
  ir_loop_end(g, &t->loop, (Ref[]){t->end, total}, t->is_last);
  return t->loop.state[TOTAL];
}

// [rows, k] by [groups, k, n]. Rows past the last group give zeros.
static Ref multiply_rows(Lowering *l, Ref x, Ref matrices, Ref ends) {
  Graph *g = l->g;
  // Experts are stored transposed, and turning them all would cost more than the product.
  const int64_t *strides = argument(l, argument(l, LEFT)->count == 3 ? LEFT : RIGHT)->strides;
  int inner = (strides[1] < strides[2]) == (argument(l, RIGHT)->count == 3);
  matrices = inner ? ir_move_axis(g, matrices, 1, 2) : matrices;
  Shape matrix = shape_select(&graph_node(g, matrices)->shape, ~axis_set(0));
  Shape shape = {2, {ir_size(g, x, 0), matrix.sizes[1 - inner]}};
  Ref zeros = with_spare_rows(g, ir_zeros(g, ir_dtype(g, x), shape), tile_size(g, x, ends));
  Tiles t = begin_tiles(g, x, ends, zeros);
  Ref own = ir_reshape(g, ir_slice(g, matrices, 0, t.group, 1, 1), matrix);
  Ref product = zero_unless(g, t.is_in_group, contract(l, tile_of(g, &t, x), 1, own, inner, 0));
  Ref written = ir_update(g, t.loop.state[TOTAL], cast(g, product, ir_dtype(g, x)), 0,
                          t.loop.state[FIRST_ROW]);
  return ir_resize(g, end_tiles(g, &t, written), 0, shape.sizes[0]);
}

// [rows, m] and [rows, n] give [groups, m, n], which is the matrices' gradient.
static Ref sum_outer_products(Lowering *l, Ref x, Ref y, Ref ends) {
  Graph *g = l->g;
  Shape shape = {3, {ir_size(g, ends, 0), ir_size(g, x, 1), ir_size(g, y, 1)}};
  Tiles t = begin_tiles(g, x, ends, ir_zeros(g, compute_dtype(ir_dtype(g, x)), shape));
  Ref total = t.loop.state[TOTAL];
  Ref sum = ir_add(g, ir_slice(g, total, 0, t.group, 1, 1),
                   contract(l, tile_of(g, &t, x), 0, tile_of(g, &t, y), 0, 0));
  return end_tiles(g, &t, ir_update(g, total, sum, 0, t.group));
}

static Ref transposed(Graph *g, Ref x) {
  return ir_move_axis(g, x, ir_rank(g, x) - 1, ir_rank(g, x) - 2);
}

static void lower_grouped_product(Lowering *l) {
  Graph *g = l->g;
  Ref left = tensor(l, LEFT, FLOATS);
  Ref right = tensor(l, RIGHT, FLOATS);
  DType dtype = ir_dtype(g, left);
  int ranks[] = {ir_rank(g, left), ir_rank(g, right)};
  bool is_batched = ranks[LEFT] == 3 && ranks[RIGHT] == 3;
  if (!require(l, MIN(ranks[LEFT], ranks[RIGHT]) >= 2 && MAX(ranks[LEFT], ranks[RIGHT]) <= 3 &&
                      dtype != DTYPE_F64 && ir_dtype(g, right) == dtype && !is_given(l, BIAS) &&
                      dtype_or(l, DTYPE, dtype) == dtype && is_given(l, ENDS) != is_batched &&
                      ir_size(g, left, ranks[LEFT] - 1) == ir_size(g, right, ranks[RIGHT] - 2))) {
    return;
  }
  if (is_batched) {
    result(l, cast(g, contract(l, left, 2, right, 1, 1), dtype));
    return;
  }
  Ref ends = tensor(l, ENDS, INTEGERS);
  Ref stacked = ranks[LEFT] == 3 ? left : ranks[RIGHT] == 3 ? right : ends;
  require(l, ir_dtype(g, ends) == DTYPE_I32 && ir_rank(g, ends) == 1 && ir_size(g, ends, 0) > 0 &&
                 ir_size(g, ends, 0) == ir_size(g, stacked, 0));
  Ref product =
      ranks[LEFT] == ranks[RIGHT] ? sum_outer_products(l, transposed(g, left), right, ends)
      : ranks[RIGHT] == 3
          ? multiply_rows(l, left, right, ends)
          : transposed(g, multiply_rows(l, transposed(g, right), transposed(g, left), ends));
  result(l, cast(g, product, dtype));
}

const Operator grouped_operators[] = {
    {"_grouped_mm", lower_grouped_product, OPERATOR_MULTIPLIES_MATRICES},
    {0},
};
