#include "support/ops_check.h"

#include <float.h>
#include <inttypes.h>
#include <math.h>

#include "base/integers.h"

enum { ROUNDS = 4, LEAST_NOISE = 1 << 14, ONE_ROW_IN = 5 };

static const struct {
    const char *name;
    int64_t size[ROUNDS];
} dynamic_axes[] = {{"any", {5, 0, 1, 18}}, {"some", {19, 3, 1, 2}}, {"wide", {7, 12, 5, 6}}};

typedef struct {
    const char *name;
    lehr_backend backend;
    const char *isa;
    bool uses_tf32;
    unsigned wanted_by; /* the flag of the tables that run on it in f32; 0 if all do, in every dtype */
} target;

static const target targets[] = {
    {"eager", LEHR_BACKEND_EAGER},
    {"cpu", LEHR_BACKEND_CPU},
    {"cpu, baseline", LEHR_BACKEND_CPU, "baseline", .wanted_by = EVERY_ISA},
#ifdef __x86_64__
    {"cpu, avx2", LEHR_BACKEND_CPU, "avx2", .wanted_by = EVERY_ISA},
#endif
    {"cuda", LEHR_BACKEND_CUDA},
    {"cuda, tf32", LEHR_BACKEND_CUDA, .uses_tf32 = true, .wanted_by = TF32_TOO},
};

/* What a case yields: the result, each operand's gradient, and each operand's second gradient. */
enum { RESULT, GRAD, SECOND_GRAD = GRAD + MAX_OPERANDS, YIELDS = SECOND_GRAD + MAX_OPERANDS };

/* One case in one dtype, at one round's sizes. */
typedef struct {
    const op_case *spec;
    int row;
    lehr_dtype dtype;
    array in[MAX_OPERANDS], want[YIELDS];
    lehr_tensor *got[YIELDS];
} trial;

typedef struct {
    lehr_arena *arena;
    lehr_dtype dtype;
    int round;
    LEHR_LIST(trial) trials;
    array noise; /* weighs the elements of a result, and of a gradient, into a loss */
} batch;

operand within(double low, double high, operand x) {
    x.low = low;
    x.high = high;
    return x;
}

operand listing(numbers elements, operand x) {
    x.listed = elements;
    return x;
}

operand typed(lehr_dtype dtype, operand x) {
    x.has_own_dtype = true;
    x.dtype = dtype;
    return x;
}

operand indices(lehr_dtype dtype, int64_t bound, operand x) {
    x.bound = bound;
    return typed(dtype, x);
}

/* Operands. */

static bool is_float(lehr_dtype dtype) { return dtype == LEHR_F32 || dtype == LEHR_F64; }

static lehr_dtype operand_dtype(const trial *t, int k) {
    return t->spec->in[k].has_own_dtype ? t->spec->in[k].dtype : t->dtype;
}

static lehr_dtype result_dtype(const trial *t) {
    switch (t->spec->result) {
    case GIVES_FLOAT:
        return is_float(t->dtype) ? t->dtype : LEHR_F32;
    case GIVES_SUM:
        return is_float(t->dtype) ? t->dtype : LEHR_I64;
    case GIVES_BOOL:
        return LEHR_BOOL;
    case GIVES_I64:
        return LEHR_I64;
    default:
        return t->dtype;
    }
}

static double stored_as(lehr_dtype dtype, double x) {
    switch (dtype) {
    case LEHR_F64:
        return x;
    case LEHR_F32:
        return (float)x;
    case LEHR_BOOL:
        return x != 0;
    case LEHR_U8:
        return (uint8_t)(int64_t)x;
    default:
        return trunc(x);
    }
}

static int64_t size_in(int round, int64_t size) { return size < 0 ? dynamic_axes[-size - 1].size[round] : size; }

static double draw(lehr_random *random, const operand *x, lehr_dtype dtype, int round) {
    if (x->bound)
        return (double)lehr_random_below(random, size_in(round, x->bound));
    if (dtype == LEHR_BOOL)
        return (double)lehr_random_below(random, 2);
    const double unit = lehr_random_uniform(random), usual = is_float(dtype) ? 2 : 6;
    return x->low < x->high ? x->low + (x->high - x->low) * unit : usual * (2 * unit - 1);
}

static array make_operand(const batch *b, const trial *t, int k) {
    const operand *x = &t->spec->in[k];
    tuple shape = {.rank = x->shape.count};
    for (int axis = 0; axis < shape.rank; axis++)
        shape.at[axis] = size_in(b->round, x->shape.at[axis]);
    const array a = array_zeros(b->arena, shape);
    const lehr_dtype dtype = operand_dtype(t, k);
    lehr_random random = {.seed = (uint64_t)t->row, .stream = (uint64_t)b->round * MAX_OPERANDS + (uint64_t)k};
    for (int64_t i = 0; i < a.count; i++) {
        const double number = x->listed.count ? x->listed.at[i % x->listed.count] : draw(&random, x, dtype, b->round);
        a.at[i] = stored_as(dtype, number);
    }
    return a;
}

/* What is wanted. */

static bool has_gradients(const trial *t) {
    for (int k = 0; k < MAX_OPERANDS; k++)
        if (t->spec->in[k].listed.count)
            return false;
    return is_float(t->dtype) && is_float(result_dtype(t));
}

static bool is_differentiable(const trial *t, int k) { return t->in[k].at && is_float(operand_dtype(t, k)); }

static double central_difference(lehr_arena *scratch_arena, const trial *t, const array *noise, double *x) {
    const double step = 1e-5, centre = *x;
    *x = centre + step;
    const array above = t->spec->op->reference(scratch_arena, t->in, t->spec->with);
    *x = centre - step;
    const array below = t->spec->op->reference(scratch_arena, t->in, t->spec->with);
    *x = centre;
    double slope = 0;
    for (int64_t i = 0; i < above.count; i++)
        if (isfinite(above.at[i]) && isfinite(below.at[i]))
            slope += noise->at[i] * (above.at[i] - below.at[i]) / (2 * step);
    lehr_arena_reset(scratch_arena);
    return slope;
}

/* Adds `scale` times the gradients to `grad`. */
static void add_differences(const batch *b, const trial *t, double scale, const array *grad) {
    lehr_arena scratch_arena = {.error = b->arena->error};
    for (int k = 0; k < MAX_OPERANDS; k++)
        for (int64_t i = 0; i < grad[k].count; i++)
            grad[k].at[i] += scale * central_difference(&scratch_arena, t, &b->noise, &t->in[k].at[i]);
    lehr_arena_release(&scratch_arena);
}

/* Second derivatives commute, so these are the change of the gradients as the first operand moves along the noise. */
static void add_second_differences(const batch *b, const trial *t) {
    const double step = 2e-4;
    for (int side = -1; side <= 1; side += 2) {
        trial moved = *t;
        moved.in[0] = array_copy(b->arena, &t->in[0]);
        for (int64_t i = 0; i < moved.in[0].count; i++)
            moved.in[0].at[i] += side * step * b->noise.at[i];
        add_differences(b, &moved, side / (2 * step), &t->want[SECOND_GRAD]);
    }
}

static void want_gradients(const batch *b, trial *t) {
    for (int k = 0; k < MAX_OPERANDS; k++) {
        if (is_differentiable(t, k))
            t->want[GRAD + k] = array_zeros(b->arena, t->in[k].shape);
        if (is_differentiable(t, k) && t->spec->twice)
            t->want[SECOND_GRAD + k] = array_zeros(b->arena, t->in[k].shape);
    }
    const array dy = {t->want[RESULT].shape, t->want[RESULT].count, b->noise.at};
    if (t->spec->op->gradient && t->dtype == LEHR_F32)
        t->spec->op->gradient(t->in, t->spec->with, &dy, &t->want[GRAD]);
    else
        add_differences(b, t, 1, &t->want[GRAD]);
    if (t->spec->twice)
        add_second_differences(b, t);
}

static void make_noise(batch *b) {
    int64_t count = LEAST_NOISE; /* more than any dynamic case needs, so that its size makes no new program */
    LEHR_EACH (t, b->trials)
        count = lehr_max(count, t->want[RESULT].count);
    b->noise = array_zeros(b->arena, (tuple){1, {count}});
    lehr_random random = {.seed = UINT64_MAX};
    for (int64_t i = 0; i < count; i++)
        b->noise.at[i] = stored_as(LEHR_F32, 2 * lehr_random_uniform(&random) - 1);
}

/* A share of a table has other rows for each dtype. */
static void prepare(batch *b, const op_case *cases, int count) {
    const int share = takes_a_share() ? ONE_ROW_IN : 1;
    for (int row = (int)b->dtype % share; row < count; row += share) {
        if (cases[row].not_for >> b->dtype & 1U)
            continue;
        trial t = {.spec = &cases[row], .row = row, .dtype = b->dtype};
        for (int k = 0; k < MAX_OPERANDS; k++)
            if (t.spec->in[k].is_given)
                t.in[k] = make_operand(b, &t, k);
        t.want[RESULT] = t.spec->op->reference(b->arena, t.in, t.spec->with);
        assert_true(LEHR_PUSH(b->arena, b->trials, t));
    }
    make_noise(b);
    LEHR_EACH (t, b->trials)
        if (has_gradients(t))
            want_gradients(b, t);
}

/* Recording. */

static lehr_tensor *tensor_from(lehr_context *context, lehr_dtype dtype, const array *a) {
    lehr_tensor *tensor = lehr_tensor_create(context, dtype, (lehr_ints){a->shape.rank, a->shape.at});
    for (int64_t i = 0; i < a->count; i++)
        lehr_tensor_set(tensor, i, a->at[i]);
    return tensor;
}

static lehr_value record_operand(lehr_graph *g, const trial *t, int k) {
    if (!t->in[k].at)
        return LEHR_NO_VALUE;
    lehr_tensor *tensor = tensor_from(lehr_graph_context(g), operand_dtype(t, k), &t->in[k]);
    const lehr_ints shape = t->spec->in[k].shape;
    for (int axis = 0; axis < shape.count; axis++)
        if (shape.at[axis] < 0)
            lehr_mark_dynamic(tensor, axis, dynamic_axes[-shape.at[axis] - 1].name);
    return lehr_input(g, tensor);
}

static lehr_value weighed_sum(lehr_graph *g, lehr_value y, lehr_value noise) {
    const lehr_shape shape = lehr_shape_of(g, y);
    lehr_size count = lehr_fixed(1);
    for (int axis = 0; axis < shape.rank; axis++)
        count = lehr_size_mul(g, count, shape.size[axis]);
    const lehr_value weights = lehr_reshape(g, lehr_narrow(g, noise, 0, lehr_fixed(0), count), shape);
    return lehr_sum(g, lehr_mul(g, y, weights), LEHR_ALL_AXES, false);
}

static void record_trial(lehr_graph *g, trial *t, lehr_value noise) {
    lehr_value in[MAX_OPERANDS], yields[YIELDS];
    for (int k = 0; k < MAX_OPERANDS; k++)
        in[k] = record_operand(g, t, k);
    yields[RESULT] = t->spec->op->record(g, in, t->spec->with);
    for (int y = GRAD; y < YIELDS; y++)
        if (t->want[y].at) {
            const lehr_value loss = weighed_sum(g, yields[y < SECOND_GRAD ? RESULT : GRAD], noise);
            yields[y] = lehr_grad(g, loss, in[(y - GRAD) % MAX_OPERANDS]);
        }
    for (int y = RESULT; y < YIELDS; y++)
        if (t->want[y].at)
            t->got[y] = output_of(g, yields[y]);
}

/* Comparing. */

static void append_shape(lehr_text *text, lehr_ints shape) {
    lehr_append(text, " [");
    for (int axis = 0; axis < shape.count; axis++)
        lehr_append(text, "%s%" PRId64, axis ? "," : "", shape.at[axis]);
    lehr_append(text, "]");
}

static const char *describe(const batch *b, const trial *t) {
    lehr_text text = {.arena = b->arena};
    lehr_append(&text, "row %d, %s of %s", t->row, t->spec->name, lehr_dtype_name(t->dtype));
    for (int k = 0; k < MAX_OPERANDS; k++)
        if (t->in[k].at)
            append_shape(&text, (lehr_ints){t->in[k].shape.rank, t->in[k].shape.at});
    return lehr_string(&text);
}

/* Operands are of order 1, and a sum's rounding error follows the size of its terms, however they cancel. */
static double typical_size(const array *a) {
    double squares = 0;
    for (int64_t i = 0; i < a->count; i++)
        if (isfinite(a->at[i]))
            squares += a->at[i] * a->at[i];
    return a->count ? fmax(1, sqrt(squares / (double)a->count)) : 1;
}

static double tolerance(const trial *t, const target *on, int y, lehr_dtype dtype, double want, double typical) {
    if (!is_float(dtype))
        return 0;
    if (on->uses_tf32) /* each operand keeps 11 bits */
        return 4e-3 * (typical + fabs(want));
    const bool single = dtype == LEHR_F32;
    if (y == RESULT && t->spec->ulps)
        return t->spec->ulps * (single ? FLT_EPSILON : DBL_EPSILON) * fabs(want) + (single ? FLT_MIN : DBL_MIN);
    const double of_differences = y == RESULT ? 1e-13 : y < SECOND_GRAD ? 1e-7 : 1e-5;
    return fmax(of_differences, single ? 1e-5 : 0) * (typical + fabs(want));
}

/* NULL if the yield is right. */
static const char *fault_of(const batch *b, const trial *t, const target *on, int y) {
    const array *want = &t->want[y];
    const lehr_tensor *got = t->got[y];
    const lehr_dtype dtype = y == RESULT ? result_dtype(t) : operand_dtype(t, (y - GRAD) % MAX_OPERANDS);
    if (lehr_tensor_dtype(got) != dtype)
        return lehr_format(b->arena, "is %s, want %s", lehr_dtype_name(lehr_tensor_dtype(got)), lehr_dtype_name(dtype));
    const lehr_ints shape = lehr_tensor_shape(got);
    if (shape.count != want->shape.rank)
        return lehr_format(b->arena, "has rank %d, want %d", shape.count, want->shape.rank);
    for (int axis = 0; axis < shape.count; axis++)
        if (shape.at[axis] != want->shape.at[axis])
            return lehr_format(b->arena, "has %" PRId64 " on axis %d, want %" PRId64, shape.at[axis], axis,
                               want->shape.at[axis]);
    const double typical = typical_size(want);
    for (int64_t i = 0; i < want->count; i++) {
        const double found = lehr_tensor_get(got, i), wanted = stored_as(dtype, want->at[i]);
        if (!is_close(found, wanted, tolerance(t, on, y, dtype, wanted, typical)))
            return lehr_format(b->arena, "has %.17g at %" PRId64 ", want %.17g", found, i, wanted);
    }
    return NULL;
}

static int count_faults(const batch *b, const trial *t, const target *on) {
    static const char *const names[YIELDS] = {"the result",       "gradient 0",        "gradient 1",
                                              "gradient 2",       "second gradient 0", "second gradient 1",
                                              "second gradient 2"};
    int faults = 0;
    for (int y = RESULT; y < YIELDS; y++) {
        const char *fault = t->want[y].at ? fault_of(b, t, on, y) : NULL;
        if (fault)
            print_error("%s: %s: %s %s\n", on->name, describe(b, t), names[y], fault);
        faults += fault != NULL;
    }
    return faults;
}

static int run_batch(batch *b, lehr_context *context, const target *on) {
    lehr_graph *g = lehr_begin(context);
    const lehr_value noise = lehr_input(g, tensor_from(context, is_float(b->dtype) ? b->dtype : LEHR_F32, &b->noise));
    LEHR_EACH (t, b->trials) {
        record_trial(g, t, noise);
        if (lehr_failed(context))
            fail_msg("%s: %s", describe(b, t), lehr_error_message(context));
    }
    if (lehr_run(g) != LEHR_OK)
        fail_msg("%s, %s, round %d: %s", on->name, lehr_dtype_name(b->dtype), b->round, lehr_error_message(context));
    assert_int_equal(lehr_graph_count(context), 1);
    int faults = 0;
    LEHR_EACH (t, b->trials)
        faults += count_faults(b, t, on);
    return faults;
}

static int rounds_of(const op_case *cases, int count) {
    for (int row = 0; row < count; row++)
        for (int k = 0; k < MAX_OPERANDS; k++)
            for (int axis = 0; axis < cases[row].in[k].shape.count; axis++)
                if (cases[row].in[k].shape.at[axis] < 0)
                    return ROUNDS;
    return 1;
}

/* The eager backend has its turn beside the CPU. */
static bool is_wanted(const target *on, lehr_dtype dtype, unsigned flags) {
    return (on->backend == LEHR_BACKEND_EAGER ? LEHR_BACKEND_CPU : on->backend) == compiled_backend() &&
           (!on->wanted_by || (dtype == LEHR_F32 && (flags & on->wanted_by)));
}

static int check_dtype(const op_case *cases, int count, lehr_dtype dtype, unsigned flags) {
    scratch *s = scratch_create();
    lehr_context *contexts[LEHR_LENGTH(targets)] = {0};
    for (int i = 0; i < LEHR_LENGTH(targets); i++) {
        if (!is_wanted(&targets[i], dtype, flags))
            continue;
        if (targets[i].isa)
            scratch_setenv(s, "LEHR_ISA", targets[i].isa);
        contexts[i] = open_context(targets[i].backend);
        if (targets[i].uses_tf32)
            lehr_set_tf32(contexts[i], LEHR_TF32_ALWAYS);
    }
    int faults = 0;
    for (int round = 0; round < rounds_of(cases, count); round++) {
        batch b = {.arena = &s->arena, .dtype = dtype, .round = round};
        prepare(&b, cases, count);
        for (int i = 0; i < LEHR_LENGTH(targets); i++)
            faults += contexts[i] ? run_batch(&b, contexts[i], &targets[i]) : 0;
    }
    scratch_destroy(s);
    for (int i = 0; i < LEHR_LENGTH(targets); i++)
        if (contexts[i])
            close_context(contexts[i]);
    return faults;
}

void check_op_table(const op_case *cases, int count, unsigned dtypes) {
    int faults = 0;
    for (int dtype = LEHR_F32; dtype <= LEHR_BOOL; dtype++)
        if (dtypes >> dtype & 1U)
            faults += check_dtype(cases, count, (lehr_dtype)dtype, dtypes);
    assert_int_equal(faults, 0);
}
