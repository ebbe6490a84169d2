#include "pjrt/api.h"
#include "pjrt/options.h"

Status plugin_compile(const Plugin *plugin, const Text *stablehlo, CompileSettings settings,
                      Executable **out_executable) {
  static const char format[] = "mlir";
  PJRT_Program program = {.struct_size = PJRT_Program_STRUCT_SIZE,
                          .code = stablehlo->bytes.items,
                          .code_size = stablehlo->bytes.count,
                          .format = format,
                          .format_size = strlen(format)};
  Text options = {0};
  compile_options_write(plugin->platform, settings, &options);
  ARGUMENTS(compile, Client_Compile, .client = plugin->client, .program = &program,
            .compile_options = options.bytes.items, .compile_options_size = options.bytes.count);
  Status status = options.failed ? STATUS_NO_HOST_MEMORY : CALL(plugin, Client_Compile, compile);
  text_free(&options);
  *out_executable = status ? NULL : compile.executable;
  return status;
}

// PJRT answers questions about an executable through a second handle.
static Status inspect(const Plugin *plugin, Executable *executable,
                      Status (*ask)(const Plugin *, PJRT_Executable *, void *), void *out) {
  ARGUMENTS(get, LoadedExecutable_GetExecutable, .loaded_executable = executable);
  TRY(CALL(plugin, LoadedExecutable_GetExecutable, get));
  Status status = ask(plugin, get.executable, out);
  ARGUMENTS(destroy, Executable_Destroy, .executable = get.executable);
  status_free(CALL(plugin, Executable_Destroy, destroy));
  return status;
}

static Status ask_bytes(const Plugin *plugin, PJRT_Executable *executable, void *out) {
  Text *bytes = out;
  ARGUMENTS(serialize, Executable_Serialize, .executable = executable);
  TRY(CALL(plugin, Executable_Serialize, serialize));
  text_add(bytes, serialize.serialized_bytes, serialize.serialized_bytes_size);
  serialize.serialized_executable_deleter(serialize.serialized_executable);
  return bytes->failed ? STATUS_NO_HOST_MEMORY : NULL;
}

static Status ask_memory_need(const Plugin *plugin, PJRT_Executable *executable, void *out) {
  ARGUMENTS(stats, Executable_GetCompiledMemoryStats, .executable = executable);
  TRY(CALL(plugin, Executable_GetCompiledMemoryStats, stats));
  *(int64_t *)out =
      stats.output_size_in_bytes - stats.alias_size_in_bytes + stats.temp_size_in_bytes;
  return NULL;
}

Status plugin_serialize(const Plugin *plugin, Executable *executable, Text *out_bytes) {
  return inspect(plugin, executable, ask_bytes, out_bytes);
}

Status plugin_memory_need(const Plugin *plugin, Executable *executable, int64_t *out_bytes) {
  return inspect(plugin, executable, ask_memory_need, out_bytes);
}

Status plugin_deserialize(const Plugin *plugin, const Text *bytes, Executable **out_executable) {
  ARGUMENTS(load, Executable_DeserializeAndLoad, .client = plugin->client,
            .serialized_executable = bytes->bytes.items,
            .serialized_executable_size = bytes->bytes.count);
  TRY(CALL(plugin, Executable_DeserializeAndLoad, load));
  *out_executable = load.loaded_executable;
  return NULL;
}

void plugin_free_executable(const Plugin *plugin, Executable *executable) {
  ARGUMENTS(destroy, LoadedExecutable_Destroy, .executable = executable);
  status_free(CALL(plugin, LoadedExecutable_Destroy, destroy));
}

Status plugin_launch(const Plugin *plugin, int device, Executable *executable,
                     Buffer *const *arguments, size_t argument_count, Buffer **out_results,
                     Event **out_done) {
  PJRT_ExecuteOptions options = {.struct_size = PJRT_ExecuteOptions_STRUCT_SIZE};
  ARGUMENTS(launch, LoadedExecutable_Execute, .executable = executable, .options = &options,
            .argument_lists = &arguments, .num_devices = 1, .num_args = argument_count,
            .output_lists = &out_results, .device_complete_events = out_done,
            .execute_device = plugin->devices[device]);
  return CALL(plugin, LoadedExecutable_Execute, launch);
}
