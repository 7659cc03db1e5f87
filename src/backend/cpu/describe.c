#include "backend/cpu/describe.h"

#include "passes/describer.h"
#include "schedule/describe.h"

/* A split sum's parts are its main work, and so are a tail's terms. */
static int64_t tasks_of(const lehr_plan *plan, const lehr_launch *l) {
    LEHR_EACH (round, plan->rounds)
        if (round->launch == l && round->kind != LEHR_ROUND_PACK)
            return round->tasks;
    return 0;
}

void lehr_cpu_describe(lehr_cpu_program *p, const lehr_graph *g, const lehr_schedule *schedule, const char *source,
                       lehr_description *description) {
    if (lehr_wants_listings(description)) {
        lehr_keep_listing(description, "schedule", "txt", lehr_schedule_text(schedule, g->arena));
        lehr_keep_listing(description, "kernels", "c", source);
    }
    const lehr_arguments sizes = {
        .symbols = description->symbols, .symbol_count = description->symbol_count, .error = g->arena->error};
    description->workspace_bytes = lehr_workspace_bytes(&p->base, &sizes);
    if (!p->plan.is_valid)
        return;
    lehr_kernel_report *reports = lehr_describe_schedule(description, LEHR_BACKEND_CPU, g, schedule, p->plan.symbols);
    for (int i = 0; i < p->kernel_count; i++)
        reports[i].tasks = tasks_of(&p->plan, &p->plan.launches[i]);
}
