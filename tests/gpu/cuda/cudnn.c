// cuDNN. It offers one engine for any convolution, and needs no workspace.
#include <cudnn.h>

#include "stand_in.h"

static int minor_version(void) { return setting("STAND_IN_CUDNN_MINOR", CUDNN_MINOR); }

size_t cudnnGetVersion(void) { return 10000 * CUDNN_MAJOR + 100 * minor_version() + CUDNN_PATCHLEVEL; }

size_t cudnnGetCudartVersion(void) { return CUDA_RELEASE; }

cudnnStatus_t cudnnGetProperty(libraryPropertyType part, int *value) {
    *value = part == MAJOR_VERSION ? CUDNN_MAJOR : part == MINOR_VERSION ? minor_version() : CUDNN_PATCHLEVEL;
    return 0;
}

const char *cudnnGetErrorString(cudnnStatus_t status) { return "an error of the stand-in cuDNN"; }

cudnnStatus_t cudnnCreate(cudnnHandle_t *handle) {
    *handle = new_handle();
    return 0;
}

cudnnStatus_t cudnnBackendCreateDescriptor(cudnnBackendDescriptorType_t type, cudnnBackendDescriptor_t *descriptor) {
    *descriptor = new_handle();
    return 0;
}

// The descriptors that lead from a graph of operations to its engine exist once. Other lists are empty.
cudnnStatus_t cudnnBackendGetAttribute(cudnnBackendDescriptor_t const descriptor, cudnnBackendAttributeName_t name,
                                       cudnnBackendAttributeType_t type, int64_t room, int64_t *count, void *values) {
    int exists = name == CUDNN_ATTR_ENGINEHEUR_RESULTS || name == CUDNN_ATTR_ENGINECFG_ENGINE ||
                 name == CUDNN_ATTR_EXECUTION_PLAN_ENGINE_CONFIG || name == CUDNN_ATTR_ENGINE_OPERATION_GRAPH;
    if (type == CUDNN_TYPE_INT64 && values && room > 0) {
        *(int64_t *)values = name == CUDNN_ATTR_OPERATIONGRAPH_ENGINE_GLOBAL_COUNT;
        exists = 1;
    }
    if (count) *count = exists;
    return 0;
}

cudnnStatus_t cudnnGetBatchNormalizationForwardTrainingExWorkspaceSize(
    cudnnHandle_t handle, cudnnBatchNormMode_t mode, cudnnBatchNormOps_t ops, cudnnTensorDescriptor_t x,
    cudnnTensorDescriptor_t z, cudnnTensorDescriptor_t y, cudnnTensorDescriptor_t statistics,
    cudnnActivationDescriptor_t activation, size_t *bytes) {
    *bytes = 0;
    return 0;
}

cudnnStatus_t cudnnGetBatchNormalizationBackwardExWorkspaceSize(
    cudnnHandle_t handle, cudnnBatchNormMode_t mode, cudnnBatchNormOps_t ops, cudnnTensorDescriptor_t x,
    cudnnTensorDescriptor_t y, cudnnTensorDescriptor_t dy, cudnnTensorDescriptor_t dz, cudnnTensorDescriptor_t dx,
    cudnnTensorDescriptor_t statistics, cudnnActivationDescriptor_t activation, size_t *bytes) {
    *bytes = 0;
    return 0;
}

cudnnStatus_t cudnnGetBatchNormalizationTrainingExReserveSpaceSize(
    cudnnHandle_t handle, cudnnBatchNormMode_t mode, cudnnBatchNormOps_t ops, cudnnActivationDescriptor_t activation,
    cudnnTensorDescriptor_t x, size_t *bytes) {
    *bytes = 0;
    return 0;
}
