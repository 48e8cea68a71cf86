#include "nvidia.h"

#include <dlfcn.h>
#include <stdbool.h>
#include <stdio.h>

#define FIND(library, pointer, name) ((pointer) = (__typeof__(pointer))dlsym(library, name))

#define NEWEST_MAJOR 13
#define OLDEST_MAJOR 12

static void *open_major(int major, int flags) {
    char name[32];
    snprintf(name, sizeof name, "libcupti.so.%d", major);
    return dlopen(name, RTLD_LAZY | RTLD_LOCAL | flags);
}

static void *open_cupti(int driver_major) {
    void *library = NULL;
    for (int major = NEWEST_MAJOR; !library && major >= OLDEST_MAJOR; major--)
        library = open_major(major, RTLD_NOLOAD);
    /* A module imported later may need a newer libcupti, and would be bound to ours and fail. */
    if (library || dlsym(RTLD_DEFAULT, "Py_IsInitialized"))
        return library;
    /* A CUPTI newer than the driver does not start. */
    for (int major = NEWEST_MAJOR; !library && major >= OLDEST_MAJOR; major--)
        library = major <= driver_major ? open_major(major, 0) : NULL;
    return library;
}

/* The fields that we read have one layout in these versions. CUDA 12 counts from 18. */
static bool is_known(uint32_t version) {
    return (version >= 18 && version < 100) || version / 10000 == NEWEST_MAJOR;
}

static void CUPTIAPI ignore(void *data, CUpti_CallbackDomain domain, CUpti_CallbackId id,
                            const void *details) {
    (void)data, (void)domain, (void)id, (void)details;
}

enum wire_reason nvidia_load(struct nvidia *calls) {
    __typeof__(cuDriverGetVersion) *driver_version;
    __typeof__(cuptiGetVersion) *cupti_version;
    __typeof__(cuptiSubscribe) *subscribe;
    __typeof__(cuptiUnsubscribe) *unsubscribe;

    int driver = 0;
    void *cuda = dlopen("libcuda.so.1", RTLD_LAZY | RTLD_LOCAL | RTLD_NOLOAD);
    if (!cuda || !FIND(cuda, calls->device_get, "cuDeviceGet") ||
        !FIND(cuda, calls->device_uuid, "cuDeviceGetUuid_v2") ||
        !FIND(cuda, driver_version, "cuDriverGetVersion") || driver_version(&driver))
        return WIRE_REFUSED;

    void *cupti = open_cupti(driver / 1000);
    if (!cupti)
        return WIRE_NO_CUPTI;
    uint32_t version = 0;
    if (!FIND(cupti, cupti_version, "cuptiGetVersion") || cupti_version(&version) ||
        !is_known(version) || !FIND(cupti, subscribe, "cuptiSubscribe") ||
        !FIND(cupti, unsubscribe, "cuptiUnsubscribe") ||
        !FIND(cupti, calls->register_callbacks, "cuptiActivityRegisterCallbacks") ||
        !FIND(cupti, calls->enable, "cuptiActivityEnable") ||
        !FIND(cupti, calls->flush_all, "cuptiActivityFlushAll") ||
        !FIND(cupti, calls->next_record, "cuptiActivityGetNextRecord") ||
        !FIND(cupti, calls->dropped_records, "cuptiActivityGetNumDroppedRecords"))
        return WIRE_UNKNOWN_CUPTI;

    /* Subscribing finds a profiler that is there. Leaving at once lets a later one in. */
    CUpti_SubscriberHandle subscriber;
    CUptiResult result = subscribe(&subscriber, ignore, NULL);
    if (result == CUPTI_ERROR_MULTIPLE_SUBSCRIBERS_NOT_SUPPORTED)
        return WIRE_OTHER_TOOL;
    return result || unsubscribe(subscriber) ? WIRE_REFUSED : WIRE_TRACING;
}
