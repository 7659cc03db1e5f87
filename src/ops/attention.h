/* Scaled dot-product attention: two ops with several results each, which a backend may keep whole. */
#ifndef LEHR_OPS_ATTENTION_H
#define LEHR_OPS_ATTENTION_H

#include "ops/ops.h"

extern const lehr_op lehr_op_attention, lehr_op_attention_backward;

/* The operands. One that the attributes turn off is filled with the scale, as a placeholder. */
enum {
    LEHR_ATTENTION_Q, /* [..., heads, T, D] */
    LEHR_ATTENTION_K, /* [..., kv_heads, S, D] */
    LEHR_ATTENTION_V, /* [..., kv_heads, S, E] */
    LEHR_ATTENTION_SCALE,
    LEHR_ATTENTION_BIAS, /* [..., heads, T, S] */
    LEHR_ATTENTION_DROP_KEY,
    LEHR_ATTENTION_DROP_FIRST_ROW,
    LEHR_ATTENTION_DROP_THRESHOLD,
    LEHR_ATTENTION_DROP_BOOST,
    LEHR_ATTENTION_FORWARD_OPERANDS,
    LEHR_ATTENTION_DY = LEHR_ATTENTION_FORWARD_OPERANDS,
    LEHR_ATTENTION_DELTA,      /* each row's sum of dy * y */
    LEHR_ATTENTION_NORMALIZER, /* the forward op's second result */
    LEHR_ATTENTION_BACKWARD_OPERANDS,
};

/* The forward op gives y, and a pair for each row: its largest score, and the log of its sum of exp(score - largest).
 * They are kept apart, since adding a huge score would round the log away. For a fully masked row they are 0 and +inf.
 * The backward op gives the gradients of q, k and v. */
typedef struct {
    int64_t result;
    int16_t is_causal, has_bias;
    int32_t has_dropout;
} lehr_attention_attributes;

static inline bool lehr_is_attention(const lehr_node *n) {
    return n->op == &lehr_op_attention || n->op == &lehr_op_attention_backward;
}
/* Whether the node is the forward op's pairs. They are f32 where the operands have 16 bits. */
bool lehr_is_normalizer(const lehr_node *n);

/* The softmax of the scores, after any dropout. */
lehr_value lehr_emit_attention_weights(lehr_graph *g, const lehr_value *in, const lehr_attention_attributes *a);

#endif
