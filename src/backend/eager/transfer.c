/* Transfers between ranks. Each finishes where it starts. */
#include "ops/transfer.h"

#include "backend/eager/evaluate.h"

static void lay_end_to_end(const lehr_evaluation *e, const lehr_array *whole) {
    const int64_t element = (int64_t)lehr_dtype_bytes(whole->dtype);
    char *next = whole->data + lehr_first_operand_at(e->node) * element;
    for (int i = 0; i < e->node->in_count; i++) {
        lehr_array part = *lehr_operand(e, i);
        part.data = next;
        lehr_array_make_dense(&part);
        lehr_array_copy(&part, lehr_operand(e, i));
        next += lehr_array_count(&part) * element;
    }
}

static bool exchange(const lehr_evaluation *e, const lehr_array *whole, const lehr_array *out) {
    lay_end_to_end(e, whole);
    if (!e->arguments->link)
        return true;
    lehr_arena scratch = {.error = e->arguments->error};
    lehr_transfer transfer = lehr_transfer_of(e->node, &scratch);
    transfer.whole = whole->data;
    transfer.shards = out->data;
    const bool ok = lehr_make_transfer(e->arguments->link, &transfer, e->arguments->error);
    lehr_arena_release(&scratch);
    return ok;
}

bool lehr_evaluate_transfer(const lehr_evaluation *e, lehr_array *out) {
    if (!lehr_array_allocate(out, e->arguments->error))
        return false;
    if (e->node->op == &lehr_op_all_gather)
        return exchange(e, out, out);
    lehr_array whole = {.dtype = out->dtype, .rank = 1, .size = {LEHR_ATTRIBUTES(transfer, e->node)->count}};
    const bool ok = lehr_array_allocate(&whole, e->arguments->error) && exchange(e, &whole, out);
    lehr_array_release(&whole);
    return ok;
}
