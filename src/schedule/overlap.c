/* Orders the kernels so that each transfer starts as soon as it can, and is waited for as late as it can.
 *   before                      after
 *   gradient 0, gradient 1      gradient 0, start 0
 *   start 0, finish 0           gradient 1, start 1
 *   start 1, finish 1           finish 0, update 0
 *   update 0, update 1          finish 1, update 1
 * The transfers keep their order, which is the same on all ranks. */
#include "schedule/placement.h"

typedef struct {
    lehr_placed **before;
    int count;
    /* By position before: */
    bool *is_done, *is_needed, *leads_to_start;
    lehr_kernels after;
} ordering;

static bool is_start(const lehr_placed *k) { return lehr_is_transfer(&k->kernel) && k->kernel.transfer->starts; }

/* Extends the marks to all that the marked kernels need. */
static void mark_needs(const ordering *o, bool *marks, int last) {
    for (int i = last; i >= 0; i--)
        for (int j = 0; marks[i] && !o->is_done[i] && j < o->before[i]->needs.count; j++)
            marks[o->before[i]->needs.at[j]->position] = true;
}

static void take(ordering *o, int i) {
    if (!o->is_done[i])
        o->after.at[o->after.count++] = &o->before[i]->kernel;
    o->is_done[i] = true;
}

static bool is_ready(const ordering *o, const lehr_placed *k) {
    LEHR_EACH (need, k->needs)
        if (!o->is_done[(*need)->position])
            return false;
    return true;
}

static void take_up_to(ordering *o, int start) {
    o->is_needed[start] = true;
    mark_needs(o, o->is_needed, start);
    for (int i = 0; i <= start; i++)
        if (o->is_needed[i])
            take(o, i);
    /* What no transfer waits for would otherwise come last, and hold its operands in memory until then. */
    for (int i = 0; i < o->count; i++)
        if (!o->leads_to_start[i] && !lehr_is_transfer(&o->before[i]->kernel) && is_ready(o, o->before[i]))
            take(o, i);
}

void lehr_overlap_transfers(lehr_placement *p) {
    const int count = p->schedule->kernels.count;
    ordering o = {.before = LEHR_NEW(p->arena, lehr_placed *, count),
                  .count = count,
                  .is_done = LEHR_NEW(p->arena, bool, count),
                  .is_needed = LEHR_NEW(p->arena, bool, count),
                  .leads_to_start = LEHR_NEW(p->arena, bool, count),
                  .after = {.at = p->schedule->kernels.at}};
    for (int i = 0; i < count; i++) {
        o.before[i] = (lehr_placed *)p->schedule->kernels.at[i];
        o.leads_to_start[i] = is_start(o.before[i]);
    }
    mark_needs(&o, o.leads_to_start, count - 1);
    for (int i = 0; i < count; i++)
        if (is_start(o.before[i]))
            take_up_to(&o, i);
    for (int i = 0; i < count; i++)
        take(&o, i);
    for (int i = 0; i < count; i++)
        ((lehr_placed *)o.after.at[i])->position = i;
}
