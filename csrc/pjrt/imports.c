#include "pjrt/imports.h"

#include <dlfcn.h>
#include <link.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

// NOLINTBEGIN(performance-no-int-to-ptr): ELF holds addresses as integers.

// Zero if there is none. The loader has made those that are addresses absolute.
static uintptr_t dynamic_entry(const struct link_map *map, Elf64_Sxword tag) {
  const Elf64_Dyn *entry = map->l_ld;
  while (entry->d_tag != DT_NULL && entry->d_tag != tag) {
    entry++;
  }
  return entry->d_tag == tag ? entry->d_un.d_ptr : 0;
}

static void overwrite(uintptr_t slot, uintptr_t address) {
  size_t page = (size_t)sysconf(_SC_PAGESIZE);
  if (mprotect((void *)(slot / page * page), page, PROT_READ | PROT_WRITE) == 0) {
    *(uintptr_t *)slot = address;
  }
}

void imports_redirect(void *library, const char *name, uintptr_t replacement) {
  struct link_map *map;
  if (dlinfo(library, RTLD_DI_LINKMAP, (void *)&map) != 0) {
    return;
  }
  const Elf64_Rela *calls = (const Elf64_Rela *)dynamic_entry(map, DT_JMPREL);
  const Elf64_Sym *symbols = (const Elf64_Sym *)dynamic_entry(map, DT_SYMTAB);
  const char *names = (const char *)dynamic_entry(map, DT_STRTAB);
  size_t count = calls && symbols && names ? dynamic_entry(map, DT_PLTRELSZ) / sizeof *calls : 0;
  for (size_t i = 0; i < count; i++) {
    if (strcmp(names + symbols[ELF64_R_SYM(calls[i].r_info)].st_name, name) == 0) {
      overwrite(map->l_addr + calls[i].r_offset, replacement);
    }
  }
}

// NOLINTEND(performance-no-int-to-ptr)
