#include "ops/lowering.h"

const Operator collective_operators[] = {
    {0},
};
