#include "backend/cpu/in_place.h"

typedef struct {
    int first, last; /* the kernels that use it, counted from 1 */
    bool is_taken;   /* other buffers lie within it, or one overwrites it */
} use;

static use *find_uses(const lehr_cpu_program *p, lehr_arena *arena) {
    use *uses = LEHR_NEW(arena, use, p->buffer_count);
    for (int i = 0; i < p->kernel_count; i++)
        for (int j = 0; j < p->kernels[i].buffer_count; j++) {
            use *u = &uses[p->kernels[i].buffers[j]];
            u->first = u->first ? u->first : i + 1;
            u->last = i + 1;
        }
    for (const lehr_buffer *b = p->buffers; b < p->buffers + p->buffer_count; b++)
        if (b->is_part)
            uses[b->whole].is_taken = true;
    return uses;
}

typedef struct {
    const lehr_statement *store;
    const lehr_buffer *operand;
    bool is_stored, is_safe;
} reads;

static void note_read(const lehr_expr *e, void *user) {
    reads *r = user;
    if (e->kind == LEHR_EXPR_LOAD && e->buffer->id == r->operand->id)
        r->is_safe = r->is_safe && !r->is_stored && lehr_same(e->index, r->store->index);
}

/* Each element must be loaded only where it is stored, and before. A sweep loads it for the first statement that reads
 * it, and a later sweep loads it again. */
static bool is_done_with(const lehr_kernel *k, const lehr_exprs *exprs, const lehr_statement *store,
                         const lehr_buffer *operand) {
    reads r = {store, operand, .is_safe = true};
    lehr_map of_sweep = {.arena = exprs->arena};
    LEHR_EACH (s, k->statements) {
        r.is_safe = r.is_safe && s->buffer->id != operand->id;
        r.is_stored = s->stage > store->stage || (s->stage == store->stage && s > store);
        lehr_statement_walk(exprs, s, s->stage == store->stage ? &of_sweep : &(lehr_map){.arena = exprs->arena},
                            note_read, &r);
    }
    const lehr_contraction *c = lehr_is_contraction(k) ? k->contraction : NULL;
    return r.is_safe && !(c && (c->a->id == operand->id || c->b->id == operand->id));
}

/* In a chain, another member may still need the other rows of a buffer that is not the chain's own. */
static bool is_plain_temporary(const lehr_buffer *b, const use *uses, const lehr_kernel *k) {
    return b->kind == LEHR_BUFFER_TEMPORARY && !b->is_part && !uses[b->id].is_taken && b->chain == k->chain;
}

void lehr_find_overwrites(lehr_cpu_program *p, const lehr_schedule *schedule) {
    use *uses = find_uses(p, schedule->exprs.arena);
    for (int i = 0; i < p->kernel_count; i++) {
        const lehr_kernel *k = schedule->kernels.at[i];
        LEHR_EACH (s, k->statements) {
            const lehr_buffer *result = s->buffer;
            if (s->kind != LEHR_STORE || !is_plain_temporary(result, uses, k) || uses[result->id].first != i + 1)
                continue;
            for (int j = 0; j < p->kernels[i].buffer_count; j++) {
                const lehr_buffer *operand = &p->buffers[p->kernels[i].buffers[j]];
                use *u = &uses[operand->id];
                if (u->first <= i && u->last == i + 1 && is_plain_temporary(operand, uses, k) &&
                    lehr_same(operand->count, result->count) &&
                    lehr_dtype_bytes(operand->dtype) == lehr_dtype_bytes(result->dtype) &&
                    is_done_with(k, &schedule->exprs, s, operand)) {
                    u->is_taken = true;
                    LEHR_PUSH(&p->arena, p->overwrites, {i, result->id, operand->id});
                    break;
                }
            }
        }
    }
}
