// Ctrl-C, and Python's other signal handlers, while the core waits.
#pragma once

#include <pthread.h>

namespace torch_tpu {

// CPython's PyErr_SetInterruptEx, which is safe in a signal handler.
using SignalTripper = int (*)(int);

// From now on, waits on Python's main thread let its handlers run.
void watch_signals(pthread_t main_thread);
// Python must answer the signal `receipt` by calling note_interrupt_handled.
void watch_for_interrupts_in_backward(SignalTripper trip, int receipt);
void note_interrupt_handled();

// Lets the handlers run, and keeps what one raised for rethrow_interruption.
bool is_interrupted();
// The core's should_stop: the same, or the device is waiting for a collective that has failed.
bool should_stop(int device);
// The core's locate, in which a handler may raise too.
int locate();
[[noreturn]] void rethrow_interruption();

}  // namespace torch_tpu
