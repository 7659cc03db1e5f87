/* The file is compiled at every run, against the headers embedded in this program, so the two always match. */
#include "recipe/own_model.h"

#include <dlfcn.h>
#include <errno.h>
#include <float.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include <lehr/recipe.h>

#include "base/files.h"
#include "base/printable.h"
#include "codegen/c_compiler.h"
#include "data/support.h"
#include "recipe/fixed_settings.h"
#include "runtime/context.h"

#define ENTRY_POINT "lehr_make_model"

enum { MAX_OUTPUT_BYTES = 16 << 20, SHOWN_LINES = 40 };

/* From cmake/embed_headers.cmake. The names end with NULL. */
extern const char *const lehr_header_names[], *const lehr_header_texts[];

/* Compiling. */

static bool write_headers(lehr_context *context, const char *folder) {
    const char *headers = lehr_format(&context->arena, "%s/lehr", folder);
    bool ok = lehr_make_folders(headers, S_IRWXU, &context->error);
    for (int i = 0; ok && lehr_header_names[i]; i++) {
        const char *path = lehr_format(&context->arena, "%s/%s", headers, lehr_header_names[i]);
        FILE *stream = fopen(path, "we"); /* not lehr_write_file, which would wait for the disk each time */
        const bool is_written = stream && fputs(lehr_header_texts[i], stream) != EOF;
        ok = (stream && fclose(stream) == 0 && is_written) || lehr_file_error(&context->error, "write", path, errno);
    }
    return ok;
}

/* Passes on the compiler's warnings and errors. Whether it found an error in the source. */
static bool show_output(lehr_context *context, const char *folder) {
    char *output = lehr_read_file(lehr_format(&context->arena, "%s/" LEHR_COMPILER_OUTPUT, folder), MAX_OUTPUT_BYTES,
                                  NULL, &(lehr_error){0});
    const bool has_error = output && strstr(output, "error");
    char *rest = output;
    for (int shown = 0; rest && *rest && shown < SHOWN_LINES; shown++)
        lehr_pass_message(&context->logger, lehr_printable(&context->arena, strsep(&rest, "\n")));
    free(output);
    return has_error;
}

/* The path is an argument of its own: Clang would paste that of -include into C as it is. A compiler takes one that
 * starts with a dash for an option, and one that starts with @ for a file of options. */
static const char *compile(lehr_context *context, const char *path, const char *folder) {
    const char *const flags[] = {"-O2",
                                 "-Wall",
                                 "-Werror=implicit-function-declaration",
                                 "-Werror=incompatible-pointer-types",
                                 "-Werror=int-conversion",
                                 "-Werror=return-type",
                                 "-ffp-contract=off",
                                 "-I",
                                 folder,
                                 lehr_format(&context->arena, "%s%s", strchr("-@", *path) ? "./" : "", path),
                                 NULL};
    lehr_error error = {0};
    lehr_arena arena = {.error = &error};
    lehr_c_compiler compiler = {.arena = &arena, .logger = &context->logger};
    const char *built = lehr_c_compiler_find(&compiler, flags) ? lehr_c_compiler_build(&compiler, "\n", folder) : NULL;
    const bool has_error = show_output(context, folder);
    const char *object = built ? lehr_arena_string(&context->arena, built) : NULL;
    if (!built && has_error)
        lehr_fail(context, LEHR_ERROR_ARGUMENT, "%s does not compile; correct what the compiler names above", path);
    else if (!built)
        lehr_fail(context, error.status, "cannot compile %s: %s", path, error.message);
    lehr_arena_release(&arena);
    return object;
}

/* It stays loaded, as the model's modules point into it. */
static void *open_object(lehr_context *context, const char *path, const char *object) {
    void *library = dlopen(object, RTLD_NOW | RTLD_LOCAL);
    if (library)
        return library;
    const char *fault = dlerror(), *symbol = strstr(fault, "undefined symbol");
    if (symbol)
        lehr_fail(context, LEHR_ERROR_ARGUMENT, "%s has an %s; define it there, or #include the file that does", path,
                  symbol);
    else
        lehr_fail(context, LEHR_ERROR_FILE, "cannot load %s: %s; set TMPDIR to a folder that programs may run from",
                  path, fault);
    return NULL;
}

static void *load(lehr_context *context, const char *path) {
    char folder[PATH_MAX];
    if (!lehr_make_temporary_folder(folder, "lehr-model", &context->error))
        return NULL;
    const char *object = write_headers(context, folder) ? compile(context, path, folder) : NULL;
    void *library = object ? open_object(context, path, object) : NULL;
    lehr_remove_tree(folder, &context->error);
    return library;
}

/* The model's keys. A key is copied, as it may be on the model's stack. */

typedef struct {
    lehr_model_recipe recipe;
    lehr_setting *section;
} recipe_reader;

static lehr_setting *section_of(lehr_model_recipe *recipe) { return ((recipe_reader *)recipe)->section; }

static const char *kept(lehr_model_recipe *recipe, const char *key) {
    return lehr_format(&section_of(recipe)->context->arena, "%s", key ? key : "");
}

static int64_t get_integer(lehr_model_recipe *recipe, const char *key, int64_t fallback) {
    return lehr_get_integer(section_of(recipe), kept(recipe, key), fallback, INT64_MIN, INT64_MAX);
}

static double get_number(lehr_model_recipe *recipe, const char *key, double fallback) {
    return lehr_get_number(section_of(recipe), kept(recipe, key), fallback, -DBL_MAX, DBL_MAX);
}

static bool get_flag(lehr_model_recipe *recipe, const char *key, bool fallback) {
    return lehr_get_flag(section_of(recipe), kept(recipe, key), fallback);
}

static const char *get_text(lehr_model_recipe *recipe, const char *key, const char *fallback) {
    return lehr_get_text(section_of(recipe), kept(recipe, key), fallback);
}

static void take_metrics(lehr_run_plan *plan, const char *path, const lehr_model_recipe *recipe) {
    for (int i = 0; i < recipe->metric_count; i++) {
        if (recipe->metrics && recipe->metrics[i].name)
            LEHR_PUSH(&plan->context->arena, plan->metrics, recipe->metrics[i]);
        else
            lehr_fail(plan->context, LEHR_ERROR_ARGUMENT,
                      "%s: metric %d has no name; give each one, or lower metric_count", path, i);
    }
}

/* The source of a stored run. */

static bool is_the_run_s(lehr_run_plan *plan, const char *path) {
    return lehr_is_file(path) && lehr_read_model_source(plan->context, path, &plan->source) &&
           plan->source.digest == plan->record.source_digest;
}

/* Uses the run's copy if the file is gone, or has been edited. On a resume an edit is an error instead, since it may
 * have been meant for this run. */
static const char *choose_source(lehr_run_plan *plan, const char *path) {
    const lehr_run_record *record = &plan->record;
    if (record->source_digest == 0 || is_the_run_s(plan, path))
        return path;
    const bool has_copy = plan->source_copy && is_the_run_s(plan, plan->source_copy);
    if (has_copy && (plan->request.purpose != LEHR_TO_TRAIN || !lehr_is_file(path)))
        return plan->source_copy;
    if (has_copy)
        lehr_refuse_change(plan, "%s or a header of it has changed since %s was trained, whose own is model.name=%s/%s",
                           path, record->name, record->name, record->model_file);
    else if (lehr_is_file(path))
        lehr_refuse_change(plan, "%s or a header of it has changed since %s was trained", path, record->name);
    return path;
}

/* A stored run has its own weights, and those of model.pretrained can stand in for a file that is gone. */
static void load_first_weights(lehr_run_plan *plan, const char *source, const char *name) {
    lehr_context *context = plan->context;
    if (!name || plan->skips_pretrained_weights || plan->request.weights || lehr_failed(context))
        return;
    const char *path = lehr_format(&context->arena, "%s/%s", lehr_parent_folder(&context->arena, source), name);
    if (!plan->pretrained || lehr_is_file(path))
        lehr_check(context, lehr_load_state(context, plan->options.model, path));
}

void lehr_build_own_model(lehr_run_plan *plan, lehr_setting *section, const char *path) {
    lehr_context *context = plan->context;
    path = choose_source(plan, path);
    if (access(path, R_OK) != 0)
        lehr_refuse_setting(section, "cannot read the model %s: %s; give its path from the current folder", path,
                            strerror(errno));
    else if (*lehr_file_name(path) == '@') /* the compiler hands the bare name on to its own parts */
        lehr_refuse_setting(section, "a C compiler would take the name of %s for a file of options; drop the @", path);
    void *library =
        !lehr_failed(context) && lehr_read_model_source(context, path, &plan->source) ? load(context, path) : NULL;
    if (!library)
        return;
    __typeof__(lehr_make_model) *make = (__typeof__(make))dlsym(library, ENTRY_POINT);
    if (!make) {
        lehr_fail(context, LEHR_ERROR_ARGUMENT,
                  "%s does not define the model; add lehr_module *" ENTRY_POINT
                  "(lehr_context *context, lehr_model_recipe *recipe)",
                  path);
        return;
    }
    recipe_reader reader = {{.integer = get_integer, .number = get_number, .flag = get_flag, .text = get_text},
                            section};
    reader.recipe.classes = plan->folder_classes;
    reader.recipe.inputs = plan->schema ? lehr_input_width(plan->schema) : 0;
    reader.recipe.outputs = plan->schema ? lehr_output_width(plan->schema) : 0;
    plan->options.model = make(context, &reader.recipe);
    if (lehr_no_other_keys(section) && !plan->options.model)
        lehr_fail(context, LEHR_ERROR_ARGUMENT, "%s: " ENTRY_POINT " gave NULL; return the model", path);
    load_first_weights(plan, path, reader.recipe.weights);
    plan->classes = reader.recipe.classes;
    plan->classes_key = plan->classes > 0 ? "" : NULL;
    plan->positions = reader.recipe.positions;
    plan->options.per_token = reader.recipe.per_token;
    if (reader.recipe.loss)
        plan->options.loss = reader.recipe.loss;
    plan->has_own_loss = reader.recipe.loss != NULL;
    plan->own_loss_takes_classes = reader.recipe.class_targets;
    take_metrics(plan, path, &reader.recipe);
}
