/* Loops as launches: how many rows each block takes, and the function of several loops that share a launch. */
#include <string.h>

#include "backend/cuda/loop.h"
#include "backend/cuda/plan.h"
#include "base/integers.h"

#define TEXT(...) LEHR_TEXT(e, __VA_ARGS__)

static const lehr_function_family family = {"loop", "loop.cuh", .per_module = 16};
static const char *const settings[] = {"rows_per_block", NULL};

/* The struct of that name in kernels/loop.cuh. */
typedef struct {
    int64_t first_block, code, rows_per_block, buffers, symbols;
} merged_loop;

enum { WORDS_OF_MERGED_LOOP = sizeof(merged_loop) / sizeof(int64_t) };

typedef struct {
    const lehr_gpu_call *call;
    int count;
    lehr_loop_space *spaces;
    merged_loop *merged; /* if there are several */
} loop_launch;

static int threads_of(const lehr_gpu_loop *loop) { return loop->space.shape.lanes * loop->space.shape.depth; }

/* The plan */

static int64_t rows_per_team(const lehr_loop_space *s, int64_t rows, int64_t column_blocks) {
    enum { BLOCKS = 4 * LEHR_ENOUGH_BLOCKS, FEWEST_PER_SLOT = 8, MOST_WITHOUT_SLOTS = 8 };
    const int64_t share = lehr_ceil_div(rows, s->shape.depth) / lehr_ceil_div(BLOCKS, column_blocks);
    if (!lehr_is(s->slots, 0))
        return lehr_bound(share, FEWEST_PER_SLOT, LEHR_MOST_F32_TERMS);
    return s->whole_rows ? 1 : lehr_bound(share, 1, MOST_WITHOUT_SLOTS);
}

/* Sets the loop's slots, and returns its blocks. */
static int64_t cut_into_blocks(lehr_gpu_plan *plan, const lehr_loop_space *s, int64_t *rows_per_block) {
    const int64_t rows = lehr_planned(plan, s->rows), columns_per_block = (int64_t)s->shape.lanes * s->shape.width;
    const int64_t column_blocks = s->whole_rows ? 1 : lehr_ceil_div(lehr_planned(plan, s->columns), columns_per_block);
    *rows_per_block =
        s->shape.shares_serial_loops ? 1 : s->shape.depth * rows_per_team(s, rows, lehr_max(column_blocks, 1));
    const int64_t regions = lehr_ceil_div(rows, *rows_per_block);
    lehr_set_symbol(plan, s->slots, regions * lehr_slots_per_region(s->whole_rows, s->shape));
    return regions * column_blocks;
}

static void plan_loops(lehr_gpu_plan *plan, const void *details) {
    const loop_launch *l = details;
    merged_loop *loops = LEHR_NEW(&plan->arena, merged_loop, l->count);
    int64_t blocks = 0;
    for (int i = 0; i < l->count; i++) {
        loops[i] = l->merged[i];
        loops[i].first_block = blocks;
        blocks += cut_into_blocks(plan, &l->spaces[i], &loops[i].rows_per_block);
    }
    lehr_add_launch(plan, l->call, blocks, l->count > 1 ? (const int64_t *)loops : &loops->rows_per_block);
}

/* The function */

int lehr_words_of_loop(const lehr_gpu_loop *loop) {
    return WORDS_OF_MERGED_LOOP + loop->emitter->printer.buffers.count + loop->emitter->printer.symbols.count;
}

static const lehr_gpu_call *finish_alone(const lehr_gpu_loop *loop) {
    lehr_cuda_emitter *e = loop->emitter;
    lehr_text *body = &e->printer.scope[0].text;
    const char *statements = lehr_string(body);
    *body = (lehr_text){.arena = body->arena};
    lehr_append(body, "    const index block_number = blockIdx.x;\n%s", statements);
    return lehr_finish_function(e, &family, threads_of(loop), 0, settings);
}

/* A statement that runs the loop `own` of the launch `all`. */
static const char *case_text(const lehr_gpu_loop *loop) {
    lehr_cuda_emitter *e = loop->emitter;
    const lehr_printer *p = &e->printer;
    lehr_text text = {.arena = p->arena};
    if (loop->space.whole_rows) /* with more threads, it would have more teams */
        lehr_append(&text, "if (threadIdx.x < %d) ", threads_of(loop));
    lehr_append(&text,
                "[](index block_number, %s) {\n%s    }(blockIdx.x - (unsigned)own.first_block, own.rows_per_block",
                lehr_parameters_text(e, settings), lehr_string(&p->scope[0].text));
    for (int i = 0; i < p->buffers.count; i++)
        lehr_append(&text, ", all.buffer<%s>(own, %d)", lehr_cuda_element_type(p->buffers.at[i]), i);
    for (int i = 0; i < p->symbols.count; i++)
        lehr_append(&text, ", all.symbol(own, %d)", i);
    return TEXT("%s);", lehr_string(&text));
}

/* Equal loops, such as the updates of equal layers, share their code. */
static const lehr_gpu_call *finish_together(lehr_gpu_compilation *c, const lehr_gpu_loop *const *loops, int count,
                                            merged_loop *merged) {
    lehr_arena *arena = c->g->arena;
    lehr_gpu_call *call = LEHR_NEW(&c->program->arena, lehr_gpu_call, 1);
    lehr_map first_with_text = {.arena = arena};
    lehr_text cases = {.arena = arena};
    int threads = 0, codes = 0;
    for (int i = 0; i < count; i++) {
        const char *text = case_text(loops[i]);
        void **first = lehr_map_slot(&first_with_text, text, strlen(text));
        if (!*first)
            lehr_append(&cases, "    case %d: %s\n    break;\n", codes, text);
        merged[i] = (merged_loop){.code = *first ? ((const merged_loop *)*first)->code : codes++,
                                  .buffers = call->buffers.count,
                                  .symbols = call->symbols.count};
        *first = &merged[i];
        lehr_add_arguments(call, loops[i]->emitter);
        threads = (int)lehr_max(threads, threads_of(loops[i]));
    }
    for (int i = 0; i < count; i++)
        merged[i].symbols += call->buffers.count;
    call->setting_count = count * WORDS_OF_MERGED_LOOP;
    const char *text =
        lehr_format(arena,
                    "(const __grid_constant__ merged_loops<%d, %d> all) {\n"
                    "    const merged_loop &own = all.of_block();\n"
                    "    switch ((int)own.code) {\n%s    }\n}\n",
                    count, (int)lehr_max(call->buffers.count + call->symbols.count, 1), lehr_string(&cases));
    call->function = lehr_add_function(&c->program->functions, (lehr_gpu_function){&family, text, threads});
    return call;
}

void lehr_finish_loops(lehr_gpu_compilation *c, const lehr_gpu_loop *const *loops, int count) {
    lehr_arena *kept = &c->program->arena;
    loop_launch l = {NULL, count, LEHR_NEW(kept, lehr_loop_space, count), LEHR_NEW(kept, merged_loop, count)};
    for (int i = 0; i < count; i++)
        l.spaces[i] = loops[i]->space;
    l.call = count == 1 ? finish_alone(loops[0]) : finish_together(c, loops, count, l.merged);
    lehr_plan_with(c, plan_loops, &l, sizeof l);
}
