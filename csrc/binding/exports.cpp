// What Python calls. A function that can fail is an operator in `torch.ops.torch_tpu`, so that its
// exception arrives intact. The others go through ctypes, and src/torch_tpu/_native.py declares
// them.
#include <ATen/EmptyTensor.h>

#include <bit>

#include "binding/device.h"
#include "binding/generator.h"
#include "binding/host.h"
#include "binding/interrupts.h"
#include "binding/kernels.h"
#include "binding/memory.h"
#include "binding/python.h"

using namespace torch_tpu;

namespace {

// A library unregisters its kernels when it is destroyed, so these never are.
torch::Library *library(const char *name, c10::DispatchKey key) {
  return new torch::Library(torch::Library::IMPL, name, key, __FILE__, __LINE__);
}

// Most kernels wait for the start, to keep `import torch` short. Only a factory can come earlier.
void start_or_run_on_host(const c10::OperatorHandle &op, torch::jit::Stack *stack) {
  if (engine_is_started()) {
    run_on_host(op, stack);
  } else {
    ready_device(-1);
    TORCH_CHECK(engine_is_started(), "the tpu device cannot start while Python exits");
    op.redispatchBoxed(c10::DispatchKeySet(c10::DispatchKey::PrivateUse1), stack);
  }
}

void register_kernels() {
  static torch::Library *const aten = library("aten", c10::DispatchKey::PrivateUse1);
  static torch::Library *const all = library("_", c10::DispatchKey::PrivateUse1);
  all->fallback(torch::CppFunction::makeFromBoxedFunction<start_or_run_on_host>());
  static torch::Library *const autocast_aten =
      library("aten", c10::DispatchKey::AutocastPrivateUse1);
  static torch::Library *const autocast_all = library("_", c10::DispatchKey::AutocastPrivateUse1);
  autocast_all->fallback(torch::CppFunction::makeFallthrough());
  register_autocast(*autocast_aten);
  register_mask_kernels(*aten);
  register_tensor_kernels(*aten);
  register_counting_kernels(*aten);
  register_attention();
  static torch::Library *const autograd = library("aten", c10::DispatchKey::AutogradPrivateUse1);
  register_recurrent_networks(*autograd);
  register_recurrent_networks(*aten);
}

bool put_in_store(const char *key, size_t key_size, const char *value, size_t value_size) {
  try {
    const auto *bytes = reinterpret_cast<const uint8_t *>(value);
    call_python("put_in_store", {std::vector<int64_t>(key, key + key_size),
                                 std::vector<int64_t>(bytes, bytes + value_size)});
    return true;
  } catch (const std::exception &) {
    return false;
  }
}

bool get_from_store(const char *key, size_t key_size, int milliseconds, char **out_value,
                    size_t *out_size) {
  try {
    const std::vector<int64_t> value =
        call_python("get_from_store", {std::vector<int64_t>(key, key + key_size), milliseconds})
            .toIntVector();
    *out_size = value.size();
    *out_value = static_cast<char *>(malloc(value.size() + 1));
    return *out_value != nullptr && std::ranges::copy(value, *out_value).out != nullptr;
  } catch (const std::exception &) {
    return false;
  }
}

// `membership` is the rank, the number of ranks and the own device, or empty.
Cluster cluster_of(const std::vector<int64_t> &membership) {
  const std::vector<int> numbers(membership.begin(), membership.end());
  return numbers.empty()
             ? Cluster{}
             : Cluster{numbers.at(0), numbers.at(1), numbers.at(2), put_in_store, get_from_store};
}

void start(int64_t platform, const std::string &plugin_path, const std::string &cache_folder,
           int64_t cache_bytes, bool forbids_host_fallback, const std::string &decomposed_names,
           int64_t name_count, int64_t owned_count, const std::vector<int64_t> &membership) {
  [[maybe_unused]] static const torch::Library *const listed = [&] {
    torch::Library *aten = library("aten", c10::DispatchKey::PrivateUse1);
    register_listed_kernels(*aten, decomposed_names.c_str());
    return aten;
  }();
  forbid_host_fallback(forbids_host_fallback);
  const EngineOptions options = {static_cast<Platform>(platform),
                                 plugin_path.c_str(),
                                 static_cast<int>(name_count),
                                 cache_folder.empty() ? nullptr : cache_folder.c_str(),
                                 cache_bytes,
                                 should_stop,
                                 locate,
                                 static_cast<int>(owned_count),
                                 cluster_of(membership)};
  check(engine_start(&options));
  settle_device_count(options.device_count);
}

// Python has checked the range.
c10::DeviceIndex narrow(int64_t index) { return static_cast<c10::DeviceIndex>(index); }

// Frees the text. A string would have to be UTF-8.
at::Tensor as_bytes(Text &text) {
  at::Tensor bytes(at::detail::empty_cpu({static_cast<int64_t>(text.bytes.count)}, c10::kByte));
  std::copy_n(text.bytes.items, text.bytes.count, static_cast<char *>(bytes.mutable_data_ptr()));
  text_free(&text);
  return bytes;
}

void register_operators() {
  static auto *const own =
      new torch::Library(torch::Library::FRAGMENT, "torch_tpu", std::nullopt, __FILE__, __LINE__);
  own->def("start", start);
  register_regions(*own);
  register_own_kernels(*own);
  register_process_group(*own);
  own->def("raise_late_errors", [](int64_t index) {
    if (engine_is_started()) {
      check(engine_check(narrow(index)));
    }
  });
  own->def("set_compile_options", [](const std::string &options) {
    check(engine_set_compile_options(options.data(), options.size()));
  });
  own->def("start_profiler", [](const std::string &options) {
    void *session = nullptr;
    ready_device(-1);
    check(engine_start_profiler(options.data(), options.size(), &session));
    return std::bit_cast<int64_t>(session);
  });
  own->def("stop_profiler", [](int64_t session) {
    Text trace = {};
    check(engine_stop_profiler(std::bit_cast<void *>(session), &trace));
    return as_bytes(trace);
  });
  own->def("take_journal", [] {
    Text lines;
    journal_take(&lines);
    return as_bytes(lines);
  });
  own->def("limit_memory", [](int64_t index, double fraction) {
    check(engine_limit_memory(ready_device(narrow(index)), fraction));
  });
  own->def("memory_fraction", [](int64_t index) {
    const MemoryUse use = memory_use(narrow(index));
    return static_cast<double>(use.limit) / static_cast<double>(use.capacity);
  });
  own->def("default_generator", [](int64_t index) { return default_generator(narrow(index)); });
}

}  // namespace

#define EXPORT extern "C" __attribute__((visibility("default")))

// Returns the message of a failure, or null.
EXPORT const char *torch_tpu_register(int device_count, bool is_tpu) {
  try {
    register_device(device_count, is_tpu);
    register_allocators();
    register_default_generators(device_count);
    register_operators();
    register_kernels();
    return nullptr;
  } catch (const c10::Error &error) {
    return strdup(error.what_without_backtrace());
  }
}

EXPORT bool torch_tpu_is_started() { return engine_is_started(); }
EXPORT int64_t torch_tpu_errors_raised() { return errors_raised(); }
EXPORT const char *torch_tpu_device_kind() { return engine_device_kind(); }
EXPORT void torch_tpu_set_mode(int mode) { engine_set_mode(static_cast<Mode>(mode)); }
EXPORT int torch_tpu_mode() { return engine_mode(); }
EXPORT void torch_tpu_set_precision(int precision) { engine_set_precision(precision); }
EXPORT int torch_tpu_precision() { return engine_precision(); }
EXPORT bool torch_tpu_is_building() { return engine_is_building(); }
EXPORT void torch_tpu_set_journal_level(int level) {
  journal_set_level(static_cast<JournalLevel>(level));
}
EXPORT bool torch_tpu_name_origin(const char *file, int line) {
  return journal_name_origin(file, line);
}

EXPORT void torch_tpu_forget_region(int device, int64_t region) {
  status_free(engine_forget_region(device, region));
}

EXPORT void torch_tpu_watch_signals(pthread_t main_thread) { watch_signals(main_thread); }
EXPORT void torch_tpu_watch_backward(SignalTripper trip, int receipt) {
  watch_for_interrupts_in_backward(trip, receipt);
}
EXPORT void torch_tpu_note_interrupt_handled() { note_interrupt_handled(); }

EXPORT void torch_tpu_prepare_for_exit() {
  stop_calling_python();
  engine_prepare_for_exit();
}

// Null past the last one.
EXPORT const char *torch_tpu_counter(int index, int64_t *out_value) {
#define COUNTER_NAME(id, name) name,
  constexpr std::array kNames = {COUNTERS(COUNTER_NAME)};
  if (index >= COUNTER_COUNT) {
    return nullptr;
  }
  engine_collect();
  *out_value = engine_counter(static_cast<Counter>(index));
  return kNames.at(index);
}
