#include "pjrt/host.h"

#include <sched.h>
#include <stdio.h>
#include <sys/mman.h>

enum { BUFFER_ALIGNMENT = 64, HUGE_PAGE = 2 << 20 };

// Appends the rest of the first line that starts with `label`, if there is one.
static void add_line(const char *path, const char *label, Text *out) {
  FILE *file = fopen(path, "re");
  if (!file) {
    return;
  }
  char *line = NULL;
  size_t capacity = 0;
  while (getline(&line, &capacity, file) > 0) {
    if (strncmp(line, label, strlen(label)) == 0) {
      text_print(out, "%s", line + strlen(label));
      break;
    }
  }
  free(line);
  fclose(file);
}

// INT64_MAX if there is no such number.
static int64_t read_bytes(const char *path, const char *label, int64_t unit) {
  Text line = {0};
  add_line(path, label, &line);
  int64_t number = line.bytes.count ? strtoll(line.bytes.items, NULL, 10) : 0;
  text_free(&line);
  return number > 0 ? number * unit : INT64_MAX;
}

static int64_t container_limit(void) {
  int64_t version_2 = read_bytes("/sys/fs/cgroup/memory.max", "", 1);
  int64_t version_1 = read_bytes("/sys/fs/cgroup/memory/memory.limit_in_bytes", "", 1);
  return MIN(version_2, version_1);
}

int64_t host_memory_total(void) {
  int64_t physical = read_bytes("/proc/meminfo", "MemTotal:", 1024);
  int64_t limit = container_limit();
  return MIN(physical, limit);
}

int64_t host_memory_available(void) { return read_bytes("/proc/meminfo", "MemAvailable:", 1024); }

void host_prefer_huge_pages(void *data, size_t bytes) {
  size_t skipped = -(uintptr_t)data % HUGE_PAGE;
  if (bytes >= skipped + HUGE_PAGE) {
    madvise((char *)data + skipped, (bytes - skipped) / HUGE_PAGE * HUGE_PAGE, MADV_HUGEPAGE);
  }
}

int host_memalign(void **out_data, size_t alignment, size_t bytes) {
  int error = posix_memalign(out_data, alignment, bytes);
  if (!error) {
    host_prefer_huge_pages(*out_data, bytes);
  }
  return error;
}

void *host_allocate(size_t bytes) {
  void *data;
  return host_memalign(&data, BUFFER_ALIGNMENT, bytes) == 0 ? data : NULL;
}

int host_cores(void) {
  cpu_set_t allowed;
  // It fails only where there are more cores than the set can hold.
  return sched_getaffinity(0, sizeof allowed, &allowed) == 0 ? CPU_COUNT(&allowed) : CPU_SETSIZE;
}

void host_describe_processor(Text *out) {
  static const char *const labels[] = {"model name", "flags", "CPU part", "Features"};
  for (size_t i = 0; i < COUNT_OF(labels); i++) {
    add_line("/proc/cpuinfo", labels[i], out);
  }
}
