// Loading a plugin and creating its client.
#include <dlfcn.h>
#include <elf.h>
#include <sched.h>
#include <stdio.h>
#include <sys/stat.h>

#include "pjrt/api.h"
#include "pjrt/cluster.h"
#include "pjrt/host.h"
#include "pjrt/imports.h"
#include "pjrt/options.h"

// The section table ends an ELF file. Loading one that was cut short would kill the process.
static bool is_truncated(const char *path) {
  FILE *file = fopen(path, "rbe");
  if (!file) {
    return false;
  }
  Elf64_Ehdr header;
  struct stat facts;
  bool truncated =
      fread(&header, sizeof header, 1, file) == 1 && memcmp(header.e_ident, ELFMAG, SELFMAG) == 0 &&
      fstat(fileno(file), &facts) == 0 &&
      header.e_shoff + (uint64_t)header.e_shnum * header.e_shentsize > (uint64_t)facts.st_size;
  fclose(file);
  return truncated;
}

// XLA's plugins read their log level as they load. Their errors reach us as statuses anyway.
// libtpu logs to files.
static void *load_library(Platform platform, const char *path) {
  static const char level[] = "TF_CPP_MIN_LOG_LEVEL", fatal_only[] = "3";
  bool silences = platform != PLATFORM_TPU && !getenv(level) && setenv(level, fatal_only, 0) == 0;
  void *library = dlopen(path, RTLD_NOW | RTLD_LOCAL);
  if (silences) {
    unsetenv(level);
  }
  return library;
}

static Status load_api(Platform platform, const char *path, const PJRT_Api **out_api) {
  if (is_truncated(path)) {
    return status_new(STATUS_FAILED, "the file is truncated; install it again");
  }
  void *library = load_library(platform, path);
  if (!library) {
    return status_new(STATUS_FAILED, "%s", dlerror());
  }
  if (platform == PLATFORM_CPU) {
    // It maps each large buffer afresh at every launch, and PJRT takes no allocator.
    imports_redirect(library, "posix_memalign", (uintptr_t)host_memalign);
  }
  const PJRT_Api *(*get_api)(void) = (const PJRT_Api *(*)(void))dlsym(library, "GetPjrtApi");
  *out_api = get_api ? get_api() : NULL;
  if (!*out_api) {
    return status_new(STATUS_FAILED, "it is a library without GetPjrtApi");
  }
  int major = (*out_api)->pjrt_api_version.major_version;
  if (major != PJRT_API_MAJOR) {
    return status_new(STATUS_FAILED, "its PJRT major version is %d, not %d", major, PJRT_API_MAJOR);
  }
  return NULL;
}

static PJRT_NamedValue named(const char *name, PJRT_NamedValue_Type type) {
  return (PJRT_NamedValue){.struct_size = PJRT_NamedValue_STRUCT_SIZE,
                           .name = name,
                           .name_size = strlen(name),
                           .type = type,
                           .value_size = 1};
}

static PJRT_NamedValue integer_option(const char *name, int64_t value) {
  PJRT_NamedValue option = named(name, PJRT_NamedValue_kInt64);
  option.int64_value = value;
  return option;
}

static PJRT_NamedValue text_option(const char *name, const char *value) {
  PJRT_NamedValue option = named(name, PJRT_NamedValue_kString);
  option.string_value = value ? value : "";
  option.value_size = strlen(option.string_value);
  return option;
}

enum { MAX_OPTIONS = 4, MOST_COMPUTATIONS_IN_FLIGHT = 32 };

static size_t choose_cuda_options(const Cluster *cluster, PJRT_NamedValue *out_options) {
  static int64_t own_device;
  own_device = cluster->own_device;
  out_options[0] = named("preallocate", PJRT_NamedValue_kBool);
  out_options[1] = integer_option("node_id", cluster->rank);
  out_options[2] = integer_option("num_nodes", cluster->size);
  out_options[3] = named("visible_devices", PJRT_NamedValue_kInt64List);
  out_options[3].int64_array_value = &own_device;
  return cluster->size ? MAX_OPTIONS : 1;
}

static size_t choose_options(const Plugin *plugin, int device_count, PJRT_NamedValue *out_options) {
  if (plugin->platform == PLATFORM_CPU) {
    *out_options = integer_option("cpu_device_count", device_count);
    return 1;
  }
  if (plugin->platform == PLATFORM_CUDA) {
    return choose_cuda_options(&plugin->cluster, out_options);
  }
  const char *premapped = getenv("TPU_PREMAPPED_BUFFER_SIZE");
  out_options[0] = text_option("ml_framework_name", getenv("TPU_ML_PLATFORM"));
  out_options[1] = text_option("ml_framework_version", getenv("TPU_ML_PLATFORM_VERSION"));
  out_options[2] = integer_option("max_inflight_computations", MOST_COMPUTATIONS_IN_FLIGHT);
  out_options[3] =
      integer_option("premapped_buffer_size", premapped ? strtoll(premapped, NULL, 10) : 0);
  return premapped ? MAX_OPTIONS : MAX_OPTIONS - 1;
}

static Status create_client(Plugin *plugin, int device_count) {
  ARGUMENTS(initialize, Plugin_Initialize, );
  TRY(CALL(plugin, Plugin_Initialize, initialize));
  PJRT_NamedValue options[MAX_OPTIONS];
  ARGUMENTS(create, Client_Create, .create_options = options,
            .num_options = choose_options(plugin, device_count, options));
  if (plugin->cluster.size) {
    cluster_lend_store(&plugin->cluster, &create);
  }
  TRY(CALL(plugin, Client_Create, create));
  plugin->client = create.client;
  ARGUMENTS(devices, Client_AddressableDevices, .client = plugin->client);
  TRY(CALL(plugin, Client_AddressableDevices, devices));
  if (devices.num_addressable_devices < (size_t)device_count) {
    return status_new(STATUS_FAILED, "it has %zu devices, and %d were expected",
                      devices.num_addressable_devices, device_count);
  }
  memcpy((void *)plugin->devices, (const void *)devices.addressable_devices,
         device_count * sizeof(PJRT_Device *));
  return NULL;
}

// The CPU plugin's threads inherit this thread's policy. As batch threads they get the same share
// of the cores, but waking one no longer preempts the thread that is recording their next program.
static Status create_polite_client(Plugin *plugin, int device_count) {
  const struct sched_param plain = {0};
  bool is_switched = plugin->platform == PLATFORM_CPU && sched_getscheduler(0) == SCHED_OTHER &&
                     sched_setscheduler(0, SCHED_BATCH, &plain) == 0;
  Status status = create_client(plugin, device_count);
  if (is_switched) {
    sched_setscheduler(0, SCHED_OTHER, &plain);
  }
  return status;
}

static Status take_fingerprint(Plugin *plugin, const char *path) {
  ARGUMENTS(version, Client_PlatformVersion, .client = plugin->client);
  TRY(CALL(plugin, Client_PlatformVersion, version));
  ARGUMENTS(device, Device_GetDescription, .device = plugin->devices[0]);
  TRY(CALL(plugin, Device_GetDescription, device));
  ARGUMENTS(kind, DeviceDescription_Kind, .device_description = device.device_description);
  TRY(CALL(plugin, DeviceDescription_Kind, kind));
  // The CPU plugin's version text does not change between builds, so the file counts too.
  struct stat file = {0};
  stat(path, &file);
  Text *out = &plugin->fingerprint;
  text_print(out, "%.*s\n%.*s\n%lld %lld\n", (int)version.platform_version_size,
             version.platform_version, (int)kind.device_kind_size, kind.device_kind,
             (long long)file.st_size, (long long)file.st_mtime);
  static const char *const flag_variables[] = {"XLA_FLAGS", "LIBTPU_INIT_ARGS", "PJRT_NPROC"};
  for (size_t i = 0; i < COUNT_OF(flag_variables); i++) {
    const char *flags = getenv(flag_variables[i]);
    text_print(out, "%s\n", flags ? flags : "");
  }
  if (plugin->platform == PLATFORM_CPU) {
    host_describe_processor(out);
  }
  compile_options_write(plugin->platform, (CompileSettings){0}, out);
  text_print(&plugin->device_kind, "%.*s", (int)kind.device_kind_size, kind.device_kind);
  return out->failed || plugin->device_kind.failed ? STATUS_NO_HOST_MEMORY : NULL;
}

static Status start(Plugin *plugin, const char *path, int device_count) {
  TRY(load_api(plugin->platform, path, &plugin->api));
  TRY(create_polite_client(plugin, device_count));
  return take_fingerprint(plugin, path);
}

Status plugin_open(Platform platform, const char *path, int device_count, int name_count,
                   const Cluster *cluster, Plugin **out_plugin) {
  Plugin *plugin =
      calloc(1, sizeof *plugin + MAX(name_count, device_count) * sizeof(PJRT_Device *));
  if (!plugin) {
    return STATUS_NO_HOST_MEMORY;
  }
  plugin->platform = platform;
  plugin->cluster = *cluster;
  Status cause = start(plugin, path, device_count);
  if (!cause) {
    for (int name = device_count; name < name_count; name++) {
      plugin->devices[name] = plugin->devices[name % device_count];
    }
    *out_plugin = plugin;
    return NULL;
  }
  Status status =
      status_new(STATUS_FAILED, "cannot load the PJRT plugin %s: %s", path, cause->message);
  status_free(cause);
  text_free(&plugin->fingerprint);
  text_free(&plugin->device_kind);
  free(plugin);
  return status;
}

const Text *plugin_fingerprint(const Plugin *plugin) { return &plugin->fingerprint; }
const char *plugin_device_kind(const Plugin *plugin) { return plugin->device_kind.bytes.items; }

int64_t plugin_memory_limit(const Plugin *plugin, int device) {
  ARGUMENTS(stats, Device_MemoryStats, .device = plugin->devices[device]);
  status_free(CALL(plugin, Device_MemoryStats, stats));
  return stats.bytes_limit_is_set ? stats.bytes_limit : 0;
}
