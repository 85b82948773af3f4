// The entry points that compute nothing.
#include <sys/mman.h>
#include <unistd.h>

#include "kernels.h"

#define QUOTE(word) #word
#define QUOTE_VALUE(macro) QUOTE(macro)

const char* mmswin_source_digest() { return QUOTE_VALUE(MMSWIN_SOURCE_DIGEST); }

void mmswin_advise_huge_pages([[maybe_unused]] void* start, [[maybe_unused]] Index bytes) {
#if defined(MADV_HUGEPAGE)
  const std::uintptr_t page = sysconf(_SC_PAGESIZE);
  const std::uintptr_t address = reinterpret_cast<std::uintptr_t>(start);
  const std::uintptr_t first = address / page * page;
  // Only advice: where the system refuses, ordinary pages serve.
  madvise(reinterpret_cast<void*>(first), address + bytes - first, MADV_HUGEPAGE);
#endif
}
