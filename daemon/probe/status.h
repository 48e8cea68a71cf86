/* stat and fstat by system call: glibc has exported them only since 2.33. */
#ifndef DYNAPOWER_STATUS_H
#define DYNAPOWER_STATUS_H

#include <fcntl.h>
#include <stdbool.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <unistd.h>

static inline bool status_of_descriptor(int descriptor, struct stat *status) {
    return syscall(SYS_fstat, descriptor, status) == 0;
}

static inline bool status_of_path(const char *path, struct stat *status) {
    return syscall(SYS_newfstatat, AT_FDCWD, path, status, 0) == 0;
}

#endif
