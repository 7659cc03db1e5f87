#include "support/stages.h"

#include "backend/cpu/device.h"
#include "passes/passes.h"
#include "schedule/fuse.h"

lehr_value batch_in(lehr_graph *g, lehr_ints other_axes) {
    int64_t shape[LEHR_MAX_RANK] = {2};
    for (int i = 0; i < other_axes.count; i++)
        shape[1 + i] = other_axes.at[i];
    lehr_tensor *tensor = lehr_tensor_create(lehr_graph_context(g), LEHR_F32, (lehr_ints){1 + other_axes.count, shape});
    lehr_mark_dynamic(tensor, 0, "B");
    return lehr_input(g, tensor);
}

typedef struct {
    lehr_graph *recorded;
    void (*pass)(lehr_graph *g);
    const char *text;
    const lehr_schedule *schedule;
} work;

static void run_pass(void *argument) {
    work *w = argument;
    lehr_graph g = lehr_graph_copy(w->recorded, w->recorded->arena);
    g.target = lehr_cpu_device.target;
    if (w->pass)
        w->pass(&g);
    lehr_verify(&g, "the pass");
    w->text = lehr_graph_text(&g, g.arena);
}

static void fuse(void *argument) {
    work *w = argument;
    lehr_graph g = lehr_run_passes(w->recorded, lehr_cpu_device.target, w->recorded->arena, &(lehr_logger){0}, NULL);
    w->schedule = lehr_fuse(&g);
}

static work carry_out(void (*stage)(void *), work w) {
    if (lehr_stopped(w.recorded) || !lehr_protect(w.recorded->arena->error, stage, &w))
        fail_msg("%s", w.recorded->arena->error->message);
    return w;
}

const char *text_after(lehr_graph *g, void (*pass)(lehr_graph *g)) {
    return carry_out(run_pass, (work){.recorded = g, .pass = pass}).text;
}

const lehr_schedule *schedule_of(lehr_graph *g) { return carry_out(fuse, (work){.recorded = g}).schedule; }
