#include "ops/lowering.h"

const Operator quantized_operators[] = {
    {0},
};
