"""A Python job that launches kernels straight through the driver.

launcher.py untraced|early|late|threads|forked KERNELS KERNEL_US LINGER_S
"""

import ctypes
import os
import sys
import threading
import time
from ctypes import byref, c_double, c_int, c_uint64, c_void_p

import dynapower

MODE, KERNELS, KERNEL_US, LINGER_S = sys.argv[1], *map(int, sys.argv[2:4]), float(sys.argv[4])
# The last two parameters are for the stand-in driver.
PTX = b"""
.version 7.0
.target sm_70
.address_size 64
.visible .entry spin(.param .u64 ns, .param .f64 watts, .param .f64 sensitivity) {
    .reg .u64 now, end;
    .reg .pred early;
    ld.param.u64 end, [ns];
    mov.u64 now, %globaltimer;
    add.u64 end, end, now;
WAIT:
    mov.u64 now, %globaltimer;
    setp.lt.u64 early, now, end;
    @early bra WAIT;
    ret;
}
"""
ARGUMENTS = (c_uint64(1000 * KERNEL_US), c_double(300), c_double(0))
PARAMETERS = (c_void_p * 3)(*map(ctypes.addressof, ARGUMENTS))


def check(result):
    if result:
        raise SystemExit(f"a CUDA call failed with {result}")


def start_cuda(cuda):
    device, context, module, function = c_int(), c_void_p(), c_void_p(), c_void_p()
    check(cuda.cuInit(0))
    check(cuda.cuDeviceGet(byref(device), 0))
    check(cuda.cuDevicePrimaryCtxRetain(byref(context), device))
    check(cuda.cuCtxSetCurrent(context))
    check(cuda.cuModuleLoadData(byref(module), PTX))
    check(cuda.cuModuleGetFunction(byref(function), module, b"spin"))
    return context, function


def launch(cuda, context, function, kernels):
    check(cuda.cuCtxSetCurrent(context))
    for _ in range(kernels):
        check(cuda.cuLaunchKernel(function, 16, 4, 1, 128, 1, 1, 0, None, PARAMETERS, None))


def trace():
    start_s = time.perf_counter()
    if reason := dynapower.trace().reason:
        raise SystemExit(f"not traced: {reason}")
    print(f"trace() took {time.perf_counter() - start_s:.6f} s", flush=True)


def main():
    if MODE in ("early", "forked"):
        trace()
    if MODE == "forked" and os.fork():
        sys.exit(os.waitstatus_to_exitcode(os.wait()[1]))
    cuda = ctypes.CDLL("libcuda.so.1")
    context, function = start_cuda(cuda)
    if MODE in ("late", "threads"):
        trace()
    start_s = time.perf_counter()
    if MODE == "threads":
        # One thread keeps the GIL as it launches, while CUPTI's callbacks wait for it on another.
        work = (context, function, KERNELS // 2)
        holder = threading.Thread(target=launch, args=(ctypes.PyDLL("libcuda.so.1"), *work))
        holder.start()
        launch(cuda, *work)
        holder.join()
    else:
        launch(cuda, context, function, KERNELS)
    check(cuda.cuCtxSynchronize())
    print(f"ran {KERNELS} kernels in {time.perf_counter() - start_s:.6f} s")
    time.sleep(LINGER_S)


if __name__ == "__main__":
    main()
