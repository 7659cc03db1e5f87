/* Orders the kernels so that each transfer starts as soon as it can, and is waited for once the next has started. The
 * link then has work while the ranks compute, and a transfer's memory is soon free again.
 *   before                      after
 *   gradient 0, gradient 1      gradient 0, start 0
 *   start 0, finish 0           gradient 1, start 1
 *   start 1, finish 1           finish 0, sum 0
 *   sum 0, sum 1                finish 1, sum 1
 * The transfers keep their order, which is the same on all ranks.
 *
 * The gathers of sharded weights could all start at once, and would fill the memory. So in a step that has those, each
 * transfer starts where the graph has it, which is ahead of its use, and is waited for when it is needed. */
#include "ops/transfer.h"
#include "schedule/placement.h"

typedef struct {
    lehr_placed **before;
    int count;
    /* By position before: */
    bool *is_done, *is_needed, *leads_to_start, *leads_to_all_to_all, *follows_all_to_all;
    lehr_kernels after;
} ordering;

static bool is_start(const lehr_placed *k) { return lehr_is_transfer(&k->kernel) && k->kernel.transfer->starts; }
static bool starts_all_to_all(const lehr_placed *k) {
    return is_start(k) && k->kernel.transfer->node->op == &lehr_op_all_to_all;
}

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
    /* Other kernels run as soon as they can, so that their operands leave memory, unless a coming start will ask for
     * them. While gradients go out, only those starts count: the gathers wait for the gate, which needs nearly all. */
    const lehr_placed *started = o->before[start];
    const bool *is_left = starts_all_to_all(started) ? o->leads_to_all_to_all : o->leads_to_start;
    for (int i = 0; i < o->count; i++) {
        const lehr_placed *k = o->before[i];
        const bool is_due = lehr_is_transfer(&k->kernel)
                                ? !is_start(k) && k->kernel.transfer->node != started->kernel.transfer->node
                                : !is_left[i];
        if (is_due && is_ready(o, k))
            take(o, i);
    }
}

static void take_with_needs(ordering *o, const lehr_placed *k) {
    if (o->is_done[k->position])
        return;
    LEHR_EACH (need, k->needs)
        take_with_needs(o, *need);
    take(o, k->position);
}

static bool is_finish(const lehr_placed *k) { return lehr_is_transfer(&k->kernel) && !is_start(k); }

static void mark_followers(const ordering *o) {
    for (int i = 0; i < o->count; i++) {
        const lehr_placed *k = o->before[i];
        o->follows_all_to_all[i] = is_finish(k) && k->kernel.transfer->node->op == &lehr_op_all_to_all;
        for (int j = 0; !lehr_is_transfer(&k->kernel) && j < k->needs.count; j++)
            o->follows_all_to_all[i] |= o->follows_all_to_all[k->needs.at[j]->position];
        /* The kernel that writes this rank's piece brings the whole array into memory, so it keeps its place. */
        for (int j = 0; is_start(k) && lehr_gathers_briefly(k->kernel.transfer->node) && j < k->needs.count; j++)
            if (!lehr_is_transfer(&k->needs.at[j]->kernel))
                o->follows_all_to_all[k->needs.at[j]->position] = false;
    }
}

static const lehr_placed *finish_of(const ordering *o, const lehr_placed *start) {
    int i = start->position + 1;
    while (!is_finish(o->before[i]) || o->before[i]->kernel.transfer->node != start->kernel.transfer->node)
        i++;
    return o->before[i];
}

/* One gradient travels while the next is computed. Its sum, and whatever else no transfer waits for, runs as soon as it
 * can, so that its operands leave memory. */
static void order_around_weights(ordering *o) {
    mark_followers(o);
    const lehr_placed *travelling = NULL;
    for (int i = 0; i < o->count; i++) {
        const lehr_placed *k = o->before[i];
        if (is_finish(k) || o->follows_all_to_all[i])
            continue;
        take_with_needs(o, k);
        if (starts_all_to_all(k) && travelling)
            take_with_needs(o, finish_of(o, travelling));
        travelling = starts_all_to_all(k) ? k : travelling;
        for (int j = 0; is_start(k) && j < o->count; j++)
            if (!lehr_is_transfer(&o->before[j]->kernel) && (o->follows_all_to_all[j] || !o->leads_to_start[j]) &&
                is_ready(o, o->before[j]))
                take(o, j);
    }
}

void lehr_overlap_transfers(lehr_placement *p) {
    const int count = p->schedule->kernels.count;
    ordering o = {.before = LEHR_NEW(p->arena, lehr_placed *, count),
                  .count = count,
                  .is_done = LEHR_NEW(p->arena, bool, count),
                  .is_needed = LEHR_NEW(p->arena, bool, count),
                  .leads_to_start = LEHR_NEW(p->arena, bool, count),
                  .leads_to_all_to_all = LEHR_NEW(p->arena, bool, count),
                  .follows_all_to_all = LEHR_NEW(p->arena, bool, count),
                  .after = {.at = p->schedule->kernels.at}};
    bool gathers_weights = false;
    for (int i = 0; i < count; i++) {
        o.before[i] = (lehr_placed *)p->schedule->kernels.at[i];
        o.leads_to_start[i] = is_start(o.before[i]);
        o.leads_to_all_to_all[i] = starts_all_to_all(o.before[i]);
        gathers_weights |= is_start(o.before[i]) && lehr_gathers_weight(o.before[i]->kernel.transfer->node);
    }
    mark_needs(&o, o.leads_to_all_to_all, count - 1);
    mark_needs(&o, o.leads_to_start, count - 1);
    if (gathers_weights)
        order_around_weights(&o);
    for (int i = 0; !gathers_weights && i < count; i++)
        if (is_start(o.before[i]))
            take_up_to(&o, i);
    for (int i = 0; i < count; i++)
        take(&o, i);
    for (int i = 0; i < count; i++)
        ((lehr_placed *)o.after.at[i])->position = i;
}
