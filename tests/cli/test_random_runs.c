/* Random things happen to a run between train, resume, eval and predict. Each command must give the run's own meaning,
 * or refuse and change nothing, and no file may be lost.
 *
 * Sample i is 1 at place i and 0 elsewhere, the model is one linear layer that starts at 0, and a batch holds all
 * samples. So column i of the weights shows whether the sample was trained on, and as which class. */
#include <math.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

#include <lehr/data.h>

#include "support/command.h"
#include "support/datasets.h"
#include "support/steps.h"

enum { SIDE = 8, SAMPLES = SIDE * SIDE, CLASSES = 3, ROUNDS = 20 };

typedef enum { UNSEEN, TRAINED, HELD_OUT } side;

/* Each makes the run another one, for as long as it lasts. */
enum { CLASS_RENAMED, MODEL_EDITED, SCALING_EDITED, FRACTION_EDITED, OPTIMIZER_EDITED, OTHER_LABELS, EDIT_COUNT };

static const char *const class_names[CLASSES] = {"cats", "dogs", "owls"};

typedef struct {
    scratch *s;
    lehr_context *context;
    lehr_random random;
    bool has_images;
    lehr_text history;

    bool is_present[SAMPLES], is_edited[EDIT_COUNT];
    int64_t order[SAMPLES], columns[SAMPLES + 1]; /* an image's name is its place in the order */
    double recipe_rate;

    side sides[SAMPLES];
    double own_rate;
    int step;
} world;

#define expect(w, condition)                                                                                           \
    do {                                                                                                               \
        if (!(condition))                                                                                              \
            fail_msg("not %s, with seed %d after:%s", #condition, (int)(w)->random.seed, lehr_string(&(w)->history));  \
    } while (0)

static int below(world *w, int limit) { return (int)lehr_random_below(&w->random, limit); }

/* The user's files. */

static const char *label_of(const world *w, int64_t sample) {
    const int64_t label = (sample + w->is_edited[OTHER_LABELS]) % CLASSES;
    return label == 0 && w->is_edited[CLASS_RENAMED] ? "tabbies" : class_names[label];
}

static void write_image(world *w, const char *name, int64_t sample) {
    uint8_t pixels[SAMPLES] = {0};
    pixels[sample] = UINT8_MAX;
    write_png(w->s, name, (test_image){SIDE, SIDE, 1, .pixels = pixels});
}

static void write_images(world *w) {
    if (scratch_exists(w->s, "data"))
        scratch_remove(w->s, "data");
    for (int place = 0; place < SAMPLES; place++)
        if (w->is_present[w->order[place]])
            write_image(w, lehr_format(&w->s->arena, "data/%s/%d.png", label_of(w, w->order[place]), place),
                        w->order[place]);
}

/* The column after the inputs is the label. */
static void write_table(world *w) {
    lehr_text table = {.arena = &w->s->arena};
    for (int c = 0; c <= SAMPLES; c++)
        lehr_append(&table, "x%d%c", (int)w->columns[c], c < SAMPLES ? ',' : '\n');
    for (int place = 0; place < SAMPLES; place++) {
        const int64_t sample = w->order[place];
        for (int c = 0; w->is_present[sample] && c <= SAMPLES; c++)
            lehr_append(&table, "%s%c",
                        w->columns[c] == SAMPLES  ? label_of(w, sample)
                        : w->columns[c] == sample ? "1"
                                                  : "0",
                        c < SAMPLES ? ',' : '\n');
    }
    scratch_write_text(w->s, "data", lehr_string(&table));
}

static void write_files(world *w) {
    (w->has_images ? write_images : write_table)(w);
    scratch_write_text(w->s, "scale.h", w->is_edited[MODEL_EDITED] ? "#define SCALE 2\n" : "#define SCALE 1\n");
    scratch_write_text(w->s, "recipe.yaml",
                       lehr_format(&w->s->arena,
                                   "model: model.c\n"
                                   "data: {name: %s, path: data, mean: 0, std: %d, eval_fraction: %g}\n"
                                   "optimizer: {name: %s, lr: %g}\n"
                                   "batch_size: 64\nmax_duration: 1ba\nbackend: eager\nout: run\n",
                                   w->has_images ? "images, channels: 1" : "csv", 1 + w->is_edited[SCALING_EDITED],
                                   w->is_edited[FRACTION_EDITED] ? 0.5 : 0.25,
                                   w->is_edited[OPTIMIZER_EDITED] ? "decoupled_sgdw" : "sgd", w->recipe_rate));
}

static const char model_source[] = "#include <lehr/lehr.h>\n#include \"scale.h\"\n"
                                   "static lehr_value forward(lehr_graph *g, lehr_module *self, lehr_value x) {\n"
                                   "    return lehr_call(g, lehr_get_module(self, \"head\"), lehr_mul(g, "
                                   "lehr_flatten(g, x, 1, -1), lehr_number(g, SCALE)));\n"
                                   "}\n"
                                   "lehr_module *lehr_make_model(lehr_context *context, lehr_model_recipe *recipe) {\n"
                                   "    lehr_module *model = lehr_module_create(context, \"Net\", forward);\n"
                                   "    lehr_module *head = lehr_nn_linear(context, 64, 3, false);\n"
                                   "    lehr_tensor_fill(lehr_get_tensor(head, \"weight\"), 0);\n"
                                   "    lehr_add_module(model, \"head\", head);\n"
                                   "    return model;\n"
                                   "}\n";

static void change_something(world *w) {
    const int change = below(w, 6), edit = below(w, EDIT_COUNT);
    lehr_append(&w->history, " change-%d.%d", change, edit);
    for (int i = 0; change <= 1 && i < 4; i++)
        w->is_present[below(w, SAMPLES)] = change == 0;
    if (change == 2) {
        lehr_random_permutation(&w->random, w->order, SAMPLES);
        lehr_random_permutation(&w->random, w->columns, SAMPLES + 1);
    }
    if (change == 3)
        w->recipe_rate += 1;
    if (change >= 4)
        w->is_edited[edit] = true;
}

static bool is_another_run(const world *w) { return memchr(w->is_edited, true, sizeof w->is_edited) != NULL; }

/* The run's files. */

/* A line for each file that matches, with a hash of its bytes. */
static const char *listing_of(world *w, const char *pattern) {
    lehr_text listing = {.arena = &w->s->arena};
    const char **paths;
    for (scratch_find(w->s, pattern, &paths); *paths; paths++) {
        size_t size;
        const char *bytes = scratch_read(w->s, *paths, &size);
        uint64_t hash = 0;
        for (size_t i = 0; i < size; i++)
            hash = hash * 1000003 + (unsigned char)bytes[i];
        lehr_append(&listing, "%s %llx\n", strrchr(*paths, '/'), (unsigned long long)hash);
    }
    return lehr_string(&listing);
}

static const char *checkpoints_of(world *w) { return listing_of(w, "run/checkpoints/step-*.safetensors"); }

static const char *all_files_of(world *w) {
    return lehr_format(&w->s->arena, "%s%s%s", checkpoints_of(w), listing_of(w, "run/*.*"),
                       listing_of(w, "run/model_source/*"));
}

static const lehr_tensor *weights_in(world *w, const char *file, const char *name) {
    const lehr_tensor *weights = lehr_find_tensor(lehr_read_safetensors(w->context, scratch_path(w->s, file)), name);
    assert_non_null(weights);
    return weights;
}

static double probability_of(const lehr_tensor *weights, int sample) {
    double total = 0;
    for (int c = 0; c < CLASSES; c++)
        total += exp(lehr_tensor_get(weights, c * SAMPLES + sample));
    return exp(lehr_tensor_get(weights, sample % CLASSES * SAMPLES + sample)) / total;
}

static double number_after(const char *text, const char *key) {
    const char *last = NULL;
    for (const char *at = text; (at = strstr(at, key)); at++)
        last = at;
    return last ? strtod(last + strlen(key), NULL) : NAN;
}

/* Each sample keeps its side, even in a new run, and is trained on as its own class. */
static void observe_training(world *w) {
    const char **paths;
    w->step = scratch_find(w->s, "run/checkpoints/step-*.safetensors", &paths);
    expect(w, w->step > 0 && number_after(paths[w->step - 1], "step-") == w->step);
    const lehr_tensor *weights = weights_in(w, paths[w->step - 1], "model/head.weight");
    for (int i = 0; i < SAMPLES; i++) {
        const side seen = lehr_tensor_get(weights, i) != 0 ? TRAINED : HELD_OUT;
        expect(w, seen == HELD_OUT || (w->sides[i] != HELD_OUT && probability_of(weights, i) > 1.0 / CLASSES));
        expect(w, !w->is_present[i] || w->sides[i] == UNSEEN || w->sides[i] == seen);
        w->sides[i] = w->is_present[i] ? seen : w->sides[i];
    }
}

/* Commands. */

static bool is_refused(world *w, scratch_result result, const char *files_before) {
    lehr_append(&w->history, "(%d)%s", result.status, result.status ? result.err : "");
    if (result.status == 0)
        return false;
    expect(w, is_another_run(w) && (result.status == 1 || result.status == 2) && !*result.out);
    expect(w, strcmp(all_files_of(w), files_before) == 0);
    return true;
}

typedef struct {
    world world;
    double rate_of_last_start; /* the recipe's */
    bool is_known[SAMPLES];    /* the run has met it */
} trial;

static void note_start(trial *t) {
    world *w = &t->world;
    w->own_rate = w->recipe_rate != t->rate_of_last_start ? w->recipe_rate : w->own_rate;
    t->rate_of_last_start = w->recipe_rate;
    for (int i = 0; i < SAMPLES; i++)
        t->is_known[i] |= w->is_present[i];
    observe_training(w);
    expect(w, number_after(scratch_read(w->s, "run/metrics.jsonl", NULL), "\"lr\": ") == w->own_rate);
}

static void train(trial *t) {
    world *w = &t->world;
    memset(w->is_edited, 0, sizeof w->is_edited);
    for (int c = 0; c <= SAMPLES; c++)
        w->columns[c] = c;
    write_files(w);
    const char *earlier = checkpoints_of(w);
    const int number = scratch_find(w->s, "run/earlier/*", NULL) + 1;
    expect_success(run_lehr(w->s, "train", "recipe.yaml", "optimizer.lr=0.5", "keep_checkpoints=-1"));
    expect(w, strcmp(earlier, listing_of(w, lehr_format(&w->s->arena, "run/earlier/%d/checkpoints/step-*.safetensors",
                                                        number))) == 0);
    memset(t->is_known, 0, sizeof t->is_known);
    w->own_rate = 0.5;
    t->rate_of_last_start = w->recipe_rate;
    note_start(t);
}

static void resume(trial *t) {
    world *w = &t->world;
    const char *before = all_files_of(w), *kept = checkpoints_of(w);
    const scratch_result result = run_lehr(w->s, "train", "recipe.yaml", "resume=true",
                                           lehr_format(&w->s->arena, "max_duration=%dba", w->step + 2));
    if (is_refused(w, result, before)) {
        expect(w, strstr(result.err, "model.pretrained=run/checkpoints/step-"));
        return;
    }
    expect(w, !is_another_run(w) && strncmp(checkpoints_of(w), kept, strlen(kept)) == 0);
    note_start(t);
}

static void resume_and_kill(trial *t) {
    world *w = &t->world;
    memset(w->is_edited, 0, sizeof w->is_edited);
    write_files(w);
    const scratch_child child = scratch_start(
        w->s, (const char *const[]){LEHR_COMMAND, "train", "recipe.yaml", "resume=true", "max_duration=1e9ba", NULL});
    const char *next = lehr_format(&w->s->arena, "run/checkpoints/step-%08d.safetensors", w->step + 1);
    const char *path = scratch_path(w->s, next);
    for (siginfo_t ended = {0}; !ended.si_pid && access(path, F_OK) != 0; usleep(500))
        assert_int_equal(waitid(P_PID, (id_t)child.pid, &ended, WEXITED | WNOHANG | WNOWAIT), 0);
    usleep((useconds_t)below(w, 3000));
    assert_int_equal(kill(child.pid, SIGKILL), 0);
    const scratch_result result = scratch_wait(w->s, child);
    lehr_append(&w->history, "%s", result.status == 128 + SIGKILL ? "" : result.err);
    expect(w, result.status == 128 + SIGKILL);
    note_start(t);
}

/* A held-out sample's column is 0, so its loss is that of chance, and any sample that was trained on would lower it.
 * Of equal logits the first wins, so the accuracy tells which samples they were. */
static void evaluate(trial *t) {
    world *w = &t->world;
    const char *before = all_files_of(w);
    const scratch_result result = run_lehr(w->s, "eval", below(w, 2) ? "run" : "recipe.yaml", "--json");
    if (is_refused(w, result, before))
        return;
    double held = 0, right = 0;
    for (int i = 0; i < SAMPLES; i++) {
        const bool counts = w->is_present[i] && t->is_known[i] && w->sides[i] == HELD_OUT;
        held += counts;
        right += counts && strcmp(label_of(w, i), class_names[0]) == 0;
    }
    expect(w, is_close(number_after(result.out, "\"loss/eval\": "), log(CLASSES), 1e-6));
    expect(w, is_close(number_after(result.out, "\"accuracy/eval\": "), right / held, 1e-6));
    expect(w, strcmp(all_files_of(w), before) == 0);
}

static void predict(trial *t) {
    world *w = &t->world;
    const int sample = below(w, SAMPLES);
    write_image(w, "asked.png", sample);
    const char *before = all_files_of(w);
    const scratch_result result =
        run_lehr(w->s, "predict", below(w, 2) ? "run" : "recipe.yaml", "asked.png", "--json", "--top", "3");
    if (is_refused(w, result, before))
        return;
    const char *key = lehr_format(&w->s->arena, "\"%s\", \"probability\": ", class_names[sample % CLASSES]);
    const lehr_tensor *weights = weights_in(w, "run/model.safetensors", "head.weight");
    expect(w, is_close(number_after(result.out, key), probability_of(weights, sample), 1e-5));
}

static void play(scratch *s, uint64_t seed, bool has_images) {
    static const struct {
        const char *name;
        void (*run)(trial *t);
    } commands[] = {{"train", train},   {"kill", resume_and_kill}, {"resume", resume},   {"resume", resume},
                    {"eval", evaluate}, {"eval", evaluate},        {"predict", predict}, {"predict", predict}};
    trial t = {
        .world = {
            s, open_context(LEHR_BACKEND_EAGER), {.seed = seed}, has_images, {.arena = &s->arena}, .recipe_rate = 1}};
    world *w = &t.world;
    for (int i = 0; i < SAMPLES; i++) {
        w->order[i] = i;
        w->is_present[i] = i < 48;
    }
    scratch_write_text(s, "model.c", model_source);
    scratch_write_text(s, "run/checkpoints.txt", "the user's");
    train(&t);
    for (int round = 0; round < ROUNDS; round++) {
        memset(w->is_edited, 0, sizeof w->is_edited);
        for (int changes = 1 + below(w, 2); changes > 0; changes--)
            change_something(w);
        write_files(w);
        const int chosen = below(w, LEHR_LENGTH(commands) - (has_images ? 0 : 2));
        lehr_append(&w->history, " %s", commands[chosen].name);
        commands[chosen].run(&t);
    }
    assert_string_equal(scratch_read(s, "run/checkpoints.txt", NULL), "the user's");
    close_context(w->context);
    scratch_remove(s, "run");
}

static void play_seeds(scratch *s, bool has_images) {
    const char *first = getenv("LEHR_FUZZ_SEED"), *count = getenv("LEHR_FUZZ_COUNT");
    for (uint64_t i = 0; i < (count ? strtoull(count, NULL, 10) : 1); i++)
        play(s, (first ? strtoull(first, NULL, 10) : 1) + i, has_images);
}

static void a_run_on_a_table_keeps_its_meaning(void **state) { play_seeds(*state, false); }
static void a_run_on_images_keeps_its_meaning(void **state) { play_seeds(*state, true); }

int main(void) {
    const struct CMUnitTest tests[] = {
        scratch_test(a_run_on_a_table_keeps_its_meaning),
        scratch_test(a_run_on_images_keeps_its_meaning),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
