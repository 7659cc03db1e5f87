/* What a backend tells lehr_explain while it compiles. */
#ifndef LEHR_IR_DESCRIPTION_H
#define LEHR_IR_DESCRIPTION_H

#include <lehr/explain.h>

#include "base/arena.h"

typedef struct {
    const char *file_name, *text;
} lehr_listing;

/* The kernels that start and finish a transfer. */
typedef struct {
    int64_t bucket;
    int start, finish;
} lehr_described_transfer;

typedef struct {
    lehr_arena *arena;      /* holds all that the backend adds */
    const int64_t *symbols; /* the step's, by number */
    int symbol_count;
    bool wants_listings;

    lehr_backend backend;
    LEHR_LIST(lehr_kernel_report) kernels; /* without `where` and times */
    LEHR_LIST(lehr_described_transfer) transfers;
    int launches;
    int64_t workspace_bytes, sent_bytes;
    LEHR_LIST(lehr_listing) listings;
} lehr_description;

#endif
