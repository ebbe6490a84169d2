// Short compositions of primitives, so that a lowering or a pass reads like its formula.
#pragma once

#include "ir/builder.h"

// A constant, for what no size decides. Positions and counts of steps are int32.
static inline Ref int32_constant(Graph *g, int64_t value) {
  return ir_constant(g, DTYPE_I32, number_integer(value));
}
// A number, for what a size may.
static inline Ref int32_number(Graph *g, int64_t value) {
  return ir_number(g, DTYPE_I32, number_integer(value));
}

static inline Ref with_constant(Graph *g, Ref x, Opcode opcode, double constant) {
  return ir_binary(g, opcode, x, ir_like(g, x, constant));
}
static inline Ref is(Graph *g, Ref x, Opcode comparison, double constant) {
  return with_constant(g, x, comparison, constant);
}
static inline Ref is_nan(Graph *g, Ref x) { return ir_not_equal(g, x, x); }
static inline Ref any_of(Graph *g, Ref x) { return ir_reduce(g, IR_OR, x, ~0U); }
static inline Ref all_of(Graph *g, Ref x) { return ir_reduce(g, IR_AND, x, ~0U); }

static inline Ref plus(Graph *g, Ref x, double term) { return with_constant(g, x, IR_ADD, term); }
static inline Ref one_plus(Graph *g, Ref x) { return plus(g, x, 1); }
static inline Ref one_minus(Graph *g, Ref x) { return ir_subtract(g, ir_like(g, x, 1), x); }
static inline Ref times(Graph *g, Ref x, double factor) {
  return with_constant(g, x, IR_MULTIPLY, factor);
}
static inline Ref over(Graph *g, double numerator, Ref x) {
  return ir_divide(g, ir_like(g, x, numerator), x);
}
static inline Ref square(Graph *g, Ref x) { return ir_multiply(g, x, x); }
static inline Ref squared_magnitude(Graph *g, Ref x) {
  return ir_real(g, ir_multiply(g, x, ir_conjugate(g, x)));
}
static inline Ref at_least(Graph *g, Ref x, double low) {
  return with_constant(g, x, IR_MAXIMUM, low);
}
static inline Ref clamped(Graph *g, Ref x, Ref low, Ref high) {
  return ir_minimum(g, ir_maximum(g, x, low), high);
}
// XLA would compute `x` anew for each element that reads it, but it never repeats a division.
static inline Ref computed_once(Graph *g, Ref x) {
  return ir_divide(g, x, ir_number(g, ir_dtype(g, x), number_integer(1)));
}

static inline Ref constant_if(Graph *g, Ref condition, double value, Ref otherwise) {
  return ir_select(g, condition, ir_like(g, otherwise, value), otherwise);
}
static inline Ref zero_if(Graph *g, Ref condition, Ref x) {
  return constant_if(g, condition, 0, x);
}
static inline Ref zero_unless(Graph *g, Ref condition, Ref x) {
  return ir_select(g, condition, x, ir_like(g, x, 0));
}
static inline Ref negate_if(Graph *g, Ref condition, Ref x) {
  return ir_select(g, condition, ir_negate(g, x), x);
}
static inline Ref zeros_like(Graph *g, Ref x) {
  return ir_zeros(g, ir_dtype(g, x), ir_shape(g, x));
}

// Appends an axis of size 1.
static inline Ref as_column(Graph *g, Ref x) { return ir_unsqueeze(g, x, ir_rank(g, x)); }
// x[position], for a 0-d position within the first axis.
static inline Ref item_at(Graph *g, Ref x, Ref position) {
  return ir_squeeze(g, ir_slice(g, x, 0, position, 1, 1), axis_set(0));
}
// x[positions]. Those out of range are clamped.
static inline Ref items_at(Graph *g, Ref x, Ref positions) {
  return ir_gather(g, x, as_column(g, positions), 0);
}
// Picks from the last axis of `x`. `positions` has the same other axes.
static inline Ref take_along_last(Graph *g, Ref x, Ref positions) {
  return ir_gather(g, x, as_column(g, positions), ir_rank(g, x) - 1);
}
