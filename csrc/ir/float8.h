// 8-bit floats converted by integer arithmetic. The CPU plugin's own conversions round twice, and
// take one element at a time.
#pragma once

#include "ir/graph.h"

// As ir_convert, where one of the two types is an 8-bit float.
Ref convert_float8_by_bits(Graph *g, Ref x, DType dtype);
