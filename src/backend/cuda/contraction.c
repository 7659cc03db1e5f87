/* A contraction as a call of kernels/contraction.cuh. This writes where the operands' elements lie, and the epilogue.
 */
#include <inttypes.h>
#include <string.h>

#include "backend/cuda/loop.h"
#include "backend/cuda/plain_product.h"
#include "backend/cuda/plan.h"
#include "backend/cuda/vector_access.h"
#include "base/integers.h"

#define TEXT(...) LEHR_TEXT(e, __VA_ARGS__)

/* These are as in the header. */
enum { THREADS = 128, SLICE_BYTES = 64 };
enum { WHOLE_SUM, PARTS, TOTAL_OF_PARTS };

static const lehr_function_family family = {"contraction", "contraction.cuh", .per_module = 1, .needs_registers = true};

typedef struct {
    const lehr_gpu_call *call;
    lehr_size batches, rows, columns, terms;
    int tile_rows, tile_columns, slice, slots_per_region;
    lehr_size slots, floats_of_parts;
    lehr_plain_product *plain; /* may be NULL */
} gpu_contraction;

/* Where elements lie. The position along row axis 2 is r2, and that along summed axis 0 is s0. */

typedef struct {
    lehr_cuda_emitter *e;
    const lehr_contraction *p;
    const lehr_product_form *form;
} geometry;

static const lehr_loops in_lambda = LEHR_LOOP(LEHR_LOOP_ROW);

static const char *size_text(lehr_cuda_emitter *e, lehr_size size) {
    const char *text = lehr_cuda_index(e, size).text;
    return lehr_is_fixed(size) ? text : TEXT("(%s)", text);
}

static bool is_of_sum(const geometry *g, const lehr_axis_group *group) { return group == &g->form->terms; }
static char letter_of(const geometry *g, const lehr_axis_group *group) { return is_of_sum(g, group) ? 's' : 'r'; }
static const lehr_product_axis *axis_of(const geometry *g, const lehr_axis_group *group, int i) {
    return &(is_of_sum(g, group) ? g->p->sum : g->p->row)[group->axis[i]];
}

/* Takes the variable `number` apart. */
static void write_positions(const geometry *g, const lehr_axis_group *group, const char *number, lehr_loops scope) {
    lehr_cuda_emitter *e = g->e;
    for (int i = group->rank - 1; i >= 0; i--) {
        const lehr_size extent = axis_of(g, group, i)->extent;
        const bool is_outermost = i == 0 || lehr_is(axis_of(g, group, i - 1)->extent, 1);
        lehr_put(&e->printer, scope, "const index %c%d = %s;", letter_of(g, group), group->axis[i],
                 lehr_is(extent, 1) ? "0"
                 : is_outermost     ? number
                                    : TEXT("take_digit(%s, %s)", number, size_text(e, extent)));
    }
}

/* " + r0 * 64 + r1 * 1" */
static const char *offset_text(const geometry *g, const lehr_axis_group *group, bool of_b) {
    lehr_text text = {.arena = g->e->printer.arena};
    for (int i = 0; i < group->rank; i++) {
        const lehr_size stride = of_b ? axis_of(g, group, i)->b_stride : axis_of(g, group, i)->a_stride;
        if (!lehr_is(stride, 0))
            lehr_append(&text, " + %c%d * %s", letter_of(g, group), group->axis[i], size_text(g->e, stride));
    }
    return lehr_string(&text);
}

static void write_share_of_a(const geometry *g, const lehr_axis_group *group, const char *name) {
    lehr_cuda_emitter *e = g->e;
    const bool of_sum = is_of_sum(g, group);
    lehr_text windows = {.arena = e->printer.arena};
    for (const lehr_product_window *w = g->p->window; w < g->p->window + g->p->window_count; w++)
        lehr_append(&windows, "%c%d * %" PRId64 " + (index)%" PRId64 ", ", letter_of(g, group),
                    of_sum ? w->sum_axis : w->row_axis, of_sum ? w->sum_factor : w->row_factor, of_sum ? 0 : w->shift);
    const char *start =
        of_sum ? "0" : TEXT("%s%s", size_text(e, g->p->a_start), offset_text(g, &g->form->batch, false));
    write_positions(g, group, "number", in_lambda);
    lehr_put(&e->printer, in_lambda, "return share<%d>{(index)(%s%s), %s};", g->p->window_count, start,
             offset_text(g, group, false), lehr_string(&windows));
    lehr_close_lambda(e, LEHR_LOOP_ROW, name, "index number");
}

static void note_reach_of(const geometry *g, const lehr_product_window *w) {
    lehr_sizes *s = g->e->c->g->sizes;
    const lehr_size rows = lehr_sizes_mul(s, g->p->row[w->row_axis].extent, lehr_fixed(imaxabs(w->row_factor)));
    const lehr_size terms = lehr_sizes_mul(s, g->p->sum[w->sum_axis].extent, lehr_fixed(imaxabs(w->sum_factor)));
    lehr_note_index(g->e, lehr_sizes_add(s, lehr_sizes_add(s, rows, terms), lehr_fixed(imaxabs(w->shift))));
}

static void write_element_of_a(const geometry *g) {
    lehr_cuda_emitter *e = g->e;
    lehr_put(&e->printer, in_lambda, "element e{at.offset, true};");
    for (int i = 0; i < g->p->window_count; i++) {
        const lehr_product_window *w = &g->p->window[i];
        const lehr_size end = lehr_sizes_mul(e->c->g->sizes, w->extent, lehr_fixed(w->divisor));
        note_reach_of(g, w);
        lehr_put(&e->printer, in_lambda, "e.add_window(at.window[%d], %" PRId64 ", %s, %s);", i, w->divisor,
                 size_text(e, end), size_text(e, w->a_stride));
    }
    lehr_put(&e->printer, in_lambda, "return e;");
    lehr_close_lambda(e, LEHR_LOOP_ROW, "a_element", TEXT("share<%d> at", g->p->window_count));
}

static void write_shares_of_b(const geometry *g) {
    lehr_cuda_emitter *e = g->e;
    const char *start = size_text(e, g->p->b_start), *batch = offset_text(g, &g->form->batch, true);
    lehr_put(&e->printer, in_lambda, "return share<0>{(index)(%s%s + column * %s)};", start, batch,
             size_text(e, g->p->b_column_stride));
    lehr_close_lambda(e, LEHR_LOOP_ROW, "b_column", "index column");
    write_positions(g, &g->form->terms, "number", in_lambda);
    lehr_put(&e->printer, in_lambda, "return share<0>{(index)(0%s)};", offset_text(g, &g->form->terms, true));
    lehr_close_lambda(e, LEHR_LOOP_ROW, "b_term", "index number");
}

/* The kernel counts through its row axes in their own order. Where the tile does too, the row is just its number. */
static void write_row_in_kernel(const geometry *g) {
    lehr_cuda_emitter *e = g->e;
    const lehr_axis_group *rows = &g->form->rows;
    const bool is_in_order = lehr_keeps_row_order(g->p, g->form);
    const char *row = is_in_order ? "number" : "0";
    for (int axis = 0; !is_in_order && axis < g->p->row_rank; axis++)
        row = TEXT("(%s * %s + r%d)", row, size_text(e, g->p->row[axis].extent), axis);
    if (!is_in_order)
        write_positions(g, rows, "number", in_lambda);
    lehr_put(&e->printer, in_lambda, "return %s;", row);
    lehr_close_lambda(e, LEHR_LOOP_ROW, "row_in_kernel", "index number");
}

static void write_geometry(const geometry *g) {
    lehr_put(&g->e->printer, 0, "index batch = product.batch;");
    write_positions(g, &g->form->batch, "batch", 0);
    write_share_of_a(g, &g->form->rows, "a_row");
    write_share_of_a(g, &g->form->terms, "a_term");
    write_element_of_a(g);
    write_shares_of_b(g);
    write_row_in_kernel(g);
}

/* The function */

static int stages_for(const lehr_product_form *form) { return form->a.lines + form->b.lines > 192 ? 3 : 4; }
static int bytes_of_slice(lehr_operand_form f) {
    return f.along_terms ? f.lines * (SLICE_BYTES + SLICE_BYTES / 4) : SLICE_BYTES * (f.lines + 8);
}

static int shared_bytes_for(const lehr_product_form *form) {
    const int slices = stages_for(form) * (bytes_of_slice(form->a) + bytes_of_slice(form->b));
    return (int)lehr_max(slices, (int64_t)sizeof(float) * form->a.lines * (form->b.lines + 8));
}

static const char *copies_text(lehr_cuda_emitter *e, lehr_operand_form f, lehr_dtype dtype) {
    return TEXT("copies<%s, %d, %s, %d>", lehr_cuda_type(dtype), f.lines, f.along_terms ? "true" : "false", f.width);
}

static void write_product(lehr_cuda_emitter *e, const lehr_kernel *k, const lehr_product_form *form,
                          const lehr_buffer *parts) {
    const lehr_contraction *p = k->contraction;
    const bool on_tensor_cores = lehr_is_half(p->dtype) || lehr_uses_tf32(e->c, p);
    const lehr_size sizes[] = {form->batch.extent, form->rows.extent,       k->columns,
                               form->terms.extent, form->rows.per_position, form->terms.per_position};
    lehr_text list = {.arena = e->printer.arena};
    for (int i = 0; i < LEHR_LENGTH(sizes); i++)
        lehr_append(&list, "(index)%s, ", size_text(e, sizes[i]));
    lehr_put(&e->printer, 0, "const contraction<%s, %s, %d, %d, %s, %d> product(", copies_text(e, form->a, p->dtype),
             copies_text(e, form->b, p->dtype), (int)lehr_max(form->b.lines / 2, 16), stages_for(form),
             on_tensor_cores ? "true" : "false", shared_bytes_for(form));
    lehr_put(&e->printer, 0, "    {%s}, {(index)phase, (index)rows_per_block, (index)terms_per_part, %s});", list.chars,
             lehr_cuda_pointer(e, parts));
    write_geometry(&(geometry){e, p, form});
    const char *a = lehr_cuda_pointer(e, p->a), *b = lehr_cuda_pointer(e, p->b);
    lehr_put(&e->printer, 0, "if (!product.compute(source_in(%s, a_row, a_term, a_element),", a);
    lehr_put(&e->printer, 0, "                     source_in(%s, b_column, b_term, without_windows{}))) return;", b);
    lehr_put(&e->printer, 0, "const region block = product.block;");
}

/* The plan */

static int64_t parts_for(int64_t tiles, int64_t terms) {
    enum { FEWEST_TERMS = 256 };
    return tiles == 0 || 2 * tiles >= LEHR_ENOUGH_BLOCKS
               ? 1
               : lehr_bound(terms / FEWEST_TERMS, 1, LEHR_ENOUGH_BLOCKS / tiles);
}

static int64_t tiles_of(const lehr_gpu_plan *plan, const gpu_contraction *p) {
    return lehr_planned(plan, p->batches) * lehr_ceil_div(lehr_planned(plan, p->rows), p->tile_rows) *
           lehr_ceil_div(lehr_planned(plan, p->columns), p->tile_columns);
}

/* The library's result is the output, or else the one part of a sum, to which a second launch applies the epilogue. */
static void plan_with_library(lehr_gpu_plan *plan, const gpu_contraction *p, lehr_library_product *product) {
    const int64_t rows = lehr_planned(plan, p->rows), columns = lehr_planned(plan, p->columns);
    const int64_t terms = lehr_round_up(lehr_planned(plan, p->terms), p->slice), tiles = tiles_of(plan, p);
    const bool has_epilogue = p->plain->result == p->plain->parts;
    product->first_elements = lehr_min(rows, p->tile_rows) * columns;
    lehr_set_symbol(plan, p->slots, lehr_ceil_div(rows, p->tile_rows) * p->slots_per_region);
    lehr_set_symbol(plan, p->floats_of_parts, has_epilogue ? rows * columns : product->first_elements);
    product->first_tiles = lehr_make_launch(plan, p->call, lehr_ceil_div(columns, p->tile_columns),
                                            (int64_t[]){PARTS, p->tile_rows, terms});
    lehr_add_launch(plan, p->call, tiles, (int64_t[]){has_epilogue ? PARTS : WHOLE_SUM, p->tile_rows, terms});
    plan->launches.at[plan->launches.count - 1].product = product;
    if (has_epilogue)
        lehr_add_launch(plan, p->call, tiles, (int64_t[]){TOTAL_OF_PARTS, p->tile_rows, terms});
}

static void plan_with_tiles(lehr_gpu_plan *plan, const gpu_contraction *p) {
    enum { FEWEST_ROWS = 4 };
    const int64_t batches = lehr_planned(plan, p->batches), rows = lehr_planned(plan, p->rows),
                  columns = lehr_planned(plan, p->columns), terms = lehr_planned(plan, p->terms);
    const int64_t column_blocks = lehr_ceil_div(columns, p->tile_columns), tiles = tiles_of(plan, p);
    const int64_t wanted_parts = plan->program->gpu->uses.splits ? parts_for(tiles, terms) : 1;
    const int64_t terms_per_part = lehr_round_up(lehr_max(lehr_ceil_div(terms, wanted_parts), 1), p->slice);
    const int64_t parts = lehr_ceil_div(terms, terms_per_part);
    const int64_t rows_per_block =
        parts <= 1 ? p->tile_rows
                   : lehr_bound(batches * rows * column_blocks / LEHR_ENOUGH_BLOCKS, FEWEST_ROWS, p->tile_rows);
    const int64_t regions = batches * lehr_ceil_div(rows, rows_per_block);
    lehr_set_symbol(plan, p->slots, regions * p->slots_per_region);
    lehr_set_symbol(plan, p->floats_of_parts, parts > 1 ? parts * batches * rows * columns : 0);
    if (parts > 1)
        lehr_add_launch(plan, p->call, parts * tiles, (int64_t[]){PARTS, p->tile_rows, terms_per_part});
    lehr_add_launch(plan, p->call, regions * column_blocks,
                    (int64_t[]){parts > 1 ? TOTAL_OF_PARTS : WHOLE_SUM, rows_per_block, terms_per_part});
}

static void plan_contraction(lehr_gpu_plan *plan, const void *details) {
    const gpu_contraction *p = details;
    lehr_library_product *product = p->plain ? lehr_plan_library_product(plan, p->plain) : NULL;
    if (product)
        plan_with_library(plan, p, product);
    else
        plan_with_tiles(plan, p);
}

/* The epilogue */

enum { WIDEST_PACK = LEHR_VECTOR_BYTES / sizeof(float) };

/* A heavy epilogue stays narrow, since it does not wait for memory. */
static lehr_loop_shape shape_of_epilogue(const lehr_gpu_compilation *c, const lehr_kernel *k, int tile_columns) {
    enum { CROSSING_LANES = 2 };
    if (k->whole_rows) {
        const int lanes = lehr_lanes_for_row(lehr_guess(c, k->columns));
        return (lehr_loop_shape){lanes, THREADS / lanes, 1};
    }
    const lehr_vector_form form = lehr_vector_form_of(c, k, WIDEST_PACK);
    if (form.crossing_bytes)
        return (lehr_loop_shape){CROSSING_LANES, THREADS / CROSSING_LANES, form.width, .sweeps_columns = true};
    const int width = form.cost <= 3 * LEHR_LIGHT_COST ? form.width : 1, lanes = tile_columns / width;
    return (lehr_loop_shape){lanes, THREADS / lanes, width};
}

/* Leaves the kernel only a store of its product, and returns a loop that does the rest. */
static lehr_kernel detach_epilogue(lehr_gpu_compilation *c, lehr_kernel *k) {
    lehr_exprs *x = &c->schedule->exprs;
    lehr_kernel loop = {.rows = k->rows, .columns = k->columns}, whole = *k;
    memset(&k->statements, 0, sizeof k->statements);
    const lehr_statement stored = lehr_store_in_scratch(c, k, lehr_expr_product(x));
    LEHR_EACH (s, whole.statements) {
        lehr_statement moved = *s;
        if (s->value->kind == LEHR_EXPR_PRODUCT)
            moved.value = lehr_expr_load(x, stored.buffer, stored.index, NULL);
        LEHR_PUSH(x->arena, loop.statements, moved);
    }
    return loop;
}

static void compile_tiles(lehr_gpu_compilation *c, const lehr_kernel *k, const lehr_product_form *form) {
    const lehr_loop_shape shape = shape_of_epilogue(c, k, form->b.lines);
    gpu_contraction compiled = {.batches = form->batch.extent,
                                .rows = form->rows.extent,
                                .columns = k->columns,
                                .terms = form->terms.extent,
                                .tile_rows = form->a.lines,
                                .tile_columns = form->b.lines,
                                .slice = SLICE_BYTES / (int)lehr_dtype_bytes(k->contraction->dtype),
                                .slots_per_region = lehr_slots_per_region(k->whole_rows, shape),
                                .slots = k->slots,
                                .floats_of_parts = lehr_new_planned_size(c)};
    const lehr_buffer *parts = lehr_new_scratch(c, LEHR_F32, compiled.floats_of_parts);
    lehr_cuda_emitter *e = lehr_start_function(c);
    write_product(e, k, form, parts);
    lehr_write_statements(e, k, shape);
    const char *const settings[] = {"phase", "rows_per_block", "terms_per_part", NULL};
    compiled.call = lehr_finish_function(e, &family, THREADS, shared_bytes_for(form), settings);
    compiled.plain = lehr_find_plain_product(c, k, form, parts);
    lehr_plan_with(c, plan_contraction, &compiled, sizeof compiled);
}

/* A tile of a convolution's weight gradient has one tap of many channels, and so no two neighbours in the weights. An
 * epilogue that updates them would use a sector for each element, so it becomes a loop of its own. */
void lehr_compile_contraction(lehr_gpu_compilation *c, const lehr_kernel *k) {
    lehr_contraction p = *k->contraction;
    lehr_kernel own = *k; /* which may get a packed B, and lose its epilogue */
    own.contraction = &p;
    lehr_product_form form = lehr_product_form_of(c, &own);
    if (form.b_is_scattered && !lehr_at_most(form.rows.extent, 2L * form.a.lines)) {
        lehr_pack_b(c, &p, &form, k->columns);
        form.b = lehr_form_of_b(c, &own, &form);
    }
    const bool scatters = p.window_count > 0 && !lehr_keeps_row_order(&p, &form) && form.batch.rank == 0 &&
                          lehr_vector_form_of(c, k, WIDEST_PACK).crossing_bytes > 0;
    const lehr_kernel rest = scatters ? detach_epilogue(c, &own) : (lehr_kernel){0};
    compile_tiles(c, &own, &form);
    if (scatters)
        lehr_compile_loop(c, &rest);
}
