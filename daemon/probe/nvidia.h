/* The CUDA and CUPTI calls that the probe uses. It links to neither, and finds them at run time. */
#ifndef DYNAPOWER_NVIDIA_H
#define DYNAPOWER_NVIDIA_H

#include <cupti.h>
#include <stdbool.h>

#include "wire.h"

/* From 11.8 on, releases only add fields at the end. */
typedef CUpti_ActivityKernel9 kernel_record;

extern struct nvidia {
    int driver_version;
    __typeof__(cuDeviceGet) *device_get;
    __typeof__(cuDeviceGetCount) *device_count;
    __typeof__(cuDeviceGetUuid) *device_uuid;
    __typeof__(cuDeviceGetAttribute) *device_attribute;

    void *cupti;
    uint32_t cupti_version;
    bool is_jobs_cupti;
    __typeof__(cuptiSubscribe) *subscribe;
    __typeof__(cuptiUnsubscribe) *unsubscribe;
    __typeof__(cuptiActivityRegisterCallbacks) *register_callbacks;
    __typeof__(cuptiActivityEnable) *enable;
    __typeof__(cuptiActivityDisable) *disable;
    __typeof__(cuptiActivityGetAttribute) *get_attribute;
    __typeof__(cuptiActivitySetAttribute) *set_attribute;
    __typeof__(cuptiActivityFlushAll) *flush_all;
    __typeof__(cuptiActivityGetNextRecord) *next_record;
    __typeof__(cuptiActivityGetNumDroppedRecords) *dropped_records;
} nvidia;

/* WIRE_TRACING if there is a CUPTI that is safe to use, and no other tool is using it. */
enum wire_reason nvidia_load(void);

/* WIRE_OTHER_TOOL if a tool has subscribed. */
enum wire_reason nvidia_ask_for_tools(void);

/* Whether the job has loaded a libcupti of its own since. */
bool nvidia_has_second_cupti(void);

#endif
