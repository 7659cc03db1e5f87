/* scatter_add as calls of kernels/scatter.cuh: a sort of its items by place, and then a sum for each place. */
#include "backend/cuda/emitter.h"
#include "backend/cuda/plan.h"
#include "base/integers.h"

#define TEXT(...) LEHR_TEXT(e, __VA_ARGS__)

/* These are as in the header. */
enum { THREADS = 256, FIRST_RUN = 1024, WORDS_OF_ENTRY = 2 };

static const lehr_function_family family = {"scatter", "scatter.cuh", .per_module = 12};

typedef struct {
    const lehr_gpu_call *sort, *merge, *add;
    lehr_size items, width;
} gpu_scatter;

typedef struct {
    lehr_gpu_compilation *c;
    const lehr_kernel *k;
    bool moves_rows; /* an item is a whole row, since all of its columns have one index */
    lehr_size items, width;
    const lehr_buffer *entries; /* two lists, which the sort goes back and forth between */
} scatter;

static const lehr_loops in_row = LEHR_LOOP(LEHR_LOOP_ROW), in_element = LEHR_LOOP(LEHR_LOOP_COLUMN);

static void open_lambda(const scatter *s, lehr_cuda_emitter *e) {
    lehr_put(&e->printer, in_row, "const index i1 = %s, i0 = item;",
             s->moves_rows ? "column" : TEXT("take_digit(item, %s)", lehr_cuda_index(e, s->k->columns).text));
}

static void close_lambda(lehr_cuda_emitter *e, const char *name, const char *result) {
    lehr_put(&e->printer, in_element, "return %s;", result);
    lehr_close_loop(&e->printer, LEHR_LOOP_COLUMN, in_row, "/* the one element */");
    lehr_close_lambda(e, LEHR_LOOP_ROW, name, "index item, index column");
}

/* Defines `items`, and `sorted` as the list on that side. */
static lehr_cuda_emitter *start_function(const scatter *s) {
    lehr_cuda_emitter *e = lehr_start_function(s->c);
    lehr_put(&e->printer, 0, "const index items = %s;", lehr_cuda_index(e, s->items).text);
    lehr_put(&e->printer, 0, "entry *const lists = (entry *)%s, *const sorted = lists + side * items;",
             lehr_cuda_pointer(e, s->entries));
    return e;
}

static const lehr_gpu_call *emit_sort(const scatter *s) {
    const lehr_statement *add = s->k->statements.at;
    lehr_cuda_emitter *e = start_function(s);
    open_lambda(s, e);
    const char *guard = lehr_value_code(&e->printer, add->guard).text;
    close_lambda(e, "place_of", TEXT("%s ? %s : -1", guard, lehr_cuda_index(e, add->index).text));
    lehr_put(&e->printer, 0, "sort_first_runs(sorted, items, place_of);");
    return lehr_finish_function(e, &family, THREADS, 0, (const char *[]){"side", NULL});
}

static const lehr_gpu_call *emit_merge(const scatter *s) {
    lehr_cuda_emitter *e = start_function(s);
    lehr_put(&e->printer, 0, "merge_runs(sorted, lists + !side * items, items, run);");
    return lehr_finish_function(e, &family, THREADS, 0, (const char *[]){"side", "run", NULL});
}

static const lehr_gpu_call *emit_add(const scatter *s) {
    const lehr_statement *add = s->k->statements.at;
    lehr_cuda_emitter *e = start_function(s);
    lehr_note_index(e, lehr_sizes_mul(s->c->g->sizes, s->items, s->width));
    open_lambda(s, e);
    close_lambda(e, "target_of", TEXT("&%s", lehr_cuda_element(e, add->buffer, add->index).text));
    open_lambda(s, e);
    close_lambda(e, "term_of", lehr_value_code(&e->printer, add->value).text);
    lehr_put(&e->printer, 0, "add_runs(sorted, items, %s, target_of, term_of);", lehr_cuda_index(e, s->width).text);
    return lehr_finish_function(e, &family, THREADS, 0, (const char *[]){"side", NULL});
}

static void plan_scatter(lehr_gpu_plan *plan, const void *details) {
    const gpu_scatter *s = details;
    const int64_t items = lehr_planned(plan, s->items), width = lehr_planned(plan, s->width);
    if (width == 0)
        return;
    int64_t side = 0;
    lehr_add_launch(plan, s->sort, lehr_ceil_div(items, FIRST_RUN), &side);
    for (int64_t run = FIRST_RUN; run < items; run *= 2, side = !side)
        lehr_add_launch(plan, s->merge, lehr_ceil_div(items, THREADS), (int64_t[]){side, run});
    lehr_add_launch(plan, s->add, lehr_ceil_div(items * width, THREADS), &side);
}

void lehr_compile_scatter(lehr_gpu_compilation *c, const lehr_kernel *k) {
    if (!k->whole_rows && !k->whole_columns) { /* no two elements can land on one place */
        lehr_compile_loop(c, k);
        return;
    }
    lehr_sizes *sizes = c->g->sizes;
    scatter s = {c, k, !k->whole_rows && !(k->statements.at->guard->loops & LEHR_LOOP(LEHR_LOOP_COLUMN))};
    s.items = s.moves_rows ? k->rows : lehr_sizes_mul(sizes, k->rows, k->columns);
    s.width = s.moves_rows ? k->columns : lehr_fixed(1);
    s.entries = lehr_new_scratch(c, LEHR_I64, lehr_sizes_mul(sizes, s.items, lehr_fixed(2L * WORDS_OF_ENTRY)));
    gpu_scatter compiled = {.items = s.items, .width = s.width};
    compiled.sort = emit_sort(&s);
    compiled.merge = lehr_at_most(s.items, FIRST_RUN) ? NULL : emit_merge(&s);
    compiled.add = emit_add(&s);
    lehr_plan_with(c, plan_scatter, &compiled, sizeof compiled);
}
