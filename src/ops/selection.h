/* Introsort, introselect and heap selection.
 *
 * They choose pivots and move items like GCC's C++ library, which PyTorch calls on a CPU. So ties break as in PyTorch,
 * and a mixture of experts picks the same experts as in eager mode. */
#ifndef LEHR_OPS_SELECTION_H
#define LEHR_OPS_SELECTION_H

#include <stdbool.h>
#include <stdint.h>

/* Items are ordered by `key`, and then by `tiebreak`. */
typedef struct {
    uint64_t key;
    int64_t tiebreak, position;
} lehr_sort_item;

void lehr_sort_items(lehr_sort_item *items, int64_t count);
/* Brings the least `wanted` items to the front, where 0 < wanted <= count. */
void lehr_select_items(lehr_sort_item *items, int64_t count, int64_t wanted, bool sorts_them);

#endif
