#include "runtime/sharding.h"

#include <math.h>
#include <string.h>

#include "runtime/ranks.h"

enum {
    LONGEST_WHOLE_VECTOR = 1 << 16, /* a bias or a norm's weight is not worth transfers of its own */
    STAGING_BYTES = 8 << 20,
    SMALLEST_CHUNK_BYTES = 64 << 10,
};

void lehr_shard_parameters(lehr_context *context) {
    if (context && context->parameter_bytes > 0)
        lehr_fail(context, LEHR_ERROR_ARGUMENT,
                  "shard_parameters: the context has parameters already; call it before making the model");
    else if (context && lehr_rank_count(context) > 1)
        context->shards_parameters = true;
}

const char *lehr_sharding_remedy(const lehr_context *context) {
    return context->shards_parameters
               ? "shard the model over more hosts or GPUs, or use a smaller one"
               : "spread the model over several hosts or GPUs with shard_parameters=true, or use a smaller one";
}

lehr_range lehr_piece_of(const lehr_tensor *tensor, int rank) {
    const lehr_sharding *s = &tensor->sharding;
    if (!lehr_is_sharded(tensor))
        return (lehr_range){0, tensor->count};
    const int64_t start = lehr_bound(rank * s->shard - s->offset, 0, s->count);
    return (lehr_range){start, lehr_bound((rank + 1) * s->shard - s->offset, 0, s->count) - start};
}

lehr_range lehr_own_piece(const lehr_tensor *tensor) { return lehr_piece_of(tensor, lehr_rank(tensor->context)); }

static lehr_sharding sharding_of(const lehr_tensor *whole, int64_t offset, int64_t shard) {
    lehr_sharding s = {shard, offset, whole->count, whole->rank};
    memcpy(s.shape, whole->shape, sizeof s.shape);
    return s;
}

static int64_t bytes_of(const lehr_tensor *tensor, int64_t count) {
    return count * (int64_t)lehr_dtype_bytes(tensor->dtype);
}

/* Leaves `other` with the old elements, and destroys it. */
static void take_over(lehr_tensor *tensor, lehr_tensor *other) {
    lehr_swap_storage(tensor, other);
    tensor->sharding = other->sharding;
    tensor->rank = other->rank;
    tensor->count = other->count;
    memcpy(tensor->shape, other->shape, sizeof tensor->shape);
    lehr_tensor_destroy(other);
}

static lehr_tensor *create_piece(const lehr_tensor *model, lehr_sharding sharding) {
    const lehr_tensor sharded = {.context = model->context, .sharding = sharding};
    lehr_tensor *piece = lehr_tensor_create(model->context, model->dtype, LEHR_INTS(lehr_own_piece(&sharded).count));
    if (piece)
        piece->sharding = sharding;
    return piece;
}

static int64_t even_shard(const lehr_tensor *whole) {
    return lehr_ceil_div(whole->count, lehr_rank_count(whole->context));
}

/* Fresh zeros have not been touched, and so take no memory yet. */
static bool holds_only_zeros(const lehr_tensor *tensor) {
    const lehr_fill *fill = &tensor->fill;
    return tensor->is_as_filled && !fill->draw && fill->offset == 0 && !signbit(fill->offset);
}

static void keep_own_piece(lehr_tensor *tensor) {
    lehr_tensor *piece = create_piece(tensor, sharding_of(tensor, 0, even_shard(tensor)));
    if (!piece)
        return;
    const char *whole = lehr_tensor_for_reading(tensor);
    if (!holds_only_zeros(tensor))
        memcpy(piece->memory.bytes, whole + bytes_of(piece, lehr_own_piece(piece).start), (size_t)lehr_bytes_in(piece));
    take_over(tensor, piece);
}

/* Every rank must get some elements, so that all record the same step. */
static bool is_worth_sharding(const lehr_tensor *tensor) {
    return (tensor->rank > 1 || tensor->count > LONGEST_WHOLE_VECTOR) &&
           (lehr_rank_count(tensor->context) - 1) * even_shard(tensor) < tensor->count;
}

void lehr_shard_parameter(lehr_tensor *tensor) {
    lehr_context *context = tensor->context;
    if (!context->shards_parameters || tensor->weight_number > 0 || tensor->is_settled || tensor->is_borrowed ||
        !is_worth_sharding(tensor))
        return;
    tensor->weight_number = ++context->sharded_weights;
    if (tensor->is_as_filled)
        keep_own_piece(tensor);
}

bool lehr_make_whole(lehr_tensor *tensor) {
    const lehr_sharding *s = &tensor->sharding;
    if (!lehr_is_sharded(tensor) || !tensor->is_as_filled || tensor->is_settled)
        return !lehr_is_sharded(tensor);
    lehr_tensor *whole = lehr_tensor_create(tensor->context, tensor->dtype, (lehr_ints){s->rank, s->shape});
    if (!whole)
        return false;
    take_over(tensor, whole);
    if (!holds_only_zeros(tensor))
        lehr_repeat_fill(tensor);
    return true;
}

bool lehr_need_whole(lehr_tensor *tensor, const char *call) {
    return lehr_make_whole(tensor) ||
           lehr_fail(tensor->context, LEHR_ERROR_ARGUMENT,
                     "%s: the parameter is sharded, so this rank has only a part of it; have all ranks read it in a "
                     "step, with lehr_input and lehr_output, or change it there with lehr_assign",
                     call);
}

void lehr_settle_sharding(lehr_tensor *tensor) {
    if (tensor->weight_number > 0 && !tensor->is_settled && !lehr_is_sharded(tensor) && !tensor->is_borrowed)
        keep_own_piece(tensor);
    tensor->is_settled = true;
}

lehr_tensor *lehr_zeros_like(const lehr_tensor *model, lehr_dtype dtype) {
    lehr_tensor *zeros = lehr_tensor_create(model->context, dtype, (lehr_ints){model->rank, model->shape});
    if (zeros)
        zeros->sharding = model->sharding;
    return zeros;
}

void lehr_take_storage(lehr_tensor *tensor, lehr_tensor *other) {
    if (!other)
        return;
    tensor->dtype = other->dtype;
    tensor->fill = other->fill;
    tensor->is_as_filled = other->is_as_filled;
    take_over(tensor, other);
}

static lehr_tensor *as_state(lehr_tensor *tensor) {
    if (tensor)
        tensor->is_state = tensor->is_settled = true;
    return tensor;
}

lehr_tensor *lehr_state_like(lehr_tensor *model) {
    lehr_settle_sharding(model);
    return as_state(lehr_zeros_like(model, model->dtype));
}

lehr_tensor *lehr_state_in_bucket(const lehr_tensor *model, int64_t offset, int64_t shard) {
    return as_state(create_piece(model, sharding_of(model, offset, shard)));
}

/* Moving pieces. */

/* What one rank sends at a time. */
static int64_t chunk_bytes(const lehr_context *context) {
    return lehr_max(STAGING_BYTES / lehr_rank_count(context), SMALLEST_CHUNK_BYTES);
}

bool lehr_reserve_staging(lehr_context *context) {
    const int64_t bytes = (lehr_rank_count(context) + 1) * chunk_bytes(context);
    return lehr_memory_reserve(&context->workspace, bytes, 0, &context->error);
}

/* Some of a piece, as elements of the whole. */
static lehr_range chunk_of(lehr_range piece, int64_t skipped, int64_t most) {
    return (lehr_range){piece.start + skipped, lehr_bound(piece.count - skipped, 0, most)};
}

/* In an all-to-all whose whole is a single shard, rank 0 alone receives. */
static bool collect_chunks(lehr_context *context, char *own, char *all, int64_t bytes, bool on_all_ranks) {
    if (on_all_ranks)
        return lehr_gather_shards(context, all, lehr_rank_count(context) * bytes, bytes);
    return lehr_make_transfer(&context->link, &(lehr_transfer){LEHR_ALL_TO_ALL, own, all, bytes, bytes},
                              &context->error);
}

void lehr_collect_tensor(const lehr_tensor *tensor, bool on_all_ranks, lehr_part_handler *take, void *user) {
    lehr_context *context = tensor->context;
    const int ranks = lehr_rank_count(context), rank = lehr_rank(context);
    const bool takes = take && (on_all_ranks || rank == 0);
    if (!lehr_is_sharded(tensor)) {
        if (takes)
            take(user, (lehr_range){0, tensor->count}, (void *)lehr_tensor_for_reading(tensor));
        return;
    }
    const char *piece = lehr_tensor_for_reading(tensor);
    const int64_t longest = lehr_min(tensor->sharding.shard, tensor->sharding.count);
    for (int64_t done = 0, now; done < longest; done += now) {
        now = lehr_min(chunk_bytes(context) / bytes_of(tensor, 1), longest - done);
        const int64_t bytes = bytes_of(tensor, now), own_count = chunk_of(lehr_own_piece(tensor), done, now).count;
        char *all = context->workspace.bytes, *own = all + (on_all_ranks ? rank : ranks) * bytes;
        if (own_count > 0)
            memcpy(own, piece + bytes_of(tensor, done), (size_t)bytes_of(tensor, own_count));
        if (!collect_chunks(context, own, all, bytes, on_all_ranks))
            return;
        for (int from = 0; takes && from < ranks; from++) {
            const lehr_range chunk = chunk_of(lehr_piece_of(tensor, from), done, now);
            if (chunk.count > 0)
                take(user, chunk, all + from * bytes);
        }
    }
}

static void put_part(void *whole, lehr_range elements, void *bytes) {
    memcpy((char *)lehr_tensor_for_writing(whole) + bytes_of(whole, elements.start), bytes,
           (size_t)bytes_of(whole, elements.count));
}

void lehr_collect_into(lehr_tensor *whole, const lehr_tensor *tensor) {
    lehr_collect_tensor(tensor, true, whole ? put_part : NULL, whole);
}

void lehr_deal_out_tensor(lehr_tensor *tensor, lehr_part_handler *give, void *user) {
    lehr_context *context = tensor->context;
    const lehr_range own = lehr_own_piece(tensor);
    char *elements = lehr_tensor_for_writing(tensor);
    const bool is_staged = lehr_is_sharded(tensor);
    const int64_t count = lehr_tensor_count(tensor);
    const int64_t most = is_staged ? lehr_rank_count(context) * (chunk_bytes(context) / bytes_of(tensor, 1)) : count;
    for (int64_t start = 0; start < count; start += most) {
        const lehr_range chunk = {start, lehr_min(most, count - start)};
        char *bytes = is_staged ? context->workspace.bytes : elements;
        if (lehr_rank(context) == 0)
            give(user, chunk, bytes);
        if (!lehr_gather_shards(context, bytes, bytes_of(tensor, chunk.count), bytes_of(tensor, chunk.count)))
            return;
        const int64_t first = lehr_max(start, own.start), end = lehr_min(start + chunk.count, own.start + own.count);
        if (is_staged && first < end)
            memcpy(elements + bytes_of(tensor, first - own.start), bytes + bytes_of(tensor, first - start),
                   (size_t)bytes_of(tensor, end - first));
    }
}

bool lehr_writes_model_files(const lehr_context *context) {
    return context->sharded_weights == 0 || lehr_rank(context) == 0;
}

bool lehr_agree_if_sharded(lehr_context *context) {
    if (!context || context->sharded_weights == 0)
        return !lehr_failed(context);
    lehr_reserve_staging(context);
    return lehr_agree_on_error(context);
}

/* Agreeing on a step. */

/* NULL on failure. The room for agreeing on errors is free meanwhile, and so this needs no memory. */
static const int64_t *gather_numbers(lehr_context *context, int64_t number) {
    int64_t *all = (int64_t *)context->rank_messages;
    all[lehr_rank(context)] = number;
    return lehr_gather_shards(context, all, lehr_rank_count(context) * (int64_t)sizeof number, sizeof number) ? all
                                                                                                              : NULL;
}

int64_t lehr_max_over_ranks(lehr_context *context, int64_t number) {
    const int64_t *all = lehr_rank_count(context) > 1 ? gather_numbers(context, number) : NULL;
    for (int rank = 0; all && rank < lehr_rank_count(context); rank++)
        number = lehr_max(number, all[rank]);
    return number;
}

/* Two weights of one size would otherwise be taken for each other, and no transport could tell. */
bool lehr_check_transfer_order(lehr_context *context, const lehr_program *program) {
    if (!context->shards_parameters || !program->transfer_order || lehr_rank_count(context) == 1)
        return true;
    const int64_t *all = gather_numbers(context, (int64_t)program->transfer_order);
    for (int rank = 1; all && rank < lehr_rank_count(context); rank++)
        if (all[rank] != all[0])
            return lehr_fail(context, LEHR_ERROR_ARGUMENT,
                             "ranks 0 and %d use different weights in this step, or use them in another order; with "
                             "shard_parameters, have every rank call the same layers",
                             rank);
    return all != NULL;
}
