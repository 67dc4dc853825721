// cuBLAS and cuBLASLt. They offer one algorithm for any product, and every attribute is 0.
// Their headers need others that TensorFlow does not ship, so the types are spelt out here.
#include "stand_in.h"

#define HEURISTIC_RESULT_BYTES 96

int cublasCreate_v2(void **handle) {
    *handle = new_handle();
    return 0;
}

int cublasLtCreate(void **handle) { return cublasCreate_v2(handle); }

int cublasLtMatmulAlgoGetHeuristic(void *handle, void *product, void *a, void *b, void *c, void *d, void *preference,
                                   int room, void *algorithms, int *count) {
    memset(algorithms, 0, HEURISTIC_RESULT_BYTES);
    *count = 1;
    return 0;
}

static int zeros(void *value, size_t bytes, size_t *written) {
    memset(value, 0, bytes);
    if (written) *written = bytes;
    return 0;
}

int cublasGetPointerMode_v2(void *handle, int *mode) { return zeros(mode, sizeof *mode, NULL); }

int cublasGetMathMode(void *handle, int *mode) { return zeros(mode, sizeof *mode, NULL); }

int cublasLtMatmulDescGetAttribute(void *product, int attribute, void *value, size_t bytes, size_t *written) {
    return zeros(value, bytes, written);
}

int cublasLtMatrixLayoutGetAttribute(void *layout, int attribute, void *value, size_t bytes, size_t *written) {
    return zeros(value, bytes, written);
}

static __thread int math_mode;

int cublasSetMathMode(void *handle, int mode) {
    math_mode = mode;
    return 0;
}

// A product's other arguments are not looked at.
int cublasSgemm_v2(void *handle) {
    note("product %d\n", math_mode);
    return 0;
}
