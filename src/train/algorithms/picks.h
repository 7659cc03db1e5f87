/* Shortens an axis to a length that changes from step to step, without a recompile: the indices to keep are an input of
 * the step, whose length is dynamic. */
#ifndef LEHR_TRAIN_ALGORITHMS_PICKS_H
#define LEHR_TRAIN_ALGORITHMS_PICKS_H

#include <lehr/lehr.h>

static inline lehr_tensor *lehr_create_picks(lehr_context *context, const char *length_name) {
    lehr_tensor *picks = lehr_tensor_create(context, LEHR_I64, LEHR_INTS(0));
    lehr_mark_dynamic(picks, 0, length_name);
    return picks;
}

/* Index i of `count` is first + i * numerator / denominator, rounded down. */
static inline lehr_status lehr_set_picks(lehr_tensor *picks, int64_t count, int64_t first, int64_t numerator,
                                         int64_t denominator) {
    const lehr_status status = lehr_tensor_resize(picks, LEHR_INTS(count));
    int64_t *places = lehr_tensor_data(picks);
    for (int64_t i = 0; status == LEHR_OK && i < count; i++)
        places[i] = first + i * numerator / denominator;
    return status;
}

static inline lehr_value lehr_pick(lehr_graph *g, lehr_value x, int axis, lehr_tensor *picks) {
    return lehr_index_select(g, x, axis, lehr_input(g, picks));
}

#endif
