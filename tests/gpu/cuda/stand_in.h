// What the stand-in libraries share. tests/gpu/stand_ins.py builds them, and lists their settings.
#pragma once

#include <stdarg.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

// An A100.
#define CARD_NAME "Stand-in A100"
#define CARD_BYTES (40ULL << 30)
#define MULTIPROCESSORS 108
#define WARP_THREADS 32
#define BLOCK_THREADS 1024
#define MULTIPROCESSOR_THREADS 2048
#define REGISTERS 65536
#define BLOCK_SHARED_BYTES 49152
#define MULTIPROCESSOR_SHARED_BYTES 166912
#define L2_BYTES (40 << 20)
#define CLOCK_KHZ 1410000
#define MEMORY_CLOCK_KHZ 1215000
#define MEMORY_BUS_BITS 5120
#define CUDA_RELEASE 12090

static inline int setting(const char *name, int otherwise) {
    const char *text = getenv(name);
    return text ? atoi(text) : otherwise;
}

// All cards are alike, so of CUDA_VISIBLE_DEVICES only the length counts.
static inline int card_count(void) {
    const char *visible = getenv("CUDA_VISIBLE_DEVICES");
    if (!visible) return setting("STAND_IN_CARDS", 8);
    int count = *visible && *visible != '-';
    for (; *visible; visible++) count += *visible == ',';
    return count;
}

static inline int major_capability(void) { return setting("STAND_IN_CAPABILITY", 8); }

// Handles are never followed. They only have to differ, and not to be null.
static inline void *new_handle(void) {
    static intptr_t last = 0x1000;
    return (void *)__sync_add_and_fetch(&last, 64);
}

// Adds a line to the file of events, if there is one.
static inline void note(const char *format, ...) {
    const char *path = getenv("STAND_IN_EVENTS");
    FILE *file = path ? fopen(path, "a") : NULL;
    if (!file) return;
    va_list values;
    va_start(values, format);
    vfprintf(file, format, values);
    va_end(values);
    fclose(file);
}
