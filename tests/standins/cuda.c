/* Stands in for libcuda.so.1, for one thread. A kernel takes as long as its GPU's limit makes it.
 * Its parameters say what it is: nanoseconds and watts when unslowed, and its clock sensitivity.
 * A kernel with no parameter named `sensitivity` is a millisecond of dense arithmetic. */
#include <cuda.h>
#include <dlfcn.h>
#include <math.h>
#include <string.h>

#include "state.h"

/* Launches run ahead of the GPU by this much, so that a busy test machine does not starve it. */
#define QUEUE_S 0.1

struct function {
    int describes_itself;
    char name[];
};

static volatile struct node *node;
static volatile struct gpu *visible[MOST_GPUS];
static int visible_count;
static volatile struct gpu **current;
static double queue_end_s;
static void (*tracer)(const struct launch *);

void standin_trace(void (*new_tracer)(const struct launch *)) { tracer = new_tracer; }

static volatile struct gpu *named(const char *item) {
    for (uint32_t i = 0; i < node->gpu_count; i++) {
        char uuid[41], ordinal[12];
        format_uuid(&node->gpus[i], uuid);
        sprintf(ordinal, "%u", node->gpus[i].cuda_ordinal);
        if (!strcmp(item, uuid) || !strcmp(item, ordinal))
            return &node->gpus[i];
    }
    return NULL;
}

CUresult cuInit(unsigned int flags) {
    if (flags)
        return CUDA_ERROR_INVALID_VALUE;
    if (node || !(node = open_node()))
        return visible_count ? CUDA_SUCCESS : CUDA_ERROR_NO_DEVICE;
    const char *chosen = getenv("CUDA_VISIBLE_DEVICES");
    char *list = strdup(chosen ? chosen : "0,1,2,3,4,5,6,7");
    for (char *item = strtok(list, ","); item && named(item) && visible_count < MOST_GPUS;
         item = strtok(NULL, ","))
        visible[visible_count++] = named(item);
    free(list);
    const char *path = getenv("CUDA_INJECTION64_PATH");
    void *tool = path ? dlopen(path, RTLD_NOW) : NULL;
    int (*initialize)(void) = tool ? (int (*)(void))dlsym(tool, "InitializeInjection") : NULL;
    if (initialize)
        initialize();
    return visible_count ? CUDA_SUCCESS : CUDA_ERROR_NO_DEVICE;
}

CUresult cuDriverGetVersion(int *version) {
    *version = CUDA_VERSION;
    return CUDA_SUCCESS;
}

static CUresult check(int device) {
    if (!node)
        return CUDA_ERROR_NOT_INITIALIZED;
    return device >= 0 && device < visible_count ? CUDA_SUCCESS : CUDA_ERROR_INVALID_DEVICE;
}

CUresult cuDeviceGet(CUdevice *device, int ordinal) {
    *device = ordinal;
    return check(ordinal);
}

CUresult cuDeviceGetUuid(CUuuid *uuid, CUdevice device) {
    for (int i = 0; i < 16 && !check(device); i++)
        uuid->bytes[i] = (char)visible[device]->uuid[i];
    return check(device);
}

CUresult cuDevicePrimaryCtxRetain(CUcontext *context, CUdevice device) {
    *context = check(device) ? NULL : (CUcontext)&visible[device];
    int users = *context ? open_users() : -1;
    for (int slot = 0; users >= 0 && slot < MOST_USERS; slot++) {
        struct flock lock = user_slot(visible[device] - node->gpus, slot);
        if (fcntl(users, F_SETLK, &lock) == 0)
            break;
    }
    return check(device);
}

CUresult cuCtxSetCurrent(CUcontext context) {
    current = (volatile struct gpu **)context;
    return CUDA_SUCCESS;
}

CUresult cuModuleLoadData(CUmodule *module, const void *image) {
    *module = (CUmodule)strdup(image);
    return current ? CUDA_SUCCESS : CUDA_ERROR_INVALID_CONTEXT;
}

CUresult cuModuleGetFunction(CUfunction *function, CUmodule module, const char *name) {
    struct function *made = malloc(sizeof *made + strlen(name) + 1);
    made->describes_itself = strstr((const char *)module, "sensitivity") != NULL;
    strcpy(made->name, name);
    *function = (CUfunction)made;
    return strstr((const char *)module, name) ? CUDA_SUCCESS : CUDA_ERROR_NOT_FOUND;
}

static void wait_until(double until_s) {
    for (double left_s; (left_s = until_s - wall_s()) > 0;)
        usleep((useconds_t)(left_s * 1e6) + 1);
}

CUresult cuLaunchKernel(CUfunction function, unsigned int grid_x, unsigned int grid_y,
                        unsigned int grid_z, unsigned int block_x, unsigned int block_y,
                        unsigned int block_z, unsigned int shared_bytes, CUstream stream,
                        void **parameters, void **extra) {
    (void)shared_bytes, (void)stream, (void)extra;
    if (!current)
        return CUDA_ERROR_INVALID_CONTEXT;
    if (!function || !parameters || !grid_x || !block_x || block_x * block_y * block_z > 1024)
        return CUDA_ERROR_INVALID_VALUE;
    volatile struct gpu *gpu = *current;
    const struct function *kernel = (const struct function *)function;
    double unslowed_s = 1e-3, draw_w = 580, sensitivity = 1;
    if (kernel->describes_itself) {
        unslowed_s = (double)*(uint64_t *)parameters[0] / 1e9;
        draw_w = *(double *)parameters[1], sensitivity = *(double *)parameters[2];
    }

    /* Power above idle goes with the cube of the clock, which falls until the limit is met. */
    double clock = fmin(1, cbrt((acting_w(node, gpu) - IDLE_W) / (draw_w - IDLE_W)));
    if (gpu->ceiling_mhz)
        clock = fmin(clock, gpu->ceiling_mhz / (double)TOP_MHZ);
    double seconds = unslowed_s * (1 + sensitivity * (1 / clock - 1));
    double now_s = wall_s(), start_s = fmax(now_s, queue_end_s);
    queue_end_s = start_s + seconds;
    gpu->power_w = IDLE_W + (draw_w - IDLE_W) * clock * clock * clock;
    gpu->clock_mhz = TOP_MHZ * clock;
    gpu->above_idle_j += (gpu->power_w - IDLE_W) * seconds;
    gpu->busy_until_s = queue_end_s;
    if (tracer)
        tracer(&(struct launch){kernel->name, (uint32_t)(current - visible),
                                {grid_x, grid_y, grid_z}, {block_x, block_y, block_z},
                                start_s, queue_end_s});
    if (queue_end_s - now_s > QUEUE_S)
        wait_until(queue_end_s - 0.9 * QUEUE_S);
    return CUDA_SUCCESS;
}

CUresult cuCtxSynchronize(void) {
    wait_until(queue_end_s);
    return current ? CUDA_SUCCESS : CUDA_ERROR_INVALID_CONTEXT;
}
