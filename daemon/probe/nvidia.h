/* The CUDA and CUPTI calls that the probe uses. It links to neither, and finds them at run time. */
#ifndef DYNAPOWER_NVIDIA_H
#define DYNAPOWER_NVIDIA_H

#include <cupti.h>

#include "wire.h"

struct nvidia {
    __typeof__(cuDeviceGet) *device_get;
    __typeof__(cuDeviceGetUuid) *device_uuid;
    __typeof__(cuptiActivityRegisterCallbacks) *register_callbacks;
    __typeof__(cuptiActivityEnable) *enable;
    __typeof__(cuptiActivityFlushAll) *flush_all;
    __typeof__(cuptiActivityGetNextRecord) *next_record;
    __typeof__(cuptiActivityGetNumDroppedRecords) *dropped_records;
};

/* WIRE_TRACING if every call was found and no other tool is using CUPTI. */
enum wire_reason nvidia_load(struct nvidia *calls);

#endif
