#include "faults.h"

#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#include "clocks.h"
#include "nvidia.h"

/* Versions counted up by one until 12.9, and have spelt out the release since. */
#define CUPTI_11_8 18
#define CUPTI_12_9_UPDATE_1 28
#define CUPTI_13_0 130000
#define CUPTI_13_0_UPDATE_1 130001
#define CUPTI_14_0 140000
#define DRIVER_13_0 13000
#define HOPPER 9

/* A tenth of a core, and several times what tracing a launch is said to cost. */
#define DEAR_FLUSH_NS (20 * MILLISECOND_NS)
#define DEAR_RECORD_NS 5000
#define MOST_DEAR_FLUSHES 10

enum wire_reason faults_of_release(uint32_t version) {
    if (version < CUPTI_11_8)
        return WIRE_OLD_CUDA;
    if (version == CUPTI_13_0) /* it can crash in a flush, and in long runs of graphs */
        return WIRE_FAULTY_CUPTI;
    bool is_13 = CUPTI_13_0 < version && version < CUPTI_14_0;
    return version <= CUPTI_12_9_UPDATE_1 || is_13 ? WIRE_TRACING : WIRE_UNKNOWN_CUPTI;
}

/* Before this release it can deadlock. */
bool faults_allow_disabling(void) { return nvidia.cupti_version >= CUPTI_13_0_UPDATE_1; }

/* The driver finds MPS by this file. It cannot be asked, since it is still inside cuInit. */
static bool has_mps(void) {
    const char *folder = getenv("CUDA_MPS_PIPE_DIRECTORY");
    char path[PATH_MAX];
    snprintf(path, sizeof path, "%s/control", folder && *folder ? folder : "/tmp/nvidia-mps");
    return !access(path, F_OK);
}

enum mps_verdict faults_under_mps(bool is_inside_init) {
    if (is_inside_init && !has_mps())
        return MPS_SAFE;
    if (nvidia.cupti_version < CUPTI_13_0 || nvidia.driver_version < DRIVER_13_0)
        return MPS_UNSAFE;
    int count, major;
    CUdevice device;
    if (is_inside_init || nvidia.device_count(&count))
        return MPS_PENDING;
    while (count--)
        if (nvidia.device_get(&device, count) ||
            nvidia.device_attribute(&major, CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR, device) ||
            major < HOPPER)
            return MPS_UNSAFE;
    return MPS_SAFE;
}

bool faults_show_runaway(int64_t cpu_ns, uint64_t records) {
    static int dear_flushes;
    bool is_dear = cpu_ns > DEAR_FLUSH_NS + (int64_t)records * DEAR_RECORD_NS;
    dear_flushes = is_dear ? dear_flushes + 1 : 0;
    return dear_flushes >= MOST_DEAR_FLUSHES;
}
