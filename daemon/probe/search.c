#include "search.h"

#include <dlfcn.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "loader.h"

#define COUNT(array) (sizeof(array) / sizeof *(array))

static const struct {
    const char *name, *runtime;
    int least_driver;
} RELEASES[] = {
    {"libcupti.so.13", "libcudart.so.13", 13000},
    {"libcupti.so.12", "libcudart.so.12", 12000},
    {"libcupti.so.11.8", "libcudart.so.11", 11080},
};

/* From the runtime's folder: in a toolkit or CUDA 13's wheels, older wheels, older toolkits. */
static const char *const BESIDE_RUNTIME[] = {"", "/../../cuda_cupti/lib", "/../extras/CUPTI/lib64"};

struct search {
    const char *name;
    bool (*settles)(const char *path, bool is_in_jobs_wheels);
    bool is_in_jobs_wheels;
};

static bool try_folder(const struct search *search, const char *folder, size_t length,
                       const char *below) {
    char path[PATH_MAX];
    int bytes = snprintf(path, sizeof path, "%.*s%s/%s", (int)length, folder, below, search->name);
    /* An empty or relative entry would mean wherever the job happens to be. */
    return *folder == '/' && bytes < PATH_MAX && !access(path, R_OK) &&
           search->settles(path, search->is_in_jobs_wheels);
}

/* This is the file that the job would load for a profiler, which can then share it. */
static bool try_beside(struct search *search, const char *runtime) {
    char path[PATH_MAX];
    const char *slash = loader_count(runtime, path) ? strrchr(path, '/') : NULL;
    search->is_in_jobs_wheels =
        slash && (strstr(path, "/nvidia/cuda_runtime/lib/") || strstr(path, "/nvidia/cu13/lib/"));
    for (size_t i = 0; slash && i < COUNT(BESIDE_RUNTIME); i++)
        if (try_folder(search, path, (size_t)(slash - path), BESIDE_RUNTIME[i]))
            return true;
    return false;
}

/* Opening it by its bare name instead would bind that name to it for good. */
static bool try_library_path(const struct search *search) {
    void *program = dlopen(NULL, RTLD_LAZY);
    Dl_serinfo size, *folders;
    if (dlinfo(program, RTLD_DI_SERINFOSIZE, &size) || !(folders = malloc(size.dls_size)))
        return false;
    folders->dls_size = size.dls_size;
    folders->dls_cnt = size.dls_cnt;
    size_t count = dlinfo(program, RTLD_DI_SERINFO, folders) ? 0 : size.dls_cnt;
    const Dl_serpath *folder = folders->dls_serpath;
    bool is_settled = false;
    for (; count && !is_settled; count--, folder++)
        is_settled = try_folder(search, folder->dls_name, strlen(folder->dls_name), "");
    free(folders);
    return is_settled;
}

static bool try_daemons_path(const struct search *search) {
    for (const char *rest = getenv("DYNAPOWER_CUPTI_PATH"); rest && *rest;) {
        size_t length = strcspn(rest, ":");
        if (try_folder(search, rest, length, ""))
            return true;
        rest += length + (rest[length] == ':');
    }
    return false;
}

void search_for_cupti(int driver_version,
                      bool (*settles)(const char *path, bool is_in_jobs_wheels)) {
    size_t newest = 0;
    while (newest < COUNT(RELEASES) && RELEASES[newest].least_driver > driver_version)
        newest++;
    for (size_t i = newest; i < COUNT(RELEASES); i++)
        if (try_beside(&(struct search){RELEASES[i].name, settles, false}, RELEASES[i].runtime))
            return;
    for (size_t i = newest; i < COUNT(RELEASES); i++)
        if (try_library_path(&(struct search){RELEASES[i].name, settles, false}))
            return;
    for (size_t i = newest; i < COUNT(RELEASES); i++)
        if (try_daemons_path(&(struct search){RELEASES[i].name, settles, false}))
            return;
}
