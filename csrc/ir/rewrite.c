#include "ir/rewrite.h"

void graph_rewrite(Graph *g, const Graph *source, Ref (*replace)(Rewrite *, Ref), void *context,
                   Ref *out_results) {
  if (source->status) {
    graph_absorb(g, status_copy(source->status));
  }
  Rewrite rewrite = {g, source, graph_scratch(g, source->nodes.count, sizeof(Ref)), context};
  for (Ref ref = 1; !g->status && ref < graph_end(source); ref++) {
    int32_t origin = graph_node(source, ref)->origin;
    g->origin = origin ? origin : g->origin;
    rewrite.map[ref] = replace(&rewrite, ref);
  }
  for (size_t i = 0; i < source->outputs.count; i++) {
    Ref result = g->status ? NO_NODE : rewrite.map[source->outputs.items[i]];
    if (out_results) {
      out_results[i] = result;
    } else {
      graph_output(g, result);
    }
  }
  free(rewrite.map);
}
