// Drives the core through its own header, so that the sanitizers also see its leaks.
// Random strided views are added to each other, on the device and in plain arrays.
#include <pthread.h>
#include <sched.h>
#include <stdatomic.h>
#include <stdio.h>

#include "base/hash.h"
#include "base/vector.h"
#include "engine/engine.h"

enum { RANK = 3, LARGEST_SIZE = 6, MOST_ELEMENTS = LARGEST_SIZE * LARGEST_SIZE * LARGEST_SIZE };

#define EXPECT(condition) expect(condition, #condition, __LINE__)

static void expect(bool holds, const char *condition, int line) {
  if (!holds) {
    fprintf(stderr, "%s:%d: expected %s\n", __FILE__, line, condition);
    exit(EXIT_FAILURE);
  }
}

static void succeed(Status status) { expect(!status, status ? status->message : "", __LINE__); }

static void fail_with(StatusCode code, Status status) {
  EXPECT(status && status->code == code);
  status_free(status);
}

static const Operator *operator_named(const char *name) {
  int index = 0;
  while (operator_at(index) && strcmp(operator_names(operator_at(index)), name) != 0) {
    index++;
  }
  EXPECT(operator_at(index) != NULL);
  return operator_at(index);
}

#define ROOM_FOR_RESULTS ((Outcome){(Result[MAX_RESULTS]){0}, (Storage *[MAX_RESULTS]){0}})

static Status record(const char *name, bool in_place, const Argument *arguments, int count,
                     Outcome *out_outcome) {
  Call call = {
      operator_named(name), in_place, DTYPE_F32, PRECISION_HIGHEST, arguments, count, count};
  return engine_record(0, &call, out_outcome);
}

typedef struct {
  Storage *storage;
  Shape shape;
  float expected[MOST_ELEMENTS];
} Array;

typedef struct {
  int64_t sizes[RANK], strides[RANK], offset;
} View;

static int64_t draw(uint64_t *seed, int64_t end) { return (int64_t)(hash_scramble(++*seed) % end); }

static Array ramp(Shape shape) {
  Array array = {.shape = shape};
  for (int i = 0; i < MOST_ELEMENTS; i++) {
    array.expected[i] = (float)(i % 17);
  }
  succeed(storage_upload(0, DTYPE_F32, &shape, array.expected, &array.storage));
  return array;
}

// A rotation of the axes, with each one sliced to `sizes`.
static View random_view(uint64_t *seed, const Shape *shape, const int64_t *sizes) {
  int64_t strides[MAX_RANK];
  shape_row_major_strides(shape, strides);
  View view = {0};
  int64_t rotation = draw(seed, RANK);
  for (int i = 0; i < RANK; i++) {
    int64_t axis = (i + rotation) % RANK;
    int64_t step = 2 * sizes[i] - 1 <= shape->sizes[axis] ? 1 + draw(seed, 2) : 1;
    view.sizes[i] = sizes[i];
    view.strides[i] = strides[axis] * step;
    view.offset += strides[axis] * draw(seed, shape->sizes[axis] - (sizes[i] - 1) * step);
  }
  return view;
}

static Argument tensor_of(const Array *array, const View *view) {
  return (Argument){ARGUMENT_TENSOR,       DTYPE_F32,
                    .count = RANK,         .storage = array->storage,
                    .sizes = view->sizes,  .strides = view->strides,
                    .offset = view->offset};
}

static int64_t place_of(const View *view, int64_t element) {
  int64_t place = view->offset;
  for (int axis = RANK - 1; axis >= 0; element /= view->sizes[axis--]) {
    place += element % view->sizes[axis] * view->strides[axis];
  }
  return place;
}

static void expect_contents(const Array *array) {
  float found[MOST_ELEMENTS];
  succeed(storage_download(array->storage, found));
  for (int64_t i = 0; i < shape_elements(&array->shape); i++) {
    EXPECT(found[i] == array->expected[i]);
  }
}

// The same seed gives the same program, whatever `size` is.
static void add_views(uint64_t seed, int64_t size) {
  Array target = ramp((Shape){RANK, {size, size, size}});
  Array source = ramp(target.shape);
  for (int step = 0; step < 4; step++) {
    int64_t sizes[RANK] = {size - draw(&seed, 3), size - draw(&seed, 2), 1 + draw(&seed, 2)};
    View to = random_view(&seed, &target.shape, sizes);
    View from = random_view(&seed, &source.shape, sizes);
    Argument alpha = {ARGUMENT_SCALAR, DTYPE_I64, true, .number = number_integer(size)};
    Outcome outcome = ROOM_FOR_RESULTS;
    succeed(record("add.Tensor", true,
                   (Argument[]){tensor_of(&target, &to), tensor_of(&source, &from), alpha}, 3,
                   &outcome));
    for (int64_t i = 0; i < sizes[0] * sizes[1] * sizes[2]; i++) {
      target.expected[place_of(&to, i)] += (float)size * source.expected[place_of(&from, i)];
    }
  }
  storage_release(source.storage);
  expect_contents(&target);
  storage_release(target.storage);
}

static void add_views_at_changing_sizes(void) {
  for (uint64_t seed = 0; seed < 600; seed += 100) {
    for (int64_t size = 3; size <= LARGEST_SIZE; size++) {
      add_views(seed, size);
    }
  }
}

static void test_views_in_every_mode(void) {
  for (Mode mode = MODE_FUSE; mode <= MODE_WAIT_FOR_EACH; mode++) {
    engine_set_mode(mode);
    add_views_at_changing_sizes();
  }
  engine_set_mode(MODE_FUSE);
}

enum { THREADS = 3, TURNS = 100 };

static void run_threads(void *(*work)(void *), void *context) {
  pthread_t threads[THREADS];
  for (int i = 0; i < THREADS; i++) {
    EXPECT(pthread_create(&threads[i], NULL, work, context) == 0);
  }
  for (int i = 0; i < THREADS; i++) {
    EXPECT(pthread_join(threads[i], NULL) == 0);
  }
}

static const View whole = {{2, 2, 2}, {4, 2, 1}, 0};

static Status add(const Array *target, const Array *source, bool in_place, Outcome *out_outcome) {
  Argument one = {ARGUMENT_SCALAR, DTYPE_I64, true, .number = number_integer(1)};
  return record("add.Tensor", in_place,
                (Argument[]){tensor_of(target, &whole), tensor_of(source, &whole), one}, 3,
                out_outcome);
}

static void expect_multiple(Array *array, int factor) {
  for (int i = 0; i < MOST_ELEMENTS; i++) {
    array->expected[i] *= (float)factor;
  }
  expect_contents(array);
}

typedef struct {
  Array total, step;
  _Atomic(Storage *) handed_over;  // Made by one thread, and released by another.
} Shared;

static void *add_to_shared_total(void *context) {
  Shared *shared = context;
  for (int turn = 1; turn <= TURNS; turn++) {
    Outcome outcome = ROOM_FOR_RESULTS;
    succeed(add(&shared->total, &shared->step, true, &outcome));
    succeed(add(&shared->total, &shared->step, false, &outcome));
    Storage *sum = atomic_exchange(&shared->handed_over, outcome.storages[0]);
    if (turn % 50 == 0) {
      float seen[MOST_ELEMENTS];
      succeed(storage_download(sum, seen));
      EXPECT(seen[1] >= 1 && seen[7] == 7 * seen[1]);  // No write is seen in part.
      succeed(engine_memory(0, RESET_PEAKS, &(MemoryUse){0}));
    }
    storage_release(sum);
    sched_yield();  // On few cores, the threads would otherwise hardly interleave.
    engine_collect();
    sched_yield();
  }
  return NULL;
}

static void test_threads_share_storages(void) {
  Shape shape = {RANK, {2, 2, 2}};
  Shared shared = {ramp(shape), ramp(shape), ramp(shape).storage};
  run_threads(add_to_shared_total, &shared);
  expect_multiple(&shared.total, 1 + THREADS * TURNS);
  storage_release(shared.total.storage);
  storage_release(shared.step.storage);
  storage_release(shared.handed_over);
}

static void *add_views_of_its_own(void *next_seed) {
  add_views(atomic_fetch_add((_Atomic uint64_t *)next_seed, 100), LARGEST_SIZE);
  return NULL;
}

static void test_threads_compile_at_once(void) {
  _Atomic uint64_t next_seed = 1000;
  run_threads(add_views_of_its_own, &next_seed);
}

static atomic_bool is_impatient;
static bool should_stop(int device) { return device == 0 && is_impatient; }

// A new program keeps each read waiting, so one of them soon reaches a pause.
static void test_an_interruption_loses_nothing(void) {
  Array total = ramp((Shape){RANK, {2, 2, 2}});
  Array step = ramp(total.shape);
  int additions = 0;
  Status status = NULL;
  is_impatient = true;
  for (int length = 1; !status; length++) {
    EXPECT(length < 64);
    for (int i = 0; i < length; i++, additions++) {
      succeed(add(&total, &step, true, &ROOM_FOR_RESULTS));
    }
    status = engine_synchronize(0);
  }
  is_impatient = false;
  fail_with(STATUS_INTERRUPTED, status);
  expect_multiple(&total, 1 + additions);
  storage_release(total.storage);
  storage_release(step.storage);
}

static void test_a_failed_launch_keeps_old_values(void) {
  Array array = ramp((Shape){RANK, {2, 2, 2}});
  Outcome outcome = ROOM_FOR_RESULTS;
  succeed(record("exp", true, (Argument[]){tensor_of(&array, &whole)}, 1, &outcome));
  succeed(record("exp", false, (Argument[]){tensor_of(&array, &whole)}, 1, &outcome));
  succeed(engine_limit_memory(0, 0));
  fail_with(STATUS_OUT_OF_MEMORY, engine_synchronize(0));
  succeed(engine_limit_memory(0, 1));
  expect_contents(&array);
  storage_release(outcome.storages[0]);
  storage_release(array.storage);
}

static void test_bad_calls_change_nothing(void) {
  Array array = ramp((Shape){RANK, {2, 2, 2}});
  View outside = {{2, 2, 2}, {4, 2, 1}, 1};
  View other = {{3, 1, 1}, {1, 1, 1}, 0};
  Outcome outcome = ROOM_FOR_RESULTS;
  fail_with(STATUS_FAILED,
            record("exp", true, (Argument[]){tensor_of(&array, &outside)}, 1, &outcome));
  fail_with(
      STATUS_DECLINED,
      record("mul.Tensor", true, (Argument[]){tensor_of(&array, &whole), tensor_of(&array, &other)},
             2, &outcome));
  Storage *huge;
  fail_with(STATUS_OUT_OF_MEMORY,
            storage_create(0, DTYPE_F64, &(Shape){2, {INT64_MAX, INT64_MAX}}, &huge));
  expect_contents(&array);
  storage_release(array.storage);
}

int main(int count, char **arguments) {
  static void (*const tests[])(void) = {
      test_an_interruption_loses_nothing, test_threads_share_storages,
      test_threads_compile_at_once,       test_a_failed_launch_keeps_old_values,
      test_bad_calls_change_nothing,      test_views_in_every_mode};
  size_t test_count = COUNT_OF(tests);
#ifdef __SANITIZE_THREAD__
  test_count--;  // The last has one thread, and its many compiles would be slow.
#endif
  fail_with(STATUS_FAILED, engine_start(&(EngineOptions){PLATFORM_CPU, arguments[0], 1}));
  // A small cache, so that it is also trimmed.
  succeed(engine_start(&(EngineOptions){PLATFORM_CPU, PLUGIN_PATH, 1,
                                        count > 1 ? arguments[1] : NULL, 1 << 20, should_stop}));
  for (size_t i = 0; i < test_count; i++) {
    tests[i]();
    engine_collect();
    EXPECT(engine_counter(COUNTER_LIVE_BUFFERS) == 0);
  }
  engine_prepare_for_exit();
  printf("%zu passed, 0 failed\n", test_count);
  return EXIT_SUCCESS;
}
