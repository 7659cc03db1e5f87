/* The subcommands. Each prints its result on standard output, and leaves the reporting of an error to main. */
#ifndef LEHR_CLI_COMMANDS_H
#define LEHR_CLI_COMMANDS_H

#include <lehr/graph.h>

typedef struct {
    char **operands; /* at least one, if the command takes any */
    int operand_count;
    int literal_count;                                               /* how many of them followed "--" */
    const char *weights, *batches, *save, *dump, *dot, *trace;       /* NULL unless given */
    const char *device, *precision, *architecture, *system, *output; /* likewise */
    int rounds;
    int ranks, top, tokens; /* 0 unless given */
    double temperature, top_p;
    bool json, profile, fixed_sizes, shards_parameters;
} lehr_command_line;

lehr_status lehr_train_command(lehr_context *context, const lehr_command_line *arguments);
lehr_status lehr_eval_command(lehr_context *context, const lehr_command_line *arguments);
lehr_status lehr_predict_command(lehr_context *context, const lehr_command_line *arguments);
lehr_status lehr_explain_command(lehr_context *context, const lehr_command_line *arguments);
lehr_status lehr_bench_command(lehr_context *context, const lehr_command_line *arguments);
lehr_status lehr_doctor_command(lehr_context *context, const lehr_command_line *arguments);

/* Ends the recording, and prints what lehr explain would. `g` is NULL if it failed. */
lehr_status lehr_print_explanation(lehr_context *context, lehr_graph *g, const lehr_command_line *arguments);

/* The max_restarts that the recipe and the arguments of lehr train give. */
int lehr_max_restarts(const lehr_command_line *arguments);

#endif
