// Reading and writing through index tensors. Each moves the indexed axes to where the IR's gather
// and scatter want them.
#include "ops/indexing.h"

#include "ops/pointwise.h"
#include "ops/promotion.h"

static Ref same_dtype_tensor(Lowering *l, int position) {
  require(l, argument(l, position)->dtype == argument(l, 0)->dtype);
  return tensor(l, position, ANY_KIND);
}

static void lower_embedding(Lowering *l) {
  Ref table = tensor(l, 0, ANY_KIND);
  require(l, ir_rank(l->g, table) == 2);
  Ref rows = checked_indices(l, 1, ir_size(l->g, table, 0), false, FAULT_INDEX);
  result(l, items_at(l->g, table, rows));
}

Ref table_gradient(Graph *g, Ref incoming, Ref rows, int64_t row_count, bool scales_by_frequency) {
  DType dtype = ir_dtype(g, incoming);
  Shape shape = {2, {row_count, ir_size(g, incoming, ir_rank(g, incoming) - 1)}};
  rows = as_column(g, ir_convert(g, rows, ir_index_dtype(row_count)));
  if (scales_by_frequency) {
    Ref ones = ir_expand(g, ir_like(g, incoming, 1), ir_shape(g, rows));
    Ref counts =
        ir_scatter(g, IR_ADD, ir_zeros(g, dtype, (Shape){2, {row_count, 1}}), rows, ones, 0);
    incoming = ir_divide(g, incoming, ir_gather(g, counts, rows, 0));
  }
  return ir_scatter(g, IR_ADD, ir_zeros(g, dtype, shape), rows, incoming, 0);
}

static void lower_embedding_backward(Lowering *l) {
  enum { INCOMING, INDICES, ROW_COUNT, PADDING_ROW, SCALES_BY_FREQUENCY };
  Graph *g = l->g;
  Ref rows = tensor(l, INDICES, INTEGERS);
  Ref padding = ir_number(g, ir_dtype(g, rows), number_integer(integer(l, PADDING_ROW)));
  rows = constant_if(g, ir_equal(g, rows, padding), -1, rows);
  Ref gradient = table_gradient(g, widen(g, tensor(l, INCOMING, FLOATS)), rows,
                                integer(l, ROW_COUNT), integer(l, SCALES_BY_FREQUENCY));
  result(l, cast(g, gradient, argument(l, INCOMING)->dtype));
}

// The operators that take (self, dim, index) with a vector of indices.
typedef struct {
  int axis;
  Ref x;  // With that axis first.
  Ref indices;
} Selection;

static Selection selection_of(Lowering *l, bool wraps, FaultKind fault) {
  Graph *g = l->g;
  Ref x = at_least_1d(g, tensor(l, 0, ANY_KIND));
  int axis = axis_in(l, 1, ir_rank(g, x));
  Ref indices = at_least_1d(g, checked_indices(l, 2, ir_size(g, x, axis), wraps, fault));
  require(l, ir_rank(g, indices) == 1);
  return (Selection){axis, ir_move_axis(g, x, axis, 0), as_column(g, indices)};
}

static void result_shaped_as(Lowering *l, Ref value, int position) {
  result(l, ir_reshape(l->g, value, ir_shape(l->g, tensor(l, position, ANY_KIND))));
}

static void lower_index_select(Lowering *l) {
  // The CPU's kernels for the first axis and for the others raise different types.
  bool is_first = axis_in(l, 1, argument(l, 0)->count) == 0;
  Selection s = selection_of(l, false, is_first ? FAULT_INDEX : FAULT_INDEX_AS_RUNTIME);
  Ref picked = ir_move_axis(l->g, ir_gather(l->g, s.x, s.indices, 0), 0, s.axis);
  result(l, argument(l, 0)->count ? picked : ir_reshape(l->g, picked, (Shape){0}));
}

enum { REDUCTION = 4, INCLUDES_SELF };

static Ref floored_quotient(Graph *g, Ref x, Ref positive) {
  Ref quotient = ir_divide(g, x, positive);
  if (!dtype_in(ir_dtype(g, x), INTEGERS)) {
    return quotient;
  }
  Ref rounded_up = is(g, ir_remainder(g, x, positive), IR_LESS, 0);
  return ir_subtract(g, quotient, ir_convert(g, rounded_up, ir_dtype(g, x)));
}

// The row's variant lists the names that its operator has for the reductions.
typedef enum { AS_SCATTER_REDUCE, AS_INDEX_REDUCE, AS_SCATTER } ReductionNames;

static Opcode named_combiner(Lowering *l) {
  static const struct {
    const char *names[3];
    Opcode combiner;
  } reductions[] = {{{"sum", "", "add"}, IR_ADD},
                    {{"mean", "mean", ""}, IR_ADD},
                    {{"prod", "prod", "multiply"}, IR_MULTIPLY},
                    {{"amax", "amax", ""}, IR_MAXIMUM},
                    {{"amin", "amin", ""}, IR_MINIMUM}};
  for (size_t i = 0; i < COUNT_OF(reductions); i++) {
    if (argument(l, REDUCTION)->count &&
        text_is(l, REDUCTION, reductions[i].names[l->op->variant])) {
      return combiner_for(reductions[i].combiner, argument(l, 0)->dtype);
    }
  }
  require(l, false);
  return IR_ADD;
}

static Ref scatter_reduced(Lowering *l, Ref x, Ref indices, Ref source, int batch_rank) {
  Graph *g = l->g;
  DType dtype = ir_dtype(g, x);
  Opcode combiner = named_combiner(l);
  x = widen(g, x);
  source = widen(g, source);
  Ref ones = ir_expand(g, int32_constant(g, 1), ir_shape(g, source));
  Ref counts =
      ir_scatter(g, IR_ADD, ir_zeros(g, DTYPE_I32, ir_shape(g, x)), indices, ones, batch_rank);
  Ref is_untouched = is(g, counts, IR_EQUAL, 0);
  if (!is_given(l, INCLUDES_SELF) || integer(l, INCLUDES_SELF)) {
    counts = one_plus(g, counts);
  } else {
    x = ir_select(g, is_untouched, x,
                  ir_constant(g, ir_dtype(g, x), ir_identity(combiner, ir_dtype(g, x))));
  }
  Ref reduced = ir_scatter(g, combiner, x, indices, source, batch_rank);
  if (text_is(l, REDUCTION, "mean")) {
    reduced = ir_select(g, is_untouched, x,
                        floored_quotient(g, reduced, ir_convert(g, counts, ir_dtype(g, x))));
  }
  return cast(g, reduced, dtype);
}

static bool alpha_is_one(int position, double value) { return position == 4 && value == 1; }

// index_add, index_reduce, and with neither an opcode nor a reduction index_copy.
static void lower_index_write(Lowering *l) {
  enum { SOURCE = 3, ALPHA };
  Graph *g = l->g;
  bool adds = l->op->opcode == IR_ADD;
  require(l, adds || is_given(l, REDUCTION) || argument(l, 2)->dtype == DTYPE_I64);
  require(l, argument(l, SOURCE)->count == argument(l, 0)->count);
  // Along the first or last axis, the CPU adds through scatter_add, and raises its error.
  int rank = argument(l, 0)->count;
  int64_t axis = (argument(l, 1)->number.integer + rank) % MAX(rank, 1);
  bool scatters = adds && rank > 1 && (axis == 0 || axis == rank - 1) &&
                  argument(l, 2)->dtype == DTYPE_I64 && is_baked(l, ALPHA, 1);
  Selection s = selection_of(l, false, scatters ? FAULT_INDEX_AS_RUNTIME : FAULT_INDEX);
  DType dtype = ir_dtype(g, s.x);
  Ref source = ir_move_axis(g, at_least_1d(g, same_dtype_tensor(l, SOURCE)), s.axis, 0);
  if (adds && !is_baked(l, ALPHA, 1)) {
    source = ir_multiply(g, source, checked_operand(l, ALPHA, dtype));
  }
  Ref written = l->op->variant == AS_INDEX_REDUCE
                    ? scatter_reduced(l, s.x, s.indices, source, 0)
                    : ir_scatter(g, combiner_for(l->op->opcode, dtype), s.x, s.indices, source, 0);
  // One row, as of a cache, needs no transposes. The scatter has checked the shapes.
  if (!adds && !is_given(l, REDUCTION) && ir_size(g, s.indices, 0) == 1 && ir_size(g, s.x, 0)) {
    Ref last = ir_subtract(g, ir_count(g, ir_dtype(g, s.indices), s.x, axis_set(0)),
                           ir_like(g, s.indices, 1));
    Ref row = clamped(g, ir_reshape(g, s.indices, (Shape){0}), ir_like(g, last, 0), last);
    result_shaped_as(l,
                     ir_update(g, ir_move_axis(g, s.x, 0, s.axis),
                               ir_move_axis(g, source, 0, s.axis), s.axis, row),
                     0);
    return;
  }
  result_shaped_as(l, ir_move_axis(g, written, 0, s.axis), 0);
}

static void lower_index_fill(Lowering *l) {
  Graph *g = l->g;
  require(l, argument(l, 2)->dtype == DTYPE_I64 && argument(l, 3)->count == 0);
  Selection s = selection_of(l, true, FAULT_INDEX);
  Ref filler = ir_expand(g, checked_operand(l, 3, ir_dtype(g, s.x)),
                         ir_shape(g, ir_gather(g, s.x, s.indices, 0)));
  Ref filled = ir_move_axis(g, ir_scatter(g, IR_NONE, s.x, s.indices, filler, 0), 0, s.axis);
  result_into(l, ir_reshape(g, filled, ir_shape(g, tensor(l, 0, ANY_KIND))), 0);
}

// The operators that take (self, dim, index) with one index an element. That axis goes last.
static Selection alignment_of(Lowering *l) {
  Graph *g = l->g;
  Ref x = at_least_1d(g, tensor(l, 0, ANY_KIND));
  int axis = axis_in(l, 1, ir_rank(g, x));
  int last = ir_rank(g, x) - 1;
  Ref indices =
      at_least_1d(g, checked_indices(l, 2, ir_size(g, x, axis), false, FAULT_INDEX_AS_RUNTIME));
  require(l, ir_rank(g, indices) == last + 1);
  return (Selection){axis, ir_move_axis(g, x, axis, last), ir_move_axis(g, indices, axis, last)};
}

// The corner of `x` that has the sizes of `model` along the first `count` axes.
static Ref corner(Lowering *l, Ref x, Ref model, int count) {
  for (int axis = 0; axis < count; axis++) {
    require(l, ir_size(l->g, model, axis) <= ir_size(l->g, x, axis));
    x = ir_resize(l->g, x, axis, ir_size(l->g, model, axis));
  }
  return x;
}

// PyTorch then checks nothing but the dimension.
static bool has_no_indices(Lowering *l) {
  axis_in(l, 1, argument(l, 0)->count);
  return !ir_elements(l->g, tensor(l, 2, ANY_KIND));
}

static void lower_gather(Lowering *l) {
  if (has_no_indices(l)) {
    result(l, ir_zeros(l->g, argument(l, 0)->dtype, ir_shape(l->g, tensor(l, 2, ANY_KIND))));
    return;
  }
  Selection s = alignment_of(l);
  int last = ir_rank(l->g, s.x) - 1;
  Ref picked = take_along_last(l->g, corner(l, s.x, s.indices, last), s.indices);
  result_shaped_as(l, ir_move_axis(l->g, picked, last, s.axis), 2);
}

// Undoes `corner`, with `part` in place of what it took.
static Ref replace_corner(Graph *g, Ref x, Ref part) {
  for (int axis = ir_rank(g, x) - 1; axis >= 0; axis--) {
    if (ir_size(g, part, axis) == ir_size(g, x, axis)) {
      continue;
    }
    Ref rows = x;
    for (int outer = 0; outer < axis; outer++) {
      rows = ir_resize(g, rows, outer, ir_size(g, part, outer));
    }
    part = ir_update(g, rows, part, axis, int32_constant(g, 0));
  }
  return part;
}

static void lower_scatter(Lowering *l) {
  enum { SOURCE = 3 };
  Graph *g = l->g;
  if (has_no_indices(l)) {
    require(l, !is_tensor(l, SOURCE) || argument(l, SOURCE)->dtype == argument(l, 0)->dtype);
    result(l, tensor(l, 0, ANY_KIND));
    return;
  }
  Selection s = alignment_of(l);
  int last = ir_rank(g, s.x) - 1;
  DType dtype = ir_dtype(g, s.x);
  Ref source;
  if (argument(l, SOURCE)->is_python_number) {
    source = ir_expand(g, checked_operand(l, SOURCE, dtype), ir_shape(g, s.indices));
  } else {
    source = ir_move_axis(g, at_least_1d(g, same_dtype_tensor(l, SOURCE)), s.axis, last);
    source = corner(l, source, s.indices, last + 1);
  }
  Ref target = corner(l, s.x, s.indices, last);
  Ref indices = as_column(g, s.indices);
  Ref written = is_given(l, REDUCTION) ? scatter_reduced(l, target, indices, source, last)
                                       : ir_scatter(g, combiner_for(l->op->opcode, dtype), target,
                                                    indices, source, last);
  result_shaped_as(l, ir_move_axis(g, replace_corner(g, s.x, written), last, s.axis), 0);
}

// NumPy's advanced indexing, by a list of optional index tensors.
typedef struct {
  Ref x;  // With the indexed axes first.
  int order[MAX_RANK];
  Ref indices;
  // Takes a gather's axes to PyTorch's, where the indices' axes replace adjacent indexed ones.
  int picked_order[MAX_RANK];
} Advanced;

static Advanced advanced_of(Lowering *l) {
  Graph *g = l->g;
  Ref x = tensor(l, 0, ANY_KIND);
  Advanced a = {0};
  Ref parts[MAX_RANK] = {0};
  Shape shape = {0};
  int count = 0;
  for (int axis = 0; require(l, list_count(l, 1) <= ir_rank(g, x)) && axis < list_count(l, 1);
       axis++) {
    if (is_given(l, list_item(l, 1, axis))) {
      parts[count] =
          checked_indices(l, list_item(l, 1, axis), ir_size(g, x, axis), true, FAULT_INDEX);
      shape = ir_common_shape(g, shape, ir_shape(g, parts[count]));
      a.order[count++] = axis;
    }
  }
  if (!require(l, count > 0)) {
    return a;
  }
  for (int axis = 0, next = count; axis < ir_rank(g, x); axis++) {
    if (!is_given(l, list_item(l, 1, axis))) {
      a.order[next++] = axis;
    }
  }
  for (int i = 0; i < count; i++) {
    parts[i] = as_column(g, ir_expand(g, parts[i], shape));
  }
  a.x = ir_transpose(g, x, a.order);
  a.indices = ir_concatenate(g, parts, count, shape.rank);
  int leading = a.order[count - 1] - a.order[0] == count - 1 ? a.order[0] : 0;
  for (int axis = 0; axis < MAX_RANK; axis++) {
    bool is_moved = axis < leading + shape.rank;
    a.picked_order[axis] = is_moved ? (axis + shape.rank) % (leading + shape.rank) : axis;
  }
  return a;
}

static void lower_index(Lowering *l) {
  Advanced a = advanced_of(l);
  result(l, ir_transpose(l->g, ir_gather(l->g, a.x, a.indices, 0), a.picked_order));
}

// x[mask] = number needs no count of the mask.
static bool put_by_mask(Lowering *l, Ref values, Opcode combiner) {
  Graph *g = l->g;
  int item = list_item(l, 1, 0);
  if (list_count(l, 1) != 1 || !is_tensor(l, item) || argument(l, item)->dtype != DTYPE_BOOL) {
    return false;
  }
  Ref x = tensor(l, 0, ANY_KIND);
  Ref mask = tensor(l, item, BOOLS);
  Shape covered = ir_shape_along(g, x, axes_below(ir_rank(g, mask)));
  require(l, ir_rank(g, values) == 0 && ir_has_shape(g, mask, covered));
  mask = ir_broadcast(g, mask, ir_shape(g, x), axes_below(covered.rank));
  result_into(l, ir_select(g, mask, combiner ? ir_binary(g, combiner, x, values) : values, x), 0);
  return true;
}

static void lower_index_put(Lowering *l) {
  enum { VALUES = 2, ACCUMULATES };
  Graph *g = l->g;
  DType dtype = argument(l, 0)->dtype;
  require(l, argument(l, VALUES)->dtype == dtype);
  Ref values = operand(l, VALUES, dtype);
  Opcode combiner = combiner_for(integer(l, ACCUMULATES) ? IR_ADD : IR_NONE, dtype);
  if (put_by_mask(l, values, combiner)) {
    return;
  }
  Advanced a = advanced_of(l);
  Shape picked = ir_shape(g, ir_transpose(g, ir_gather(g, a.x, a.indices, 0), a.picked_order));
  Ref updates = ir_untranspose(g, ir_expand(g, values, picked), a.picked_order);
  result_into(l, ir_untranspose(g, ir_scatter(g, combiner, a.x, a.indices, updates, 0), a.order),
              0);
}

// Compares every pair, which suits the short lists that it is used with.
static void lower_isin(Lowering *l) {
  enum { MAX_CANDIDATES = 4096 };
  Graph *g = l->g;
  DType dtype = promote_arguments(l, 0, 2);
  require(l, dtype_in(argument(l, 0)->dtype, NUMBERS) && dtype_in(argument(l, 1)->dtype, NUMBERS));
  Ref x = operand(l, 0, dtype);
  Ref candidates = ir_flatten(g, operand(l, 1, dtype));
  require(l, ir_size(g, candidates, 0) <= MAX_CANDIDATES);
  Ref found =
      ir_reduce(g, IR_OR, ir_equal(g, as_column(g, x), candidates), axis_set(ir_rank(g, x)));
  bool inverts = integer(l, 3);
  result(l, inverts ? ir_not(g, found) : found);
}

const Operator indexing_operators[] = {
    {"embedding", lower_embedding},
    {"embedding_dense_backward", lower_embedding_backward},
    {"index_select", lower_index_select},
    {"index_add", lower_index_write, .opcode = IR_ADD, .bakes = alpha_is_one},
    {"index_reduce", lower_index_write, .variant = AS_INDEX_REDUCE},
    {"index_copy", lower_index_write},
    {"index_fill_.int_Scalar index_fill_.int_Tensor", lower_index_fill},
    {"gather", lower_gather},
    {"scatter.src scatter.value", lower_scatter},
    {"scatter.reduce scatter.value_reduce", lower_scatter, .variant = AS_SCATTER},
    {"scatter_add", lower_scatter, .opcode = IR_ADD},
    {"scatter_reduce.two", lower_scatter},
    {"index.Tensor", lower_index},
    {"_index_put_impl_", lower_index_put},
    {"isin.Tensor_Tensor isin.Tensor_Scalar isin.Scalar_Tensor", lower_isin},
    {0},
};
