/* Attention that never holds more than a block of its scores.
 *
 * The block is transposed: a row for each key, and a lane for each query. So the softmax's maxima and sums are plain
 * vector operations, K and V are read where they lie, and a narrow head wastes no lanes. */
#include <math.h>
#include <string.h>

#include "backend/cpu/simd/simd.h"
#include "base/integers.h"
#include "ops/attention.h"

typedef int32_t words __attribute__((vector_size(sizeof(lehr_vector))));
typedef uint32_t unsigned_words __attribute__((vector_size(sizeof(lehr_vector))));
typedef uint64_t word_pairs __attribute__((vector_size(sizeof(lehr_vector))));

enum {
    QUERIES = 64,
    VECTORS = QUERIES / LEHR_LANES,
    GROUP = 4,
    TASK_QUERIES = 4 * QUERIES, /* which then find the keys in their own core's cache */
    KEYS = 48,                  /* two blocks fit a first-level cache */
};

#define EACH_OF_GROUP(j) _Pragma("GCC unroll 4") for (int j = 0; (j) < GROUP; (j)++)

typedef union {
    lehr_vector vector[VECTORS];
    float lane[QUERIES];
} line;

typedef struct {
    float *data;
    int64_t rows, columns, row_stride, column_stride;
} matrix;

/* Some queries of one head. */
typedef struct {
    const lehr_routine_call *call;
    const lehr_attention_attributes *a;
    int64_t head; /* counted through all leading axes */
    int64_t first, count;
    int vectors;
    matrix k, v;
    float *spare; /* for the tile */
} queries;

/* Vectors */

static inline lehr_vector all(float x) { return x - (lehr_vector){0}; }
static inline lehr_vector choose(words mask, lehr_vector a, lehr_vector b) {
    return (lehr_vector)((mask & (words)a) | (~mask & (words)b));
}

static inline words lane_numbers(int32_t first) {
    words numbers;
    for (int l = 0; l < LEHR_LANES; l++)
        numbers[l] = l;
    return (words)((unsigned_words)numbers + (uint32_t)first);
}

/* b, if either is NaN. */
static inline lehr_vector larger(lehr_vector a, lehr_vector b) {
#ifdef __AVX__
    __asm__("vmaxps %0, %1, %0" : "+v"(b) : "v"(a));
    return b;
#else
    return choose(a > b, a, b);
#endif
}

/* exp(x) for x <= 0, as exact as x's own rounding allows: 2^n times a polynomial fitted on |r| <= ln(2) / 2. A weight
 * too small to matter becomes 0, since subnormal numbers are slow to multiply on some processors. Each step waits for
 * the last, so a group of vectors takes them together. */
static inline void exponentiate_group(lehr_vector *x) {
    static const float coefficients[] = {0.00836878084F, 0.0416683927F, 0.166665196F, 0.49999994F, 1, 1};
    const float rounder = 0x1.8p23F + 127; /* leaves n, with the exponent's bias, in the lowest bits */
    lehr_vector r[GROUP], sum[GROUP];
    EACH_OF_GROUP (j) {
        const lehr_vector bounded = larger(all(-88), x[j]); /* where n is -127, whose power has the bits of 0 */
        const lehr_vector rounded = bounded * 1.44269504F + rounder, n = rounded - rounder;
        r[j] = bounded - n * 0.693147181F;
        x[j] = (lehr_vector)((unsigned_words)rounded << 23);
        sum[j] = all(0.00138144672F);
    }
    _Pragma("GCC unroll 6") for (int i = 0; i < LEHR_LENGTH(coefficients); i++) EACH_OF_GROUP (j) sum[j] =
        sum[j] * r[j] + coefficients[i];
    EACH_OF_GROUP (j)
        x[j] = x[j] * sum[j];
}

/* Matrices */

static int64_t count_heads(const lehr_routine_array *x) {
    int64_t count = 1;
    for (int axis = 0; axis < x->rank - 2; axis++)
        count *= x->size[axis];
    return count;
}

static matrix head_of(const lehr_routine_array *x, int64_t head) {
    const int rows = x->rank - 2;
    matrix m = {x->data, x->size[rows], x->size[rows + 1], x->stride[rows], x->stride[rows + 1]};
    for (int axis = rows - 1; axis >= 0; axis--) {
        m.data += head % x->size[axis] * x->stride[axis];
        head /= x->size[axis];
    }
    return m;
}

static matrix rows_of(matrix m, int64_t first, int64_t count) {
    m.data += first * m.row_stride;
    m.rows = count;
    return m;
}

static matrix transposed(matrix m) { return (matrix){m.data, m.columns, m.rows, m.column_stride, m.row_stride}; }
static matrix of_lines(line *lines, int64_t rows, int64_t columns) {
    return (matrix){(float *)lines, rows, columns, QUERIES, 1};
}
static matrix part_for(const queries *b, const lehr_routine_array *x) {
    return rows_of(head_of(x, b->head), b->first, b->count);
}

/* Rows of `width` elements, filled up with zeros. */
static void pack(matrix from, float *to, int64_t width) {
    LEHR_FOR_ISA(lehr_pack)
    (&(lehr_packing){from.data, to, from.rows, from.row_stride, from.columns, from.column_stride, width, width, 0});
}

static void copy(matrix from, matrix to) {
    if (to.column_stride == 1) {
        LEHR_FOR_ISA(lehr_pack)
        (&(lehr_packing){from.data, to.data, from.rows, from.row_stride, from.columns, from.column_stride, from.columns,
                         to.row_stride, 0});
        return;
    }
    for (int64_t i = 0; i < from.rows; i++)
        for (int64_t j = 0; j < from.columns; j++)
            to.data[i * to.row_stride + j * to.column_stride] = from.data[i * from.row_stride + j * from.column_stride];
}

static int64_t padded(int64_t columns) {
    return lehr_round_up(columns, (int64_t)LEHR_FOR_ISA(lehr_choose_vectors)(columns) * LEHR_LANES);
}

/* c = (or +=) a b, where b and c have the same `columns`, and their rows are `stride` apart and padded. */
static void multiply(const queries *q, matrix a, const float *b, float *c, int64_t columns, int64_t stride,
                     bool accumulates) {
    lehr_offsets rows[KEYS];
    const int vectors = LEHR_FOR_ISA(lehr_choose_vectors)(columns);
    const int64_t width = (int64_t)vectors * LEHR_LANES;
    lehr_tiles t = {.b = b,
                    .rows = rows,
                    .runs = &(lehr_offsets){0, 0},
                    .run_count = 1,
                    .steps = a.columns,
                    .a_step = a.column_stride,
                    .b_step = stride,
                    .panels = lehr_ceil_div(columns, width),
                    .b_panel_stride = width,
                    .vectors = vectors,
                    .accumulates = accumulates,
                    .spare = q->spare};
    t.packed_a = t.panels > 1 && t.a_step >= LEHR_FAR_STEP ? q->spare + width : NULL;
    for (int i = 0; i < lehr_min(KEYS, a.rows); i++)
        rows[i] = (lehr_offsets){i * a.row_stride, i * stride};
    for (int64_t first = 0; first < a.rows; first += KEYS) {
        t.a = a.data + first * a.row_stride;
        t.c = c + first * stride;
        t.row_count = lehr_min(KEYS, a.rows - first);
        LEHR_FOR_ISA(lehr_multiply)(&t);
    }
}

static void scale_lines(line *lines, int64_t count, const line *factor) {
    for (int64_t i = 0; i < count; i++)
        for (int v = 0; v < VECTORS; v++)
            lines[i].vector[v] *= factor->vector[v];
}

static void scale_floats(float *x, int64_t count, float factor) {
    for (int64_t i = 0; i < count; i++)
        x[i] *= factor;
}

/* What forward and backward share */

static float float_operand(const lehr_routine_call *call, int operand) {
    return *(const float *)call->operand[operand].data;
}
static int32_t word_operand(const lehr_routine_call *call, int operand) {
    return *(const int32_t *)call->operand[operand].data;
}
static int64_t length_of(const lehr_routine_call *call, int operand) {
    return call->operand[operand].size[call->operand[operand].rank - 2];
}
static int64_t width_of(const lehr_routine_call *call, int operand) {
    return call->operand[operand].size[call->operand[operand].rank - 1];
}

static int64_t group_size(const lehr_routine_call *call) {
    return count_heads(&call->operand[LEHR_ATTENTION_Q]) / count_heads(&call->operand[LEHR_ATTENTION_K]);
}

/* Narrow heads share cache lines, so a task takes several neighbours where there are tasks enough. */
static int64_t heads_per_task(const lehr_routine_call *call, int operand) {
    enum { ENOUGH_TASKS = 128, MOST = 4 };
    int64_t count = MOST;
    while (count > 1 && (count_heads(&call->operand[operand]) % count ||
                         count_heads(&call->operand[operand]) < count * ENOUGH_TASKS))
        count /= 2;
    return count;
}

/* Every task's scratch starts with this many. */
static int64_t spare_floats(const lehr_routine_call *call) {
    const int64_t steps =
        lehr_max(QUERIES, lehr_max(width_of(call, LEHR_ATTENTION_K), width_of(call, LEHR_ATTENTION_V)));
    return KEYS * steps + (int64_t)LEHR_MAX_VECTORS * LEHR_LANES;
}

static queries queries_at(const lehr_routine_call *call, int64_t head, int64_t first, float *scratch) {
    const int64_t count = lehr_min(QUERIES, length_of(call, LEHR_ATTENTION_Q) - first),
                  key_head = head / group_size(call);
    return (queries){call,
                     call->attributes,
                     head,
                     first,
                     count,
                     (int)(padded(count) / LEHR_LANES),
                     head_of(&call->operand[LEHR_ATTENTION_K], key_head),
                     head_of(&call->operand[LEHR_ATTENTION_V], key_head),
                     scratch};
}

static int64_t keys_seen(const queries *b) {
    return b->a->is_causal ? lehr_min(b->k.rows, b->first + b->count) : b->k.rows;
}

static void pack_scaled_queries(const queries *b, line *qt) {
    const matrix q = part_for(b, &b->call->operand[LEHR_ATTENTION_Q]);
    pack(transposed(q), (float *)qt, QUERIES);
    scale_floats((float *)qt, q.columns * QUERIES, float_operand(b->call, LEHR_ATTENTION_SCALE));
}

static void score(const queries *b, line *qt, int64_t first_key, int64_t keys, line *s) {
    if (b->a->has_bias)
        pack(rows_of(transposed(part_for(b, &b->call->operand[LEHR_ATTENTION_BIAS])), first_key, keys), (float *)s,
             QUERIES);
    multiply(b, rows_of(b->k, first_key, keys), (float *)qt, (float *)s, b->count, QUERIES, b->a->has_bias);
    for (int64_t i = keys; i % GROUP; i++) /* the last group is filled up with keys that no query sees */
        for (int v = 0; v < b->vectors; v++)
            s[i].vector[v] = all(-INFINITY);
    for (int64_t i = lehr_max(0, b->first + 1 - first_key); b->a->is_causal && i < keys; i++)
        for (int v = 0; v < b->vectors; v++)
            s[i].vector[v] = choose(lane_numbers(v * LEHR_LANES) < (int32_t)(first_key + i - b->first), all(-INFINITY),
                                    s[i].vector[v]);
}

/* The factor that dropout gives one key in one vector of queries. */
static lehr_vector drop_factor(const queries *b, int64_t key, int v) {
    const lehr_routine_call *call = b->call;
    const int64_t row =
        word_operand(call, LEHR_ATTENTION_DROP_FIRST_ROW) + b->head * length_of(call, LEHR_ATTENTION_Q) + b->first;
    const words none = {0}, rows = lane_numbers((int32_t)(row + (int64_t)v * LEHR_LANES));
    const words bits = (words)LEHR_PHILOX(unsigned_words, word_pairs, none + (int32_t)key, rows,
                                          none + word_operand(call, LEHR_ATTENTION_DROP_KEY));
    return choose(bits >= word_operand(call, LEHR_ATTENTION_DROP_THRESHOLD),
                  all(float_operand(call, LEHR_ATTENTION_DROP_BOOST)), all(0));
}

/* Forward: the softmax runs along the keys, and rescales what it has whenever the maximum grows.
 */

typedef struct {
    line largest, total, rescale;
} running_softmax;

static void exponentiate(const queries *b, line *s, int64_t keys, running_softmax *m) {
    for (int v = 0; v < b->vectors; v++) {
        lehr_vector x[GROUP], total = {0};
        EACH_OF_GROUP (j)
            x[j] = m->largest.vector[v];
        for (int64_t i = 0; i < keys; i += GROUP)
            EACH_OF_GROUP (j)
                x[j] = larger(s[i + j].vector[v], x[j]);
        const lehr_vector largest = larger(larger(x[0], x[1]), larger(x[2], x[3]));
        const lehr_vector shift = choose(largest == -INFINITY, all(0), largest);
        for (int64_t i = 0; i < keys; i += GROUP) {
            EACH_OF_GROUP (j)
                x[j] = s[i + j].vector[v] - shift;
            exponentiate_group(x);
            EACH_OF_GROUP (j)
                s[i + j].vector[v] = x[j];
            total += (x[0] + x[1]) + (x[2] + x[3]);
        }
        EACH_OF_GROUP (j)
            x[j] = m->largest.vector[v] - shift;
        exponentiate_group(x);
        m->rescale.vector[v] = x[0];
        m->total.vector[v] = m->total.vector[v] * x[0] + total;
        m->largest.vector[v] = largest;
    }
}

static int64_t query_blocks(const lehr_routine_call *call) {
    return lehr_ceil_div(length_of(call, LEHR_ATTENTION_Q), TASK_QUERIES);
}
static int64_t forward_tasks(const lehr_routine_call *call) {
    return count_heads(&call->operand[LEHR_ATTENTION_Q]) / heads_per_task(call, LEHR_ATTENTION_Q) * query_blocks(call);
}

static int64_t forward_scratch_bytes(const lehr_routine_call *call) {
    return (width_of(call, LEHR_ATTENTION_Q) + width_of(call, LEHR_ATTENTION_V) + KEYS) * (int64_t)sizeof(line) +
           spare_floats(call) * (int64_t)sizeof(float);
}

static void forward_block(const queries b) {
    const lehr_routine_call *call = b.call;
    line *s = (line *)(b.spare + spare_floats(call)), *qt = s + KEYS, *yt = qt + b.k.columns;
    running_softmax m = {0};
    for (int v = 0; v < VECTORS; v++)
        m.largest.vector[v] = all(-INFINITY);
    pack_scaled_queries(&b, qt);
    memset(yt, 0, (size_t)b.v.columns * sizeof *yt);
    for (int64_t first = 0; first < keys_seen(&b); first += KEYS) {
        const int64_t keys = lehr_min(KEYS, keys_seen(&b) - first);
        score(&b, qt, first, keys, s);
        exponentiate(&b, s, keys, &m);
        for (int64_t i = 0; b.a->has_dropout && i < keys; i++)
            for (int v = 0; v < b.vectors; v++)
                s[i].vector[v] *= drop_factor(&b, first + i, v);
        scale_lines(yt, b.v.columns, &m.rescale);
        multiply(&b, transposed(rows_of(b.v, first, keys)), (float *)s, (float *)yt, b.count, QUERIES, true);
    }
    for (int v = 0; v < VECTORS; v++)
        m.rescale.vector[v] = choose(m.total.vector[v] == 0, all(0), 1 / m.total.vector[v]);
    scale_lines(yt, b.v.columns, &m.rescale);
    if (call->result[0].data)
        copy(transposed(of_lines(yt, b.v.columns, b.count)), part_for(&b, &call->result[0]));
    if (!call->result[1].data)
        return;
    line normalizer[2];
    for (int64_t i = 0; i < b.count; i++) {
        normalizer[0].lane[i] = m.total.lane[i] == 0 ? 0 : m.largest.lane[i];
        normalizer[1].lane[i] = m.total.lane[i] == 0 ? INFINITY : logf(m.total.lane[i]);
    }
    copy(transposed(of_lines(normalizer, 2, b.count)), part_for(&b, &call->result[1]));
}

static void forward_task(const lehr_routine_call *call, int64_t task, void *scratch) {
    const int64_t start = task % query_blocks(call) * TASK_QUERIES,
                  end = lehr_min(start + TASK_QUERIES, length_of(call, LEHR_ATTENTION_Q));
    const int64_t heads = heads_per_task(call, LEHR_ATTENTION_Q);
    for (int64_t i = 0; i < heads; i++)
        for (int64_t first = start; first < end; first += QUERIES)
            forward_block(queries_at(call, task / query_blocks(call) * heads + i, first, scratch));
}

/* Backward: a task has whole key heads, so that it alone adds to their gradients. It computes the scores again. */

typedef struct {
    line *p, *ds, *qt, *dyt, *dqt;
    float *q, *dy, *dk, *dv; /* with padded rows */
    int64_t floats;
} backward_scratch;

/* With no memory it only counts. */
static backward_scratch carve(const lehr_routine_call *call, float *memory) {
    const int64_t d = width_of(call, LEHR_ATTENTION_K), e = width_of(call, LEHR_ATTENTION_V),
                  keys = length_of(call, LEHR_ATTENTION_K);
    const int64_t floats[] = {
        (int64_t)KEYS * QUERIES, (int64_t)KEYS * QUERIES, d * QUERIES,      e * QUERIES,     d * QUERIES,
        padded(d) * QUERIES,     padded(e) * QUERIES,     padded(d) * keys, padded(e) * keys};
    void *start[LEHR_LENGTH(floats)];
    int64_t total = spare_floats(call);
    for (int i = 0; i < LEHR_LENGTH(floats); i++) {
        start[i] = memory ? memory + total : NULL;
        total += floats[i];
    }
    return (backward_scratch){start[0], start[1], start[2], start[3], start[4],
                              start[5], start[6], start[7], start[8], total};
}

/* Turns scores into weights, and the weights' gradients into the scores'. */
static void differentiate_softmax(const queries *b, const backward_scratch *m, const line *normalizer,
                                  const line *delta, int64_t first_key, int64_t keys) {
    const bool drops = b->a->has_dropout;
    line *const weights = m->p, *const ds = m->ds;
    for (int v = 0; v < b->vectors; v++) {
        const lehr_vector largest = normalizer[0].vector[v], log_total = normalizer[1].vector[v],
                          shift = delta->vector[v];
        for (int64_t i = 0; i < keys; i += GROUP) {
            lehr_vector p[GROUP];
            EACH_OF_GROUP (j)
                p[j] = weights[i + j].vector[v] - largest - log_total;
            exponentiate_group(p);
            if (drops)
                EACH_OF_GROUP (j) {
                    const lehr_vector factor = drop_factor(b, first_key + i + j, v);
                    ds[i + j].vector[v] = p[j] * (ds[i + j].vector[v] * factor - shift);
                    weights[i + j].vector[v] = p[j] * factor;
                }
            if (!drops)
                EACH_OF_GROUP (j) {
                    ds[i + j].vector[v] = p[j] * (ds[i + j].vector[v] - shift);
                    weights[i + j].vector[v] = p[j];
                }
        }
    }
}

static void backward_block(const queries *b, const backward_scratch *m) {
    const lehr_routine_array *operand = b->call->operand;
    const int64_t d = b->k.columns, e = b->v.columns;
    const matrix dy = part_for(b, &operand[LEHR_ATTENTION_DY]);
    line normalizer[2], delta;
    pack(transposed(part_for(b, &operand[LEHR_ATTENTION_NORMALIZER])), (float *)normalizer, QUERIES);
    pack(transposed(part_for(b, &operand[LEHR_ATTENTION_DELTA])), delta.lane, QUERIES);
    pack_scaled_queries(b, m->qt);
    pack(part_for(b, &operand[LEHR_ATTENTION_Q]), m->q, padded(d));
    pack(transposed(dy), (float *)m->dyt, QUERIES);
    pack(dy, m->dy, padded(e));
    memset(m->dqt, 0, (size_t)d * sizeof(line));
    for (int64_t first = 0; first < keys_seen(b); first += KEYS) {
        const int64_t keys = lehr_min(KEYS, keys_seen(b) - first);
        score(b, m->qt, first, keys, m->p);
        multiply(b, rows_of(b->v, first, keys), (float *)m->dyt, (float *)m->ds, b->count, QUERIES, false);
        differentiate_softmax(b, m, normalizer, &delta, first, keys);
        multiply(b, of_lines(m->p, keys, b->count), m->dy, m->dv + first * padded(e), e, padded(e), true);
        multiply(b, of_lines(m->ds, keys, b->count), m->q, m->dk + first * padded(d), d, padded(d), true);
        multiply(b, transposed(rows_of(b->k, first, keys)), (float *)m->ds, (float *)m->dqt, b->count, QUERIES, true);
    }
    scale_floats((float *)m->dqt, d * QUERIES, float_operand(b->call, LEHR_ATTENTION_SCALE));
    if (b->call->result[LEHR_ATTENTION_Q].data)
        copy(transposed(of_lines(m->dqt, d, b->count)), part_for(b, &b->call->result[LEHR_ATTENTION_Q]));
}

static int64_t backward_tasks(const lehr_routine_call *call) {
    return count_heads(&call->operand[LEHR_ATTENTION_K]) / heads_per_task(call, LEHR_ATTENTION_K);
}
static int64_t backward_scratch_bytes(const lehr_routine_call *call) {
    return carve(call, NULL).floats * (int64_t)sizeof(float);
}

static void backward_head(const lehr_routine_call *call, int64_t key_head, void *scratch) {
    const backward_scratch m = carve(call, scratch);
    const int64_t keys = length_of(call, LEHR_ATTENTION_K), d = width_of(call, LEHR_ATTENTION_K),
                  e = width_of(call, LEHR_ATTENTION_V);
    memset(m.dk, 0, (size_t)(keys * padded(d)) * sizeof(float));
    memset(m.dv, 0, (size_t)(keys * padded(e)) * sizeof(float));
    for (int64_t head = key_head * group_size(call); head < (key_head + 1) * group_size(call); head++)
        for (int64_t first = 0; first < length_of(call, LEHR_ATTENTION_Q); first += QUERIES) {
            const queries b = queries_at(call, head, first, scratch);
            backward_block(&b, &m);
        }
    scale_floats(m.dk, keys * padded(d), float_operand(call, LEHR_ATTENTION_SCALE));
    if (call->result[LEHR_ATTENTION_K].data)
        copy((matrix){m.dk, keys, d, padded(d), 1}, head_of(&call->result[LEHR_ATTENTION_K], key_head));
    if (call->result[LEHR_ATTENTION_V].data)
        copy((matrix){m.dv, keys, e, padded(e), 1}, head_of(&call->result[LEHR_ATTENTION_V], key_head));
}

static void backward_task(const lehr_routine_call *call, int64_t task, void *scratch) {
    const int64_t heads = heads_per_task(call, LEHR_ATTENTION_K);
    for (int64_t i = 0; i < heads; i++)
        backward_head(call, task * heads + i, scratch);
}

const lehr_routine LEHR_FOR_ISA(lehr_attention_forward) = {forward_tasks, forward_task, forward_scratch_bytes};
const lehr_routine LEHR_FOR_ISA(lehr_attention_backward) = {backward_tasks, backward_task, backward_scratch_bytes};
