// Products with 8-bit and 4-bit weights. These stay small in their buffers, and are widened only on
// their way into a product.
#include "ir/loop.h"
#include "ops/matmul.h"

static bool is_matrix(const Lowering *l, int position, DType dtype) {
  return is_tensor(l, position) && argument(l, position)->count == 2 &&
         argument(l, position)->dtype == dtype;
}

static bool are_activations(const Lowering *l, int position) {
  DType dtype = argument(l, position)->dtype;
  return is_matrix(l, position, dtype) && dtype_is_float(dtype) && dtype != DTYPE_F64;
}

static void lower_integer_product(Lowering *l) {
  Graph *g = l->g;
  require(l, (is_matrix(l, 0, DTYPE_I8) || is_matrix(l, 0, DTYPE_U8)) && is_matrix(l, 1, DTYPE_I8));
  DType common = argument(l, 0)->dtype == DTYPE_I8 ? DTYPE_I8 : DTYPE_I16;
  result(l, ir_dot(g, operand(l, 0, common), operand(l, 1, common),
                   (Contraction){0, 1, 0, DTYPE_I32, PRECISION_DEFAULT}));
}

// The weights are [outputs, inputs], with a scale for each output.
static void lower_int8_product(Lowering *l) {
  enum { INPUT, WEIGHTS, SCALES };
  Graph *g = l->g;
  DType dtype = argument(l, INPUT)->dtype;
  Ref scales = tensor(l, SCALES, FLOATS);
  Ref weights = operand(l, WEIGHTS, dtype);
  require(l, are_activations(l, INPUT) && is_matrix(l, WEIGHTS, DTYPE_I8) &&
                 ir_dtype(g, scales) == dtype && ir_rank(g, scales) == 1 &&
                 ir_size(g, scales, 0) == ir_size(g, weights, 0));
  Ref product = contract(l, tensor(l, INPUT, FLOATS), 1, weights, 1, 0);
  result(l, cast(g, ir_multiply(g, product, widen(g, scales)), dtype));
}

// As PyTorch's ScalingType.
typedef enum { BY_TENSOR, BY_ROW } Scaling;

typedef struct {
  int left_scale, right_scale, bias, result_scale, dtype;  // Positions.
  Scaling scaling;
} ScaledProduct;

// `axis` is the one along which it may vary, in step with `product`.
static Ref scale_of(Lowering *l, int position, Scaling scaling, Ref product, int axis) {
  Ref scale = tensor(l, position, FLOATS);
  Shape own = ir_shape(l->g, scale);
  Shape wanted = {2, {1, 1}};
  wanted.sizes[axis] = scaling == BY_ROW ? ir_size(l->g, product, axis) : 1;
  require(l, ir_dtype(l->g, scale) == DTYPE_F32 &&
                 (scaling == BY_TENSOR || shape_equal(&own, &wanted)));
  return ir_reshape(l->g, scale, wanted);
}

static void multiply_scaled(Lowering *l, ScaledProduct p) {
  Graph *g = l->g;
  // bfloat16 holds every 8-bit float.
  Ref left = ir_convert(g, tensor(l, 0, FLOAT8S), DTYPE_BF16);
  Ref right = ir_convert(g, tensor(l, 1, FLOAT8S), DTYPE_BF16);
  DType dtype = dtype_or(l, p.dtype, argument(l, 0)->dtype);
  require(l, ir_rank(g, left) == 2 && ir_rank(g, right) == 2 && compute_dtype(dtype) == DTYPE_F32);
  Ref y = contract(l, left, 1, right, 0, 0);
  y = ir_multiply(g, y, scale_of(l, p.left_scale, p.scaling, y, 0));
  y = ir_multiply(g, y, scale_of(l, p.right_scale, p.scaling, y, 1));
  if (is_given(l, p.bias)) {
    Ref bias = cast(g, tensor(l, p.bias, FLOATS), DTYPE_F32);
    y = ir_add(g, y, ir_reshape(g, bias, (Shape){1, {ir_size(g, y, 1)}}));
  }
  if (is_given(l, p.result_scale)) {
    Ref scale = scale_of(l, p.result_scale, BY_TENSOR, y, 0);
    bool applies = is_given(l, p.dtype) && (dtype == DTYPE_E4M3FN || dtype == DTYPE_E5M2);
    y = applies ? ir_divide(g, y, scale) : y;
  }
  result(l, cast(g, y, dtype));
}

static bool has_one_element(Lowering *l, int position) {
  return ir_elements(l->g, tensor(l, position, FLOATS)) == 1;
}

static void lower_scaled_product(Lowering *l) {
  enum { LEFT_SCALE = 2, RIGHT_SCALE, BIAS, RESULT_SCALE, DTYPE };
  bool is_single = has_one_element(l, LEFT_SCALE) && has_one_element(l, RIGHT_SCALE);
  multiply_scaled(l, (ScaledProduct){LEFT_SCALE, RIGHT_SCALE, BIAS, RESULT_SCALE, DTYPE,
                                     is_single ? BY_TENSOR : BY_ROW});
}

// Each side has three lists: its scales, their recipes and their swizzles.
static void lower_product_by_recipe(Lowering *l) {
  enum { LEFT = 2, RIGHT = 5, BIAS = 8, DTYPE, CONTRACTED };
  enum { SCALES, RECIPES, SWIZZLES };
  int64_t recipe = integer(l, list_item(l, LEFT + RECIPES, 0));
  for (int side = LEFT; side <= RIGHT; side += RIGHT - LEFT) {
    require(l, list_count(l, side + SCALES) == 1 && list_count(l, side + RECIPES) == 1 &&
                   integer(l, list_item(l, side + RECIPES, 0)) == recipe &&
                   !integer(l, list_item(l, side + SWIZZLES, 0)));
  }
  require(l, (recipe == BY_TENSOR || recipe == BY_ROW) && !list_count(l, CONTRACTED));
  multiply_scaled(l, (ScaledProduct){list_item(l, LEFT, 0), list_item(l, RIGHT, 0), BIAS,
                                     NO_ARGUMENT, DTYPE, recipe == BY_ROW ? BY_ROW : BY_TENSOR});
}

// 4-bit weights are packed as on CUDA, so that its checkpoints load. The words are
// [outputs / 8, blocks, 8 rows x 4 lanes, runs]. A run is 32 inputs, shared among a row's lanes:
// nibble 4 * odd + quarter of a lane's word is input 8 * quarter + 2 * lane + odd of the run.
enum { TILE_ROWS = 8, LANES = 4, QUARTERS = 4, NIBBLES = 8, NIBBLE_BITS = 4, RUN = 32 };

static Ref nibble(Graph *g, Ref words, Ref place) {
  Ref bits = ir_shift_right(g, words, times(g, place, NIBBLE_BITS));
  return ir_and(g, bits, ir_like(g, bits, 15));
}

// Each byte has two inputs, the first in its high half.
static void lower_int4_packing(Lowering *l) {
  enum { BYTES, INNER_TILES };
  Graph *g = l->g;
  int64_t runs = integer(l, INNER_TILES) / 2;
  demand(l, is_matrix(l, BYTES, DTYPE_U8), "a matrix of uint8");
  demand(l, integer(l, INNER_TILES) % 2 == 0 && (runs == 1 || runs == 2 || runs == 4),
         "2, 4 or 8 inner tiles");
  Ref bytes = operand(l, BYTES, DTYPE_I32);
  int64_t outputs = ir_size(g, bytes, 0);
  int64_t inputs = 2 * ir_size(g, bytes, 1);
  if (g->status ||
      !demand(l, outputs % TILE_ROWS == 0 && inputs % (RUN * runs) == 0,
              "a multiple of 8 rows, each a multiple of 8 bytes for every inner tile")) {
    return;
  }
  Shape split = {6, {outputs / TILE_ROWS, TILE_ROWS, inputs / (RUN * runs), runs, QUARTERS, LANES}};
  bytes = ir_transpose(g, ir_reshape(g, bytes, split), (int[]){4, 0, 2, 1, 5, 3});
  Ref odd = ir_shift_left(g, nibble(g, bytes, ir_like(g, bytes, 0)),
                          ir_like(g, bytes, QUARTERS * NIBBLE_BITS));
  Ref pairs = ir_or(g, odd, nibble(g, bytes, ir_like(g, bytes, 1)));
  Ref shifts = times(g, ir_iota(g, DTYPE_I32, ir_shape(g, pairs), 0), NIBBLE_BITS);
  Ref words = ir_reduce(g, IR_OR, ir_shift_left(g, pairs, shifts), axis_set(0));
  result(l, ir_reshape(g, words, (Shape){4, {split.sizes[0], split.sizes[2], RUN, runs}}));
}

typedef struct {
  Ref words;  // [outputs / 8, blocks, 8 rows x 4 lanes x runs].
  Ref x;      // [nibbles, rows, blocks, 4 lanes x runs].
  Ref scale;  // [outputs / 8, blocks, 8 rows, runs].
} Int4Product;

static Ref centered(Graph *g, Ref words, Ref place) {
  Ref bits = nibble(g, words, place);
  return ir_convert(g, ir_subtract(g, bits, ir_like(g, bits, 8)), DTYPE_F32);
}

// One row needs no matrix of floats: each word's share of the sum is found where the word lies.
static Ref multiply_vector(Graph *g, const Int4Product *p) {
  Shape by_run = ir_shape(g, p->scale);
  Shape tiled = {4, {NIBBLES, by_run.sizes[1], TILE_ROWS, ir_size(g, p->x, 3)}};
  Shape slab = {2, {by_run.sizes[1], ir_size(g, p->words, 2)}};
  Ref x = ir_expand(g, ir_move_axis(g, widen(g, p->x), 1, 2), tiled);
  x = computed_once(g, ir_reshape(g, x, (Shape){3, {NIBBLES, slab.sizes[0], slab.sizes[1]}}));
  Ref shares = NO_NODE;
  for (int i = 0; i < NIBBLES; i++) {
    Ref place = ir_like(g, p->words, i);
    Ref term = ir_multiply(g, centered(g, p->words, place), ir_slice(g, x, 0, place, 1, 1));
    shares = i ? ir_add(g, shares, term) : term;
  }
  Shape by_lane = {5, {by_run.sizes[0], by_run.sizes[1], TILE_ROWS, LANES, by_run.sizes[3]}};
  shares = ir_reduce(g, IR_ADD, ir_reshape(g, shares, by_lane), axis_set(3));
  shares = ir_reduce(g, IR_ADD, ir_multiply(g, shares, p->scale), axis_set(1) | axis_set(3));
  return ir_reshape(g, shares, (Shape){2, {1, by_run.sizes[0] * TILE_ROWS}});
}

// From [outputs / 8, blocks, 8 rows, ...] to [outputs, words of a row].
static Ref by_output(Graph *g, Ref x, Shape shape) {
  return ir_reshape(g, ir_move_axis(g, x, 2, 1), shape);
}

// One nibble of every word at a time, so only an eighth of the weights is ever widened.
static Ref multiply_matrix(Lowering *l, const Int4Product *p) {
  Graph *g = l->g;
  Shape by_run = ir_shape(g, p->scale);
  Shape by_lane = {5, {by_run.sizes[0], by_run.sizes[1], TILE_ROWS, LANES, by_run.sizes[3]}};
  Shape matrix = {2, {by_run.sizes[0] * TILE_ROWS, by_run.sizes[1] * LANES * by_run.sizes[3]}};
  Ref words = by_output(g, ir_reshape(g, p->words, by_lane), matrix);
  Ref scale = by_output(g, ir_expand(g, ir_unsqueeze(g, p->scale, 3), by_lane), matrix);
  Shape part = {2, {ir_size(g, p->x, 1), matrix.sizes[1]}};
  Ref zeros = ir_zeros(g, DTYPE_F32, (Shape){2, {part.sizes[0], matrix.sizes[0]}});
  Loop loop = ir_loop_begin(g, ir_like(g, words, NIBBLES), &zeros, 1);
  Ref weights = ir_multiply(g, centered(g, words, loop.step), scale);
  Ref x = ir_reshape(g, ir_slice(g, p->x, 0, loop.step, 1, 1), part);
  Ref sum = ir_add(g, loop.state[0], contract(l, x, 1, cast(g, weights, ir_dtype(g, x)), 1, 0));
  ir_loop_end(g, &loop, &sum, NO_NODE);
  return loop.state[0];
}

// A weight is (nibble - 8) * scale + zero, with a scale and a zero for each group of inputs.
static void lower_int4_product(Lowering *l) {
  enum { INPUT, WORDS, GROUP_SIZE, SCALES_AND_ZEROS };
  Graph *g = l->g;
  demand(l, are_activations(l, INPUT), "a matrix of float32, float16 or bfloat16");
  Ref x = tensor(l, INPUT, FLOATS);
  Ref words = tensor(l, WORDS, ANY_KIND);
  Ref pairs = tensor(l, SCALES_AND_ZEROS, ANY_KIND);
  Shape packed = ir_shape(g, words);
  int64_t rows = ir_size(g, x, 0);
  int64_t inputs = ir_size(g, x, 1);
  int64_t outputs = packed.sizes[0] * TILE_ROWS;
  int64_t blocks = packed.sizes[1];
  int64_t runs = packed.sizes[3];
  int64_t group_size = integer(l, GROUP_SIZE);
  demand(l, ir_dtype(g, words) == DTYPE_I32 && packed.rank == 4 && packed.sizes[2] == RUN,
         "weights from _convert_weight_to_int4pack");
  demand(l, inputs > 0 && inputs == blocks * runs * RUN, "as many columns as the weights have");
  if (!demand(l, group_size > 0 && group_size % RUN == 0 && inputs % group_size == 0,
              "a group size that is a multiple of 32 and divides the columns")) {
    return;
  }
  Shape by_group = {3, {inputs / group_size, outputs, 2}};
  if (!demand(l, ir_dtype(g, pairs) == ir_dtype(g, x) && ir_has_shape(g, pairs, by_group),
              "scales and zeros of the input's dtype, as [groups, outputs, 2]")) {
    return;
  }
  by_group.rank--;
  pairs = widen(g, pairs);
  Ref scale = ir_reshape(g, ir_resize(g, pairs, 2, 1), by_group);
  Ref zero = ir_reshape(g, ir_slice(g, pairs, 2, ir_like(g, words, 1), 1, 1), by_group);

  Ref group_sums = ir_reduce(
      g, IR_ADD, ir_reshape(g, widen(g, x), (Shape){3, {rows, by_group.sizes[0], group_size}}),
      axis_set(2));
  Ref offsets = ir_dot(g, group_sums, zero, (Contraction){0, 1, 0, DTYPE_F32, PRECISION_HIGHEST});

  scale = ir_expand(g, ir_unsqueeze(g, scale, 1),
                    (Shape){3, {by_group.sizes[0], group_size / RUN, outputs}});
  scale = ir_reshape(g, scale, (Shape){4, {blocks, runs, packed.sizes[0], TILE_ROWS}});
  x = ir_reshape(g, x, (Shape){6, {rows, blocks, runs, QUARTERS, LANES, 2}});
  Int4Product p = {ir_reshape(g, words, (Shape){3, {packed.sizes[0], blocks, RUN * runs}}),
                   ir_reshape(g, ir_transpose(g, x, (int[]){5, 3, 0, 1, 4, 2}),
                              (Shape){4, {NIBBLES, rows, blocks, LANES * runs}}),
                   ir_transpose(g, scale, (int[]){2, 0, 3, 1})};
  Ref product = rows == 1 ? multiply_vector(g, &p) : multiply_matrix(l, &p);
  result(l, cast(g, ir_add(g, product, offsets), ir_dtype(g, x)));
}

const Operator quantized_operators[] = {
    {"_int_mm", lower_integer_product},
    {"_weight_int8pack_mm", lower_int8_product, OPERATOR_MULTIPLIES_MATRICES},
    {"_scaled_mm", lower_scaled_product},
    {"_scaled_mm_v2", lower_product_by_recipe},
    {"_convert_weight_to_int4pack", lower_int4_packing},
    {"_weight_int4pack_mm", lower_int4_product, OPERATOR_MULTIPLIES_MATRICES},
    {0},
};
