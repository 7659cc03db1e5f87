/* The products of a mixture of experts. A task takes one group and a band of the result's columns. */
#include "backend/cpu/simd/panels.h"

/* A band is a whole number of panels of any width. */
enum { BAND = 384, TERMS = 256, ROWS = LEHR_MOST_MATRIX_ROWS };

typedef struct {
    float b[TERMS * BAND], a[ROWS * TERMS], c[ROWS * BAND];
} room;

static void write_block(lehr_matrix c, const float *from, int64_t stride, bool accumulates) {
    for (int64_t i = 0; i < c.rows; i++)
        for (int64_t j = 0; j < c.columns; j++) {
            float *place = (float *)c.data + i * c.row_stride + j * c.column_stride;
            *place = (accumulates ? *place : 0) + (from ? from[i * stride + j] : 0);
        }
}

/* b has at most TERMS rows and BAND columns. */
static void add_product(lehr_matrix a, lehr_matrix b, lehr_matrix c, bool accumulates, room *r) {
    const int vectors = LEHR_FOR_ISA(lehr_choose_vectors)(c.columns);
    const bool is_direct = c.column_stride == 1 && (!accumulates || c.columns % ((int64_t)vectors * LEHR_LANES) == 0);
    float *packed_a = a.column_stride > 1 ? r->a : NULL;
    lehr_pack_matrix(b, vectors, r->b);
    for (int64_t first = 0; first < c.rows; first += ROWS) {
        const lehr_matrix block = lehr_some_rows(c, first, ROWS),
                          spare = lehr_matrix_of_floats(r->c, block.rows, block.columns, BAND);
        lehr_multiply_by_panels(lehr_some_rows(a, first, ROWS), r->b, vectors, is_direct ? block : spare,
                                is_direct && accumulates, packed_a);
        if (!is_direct)
            write_block(block, r->c, BAND, accumulates);
    }
}

static void multiply(lehr_matrix a, lehr_matrix b, lehr_matrix c, room *r) {
    if (c.column_stride != 1 && c.row_stride == 1) {
        multiply(lehr_transposed_matrix(b), lehr_transposed_matrix(a), lehr_transposed_matrix(c), r);
        return;
    }
    if (a.columns == 0)
        write_block(c, NULL, 0, false);
    for (int64_t column = 0; c.rows > 0 && column < c.columns; column += BAND)
        for (int64_t term = 0; term < a.columns; term += TERMS)
            add_product(lehr_some_columns(a, term, TERMS),
                        lehr_some_columns(lehr_some_rows(b, term, TERMS), column, BAND),
                        lehr_some_columns(c, column, BAND), term > 0, r);
}

/* The last two axes, at one place of the first if there are three. */
static lehr_matrix matrix_of(const lehr_routine_array *x, int64_t group) {
    const int rows = x->rank - 2;
    return (lehr_matrix){(float *)x->data + (rows ? group * x->stride[0] : 0),
                         LEHR_F32,
                         x->size[rows],
                         x->size[rows + 1],
                         x->stride[rows],
                         x->stride[rows + 1]};
}

/* Ends that are out of order fail the step, but reach this code too. The rows past the last end count as a group. */
static int64_t end_of(const lehr_routine_call *call, int64_t group) {
    const lehr_routine_array *ends = &call->operand[2];
    const int64_t rows = call->operand->size[0];
    if (group < 0 || group == ends->size[0])
        return group < 0 ? 0 : rows;
    return lehr_bound(((const int64_t *)ends->data)[group * ends->stride[0]], 0, rows);
}

static int64_t band_count(const lehr_routine_call *call) {
    return lehr_ceil_div(call->result->size[call->result->rank - 1], BAND);
}

static int64_t grouped_tasks(const lehr_routine_call *call) {
    return (call->operand[2].size[0] + (call->result->rank == 2)) * band_count(call);
}

static int64_t grouped_scratch_bytes(const lehr_routine_call *call) { return (void)call, sizeof(room); }

static void grouped_run(const lehr_routine_call *call, int64_t task, void *scratch) {
    const int64_t group = task / band_count(call), column = task % band_count(call) * BAND;
    const int64_t first = end_of(call, group - 1), count = lehr_max(end_of(call, group) - first, 0);
    const lehr_matrix c = lehr_some_columns(matrix_of(call->result, group), column, BAND);
    if (group == call->operand[2].size[0]) {
        write_block(lehr_some_rows(c, first, count), NULL, 0, false);
        return;
    }
    const lehr_matrix a = lehr_some_rows(matrix_of(&call->operand[0], group), first, count);
    const lehr_matrix b = lehr_some_columns(matrix_of(&call->operand[1], group), column, BAND);
    if (call->result->rank == 2)
        multiply(a, b, lehr_some_rows(c, first, count), scratch);
    else
        multiply(lehr_transposed_matrix(a), lehr_some_rows(b, first, count), c, scratch);
}

const lehr_routine LEHR_FOR_ISA(lehr_grouped_matmul_routine) = {
    .tasks = grouped_tasks, .run = grouped_run, .scratch_bytes = grouped_scratch_bytes};
