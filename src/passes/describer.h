/* Helps a backend to describe its kernels, one after another. Use it within lehr_protect. */
#ifndef LEHR_PASSES_DESCRIBER_H
#define LEHR_PASSES_DESCRIBER_H

#include "ir/description.h"
#include "ir/graph.h"

typedef struct {
    lehr_description *description;
    const lehr_graph *g;
    double *uncounted_flops; /* by node; they go to the first kernel that computes it */
    bool *reads_input;       /* by node */
    int finished_transfers;
    struct {
        LEHR_LIST(const char *) ops;
        LEHR_LIST(lehr_origin) origins;
        LEHR_LIST(int) sources;
        const char *name;
        int name_rank;
        double flops;
        int64_t bytes;
    } kernel; /* the one being described */
} lehr_describer;

/* Starts a description, and drops any kernels that another backend described. */
lehr_describer lehr_start_describing(lehr_description *description, lehr_backend backend, const lehr_graph *g);

/* Note that the current kernel computes the node, overwrites the input, reads an earlier kernel's result, or moves
 * elements to or from memory. */
void lehr_describe_node(lehr_describer *d, const lehr_node *n);
void lehr_describe_update(lehr_describer *d, const lehr_node *input);
void lehr_describe_source(lehr_describer *d, int kernel);
void lehr_describe_traffic(lehr_describer *d, double elements, lehr_dtype dtype);
/* The current kernel starts a transfer, or finishes the oldest, or both. */
void lehr_describe_transfer(lehr_describer *d, const lehr_node *n, bool starts, bool finishes);
/* Attributes the current kernel to the node's source location, even if it only clears the node's buffer. */
void lehr_describe_place(lehr_describer *d, const lehr_node *n);

void lehr_finish_kernel(lehr_describer *d);

/* Adds the elements' bytes to `bytes`. Sets the error if the sum overflows. */
int64_t lehr_add_bytes(lehr_error *error, int64_t bytes, double elements, lehr_dtype dtype);

/* `description` may be NULL. */
static inline bool lehr_wants_listings(const lehr_description *description) {
    return description && description->wants_listings;
}
/* Copies the text, under a name that keeps the listings in order. */
void lehr_keep_listing(lehr_description *description, const char *name, const char *suffix, const char *text);

#endif
