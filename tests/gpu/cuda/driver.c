// The driver. A card's memory is the host's, copies are real and at once, and kernels do nothing.
#include <cuda.h>
#include <sys/mman.h>

#include "stand_in.h"

// Starting

CUresult cuInit(unsigned flags) { return setting("STAND_IN_INIT_ERROR", card_count() ? 0 : CUDA_ERROR_NO_DEVICE); }

CUresult cuDriverGetVersion(int *version) {
    *version = CUDA_RELEASE;
    return 0;
}

#define NAME_OF(error) \
    case error: *name = #error; return 0

CUresult cuGetErrorName(CUresult error, const char **name) {
    switch (error) {
        NAME_OF(CUDA_ERROR_NO_DEVICE);
        NAME_OF(CUDA_ERROR_SYSTEM_NOT_READY);
        NAME_OF(CUDA_ERROR_SYSTEM_DRIVER_MISMATCH);
        default: *name = "CUDA_ERROR_UNKNOWN"; return 0;
    }
}

CUresult cuGetErrorString(CUresult error, const char **text) { return cuGetErrorName(error, text); }

// Cards

CUresult cuDeviceGetCount(int *count) {
    *count = card_count();
    return 0;
}

CUresult cuDeviceGet(CUdevice *card, int number) {
    *card = number;
    return 0;
}

CUresult cuDeviceGetName(char *name, int length, CUdevice card) {
    snprintf(name, length, CARD_NAME);
    return 0;
}

CUresult cuDeviceGetPCIBusId(char *id, int length, CUdevice card) {
    snprintf(id, length, "0000:%02x:00.0", card + 1);
    return 0;
}

CUresult cuDeviceCanAccessPeer(int *can, CUdevice card, CUdevice peer) {
    *can = 1;
    return 0;
}

#define ATTRIBUTE(name, answer) \
    case CU_DEVICE_ATTRIBUTE_##name: *value = answer; return 0

CUresult cuDeviceGetAttribute(int *value, CUdevice_attribute attribute, CUdevice card) {
    switch (attribute) {
        ATTRIBUTE(COMPUTE_CAPABILITY_MAJOR, major_capability());
        ATTRIBUTE(MULTIPROCESSOR_COUNT, MULTIPROCESSORS);
        ATTRIBUTE(WARP_SIZE, WARP_THREADS);
        ATTRIBUTE(MAX_THREADS_PER_BLOCK, BLOCK_THREADS);
        ATTRIBUTE(MAX_THREADS_PER_MULTIPROCESSOR, MULTIPROCESSOR_THREADS);
        ATTRIBUTE(MAX_BLOCKS_PER_MULTIPROCESSOR, 32);
        ATTRIBUTE(MAX_BLOCK_DIM_X, BLOCK_THREADS);
        ATTRIBUTE(MAX_BLOCK_DIM_Y, BLOCK_THREADS);
        ATTRIBUTE(MAX_BLOCK_DIM_Z, 64);
        ATTRIBUTE(MAX_GRID_DIM_X, INT32_MAX);
        ATTRIBUTE(MAX_GRID_DIM_Y, UINT16_MAX);
        ATTRIBUTE(MAX_GRID_DIM_Z, UINT16_MAX);
        ATTRIBUTE(MAX_REGISTERS_PER_BLOCK, REGISTERS);
        ATTRIBUTE(MAX_REGISTERS_PER_MULTIPROCESSOR, REGISTERS);
        ATTRIBUTE(MAX_SHARED_MEMORY_PER_BLOCK, BLOCK_SHARED_BYTES);
        ATTRIBUTE(MAX_SHARED_MEMORY_PER_BLOCK_OPTIN, MULTIPROCESSOR_SHARED_BYTES);
        ATTRIBUTE(MAX_SHARED_MEMORY_PER_MULTIPROCESSOR, MULTIPROCESSOR_SHARED_BYTES);
        ATTRIBUTE(L2_CACHE_SIZE, L2_BYTES);
        ATTRIBUTE(CLOCK_RATE, CLOCK_KHZ);
        ATTRIBUTE(MEMORY_CLOCK_RATE, MEMORY_CLOCK_KHZ);
        ATTRIBUTE(GLOBAL_MEMORY_BUS_WIDTH, MEMORY_BUS_BITS);
        ATTRIBUTE(VIRTUAL_MEMORY_MANAGEMENT_SUPPORTED, 1);
        ATTRIBUTE(HANDLE_TYPE_POSIX_FILE_DESCRIPTOR_SUPPORTED, 1);
        default: *value = 0; return 0;
    }
}

// Contexts: one for each card, whose handle tells the card

#define FIRST_CONTEXT 0x100

static __thread CUcontext current;

static CUcontext context_of(CUdevice card) { return (CUcontext)(intptr_t)(FIRST_CONTEXT + card); }

static CUdevice current_card(void) { return current ? (intptr_t)current - FIRST_CONTEXT : 0; }

CUresult cuDevicePrimaryCtxRetain(CUcontext *context, CUdevice card) {
    note("context %d\n", card);
    *context = context_of(card);
    return 0;
}

CUresult cuDevicePrimaryCtxGetState(CUdevice card, unsigned *flags, int *is_active) {
    *flags = *is_active = 0;
    return 0;
}

CUresult cuCtxSetCurrent(CUcontext context) {
    current = context;
    return 0;
}

CUresult cuCtxGetCurrent(CUcontext *context) {
    *context = current;
    return 0;
}

CUresult cuCtxGetDevice(CUdevice *card) {
    *card = current_card();
    return 0;
}

// Memory: pages cost nothing until they are written, so none is ever freed

static void *pages(size_t bytes) {
    return mmap(NULL, bytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
}

CUresult cuDeviceTotalMem(size_t *bytes, CUdevice card) {
    *bytes = CARD_BYTES;
    return 0;
}

CUresult cuMemGetInfo(size_t *free, size_t *total) {
    *free = *total = CARD_BYTES;
    return 0;
}

CUresult cuMemAlloc(CUdeviceptr *address, size_t bytes) {
    note("memory %d %zu\n", current_card(), bytes);
    *address = (CUdeviceptr)pages(bytes);
    return 0;
}

CUresult cuMemHostAlloc(void **address, size_t bytes, unsigned flags) {
    *address = pages(bytes);
    return 0;
}

CUresult cuMemGetAllocationGranularity(size_t *bytes, const CUmemAllocationProp *kind,
                                       CUmemAllocationGranularity_flags option) {
    *bytes = 2 << 20;
    return 0;
}

CUresult cuMemAddressReserve(CUdeviceptr *address, size_t bytes, size_t alignment, CUdeviceptr wanted,
                             unsigned long long flags) {
    *address = (CUdeviceptr)pages(bytes);
    return 0;
}

CUresult cuMemCreate(CUmemGenericAllocationHandle *handle, size_t bytes, const CUmemAllocationProp *kind,
                     unsigned long long flags) {
    note("memory %d %zu\n", kind->location.id, bytes);
    *handle = (CUmemGenericAllocationHandle)new_handle();
    return 0;
}

CUresult cuPointerGetAttribute(void *value, CUpointer_attribute attribute, CUdeviceptr address) {
    if (attribute == CU_POINTER_ATTRIBUTE_CONTEXT) {
        *(CUcontext *)value = context_of(0);
    } else {
        *(int *)value = attribute == CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL ? 0 : CU_MEMORYTYPE_DEVICE;
    }
    return 0;
}

// Copies: the tests read these counts

enum Way { TO_CARD, FROM_CARD, ON_CARDS };

struct {
    int64_t count, bytes;
} stand_in_copies[3];

static CUresult copy(enum Way way, void *to, const void *from, size_t bytes) {
    memmove(to, from, bytes);
    __sync_add_and_fetch(&stand_in_copies[way].count, 1);
    __sync_add_and_fetch(&stand_in_copies[way].bytes, bytes);
    return 0;
}

CUresult cuMemcpyHtoD(CUdeviceptr to, const void *from, size_t bytes) { return copy(TO_CARD, (void *)to, from, bytes); }

CUresult cuMemcpyDtoH(void *to, CUdeviceptr from, size_t bytes) {
    // A lone byte is a condition, such as whether the gradient is finite. TensorFlow aborts unless it is 0 or 1.
    static const char yes = 1;
    return copy(FROM_CARD, to, bytes == 1 ? &yes : (void *)from, bytes);
}

CUresult cuMemcpyAsync(CUdeviceptr to, CUdeviceptr from, size_t bytes, CUstream stream) {
    return copy(ON_CARDS, (void *)to, (void *)from, bytes);
}

CUresult cuMemcpyHtoDAsync(CUdeviceptr to, const void *from, size_t bytes, CUstream stream) {
    return cuMemcpyHtoD(to, from, bytes);
}

CUresult cuMemcpyDtoHAsync(void *to, CUdeviceptr from, size_t bytes, CUstream stream) {
    return cuMemcpyDtoH(to, from, bytes);
}

CUresult cuMemcpyDtoDAsync(CUdeviceptr to, CUdeviceptr from, size_t bytes, CUstream stream) {
    return cuMemcpyAsync(to, from, bytes, stream);
}

CUresult cuMemcpyPeerAsync(CUdeviceptr to, CUcontext to_context, CUdeviceptr from, CUcontext from_context,
                           size_t bytes, CUstream stream) {
    return cuMemcpyAsync(to, from, bytes, stream);
}

// Streams and events: all work is done as soon as it is given

CUresult cuCtxGetStreamPriorityRange(int *least, int *greatest) {
    if (least) *least = 0;
    if (greatest) *greatest = -1;
    return 0;
}

CUresult cuStreamCreate(CUstream *stream, unsigned flags) {
    *stream = new_handle();
    return 0;
}

CUresult cuStreamCreateWithPriority(CUstream *stream, unsigned flags, int priority) {
    return cuStreamCreate(stream, flags);
}

CUresult cuStreamIsCapturing(CUstream stream, CUstreamCaptureStatus *status) {
    *status = CU_STREAM_CAPTURE_STATUS_NONE;
    return 0;
}

CUresult cuLaunchHostFunc(CUstream stream, CUhostFn function, void *argument) {
    function(argument);
    return 0;
}

CUresult cuEventCreate(CUevent *event, unsigned flags) {
    *event = new_handle();
    return 0;
}

CUresult cuEventElapsedTime(float *milliseconds, CUevent start, CUevent end) {
    *milliseconds = 1;
    return 0;
}

// Kernels

CUresult cuModuleLoadData(CUmodule *module, const void *image) {
    *module = new_handle();
    return 0;
}

CUresult cuModuleLoadDataEx(CUmodule *module, const void *image, unsigned count, CUjit_option *options, void **values) {
    return cuModuleLoadData(module, image);
}

CUresult cuModuleLoadFatBinary(CUmodule *module, const void *image) { return cuModuleLoadData(module, image); }

CUresult cuModuleGetFunction(CUfunction *function, CUmodule module, const char *name) {
    *function = new_handle();
    return 0;
}

CUresult cuModuleGetGlobal(CUdeviceptr *address, size_t *bytes, CUmodule module, const char *name) {
    const size_t room = 16 << 20;  // for any constant of XLA's
    if (address) *address = (CUdeviceptr)pages(room);
    if (bytes) *bytes = room;
    return 0;
}

CUresult cuFuncGetAttribute(int *value, CUfunction_attribute attribute, CUfunction function) {
    *value = attribute == CU_FUNC_ATTRIBUTE_MAX_THREADS_PER_BLOCK ? BLOCK_THREADS : 0;
    return 0;
}

CUresult cuOccupancyMaxActiveBlocksPerMultiprocessor(int *blocks, CUfunction function, int threads, size_t shared) {
    *blocks = MULTIPROCESSOR_THREADS / BLOCK_THREADS;
    return 0;
}
