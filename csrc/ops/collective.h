// The integer arguments of the operators in collective.c.
#pragma once

typedef enum {
  EXCHANGE_ALL_REDUCE,
  EXCHANGE_ALL_GATHER,
  EXCHANGE_REDUCE_SCATTER,
  EXCHANGE_ALL_TO_ALL,
  EXCHANGE_BROADCAST,  // All but one member pass zeros.
  EXCHANGE_SEND,
  EXCHANGE_KIND_COUNT,
} ExchangeKind;

typedef enum {
  COMBINE_SUM,
  COMBINE_PRODUCT,
  COMBINE_MIN,
  COMBINE_MAX,
  COMBINE_COUNT,
} Combining;

// For `spoil`: this rank has no array to pass, and will raise why.
enum { SPOILED_BY_FAILURE = -1 };
