// NVML. It starts, and then supports nothing.

int nvmlInit(void) { return 0; }

int nvmlInit_v2(void) { return 0; }

int nvmlShutdown(void) { return 0; }

const char *nvmlErrorString(int error) { return "not supported by the stand-in NVML"; }
