#include "engine/plan.h"

#include "engine/assemble.h"
#include "engine/device.h"
#include "engine/sizing.h"
#include "ir/builder.h"
#include "ir/pad.h"
#include "ir/print.h"
#include "ir/tune.h"

// Below this, a donation saves less than the extra variants of a program cost.
enum { SMALLEST_DONATION = 16 << 10 };

static void add_port(Graph *g, Ports *ports, const Axes *axes, Ref ref, const Value *value) {
  Padding padding = {0};
  axes_padding(axes, ref, &padding);
  Port port = {.local = value->local, .is_last_use = !outlives_segment(value)};
  if (padding.count) {
    port.padding = graph_scratch(g, 1, sizeof padding);
  }
  if (port.padding) {
    *port.padding = padding;
  }
  if (!VECTOR_PUSH(*ports, port)) {
    free(port.padding);
    graph_absorb(g, STATUS_NO_HOST_MEMORY);
  }
}

static void add_ports(Graph *padded, const Axes *axes, const Segment *segment, Plan *plan) {
  const Graph *g = axes->g;
  for (Ref ref = 1; ref < graph_end(g); ref++) {
    if (graph_node(g, ref)->opcode == IR_PARAMETER) {
      add_port(padded, &plan->inputs, axes, ref,
               segment->values.items[graph_node(g, ref)->attributes.slot]);
    }
  }
  for (size_t i = 0, output = 0; i < segment->values.count; i++) {
    const Value *value = segment->values.items[i];
    if (is_segment_output(value)) {
      add_port(padded, &plan->outputs, axes, g->outputs.items[output++], value);
    }
  }
}

static void pad_graph(Graph *padded, Device *device, const Graph *g, const Segment *segment,
                      Plan *plan) {
  const Padding **paddings = graph_scratch(padded, segment->values.count, sizeof(Padding *));
  if (!paddings) {
    return;
  }
  for (size_t i = 0; i < segment->values.count; i++) {
    paddings[i] = value_expected_padding(segment->values.items[i]);
  }
  Axes axes;
  graph_absorb(padded, axes_analyze(g, paddings, &axes));
  if (!padded->status) {
    graph_absorb(padded, sizing_decide(device, segment, &axes));
  }
  if (!padded->status) {
    graph_pad(padded, &axes);
    add_ports(padded, &axes, segment, plan);
  }
  axes_free(&axes);
  free((void *)paddings);
}

// The parameter that a node can be computed in place of, if any: follows the first operand that has
// the node's type and size, through operations that leave elements where they are.
static Ref in_place_origin(const Graph *g, Ref ref, const Ref *origins) {
  const Node *node = graph_node(g, ref);
  if (node->opcode == IR_PARAMETER) {
    return ref;
  }
  bool keeps_places = ir_primitives[node->opcode].form != FORM_STRUCTURAL ||
                      node->opcode == IR_RESHAPE || node->opcode == IR_UPDATE ||
                      node->opcode == IR_SCATTER || node->opcode == IR_RESULT;
  for (int i = 0; keeps_places && i < node->operand_count; i++) {
    Ref origin = origins[graph_operands(g, node)[i]];
    if (origin && shape_elements(&graph_node(g, origin)->shape) == shape_elements(&node->shape)) {
      return origin;
    }
  }
  return NO_NODE;
}

// Fills `out_donations`, which has one entry a parameter of the packed graph.
static void choose_donations(Graph *g, const Segment *segment, Plan *plan, int *out_donations) {
  Ref *origins = graph_scratch(g, g->nodes.count, sizeof *origins);
  int *positions = graph_scratch(g, g->nodes.count, sizeof *positions);
  int count = 0;
  for (Ref ref = 1; ref < graph_end(g) && !g->status; ref++) {
    const Node *node = graph_node(g, ref);
    bool is_candidate = true;
    if (node->opcode == IR_PARAMETER) {
      positions[ref] = count;
      out_donations[count++] = NOT_DONATED;
      is_candidate = node->attributes.slot != PACKED_WORDS_SLOT &&
                     !outlives_segment(segment->values.items[node->attributes.slot]) &&
                     array_bytes(node->dtype, &node->shape) >= SMALLEST_DONATION;
    }
    origins[ref] = is_candidate ? in_place_origin(g, ref, origins) : NO_NODE;
  }
  for (size_t i = 0; i < g->outputs.count && !g->status; i++) {
    const Node *output = graph_node(g, g->outputs.items[i]);
    Ref origin = origins[g->outputs.items[i]];
    if (origin && out_donations[positions[origin]] == NOT_DONATED &&
        output->dtype == ir_dtype(g, origin) &&
        shape_equal(&output->shape, &graph_node(g, origin)->shape)) {
      out_donations[positions[origin]] = (int)i;
      plan->inputs.items[positions[origin] - (plan->packing.word_count > 0)].donated = true;
    }
  }
  free(origins);
  free(positions);
}

// The first call with a new signature is the likeliest reason for a new program.
static Cause cause_of(const Device *device, const Segment *segment, size_t known_structures) {
  const Entry *entries = device->tape.entries.items + device->tape.cut.entries;
  size_t blamed = 0;
  while (blamed < segment->span.entries && !entries[blamed].is_novel) {
    blamed++;
  }
  return (Cause){entries[blamed < segment->span.entries ? blamed : 0].origin,
                 !sizing_is_exact(device) && device->histories.count == known_structures};
}

// Replaces `*g` with what a pass made of it.
static void replace(Graph *g, Graph *next) {
  graph_free(g);
  *g = *next;
  *next = (Graph){0};
}

Status plan_build(Device *device, const Segment *segment, Plan *out_plan) {
  Graph g = {0};
  Graph next = {0};
  assemble_segment(&g, &device->tape, segment);
  graph_prune(&next, &g);
  replace(&g, &next);
  if (g.status || !g.outputs.count) {
    return graph_finish(&g);
  }
  size_t known_structures = device->histories.count;
  pad_graph(&next, device, &g, segment, out_plan);
  Cause cause = cause_of(device, segment, known_structures);
  replace(&g, &next);
  if (device->platform == PLATFORM_CPU) {
    graph_tune_for_cpu(&next, &g);
    replace(&g, &next);
  }
  graph_pack(&next, &g, &out_plan->packing);
  replace(&g, &next);
  int *donations = graph_scratch(&g, out_plan->inputs.count + 1, sizeof *donations);
  choose_donations(&g, segment, out_plan, donations);
  if (!g.status) {
    graph_absorb(&g, program_find(device, &g, donations, cause, &out_plan->program));
  }
  free(donations);
  return graph_finish(&g);
}

static void free_ports(Ports *ports) {
  for (size_t i = 0; i < ports->count; i++) {
    free(ports->items[i].padding);
  }
  free(ports->items);
}

void plan_free(void *plan) {
  Plan *freed = plan;
  free(freed->packing.numbers.items);
  free_ports(&freed->inputs);
  free_ports(&freed->outputs);
}
