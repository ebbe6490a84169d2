// The binding turns a generator into a 64-bit key, new for each call. An element's
// bits are the Threefry-2x32 cipher of its row-major index under that key, so they depend on
// neither padding, strides nor fusion. Threefry needs no wide multiplication, which a TPU lacks.
#include "ops/random_bits.h"

#include "ops/numerics.h"

typedef struct {
  Ref low, high;
} Words;

static Words words_of(Graph *g, Ref x) {
  Ref low = ir_convert(g, x, DTYPE_U32);
  bool is_wide = dtype_bytes(ir_dtype(g, x)) == 8;
  return (Words){low, is_wide ? ir_convert(g, with_constant(g, x, IR_SHIFT_RIGHT, 32), DTYPE_U32)
                              : ir_like(g, low, 0)};
}

static Ref joined(Graph *g, Words words) {
  Ref high = with_constant(g, ir_convert(g, words.high, DTYPE_U64), IR_SHIFT_LEFT, 32);
  return ir_or(g, high, ir_convert(g, words.low, DTYPE_U64));
}

Source source_of(Lowering *l, Shape shape, DType dtype) {
  return (Source){l->g, operand(l, l->call->schema_count - 1, DTYPE_U64), shape,
                  dtype == DTYPE_F64 ? DTYPE_F64 : DTYPE_F32};
}

// Branches count in the key's high word and successors in its low one, so they never meet.
Source source_branch(Source source, Ref number) {
  Graph *g = source.g;
  Ref step = with_constant(g, one_plus(g, ir_convert(g, number, DTYPE_U64)), IR_SHIFT_LEFT, 32);
  source.key = ir_add(g, source.key, step);
  return source;
}

Source source_next(Source source) {
  source.key = one_plus(source.g, source.key);
  return source;
}

static Words random_words(Source source) {
  enum { ROUNDS = 20, PARITY = 0x1BD11BDA };
  static const int rotations[] = {13, 15, 26, 6, 17, 29, 16, 24};
  Graph *g = source.g;
  Shape shape = source.shape;
  Words key = words_of(g, source.key);
  Ref keys[] = {key.low, key.high,
                ir_xor(g, ir_xor(g, key.low, key.high), ir_like(g, key.low, PARITY))};
  Words x = words_of(g, ir_linear_index(g, ir_index_dtype(shape_elements(&shape)), shape));
  for (int round = 0;; round++) {
    if (round % 4 == 0) {
      int injection = round / 4;
      x.low = ir_add(g, x.low, keys[injection % 3]);
      x.high =
          ir_add(g, x.high, ir_add(g, keys[(injection + 1) % 3], ir_like(g, x.low, injection)));
    }
    if (round == ROUNDS) {
      return x;
    }
    int bits = rotations[round % COUNT_OF(rotations)];
    x.low = ir_add(g, x.low, x.high);
    Ref rotated = ir_or(g, with_constant(g, x.high, IR_SHIFT_LEFT, bits),
                        with_constant(g, x.high, IR_SHIFT_RIGHT, 32 - bits));
    x.high = ir_xor(g, x.low, rotated);
  }
}

static Ref folded(Graph *g, Ref x, int bits) {
  return ir_xor(g, x, with_constant(g, x, IR_SHIFT_RIGHT, bits));
}

Ref high_bits_scrambled(Graph *g, Ref x) {
  return times(g, folded(g, times(g, folded(g, x, 16), 0x85ebca6b), 13), 0xc2b2ae35);
}

Ref scrambled(Graph *g, Ref x) { return folded(g, high_bits_scrambled(g, x), 16); }

int significant_bits(DType dtype) {
  switch (dtype) {
    case DTYPE_BF16: return 8;
    case DTYPE_F16: return 11;
    case DTYPE_F64: return 53;
    default: return 24;
  }
}

Ref random_word(Source source) { return random_words(source).low; }

Ref random_bits(Source source) { return joined(source.g, random_words(source)); }

Ref unit_uniform(Source source, DType dtype) {
  Graph *g = source.g;
  Ref bits = dtype == DTYPE_F64 ? random_bits(source) : random_word(source);
  int kept = significant_bits(dtype);
  bits = with_constant(g, bits, IR_SHIFT_RIGHT, 8 * dtype_bytes(ir_dtype(g, bits)) - kept);
  return times(g, ir_convert(g, bits, source.wide), ldexp(1, -kept));
}

Ref open_uniform(Source source) {
  return at_least(source.g, unit_uniform(source, source.wide),
                  ldexp(0.5, -significant_bits(source.wide)));
}

Ref unit_exponential(Source source) {
  return ir_negate(source.g, ir_log(source.g, open_uniform(source)));
}

Ref unit_normal(Source source) {
  Graph *g = source.g;
  return times(g, ir_erfinv(g, one_minus(g, times(g, open_uniform(source), 2))), M_SQRT2);
}
