// Preloaded into the compilers. It asks for transparent huge pages for each large block of memory that they map.
#define _GNU_SOURCE
#include <sys/mman.h>
#include <sys/syscall.h>
#include <unistd.h>

void* mmap(void* place, size_t size, int protection, int flags, int file, off_t offset) {
  void* block = (void*)syscall(SYS_mmap, place, size, protection, flags, file, offset);
  if (block != MAP_FAILED && (flags & MAP_ANONYMOUS) && size >= 2 << 20) {
    madvise(block, size, MADV_HUGEPAGE);
  }
  return block;
}

void* mmap64(void*, size_t, int, int, int, off64_t) __attribute__((alias("mmap")));
