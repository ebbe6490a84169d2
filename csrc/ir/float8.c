#include "ir/float8.h"

#include <math.h>

#include "ir/formulas.h"

enum { SIGN = 0x80, WIDE_FRACTION_BITS = 23, WIDE_BIAS = 127 };

typedef struct {
  int fraction_bits, bias;
  int largest, overflow, nan;  // Codes. Where NaN is the bare sign, zero has no sign.
} Format;

static Format format_of(DType dtype) {
  switch (dtype) {
    case DTYPE_E4M3FN: return (Format){3, 7, 0x7e, 0x7f, 0x7f};
    case DTYPE_E5M2: return (Format){2, 15, 0x7b, 0x7c, 0x7f};
    case DTYPE_E4M3FNUZ: return (Format){3, 8, 0x7f, SIGN, SIGN};
    default: return (Format){2, 16, 0x7f, SIGN, SIGN};
  }
}

static double smallest(Format f) { return ldexp(1, 1 - f.bias - f.fraction_bits); }
static int bias_gap(Format f) { return (WIDE_BIAS - f.bias) << f.fraction_bits; }

static Ref decode(Graph *g, Ref x) {
  Format f = format_of(ir_dtype(g, x));
  Ref code = ir_convert(g, ir_bitcast(g, x, DTYPE_U8), DTYPE_I32);
  Ref size = with_constant(g, code, IR_AND, SIGN - 1);
  Ref normal = with_constant(g, plus(g, size, bias_gap(f)), IR_SHIFT_LEFT,
                             WIDE_FRACTION_BITS - f.fraction_bits);
  Ref y = ir_select(g, is(g, size, IR_LESS, 1 << f.fraction_bits),
                    times(g, ir_convert(g, size, DTYPE_F32), smallest(f)),
                    ir_bitcast(g, normal, DTYPE_F32));
  y = constant_if(
      g, f.nan == SIGN ? is(g, code, IR_EQUAL, SIGN) : is(g, size, IR_GREATER, f.largest), NAN, y);
  y = f.overflow == f.nan ? y : constant_if(g, is(g, size, IR_EQUAL, f.overflow), INFINITY, y);
  return ir_select(g, is(g, code, IR_LESS, SIGN), y, ir_negate(g, y));
}

static Ref encode(Graph *g, Ref x, DType dtype) {
  Format f = format_of(dtype);
  int dropped = WIDE_FRACTION_BITS - f.fraction_bits;
  Ref size = ir_abs(g, x);
  Ref bits = ir_bitcast(g, size, DTYPE_I32);
  // Ties go to the even code.
  Ref is_odd = with_constant(g, with_constant(g, bits, IR_SHIFT_RIGHT, dropped), IR_AND, 1);
  bits = ir_add(g, bits, plus(g, is_odd, (1 << (dropped - 1)) - 1));
  Ref code = ir_select(
      g, is(g, size, IR_LESS, ldexp(1, 1 - f.bias)),
      ir_convert(g, ir_round(g, times(g, size, 1 / smallest(f))), DTYPE_I32),
      with_constant(g, with_constant(g, bits, IR_SHIFT_RIGHT, dropped), IR_SUBTRACT, bias_gap(f)));
  code = constant_if(g, is(g, code, IR_GREATER, f.largest), f.overflow, code);
  code = constant_if(g, is_nan(g, x), f.nan, code);
  Ref has_sign = is(g, ir_bitcast(g, x, DTYPE_I32), IR_LESS, 0);
  has_sign = f.nan == SIGN ? ir_and(g, has_sign, is(g, code, IR_NOT_EQUAL, 0)) : has_sign;
  code = ir_select(g, has_sign, with_constant(g, code, IR_OR, SIGN), code);
  return ir_bitcast(g, ir_convert(g, code, DTYPE_U8), dtype);
}

Ref convert_float8_by_bits(Graph *g, Ref x, DType dtype) {
  x = dtype_is_float8(ir_dtype(g, x)) ? decode(g, x) : ir_convert(g, x, DTYPE_F32);
  return dtype_is_float8(dtype) ? encode(g, x, dtype) : ir_convert(g, x, dtype);
}
