/* Preloaded, it refuses mprotect as a security policy may. The loader has a copy of its own. */
#include <errno.h>
#include <sys/mman.h>

int mprotect(void *start, size_t bytes, int protection) {
    (void)start, (void)bytes, (void)protection;
    errno = EACCES;
    return -1;
}
