// Facts about this machine, which is the CPU plugin's device.
#pragma once

#include <stdint.h>

#include "base/text.h"

// Physical memory, or the container's limit if that is lower.
int64_t host_memory_total(void);
// What can be allocated now without swapping.
int64_t host_memory_available(void);
// Aligned as the CPU plugin's buffers are. It goes to free().
void *host_allocate(size_t bytes);
// Touching fresh memory is several times faster in huge pages.
void host_prefer_huge_pages(void *data, size_t bytes);
// posix_memalign, in huge pages.
int host_memalign(void **out_data, size_t alignment, size_t bytes);
// Those that this process may use.
int host_cores(void);
// Appends what decides the machine code that the CPU plugin generates.
void host_describe_processor(Text *out);
