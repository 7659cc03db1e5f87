/* Data parallelism: several processes, the ranks, train one model on different data. docs/distributed.md has more.
 *
 * A call marked "collective" must be made by every rank, in the same order. With one rank each does the obvious. */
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

/* Has each rank keep only its 1/N of every parameter that is made from now on, but for biases and other small vectors.
 * A step gathers a weight just before it is used. Call it between lehr_join_ranks and making the model, with one seed
 * on all ranks. Every step that reads such a parameter is collective, and so is lehr_save_state. lehr_tensor_data and
 * lehr_tensor_get work on it only until it is loaded or first used. With one rank it does nothing. */
void lehr_shard_parameters(lehr_context *context);

/* Gives every rank the parameters and buffers of rank 0. It fails on all ranks, and names the difference, unless their
 * models have the same names, shapes, dtypes and frozen parameters. A sharded parameter stays as it is, so all ranks
 * must have drawn or loaded it alike. Collective. */
lehr_status lehr_share_state(lehr_module *model);
/* Likewise the buffers alone, such as BatchNorm's statistics, which each rank updates from its own data. */
lehr_status lehr_share_buffers(lehr_module *model);

/* lehr_take_status for all ranks: if any has an error pending, all get that of the lowest such rank, with its number.
 * Collective. */
lehr_status lehr_share_status(lehr_context *context);

/* Fills `all` with the `bytes` at `mine` of rank 0, of rank 1, and so on. Collective. */
lehr_status lehr_gather_bytes(lehr_context *context, const void *mine, void *all, int64_t bytes);
/* Gives every rank the `bytes` that `root` has at `data`. Collective. */
lehr_status lehr_broadcast_bytes(lehr_context *context, int root, void *data, int64_t bytes);

/* The sum of every rank's `x`, added in rank order, within the step. Gradients flow through it. Collective. */
lehr_value lehr_sum_over_ranks(lehr_graph *g, lehr_value x);

/* Has every BatchNorm in and below `model` take its statistics over the batches of all ranks. */
void lehr_sync_batch_norm(lehr_module *model);

/* A transport of the caller's own, in place of MPI.
 *
 * `whole` has `bytes` on every rank. It is cut into a shard of `shard_bytes` for each rank, so that the last shards may
 * be short or empty. Every function is called on the thread that called lehr, and returns false on failure. */
typedef struct {
    int rank, rank_count;
    /* Starts to send each rank its shard of `whole`, and to fill `shards` with this rank's from rank 0, 1 and so on,
     * with no gaps. */
    bool (*start_all_to_all)(void *user, const void *whole, void *shards, int64_t bytes, int64_t shard_bytes);
    /* Starts to send this rank's shard of `whole` to all, and to fill in the other shards. */
    bool (*start_all_gather)(void *user, void *whole, int64_t bytes, int64_t shard_bytes);
    /* Waits for the oldest transfer that it has not yet waited for. */
    bool (*finish)(void *user);
    /* Lets the transfers move on, and does not wait. Called between tasks, within a parallel region. May be NULL. */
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
