// A tile is a few rows of one group. The loops visit only tiles that have rows, so the work follows
// the routing and nothing is read back.
//
// To multiply one tile, the plugin first copies its group's matrix. Two forms avoid that: a tile of
// one row, and a round, which takes a tile of every group in one batched product.
#include "ir/tiles.h"

#include <math.h>

#include "ir/formulas.h"
#include "ir/loop.h"

enum { SMALLEST_TILE = 8, LARGEST_TILE = 256 };
// Up to this many rows a group, reading a matrix for each row costs less than copying it.
enum { FEW_ROWS = 2 };

typedef struct {
  Graph *g;
  const Node *node;
  Ref left, right;
  Ref starts, ends;  // Of each group's rows that are still to do.
  int64_t tile;
} Tiling;

// One tile, or for a round one a group.
typedef struct {
  Ref group;  // NO_NODE for a round.
  Ref rows, is_in_group;
} Tiles;

static Ref tile_size(const Tiling *t) { return ir_like(t->g, t->ends, (double)t->tile); }

static Ref tiles_in(const Tiling *t, Ref rows) {
  return ir_divide(t->g, ir_add(t->g, rows, ir_like(t->g, rows, (double)t->tile - 1)),
                   tile_size(t));
}

// The rows have a last axis of size 1, as indices do.
static Tiles tiles_at(const Tiling *t, Ref group, Ref index) {
  Graph *g = t->g;
  Ref start = group ? item_at(g, t->starts, group) : t->starts;
  Ref end = group ? item_at(g, t->ends, group) : t->ends;
  Shape shape = ir_shape(g, start);
  int rank = shape.rank;
  shape_append(&shape, t->tile);
  shape_append(&shape, 1);
  Ref first = ir_add(g, start, ir_multiply(g, index, tile_size(t)));
  Ref rows = ir_add(g, ir_broadcast(g, first, shape, axes_below(rank)),
                    ir_iota(g, DTYPE_I32, shape, rank));
  return (Tiles){group, rows, ir_less(g, rows, ir_broadcast(g, end, shape, axes_below(rank)))};
}

static Ref product(const Tiling *t, Tiles tiles, Ref left, int left_axis, Ref right,
                   int right_axis) {
  int batch_rank = !tiles.group;
  // The copy of a matrix widens it for free, and the plugin has few forms of 16-bit product.
  if (tiles.group || left_axis == 0) {
    left = ir_convert(t->g, left, t->node->dtype);
    right = ir_convert(t->g, right, t->node->dtype);
  }
  return ir_dot(t->g, left, right,
                (Contraction){batch_rank, batch_rank + left_axis, batch_rank + right_axis,
                              t->node->dtype, t->node->attributes.precision});
}

static Ref write_products(const Tiling *t, Tiles tiles, Ref total) {
  Graph *g = t->g;
  Ref matrices = tiles.group ? item_at(g, t->right, tiles.group) : t->right;
  Ref products = product(t, tiles, ir_gather(g, t->left, tiles.rows, 0), 1, matrices,
                         t->node->attributes.right_axis - 1);
  Ref places = ir_select(g, tiles.is_in_group, tiles.rows, ir_like(g, tiles.rows, -1));
  return ir_scatter(g, IR_NONE, total, places, products, 0);
}

static Ref outer_products(const Tiling *t, Tiles tiles) {
  Graph *g = t->g;
  Ref sides[] = {t->left, t->right};
  for (int i = 0; i < 2; i++) {
    sides[i] = ir_select(g, tiles.is_in_group, ir_gather(g, sides[i], tiles.rows, 0),
                         ir_like(g, sides[i], 0));
  }
  return product(t, tiles, sides[0], 0, sides[1], 0);
}

static Ref add_outer_products(const Tiling *t, Tiles tiles, Ref total) {
  Graph *g = t->g;
  Ref sum = ir_add(g, ir_slice(g, total, 0, tiles.group, 1, 1), outer_products(t, tiles));
  return ir_update(g, total, sum, 0, tiles.group);
}

static void skip_rounds(Tiling *t, Ref rounds) {
  t->starts =
      ir_minimum(t->g, t->ends, ir_add(t->g, t->starts, ir_multiply(t->g, rounds, tile_size(t))));
}

// For as long as half of the groups have rows left.
static Ref write_rounds(Tiling *t, Ref total) {
  Graph *g = t->g;
  Ref counts = tiles_in(t, ir_subtract(g, t->ends, t->starts));
  int64_t middle = ir_size(g, counts, 0) / 2;
  Ref rounds =
      item_at(g, counts, item_at(g, ir_argsort(g, counts), ir_like(g, counts, (double)middle)));
  Loop loop = ir_loop_begin(g, rounds, &total, 1);
  total = write_products(t, tiles_at(t, NO_NODE, loop.step), loop.state[0]);
  ir_loop_end(g, &loop, &total, NO_NODE);
  skip_rounds(t, rounds);
  return loop.state[0];
}

static Ref for_each_tile(Tiling *t, Ref (*visit)(const Tiling *, Tiles, Ref), Ref total) {
  Graph *g = t->g;
  Ref counts = tiles_in(t, ir_subtract(g, t->ends, t->starts));
  Ref after = ir_scan(g, IR_ADD, counts, 0);
  Ref before = ir_subtract(g, after, counts);
  // XLA widens bfloat16 before it slices, and would widen every matrix ahead of the loop if it
  // could see that they stay the same.
  bool hides = ir_dtype(g, t->right) == DTYPE_BF16 && ir_rank(g, t->right) == 3;
  Ref state[] = {total, t->right};
  Loop loop = ir_loop_begin(g, ir_reduce(g, IR_ADD, counts, axis_set(0)), state, 1 + hides);
  t->right = hides ? loop.state[1] : t->right;
  state[1] = ir_barrier(g, t->right);
  Ref finished = ir_convert(g, ir_less_equal(g, after, loop.step), DTYPE_I32);
  Ref group = ir_reduce(g, IR_ADD, finished, axis_set(0));
  Ref index = ir_subtract(g, loop.step, item_at(g, before, group));
  state[0] = visit(t, tiles_at(t, group, index), loop.state[0]);
  ir_loop_end(g, &loop, state, NO_NODE);
  return loop.state[0];
}

// With even routing, one such tile holds nearly any group.
static int64_t tile_for(double average_rows) {
  double rows = MIN(average_rows + 2 * sqrt(average_rows), LARGEST_TILE);
  return SMALLEST_TILE * (int64_t)ceil(rows / SMALLEST_TILE);
}

Ref ragged_dot_by_tiles(Graph *g, const Node *node, Ref left, Ref right, Ref sizes) {
  Ref ends = ir_scan(g, IR_ADD, sizes, 0);
  Tiling t = {g, node, left, right, ir_subtract(g, ends, sizes), ends};
  int64_t rows = ir_size(g, left, 0);
  int64_t groups = ir_size(g, sizes, 0);
  t.tile = tile_for((double)rows / (double)groups);
  if (node->attributes.axis == 0) {
    // Every group's matrix has to be written anyway.
    Ref total = outer_products(&t, tiles_at(&t, NO_NODE, ir_like(g, sizes, 0)));
    skip_rounds(&t, ir_like(g, sizes, 1));
    return for_each_tile(&t, add_outer_products, total);
  }
  Ref total = ir_zeros(g, node->dtype, node->shape);
  if (rows <= groups * FEW_ROWS && node->attributes.right_axis == 2) {
    t.tile = 1;  // It is fast only along a matrix's rows.
  } else if (rows > groups && t.tile < LARGEST_TILE) {
    total = write_rounds(&t, total);
  }
  return for_each_tile(&t, write_products, total);
}
