// Connectionist temporal classification: the likelihood of a target, summed over its alignments.
// A target of L labels has 2L + 1 states, with a blank around each label. All sums are of logs.
#include <math.h>

#include "ir/loop.h"
#include "ops/lowering.h"

enum { BATCH, TIME, STATE };

typedef struct {
  Ref scores;                  // [batch, time, classes]
  Ref labels;                  // [batch, 1, states]
  Ref durations, last_states;  // [batch, 1, 1]
} Lattice;

// A list of lengths, as [batch, 1, 1].
static Ref lengths_in(Lowering *l, int position, int64_t limit, int64_t *out_longest) {
  Graph *g = l->g;
  int count = list_count(l, position);
  Ref *items = graph_scratch(g, count, sizeof *items);
  for (int i = 0; items && i < count; i++) {
    int64_t length = integer(l, list_item(l, position, i));
    require(l, length >= 0 && length <= limit);
    *out_longest = MAX(*out_longest, MIN(length, limit));
    items[i] = ir_reshape(g, int32_number(g, length), (Shape){3, {1, 1, 1}});
  }
  Ref lengths = items ? ir_concatenate(g, items, count, BATCH) : NO_NODE;
  free(items);
  return lengths;
}

// The arguments from `first` are the scores, the targets, and the lengths of both.
static Lattice lattice_of(Lowering *l, int first, int blank) {
  Graph *g = l->g;
  Ref scores = ir_move_axis(g, tensor(l, first, FLOATS), 1, BATCH);
  Ref targets = tensor(l, first + 1, INTEGERS);
  int64_t batch = ir_size(g, scores, BATCH);
  int64_t room = ir_size(g, targets, ir_rank(g, targets) - 1);
  bool is_joined = ir_rank(g, targets) == 1;
  int64_t longest = 0;
  int64_t total = 0;
  Ref durations = lengths_in(l, first + 2, ir_size(g, scores, TIME), &(int64_t){0});
  Ref lengths = lengths_in(l, first + 3, room, &longest);
  for (int i = 0; !g->status && i < list_count(l, first + 3); i++) {
    total += integer(l, list_item(l, first + 3, i));
  }
  require(l, ir_rank(g, scores) == 3 && ir_elements(g, scores) &&
                 dtype_bytes(ir_dtype(g, scores)) >= 4 && dtype_bytes(ir_dtype(g, targets)) >= 4 &&
                 list_count(l, first + 2) == batch && list_count(l, first + 3) == batch &&
                 integer(l, blank) >= 0 && integer(l, blank) < ir_size(g, scores, 2) &&
                 (is_joined ? total == room
                            : ir_rank(g, targets) == 2 && ir_size(g, targets, BATCH) == batch));
  Ref states = ir_iota(g, DTYPE_I32, (Shape){3, {batch, 1, 2 * longest + 1}}, STATE);
  Ref places = ir_divide(g, states, ir_like(g, states, 2));
  Ref labels = ir_expand(g, int32_number(g, integer(l, blank)), ir_shape(g, states));
  if (longest) {
    Ref starts = ir_subtract(g, ir_scan(g, IR_ADD, lengths, BATCH), lengths);
    Ref picked = take_along_last(g, targets, is_joined ? ir_add(g, starts, places) : places);
    Ref is_label =
        ir_and(g, ir_not_equal(g, states, times(g, places, 2)), ir_less(g, places, lengths));
    Ref classes = ir_count(g, ir_dtype(g, picked), scores, axis_set(2));
    Ref is_bad = ir_or(g, is(g, picked, IR_LESS, 0), ir_greater_equal(g, picked, classes));
    fault_if(l, ir_and(g, is_label, is_bad), FAULT_INDEX_AS_RUNTIME);
    labels = ir_select(g, is_label, ir_convert(g, picked, DTYPE_I32), labels);
  }
  return (Lattice){scores, labels, durations, times(g, lengths, 2)};
}

static Ref positions_along(Graph *g, Ref x, int axis) {
  return ir_iota(g, DTYPE_I32, ir_shape(g, x), axis);
}

static Ref impossible_unless(Graph *g, Ref condition, Ref x) {
  return ir_select(g, condition, x, ir_like(g, x, -INFINITY));
}

static Ref log_sum(Graph *g, Ref x, int axis) {
  Ref largest = ir_reduce_keeping(g, IR_MAXIMUM, x, axis_set(axis));
  largest = zero_if(g, is(g, largest, IR_EQUAL, -INFINITY), largest);
  Ref sum = ir_reduce_keeping(g, IR_ADD, ir_exp(g, ir_subtract(g, x, largest)), axis_set(axis));
  return ir_add(g, ir_log(g, sum), largest);
}

// What `x` holds `distance` states earlier, or in the first state.
static Ref earlier(Graph *g, Ref x, int distance) {
  Ref states = positions_along(g, x, STATE);
  return take_along_last(g, x, ir_subtract(g, states, ir_like(g, states, distance)));
}

// Each state's label, at each time.
static Ref labels_in_time(Graph *g, const Lattice *c) {
  Shape shape = ir_shape(g, c->labels);
  shape.sizes[TIME] = ir_size(g, c->scores, TIME);
  return ir_expand(g, c->labels, shape);
}

typedef struct {
  Ref reached;  // [batch, time, states]: the likelihood of all ways to each.
  Ref total;    // [batch, 1, 1]
} Paths;

static Paths follow_paths(Graph *g, const Lattice *c) {
  Ref emitted = take_along_last(g, c->scores, labels_in_time(g, c));
  Ref states = positions_along(g, c->labels, STATE);
  Ref may_skip =
      ir_and(g, is(g, states, IR_GREATER, 1), ir_not_equal(g, c->labels, earlier(g, c->labels, 2)));
  Ref start = impossible_unless(g, is(g, states, IR_EQUAL, 0), ir_like(g, emitted, 0));
  Loop loop =
      ir_loop_begin(g, ir_count(g, DTYPE_I32, emitted, axis_set(TIME)), (Ref[]){start, emitted}, 2);
  Ref before = loop.state[0];
  Ref ways[] = {before, impossible_unless(g, is(g, states, IR_GREATER, 0), earlier(g, before, 1)),
                impossible_unless(g, may_skip, earlier(g, before, 2))};
  Ref now = ir_add(g, log_sum(g, ir_concatenate(g, ways, COUNT_OF(ways), TIME), TIME),
                   ir_slice(g, emitted, TIME, loop.step, 1, 1));
  now = ir_select(g, ir_less(g, loop.step, c->durations), now, before);
  ir_loop_end(g, &loop, (Ref[]){now, ir_update(g, loop.state[1], now, TIME, loop.step)}, NO_NODE);
  Ref remaining = ir_subtract(g, c->last_states, states);
  Ref is_end = ir_or(g, is(g, remaining, IR_EQUAL, 0), is(g, remaining, IR_EQUAL, 1));
  return (Paths){loop.state[1], log_sum(g, impossible_unless(g, is_end, loop.state[0]), STATE)};
}

static void lower_ctc(Lowering *l) {
  Lattice c = lattice_of(l, 0, 4);
  Paths paths = follow_paths(l->g, &c);
  result(l, ir_flatten(l->g, ir_negate(l->g, paths.total)));
  result(l, paths.reached);
}

// Reverses each sequence up to its own last place along `axis`.
static Ref mirrored(Graph *g, Ref x, int axis, Ref last) {
  Ref places = ir_subtract(g, last, positions_along(g, x, axis));
  Ref picked =
      take_along_last(g, ir_move_axis(g, x, axis, STATE), ir_move_axis(g, places, axis, STATE));
  return ir_move_axis(g, picked, STATE, axis);
}

// The ways from a state to the end are the ways to it in the mirrored lattice.
static void lower_ctc_backward(Lowering *l) {
  enum { INCOMING, SCORES, LOSSES = 5, REACHED, BLANK, SKIPS_IMPOSSIBLE };
  Graph *g = l->g;
  Lattice c = lattice_of(l, SCORES, BLANK);
  Ref last_time = ir_subtract(g, c.durations, ir_like(g, c.durations, 1));
  Lattice back = {mirrored(g, c.scores, TIME, last_time),
                  mirrored(g, c.labels, STATE, c.last_states), c.durations, c.last_states};
  Ref left = mirrored(g, mirrored(g, follow_paths(g, &back).reached, TIME, last_time), STATE,
                      c.last_states);
  Ref losses = ir_reshape(g, tensor(l, LOSSES, FLOATS), ir_shape(g, c.durations));
  Ref labels = labels_in_time(g, &c);
  Ref through = ir_subtract(g, ir_add(g, tensor(l, REACHED, FLOATS), left),
                            take_along_last(g, c.scores, labels));
  Ref visits = zero_unless(g, ir_less_equal(g, positions_along(g, labels, STATE), c.last_states),
                           ir_exp(g, ir_add(g, through, losses)));
  Ref slopes = ir_scatter(g, IR_ADD, ir_exp(g, c.scores), ir_unsqueeze(g, labels, STATE + 1),
                          ir_negate(g, visits), STATE);
  Ref is_impossible = is(g, losses, IR_EQUAL, INFINITY);
  slopes = constant_if(g, is_impossible, integer(l, SKIPS_IMPOSSIBLE) ? 0 : NAN, slopes);
  Ref incoming = ir_reshape(g, tensor(l, INCOMING, FLOATS), ir_shape(g, c.durations));
  Ref gradient = zero_unless(g, ir_less(g, positions_along(g, slopes, TIME), c.durations),
                             ir_multiply(g, slopes, incoming));
  result(l, ir_move_axis(g, gradient, BATCH, 1));
}

const Operator alignment_operators[] = {
    {"_ctc_loss", lower_ctc},
    {"_ctc_loss_backward", lower_ctc_backward},
    {0},
};
