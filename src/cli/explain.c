/* lehr explain. */
#include <stdlib.h>
#include <string.h>
#include <sys/ioctl.h>
#include <unistd.h>

#include <lehr/dist.h>

#include "base/files.h"
#include "cli/commands.h"
#include "cli/report_json.h"
#include "dist/simulated_ranks.h"
#include "recipe/plan.h"

/* A pager has the width of the terminal that standard error still reaches. */
static int terminal_columns(void) {
    enum { WITHOUT_TERMINAL = 120 };
    struct winsize size;
    const bool is_known = ioctl(STDOUT_FILENO, TIOCGWINSZ, &size) == 0 || ioctl(STDERR_FILENO, TIOCGWINSZ, &size) == 0;
    return is_known && size.ws_col > 0 ? size.ws_col : WITHOUT_TERMINAL;
}

static bool write_picture(const lehr_report *report, const char *path) {
    const char *dot = lehr_report_dot(report);
    lehr_error error = {0};
    return dot && (lehr_write_file(path, dot, strlen(dot), &error) ||
                   lehr_fail(report->context, error.status, "%s", error.message));
}

/* main checks standard output at the end. */
static void print_report(const lehr_report *report, bool as_json) {
    if (!as_json) {
        const char *text = lehr_report_text(report, terminal_columns());
        (void)fputs(text ? text : "", stdout);
        return;
    }
    char *json = lehr_report_json(report);
    if (json)
        puts(json);
    else
        lehr_fail(report->context, LEHR_ERROR_MEMORY, "out of memory; free some");
    free(json);
}

lehr_status lehr_print_explanation(lehr_context *context, lehr_graph *g, const lehr_command_line *arguments) {
    if (!g)
        return lehr_take_status(context);
    const lehr_report *report;
    const lehr_status status =
        lehr_explain(g, &(lehr_explain_options){.profile = arguments->profile, .dump = arguments->dump}, &report);
    if (status != LEHR_OK)
        return status;
    if (!arguments->dot || write_picture(report, arguments->dot))
        print_report(report, arguments->json);
    return lehr_take_status(context);
}

lehr_status lehr_explain_command(lehr_context *context, const lehr_command_line *arguments) {
    if (arguments->ranks > lehr_rank_count(context))
        lehr_simulate_ranks(context, arguments->ranks);
    lehr_run_plan plan;
    const lehr_request request = {LEHR_TO_EXPLAIN, arguments->operands[0], arguments->operands + 1,
                                  .argument_count = arguments->operand_count - 1};
    if (!lehr_read_plan(&plan, context, &request))
        return lehr_take_status(context);
    plan.only_compiles = !arguments->profile;
    if (!lehr_build_plan(&plan))
        return lehr_take_status(context);
    return lehr_print_explanation(context, lehr_record_step(lehr_plan_trainer(&plan, NULL, 0), true), arguments);
}
