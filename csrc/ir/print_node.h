// Prints one node. Only print.c uses it.
#pragma once

#include "base/text.h"
#include "ir/graph.h"

typedef struct {
  const Graph *g;
  Text *out;
  Ref ref;
  const Node *node;
  const Ref *operands;
} Printer;

#define PRINT(...) text_print(p->out, __VA_ARGS__)

// Prints each of `refs` as %<prefix><ref>, as its type, or as both.
void print_each(Printer *p, const Ref *refs, int count, const char *prefix, bool typed);
// Prints nothing for a parameter, nor for a loop and its variables.
void print_node(Printer *p);
