// What the linear algebra families share. An array's last two axes are its matrices, real or
// complex. A vector is a matrix of one column, and a number a matrix of one element.
#pragma once

#include "ir/loop.h"
#include "ops/lowering.h"

static inline int row_axis(const Graph *g, Ref x) { return MAX(ir_rank(g, x) - 2, 0); }
static inline int column_axis(const Graph *g, Ref x) { return row_axis(g, x) + 1; }
static inline AxisSet matrix_axes(const Graph *g, Ref x) { return axes_below(2) << row_axis(g, x); }
static inline int64_t height(const Graph *g, Ref x) { return ir_size(g, x, row_axis(g, x)); }
static inline int64_t width(const Graph *g, Ref x) { return ir_size(g, x, column_axis(g, x)); }
static inline int64_t diagonal_size(const Graph *g, Ref x) {
  return MIN(height(g, x), width(g, x));
}

// A column of int32 that counts from zero.
static inline Ref counting(Graph *g, int64_t size) {
  return ir_iota(g, DTYPE_I32, (Shape){2, {size, 1}}, 0);
}
static inline Ref row_numbers(Graph *g, Ref x) { return counting(g, height(g, x)); }
static inline Ref column_numbers(Graph *g, Ref x) {
  return ir_iota(g, DTYPE_I32, (Shape){2, {1, width(g, x)}}, 1);
}
// Where `row comparison column` holds.
static inline Ref where_row(Graph *g, Ref x, Opcode comparison) {
  return ir_binary(g, comparison, row_numbers(g, x), column_numbers(g, x));
}
static inline Ref lower_part(Graph *g, Ref x) { return zero_if(g, where_row(g, x, IR_LESS), x); }
static inline Ref upper_part(Graph *g, Ref x) { return zero_if(g, where_row(g, x, IR_GREATER), x); }
static inline Ref with_unit_diagonal(Graph *g, Ref x) {
  return constant_if(g, where_row(g, x, IR_EQUAL), 1, x);
}

static inline Ref transposed(Graph *g, Ref x) {
  return ir_move_axis(g, x, row_axis(g, x), column_axis(g, x));
}
static inline Ref adjoint(Graph *g, Ref x) { return ir_conjugate(g, transposed(g, x)); }
static inline Ref adjoint_if(Graph *g, bool condition, Ref x) {
  return condition ? adjoint(g, x) : x;
}
static inline Ref row_at(Graph *g, Ref x, Ref row) {
  return ir_slice(g, x, row_axis(g, x), row, 1, 1);
}
static inline Ref column_at(Graph *g, Ref x, Ref column) {
  return ir_slice(g, x, column_axis(g, x), column, 1, 1);
}
static inline Ref along_rows(Graph *g, Opcode combiner, Ref x) {
  return ir_reduce_keeping(g, combiner, x, axis_set(column_axis(g, x)));
}
static inline Ref down_columns(Graph *g, Opcode combiner, Ref x) {
  return ir_reduce_keeping(g, combiner, x, axis_set(row_axis(g, x)));
}

// The batch of `x`, with matrices of another size.
Shape batch_of(const Graph *g, Ref x, int64_t rows, int64_t columns);
// Cuts the matrices off, or extends them with zeros.
Ref resized(Graph *g, Ref x, int64_t rows, int64_t columns);
// With the type and the batch of `x`.
Ref identity_like(Graph *g, Ref x, int64_t rows, int64_t columns);
Ref matrix_product(Graph *g, Ref a, Ref b);
// The rows that the vector `rows` names.
Ref take_rows(Graph *g, Ref x, Ref rows);
// From each row, the element that the vector `columns` names.
Ref take_from_rows(Graph *g, Ref x, Ref columns);
Ref diagonal_of(Graph *g, Ref x);
// Zeros above a diagonal that starts at row `first`, and ones on it.
Ref unit_lower_from(Graph *g, Ref x, Ref first);
// The Hermitian matrices that have this lower triangle.
Ref hermitian_from(Graph *g, Ref lower);

// Multiplies by a real factor. Unlike a complex product, it makes no NaN of an infinite part.
Ref scaled_by(Graph *g, Ref x, Ref factor);
// x / |x|, or 1 for zero.
Ref phase_of(Graph *g, Ref x);
// A power of two near the largest magnitude along `axes`. Dividing by it is exact, and keeps
// squares in range.
Ref scale_of(Graph *g, Ref x, AxisSet axes);
// Divides by a real scale.
Ref unscaled(Graph *g, Ref x, Ref scale);
Ref length_along(Graph *g, Ref x, int axis);
double epsilon_of(DType dtype);

// A factorisation finishes a panel of columns one by one, and then updates the columns to its right
// by matrix products.
enum { PANEL_WIDTH = 64 };

typedef struct {
  Loop loop;         // Its first variable is the matrices, extended to whole panels.
  Ref first, steps;  // The panel's first column, and how many of its columns meet the diagonal.
  Ref panel;
} Panels;

// The first of `state` is the matrices.
Panels panels_begin(Graph *g, const Ref *state, int count);
// The rows of `x` in which the panel meets the diagonal. Past its end, the last one repeats.
Ref panel_rows(Graph *g, const Panels *p, Ref x);
// The matrices `x` with the finished `panel` in its place, and with `rest` to the right of it.
Ref panel_written(Graph *g, const Panels *p, Ref x, Ref panel, Ref rest);

// Arguments. They have the first one's dtype, which has 32 or 64 bits a part.
Ref matrices(Lowering *l, int position);
Ref square_matrices(Lowering *l, int position);
// One vector for each matrix of `x`.
Ref vectors_for(Lowering *l, int position, Ref x, DType dtype);
// Whether PyTorch takes the right-hand side `b` of a system `a` for vectors.
bool holds_vectors(const Lowering *l, int a, int b);
// A right-hand side, either way.
Ref right_hand_side(Lowering *l, int a, int b);
// `x` over the batch to which its own and that of `other` broadcast.
Ref in_common_batch(Graph *g, Ref x, Ref other);

typedef enum { ROWS, COLUMNS } Major;
// Whether the tensor lies in memory row after row, or column after column.
bool is_dense_by(const Argument *tensor, Major major);

// Results.
Ref as_plain_vectors(Graph *g, Ref column);
void result_column_major(Lowering *l, Ref x);
void result_vectors(Lowering *l, Ref column);
void result_numbers(Lowering *l, Ref x);
// What PyTorch returns for a result that was not asked for.
void result_unwanted(Lowering *l, DType dtype);
