#include "nvidia.h"

#include <dlfcn.h>

#include "faults.h"
#include "loader.h"
#include "search.h"

#define FIND(library, pointer, name) ((pointer) = (__typeof__(pointer))dlsym(library, name))

#define OLDEST_DRIVER 11080
/* Short of ".so", since a wheel may bundle it with a hash in its name. */
#define CUPTI_FILES "libcupti"

struct nvidia nvidia;
static enum wire_reason outcome = WIRE_NO_CUPTI;
static size_t cupti_files;

static void CUPTIAPI ignore(void *data, CUpti_CallbackDomain domain, CUpti_CallbackId id,
                            const void *details) {
    (void)data, (void)domain, (void)id, (void)details;
}

/* Subscribing finds a profiler that is there. Leaving at once lets a later one in. */
enum wire_reason nvidia_ask_for_tools(void) {
    CUpti_SubscriberHandle subscriber;
    CUptiResult result = nvidia.subscribe(&subscriber, ignore, NULL);
    if (result == CUPTI_ERROR_MULTIPLE_SUBSCRIBERS_NOT_SUPPORTED)
        return WIRE_OTHER_TOOL;
    return result || nvidia.unsubscribe(subscriber) ? WIRE_REFUSED : WIRE_TRACING;
}

/* A tool may trace without subscribing. Only recent releases can tell. */
static bool has_kinds_enabled(void *cupti) {
    CUptiResult (*enabled_kinds)(CUpti_SubscriberHandle, CUpti_ActivityKind *, uint32_t *,
                                 uint32_t *);
    uint32_t count = 0;
    return FIND(cupti, enabled_kinds, "cuptiActivityGetEnabledKinds") &&
           enabled_kinds(NULL, NULL, NULL, &count) == CUPTI_SUCCESS && count;
}

static enum wire_reason adopt(void *cupti) {
    __typeof__(cuptiGetVersion) *get_version;
    if (!FIND(cupti, get_version, "cuptiGetVersion") || get_version(&nvidia.cupti_version))
        return WIRE_REFUSED;
    enum wire_reason reason = faults_of_release(nvidia.cupti_version);
    if (reason != WIRE_TRACING)
        return reason;
    if (!FIND(cupti, nvidia.subscribe, "cuptiSubscribe") ||
        !FIND(cupti, nvidia.unsubscribe, "cuptiUnsubscribe") ||
        !FIND(cupti, nvidia.register_callbacks, "cuptiActivityRegisterCallbacks") ||
        !FIND(cupti, nvidia.enable, "cuptiActivityEnable") ||
        !FIND(cupti, nvidia.disable, "cuptiActivityDisable") ||
        !FIND(cupti, nvidia.get_attribute, "cuptiActivityGetAttribute") ||
        !FIND(cupti, nvidia.set_attribute, "cuptiActivitySetAttribute") ||
        !FIND(cupti, nvidia.flush_all, "cuptiActivityFlushAll") ||
        !FIND(cupti, nvidia.next_record, "cuptiActivityGetNextRecord") ||
        !FIND(cupti, nvidia.dropped_records, "cuptiActivityGetNumDroppedRecords"))
        return WIRE_UNKNOWN_CUPTI;
    nvidia.cupti = cupti;
    reason = nvidia_ask_for_tools();
    return reason == WIRE_TRACING && has_kinds_enabled(cupti) ? WIRE_OTHER_TOOL : reason;
}

/* Left under its soname, it would be bound to a later library that needs a newer one. But the
 * job's own wheels hold only one, which Python opens by path so that libraries find it by name. */
static bool adopt_privately(const char *path, bool is_in_jobs_wheels) {
    void *cupti = dlopen(path, RTLD_LAZY | RTLD_LOCAL);
    if (cupti && (is_in_jobs_wheels || loader_hide(cupti))) {
        outcome = adopt(cupti);
    } else if (cupti) {
        outcome = WIRE_REFUSED;
        dlclose(cupti);
    }
    return outcome == WIRE_TRACING || outcome == WIRE_OTHER_TOOL;
}

static enum wire_reason load_driver(void) {
    __typeof__(cuDriverGetVersion) *get_version;
    void *cuda = dlopen("libcuda.so.1", RTLD_LAZY | RTLD_LOCAL | RTLD_NOLOAD);
    if (!cuda || !FIND(cuda, get_version, "cuDriverGetVersion") ||
        get_version(&nvidia.driver_version))
        return WIRE_REFUSED;
    if (nvidia.driver_version < OLDEST_DRIVER)
        return WIRE_OLD_CUDA;
    bool has_all = FIND(cuda, nvidia.device_get, "cuDeviceGet") &&
                   FIND(cuda, nvidia.device_count, "cuDeviceGetCount") &&
                   FIND(cuda, nvidia.device_uuid, "cuDeviceGetUuid_v2") &&
                   FIND(cuda, nvidia.device_attribute, "cuDeviceGetAttribute");
    return has_all ? WIRE_TRACING : WIRE_REFUSED;
}

enum wire_reason nvidia_load(void) {
    enum wire_reason reason = load_driver();
    if (reason != WIRE_TRACING)
        return reason;
    char path[PATH_MAX];
    size_t jobs_files = loader_count(CUPTI_FILES, path);
    if (jobs_files > 1) /* whichever we took could lock the other out */
        return WIRE_OTHER_TOOL;
    nvidia.is_jobs_cupti = jobs_files;
    if (nvidia.is_jobs_cupti) {
        void *cupti = dlopen(path, RTLD_LAZY | RTLD_LOCAL | RTLD_NOLOAD);
        outcome = cupti ? adopt(cupti) : WIRE_REFUSED;
    } else {
        search_for_cupti(nvidia.driver_version, adopt_privately);
    }
    cupti_files = loader_count(CUPTI_FILES, NULL);
    return outcome;
}

bool nvidia_has_second_cupti(void) { return loader_count(CUPTI_FILES, NULL) > cupti_files; }
