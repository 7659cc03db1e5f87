/* Tensors of which each rank holds only a piece: sharded parameters, and an optimizer's state.
 *
 * A model is built by code that knows nothing of this. A random fill depends only on an element's position, so a rank
 * draws just its piece. If that code reads or sets elements, the parameter is drawn again whole, and stays whole until
 * it is *settled*: when a step or an optimizer first uses it. */
#ifndef LEHR_RUNTIME_SHARDING_H
#define LEHR_RUNTIME_SHARDING_H

#include "ir/program.h"
#include "runtime/tensor.h"

static inline bool lehr_is_sharded(const lehr_tensor *tensor) { return tensor->sharding.shard > 0; }

/* The elements of the whole, in row-major order, that a rank holds. */
lehr_range lehr_piece_of(const lehr_tensor *tensor, int rank);
lehr_range lehr_own_piece(const lehr_tensor *tensor);

/* Shards a new parameter, if its context shards parameters and it is large enough. */
void lehr_shard_parameter(lehr_tensor *tensor);
/* Whether the tensor is whole, or could be made so by filling it again. */
bool lehr_make_whole(lehr_tensor *tensor);
/* Likewise, and if not sets an error that names `call`. */
bool lehr_need_whole(lehr_tensor *tensor, const char *call);
void lehr_settle_sharding(lehr_tensor *tensor);

/* Zeros of the shape of `model`, and sharded as it is. */
lehr_tensor *lehr_zeros_like(const lehr_tensor *model, lehr_dtype dtype);
/* Gives the tensor the dtype, the sharding and the elements of `other`, and destroys that. NULL changes nothing. */
void lehr_take_storage(lehr_tensor *tensor, lehr_tensor *other);
/* What to do about a model that does not fit. */
const char *lehr_sharding_remedy(const lehr_context *context);

/* lehr_zeros_like a parameter, which it settles, with axes that never become dynamic. */
lehr_tensor *lehr_state_like(lehr_tensor *model);
/* Likewise for a whole `model` that lies at `offset` in a bucket, which is cut into shards of `shard` elements. */
lehr_tensor *lehr_state_in_bucket(const lehr_tensor *model, int64_t offset, int64_t shard);

/* Moving pieces between steps. They pass through a few MiB of the context's workspace. */

/* Reserves that room. The ranks must agree on errors between this and the calls below, which fail on no rank alone. */
bool lehr_reserve_staging(lehr_context *context);

/* Is given, or is to fill, the memory of some elements of the whole. */
typedef void lehr_part_handler(void *user, lehr_range elements, void *bytes);

/* Hands every element to rank 0's `take`, or to every rank's, in any order. `take` may be NULL. Collective if the
 * tensor is sharded. */
void lehr_collect_tensor(const lehr_tensor *tensor, bool on_all_ranks, lehr_part_handler *take, void *user);
/* Fills `whole`, which has the shape of the whole or is NULL, on every rank. Collective likewise. */
void lehr_collect_into(lehr_tensor *whole, const lehr_tensor *tensor);
/* Overwrites the tensor on all ranks with what rank 0's `give` provides. Collective. */
void lehr_deal_out_tensor(lehr_tensor *tensor, lehr_part_handler *give, void *user);

/* Saving a model is collective once the context has sharded weights, and rank 0 then writes the files. */
bool lehr_writes_model_files(const lehr_context *context);
/* In that case this reserves the staging, and agrees on errors. Either way it gives whether all is well. */
bool lehr_agree_if_sharded(lehr_context *context);

/* Fails on all ranks unless their programs make the same transfers in the same order. Collective, if the context shards
 * parameters and the program makes any. */
bool lehr_check_transfer_order(lehr_context *context, const lehr_program *program);
/* The largest of the ranks' numbers. Collective. */
int64_t lehr_max_over_ranks(lehr_context *context, int64_t number);

#endif
