// Launches that compute nothing, so that a job of any size shows its memory need. A single boolean
// is true, so that assertions hold. Other results are zeros, in a mapping that takes no memory.
#pragma once

#include <sys/mman.h>

static const void *endless_zeros;

static void map_zeros(void) {
  endless_zeros = mmap(NULL, 1UL << 40, PROT_READ, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
}

static PJRT_Error *pretend_to_execute(PJRT_Executable *executable,
                                      PJRT_LoadedExecutable_Execute_Args *args) {
  static pthread_once_t once = PTHREAD_ONCE_INIT;
  pthread_once(&once, map_zeros);
  ARGUMENTS(types, Executable_OutputElementTypes, .executable = executable);
  ARGUMENTS(shapes, Executable_OutputDimensions, .executable = executable);
  PJRT_Error *error = cpu->PJRT_Executable_OutputElementTypes(&types);
  error = error ? error : cpu->PJRT_Executable_OutputDimensions(&shapes);
  const int64_t *sizes = shapes.dims;
  for (size_t i = 0; !error && i < shapes.num_outputs; sizes += shapes.dim_sizes[i++]) {
    static const bool yes = true;
    bool is_flag = types.output_types[i] == PJRT_Buffer_Type_PRED && !shapes.dim_sizes[i];
    ARGUMENTS(result, Client_BufferFromHostBuffer, .client = client,
              .data = is_flag ? &yes : endless_zeros, .type = types.output_types[i], .dims = sizes,
              .num_dims = shapes.dim_sizes[i],
              .host_buffer_semantics = PJRT_HostBufferSemantics_kImmutableZeroCopy,
              .device = args->execute_device);
    error = cpu->PJRT_Client_BufferFromHostBuffer(&result);
    args->output_lists[0][i] = result.buffer;
    ARGUMENTS(unused, Event_Destroy, .event = result.done_with_host_buffer);
    error = error ? error : cpu->PJRT_Event_Destroy(&unused);
  }
  ARGUMENTS(done, Buffer_ReadyEvent, .buffer = args->output_lists[0][0]);
  error = error ? error : cpu->PJRT_Buffer_ReadyEvent(&done);
  args->device_complete_events[0] = done.event;
  return error;
}
