#include "engine/sizing.h"

#include "engine/device.h"
#include "ir/builder.h"

enum {
  REMEMBERED_SIZES = 8,
  // Padding a size that an exact buffer has means copying that buffer, which may be a weight. It
  // takes this many changes to be worth it.
  CHANGES_TO_OVERRULE = 3,
  LARGE_BUFFER = 1 << 20,
  // Up to this many ids from the host, such as a prompt, cost little to pad and will differ next
  // time.
  SHORT_ID_LIST = 64,
  // From here on, padding adds at most a quarter.
  LARGE_SIZE = 128,
  // While a size's largest array stays below this many elements, fewer compiles matter more than
  // tight buckets.
  CHEAP_ELEMENTS = 1 << 20,
  CHEAP_FLOOR = 16,
  CHEAP_GROWING_FLOOR = 128,
  CHEAP_GROWING_CEILING = 512,
  // Sizes that stay this close, such as a length and its shifted labels', share their buckets.
  NEAR = 8,
  // Many padded axes multiply. An array may grow this much, or to this many times the cheap size.
  MAX_INFLATION = 8,
};

// The sizes that one leaf of a structure has had.
typedef struct {
  int64_t sizes[REMEMBERED_SIZES];
  int64_t first_size;
  int size_count;
  int changes;
  uint64_t epoch;
} LeafHistory;

typedef struct {
  LeafHistory *leaves;
} History;

// What the graph and its inputs say about one leaf.
typedef struct {
  int changes;
  int64_t drift;               // From its first size.
  int64_t inherited_capacity;  // The largest that an input has for it.
  bool in_exact_buffer;
  bool in_weight;  // An exact buffer that is large and kept, or that is updated in place.
  bool in_id_list, in_other_upload;
  bool in_port;
  bool growing;
  int64_t largest_slab;  // Elements a unit of its size, in its largest array.
} Evidence;

typedef struct {
  Axes *axes;
  const Tape *tape;
  const Segment *segment;
  Evidence *evidence;  // By group.
  bool is_tight;       // Whether to take no more capacity than the size needs.
} Sizing;

void history_free(void *history) { free(((History *)history)->leaves); }

static Evidence *evidence_for(const Sizing *s, const Group *leaf) {
  return &s->evidence[leaf - s->axes->groups.items];
}

static void remember(LeafHistory *history, int64_t size, uint64_t epoch) {
  for (int i = 0; i < history->size_count; i++) {
    if (history->sizes[i] == size) {
      return;
    }
  }
  history->first_size = history->size_count ? history->first_size : size;
  bool is_full = history->size_count == REMEMBERED_SIZES;
  history->changes += is_full || (history->size_count && history->epoch != epoch);
  history->size_count = is_full ? 0 : history->size_count;
  history->sizes[history->size_count++] = size;
  history->epoch = epoch;
}

static Status consult_history(Device *device, Sizing *s) {
  size_t leaf_count = 0;
  for (GroupId id = 1; id < (GroupId)s->axes->groups.count; id++) {
    leaf_count += axes_is_leaf(s->axes, id);
  }
  uint64_t words[] = {graph_structure_hash(s->axes->g), leaf_count};
  Key key = {.words = {words, COUNT_OF(words), COUNT_OF(words)}};
  History *history = table_find(&device->histories, &key);
  if (!history) {
    History fresh = {calloc(leaf_count + 1, sizeof(LeafHistory))};
    history = fresh.leaves ? table_insert(&device->histories, &key, &fresh, sizeof fresh) : NULL;
    if (!history) {
      history_free(&fresh);
      return STATUS_NO_HOST_MEMORY;
    }
  }
  LeafHistory *next = history->leaves;
  for (GroupId id = 1; id < (GroupId)s->axes->groups.count; id++) {
    if (axes_is_leaf(s->axes, id)) {
      remember(next, s->axes->groups.items[id].size, device->epoch);
      s->evidence[id].drift = s->axes->groups.items[id].size - next->first_size;
      s->evidence[id].changes = next++->changes;
    }
  }
  return NULL;
}

static bool is_updated_whole(const Sizing *s, const Value *value) {
  const Use *uses = s->tape->uses.items + s->tape->cut.uses;
  for (size_t i = 0; i < s->segment->span.entries; i++) {
    const Entry *entry = &s->tape->entries.items[s->tape->cut.entries + i];
    for (int j = 0; entry->fragment && j < entry->fragment->tensor_count; j++) {
      if (uses[j].value == value && !uses[j].access && entry->fragment->overwrites[j]) {
        return true;
      }
    }
    uses += entry->use_count;
  }
  return false;
}

// The factors of an input's padding are runs of that axis's leaves.
static void note_input(Sizing *s, Ref ref, const Value *value) {
  const Padding *padding = value_expected_padding(value);
  bool may_be_weight =
      (outlives_segment(value) && value_bytes(value) >= LARGE_BUFFER) || is_updated_whole(s, value);
  int next_factor = 0;
  for (int axis = 0; axis < value->shape.rank; axis++) {
    Leaves leaves = axes_leaves(s->axes, ref, axis);
    int64_t unclaimed = 1;
    bool moving = false;
    for (int i = 0; i < leaves.count; i++) {
      Evidence *evidence = &s->evidence[leaves.ids[i]];
      int64_t size = s->axes->groups.items[leaves.ids[i]].size;
      if (unclaimed == 1 && next_factor < padding->count) {
        const Factor *factor = &padding->factors[next_factor++];
        unclaimed = factor->size;
        moving = factor->moving;
        int64_t capacity = moving ? MAX(factor->capacity / (factor->size / size), size) : 0;
        evidence->inherited_capacity = MAX(evidence->inherited_capacity, capacity);
      }
      unclaimed = MAX(unclaimed / size, 1);
      if (will_be_on_host(value)) {
        bool is_id_list = value->dtype == DTYPE_I64 && value->shape.rank == 1 &&
                          value->shape.sizes[0] <= SHORT_ID_LIST;
        *(is_id_list ? &evidence->in_id_list : &evidence->in_other_upload) = true;
      } else if (!moving) {
        evidence->in_exact_buffer = true;
        evidence->in_weight |= may_be_weight;
      }
    }
  }
}

static bool is_output(const Graph *g, Ref ref) {
  bool found = false;
  for (size_t i = 0; i < g->outputs.count; i++) {
    found |= graph_before_reshape(g, g->outputs.items[i]) == ref;
  }
  return found;
}

static void gather_evidence(Sizing *s) {
  const Graph *g = s->axes->g;
  for (Ref ref = 1; ref < graph_end(g); ref++) {
    const Node *node = graph_node(g, ref);
    if (node->opcode == IR_PARAMETER) {
      note_input(s, ref, s->segment->values.items[node->attributes.slot]);
    }
    int64_t elements = shape_elements(&node->shape);
    bool is_port = node->opcode == IR_PARAMETER || is_output(g, ref);
    for (int axis = 0; axis < node->shape.rank; axis++) {
      Leaves leaves = axes_leaves(s->axes, ref, axis);
      for (int i = 0; i < leaves.count; i++) {
        Evidence *evidence = &s->evidence[leaves.ids[i]];
        int64_t slab = elements / s->axes->groups.items[leaves.ids[i]].size;
        evidence->largest_slab = MAX(evidence->largest_slab, slab);
        evidence->in_port |= is_port;
      }
    }
  }
}

static int64_t power_of_two_from(int64_t size) {
  return INT64_C(1) << (64 - __builtin_clzll(size - 1));
}

static int64_t bucket(const Sizing *s, int64_t size, const Evidence *evidence) {
  int64_t doubled = power_of_two_from(size);
  int64_t generous = MAX(doubled, evidence->growing ? CHEAP_GROWING_FLOOR : CHEAP_FLOOR);
  if (!s->is_tight && generous <= (evidence->growing ? CHEAP_GROWING_CEILING : CHEAP_FLOOR) &&
      evidence->largest_slab <= CHEAP_ELEMENTS / generous) {
    return generous;
  }
  int64_t step = MAX(doubled / 8, s->is_tight ? 1 : MIN(doubled, LARGE_SIZE / 4));
  return (size + step - 1) / step * step;
}

static void pad(const Sizing *s, Group *leaf) {
  if (!leaf || leaf->exact) {
    return;
  }
  const Evidence *evidence = evidence_for(s, leaf);
  // A capacity that is already in use saves a copy.
  int64_t inherited = s->is_tight ? 0 : evidence->inherited_capacity;
  leaf->capacity = MAX(leaf->capacity, inherited);
  if (evidence->growing || !(leaf->moving || inherited)) {
    leaf->capacity = MAX(leaf->capacity, bucket(s, leaf->size, evidence));
  }
  leaf->moving = true;
}

static bool should_pad(const Evidence *evidence) {
  if (evidence->changes >= CHANGES_TO_OVERRULE) {
    return true;
  }
  if (evidence->inherited_capacity) {
    return !evidence->in_weight;
  }
  return !evidence->in_exact_buffer &&
         (evidence->changes || (evidence->in_id_list && !evidence->in_other_upload));
}

// Adding one row to an input and keeping the result is how a cache grows. Waiting to see that size
// move would compile everything around it twice. Both get one capacity, so the row goes in place.
static void follow_concatenation(const Sizing *s, Ref ref) {
  const Graph *g = s->axes->g;
  const Node *node = graph_node(g, ref);
  const Ref *parts = graph_operands(g, node);
  int axis = node->attributes.axis;
  Group *whole = axes_major(s->axes, ref, axis);
  Group *first = axes_major(s->axes, parts[0], axis);
  if (!whole || whole->exact) {
    return;
  }
  if (first && !first->exact && node->operand_count == 2 && ir_size(g, parts[1], axis) == 1 &&
      graph_node(g, graph_before_reshape(g, parts[0]))->opcode == IR_PARAMETER &&
      is_output(g, ref)) {
    evidence_for(s, whole)->growing = true;
    pad(s, whole);
    first->moving = true;
    first->capacity = whole->capacity = MAX(whole->capacity, first->capacity);
  }
  for (int i = 0; i < node->operand_count; i++) {
    const Group *part = axes_major(s->axes, parts[i], axis);
    if (part && part->moving && !evidence_for(s, whole)->in_weight) {
      pad(s, whole);
    }
  }
}

// Most of a moving size, as in labels shifted by one, moves too.
static void follow_part(const Sizing *s, Group *whole, Group *part) {
  if (whole->moving != part->moving && part->size * 2 > whole->size) {
    Group *still = whole->moving ? part : whole;
    if (!evidence_for(s, still)->in_exact_buffer) {
      pad(s, still);
    }
  }
}

// Otherwise each size at a bucket's edge would have a program of its own.
static void share_bucket(const Sizing *s, Group *whole, Group *part) {
  if (whole == part || !whole->moving || !part->moving || whole->size - part->size > NEAR ||
      evidence_for(s, whole)->drift != evidence_for(s, part)->drift) {
    return;
  }
  if (!evidence_for(s, whole)->in_port) {
    whole->capacity = part->capacity + NEAR;
  } else if (!evidence_for(s, part)->inherited_capacity &&
             whole->capacity <= MAX(part->size + part->size / 4, LARGE_SIZE)) {
    part->capacity = whole->capacity;
  }
}

// Calls `visit` with the two sizes along a node's axis, if it takes or places part of an array.
static void visit_parts(const Sizing *s, Ref ref, void (*visit)(const Sizing *, Group *, Group *)) {
  const Node *node = graph_node(s->axes->g, ref);
  if (node->opcode != IR_SLICE && node->opcode != IR_UPDATE && node->opcode != IR_CONCATENATE) {
    return;
  }
  Group *own = axes_major(s->axes, ref, node->attributes.axis);
  for (int i = 0; own && i < node->operand_count - (node->opcode != IR_CONCATENATE); i++) {
    Group *other = axes_major(s->axes, graph_operands(s->axes->g, node)[i], node->attributes.axis);
    if (other) {
      visit(s, other->size > own->size ? other : own, other->size > own->size ? own : other);
    }
  }
}

static bool can_describe_ports(const Axes *axes) {
  const Graph *g = axes->g;
  Padding padding;
  bool can = true;
  for (Ref ref = 1; ref < graph_end(g); ref++) {
    can = can && (graph_node(g, ref)->opcode != IR_PARAMETER || axes_padding(axes, ref, &padding));
  }
  for (size_t i = 0; i < g->outputs.count; i++) {
    can = can && axes_padding(axes, g->outputs.items[i], &padding);
  }
  return can;
}

static void decide(const Sizing *s) {
  const Graph *g = s->axes->g;
  Group *groups = s->axes->groups.items;
  for (GroupId id = 1; id < (GroupId)s->axes->groups.count; id++) {
    if (axes_is_leaf(s->axes, id) && should_pad(&s->evidence[id])) {
      pad(s, &groups[id]);
    }
  }
  for (Ref ref = 1; ref < graph_end(g); ref++) {
    if (graph_node(g, ref)->opcode == IR_CONCATENATE) {
      follow_concatenation(s, ref);
    } else {
      visit_parts(s, ref, follow_part);
    }
  }
  for (Ref ref = 1; ref < graph_end(g) && !s->is_tight; ref++) {
    visit_parts(s, ref, share_bucket);
  }
}

static bool is_inflated(const Axes *axes) {
  bool inflated = false;
  for (Ref ref = 1; ref < graph_end(axes->g) && !inflated; ref++) {
    Shape padded = axes_padded_shape(axes, ref);
    int64_t elements = shape_elements(&graph_node(axes->g, ref)->shape);
    inflated = shape_elements(&padded) / MAX_INFLATION > MAX(elements, CHEAP_ELEMENTS);
  }
  return inflated;
}

static void pad_nothing(Axes *axes) {
  for (size_t i = 0; i < axes->groups.count; i++) {
    axes->groups.items[i].moving = false;
    axes->groups.items[i].capacity = axes->groups.items[i].size;
  }
}

bool sizing_is_exact(const Device *device) {
  const Fragment *first = device->tape.entries.items[device->tape.cut.entries].fragment;
  return device->teams.is_in_lockstep || (first && first->is_exact);
}

Status sizing_decide(Device *device, const Segment *segment, Axes *axes) {
  if (sizing_is_exact(device)) {
    pad_nothing(axes);
    return NULL;
  }
  Sizing sizing = {axes, &device->tape, segment, calloc(axes->groups.count, sizeof(Evidence))};
  Status status = sizing.evidence ? consult_history(device, &sizing) : STATUS_NO_HOST_MEMORY;
  if (!status) {
    gather_evidence(&sizing);
    decide(&sizing);
    if (is_inflated(axes)) {
      pad_nothing(axes);
      sizing.is_tight = true;
      decide(&sizing);
    }
    if (!can_describe_ports(axes)) {
      pad_nothing(axes);
    }
  }
  free(sizing.evidence);
  return status;
}
