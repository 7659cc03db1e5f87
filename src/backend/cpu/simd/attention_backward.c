/* Attention's backward pass. A task has whole key heads, so that it alone adds to their gradients. It computes the
 * scores again.
 *
 * The gradients of K and V are sums over the queries, with the vectors along a head's columns. They take two queries
 * at a time, in alternate lanes, which fills the vectors at any width that is a multiple of half of one. */
#include "backend/cpu/simd/attention.h"

typedef struct {
    line *qt, *dyt, *dqt;
    line *normalizer, *delta;
    float *q, *dy; /* [two queries][column][2] */
} backward_queries;

/* The gradient of K or of V. */
typedef struct {
    int64_t width;
    float *alternate; /* [key at hand][column][2] */
    float *total;     /* [key][column] */
} key_gradient;

typedef struct {
    line *weights, *ds;
    float *k, *k_over_keys, *v;
    float *rows; /* a block of queries, on its way into alternate lanes */
    key_gradient dk, dv;
    backward_queries queries[MOST_BLOCKS];
} backward_scratch;

static int64_t stride_in_twos(int64_t width) { return lehr_spread_stride(2 * lehr_round_up(width, LEHR_LANES)); }

static key_gradient carve_key_gradient(const problem *p, carver *c, int64_t width) {
    float *alternate = carve(c, KEYS * stride_in_twos(width));
    return (key_gradient){width, alternate, carve(c, p->keys * lehr_spread_stride(width))};
}

static backward_scratch carve_backward(const problem *p, carver *c) {
    backward_scratch m;
    m.weights = carve(c, (int64_t)KEYS * QUERIES);
    m.ds = carve(c, (int64_t)KEYS * QUERIES);
    m.k = carve(c, KEYS * lehr_spread_stride(p->d));
    m.v = carve(c, KEYS * lehr_spread_stride(p->e));
    m.k_over_keys = takes_pairs(p) ? carve(c, KEYS / 2 * lehr_spread_stride(p->d)) : m.k;
    m.rows = carve(c, QUERIES * lehr_spread_stride(lehr_max(p->d, p->e)));
    m.dk = carve_key_gradient(p, c, p->d);
    m.dv = carve_key_gradient(p, c, p->e);
    for (backward_queries *q = m.queries; q < m.queries + p->batch / QUERIES; q++) {
        q->qt = carve(c, p->d * QUERIES);
        q->dyt = carve(c, p->e * QUERIES);
        q->dqt = carve(c, p->d * QUERIES);
        q->normalizer = carve(c, 2L * QUERIES);
        q->delta = carve(c, QUERIES);
        q->q = carve(c, QUERIES / 2 * stride_in_twos(p->d));
        q->dy = carve(c, QUERIES / 2 * stride_in_twos(p->e));
    }
    return m;
}

#define ALTERNATE(lane, first) ((first) + (lane) / 2 + (lane) % 2 * LEHR_LANES)
#define EVERY_OTHER(lane, first) (2 * (lane) + (first))

static void read_in_twos(const problem *p, int operand, const block *b, float *rows, float *to, int64_t width) {
    const int64_t count = (int64_t)b->end * LEHR_LANES, stride = lehr_spread_stride(width);
    copy(queries_of(&p->call->operand[operand], b), of_rows(rows, count, width));
    if (takes_pairs(p))
        pair_rows(rows, count, stride, 0, width, rows);
    for (int64_t i = 0; i < words_for(p, count); i += 2, to += stride_in_twos(width))
        for (int64_t j = 0; j < width; j += LEHR_LANES) {
            const lehr_vector even = *(lehr_vector *)(rows + i * stride + j),
                              odd = *(lehr_vector *)(rows + (i + 1) * stride + j);
            lehr_vector *both = (lehr_vector *)(to + 2 * j);
            both[0] = LEHR_SHUFFLE(even, odd, ALTERNATE, 0);
            both[1] = LEHR_SHUFFLE(even, odd, ALTERNATE, LEHR_LANES / 2);
        }
}

/* alternate[key] += factor * the sum over the queries of lines[key][query] * queries[query] */
static void sum_over_queries(const problem *p, const block *b, line *lines, const float *queries, float factor,
                             const key_gradient *to) {
    const int64_t first = (int64_t)b->first * LEHR_LANES, end = (int64_t)b->end * LEHR_LANES;
    const int64_t skipped = words_for(p, first), stride = stride_in_twos(to->width);
    if (takes_pairs(p))
        pair_columns(lines->lane, b->rows, QUERIES, first, end);
    LEHR_FOR_ISA(lehr_multiply_dense)
    (&(lehr_dense_product){lines->lane + skipped, queries + skipped / 2 * stride, to->alternate, QUERIES, stride,
                           stride, .rows = b->rows, .steps = words_for(p, end - first) / 2,
                           .vectors = lehr_ceil_div(2 * to->width, LEHR_LANES), .order = LEHR_A_IN_TWOS,
                           .factor = factor, .accumulates = true, .pairs = takes_pairs(p), .ahead = p->ahead});
}

/* Moves the alternate lanes into the total, and leaves them zero. */
static void add_alternate_lanes(const problem *p, const key_gradient *g, int64_t first_key) {
    const int64_t width = g->width, count = lehr_min(KEYS, p->keys - first_key);
    const int64_t stride = lehr_spread_stride(width), alternate_stride = stride_in_twos(width);
    for (int64_t i = 0; i < count; i++) {
        lehr_vector *both = (lehr_vector *)(g->alternate + i * alternate_stride);
        lehr_vector *total = (lehr_vector *)(g->total + (first_key + i) * stride);
        for (int64_t j = 0; j < width; j += LEHR_LANES, both += 2) {
            *total++ += LEHR_SHUFFLE(both[0], both[1], EVERY_OTHER, 0) + LEHR_SHUFFLE(both[0], both[1], EVERY_OTHER, 1);
            both[0] = both[1] = lehr_splat(0);
        }
    }
}

/* Turns scores into weights, and the weights' gradients into the scores'. */
LEHR_INLINE void differentiate_softmax(const problem *p, const block *b, line *weights, line *ds,
                                       const backward_queries *q, const bool drops) {
    const int64_t rows = b->rows;
    EACH_VECTOR (v, b) {
        const lehr_vector largest = q->normalizer[0].vector[v], log_total = q->normalizer[1].vector[v],
                          delta = q->delta->vector[v];
        for (int64_t i = 0; i < rows; i += GROUP) {
            lehr_vector x[GROUP];
            EACH_OF_GROUP (j)
                x[j] = weights[i + j].vector[v] - largest - log_total;
            exponentiate_group(x);
            EACH_OF_GROUP (j) {
                const lehr_vector factor = drops ? drop_factor(p, b, i + j, v) : lehr_splat(1);
                ds[i + j].vector[v] = x[j] * (ds[i + j].vector[v] * factor - delta);
                weights[i + j].vector[v] = x[j] * factor;
            }
        }
    }
}

static void start_backward(const problem *p, const block *b, const backward_scratch *m, const backward_queries *q) {
    read_in_twos(p, Q, b, m->rows, q->q, p->d);
    read_queries(p, b, q->qt);
    read_in_twos(p, LEHR_ATTENTION_DY, b, m->rows, q->dy, p->e);
    read_factor_lines(p, LEHR_ATTENTION_DY, b, q->dyt, p->e);
    read_lines(p, LEHR_ATTENTION_NORMALIZER, b, q->normalizer, 2);
    read_lines(p, LEHR_ATTENTION_DELTA, b, q->delta, 1);
    memset(q->dqt, 0, (size_t)p->d * sizeof(line));
}

static void backward_block(const problem *p, const block *b, const backward_scratch *m, const backward_queries *q) {
    score(p, b, m->k, q->qt, m->weights);
    multiply_by_key(p, b, m->v, p->e, q->dyt, 1, false, m->ds);
    if (p->a->has_dropout)
        differentiate_softmax(p, b, m->weights, m->ds, q, true);
    else
        differentiate_softmax(p, b, m->weights, m->ds, q, false);
    sum_over_queries(p, b, m->weights, q->dy, 1, &m->dv);
    if (takes_pairs(p))
        pair_lines(b, m->ds, b->rows, m->weights);
    sum_over_keys(p, b, m->k_over_keys, p->d, takes_pairs(p) ? m->weights : m->ds, p->scale, q->dqt);
    sum_over_queries(p, b, m->ds, q->q, p->scale, &m->dk);
}

static void backward_batch(const problem *p, const batch *now, const batch *next, const backward_scratch *m) {
    const int64_t head = now->head, first = now->first, end = now->end, blocks = lehr_ceil_div(end - first, QUERIES);
    const int64_t key_head = head / group_size(p->call);
    const lehr_matrix k = head_of(&p->call->operand[K], key_head), v = head_of(&p->call->operand[V], key_head);
    for (int64_t i = 0; i < blocks; i++) {
        const block b = block_at(p, head, first + i * QUERIES, 0);
        start_backward(p, &b, m, &m->queries[i]);
    }
    for (int64_t key = 0; key < keys_seen(p, end); key += KEYS) {
        read_keys(p, k, key, p->d, m->k, m->k_over_keys);
        read_keys(p, v, key, p->e, m->v, NULL);
        want_next_keys(p, now, next, key);
        want_share(p, &p->call->result[Q], now, now, key);
        for (int result = K; result <= V && end == p->queries; result++)
            want_rows(p, &p->call->result[result], key_head, key, lehr_min(key + KEYS, p->keys));
        want_share(p, &p->call->operand[Q], next, now, key);
        want_share(p, &p->call->operand[LEHR_ATTENTION_DY], next, now, key);
        for (int64_t i = 0; i < blocks; i++) {
            const block b = block_at(p, head, first + i * QUERIES, key);
            if (b.keys > 0)
                backward_block(p, &b, m, &m->queries[i]);
        }
        add_alternate_lanes(p, &m->dk, key);
        add_alternate_lanes(p, &m->dv, key);
    }
    for (int64_t i = 0; i < blocks; i++) {
        const block b = block_at(p, head, first + i * QUERIES, 0);
        write_lines(&p->call->result[Q], &b, m->queries[i].dqt);
    }
}

static void clear_key_gradient(const problem *p, const key_gradient *g) {
    const int64_t rows = lehr_min(KEYS, lehr_round_up(p->keys, GROUP));
    memset(g->alternate, 0, (size_t)(rows * stride_in_twos(g->width)) * sizeof(float));
    memset(g->total, 0, (size_t)(p->keys * lehr_spread_stride(g->width)) * sizeof(float));
}

static void write_key_gradient(const problem *p, int result, int64_t key_head, const key_gradient *g) {
    if (p->call->result[result].data)
        copy(of_rows(g->total, p->keys, g->width), head_of(&p->call->result[result], key_head));
}

static int64_t backward_tasks(const lehr_routine_call *call) {
    return count_heads(&call->operand[K]) / heads_per_task(&call->operand[K]);
}

static int64_t backward_scratch_bytes(const lehr_routine_call *call) {
    const problem p = problem_of(call, NULL);
    carver c = {0};
    carve_backward(&p, &c);
    return c.floats * (int64_t)sizeof(float);
}

static void backward_task(const lehr_routine_call *call, int64_t task, void *scratch) {
    const problem p = problem_of(call, &(lehr_prefetcher){0});
    const backward_scratch m = carve_backward(&p, &(carver){scratch});
    const int64_t heads = heads_per_task(&call->operand[K]), group = group_size(call);
    for (int64_t key_head = task * heads; key_head < (task + 1) * heads; key_head++) {
        clear_key_gradient(&p, &m.dk);
        clear_key_gradient(&p, &m.dv);
        for (int64_t head = key_head * group; head < (key_head + 1) * group; head++)
            for (int64_t first = 0; first < p.queries; first += p.batch) {
                const batch now = batch_at(&p, head, first);
                const batch next = now.end < p.queries                         ? batch_at(&p, head, now.end)
                                   : head + 1 < count_heads(&call->operand[Q]) ? batch_at(&p, head + 1, 0)
                                                                               : (batch){0};
                backward_batch(&p, &now, &next, &m);
            }
        write_key_gradient(&p, K, key_head, &m.dk);
        write_key_gradient(&p, V, key_head, &m.dv);
    }
}

const lehr_routine LEHR_FOR_ISA(lehr_attention_backward) = {
    .tasks = backward_tasks, .run = backward_task, .scratch_bytes = backward_scratch_bytes};
