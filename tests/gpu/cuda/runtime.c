// The CUDA runtime, which TensorFlow's own kernels ask for the card's limits before they launch.
#include <cuda_runtime_api.h>

#include "stand_in.h"

static __thread int current_card;

cudaError_t cudaRuntimeGetVersion(int *version) {
    *version = CUDA_RELEASE;
    return 0;
}

cudaError_t cudaDriverGetVersion(int *version) { return cudaRuntimeGetVersion(version); }

const char *cudaGetErrorString(cudaError_t error) { return "an error of the stand-in runtime"; }

cudaError_t cudaGetDeviceCount(int *count) {
    *count = card_count();
    return 0;
}

cudaError_t cudaSetDevice(int card) {
    current_card = card;
    return 0;
}

cudaError_t cudaGetDevice(int *card) {
    *card = current_card;
    return 0;
}

cudaError_t cudaGetDeviceProperties(struct cudaDeviceProp *properties, int card) {
    *properties = (struct cudaDeviceProp){
        .name = CARD_NAME,
        .major = major_capability(),
        .totalGlobalMem = CARD_BYTES,
        .multiProcessorCount = MULTIPROCESSORS,
        .warpSize = WARP_THREADS,
        .maxThreadsPerBlock = BLOCK_THREADS,
        .maxThreadsPerMultiProcessor = MULTIPROCESSOR_THREADS,
        .maxThreadsDim = {BLOCK_THREADS, BLOCK_THREADS, 64},
        .maxGridSize = {INT32_MAX, UINT16_MAX, UINT16_MAX},
        .regsPerMultiprocessor = REGISTERS,
        .sharedMemPerBlock = BLOCK_SHARED_BYTES,
        .sharedMemPerMultiprocessor = MULTIPROCESSOR_SHARED_BYTES,
        .l2CacheSize = L2_BYTES,
        .clockRate = CLOCK_KHZ,
        .memoryClockRate = MEMORY_CLOCK_KHZ,
        .memoryBusWidth = MEMORY_BUS_BITS,
    };
    return 0;
}

cudaError_t cudaDeviceGetAttribute(int *value, enum cudaDeviceAttr attribute, int card) {
    switch (attribute) {
        case cudaDevAttrMultiProcessorCount: *value = MULTIPROCESSORS; return 0;
        case cudaDevAttrMaxThreadsPerMultiProcessor: *value = MULTIPROCESSOR_THREADS; return 0;
        case cudaDevAttrWarpSize: *value = WARP_THREADS; return 0;
        default: *value = BLOCK_THREADS; return 0;
    }
}

void **__cudaRegisterFatBinary(void *image) {
    static void *handle;
    return &handle;
}

cudaError_t cudaGetFuncBySymbol(cudaFunction_t *function, const void *symbol) {
    *function = (cudaFunction_t)symbol;
    return 0;
}

cudaError_t cudaFuncGetAttributes(struct cudaFuncAttributes *attributes, const void *function) {
    *attributes = (struct cudaFuncAttributes){.maxThreadsPerBlock = BLOCK_THREADS, .ptxVersion = 80, .binaryVersion = 80};
    return 0;
}

cudaError_t cudaOccupancyMaxActiveBlocksPerMultiprocessor(int *blocks, const void *function, int threads,
                                                          size_t shared) {
    *blocks = MULTIPROCESSOR_THREADS / BLOCK_THREADS;
    return 0;
}

cudaError_t cudaOccupancyMaxActiveBlocksPerMultiprocessorWithFlags(int *blocks, const void *function, int threads,
                                                                   size_t shared, unsigned flags) {
    return cudaOccupancyMaxActiveBlocksPerMultiprocessor(blocks, function, threads, shared);
}
