/* What attention_forward.c and attention_backward.c share. Neither holds more than a block of the scores.
 *
 * The block is transposed: a row for each key, and a lane for each query. So the softmax's maxima and sums are plain
 * vector operations, and a narrow head wastes no lanes. A task copies a batch of queries into its scratch, and then
 * takes the keys past them, a block at a time. */
#ifndef LEHR_BACKEND_CPU_SIMD_ATTENTION_H
#define LEHR_BACKEND_CPU_SIMD_ATTENTION_H

#include <math.h>
#include <string.h>

#include "backend/cpu/simd/dense.h"
#include "backend/cpu/simd/halves.h"
#include "backend/cpu/simd/matrix.h"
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
    QUERY_GROUP = LEHR_LANES >= 16 ? 16 : 8,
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

static inline bool takes_pairs(const problem *p) {
    return LEHR_MULTIPLIES_PAIRS && p->call->operand[Q].dtype == LEHR_BF16;
}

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

static inline int64_t length_of(const lehr_routine_array *x) { return x->size[x->rank - 2]; }
static inline int64_t width_of(const lehr_routine_array *x) { return x->size[x->rank - 1]; }

static inline int64_t count_heads(const lehr_routine_array *x) {
    int64_t count = 1;
    for (int axis = 0; axis < x->rank - 2; axis++)
        count *= x->size[axis];
    return count;
}

/* How many query heads share a key head. */
static inline int64_t group_size(const lehr_routine_call *call) {
    return count_heads(&call->operand[Q]) / count_heads(&call->operand[K]);
}

/* Narrow heads share cache lines, so a task takes several neighbours where there are tasks enough. */
static inline int64_t heads_per_task(const lehr_routine_array *x) {
    enum { ENOUGH_TASKS = 128, MOST = 4 };
    int64_t count = MOST;
    while (count > 1 && (count_heads(x) % count || count_heads(x) < count * ENOUGH_TASKS))
        count /= 2;
    return count;
}

static inline lehr_matrix head_of(const lehr_routine_array *x, int64_t head) {
    const int rows = x->rank - 2;
    int64_t start = 0;
    for (int axis = rows - 1; axis >= 0; axis--) {
        start += head % x->size[axis] * x->stride[axis];
        head /= x->size[axis];
    }
    char *data = (char *)x->data + start * lehr_float_bytes(x->dtype);
    return (lehr_matrix){data, x->dtype, length_of(x), width_of(x), x->stride[rows], x->stride[rows + 1]};
}

static inline lehr_matrix queries_of(const lehr_routine_array *x, const block *b) {
    return lehr_matrix_rows(head_of(x, b->head), b->first_query, b->queries);
}

static inline float float_operand(const problem *p, int operand) {
    return *(const float *)p->call->operand[operand].data;
}
static inline int32_t word_operand(const problem *p, int operand) {
    return *(const int32_t *)p->call->operand[operand].data;
}

static inline problem problem_of(const lehr_routine_call *call, lehr_prefetcher *ahead) {
    enum { WIDE = 160 }; /* of both, past which a whole batch would crowd the second-level cache */
    problem p = {call, call->attributes, length_of(&call->operand[Q]), length_of(&call->operand[K]), .ahead = ahead};
    p.d = lehr_round_up(lehr_max(width_of(&call->operand[Q]), 1), GROUP);
    p.e = lehr_round_up(lehr_max(width_of(&call->operand[V]), 1), GROUP);
    p.batch = (int64_t)QUERIES * (p.d + p.e > WIDE ? MOST_BLOCKS / 2 : MOST_BLOCKS);
    p.scale = call->operand[LEHR_ATTENTION_SCALE].data ? float_operand(&p, LEHR_ATTENTION_SCALE) : 0;
    return p;
}

/* Blocks */

static inline int64_t keys_seen(const problem *p, int64_t end_of_queries) {
    return p->a->is_causal ? lehr_min(p->keys, end_of_queries) : p->keys;
}

/* It has no keys if its queries see none of them. */
static inline block block_at(const problem *p, int64_t head, int64_t first_query, int64_t first_key) {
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

static inline void *carve(carver *c, int64_t floats) {
    float *start = c->memory ? c->memory + c->floats : NULL;
    c->floats += lehr_round_up(floats, LEHR_LINE_FLOATS);
    return start;
}

static inline lehr_matrix of_lines(line *lines, int64_t rows, const block *b) {
    return lehr_matrix_of_floats(lines->lane, rows, (int64_t)b->end * LEHR_LANES, QUERIES);
}

static inline lehr_matrix of_rows(float *rows, int64_t count, int64_t width) {
    return lehr_matrix_of_floats(rows, count, lehr_round_up(width, LEHR_LANES), lehr_spread_stride(width));
}

static inline void copy(lehr_matrix from, lehr_matrix to) { LEHR_FOR_ISA(lehr_copy_matrix)(from, to); }

static inline void read_lines(const problem *p, int operand, const block *b, line *to, int64_t rows) {
    copy(lehr_transposed_matrix(queries_of(&p->call->operand[operand], b)), of_lines(to, rows, b));
}

static inline void write_lines(const lehr_routine_array *result, const block *b, line *from) {
    if (result->data)
        copy(lehr_transposed_matrix(of_lines(from, width_of(result), b)), queries_of(result, b));
}

/* Prefetching. While a batch meets one block of keys, it asks for the next block, and for a share of the rows that it
 * will write and that the next batch will read. That may be the next task's, which mostly falls to the same thread. */

/* Some queries of one head. */
typedef struct {
    int64_t head, first, end;
} batch;

static inline batch batch_at(const problem *p, int64_t head, int64_t first) {
    return (batch){head, first, lehr_min(first + p->batch, p->queries)};
}

static inline void want_rows(const problem *p, const lehr_routine_array *x, int64_t head, int64_t first, int64_t end) {
    if (!x->data || x->stride[x->rank - 1] != 1 || first >= end)
        return;
    const lehr_matrix m = head_of(x, head);
    const int64_t bytes = lehr_float_bytes(m.dtype);
    lehr_want_rows(p->ahead, (lehr_memory_rows){lehr_matrix_element(&m, first, 0), end - first,
                                                lehr_round_up(m.columns, LEHR_LANES) * bytes, m.row_stride * bytes});
}

/* `next` has no queries if there is none. */
static inline void want_next_keys(const problem *p, const batch *now, const batch *next, int64_t key) {
    const bool is_last = key + KEYS >= keys_seen(p, now->end);
    const batch *user = is_last ? next : now;
    const int64_t first = is_last ? 0 : key + KEYS;
    lehr_start_prefetching(p->ahead, (p->d + p->e) / COLUMNS_PER_LINE + 1);
    for (int operand = K; operand <= V && user->end > user->first; operand++)
        want_rows(p, &p->call->operand[operand], user->head / group_size(p->call), first,
                  lehr_min(first + KEYS, p->keys));
}

static inline void want_share(const problem *p, const lehr_routine_array *x, const batch *of, const batch *now,
                              int64_t key) {
    const int64_t share = lehr_ceil_div(of->end - of->first, lehr_ceil_div(keys_seen(p, now->end), KEYS));
    const int64_t first = of->first + key / KEYS * share;
    want_rows(p, x, of->head, first, lehr_min(first + share, of->end));
}

/* Products. With pairs, each factor is first rounded, and the terms of its sum are put together two by two. */

static inline int64_t words_for(const problem *p, int64_t terms) { return takes_pairs(p) ? terms / 2 : terms; }

/* The terms run down the rows. `to` may be `from`. */
static inline void pair_rows(const float *from, int64_t rows, int64_t stride, int64_t first, int64_t end, float *to) {
    for (int64_t i = 0; i < rows; i += 2, from += 2 * stride, to += stride)
        for (int64_t j = first; j < end; j += LEHR_LANES)
            *(lehr_vector *)(to + j) = (lehr_vector)lehr_pair_factors(*(const lehr_vector *)(from + j),
                                                                      *(const lehr_vector *)(from + stride + j));
}

/* The terms run along each row. */
static inline void pair_columns(float *x, int64_t rows, int64_t stride, int64_t first, int64_t end) {
    for (int64_t i = 0; i < rows; i++, x += stride)
        for (int64_t j = first; j < end; j += LEHR_LANES)
            *(lehr_halves *)(x + j / 2) = lehr_narrow_factors(*(lehr_vector *)(x + j));
}

static inline void pair_lines(const block *b, const line *from, int64_t rows, line *to) {
    pair_rows(from->lane, rows, QUERIES, (int64_t)b->first * LEHR_LANES, (int64_t)b->end * LEHR_LANES, to->lane);
}

/* Q or dy, for multiply_by_key. */
static inline void read_factor_lines(const problem *p, int operand, const block *b, line *to, int64_t rows) {
    read_lines(p, operand, b, to, rows);
    if (takes_pairs(p))
        pair_lines(b, to, rows, to);
}

static inline void scale_column(line *lines, int64_t rows, int v, lehr_vector factor) {
    for (int64_t i = 0; i < rows; i += GROUP)
        EACH_OF_GROUP (j)
            lines[i + j].vector[v] *= factor;
}

/* Pairs would round the scaled queries, so with them the scores are scaled instead. */
static inline void read_queries(const problem *p, const block *b, line *qt) {
    read_factor_lines(p, Q, b, qt, p->d);
    for (int v = 0; !takes_pairs(p) && v < b->end; v++)
        scale_column(qt, p->d, v, lehr_splat(p->scale));
}

/* A block of K or V, for multiply_by_key and for sum_over_keys. Either may be NULL, and without pairs they are one. */
static inline void read_keys(const problem *p, lehr_matrix head, int64_t first, int64_t width, float *by_key,
                             float *over_keys) {
    const int64_t count = lehr_min(KEYS, head.rows - first);
    const lehr_matrix to = of_rows(by_key ? by_key : over_keys, lehr_round_up(count, GROUP), width);
    copy(lehr_matrix_rows(head, first, count), to);
    if (takes_pairs(p) && over_keys)
        pair_rows(to.data, to.rows, to.row_stride, 0, width, over_keys);
    if (takes_pairs(p) && by_key)
        pair_columns(by_key, to.rows, to.row_stride, 0, width);
}

static inline void multiply_lines(const problem *p, const block *b, lehr_dense_product product) {
    product.b += (int64_t)b->first * LEHR_LANES;
    product.c += (int64_t)b->first * LEHR_LANES;
    product.b_stride = product.c_stride = QUERIES;
    product.steps = words_for(p, product.steps);
    product.pairs = takes_pairs(p);
    product.ahead = p->ahead;
    product.vectors = b->end - b->first;
    LEHR_FOR_ISA(lehr_multiply_dense)(&product);
}

/* to[key] = (or +=) factor * the sum over i of keys[key][i] * lines[i] */
static inline void multiply_by_key(const problem *p, const block *b, const float *keys, int64_t width,
                                   const line *lines, float factor, bool accumulates, line *to) {
    multiply_lines(p, b,
                   (lehr_dense_product){keys, lines->lane, to->lane, lehr_spread_stride(width), .rows = b->rows,
                                        .steps = width, .order = LEHR_A_BY_ROWS, .factor = factor,
                                        .accumulates = accumulates});
}

/* to[i] += factor * the sum over the keys of keys[key][i] * lines[key] */
static inline void sum_over_keys(const problem *p, const block *b, const float *keys, int64_t width, const line *lines,
                                 float factor, line *to) {
    multiply_lines(p, b,
                   (lehr_dense_product){keys, lines->lane, to->lane, lehr_spread_stride(width), .rows = width,
                                        .steps = b->rows, .order = LEHR_A_BY_STEPS, .factor = factor,
                                        .accumulates = true});
}

/* Scores */

static inline void score(const problem *p, const block *b, const float *k, const line *qt, line *s) {
    if (p->a->has_bias) {
        const lehr_matrix bias = lehr_transposed_matrix(queries_of(&p->call->operand[LEHR_ATTENTION_BIAS], b));
        copy(lehr_matrix_rows(bias, b->first_key, b->keys), of_lines(s, b->rows, b));
    }
    multiply_by_key(p, b, k, p->d, qt, takes_pairs(p) ? p->scale : 1, p->a->has_bias, s);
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
static inline lehr_vector drop_factor(const problem *p, const block *b, int64_t key, int v) {
    const int64_t row = word_operand(p, LEHR_ATTENTION_DROP_FIRST_ROW) + b->head * p->queries + b->first_query;
    const lehr_lane_ints none = {0}, rows = lane_numbers(row + (int64_t)v * LEHR_LANES);
    const lehr_lane_ints bits =
        (lehr_lane_ints)LEHR_PHILOX(unsigned_words, word_pairs, none + (int32_t)(b->first_key + key), rows,
                                    none + word_operand(p, LEHR_ATTENTION_DROP_KEY));
    return lehr_choose(bits >= word_operand(p, LEHR_ATTENTION_DROP_THRESHOLD),
                       lehr_splat(float_operand(p, LEHR_ATTENTION_DROP_BOOST)), lehr_splat(0));
}

#endif
