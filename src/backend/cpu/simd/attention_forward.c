/* Attention's forward pass. The softmax runs along the keys, and rescales what it has whenever the maximum grows. */
#include "backend/cpu/simd/attention.h"

typedef struct {
    line *qt, *yt;
    line *largest, *total;
} forward_queries;

typedef struct {
    line *s;
    float *k, *v;
    forward_queries queries[MOST_BLOCKS];
} forward_scratch;

static forward_scratch carve_forward(const problem *p, carver *c) {
    forward_scratch m;
    m.s = carve(c, (int64_t)KEYS * QUERIES);
    m.k = carve(c, KEYS * lehr_spread_stride(p->d));
    m.v = carve(c, KEYS * lehr_spread_stride(p->e));
    for (forward_queries *q = m.queries; q < m.queries + p->batch / QUERIES; q++) {
        q->qt = carve(c, p->d * QUERIES);
        q->yt = carve(c, p->e * QUERIES);
        q->largest = carve(c, QUERIES);
        q->total = carve(c, QUERIES);
    }
    return m;
}

static void start_forward(const problem *p, const block *b, const forward_queries *q) {
    read_queries(p, b, q->qt);
    memset(q->yt, 0, (size_t)p->e * sizeof(line));
    EACH_VECTOR (v, b) {
        q->largest->vector[v] = lehr_splat(-INFINITY);
        q->total->vector[v] = lehr_splat(0);
    }
}

static void exponentiate(const problem *p, const block *b, line *s, const forward_queries *q) {
    const int64_t rows = b->rows;
    lehr_vector x[GROUP];
    line before = *q->largest;
    EACH_VECTOR (v, b) {
        EACH_OF_GROUP (j)
            x[j] = before.vector[v];
        for (int64_t i = 0; i < rows; i += GROUP)
            EACH_OF_GROUP (j)
                x[j] = lehr_larger(x[j], s[i + j].vector[v]); /* a NaN may get lost here, but reaches the total */
        q->largest->vector[v] = lehr_larger(lehr_larger(x[0], x[1]), lehr_larger(x[2], x[3]));
    }
    EACH_VECTOR (v, b) {
        const lehr_vector largest = q->largest->vector[v];
        const lehr_vector shift = lehr_choose(largest == -INFINITY, lehr_splat(0), largest);
        EACH_OF_GROUP (j)
            x[j] = before.vector[v] - shift;
        exponentiate_group(x);
        const lehr_vector rescale = x[0];
        lehr_vector total = {0};
        for (int64_t i = 0; i < rows; i += GROUP) {
            EACH_OF_GROUP (j)
                x[j] = s[i + j].vector[v] - shift;
            exponentiate_group(x);
            EACH_OF_GROUP (j)
                s[i + j].vector[v] = x[j];
            total += (x[0] + x[1]) + (x[2] + x[3]);
        }
        q->total->vector[v] = q->total->vector[v] * rescale + total;
        if (b->first_key > 0)
            scale_column(q->yt, p->e, v, rescale);
    }
}

static void forward_block(const problem *p, const block *b, const forward_scratch *m, const forward_queries *q) {
    score(p, b, m->k, q->qt, m->s);
    exponentiate(p, b, m->s, q);
    for (int64_t i = 0; p->a->has_dropout && i < b->keys; i++)
        EACH_VECTOR (v, b)
            m->s[i].vector[v] *= drop_factor(p, b, i, v);
    if (takes_pairs(p))
        pair_lines(b, m->s, b->rows, m->s);
    sum_over_keys(p, b, m->v, p->e, m->s, 1, q->yt);
}

static void finish_forward(const problem *p, const block *b, const forward_queries *q) {
    EACH_VECTOR (v, b) {
        const lehr_vector total = q->total->vector[v];
        scale_column(q->yt, p->e, v, lehr_choose(total == 0, lehr_splat(0), 1 / total));
    }
    write_lines(&p->call->result[0], b, q->yt);
    if (!p->call->result[1].data)
        return;
    line normalizer[2] = {0};
    for (int64_t i = 0; i < b->queries; i++) {
        const float total = q->total->lane[i];
        normalizer[0].lane[i] = total == 0 ? 0 : q->largest->lane[i];
        normalizer[1].lane[i] = total == 0 ? INFINITY : logf(total);
    }
    write_lines(&p->call->result[1], b, normalizer);
}

static void forward_batch(const problem *p, const batch *now, const batch *next, const forward_scratch *m) {
    const int64_t head = now->head, first = now->first, end = now->end, blocks = lehr_ceil_div(end - first, QUERIES);
    const int64_t key_head = head / group_size(p->call);
    const lehr_matrix k = head_of(&p->call->operand[K], key_head), v = head_of(&p->call->operand[V], key_head);
    for (int64_t i = 0; i < blocks; i++) {
        const block b = block_at(p, head, first + i * QUERIES, 0);
        start_forward(p, &b, &m->queries[i]);
    }
    for (int64_t key = 0; key < keys_seen(p, end); key += KEYS) {
        read_keys(p, k, key, p->d, m->k, NULL);
        read_keys(p, v, key, p->e, NULL, m->v);
        want_next_keys(p, now, next, key);
        want_share(p, &p->call->result[0], now, now, key);
        want_share(p, &p->call->operand[Q], next, now, key);
        for (int64_t i = 0; i < blocks; i++) {
            const block b = block_at(p, head, first + i * QUERIES, key);
            if (b.keys > 0)
                forward_block(p, &b, m, &m->queries[i]);
        }
    }
    for (int64_t i = 0; i < blocks; i++) {
        const block b = block_at(p, head, first + i * QUERIES, 0);
        finish_forward(p, &b, &m->queries[i]);
    }
}

static int64_t forward_tasks(const lehr_routine_call *call) {
    const problem p = problem_of(call, NULL);
    return count_heads(&call->operand[Q]) / heads_per_task(&call->operand[Q]) * lehr_ceil_div(p.queries, p.batch);
}

static int64_t forward_scratch_bytes(const lehr_routine_call *call) {
    const problem p = problem_of(call, NULL);
    carver c = {0};
    carve_forward(&p, &c);
    return c.floats * (int64_t)sizeof(float);
}

/* A head's last queries come first, since they see the most keys. */
static void forward_task(const lehr_routine_call *call, int64_t task, void *scratch) {
    const problem p = problem_of(call, &(lehr_prefetcher){0});
    const forward_scratch m = carve_forward(&p, &(carver){scratch});
    const int64_t batches = lehr_ceil_div(p.queries, p.batch), heads = heads_per_task(&call->operand[Q]);
    const int64_t first = (batches - 1 - task % batches) * p.batch, end_of_heads = (task / batches + 1) * heads;
    const int64_t end_of_next = batches == 1 ? count_heads(&call->operand[Q]) : end_of_heads;
    for (int64_t head = end_of_heads - heads; head < end_of_heads; head++) {
        const batch now = batch_at(&p, head, first),
                    next = head + 1 < end_of_next ? batch_at(&p, head + 1, first) : (batch){0};
        forward_batch(&p, &now, &next, &m);
    }
}

const lehr_routine LEHR_FOR_ISA(lehr_attention_forward) = {
    .tasks = forward_tasks, .run = forward_task, .scratch_bytes = forward_scratch_bytes};
