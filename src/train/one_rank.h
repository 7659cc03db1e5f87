/* The calls of lehr/dist.h as they are for one rank, until the library has them. */
#ifndef LEHR_TRAIN_ONE_RANK_H
#define LEHR_TRAIN_ONE_RANK_H

#if __has_include(<lehr/dist.h>)
#include <lehr/dist.h>
#else
#include <string.h>

#define lehr_rank(context) ((void)(context), 0)
#define lehr_rank_count(context) ((void)(context), 1)
#define lehr_share_state(model) ((void)(model), LEHR_OK)
#define lehr_share_buffers(model) ((void)(model), LEHR_OK)
#define lehr_gather_bytes(context, mine, all, bytes) (memcpy(all, mine, (size_t)(bytes)), LEHR_OK)
#define lehr_broadcast_bytes(context, root, data, bytes) LEHR_OK
#endif

#endif
