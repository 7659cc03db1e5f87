/* Attention as calls of kernels/attention.cuh: one forward, and two backward. */
#include "ops/attention.h"

#include "backend/cuda/emitter.h"
#include "backend/cuda/plan.h"
#include "backend/cuda/vector_access.h"
#include "base/integers.h"

#define TEXT(...) LEHR_TEXT(e, __VA_ARGS__)

/* These are as in the header. */
enum { THREADS = 128, OWN = 64 };
enum { Q = LEHR_ATTENTION_Q, K = LEHR_ATTENTION_K, V = LEHR_ATTENTION_V };

static const lehr_function_family family = {"attention", "attention.cuh", .per_module = 1, .needs_registers = true};

typedef enum { FORWARD, OF_QUERIES, OF_KEYS } pass_kind;

/* One launch. It has a block for each OWN rows of each head, and for each chunk of columns. */
typedef struct {
    const lehr_gpu_call *call;
    lehr_size heads, rows, columns;
} pass;

typedef struct {
    pass passes[2];
    int count, width;
} gpu_attention;

typedef struct {
    lehr_gpu_compilation *c;
    const lehr_attention_attributes *a;
    const lehr_strided *operand, *result;
    lehr_dtype dtype; /* of q, k and v */
    int width;        /* of a tile */
    bool is_chunked;
} attention;

static const lehr_loops in_lambda = LEHR_LOOP(LEHR_LOOP_ROW);

static lehr_size rows_of(const lehr_strided *x) { return x->type.size[x->type.rank - 2]; }
static lehr_size columns_of(const lehr_strided *x) { return x->type.size[x->type.rank - 1]; }
static lehr_size heads_of(const attention *t, const lehr_strided *x) {
    return lehr_axes_count(t->c->g->sizes, &x->type, lehr_every_axis(x->type.rank - 2));
}

static bool is_aligned(const attention *t, const lehr_strided *x) {
    const int last = x->type.rank - 1, vector = LEHR_VECTOR_BYTES / (int)lehr_dtype_bytes(x->type.dtype);
    bool is_so = t->c->program->gpu->uses.vectors && lehr_is_aligned(x->buffer, LEHR_VECTOR_BYTES) &&
                 lehr_is(x->stride[last], 1) && lehr_is_multiple(t->c, columns_of(x), vector) &&
                 lehr_is_multiple(t->c, x->start, vector);
    for (int axis = 0; axis < last; axis++)
        is_so = is_so && lehr_is_multiple(t->c, x->stride[axis], vector);
    return is_so;
}

/* Sets a field of the head `h` to the array's head of that number. */
static void write_matrix(const attention *t, lehr_cuda_emitter *e, const char *field, const lehr_strided *x,
                         const char *number) {
    if (!x->buffer)
        return;
    const int rows = x->type.rank - 2;
    const lehr_size sizes[] = {rows_of(x), columns_of(x), x->stride[rows], x->stride[rows + 1]};
    lehr_text list = {.arena = e->printer.arena};
    for (int i = 0; i < LEHR_LENGTH(sizes); i++)
        lehr_append(&list, "(index)(%s), ", lehr_cuda_index(e, sizes[i]).text);
    lehr_put(&e->printer, in_lambda, "h.%s = {&%s, %s%s};", field, lehr_cuda_element(e, x->buffer, x->start).text,
             list.chars, is_aligned(t, x) ? "true" : "false");
    lehr_put(&e->printer, in_lambda, "rest = %s;", number);
    for (int axis = rows - 1; axis >= 0; axis--) {
        const char *digit = axis ? TEXT("take_digit(rest, %s)", lehr_cuda_index(e, x->type.size[axis]).text) : "rest";
        lehr_put(&e->printer, in_lambda, "h.%s.start += %s * (%s);", field, digit,
                 lehr_cuda_index(e, x->stride[axis]).text);
    }
}

static void write_head_at(const attention *t, lehr_cuda_emitter *e, pass_kind kind) {
    lehr_put(&e->printer, in_lambda, "head_of<%s> h{};", lehr_cuda_type(t->dtype));
    lehr_put(&e->printer, in_lambda, "index rest;");
    write_matrix(t, e, "q", &t->operand[Q], "of_queries");
    write_matrix(t, e, "k", &t->operand[K], "of_keys");
    write_matrix(t, e, "v", &t->operand[V], "of_keys");
    if (t->a->has_bias)
        write_matrix(t, e, "bias", &t->operand[LEHR_ATTENTION_BIAS], "of_queries");
    if (kind == FORWARD) {
        write_matrix(t, e, "y", &t->result[0], "of_queries");
        write_matrix(t, e, "normalizer", &t->result[1], "of_queries");
    } else {
        write_matrix(t, e, "dy", &t->operand[LEHR_ATTENTION_DY], "of_queries");
        write_matrix(t, e, "delta", &t->operand[LEHR_ATTENTION_DELTA], "of_queries");
        write_matrix(t, e, "normalizer", &t->operand[LEHR_ATTENTION_NORMALIZER], "of_queries");
    }
    if (kind == OF_QUERIES)
        write_matrix(t, e, "dq", &t->result[Q], "of_queries");
    if (kind == OF_KEYS) {
        write_matrix(t, e, "dk", &t->result[K], "of_keys");
        write_matrix(t, e, "dv", &t->result[V], "of_keys");
    }
    lehr_put(&e->printer, in_lambda, "return h;");
    lehr_close_lambda(e, LEHR_LOOP_ROW, "head_at", "index of_queries, index of_keys");
}

/* The values of operands from `first` to `last`, each of which is one number. */
static const char *numbers_text(const attention *t, lehr_cuda_emitter *e, int first, int last) {
    lehr_text list = {.arena = e->printer.arena};
    for (const lehr_strided *x = &t->operand[first]; x <= &t->operand[last]; x++)
        lehr_append(&list, "%s, ", lehr_cuda_element(e, x->buffer, x->start).text);
    return lehr_string(&list);
}

static const char *truth(bool value) { return value ? "true" : "false"; }

/* How a block goes through the other side's rows. */
typedef struct {
    int step, stages;
    bool on_tensor_cores;
} pipeline;

static int shared_bytes_for(const attention *t, pass_kind kind, pipeline p) {
    const int rows = (kind == FORWARD ? OWN : 2 * OWN) + p.stages * 2 * p.step;
    const int weights = p.on_tensor_cores ? 0 : OWN * (p.step + 8) * (int)sizeof(float);
    return weights + rows * (t->width * (int)lehr_dtype_bytes(t->dtype) + LEHR_VECTOR_BYTES);
}

/* A longer step would not leave a wide head's gradients within the registers, or the 99 KB that some GPUs give a block.
 * A second stage is for blocks of which three still fit a multiprocessor. */
static pipeline pipeline_for(const attention *t, pass_kind kind) {
    enum { WIDE_HEAD = 96, MOST_BYTES_WITH_TWO_STAGES = 72 << 10 };
    const bool is_half = lehr_is_half(t->dtype);
    pipeline p = {.step = kind != FORWARD && t->width > WIDE_HEAD               ? 16
                          : kind == FORWARD && is_half && t->width <= WIDE_HEAD ? 64
                                                                                : 32,
                  .stages = 2,
                  .on_tensor_cores = is_half || t->c->g->tf32 == LEHR_TF32_ALWAYS};
    if (t->is_chunked || shared_bytes_for(t, kind, p) > MOST_BYTES_WITH_TWO_STAGES)
        p.stages = 1;
    return p;
}

static pass emit_pass(const attention *t, pass_kind kind) {
    static const char *const names[] = {"forward", "gradient_of_queries", "gradient_of_keys"};
    lehr_sizes *sizes = t->c->g->sizes;
    const lehr_strided *q = &t->operand[Q], *k = &t->operand[K], *v = &t->operand[V];
    const pipeline p = pipeline_for(t, kind);
    lehr_cuda_emitter *e = lehr_start_function(t->c);
    write_head_at(t, e, kind);
    const char *scale = numbers_text(t, e, LEHR_ATTENTION_SCALE, LEHR_ATTENTION_SCALE);
    const char *group = lehr_cuda_index(e, lehr_sizes_div(sizes, heads_of(t, q), heads_of(t, k))).text;
    const char *drop = t->a->has_dropout ? numbers_text(t, e, LEHR_ATTENTION_DROP_KEY, LEHR_ATTENTION_DROP_BOOST) : "";
    lehr_note_index(e, heads_of(t, q));
    lehr_put(&e->printer, 0, "attention<%s, %d, %d, %d, %s, %s, %s, %s, %s>{%s(index)(%s), {%s}}.%s(head_at);",
             lehr_cuda_type(t->dtype), t->width, p.step, p.stages, truth(t->is_chunked), truth(p.on_tensor_cores),
             truth(t->a->is_causal), truth(t->a->has_bias), truth(t->a->has_dropout), scale, group, drop, names[kind]);
    const lehr_strided *owned = kind == OF_KEYS ? k : q;
    return (pass){lehr_finish_function(e, &family, THREADS, shared_bytes_for(t, kind, p), (const char *[]){NULL}),
                  heads_of(t, owned), rows_of(owned),
                  kind == FORWARD      ? columns_of(v)
                  : kind == OF_QUERIES ? columns_of(q)
                                       : lehr_sizes_max(sizes, columns_of(k), columns_of(v))};
}

static void plan_attention(lehr_gpu_plan *plan, const void *details) {
    const gpu_attention *t = details;
    for (const pass *p = t->passes; p < t->passes + t->count; p++) {
        const int64_t chunks = lehr_max(lehr_ceil_div(lehr_planned(plan, p->columns), t->width), 1);
        const int64_t blocks = lehr_planned(plan, p->heads) * lehr_ceil_div(lehr_planned(plan, p->rows), OWN) * chunks;
        lehr_add_launch(plan, p->call, blocks, NULL);
    }
}

void lehr_compile_attention(lehr_gpu_compilation *c, const lehr_invocation *invocation) {
    enum { WIDEST = 128, CHUNK = 64, GRAIN = 16 };
    attention t = {c, invocation->node->attributes, invocation->arrays, invocation->arrays + invocation->operand_count};
    const lehr_size widest = lehr_sizes_max(c->g->sizes, columns_of(&t.operand[K]), columns_of(&t.operand[V]));
    t.dtype = t.operand[Q].type.dtype;
    t.is_chunked = !lehr_at_most(widest, WIDEST);
    t.width = t.is_chunked ? CHUNK : (int)lehr_round_up(lehr_max(widest.code, 1), GRAIN);
    gpu_attention compiled = {.width = t.width};
    if (invocation->node->op == &lehr_op_attention) {
        compiled.passes[compiled.count++] = emit_pass(&t, FORWARD);
    } else {
        if (t.result[Q].buffer)
            compiled.passes[compiled.count++] = emit_pass(&t, OF_QUERIES);
        if (t.result[K].buffer || t.result[V].buffer)
            compiled.passes[compiled.count++] = emit_pass(&t, OF_KEYS);
    }
    lehr_plan_with(c, plan_attention, &compiled, sizeof compiled);
}
