// Random bits, and the standard variates made from them.
#pragma once

#include "ops/lowering.h"

// One random number an element. Its key is the call's last argument.
typedef struct {
  Graph *g;
  Ref key;
  Shape shape;
  DType wide;  // The float type of the variates.
} Source;

// For variates that end up as `dtype`.
Source source_of(Lowering *l, Shape shape, DType dtype);
// Each draw from one source gives the same bits. This gives independent ones for each 0-d `number`.
Source source_branch(Source source, Ref number);
Source source_next(Source source);

// MurmurHash3's finalizer on 32-bit integers, without the last step, which mixes only the low bits.
Ref high_bits_scrambled(Graph *g, Ref x);
// With it.
Ref scrambled(Graph *g, Ref x);

// Of a float type's significand.
int significant_bits(DType dtype);

// Uniform over uint32, and over uint64.
Ref random_word(Source source);
Ref random_bits(Source source);
// In [0, 1), with so few bits that rounding to `dtype` cannot reach 1.
Ref unit_uniform(Source source, DType dtype);
// In (0, 1).
Ref open_uniform(Source source);
Ref unit_exponential(Source source);
Ref unit_normal(Source source);
