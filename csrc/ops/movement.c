// Operators that fill, copy and join.
#include "ops/promotion.h"
#include "ops/strides.h"

static void fill_first(Lowering *l, Ref value) {
  result_into(l, ir_expand(l->g, value, ir_shape(l->g, tensor(l, 0, ANY_KIND))), 0);
}

static void lower_copy(Lowering *l) { fill_first(l, operand(l, 1, argument(l, 0)->dtype)); }

static void lower_fill(Lowering *l) {
  require(l, argument(l, 1)->count == 0);
  fill_first(l, checked_operand(l, 1, argument(l, 0)->dtype));
}

static void lower_zero(Lowering *l) {
  fill_first(l, ir_constant(l->g, argument(l, 0)->dtype, number_integer(0)));
}

// The binding sizes the tensor, and passes (tensor, start, step).
static void lower_arange(Lowering *l) {
  Graph *g = l->g;
  Ref target = tensor(l, 0, ALL_NUMBERS);
  DType dtype = ir_dtype(g, target);
  DType wide = dtype_in(dtype, INEXACT) ? compute_dtype(dtype) : DTYPE_I64;
  Shape shape = ir_shape(g, target);
  Ref positions = ir_linear_index(g, ir_index_dtype(shape_elements(&shape)), shape);
  Ref steps = ir_multiply(g, ir_convert(g, positions, wide), operand(l, 2, wide));
  fill_first(l, cast(g, ir_add(g, operand(l, 1, wide), steps), dtype));
}

// Likewise (tensor, start, end). Each half counts from its own end, so that both ends are exact.
static void lower_linspace(Lowering *l) {
  Graph *g = l->g;
  Ref target = tensor(l, 0, ALL_NUMBERS);
  DType dtype = ir_dtype(g, target);
  // Truncating to integers would show float32's rounding.
  DType wide = dtype_in(dtype, INEXACT) ? compute_dtype(dtype) : DTYPE_F64;
  Shape shape = ir_shape(g, target);
  int64_t count = shape_elements(&shape);
  DType given = dtype_in(dtype, INEXACT) ? wide : dtype;
  Ref start = ir_convert(g, checked_operand(l, 1, given), wide);
  Ref end = ir_convert(g, checked_operand(l, 2, given), wide);
  Ref gaps = ir_number(g, wide, number_integer(MAX(count - 1, 1)));
  Ref step = ir_divide(g, ir_subtract(g, end, start), gaps);
  Ref before = ir_convert(g, ir_linear_index(g, ir_index_dtype(count), shape), wide);
  Ref after = ir_subtract(g, gaps, before);
  Ref spaced = ir_select(g, ir_less(g, ir_real(g, before), ir_real(g, after)),
                         ir_add(g, start, ir_multiply(g, before, step)),
                         ir_subtract(g, end, ir_multiply(g, after, step)));
  fill_first(l, cast(g, spaced, dtype));
}

static void lower_concatenation(Lowering *l) {
  Graph *g = l->g;
  int given_count = list_count(l, 0);
  Ref *parts = graph_scratch(g, given_count, sizeof *parts);
  if (!require(l, given_count > 0)) {
    free(parts);
    return;
  }
  DType dtype = argument(l, list_item(l, 0, 0))->dtype;
  bool channels_last = true;
  for (int i = 0; i < given_count; i++) {
    dtype = promote_types(l, dtype, ir_dtype(g, tensor(l, list_item(l, 0, i), ANY_KIND)));
    channels_last = channels_last && prefers_channels_last(argument(l, list_item(l, 0, i)));
  }
  int count = 0;
  for (int i = 0; i < given_count; i++) {
    Ref part = operand(l, list_item(l, 0, i), dtype);
    // PyTorch lets a tensor of shape [0] stand beside any other.
    bool is_ignored = ir_rank(g, part) == 1 && ir_size(g, part, 0) == 0;
    if (!is_ignored || (count == 0 && i == given_count - 1)) {
      parts[count++] = part;
    }
  }
  Ref joined = ir_concatenate(g, parts, count, axis_in(l, 1, ir_rank(g, parts[0])));
  free(parts);
  result_image(l, joined, channels_last);
}

static void lower_flip(Lowering *l) {
  Ref x = tensor(l, 0, ANY_KIND);
  AxisSet axes = list_count(l, 1) ? axes_in(l, 1, ir_rank(l->g, x)) : 0;
  result_like(l, ir_reverse(l->g, x, axes), 0);
}

static void lower_roll(Lowering *l) {
  Graph *g = l->g;
  Ref input = tensor(l, 0, ANY_KIND);
  bool is_flat = list_count(l, 2) == 0;
  require(l,
          list_count(l, 1) == (is_flat ? 1 : list_count(l, 2)) && (is_flat || ir_rank(g, input)));
  Ref x = is_flat ? ir_flatten(g, input) : input;
  for (int i = 0; i < list_count(l, 1); i++) {
    int axis = axis_in(l, list_item(l, 2, i), ir_rank(g, x));
    int64_t size = ir_size(g, x, axis);
    int64_t shift = size ? integer(l, list_item(l, 1, i)) % size : 0;
    Ref start =
        ir_number(g, ir_index_dtype(2 * size), number_integer(shift > 0 ? size - shift : -shift));
    x = ir_slice(g, ir_concatenate(g, (Ref[]){x, x}, 2, axis), axis, start, size, 1);
  }
  result_image(l, ir_reshape(g, x, ir_shape(g, input)),
               !is_flat && prefers_channels_last(argument(l, 0)));
}

// Each window adds its gradient back where it came from.
static void lower_unfold_backward(Lowering *l) {
  enum { INCOMING, SIZES, DIM, SIZE, STEP };
  Graph *g = l->g;
  Ref incoming = widen(g, tensor(l, INCOMING, INEXACT));
  Shape shape = shape_in(l, SIZES);
  int axis = axis_in(l, DIM, shape.rank);
  if (!shape.rank) {
    result(l, cast(g, ir_reduce(g, IR_ADD, incoming, ~0U), argument(l, INCOMING)->dtype));
    return;
  }
  Shape windows = {2, {ir_size(g, incoming, axis), integer(l, SIZE)}};
  DType dtype = ir_index_dtype(shape.sizes[axis]);
  Ref starts = ir_multiply(g, ir_iota(g, dtype, windows, 0),
                           ir_number(g, dtype, number_integer(integer(l, STEP))));
  Ref positions = ir_unsqueeze(g, ir_add(g, starts, ir_iota(g, dtype, windows, 1)), 2);
  Ref shares = ir_move_axis(g, ir_move_axis(g, incoming, axis, 0), shape.rank, 1);
  Ref zeros = ir_move_axis(g, ir_zeros(g, ir_dtype(g, incoming), shape), axis, 0);
  Ref gradient = ir_move_axis(g, ir_scatter(g, IR_ADD, zeros, positions, shares, 0), 0, axis);
  result(l, cast(g, gradient, argument(l, INCOMING)->dtype));
}

// The row's opcode compares an element's diagonal with the one asked for.
static void lower_triangle(Lowering *l) {
  Graph *g = l->g;
  Ref x = tensor(l, 0, ANY_KIND);
  Shape shape = ir_shape(g, x);
  Ref diagonals = ir_subtract(g, ir_iota(g, DTYPE_I32, shape, shape.rank - 1),
                              ir_iota(g, DTYPE_I32, shape, shape.rank - 2));
  int64_t wanted = MAX(MIN(integer(l, 1), INT32_MAX), INT32_MIN);
  Ref kept = ir_binary(g, l->op->opcode, diagonals, int32_number(g, wanted));
  result(l, zero_unless(g, kept, x));
}

const Operator movement_operators[] = {
    {"copy_", lower_copy, OPERATOR_POINTWISE},
    {"fill_.Scalar fill_.Tensor", lower_fill, OPERATOR_FILLS},
    {"zero_", lower_zero, OPERATOR_FILLS},
    {"arange.start_out", lower_arange},
    {"linspace.out", lower_linspace},
    {"cat", lower_concatenation, OPERATOR_CONVERTS_OUT},
    {"flip", lower_flip},
    {"roll", lower_roll},
    {"unfold_backward", lower_unfold_backward},
    {"tril", lower_triangle, .opcode = IR_LESS_EQUAL},
    {"triu", lower_triangle, .opcode = IR_GREATER_EQUAL},
    {0},
};
