// The strides that PyTorch's CPU kernels give their results.
#pragma once

#include "ops/call.h"

// Of an elementwise result: dense, in the memory order of its tensor inputs, the first one first.
void strides_elementwise(const Argument *inputs, int count, const Shape *shape,
                         int64_t *out_strides);
// Of a result with the shape of `model`, laid out like it.
void strides_like(const Argument *model, const Shape *shape, int64_t *out_strides);
void strides_channels_last(const Shape *shape, int64_t *out_strides);
// Whether PyTorch takes this 4-d or 5-d tensor to prefer the channels-last format.
bool prefers_channels_last(const Argument *tensor);
