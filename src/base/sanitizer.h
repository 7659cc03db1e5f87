/* Tells AddressSanitizer the bounds of blocks from lehr's own allocators. In other builds these do nothing. */
#ifndef LEHR_BASE_SANITIZER_H
#define LEHR_BASE_SANITIZER_H

#include <stddef.h>

#ifdef LEHR_SANITIZE
#include <sanitizer/asan_interface.h>

enum { LEHR_RED_ZONE = 64 };
static inline void lehr_poison(void *start, size_t bytes) { __asan_poison_memory_region(start, bytes); }
static inline void lehr_unpoison(void *start, size_t bytes) { __asan_unpoison_memory_region(start, bytes); }
#else
enum { LEHR_RED_ZONE = 0 };
static inline void lehr_poison(void *start, size_t bytes) { (void)start, (void)bytes; }
static inline void lehr_unpoison(void *start, size_t bytes) { (void)start, (void)bytes; }
#endif

#endif
