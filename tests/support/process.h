/* What this process holds. */
#ifndef LEHR_TESTS_PROCESS_H
#define LEHR_TESTS_PROCESS_H

#include <stdint.h>

int count_open_files(void);
/* Allocated and not yet freed. */
int64_t heap_bytes(void);
int64_t resident_bytes(void);

#endif
