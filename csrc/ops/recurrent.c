// The elementwise part of an LSTM or GRU step, which PyTorch asks of every accelerator, and whole
// layers of any recurrent network.
// A workspace holds what the gradient needs, side by side.
#include "ir/loop.h"
#include "ops/matmul.h"
#include "ops/pointwise.h"

static Ref piece(Graph *g, Ref x, int index, int count) {
  Ref split = ir_reshape(g, x, (Shape){3, {ir_size(g, x, 0), count, ir_size(g, x, 1) / count}});
  Ref picked = ir_slice(g, split, 1, int32_constant(g, index), 1, 1);
  return ir_reshape(g, picked, (Shape){2, {ir_size(g, split, 0), ir_size(g, split, 2)}});
}

static Ref wide_tensor(Lowering *l, int position) {
  return widen(l->g, tensor(l, position, FLOATS));
}

enum { INPUT_GATES, HIDDEN_GATES, STATE, INPUT_BIAS, HIDDEN_BIAS };

static Ref biased(Lowering *l, int gates, int bias) {
  return is_given(l, bias) ? ir_add(l->g, wide_tensor(l, gates), wide_tensor(l, bias))
                           : wide_tensor(l, gates);
}

static void rounded_result(Lowering *l, Ref value) {
  result(l, cast(l->g, value, argument(l, l->op->variant)->dtype));
}

static void bias_gradient_result(Lowering *l, Ref by_gates, int has_bias) {
  if (integer(l, has_bias)) {
    rounded_result(l, ir_reduce(l->g, IR_ADD, by_gates, axis_set(0)));
  } else {
    result_undefined(l);
  }
}

static Ref through_logistic(Graph *g, Ref incoming, Ref y) {
  return ir_multiply(g, incoming, ir_multiply(g, y, one_minus(g, y)));
}
static Ref through_tanh(Graph *g, Ref incoming, Ref y) {
  return ir_multiply(g, incoming, one_minus(g, square(g, y)));
}

enum { ADMIT, FORGET, CANDIDATE, REVEAL, LSTM_GATES };

typedef struct {
  Ref gates[LSTM_GATES];
  Ref old_cell, cell;
} LstmStep;

static LstmStep lstm_step(Graph *g, Ref sums, Ref old_cell) {
  LstmStep step = {.old_cell = old_cell};
  for (int i = 0; i < LSTM_GATES; i++) {
    step.gates[i] = (i == CANDIDATE ? ir_tanh : logistic)(g, piece(g, sums, i, LSTM_GATES));
  }
  step.cell = ir_add(g, ir_multiply(g, step.gates[FORGET], old_cell),
                     ir_multiply(g, step.gates[ADMIT], step.gates[CANDIDATE]));
  return step;
}

static Ref lstm_output(Graph *g, const LstmStep *step) {
  return ir_multiply(g, step->gates[REVEAL], ir_tanh(g, step->cell));
}

// Returns the gradient of the gates' sums, and turns that of the cell into the old cell's.
static Ref lstm_step_backward(Graph *g, const LstmStep *step, Ref by_hidden, Ref *by_cell) {
  const Ref *gates = step->gates;
  Ref squashed = ir_tanh(g, step->cell);
  Ref total =
      ir_add(g, through_tanh(g, ir_multiply(g, by_hidden, gates[REVEAL]), squashed), *by_cell);
  Ref parts[] = {
      [ADMIT] = through_logistic(g, ir_multiply(g, total, gates[CANDIDATE]), gates[ADMIT]),
      [FORGET] = through_logistic(g, ir_multiply(g, total, step->old_cell), gates[FORGET]),
      [CANDIDATE] = through_tanh(g, ir_multiply(g, total, gates[ADMIT]), gates[CANDIDATE]),
      [REVEAL] = through_logistic(g, ir_multiply(g, by_hidden, squashed), gates[REVEAL]),
  };
  *by_cell = ir_multiply(g, total, gates[FORGET]);
  return ir_concatenate(g, parts, LSTM_GATES, 1);
}

static Ref gradient_or_zeros(Lowering *l, int position, int model) {
  Ref like = wide_tensor(l, model);
  return is_given(l, position) ? wide_tensor(l, position)
                               : ir_zeros(l->g, ir_dtype(l->g, like), ir_shape(l->g, like));
}

static void lower_lstm(Lowering *l) {
  Graph *g = l->g;
  Ref sums = ir_add(g, biased(l, INPUT_GATES, INPUT_BIAS), biased(l, HIDDEN_GATES, HIDDEN_BIAS));
  LstmStep step = lstm_step(g, sums, wide_tensor(l, STATE));
  rounded_result(l, lstm_output(g, &step));
  rounded_result(l, step.cell);
  rounded_result(l, ir_concatenate(g, step.gates, LSTM_GATES, 1));
}

static void lower_lstm_backward(Lowering *l) {
  enum { BY_HIDDEN, BY_CELL, OLD_CELL, NEW_CELL, WORKSPACE, HAS_BIAS };
  LstmStep step = {.old_cell = wide_tensor(l, OLD_CELL), .cell = wide_tensor(l, NEW_CELL)};
  for (int i = 0; i < LSTM_GATES; i++) {
    step.gates[i] = piece(l->g, wide_tensor(l, WORKSPACE), i, LSTM_GATES);
  }
  Ref by_cell = gradient_or_zeros(l, BY_CELL, NEW_CELL);
  Ref by_gates =
      lstm_step_backward(l->g, &step, gradient_or_zeros(l, BY_HIDDEN, NEW_CELL), &by_cell);
  rounded_result(l, by_gates);
  rounded_result(l, by_cell);
  bias_gradient_result(l, by_gates, HAS_BIAS);
}

enum { RESET, KEEP, FRESH, GRU_GATES, OLD_STATE = GRU_GATES, RECALLED, GRU_SAVED };

// Returns the new state.
static Ref gru_step(Graph *g, Ref input, Ref hidden, Ref old_state, Ref *out_workspace) {
  Ref saved[GRU_SAVED] = {[OLD_STATE] = old_state, [RECALLED] = piece(g, hidden, FRESH, GRU_GATES)};
  for (int i = RESET; i <= KEEP; i++) {
    saved[i] = logistic(g, piece(g, ir_add(g, input, hidden), i, GRU_GATES));
  }
  saved[FRESH] = ir_tanh(g, ir_add(g, piece(g, input, FRESH, GRU_GATES),
                                   ir_multiply(g, saved[RESET], saved[RECALLED])));
  *out_workspace = ir_concatenate(g, saved, GRU_SAVED, 1);
  return ir_add(g, saved[FRESH],
                ir_multiply(g, saved[KEEP], ir_subtract(g, old_state, saved[FRESH])));
}

// By the input's sums, by the old state's sums, and by that state where it is used directly.
typedef struct {
  Ref by_input, by_hidden, by_state;
} StepGradients;

static StepGradients gru_step_backward(Graph *g, Ref workspace, Ref incoming) {
  Ref saved[GRU_SAVED];
  for (int i = 0; i < GRU_SAVED; i++) {
    saved[i] = piece(g, workspace, i, GRU_SAVED);
  }
  Ref by_fresh = through_tanh(g, ir_multiply(g, incoming, one_minus(g, saved[KEEP])), saved[FRESH]);
  Ref parts[] = {
      [RESET] = through_logistic(g, ir_multiply(g, by_fresh, saved[RECALLED]), saved[RESET]),
      [KEEP] = through_logistic(
          g, ir_multiply(g, incoming, ir_subtract(g, saved[OLD_STATE], saved[FRESH])), saved[KEEP]),
      [FRESH] = by_fresh,
  };
  Ref by_input = ir_concatenate(g, parts, GRU_GATES, 1);
  parts[FRESH] = ir_multiply(g, by_fresh, saved[RESET]);
  Ref by_hidden = ir_concatenate(g, parts, GRU_GATES, 1);
  return (StepGradients){by_input, by_hidden, ir_multiply(g, incoming, saved[KEEP])};
}

static void lower_gru(Lowering *l) {
  Ref input = biased(l, INPUT_GATES, INPUT_BIAS);
  Ref hidden = biased(l, HIDDEN_GATES, HIDDEN_BIAS);
  Ref workspace;
  rounded_result(l, gru_step(l->g, input, hidden, wide_tensor(l, STATE), &workspace));
  rounded_result(l, workspace);
}

static void lower_gru_backward(Lowering *l) {
  enum { INCOMING, WORKSPACE, HAS_BIAS };
  StepGradients by = gru_step_backward(l->g, wide_tensor(l, WORKSPACE), wide_tensor(l, INCOMING));
  rounded_result(l, by.by_input);
  rounded_result(l, by.by_hidden);
  rounded_result(l, by.by_state);
  bias_gradient_result(l, by.by_input, HAS_BIAS);
  bias_gradient_result(l, by.by_hidden, HAS_BIAS);
}

// A layer is one loop over [time, batch, features], so a new length compiles nothing, and the
// products that do not recur are done once. The binding has checked the shapes.
enum { SERIES, INPUT_WEIGHT, HIDDEN_WEIGHT, FIRST_BIAS, SECOND_BIAS, FIRST_HIDDEN, FIRST_CELL };
// As cuDNN numbers them. Only an LSTM uses its cell.
typedef enum { RELU_LAYER, TANH_LAYER, LSTM_LAYER, GRU_LAYER } LayerKind;
// An LSTM's workspace holds each step's sums, then the state that it started from.
enum { SAVED_CELL = LSTM_GATES, SAVED_HIDDEN, LSTM_SAVED };
enum { PLAIN_OUTPUT, PLAIN_OLD_STATE, PLAIN_SAVED };

static const struct {
  int pieces, old_state;
} workspaces[] = {
    [RELU_LAYER] = {PLAIN_SAVED, PLAIN_OLD_STATE},
    [TANH_LAYER] = {PLAIN_SAVED, PLAIN_OLD_STATE},
    [LSTM_LAYER] = {LSTM_SAVED, SAVED_HIDDEN},
    [GRU_LAYER] = {GRU_SAVED, OLD_STATE},
};

static LayerKind layer_kind(Lowering *l, int position) {
  int64_t kind = integer(l, position);
  LayerKind known = (LayerKind)MIN(MAX(kind, RELU_LAYER), GRU_LAYER);
  require(l, known == kind);
  return known;
}

// Advances the two states, and returns the step's workspace.
static Ref layer_step(Graph *g, LayerKind kind, Ref input, Ref recalled, Ref *hidden, Ref *cell) {
  Ref old_state = *hidden;
  Ref sums = ir_add(g, input, recalled);
  if (kind == GRU_LAYER) {
    Ref workspace;
    *hidden = gru_step(g, input, recalled, old_state, &workspace);
    return workspace;
  }
  if (kind == LSTM_LAYER) {
    LstmStep step = lstm_step(g, sums, *cell);
    *hidden = lstm_output(g, &step);
    *cell = step.cell;
    return ir_concatenate(g, (Ref[]){sums, step.old_cell, old_state}, 3, 1);
  }
  *hidden = kind == TANH_LAYER ? ir_tanh(g, sums) : at_least(g, sums, 0);
  return ir_concatenate(g, (Ref[]){*hidden, old_state}, PLAIN_SAVED, 1);
}

static StepGradients layer_step_backward(Graph *g, LayerKind kind, Ref saved, Ref incoming,
                                         Ref *by_cell) {
  if (kind == GRU_LAYER) {
    return gru_step_backward(g, saved, incoming);
  }
  Ref by_sums;
  if (kind == LSTM_LAYER) {
    LstmStep step = lstm_step(g, ir_resize(g, saved, 1, LSTM_GATES * ir_size(g, incoming, 1)),
                              piece(g, saved, SAVED_CELL, LSTM_SAVED));
    by_sums = lstm_step_backward(g, &step, incoming, by_cell);
  } else {
    Ref y = piece(g, saved, PLAIN_OUTPUT, PLAIN_SAVED);
    by_sums = kind == TANH_LAYER ? through_tanh(g, incoming, y)
                                 : zero_if(g, is(g, y, IR_LESS_EQUAL, 0), incoming);
  }
  return (StepGradients){by_sums, by_sums, NO_NODE};
}

static Ref time_of(Graph *g, const Loop *loop, bool is_reversed) {
  Ref last = ir_subtract(g, loop->steps, ir_like(g, loop->steps, 1));
  return is_reversed ? ir_subtract(g, last, loop->step) : loop->step;
}

static Ref with_row(Graph *g, Ref series, Ref time, Ref row) {
  return ir_update(g, series, ir_unsqueeze(g, row, 0), 0, time);
}

static Ref zero_series(Graph *g, Ref like, int64_t features) {
  return ir_zeros(g, ir_dtype(g, like),
                  (Shape){3, {ir_size(g, like, 0), ir_size(g, like, 1), features}});
}

static Ref without_time(Graph *g, Ref series) {
  Shape s = ir_shape(g, series);
  return ir_reshape(g, series, (Shape){2, {s.sizes[0] * s.sizes[1], s.sizes[2]}});
}

static void lower_layer(Lowering *l) {
  enum { IS_REVERSED = FIRST_CELL + 1, KIND = IS_REVERSED + 2 };
  Graph *g = l->g;
  LayerKind kind = layer_kind(l, KIND);
  Ref x = wide_tensor(l, SERIES);
  Ref weight = wide_tensor(l, HIDDEN_WEIGHT);
  int64_t width = ir_size(g, weight, 1);
  Ref inputs =
      ir_add(g, contract(l, x, 2, wide_tensor(l, INPUT_WEIGHT), 1, 0), wide_tensor(l, FIRST_BIAS));
  Ref bias = wide_tensor(l, SECOND_BIAS);
  Ref initial[] = {wide_tensor(l, FIRST_HIDDEN), wide_tensor(l, FIRST_CELL),
                   zero_series(g, x, width), zero_series(g, x, workspaces[kind].pieces * width)};
  enum { HIDDEN, CELL, OUTPUTS, SAVED };
  Loop loop = ir_loop_begin(g, ir_count(g, DTYPE_I32, x, axis_set(0)), initial, COUNT_OF(initial));
  const Ref *state = loop.state;
  Ref time = time_of(g, &loop, integer(l, IS_REVERSED));
  Ref hidden = state[HIDDEN];
  Ref cell = state[CELL];
  Ref recalled = ir_add(g, contract(l, hidden, 1, weight, 1, 0), bias);
  Ref saved = layer_step(g, kind, item_at(g, inputs, time), recalled, &hidden, &cell);
  Ref next[] = {hidden, cell, with_row(g, state[OUTPUTS], time, hidden),
                with_row(g, state[SAVED], time, saved)};
  ir_loop_end(g, &loop, next, NO_NODE);
  rounded_result(l, state[OUTPUTS]);
  rounded_result(l, state[HIDDEN]);
  rounded_result(l, state[CELL]);
  result(l, state[SAVED]);
}

static void lower_layer_backward(Lowering *l) {
  enum {
    OUTPUT = FIRST_CELL + 1,
    BY_OUTPUT = 10,
    BY_LAST_HIDDEN,
    BY_LAST_CELL,
    IS_REVERSED,
    KIND,
    WORKSPACE = 22
  };
  Graph *g = l->g;
  LayerKind kind = layer_kind(l, KIND);
  Ref x = wide_tensor(l, SERIES);
  Ref weight = wide_tensor(l, HIDDEN_WEIGHT);
  Ref workspace = wide_tensor(l, WORKSPACE);
  Ref by_output = gradient_or_zeros(l, BY_OUTPUT, OUTPUT);
  Ref no_sums = zero_series(g, x, ir_size(g, weight, 0));
  Ref initial[] = {gradient_or_zeros(l, BY_LAST_HIDDEN, FIRST_HIDDEN),
                   gradient_or_zeros(l, BY_LAST_CELL, FIRST_CELL), no_sums, no_sums};
  enum { BY_STATE, BY_CELL, BY_INPUTS, BY_RECALLED };
  // Only in a GRU do the last two differ.
  int last = kind == GRU_LAYER ? BY_RECALLED : BY_INPUTS;
  Loop loop = ir_loop_begin(g, ir_count(g, DTYPE_I32, x, axis_set(0)), initial, last + 1);
  const Ref *state = loop.state;
  Ref time = time_of(g, &loop, !integer(l, IS_REVERSED));
  Ref by_cell = state[BY_CELL];
  Ref incoming = ir_add(g, state[BY_STATE], item_at(g, by_output, time));
  StepGradients by = layer_step_backward(g, kind, item_at(g, workspace, time), incoming, &by_cell);
  Ref by_state = contract(l, by.by_hidden, 1, weight, 0, 0);
  Ref next[] = {by.by_state ? ir_add(g, by_state, by.by_state) : by_state, by_cell,
                with_row(g, state[BY_INPUTS], time, by.by_input),
                last == BY_RECALLED ? with_row(g, state[last], time, by.by_hidden) : NO_NODE};
  ir_loop_end(g, &loop, next, NO_NODE);
  Ref by_inputs = without_time(g, state[BY_INPUTS]);
  Ref by_recalled = without_time(g, state[last]);
  Ref old_states =
      piece(g, without_time(g, workspace), workspaces[kind].old_state, workspaces[kind].pieces);
  Ref gradients[] = {contract(l, state[BY_INPUTS], 2, wide_tensor(l, INPUT_WEIGHT), 0, 0),
                     contract(l, by_inputs, 0, without_time(g, x), 0, 0),
                     contract(l, by_recalled, 0, old_states, 0, 0),
                     ir_reduce(g, IR_ADD, by_inputs, axis_set(0)),
                     ir_reduce(g, IR_ADD, by_recalled, axis_set(0)),
                     state[BY_STATE],
                     state[BY_CELL]};
  for (size_t i = 0; i < COUNT_OF(gradients); i++) {
    rounded_result(l, gradients[i]);
  }
}

// The variant is an argument that is always given, and has the results' dtype.
const Operator recurrent_operators[] = {
    {"_thnn_fused_lstm_cell", lower_lstm},
    {"_thnn_fused_lstm_cell_backward_impl", lower_lstm_backward, .variant = 2},
    {"mkldnn_rnn_layer", lower_layer, OPERATOR_MULTIPLIES_MATRICES},
    {"mkldnn_rnn_layer_backward", lower_layer_backward, OPERATOR_MULTIPLIES_MATRICES},
    {"_thnn_fused_gru_cell", lower_gru},
    {"_thnn_fused_gru_cell_backward", lower_gru_backward},
    {0},
};
