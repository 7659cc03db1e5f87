/* Attention that never holds more than a block of its scores.
 *
 * The block is transposed: a row for each key, and a lane for each query. So the softmax's maxima and sums are plain
 * vector operations, and a narrow head wastes no lanes. A task copies a batch of queries into its scratch, and then
 * takes the keys past them, a block at a time. */
#include <math.h>
#include <string.h>

#include "backend/cpu/simd/dense.h"
#include "backend/cpu/simd/matrix.h"
#include "backend/cpu/simd/vectors.h"
#include "backend/cpu/strides.h"
#include "ops/attention.h"

typedef uint32_t unsigned_words __attribute__((vector_size(sizeof(lehr_vector))));
typedef uint64_t word_pairs __attribute__((vector_size(sizeof(lehr_vector))));

enum { Q = LEHR_ATTENTION_Q, K = LEHR_ATTENTION_K, V = LEHR_ATTENTION_V };

enum {
    QUERIES = 64,
    VECTORS = QUERIES / LEHR_LANES,
    KEYS = 48,            /* two blocks fit a first-level cache */
    MOST_BLOCKS = 4,      /* in a batch of queries */
    GROUP = 4,            /* of keys, or of a head's columns; they are padded to whole groups */
    COLUMNS_PER_LINE = 4, /* memory delivers a line while a tile multiplies this many of both widths */
    QUERY_GROUP = LEHR_LANES > 8 ? LEHR_LANES : 8,
};

#define EACH_OF_GROUP(j)                                                                                               \
    LEHR_UNROLLED                                                                                                      \
    for (int j = 0; (j) < GROUP; (j)++)

typedef union {
    lehr_vector vector[VECTORS];
    float lane[QUERIES];
} line;

typedef struct {
    const lehr_routine_call *call;
    const lehr_attention_attributes *a;
    int64_t queries, keys;
    int64_t d, e;  /* the widths of Q and of V, padded */
    int64_t batch; /* how many queries */
    float scale;
    lehr_prefetcher *ahead;
} problem;

/* Some queries of one head, and the keys at hand that they see. */
typedef struct {
    int64_t head; /* counted through all leading axes */
    int64_t first_query, queries, first_key, keys;
    int64_t rows;   /* the keys, padded */
    int first, end; /* the vectors that see any of them */
} block;

#define EACH_VECTOR(v, b) for (int v = (b)->first; (v) < (b)->end; (v)++)

/* Vectors */

#define ITSELF(lane, unused) (lane)

LEHR_INLINE lehr_lane_ints lane_numbers(int64_t first) {
    return (lehr_lane_ints)((unsigned_words){LEHR_EACH_LANE(ITSELF, 0)} + (uint32_t)first);
}

/* exp(x) for x <= 0, as exact as x's own rounding allows: 2^n times a polynomial for 2^r, fitted on |r| <= 1/2. A
 * weight too small to matter becomes 0, since subnormal numbers are slow to multiply on some processors. Each step
 * waits for the last, so a group of vectors takes them together. */
LEHR_INLINE void exponentiate_group(lehr_vector *x) {
    static const float coefficients[] = {0.00967151299F, 0.0555073358F, 0.240222424F, 0.693147004F, 1};
    const float rounder = 0x1.8p23F + 127; /* leaves n, with the exponent's bias, in the lowest bits */
    lehr_vector r[GROUP], sum[GROUP];
    EACH_OF_GROUP (j) {
        const lehr_vector bounded = lehr_larger(lehr_splat(-88), x[j]); /* n is then -127, whose power's bits are 0 */
        const lehr_vector rounded = bounded * (float)M_LOG2E + rounder;
        r[j] = bounded * (float)M_LOG2E - (rounded - rounder);
        x[j] = (lehr_vector)((unsigned_words)rounded << 23);
        sum[j] = lehr_splat(0.00132647273F);
    }
    LEHR_UNROLLED
    for (int i = 0; i < LEHR_LENGTH(coefficients); i++)
        EACH_OF_GROUP (j)
            sum[j] = sum[j] * r[j] + coefficients[i];
    EACH_OF_GROUP (j)
        x[j] = x[j] * sum[j];
}

/* The operands */

static int64_t length_of(const lehr_routine_array *x) { return x->size[x->rank - 2]; }
static int64_t width_of(const lehr_routine_array *x) { return x->size[x->rank - 1]; }

static int64_t count_heads(const lehr_routine_array *x) {
    int64_t count = 1;
    for (int axis = 0; axis < x->rank - 2; axis++)
        count *= x->size[axis];
    return count;
}

/* How many query heads share a key head. */
static int64_t group_size(const lehr_routine_call *call) {
    return count_heads(&call->operand[Q]) / count_heads(&call->operand[K]);
}

/* Narrow heads share cache lines, so a task takes several neighbours where there are tasks enough. */
static int64_t heads_per_task(const lehr_routine_array *x) {
    enum { ENOUGH_TASKS = 128, MOST = 4 };
    int64_t count = MOST;
    while (count > 1 && (count_heads(x) % count || count_heads(x) < count * ENOUGH_TASKS))
        count /= 2;
    return count;
}

static lehr_matrix head_of(const lehr_routine_array *x, int64_t head) {
    const int rows = x->rank - 2;
    int64_t start = 0;
    for (int axis = rows - 1; axis >= 0; axis--) {
        start += head % x->size[axis] * x->stride[axis];
        head /= x->size[axis];
    }
    char *data = (char *)x->data + start * lehr_float_bytes(x->dtype);
    return (lehr_matrix){data, x->dtype, length_of(x), width_of(x), x->stride[rows], x->stride[rows + 1]};
}

static lehr_matrix queries_of(const lehr_routine_array *x, const block *b) {
    return lehr_matrix_rows(head_of(x, b->head), b->first_query, b->queries);
}

static float float_operand(const problem *p, int operand) { return *(const float *)p->call->operand[operand].data; }
static int32_t word_operand(const problem *p, int operand) { return *(const int32_t *)p->call->operand[operand].data; }

static problem problem_of(const lehr_routine_call *call, lehr_prefetcher *ahead) {
    enum { WIDE = 160 }; /* of both, past which a whole batch would crowd the second-level cache */
    problem p = {call, call->attributes, length_of(&call->operand[Q]), length_of(&call->operand[K]), .ahead = ahead};
    p.d = lehr_round_up(lehr_max(width_of(&call->operand[Q]), 1), GROUP);
    p.e = lehr_round_up(lehr_max(width_of(&call->operand[V]), 1), GROUP);
    p.batch = (int64_t)QUERIES * (p.d + p.e > WIDE ? MOST_BLOCKS / 2 : MOST_BLOCKS);
    p.scale = call->operand[LEHR_ATTENTION_SCALE].data ? float_operand(&p, LEHR_ATTENTION_SCALE) : 0;
    return p;
}

/* Blocks */

static int64_t keys_seen(const problem *p, int64_t end_of_queries) {
    return p->a->is_causal ? lehr_min(p->keys, end_of_queries) : p->keys;
}

/* It has no keys if its queries see none of them. */
static block block_at(const problem *p, int64_t head, int64_t first_query, int64_t first_key) {
    block b = {head, first_query, lehr_min(QUERIES, p->queries - first_query), first_key};
    b.keys = lehr_bound(keys_seen(p, first_query + b.queries) - first_key, 0, KEYS);
    b.rows = lehr_round_up(b.keys, GROUP);
    b.end = (int)(lehr_round_up(b.queries, QUERY_GROUP) / LEHR_LANES);
    if (p->a->is_causal && first_key > first_query)
        b.first = (int)((first_key - first_query) / QUERY_GROUP * QUERY_GROUP / LEHR_LANES);
    return b;
}

/* Scratch */

typedef struct {
    float *memory; /* NULL if it only counts */
    int64_t floats;
} carver;

static void *carve(carver *c, int64_t floats) {
    float *start = c->memory ? c->memory + c->floats : NULL;
    c->floats += lehr_round_up(floats, LEHR_LINE_FLOATS);
    return start;
}

static lehr_matrix of_lines(line *lines, int64_t rows, const block *b) {
    return lehr_matrix_of_floats(lines->lane, rows, (int64_t)b->end * LEHR_LANES, QUERIES);
}

static lehr_matrix of_rows(float *rows, int64_t count, int64_t width) {
    return lehr_matrix_of_floats(rows, count, lehr_round_up(width, LEHR_LANES), lehr_spread_stride(width));
}

static void copy(lehr_matrix from, lehr_matrix to) { LEHR_FOR_ISA(lehr_copy_matrix)(from, to); }

static void read_lines(const problem *p, int operand, const block *b, line *to, int64_t rows) {
    copy(lehr_transposed_matrix(queries_of(&p->call->operand[operand], b)), of_lines(to, rows, b));
}

static void write_lines(const lehr_routine_array *result, const block *b, line *from) {
    if (result->data)
        copy(lehr_transposed_matrix(of_lines(from, width_of(result), b)), queries_of(result, b));
}

static void read_keys(lehr_matrix head, int64_t first, float *to, int64_t width) {
    const int64_t count = lehr_min(KEYS, head.rows - first);
    copy(lehr_matrix_rows(head, first, count), of_rows(to, lehr_round_up(count, GROUP), width));
}

/* Prefetching. While a batch meets one block of keys, it asks for the next block, and for a share of the rows that it
 * will write and that the next batch will read. */

/* Some queries of one head. */
typedef struct {
    int64_t head, first, end;
} batch;

static batch batch_at(const problem *p, int64_t head, int64_t first) {
    return (batch){head, first, lehr_min(first + p->batch, p->queries)};
}

static void want_rows(const problem *p, const lehr_routine_array *x, int64_t head, int64_t first, int64_t end) {
    if (!x->data || x->stride[x->rank - 1] != 1 || first >= end)
        return;
    const lehr_matrix m = head_of(x, head);
    const int64_t bytes = lehr_float_bytes(m.dtype);
    lehr_want_rows(p->ahead, (lehr_memory_rows){lehr_matrix_element(&m, first, 0), end - first,
                                                lehr_round_up(m.columns, LEHR_LANES) * bytes, m.row_stride * bytes});
}

/* `next` has no queries if there is none. */
static void want_next_keys(const problem *p, const batch *now, const batch *next, int64_t key) {
    const bool is_last = key + KEYS >= keys_seen(p, now->end);
    const batch *user = is_last ? next : now;
    const int64_t first = is_last ? 0 : key + KEYS;
    lehr_start_prefetching(p->ahead, (p->d + p->e) / COLUMNS_PER_LINE + 1);
    for (int operand = K; operand <= V && user->end > user->first; operand++)
        want_rows(p, &p->call->operand[operand], user->head / group_size(p->call), first,
                  lehr_min(first + KEYS, p->keys));
}

static void want_share(const problem *p, const lehr_routine_array *x, const batch *of, const batch *now, int64_t key) {
    const int64_t share = lehr_ceil_div(of->end - of->first, lehr_ceil_div(keys_seen(p, now->end), KEYS));
    const int64_t first = of->first + key / KEYS * share;
    want_rows(p, x, of->head, first, lehr_min(first + share, of->end));
}

/* Products */

static void multiply_lines(const problem *p, const block *b, lehr_dense_product product) {
    product.b += (int64_t)b->first * LEHR_LANES;
    product.c += (int64_t)b->first * LEHR_LANES;
    product.b_stride = product.c_stride = QUERIES;
    product.ahead = p->ahead;
    product.vectors = b->end - b->first;
    LEHR_FOR_ISA(lehr_multiply_dense)(&product);
}

/* to[key] = (or +=) factor * the sum over i of keys[key][i] * lines[i] */
static void multiply_by_key(const problem *p, const block *b, const float *keys, int64_t width, const line *lines,
                            float factor, bool accumulates, line *to) {
    multiply_lines(p, b,
                   (lehr_dense_product){keys, lines->lane, to->lane, lehr_spread_stride(width), .rows = b->rows,
                                        .steps = width, .order = LEHR_A_BY_ROWS, .factor = factor,
                                        .accumulates = accumulates});
}

/* to[i] += factor * the sum over the keys of keys[key][i] * lines[key] */
static void sum_over_keys(const problem *p, const block *b, const float *keys, int64_t width, const line *lines,
                          float factor, line *to) {
    multiply_lines(p, b,
                   (lehr_dense_product){keys, lines->lane, to->lane, lehr_spread_stride(width), .rows = width,
                                        .steps = b->rows, .order = LEHR_A_BY_STEPS, .factor = factor,
                                        .accumulates = true});
}

/* What forward and backward share */

static void score(const problem *p, const block *b, const float *k, const line *qt, line *s) {
    if (p->a->has_bias) {
        const lehr_matrix bias = lehr_transposed_matrix(queries_of(&p->call->operand[LEHR_ATTENTION_BIAS], b));
        copy(lehr_matrix_rows(bias, b->first_key, b->keys), of_lines(s, b->rows, b));
    }
    multiply_by_key(p, b, k, p->d, qt, p->scale, p->a->has_bias, s);
    for (int64_t i = b->keys; i < b->rows; i++)
        EACH_VECTOR (v, b)
            s[i].vector[v] = lehr_splat(-INFINITY);
    if (!p->a->is_causal)
        return;
    EACH_VECTOR (v, b) {
        const int64_t first = b->first_query + (int64_t)v * LEHR_LANES - b->first_key; /* the first lane's last key */
        for (int64_t i = lehr_max(0, first + 1); i < b->keys; i++)
            s[i].vector[v] = lehr_choose(lane_numbers(first) < (int32_t)i, lehr_splat(-INFINITY), s[i].vector[v]);
    }
}

/* The factor that dropout gives one key in one vector of queries. */
static lehr_vector drop_factor(const problem *p, const block *b, int64_t key, int v) {
    const int64_t row = word_operand(p, LEHR_ATTENTION_DROP_FIRST_ROW) + b->head * p->queries + b->first_query;
    const lehr_lane_ints none = {0}, rows = lane_numbers(row + (int64_t)v * LEHR_LANES);
    const lehr_lane_ints bits =
        (lehr_lane_ints)LEHR_PHILOX(unsigned_words, word_pairs, none + (int32_t)(b->first_key + key), rows,
                                    none + word_operand(p, LEHR_ATTENTION_DROP_KEY));
    return lehr_choose(bits >= word_operand(p, LEHR_ATTENTION_DROP_THRESHOLD),
                       lehr_splat(float_operand(p, LEHR_ATTENTION_DROP_BOOST)), lehr_splat(0));
}

/* Forward: the softmax runs along the keys, and rescales what it has whenever the maximum grows. */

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
    read_lines(p, Q, b, q->qt, p->d);
    memset(q->yt, 0, (size_t)p->e * sizeof(line));
    EACH_VECTOR (v, b) {
        q->largest->vector[v] = lehr_splat(-INFINITY);
        q->total->vector[v] = lehr_splat(0);
    }
}

static void scale_column(line *lines, int64_t rows, int v, lehr_vector factor) {
    for (int64_t i = 0; i < rows; i += GROUP)
        EACH_OF_GROUP (j)
            lines[i + j].vector[v] *= factor;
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
        read_keys(k, key, m->k, p->d);
        read_keys(v, key, m->v, p->e);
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
    for (int64_t head = end_of_heads - heads; head < end_of_heads; head++) {
        const batch now = batch_at(&p, head, first),
                    next = head + 1 < end_of_heads ? batch_at(&p, head + 1, first) : (batch){0};
        forward_batch(&p, &now, &next, &m);
    }
}

/* Backward: a task has whole key heads, so that it alone adds to their gradients. It computes the scores again.
 *
 * The gradients of K and V are sums over the queries, with the vectors along a head's columns. They take two queries
 * at a time, in alternate lanes, which fills the vectors at any width that is a multiple of half of one. */

typedef struct {
    line *qt, *dyt, *dqt;
    line *normalizer, *delta;
    float *q, *dy; /* [two queries][column][2] */
} backward_queries;

/* The gradient of K or of V. */
typedef struct {
    int64_t width;
    float *halves; /* [key at hand][column][2] */
    float *total;  /* [key][column] */
} key_gradient;

typedef struct {
    line *weights, *ds;
    float *k, *v;
    float *rows; /* a block of queries, on its way into alternate lanes */
    key_gradient dk, dv;
    backward_queries queries[MOST_BLOCKS];
} backward_scratch;

static int64_t stride_in_twos(int64_t width) { return lehr_spread_stride(2 * lehr_round_up(width, LEHR_LANES)); }

static key_gradient carve_key_gradient(const problem *p, carver *c, int64_t width) {
    float *halves = carve(c, KEYS * stride_in_twos(width));
    return (key_gradient){width, halves, carve(c, p->keys * lehr_spread_stride(width))};
}

static backward_scratch carve_backward(const problem *p, carver *c) {
    backward_scratch m;
    m.weights = carve(c, (int64_t)KEYS * QUERIES);
    m.ds = carve(c, (int64_t)KEYS * QUERIES);
    m.k = carve(c, KEYS * lehr_spread_stride(p->d));
    m.v = carve(c, KEYS * lehr_spread_stride(p->e));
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
    for (int64_t i = 0; i < count; i += 2, to += stride_in_twos(width))
        for (int64_t j = 0; j < width; j += LEHR_LANES) {
            const lehr_vector even = *(lehr_vector *)(rows + i * stride + j),
                              odd = *(lehr_vector *)(rows + (i + 1) * stride + j);
            lehr_vector *both = (lehr_vector *)(to + 2 * j);
            both[0] = LEHR_SHUFFLE(even, odd, ALTERNATE, 0);
            both[1] = LEHR_SHUFFLE(even, odd, ALTERNATE, LEHR_LANES / 2);
        }
}

/* halves[key] += factor * the sum over the queries of lines[key][query] * queries[query] */
static void sum_over_queries(const problem *p, const block *b, const line *lines, const float *queries, float factor,
                             const key_gradient *to) {
    const int64_t first = (int64_t)b->first * LEHR_LANES, stride = stride_in_twos(to->width);
    LEHR_FOR_ISA(lehr_multiply_dense)
    (&(lehr_dense_product){lines->lane + first, queries + first / 2 * stride, to->halves, QUERIES, stride, stride,
                           .rows = b->rows, .steps = (b->end - b->first) * LEHR_LANES / 2,
                           .vectors = lehr_ceil_div(2 * to->width, LEHR_LANES), .order = LEHR_A_IN_TWOS,
                           .factor = factor, .accumulates = true, .ahead = p->ahead});
}

/* Moves the halves into the total, and leaves them zero. */
static void add_halves(const problem *p, const key_gradient *g, int64_t first_key) {
    const int64_t width = g->width, count = lehr_min(KEYS, p->keys - first_key);
    const int64_t stride = lehr_spread_stride(width), halves_stride = stride_in_twos(width);
    for (int64_t i = 0; i < count; i++) {
        lehr_vector *both = (lehr_vector *)(g->halves + i * halves_stride);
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
    read_lines(p, Q, b, q->qt, p->d);
    read_in_twos(p, LEHR_ATTENTION_DY, b, m->rows, q->dy, p->e);
    read_lines(p, LEHR_ATTENTION_DY, b, q->dyt, p->e);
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
    sum_over_keys(p, b, m->k, p->d, m->ds, p->scale, q->dqt);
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
        read_keys(k, key, m->k, p->d);
        read_keys(v, key, m->v, p->e);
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
        add_halves(p, &m->dk, key);
        add_halves(p, &m->dv, key);
    }
    for (int64_t i = 0; i < blocks; i++) {
        const block b = block_at(p, head, first + i * QUERIES, 0);
        write_lines(&p->call->result[Q], &b, m->queries[i].dqt);
    }
}

static void clear_key_gradient(const problem *p, const key_gradient *g) {
    const int64_t rows = lehr_min(KEYS, lehr_round_up(p->keys, GROUP));
    memset(g->halves, 0, (size_t)(rows * stride_in_twos(g->width)) * sizeof(float));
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
                const batch next = now.end < p.queries                     ? batch_at(&p, head, now.end)
                                   : head + 1 < (task + 1) * heads * group ? batch_at(&p, head + 1, 0)
                                                                           : (batch){0};
                backward_batch(&p, &now, &next, &m);
            }
        write_key_gradient(&p, K, key_head, &m.dk);
        write_key_gradient(&p, V, key_head, &m.dv);
    }
}

const lehr_routine LEHR_FOR_ISA(lehr_attention_forward) = {forward_tasks, forward_task, forward_scratch_bytes};
const lehr_routine LEHR_FOR_ISA(lehr_attention_backward) = {backward_tasks, backward_task, backward_scratch_bytes};
