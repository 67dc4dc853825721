// NCCL. It sums nothing, and notes the order in which each rank launches its all-reduces.
#include "stand_in.h"

#define SYSTEM_ERROR 2

typedef struct {
    char bytes[128];
} UniqueId;

typedef struct {
    int rank;
} Communicator;

int ncclGetVersion(int *version) {
    *version = 23007;
    return 0;
}

const char *ncclGetErrorString(int error) { return "unhandled system error (run with NCCL_DEBUG=INFO for details)"; }

int ncclGetUniqueId(UniqueId *id) {
    *id = (UniqueId){"stand-in"};
    return 0;
}

int ncclCommInitRank(Communicator **communicator, int ranks, UniqueId id, int rank) {
    *communicator = malloc(sizeof(Communicator));
    (*communicator)->rank = rank;
    return setting("STAND_IN_NCCL_FAILS", 0) ? SYSTEM_ERROR : 0;
}

int ncclAllReduce(const void *from, void *to, size_t count, int type, int operation, Communicator *communicator,
                  void *stream) {
    note("all-reduce %d %zu\n", communicator->rank, count);
    return 0;
}
