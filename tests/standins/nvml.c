/* Stands in for libnvidia-ml.so.1, as a driver too old for the newest temperature call. */
#include <linux/capability.h>
#include <nvml.h>
#include <string.h>
#include <sys/syscall.h>

#include "state.h"

#define MEMORY_MHZ 2619
#define CLOCK_STEP_MHZ 15

static volatile struct node *node;
static uint32_t driver_loads;

static nvmlReturn_t check(const volatile struct gpu *gpu, const void *out, uint32_t needs) {
    if (!node)
        return NVML_ERROR_UNINITIALIZED;
    if (!out || gpu < node->gpus || gpu >= node->gpus + node->gpu_count)
        return NVML_ERROR_INVALID_ARGUMENT;
    if (node->driver_loads != driver_loads)
        return NVML_ERROR_DRIVER_NOT_LOADED;
    while (gpu->fault == HUNG)
        usleep(10000);
    if (gpu->fault == LOST)
        return NVML_ERROR_GPU_IS_LOST;
    return gpu->lacking & needs ? NVML_ERROR_NOT_SUPPORTED : NVML_SUCCESS;
}

#define GPU ((volatile struct gpu *)device)
#define REQUIRE(out, needs)                                                                        \
    do {                                                                                           \
        nvmlReturn_t problem = check(GPU, out, needs);                                             \
        if (problem)                                                                               \
            return problem;                                                                        \
    } while (0)
#define GETTER(name, type, needs, value)                                                           \
    nvmlReturn_t name(nvmlDevice_t device, type *out) {                                            \
        REQUIRE(out, needs);                                                                       \
        *out = (type)(value);                                                                      \
        return NVML_SUCCESS;                                                                       \
    }
#define IS_BUSY (wall_s() < GPU->busy_until_s)
#define POWER_W (IS_BUSY ? GPU->power_w : IDLE_W)

nvmlReturn_t nvmlInitWithFlags(unsigned int flags) {
    (void)flags;
    node = node ? node : open_node();
    driver_loads = node ? node->driver_loads : 0;
    return node ? NVML_SUCCESS : NVML_ERROR_DRIVER_NOT_LOADED;
}

nvmlReturn_t nvmlShutdown(void) { return node ? NVML_SUCCESS : NVML_ERROR_UNINITIALIZED; }

const char *nvmlErrorString(nvmlReturn_t result) { return result ? "Stand-in error" : "Success"; }

nvmlReturn_t nvmlDeviceGetCount_v2(unsigned int *count) {
    if (!node)
        return NVML_ERROR_UNINITIALIZED;
    *count = node->gpu_count;
    return NVML_SUCCESS;
}

nvmlReturn_t nvmlDeviceGetHandleByIndex_v2(unsigned int index, nvmlDevice_t *out) {
    nvmlDevice_t device = node && index < MOST_GPUS ? (nvmlDevice_t)&node->gpus[index] : NULL;
    REQUIRE(out, 0);
    *out = device;
    return NVML_SUCCESS;
}

static nvmlReturn_t give_text(const char *text, char *out, unsigned int size) {
    return (unsigned)snprintf(out, size, "%s", text) < size ? NVML_SUCCESS
                                                            : NVML_ERROR_INSUFFICIENT_SIZE;
}

nvmlReturn_t nvmlDeviceGetUUID(nvmlDevice_t device, char *out, unsigned int size) {
    REQUIRE(out, 0);
    char text[41];
    format_uuid(GPU, text);
    return give_text(text, out, size);
}

nvmlReturn_t nvmlDeviceGetName(nvmlDevice_t device, char *out, unsigned int size) {
    REQUIRE(out, 0);
    return give_text("Stand-in H100", out, size);
}

nvmlReturn_t nvmlDeviceGetPciInfo_v3(nvmlDevice_t device, nvmlPciInfo_t *out) {
    REQUIRE(out, 0);
    memset(out, 0, sizeof *out);
    out->bus = 0x10u + (unsigned)(GPU - node->gpus);
    snprintf(out->busId, sizeof out->busId, NVML_DEVICE_PCI_BUS_ID_FMT, 0, out->bus, 0);
    return NVML_SUCCESS;
}

GETTER(nvmlDeviceGetMinorNumber, unsigned int, 0, GPU->minor)
GETTER(nvmlDeviceGetPowerUsage, unsigned int, LACKS_POWER, 1000 * POWER_W)
GETTER(nvmlDeviceGetPowerManagementLimit, unsigned int, LACKS_LIMITS, GPU->limit_mw)
GETTER(nvmlDeviceGetEnforcedPowerLimit, unsigned int, LACKS_LIMITS, enforced_mw(GPU, GPU->limit_mw))
GETTER(nvmlDeviceGetPersistenceMode, nvmlEnableState_t, 0, GPU->is_persistent)
GETTER(nvmlDeviceGetPowerManagementDefaultLimit, unsigned int, LACKS_LIMITS, GPU->max_mw)
GETTER(nvmlDeviceGetTotalEnergyConsumption, unsigned long long, LACKS_ENERGY,
       1000 * (IDLE_W * (wall_s() - node->booted_s) + GPU->above_idle_j))
GETTER(nvmlDeviceGetCurrentClocksEventReasons, unsigned long long, 0,
       !IS_BUSY                                      ? nvmlClocksEventReasonGpuIdle
       : GPU->power_w + 0.001 >= acting_w(node, GPU) ? nvmlClocksEventReasonSwPowerCap
                                                     : 0)

nvmlReturn_t nvmlDeviceGetPowerManagementLimitConstraints(nvmlDevice_t device, unsigned int *low,
                                                          unsigned int *high) {
    REQUIRE(low && high ? low : NULL, LACKS_LIMITS);
    *low = GPU->min_mw;
    *high = GPU->max_mw;
    return NVML_SUCCESS;
}

nvmlReturn_t nvmlDeviceGetTemperature(nvmlDevice_t device, nvmlTemperatureSensors_t sensor,
                                      unsigned int *out) {
    REQUIRE(sensor == NVML_TEMPERATURE_GPU ? out : NULL, LACKS_TEMPERATURE);
    *out = GPU->temperature_c ? GPU->temperature_c : (unsigned)(28 + POWER_W / 15);
    return NVML_SUCCESS;
}

nvmlReturn_t nvmlDeviceGetClockInfo(nvmlDevice_t device, nvmlClockType_t type, unsigned int *out) {
    REQUIRE(type < NVML_CLOCK_COUNT ? out : NULL, 0);
    unsigned int mhz = IS_BUSY ? (unsigned)GPU->clock_mhz : LOWEST_MHZ;
    *out = type == NVML_CLOCK_MEM ? MEMORY_MHZ : mhz - mhz % CLOCK_STEP_MHZ;
    return NVML_SUCCESS;
}

nvmlReturn_t nvmlDeviceGetUtilizationRates(nvmlDevice_t device, nvmlUtilization_t *out) {
    REQUIRE(out, 0);
    *out = IS_BUSY ? (nvmlUtilization_t){100, 40} : (nvmlUtilization_t){0, 0};
    return GPU->is_mig ? NVML_ERROR_NOT_SUPPORTED : NVML_SUCCESS;
}

nvmlReturn_t nvmlDeviceGetMigMode(nvmlDevice_t device, unsigned int *now, unsigned int *pending) {
    REQUIRE(now && pending ? now : NULL, 0);
    *now = *pending = GPU->is_mig;
    return NVML_SUCCESS;
}

nvmlReturn_t nvmlDeviceGetComputeRunningProcesses_v3(nvmlDevice_t device, unsigned int *count,
                                                     nvmlProcessInfo_t *out) {
    REQUIRE(count, 0);
    unsigned int room = *count;
    int users = open_users();
    *count = 0;
    for (int slot = 0; slot < MOST_USERS; slot++) {
        struct flock lock = user_slot(GPU - node->gpus, slot);
        if (fcntl(users, F_GETLK, &lock) || lock.l_type == F_UNLCK)
            continue;
        if (*count < room)
            out[*count] = (nvmlProcessInfo_t){.pid = (unsigned)lock.l_pid};
        ++*count;
    }
    close(users);
    return *count > room ? NVML_ERROR_INSUFFICIENT_SIZE : NVML_SUCCESS;
}

static nvmlReturn_t give_clocks(unsigned int top, unsigned int lowest, unsigned int *count,
                                unsigned int *out) {
    unsigned int room = *count;
    *count = (top - lowest) / CLOCK_STEP_MHZ + 1;
    if (room < *count)
        return NVML_ERROR_INSUFFICIENT_SIZE;
    for (unsigned int i = 0; i < *count; i++)
        out[i] = top - i * CLOCK_STEP_MHZ;
    return NVML_SUCCESS;
}

nvmlReturn_t nvmlDeviceGetSupportedMemoryClocks(nvmlDevice_t device, unsigned int *count,
                                                unsigned int *out) {
    REQUIRE(count, 0);
    return give_clocks(MEMORY_MHZ, MEMORY_MHZ, count, out);
}

nvmlReturn_t nvmlDeviceGetSupportedGraphicsClocks(nvmlDevice_t device, unsigned int memory_mhz,
                                                  unsigned int *count, unsigned int *out) {
    REQUIRE(count, 0);
    return memory_mhz == MEMORY_MHZ ? give_clocks(TOP_MHZ, LOWEST_MHZ, count, out)
                                    : NVML_ERROR_NOT_FOUND;
}

static int has_sys_admin(int pid) {
    struct __user_cap_header_struct whose = {_LINUX_CAPABILITY_VERSION_3, pid};
    struct __user_cap_data_struct held[_LINUX_CAPABILITY_U32S_3];
    return !syscall(SYS_capget, &whose, held) && held[0].effective & CAP_TO_MASK(CAP_SYS_ADMIN);
}

/* The driver asks for CAP_SYS_ADMIN. Whoever runs the tests stands in if they cannot have it: an
 * ordinary user, or root in a container whose init lacks it. */
static int is_administrator(void) {
    return geteuid() == node->root_uid && (node->root_uid || has_sys_admin(0) || !has_sys_admin(1));
}

static nvmlReturn_t write_setting(nvmlDevice_t device, volatile uint32_t *setting, uint32_t value) {
    if (!is_administrator())
        return NVML_ERROR_NO_PERMISSION;
    if (GPU->fault == REFUSES_WRITES)
        return NVML_ERROR_UNKNOWN;
    if (GPU->fault != IGNORES_WRITES)
        *setting = value;
    GPU->writes++;
    return NVML_SUCCESS;
}

nvmlReturn_t nvmlDeviceSetPowerManagementLimit(nvmlDevice_t device, unsigned int limit) {
    REQUIRE(device, LACKS_LIMITS);
    if (limit < GPU->min_mw || limit > GPU->max_mw)
        return NVML_ERROR_INVALID_ARGUMENT;
    GPU->earlier_mw = (uint32_t)(1000 * acting_w(node, GPU));
    GPU->set_s = wall_s();
    return write_setting(device, &GPU->limit_mw, limit);
}

nvmlReturn_t nvmlDeviceSetGpuLockedClocks(nvmlDevice_t device, unsigned int low,
                                          unsigned int high) {
    REQUIRE(low <= high ? device : NULL, 0);
    return write_setting(device, &GPU->ceiling_mhz, high);
}

nvmlReturn_t nvmlDeviceResetGpuLockedClocks(nvmlDevice_t device) {
    REQUIRE(device, 0);
    return write_setting(device, &GPU->ceiling_mhz, 0);
}
