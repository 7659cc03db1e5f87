/* Opens a run that was trained on a table, and predicts for one row:
 *
 *     lehr train recipes/table.yaml data.path=penguins.csv data.targets=species
 *     predict runs/table island=Dream mass=3700 sex=
 */
#include <stdio.h>
#include <string.h>

#include <lehr/lehr.h>

enum { MAX_COLUMNS = 256 };

int main(int argc, char **argv) {
    const char *names[MAX_COLUMNS], *cells[MAX_COLUMNS];
    int count = 0;
    for (char *equals; count + 2 < argc && count < MAX_COLUMNS && (equals = strchr(argv[count + 2], '=')); count++) {
        *equals = '\0';
        names[count] = argv[count + 2];
        cells[count] = equals + 1;
    }
    if (count == 0 || count + 2 < argc) {
        (void)fputs("usage: predict RUN COLUMN=CELL ...\n", stderr);
        return 2;
    }

    lehr_context *context = lehr_context_create();
    if (!context)
        return 1;
    lehr_predictor *run = lehr_open_run(context, argv[1], NULL);
    const lehr_tensor *answers = lehr_predict_row(run, names, cells, count);
    for (int64_t i = 0; answers && i < lehr_tensor_count(answers); i++) {
        const char *name = lehr_class_name(run, i);
        printf("%s %g\n", name ? name : "prediction", lehr_tensor_get(answers, i));
    }

    const lehr_status status = lehr_take_status(context); /* of the first call that failed */
    if (status != LEHR_OK)
        (void)fprintf(stderr, "%s\n", lehr_error_message(context));
    lehr_context_destroy(context);
    return status != LEHR_OK;
}
