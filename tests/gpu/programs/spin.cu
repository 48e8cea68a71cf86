/* A program on the CUDA runtime, as nvcc builds them. Each kernel waits out its microseconds, on
 * the last visible GPU. It exits with 77 if the driver or the GPU is too old for it.
 *
 *   spin launches|graph ROUNDS KERNELS KERNEL_US PAUSE_US LINGER_US */
#include <chrono>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <unistd.h>

#define CHECK(call) check(call, #call)

static void check(cudaError_t result, const char *call) {
    if (result == cudaSuccess)
        return;
    fprintf(stderr, "%s: %s\n", call, cudaGetErrorString(result));
    bool is_too_old = result == cudaErrorInsufficientDriver ||
                      result == cudaErrorNoKernelImageForDevice ||
                      result == cudaErrorUnsupportedPtxVersion;
    exit(is_too_old ? 77 : 1);
}

static __device__ unsigned long long now_ns() {
    unsigned long long now;
    asm volatile("mov.u64 %0, %%globaltimer;" : "=l"(now));
    return now;
}

extern "C" __global__ void spin(unsigned long long ns) {
    for (unsigned long long end = now_ns() + ns; now_ns() < end;) {
    }
}

static void launch(long kernels, unsigned long long ns, cudaStream_t stream) {
    for (long i = 0; i < kernels; i++)
        spin<<<dim3(16, 4), 128, 0, stream>>>(ns);
    CHECK(cudaGetLastError());
}

static cudaGraphExec_t capture(long kernels, unsigned long long ns, cudaStream_t stream) {
    cudaGraph_t graph;
    cudaGraphExec_t ready;
    CHECK(cudaStreamBeginCapture(stream, cudaStreamCaptureModeGlobal));
    launch(kernels, ns, stream);
    CHECK(cudaStreamEndCapture(stream, &graph));
    CHECK(cudaGraphInstantiateWithFlags(&ready, graph, 0));
    return ready;
}

int main(int count, char **arguments) {
    if (count != 7)
        return 64;
    long rounds = atol(arguments[2]), kernels = atol(arguments[3]), pause_us = atol(arguments[5]);
    unsigned long long ns = 1000ull * atol(arguments[4]);

    int devices;
    cudaStream_t stream;
    cudaFuncAttributes attributes;
    CHECK(cudaGetDeviceCount(&devices));
    CHECK(cudaSetDevice(devices - 1));
    CHECK(cudaStreamCreate(&stream));
    CHECK(cudaFuncGetAttributes(&attributes, spin)); /* loads it before the clock starts */
    cudaGraphExec_t graph = strcmp(arguments[1], "graph") ? nullptr : capture(kernels, ns, stream);

    auto start = std::chrono::steady_clock::now();
    for (long round = 0; round < rounds; round++) {
        if (graph)
            CHECK(cudaGraphLaunch(graph, stream));
        else
            launch(kernels, ns, stream);
        if (pause_us)
            usleep(pause_us);
    }
    CHECK(cudaStreamSynchronize(stream));
    std::chrono::duration<double> taken = std::chrono::steady_clock::now() - start;
    usleep(atol(arguments[6]));
    printf("ran %ld kernels in %.6f s\n", rounds * kernels, taken.count());
    return 0;
}
