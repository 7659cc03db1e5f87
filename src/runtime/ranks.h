/* Exchanges between ranks outside a step. Each is collective, and leaves its error pending. */
#ifndef LEHR_RUNTIME_RANKS_H
#define LEHR_RUNTIME_RANKS_H

#include "runtime/context.h"

/* Fills in the other ranks' shards of `whole`, whether or not an error is pending. */
bool lehr_gather_shards(lehr_context *context, void *whole, int64_t bytes, int64_t shard_bytes);
/* If any rank has an error pending, all get that of the lowest such rank, with its number. True if none has. */
bool lehr_agree_on_error(lehr_context *context);
/* Connects the ranks' devices before the first step, so that a job that cannot run fails early. */
bool lehr_connect_devices(lehr_context *context);

#endif
