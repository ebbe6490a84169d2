// Python runs signal handlers only on its main thread, which sleeps through a backward pass. So
// autograd's threads learn of a Ctrl-C from a C handler that is put in front of Python's own.
#include "binding/interrupts.h"

#include <dlfcn.h>
#include <torch/csrc/autograd/graph_task.h>

#include <atomic>
#include <csignal>
#include <exception>
#include <utility>

#include "binding/channel.h"
#include "binding/python.h"

namespace torch_tpu {
namespace {

using Handler = void (*)(int);

std::atomic<pthread_t> python_main_thread = 0;
std::atomic<SignalTripper> trip_signal = nullptr;
std::atomic<int> receipt_signal = 0;
std::atomic<Handler> python_handler = nullptr;
std::atomic<bool> is_interrupt_unhandled = false;
thread_local std::exception_ptr interruption;

void note_interrupt(int number) {
  is_interrupt_unhandled = true;
  trip_signal.load()(receipt_signal);
  python_handler.load()(number);
}

template <typename Function>
const void *library_of(Function function) {
  Dl_info found;
  return dladdr(reinterpret_cast<void *>(function), &found) != 0 ? found.dli_fbase : nullptr;
}

// signal.signal puts Python's handler back, so this is repeated. Anyone else's is left alone.
void precede_python_handler() {
  struct sigaction action = {};
  if (trip_signal != nullptr && sigaction(SIGINT, nullptr, &action) == 0 &&
      action.sa_handler != note_interrupt &&
      library_of(action.sa_handler) == library_of(trip_signal.load())) {
    python_handler = action.sa_handler;
    action.sa_handler = note_interrupt;
    sigaction(SIGINT, &action, nullptr);
  }
}

}  // namespace

void watch_signals(pthread_t main_thread) { python_main_thread = main_thread; }

void watch_for_interrupts_in_backward(SignalTripper trip, int receipt) {
  receipt_signal = receipt;
  trip_signal = trip;
  precede_python_handler();
}

void note_interrupt_handled() { is_interrupt_unhandled = false; }

int locate() {
  try {
    return static_cast<int>(call_python("current_origin").toOptional<int64_t>().value_or(0));
  } catch (const std::exception &) {
    interruption = std::current_exception();
    return -1;
  }
}

bool is_interrupted() {
  if (interruption) {
    return true;
  }
  const bool is_main = pthread_equal(pthread_self(), python_main_thread) != 0;
  if (!is_main && torch::autograd::get_current_graph_task_id() < 0) {
    return false;
  }
  precede_python_handler();
  try {
    if (is_main || is_interrupt_unhandled) {
      call_python(is_main ? "run_signal_handlers" : "interrupt_backward");
    }
    return false;
  } catch (const std::exception &) {
    interruption = std::current_exception();
    return true;
  }
}

bool should_stop(int device) {
  try {
    watch_stalled_collective(device);
  } catch (const std::exception &) {
    interruption = std::current_exception();
  }
  return is_interrupted();
}

void rethrow_interruption() { std::rethrow_exception(std::exchange(interruption, nullptr)); }

}  // namespace torch_tpu
