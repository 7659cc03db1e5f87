/* The lehr command: its arguments, its help and its exit status. */
#include <errno.h>
#include <getopt.h>
#include <stdlib.h>
#include <string.h>

#include <lehr/explain.h>

#include "base/arena.h"
#include "base/environment.h"
#include "base/files.h"
#include "cli/commands.h"
#include "dist/launcher/launcher.h"
#include "dist/launcher/process.h"
#include "dist/launcher/stop.h"
#include "recipe/spelling.h"

enum { EXIT_USAGE = 2, GO_ON = -1, DEFAULT_ROUNDS = 3, MAX_COUNT = 1000000, MAX_RANKS = 65536 };

#define ARCHITECTURE_KEY "gpu_arch="

static const char general_help[] =
    "lehr trains neural networks on CPUs and GPUs. Each step compiles as one graph.\n"
    "\n"
    "usage: lehr train RECIPE.yaml [KEY=VALUE ...]    train what a recipe describes\n"
    "       lehr eval RUN [KEY=VALUE ...]             evaluate a trained model\n"
    "       lehr predict RUN FILE ... | TEXT          predict for a file, or continue a text\n"
    "       lehr explain RECIPE.yaml [KEY=VALUE ...]  show what its step compiles to\n"
    "       lehr bench WORKLOAD                       time a training step\n"
    "       lehr doctor                               test the CPU and each GPU\n"
    "       lehr COMMAND ... -n RANKS                 train, eval or bench in parallel\n"
    "       lehr COMMAND --help\n"
    "       lehr --version\n"
    "\n"
    "environment:\n"
    "  OMP_NUM_THREADS   threads for each rank; it never changes a result\n"
    "  LEHR_CACHE_DIR    where compiled code is kept\n"
    "  LEHR_CC           the C compiler\n"
    "  LEHR_LOG          topics to log, such as recompiles,kernels\n"
    "\n"
    "exit status: 0 done, 1 failed, 2 wrong usage or recipe, 75 a rank stalled\n";

static const char train_help[] = "usage: lehr train RECIPE.yaml [KEY=VALUE ...] [-n RANKS]\n"
                                 "\n"
                                 "Trains a recipe, and writes the weights, the logs, checkpoints and a report to\n"
                                 "the folder OUT. The results of an earlier run there move to OUT/earlier/N.\n"
                                 "Ctrl-C saves a checkpoint and stops, and resume=true continues from it.\n"
                                 "\n"
                                 "  -n RANKS       share each batch among RANKS processes, which divide the cores.\n"
                                 "                 For several hosts, see docs/distributed.md.\n"
                                 "  --trace FILE   write a Chrome trace of all ranks' kernels and transfers\n"
                                 "\n"
                                 "KEY=VALUE overrides a setting of the recipe. docs/recipes.md has them all:\n"
                                 "  out=runs/first\n"
                                 "  resume=true\n"
                                 "  device=cuda\n"
                                 "  data.path=~/mnist\n"
                                 "  max_duration=5ep\n"
                                 "  batch_size=256\n"
                                 "  optimizer.lr=0.01\n"
                                 "  algorithms.cutmix=false\n"
                                 "  seed=7\n"
                                 "  backend=eager\n";

static const char eval_help[] = "usage: lehr eval RUN [KEY=VALUE ...] [-n RANKS] [OPTIONS]\n"
                                "\n"
                                "Evaluates a trained model, and prints its loss and metrics. RUN is the folder\n"
                                "that lehr train wrote, its recipe or a checkpoint. Settings such as\n"
                                "data.eval_path=more.txt choose other data.\n"
                                "\n"
                                "  -n RANKS         share the data among RANKS processes\n"
                                "  --weights FILE   other weights, such as RUN/checkpoints/best.safetensors\n"
                                "  --json           print one JSON object instead of text\n";

static const char predict_help[] = "usage: lehr predict RUN [KEY=VALUE ...] [OPTIONS] TABLE.csv | ARRAY.npy\n"
                                   "       lehr predict RUN [KEY=VALUE ...] [OPTIONS] IMAGE | FOLDER ...\n"
                                   "       lehr predict RUN [KEY=VALUE ...] [OPTIONS] [--] \"TEXT\" ...\n"
                                   "\n"
                                   "Predicts for each row of a table or an array, or for each image, or continues\n"
                                   "each text. RUN is the folder that lehr train wrote, its recipe or a checkpoint.\n"
                                   "\n"
                                   "  --top K           show K classes (default 1); for text, top-k sampling\n"
                                   "  --tokens N        write at most N tokens (default 64, and 256 for a chat model)\n"
                                   "  --temperature T   sample at T, seeded by seed=N (default 0: greedy)\n"
                                   "  --top-p P         top-p (nucleus) sampling\n"
                                   "  --system TEXT     a chat model's system message\n"
                                   "  --output FILE     write to this .csv, .tsv, .jsonl or .npy file\n"
                                   "  --weights FILE    other weights, such as RUN/checkpoints/best.safetensors\n"
                                   "  --json            print one line of JSON for each row, image or text\n";

static const char explain_help[] = "usage: lehr explain RECIPE.yaml [KEY=VALUE ...] [-n RANKS] [OPTIONS]\n"
                                   "\n"
                                   "Compiles the recipe's first training step, and shows its kernels, graph breaks,\n"
                                   "dynamic sizes and peak memory. It trains nothing, and writes nothing to OUT.\n"
                                   "\n"
                                   "  -n RANKS     show rank 0's step in a job of that size; starts no ranks\n"
                                   "  --json       print one JSON object instead of text\n"
                                   "  --profile    time each kernel, and compare it with the machine's peak\n"
                                   "  --dot FILE   write a picture, for: dot -Tsvg -O FILE\n"
                                   "  --dump DIR   write the IR after each pass, the schedule and the generated C\n";

static const char bench_help[] = "usage: lehr bench WORKLOAD [-n RANKS] [OPTIONS]\n"
                                 "\n"
                                 "Times a training step, and prints one line of JSON. The workloads are mnist,\n"
                                 "resnet18, spatialnet, mlp, embedhead and llama.\n"
                                 "It compiles from an empty cache, unless LEHR_CACHE_DIR is set.\n"
                                 "\n"
                                 "  -n RANKS         on RANKS processes, each with a whole batch\n"
                                 "  --rounds N       time N rounds of four steps, and take the median (default 3)\n"
                                 "  --device NAME    cpu (the default), cuda, cuda:N or auto; a GPU uses TF32\n"
                                 "  --precision P    f32 (the default), or bf16 for mixed precision\n"
                                 "  --fixed-sizes    compile each shape separately\n"
                                 "  --shard          each rank keeps 1/RANKS of the weights, as shard_parameters\n"
                                 "  --weights FILE   start from these weights\n"
                                 "  --batches FILE   step on each x.RANK.STEP, y.RANK.STEP, and print the losses\n"
                                 "  --save FILE      write the weights after the first pass over the batches\n"
                                 "  --profile        instead, profile the first batch's step as lehr explain does\n"
                                 "  --json           instead, print that explanation as JSON\n"
                                 "  --trace FILE     write a Chrome trace of all ranks' kernels and transfers\n"
                                 "\n"
                                 "The files are safetensors. With --json, gpu_arch=sm_80 names a GPU to compile for.\n";

static const char doctor_help[] = "usage: lehr doctor [OPTIONS]\n"
                                  "\n"
                                  "Shows the compiler, MPI, driver and GPUs that lehr finds, and checks each kind of\n"
                                  "kernel on each device against the eager backend. Add its output to a bug report.\n"
                                  "\n"
                                  "  --json   print one JSON object instead of text\n";

/* getopt_long gives OPERAND for a word that is no option. */
enum {
    OPERAND = 1,
    ROUNDS = 256,
    PRECISION,
    FIXED_SIZES,
    SHARD,
    WEIGHTS,
    BATCHES,
    SAVE,
    JSON,
    PROFILE,
    DOT,
    DUMP,
    TRACE,
    TOP,
    TOKENS,
    TEMPERATURE,
    TOP_P,
    SYSTEM,
    OUTPUT,
    DEVICE
};

static const struct option train_options[] = {
    {"help", no_argument, NULL, 'h'}, {"trace", required_argument, NULL, TRACE}, {0}};
static const struct option eval_options[] = {{"help", no_argument, NULL, 'h'},
                                             {"weights", required_argument, NULL, WEIGHTS},
                                             {"json", no_argument, NULL, JSON},
                                             {0}};
static const struct option predict_options[] = {
    {"help", no_argument, NULL, 'h'},
    {"weights", required_argument, NULL, WEIGHTS},
    {"json", no_argument, NULL, JSON},
    {"top", required_argument, NULL, TOP},
    {"tokens", required_argument, NULL, TOKENS},
    {"temperature", required_argument, NULL, TEMPERATURE},
    {"top-p", required_argument, NULL, TOP_P},
    {"system", required_argument, NULL, SYSTEM},
    {"output", required_argument, NULL, OUTPUT},
    {0},
};
static const struct option explain_options[] = {
    {"help", no_argument, NULL, 'h'},        {"json", no_argument, NULL, JSON},
    {"profile", no_argument, NULL, PROFILE}, {"dot", required_argument, NULL, DOT},
    {"dump", required_argument, NULL, DUMP}, {0},
};
static const struct option bench_options[] = {
    {"help", no_argument, NULL, 'h'},
    {"rounds", required_argument, NULL, ROUNDS},
    {"device", required_argument, NULL, DEVICE},
    {"precision", required_argument, NULL, PRECISION},
    {"fixed-sizes", no_argument, NULL, FIXED_SIZES},
    {"shard", no_argument, NULL, SHARD},
    {"weights", required_argument, NULL, WEIGHTS},
    {"batches", required_argument, NULL, BATCHES},
    {"save", required_argument, NULL, SAVE},
    {"profile", no_argument, NULL, PROFILE},
    {"json", no_argument, NULL, JSON},
    {"trace", required_argument, NULL, TRACE},
    {0},
};
static const struct option doctor_options[] = {
    {"help", no_argument, NULL, 'h'}, {"json", no_argument, NULL, JSON}, {0}};

/* What a command does with -n. */
typedef enum { ONE_PROCESS, STARTS_RANKS, SIMULATES_RANKS } rank_use;

typedef struct {
    const char *name, *help;
    const char *operand; /* what the first one is; NULL if it takes none */
    bool takes_overrides, starts_cold;
    rank_use ranks;
    const struct option *options;
    lehr_status (*run)(lehr_context *context, const lehr_command_line *arguments);
} command;

static const command commands[] = {
    {"train", train_help, "a recipe, such as recipes/mnist.yaml", .takes_overrides = true, .options = train_options,
     .ranks = STARTS_RANKS, .run = lehr_train_command},
    {"eval", eval_help, "a run's folder, such as runs/mnist", .takes_overrides = true, .options = eval_options,
     .ranks = STARTS_RANKS, .run = lehr_eval_command},
    {"predict", predict_help, "a run's folder, such as runs/mnist", .takes_overrides = true, .options = predict_options,
     .run = lehr_predict_command},
    {"explain", explain_help, "a recipe, such as recipes/mnist.yaml", .takes_overrides = true,
     .options = explain_options, .ranks = SIMULATES_RANKS, .run = lehr_explain_command},
    {"bench", bench_help, "a workload, such as mnist", .starts_cold = true, .options = bench_options,
     .ranks = STARTS_RANKS, .run = lehr_bench_command},
    {"doctor", doctor_help, .options = doctor_options, .run = lehr_doctor_command},
};

/* The first error. It is told at the very end, when the ranks can agree on who tells it. */
static lehr_error complaint;

/* Gives `exit_status` back. */
LEHR_PRINTF(2) static int complain(int exit_status, const char *format, ...) {
    va_list arguments;
    va_start(arguments, format);
    lehr_error_vset(&complaint, LEHR_ERROR_ARGUMENT, format, arguments);
    va_end(arguments);
    return exit_status;
}

static int complain_of(lehr_status status, const char *message) {
    const int exit_status = status == LEHR_ERROR_ARGUMENT ? EXIT_USAGE
                            : status == LEHR_ERROR_RANKS  ? LEHR_EXIT_TRY_AGAIN
                                                          : EXIT_FAILURE;
    return complain(exit_status, "%s", message);
}

/* main checks standard output at the end. */
static int print(const char *text) {
    (void)fputs(text, stdout);
    return EXIT_SUCCESS;
}

static int parse_count(const char *option, const char *text, int lowest, int highest, int *count) {
    char *end;
    const long number = strtol(text, &end, 10);
    if (*end || end == text || number < lowest || number > highest)
        return complain(EXIT_USAGE, "%s is \"%s\"; use a whole number from %d to %d", option, text, lowest, highest);
    *count = (int)number;
    return GO_ON;
}

static int parse_temperature(const char *text, double *temperature) {
    char *end;
    *temperature = strtod(text, &end);
    if (*end || end == text || !(*temperature >= 0 && *temperature <= MAX_COUNT))
        return complain(EXIT_USAGE, "--temperature is \"%s\"; use a number of 0 or more, such as 0.8", text);
    return GO_ON;
}

static int parse_top_p(const char *text, double *top_p) {
    char *end;
    *top_p = strtod(text, &end);
    if (*end || !(*top_p > 0 && *top_p <= 1))
        return complain(EXIT_USAGE, "--top-p is \"%s\"; use a number above 0 and up to 1, such as 0.9", text);
    return GO_ON;
}

static int parse_ranks(const command *c, const char *text, int *ranks) {
    const int outcome = parse_count("-n", text, 1, MAX_RANKS, ranks), started = lehr_ranks_of_job();
    if (*ranks > 1 && c->ranks == ONE_PROCESS)
        return complain(EXIT_USAGE, "-n is %d, but lehr %s runs as one process; leave -n out", *ranks, c->name);
    if (outcome == GO_ON && started > 0 && started != *ranks)
        return complain(EXIT_USAGE, "-n is %d, but the launcher started %d; leave -n to the launcher", *ranks, started);
    return outcome;
}

/* GO_ON, or an exit status. `word` is the argument that holds the option. */
static int take_option(const command *c, int option, const char *word, lehr_command_line *arguments) {
    switch (option) {
    case OPERAND:
        if (c->run == lehr_bench_command && strncmp(optarg, ARCHITECTURE_KEY, strlen(ARCHITECTURE_KEY)) == 0)
            arguments->architecture = optarg + strlen(ARCHITECTURE_KEY);
        else
            arguments->operands[arguments->operand_count++] = optarg;
        return GO_ON;
    case 'h':
        return print(c->help);
    case 'n':
        return parse_ranks(c, optarg, &arguments->ranks);
    case SHARD:
        arguments->shards_parameters = true;
        return GO_ON;
    case FIXED_SIZES:
        arguments->fixed_sizes = true;
        return GO_ON;
    case ROUNDS:
        return parse_count("--rounds", optarg, 0, MAX_COUNT, &arguments->rounds);
    case WEIGHTS:
        arguments->weights = optarg;
        return GO_ON;
    case PRECISION:
        arguments->precision = optarg;
        return GO_ON;
    case DEVICE:
        arguments->device = optarg;
        return GO_ON;
    case BATCHES:
        arguments->batches = optarg;
        return GO_ON;
    case SAVE:
        arguments->save = optarg;
        return GO_ON;
    case JSON:
        arguments->json = true;
        return GO_ON;
    case PROFILE:
        arguments->profile = true;
        return GO_ON;
    case DOT:
        arguments->dot = optarg;
        return GO_ON;
    case DUMP:
        arguments->dump = optarg;
        return GO_ON;
    case TRACE:
        arguments->trace = optarg;
        return GO_ON;
    case TOP:
        return parse_count("--top", optarg, 1, MAX_COUNT, &arguments->top);
    case TOKENS:
        return parse_count("--tokens", optarg, 1, MAX_COUNT, &arguments->tokens);
    case TEMPERATURE:
        return parse_temperature(optarg, &arguments->temperature);
    case TOP_P:
        return parse_top_p(optarg, &arguments->top_p);
    case SYSTEM:
        arguments->system = optarg;
        return GO_ON;
    case OUTPUT:
        arguments->output = optarg;
        return GO_ON;
    case ':':
        return complain(EXIT_USAGE, "%s needs a value; see lehr %s --help", word, c->name);
    default:
        return complain(EXIT_USAGE, "lehr %s has no option %s; %ssee lehr %s --help", c->name, word,
                        c->takes_overrides ? "write a setting as KEY=VALUE, or " : "", c->name);
    }
}

/* argv[0] is the command's name. */
static int parse(const command *c, int argc, char **argv, lehr_command_line *arguments) {
    for (int word = optind, option; (option = getopt_long(argc, argv, "-:hn:", c->options, NULL)) != -1;
         word = optind) {
        const int outcome = take_option(c, option, argv[word], arguments);
        if (outcome != GO_ON)
            return outcome;
    }
    arguments->literal_count = argc - optind;
    while (optind < argc)
        arguments->operands[arguments->operand_count++] = argv[optind++];
    if (arguments->operand_count == 0 && c->operand)
        return complain(EXIT_USAGE, "lehr %s needs %s; see lehr %s --help", c->name, c->operand, c->name);
    const int most = c->operand != NULL;
    if (arguments->operand_count > most && !c->takes_overrides)
        return complain(EXIT_USAGE, "\"%s\" is one argument too many; see lehr %s --help", arguments->operands[most],
                        c->name);
    return GO_ON;
}

static int run_here(const command *c, const lehr_command_line *arguments) {
    lehr_context *context = lehr_context_create();
    if (!context)
        return complain(EXIT_FAILURE, "out of memory; free some");
    lehr_status status = lehr_join_job(context);
    if (status == LEHR_OK && arguments->trace)
        status = lehr_start_trace(context);
    if (status == LEHR_OK)
        status = c->run(context, arguments);
    if (status == LEHR_OK && arguments->trace)
        status = lehr_write_trace(context, arguments->trace);
    const int exit_status = status != LEHR_OK      ? complain_of(status, lehr_error_message(context))
                            : lehr_caught_signal() ? LEHR_EXIT_BY_SIGNAL + lehr_caught_signal()
                                                   : EXIT_SUCCESS;
    lehr_context_destroy(context);
    return exit_status;
}

/* `words` are the command's name and arguments, as they were typed. */
static int run(const command *c, const lehr_command_line *arguments, char *const *words) {
    if (c->ranks != STARTS_RANKS || arguments->ranks <= 1 || lehr_ranks_of_job() > 0)
        return run_here(c, arguments);
    lehr_error error = {0};
    const int max_restarts = c->run == lehr_train_command ? lehr_max_restarts(arguments) : 0;
    const int exit_status =
        lehr_launch_ranks(&(lehr_launch_options){arguments->ranks, words, max_restarts, arguments->trace}, &error);
    return error.status == LEHR_OK ? exit_status : complain_of(error.status, error.message);
}

static int run_with_empty_cache(const command *c, const lehr_command_line *arguments, char *const *words) {
    char cache[PATH_MAX];
    lehr_error error = {0};
    if (!lehr_make_temporary_folder(cache, "lehr-cache", &error))
        return complain(EXIT_FAILURE, "%s", error.message);
    const int exit_status = setenv("LEHR_CACHE_DIR", cache, 1) == 0
                                ? run(c, arguments, words)
                                : complain(EXIT_FAILURE, "out of memory; free some");
    return lehr_remove_tree(cache, &error) ? exit_status : complain(EXIT_FAILURE, "%s", error.message);
}

static int run_command(const command *c, int argc, char **argv) {
    lehr_error error = {0};
    if (c->ranks != ONE_PROCESS && !lehr_become_rank(&error))
        return complain_of(error.status, error.message);
    lehr_command_line arguments = {.operands = calloc((size_t)argc, sizeof(char *)), .rounds = DEFAULT_ROUNDS};
    int outcome =
        arguments.operands ? parse(c, argc, argv, &arguments) : complain(EXIT_FAILURE, "out of memory; free some");
    if (outcome == GO_ON)
        outcome = c->starts_cold && !lehr_variable("LEHR_CACHE_DIR") ? run_with_empty_cache(c, &arguments, argv)
                                                                     : run(c, &arguments, argv);
    free(arguments.operands);
    return outcome;
}

static int dispatch(int argc, char **argv) {
    if (argc < 2) {
        (void)fputs(general_help, stderr);
        return EXIT_USAGE;
    }
    const char *word = argv[1], *names[LEHR_LENGTH(commands)];
    if (strcmp(word, "--help") == 0 || strcmp(word, "-h") == 0 || strcmp(word, "help") == 0)
        return print(general_help);
    if (strcmp(word, "--version") == 0)
        return print("lehr " LEHR_VERSION "\n");
    for (int i = 0; i < LEHR_LENGTH(commands); i++) {
        names[i] = commands[i].name;
        if (strcmp(word, names[i]) == 0)
            return run_command(&commands[i], argc - 1, argv + 1);
    }
    const char *nearest = lehr_nearest_name(word, names, LEHR_LENGTH(commands));
    return nearest ? complain(EXIT_USAGE, "there is no command \"%s\"; did you mean %s?", word, nearest)
                   : complain(EXIT_USAGE, "there is no command \"%s\"; see lehr --help", word);
}

int main(int argc, char **argv) {
    int exit_status = dispatch(argc, argv);
    if (fflush(stdout) != 0 || ferror(stdout))
        exit_status =
            complain(EXIT_FAILURE, "cannot write to standard output: %s; check where it leads", strerror(errno));
    return lehr_end_process(exit_status, complaint.message);
}
