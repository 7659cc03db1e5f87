/* Data parallelism: several processes, the ranks, train one model on different data. See docs/distributed.md.
 *
 * A call marked "collective" must be made by every rank, in the same order. Each also works with a single rank. */
#ifndef LEHR_DIST_H
#define LEHR_DIST_H

#include "nn.h"

#ifdef __cplusplus
extern "C" {
#endif

/* Makes the context one rank of the MPI job that started this process. Without a launcher it stays rank 0 of 1, and MPI
 * is not loaded. Call it before making an optimizer. Collective. */
lehr_status lehr_join_ranks(lehr_context *context);

int lehr_rank(const lehr_context *context);
int lehr_rank_count(const lehr_context *context);

/* Makes each rank keep only 1/N of every parameter that is created from now on, except biases and other small vectors.
 * A step gathers a weight just before it is used. Call it between lehr_join_ranks and making the model, with the same
 * seed on all ranks. Every step that reads such a parameter is collective, and so is lehr_save_state. lehr_tensor_data
 * and lehr_tensor_get work on it only until it is loaded or first used. With one rank it does nothing. */
void lehr_shard_parameters(lehr_context *context);

/* Broadcasts rank 0's parameters and buffers. Unless all models have the same names, shapes, dtypes and frozen
 * parameters, it fails on all ranks and names the difference. Sharded parameters are left as they are, so all ranks
 * must have initialised or loaded them identically. Collective. */
lehr_status lehr_share_state(lehr_module *model);
/* Broadcasts only the buffers, such as BatchNorm's statistics, which each rank updates from its own data. */
lehr_status lehr_share_buffers(lehr_module *model);

/* lehr_take_status across ranks: if any rank has an error pending, all return that of the lowest such rank, and the
 * message names the rank. Collective. */
lehr_status lehr_share_status(lehr_context *context);

/* All-gather: fills `all` with the `bytes` at `mine` of rank 0, then of rank 1, and so on. Collective. */
lehr_status lehr_gather_bytes(lehr_context *context, const void *mine, void *all, int64_t bytes);
/* Gives every rank the `bytes` that `root` has at `data`. Collective. */
lehr_status lehr_broadcast_bytes(lehr_context *context, int root, void *data, int64_t bytes);

/* All-reduce within the step: the sum of every rank's `x`, in rank order. It is differentiable. Collective. */
lehr_value lehr_sum_over_ranks(lehr_graph *g, lehr_value x);

/* Has every BatchNorm in and below `model` take its statistics over the batches of all ranks. */
void lehr_sync_batch_norm(lehr_module *model);

/* Your own transport, in place of MPI.
 *
 * `whole` has `bytes` on every rank. It is cut into one shard of `shard_bytes` for each rank, so the last shards may be
 * short or empty. Every function is called on the thread that called lehr, and returns false on failure. */
typedef struct {
    int rank, rank_count;
    /* Starts sending each rank its shard of `whole`, and filling `shards` with this rank's shard as received from rank
     * 0, 1 and so on, with no gaps. */
    bool (*start_all_to_all)(void *user, const void *whole, void *shards, int64_t bytes, int64_t shard_bytes);
    /* Starts to send this rank's shard of `whole` to all, and to fill in the other shards. */
    bool (*start_all_gather)(void *user, void *whole, int64_t bytes, int64_t shard_bytes);
    /* Waits for the oldest transfer that it has not yet waited for. */
    bool (*finish)(void *user);
    /* Makes progress on pending transfers without blocking. Called between tasks, in a parallel region. May be NULL. */
    void (*progress)(void *user);
    /* Called when the context is destroyed. May be NULL. */
    void (*close)(void *user);
    void *user;
} lehr_collectives;

/* The table is copied. Call it at most once, before making an optimizer. */
lehr_status lehr_set_collectives(lehr_context *context, const lehr_collectives *collectives);

#ifdef __cplusplus
}
#endif
#endif
