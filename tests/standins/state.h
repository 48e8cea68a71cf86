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
    /* Written by libcuda as kernels run. */
    double busy_until_s, power_w, clock_mhz, above_idle_j;
};

struct node {
    uint32_t gpu_count, root_uid, cupti_version, has_profiler;
    double booted_s;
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
