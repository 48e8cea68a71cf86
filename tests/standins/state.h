/* The simulated node that the three stand-in libraries share: a file named in STANDIN_STATE.
 * rig.py has the same layout. */
#ifndef STANDIN_STATE_H
#define STANDIN_STATE_H

#include <fcntl.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <time.h>
#include <unistd.h>

#define MOST_GPUS 8
#define IDLE_W 80.0
#define TOP_MHZ 1980
#define LOWEST_MHZ 345

enum lacking { LACKS_POWER = 1, LACKS_ENERGY = 2, LACKS_LIMITS = 4, LACKS_TEMPERATURE = 8 };
enum fault { HEALTHY, LOST, HUNG, IGNORES_WRITES, REFUSES_WRITES };

/* Its place in the array is NVML's index. */
struct gpu {
    uint8_t uuid[16];
    uint32_t minor, cuda_ordinal;
    uint32_t min_mw, max_mw, limit_mw, ceiling_mhz;
    uint32_t lacking, fault, is_mig, writes;
    /* A limit from firmware or the BMC, and a temperature that a test dictates. 0 for none. */
    uint32_t firmware_mw, temperature_c, is_persistent;
    /* The limit before the last one, which holds until `settle_s` after `set_s`. */
    uint32_t earlier_mw;
    double set_s;
    /* Written by libcuda as kernels run. */
    double busy_until_s, power_w, clock_mhz, above_idle_j;
};

struct node {
    uint32_t gpu_count, root_uid, cupti_version, has_profiler;
    /* NVML must be started afresh once this has changed. */
    uint32_t driver_loads;
    double booted_s, settle_s;
    struct gpu gpus[MOST_GPUS];
};

static inline double wall_s(void) {
    struct timespec now;
    clock_gettime(CLOCK_REALTIME, &now);
    return (double)now.tv_sec + (double)now.tv_nsec / 1e9;
}

/* NULL stands for a node whose driver is not loaded. */
static inline volatile struct node *open_node(void) {
    const char *path = getenv("STANDIN_STATE");
    int file = path ? open(path, O_RDWR | O_CLOEXEC) : -1;
    if (file < 0)
        return NULL;
    void *node = mmap(NULL, sizeof(struct node), PROT_READ | PROT_WRITE, MAP_SHARED, file, 0);
    close(file);
    return node == MAP_FAILED ? NULL : node;
}

static inline uint32_t enforced_mw(const volatile struct gpu *gpu, uint32_t asked_mw) {
    return gpu->firmware_mw && gpu->firmware_mw < asked_mw ? gpu->firmware_mw : asked_mw;
}

static inline double acting_w(const volatile struct node *node, const volatile struct gpu *gpu) {
    int is_settling = node->settle_s && wall_s() < gpu->set_s + node->settle_s;
    return enforced_mw(gpu, is_settling ? gpu->earlier_mw : gpu->limit_mw) / 1000.0;
}

/* A process on a GPU locks a byte of this file. The lock ends with the process, and gives its id
 * in the namespace of whoever asks. */
#define MOST_USERS 16
static inline int open_users(void) {
    char path[4096];
    snprintf(path, sizeof path, "%s.users", getenv("STANDIN_STATE"));
    return open(path, O_RDWR | O_CLOEXEC);
}

static inline struct flock user_slot(long gpu_index, int slot) {
    return (struct flock){.l_type = F_WRLCK, .l_start = gpu_index * MOST_USERS + slot, .l_len = 1};
}

static inline void format_uuid(const volatile struct gpu *gpu, char text[41]) {
    text += sprintf(text, "GPU");
    for (int i = 0; i < 16; i++)
        text += sprintf(text, i == 0 || (i >= 4 && i <= 10 && i % 2 == 0) ? "-%02x" : "%02x",
                        gpu->uuid[i]);
}

/* How libcuda tells libcupti of a kernel, as the real ones do by a private interface. */
struct launch {
    const char *name;
    uint32_t device, grid[3], block[3];
    double start_s, end_s;
};
void standin_trace(void (*tracer)(const struct launch *));

#endif
