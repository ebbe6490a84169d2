#include "ops/lowering.h"

const Operator sampling_operators[] = {
    {0},
};
