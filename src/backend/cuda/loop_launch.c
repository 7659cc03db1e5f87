/* Loops as launches: how many rows each block takes, and the functions of loops that share a launch. */
#include <string.h>

#include "backend/cuda/loop.h"
#include "backend/cuda/plan.h"
#include "base/integers.h"

#define TEXT(...) LEHR_TEXT(e, __VA_ARGS__)

static const lehr_function_family family = {"loop", "loop.cuh", .per_module = 8, .needs_registers = true};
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
    merged_loop *merged; /* NULL for a loop with a function of its own */
} loop_launch;

static int threads_of(const lehr_gpu_loop *loop) { return loop->space.shape.lanes * loop->space.shape.depth; }

/* The plan */

/* A thread that takes packs has more to prepare for its columns, and more bytes in flight, so there are fewer. */
static int64_t rows_per_team(const lehr_loop_space *s, int64_t rows, int64_t column_blocks) {
    enum { FEWEST_PER_SLOT = 8, MOST_WITHOUT_SLOTS = 8, ROWS_FOR_PACKS = 4 };
    const int64_t blocks = (int64_t)LEHR_ENOUGH_BLOCKS * (s->shape.width > 1 ? 2 : 4);
    const int64_t share = lehr_ceil_div(rows, s->shape.depth) / lehr_ceil_div(blocks, column_blocks);
    if (!lehr_is(s->slots, 0))
        return lehr_bound(share, FEWEST_PER_SLOT, LEHR_MOST_F32_TERMS);
    return s->whole_rows ? 1 : lehr_bound(share, s->shape.width > 1 ? ROWS_FOR_PACKS : 1, MOST_WITHOUT_SLOTS);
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

static void plan_alone(lehr_gpu_plan *plan, const void *details) {
    const loop_launch *l = details;
    int64_t rows_per_block;
    const int64_t blocks = cut_into_blocks(plan, l->spaces, &rows_per_block);
    lehr_add_launch(plan, l->call, blocks, &rows_per_block);
}

static void plan_merged(lehr_gpu_plan *plan, const void *details) {
    const loop_launch *l = details;
    int64_t *words = LEHR_NEW(&plan->arena, int64_t, l->call->setting_count), blocks = 0;
    words[0] = l->count;
    for (int64_t i = 0; i < l->count; i++) {
        merged_loop loop = l->merged[i];
        loop.first_block = blocks;
        blocks += cut_into_blocks(plan, &l->spaces[i], &loop.rows_per_block);
        memcpy(&words[1 + i * WORDS_OF_MERGED_LOOP], &loop, sizeof loop);
    }
    lehr_add_launch(plan, l->call, blocks, words);
}

/* The functions */

/* Each case of its switch is the code of some loops, such as the updates of equal layers. */
struct lehr_loop_function {
    LEHR_LIST(const char *) cases;
    int threads, words, most_loops; /* that any of its launches has */
    lehr_gpu_function *made;
};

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

/* -1 if the function lacks it. */
static int code_in(const lehr_loop_function *f, const char *text) {
    LEHR_EACH (known, f->cases)
        if (strcmp(*known, text) == 0)
            return (int)(known - f->cases.at);
    return -1;
}

static void add_case(lehr_arena *arena, lehr_loop_function *f, const char *text) {
    if (code_in(f, text) < 0)
        LEHR_PUSH(arena, f->cases, text);
}

/* How much code the launch would find in the function; 0 if that is under a third of its own, or if the function would
 * grow large. Each of its loops runs with the registers of the heaviest. */
static size_t shared_length(const lehr_loop_function *f, const lehr_loop_function *launch) {
    enum { MOST_CASES = 16 };
    size_t shared = 0, total = 0;
    int added = 0;
    LEHR_EACH (text, launch->cases) {
        const bool is_there = code_in(f, *text) >= 0;
        total += strlen(*text);
        shared += is_there ? strlen(*text) : 0;
        added += !is_there;
    }
    return 3 * shared >= total && (added == 0 || f->cases.count + added <= MOST_CASES) ? shared : 0;
}

/* Launches that have loops in common share a function, so that those are compiled once. */
lehr_loop_function *lehr_choose_loop_function(lehr_gpu_compilation *c, lehr_loop_functions *all, lehr_gpu_loops loops) {
    lehr_arena *arena = c->g->arena;
    lehr_loop_function own = {.words = 1}, *best = NULL;
    LEHR_EACH (loop, loops) {
        add_case(arena, &own, case_text(*loop));
        own.threads = (int)lehr_max(own.threads, threads_of(*loop));
        own.words += lehr_words_of_loop(*loop);
    }
    size_t most = 0;
    LEHR_EACH (f, *all) {
        const size_t shared = shared_length(*f, &own);
        best = shared > most ? *f : best;
        most = shared > most ? shared : most;
    }
    if (!best) {
        best = LEHR_NEW(arena, lehr_loop_function, 1);
        if (own.words <= LEHR_MOST_WORDS) /* else it is one loop, whose arguments are uploaded */
            LEHR_PUSH(arena, *all, best);
    }
    LEHR_EACH (text, own.cases)
        add_case(arena, best, *text);
    best->threads = (int)lehr_max(best->threads, own.threads);
    best->words = (int)lehr_max(best->words, own.words);
    best->most_loops = (int)lehr_max(best->most_loops, loops.count);
    return best;
}

static lehr_gpu_function *make_function(lehr_gpu_compilation *c, const lehr_loop_function *f) {
    lehr_text text = {.arena = c->g->arena};
    lehr_append(&text,
                "(const __grid_constant__ merged_loops<%d> all) {\n"
                "    const merged_loop own = all.of_block();\n"
                "    switch ((int)own.code) {\n",
                f->words);
    for (int code = 0; code < f->cases.count; code++)
        lehr_append(&text, "    case %d: %s\n    break;\n", code, f->cases.at[code]);
    lehr_append(&text, "    }\n}\n");
    return lehr_add_function(&c->program->functions, (lehr_gpu_function){&family, lehr_string(&text), f->threads});
}

static const lehr_gpu_call *finish_merged(lehr_gpu_compilation *c, lehr_loop_function *f, lehr_gpu_loops loops,
                                          merged_loop *merged) {
    if (!f->made)
        f->made = make_function(c, f);
    lehr_gpu_call *call = LEHR_NEW(&c->program->arena, lehr_gpu_call, 1);
    *call = (lehr_gpu_call){f->made, 1 + loops.count * WORDS_OF_MERGED_LOOP, f->words};
    for (int i = 0; i < loops.count; i++) {
        merged[i] = (merged_loop){.code = code_in(f, case_text(loops.at[i])),
                                  .buffers = call->setting_count + call->buffers.count,
                                  .symbols = call->setting_count + call->symbols.count};
        lehr_add_arguments(call, loops.at[i]->emitter);
    }
    for (int i = 0; i < loops.count; i++)
        merged[i].symbols += call->buffers.count;
    return call;
}

void lehr_finish_loops(lehr_gpu_compilation *c, lehr_loop_function *function, lehr_gpu_loops loops) {
    lehr_arena *kept = &c->program->arena;
    const bool is_alone = function->most_loops == 1;
    loop_launch l = {NULL, loops.count, LEHR_NEW(kept, lehr_loop_space, loops.count),
                     is_alone ? NULL : LEHR_NEW(kept, merged_loop, loops.count)};
    for (int i = 0; i < loops.count; i++)
        l.spaces[i] = loops.at[i]->space;
    l.call = is_alone ? finish_alone(loops.at[0]) : finish_merged(c, function, loops, l.merged);
    lehr_plan_with(c, is_alone ? plan_alone : plan_merged, &l, sizeof l);
}
