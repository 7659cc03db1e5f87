#include "fuzz/harness.h"

#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

static scratch *folder;
static int reader_count;
static struct {
    const char *folder;
    int reader, count;
} seeds;

void report_finding(const char *condition, const char *file, int line) {
    (void)fprintf(stderr, "%s:%d: %s does not hold\n", file, line, condition);
    abort();
}

/* For the readers. */

const char *path_of(fuzz_input in, const char *name) {
    return lehr_format(&in.context->arena, "%s/%s", folder->path, name);
}

const char *put_file(fuzz_input in, const char *name, lehr_span bytes) {
    const char *path = path_of(in, name);
    const int file = open(path, O_WRONLY | O_CREAT, S_IRUSR | S_IWUSR);
    require(write(file, bytes.bytes, bytes.size) == (ssize_t)bytes.size);
    require(ftruncate(file, (off_t)bytes.size) == 0 && close(file) == 0);
    return path;
}

char *take_string(fuzz_input *in) {
    const size_t size = strnlen(in->file.bytes, in->file.size);
    char *string = memcpy(LEHR_NEW(&in->context->arena, char, size + 1), in->file.bytes, size);
    in->file = lehr_span_between(in->file.bytes + size + (size < in->file.size), in->file.bytes + in->file.size);
    return string;
}

void load_some(fuzz_input in, const lehr_dataset *data) {
    require(!data == lehr_failed(in.context));
    if (!data || data->count == 0)
        return;
    const lehr_batch batch = try_samples(&(workspace){in.context, folder}, data, LEHR_INTS(data->count - 1, 0),
                                         (lehr_batch){.training = true, .seed = in.file.size});
    for (int64_t i = 0; !lehr_failed(in.context) && data->classes > 0 && i < lehr_tensor_count(batch.targets); i++) {
        const double label = lehr_tensor_get(batch.targets, i);
        require(label == LEHR_IGNORED_CLASS || (label >= 0 && label < (double)data->classes));
    }
}

/* Running. */

static void drop_message(void *user, const char *message) { (void)user, (void)message; }

static void read_input(const uint8_t *bytes, size_t size, bool is_seed) {
    lehr_context *context = lehr_context_create();
    lehr_set_backend(context, LEHR_BACKEND_EAGER);
    lehr_set_log_writer(context, drop_message, NULL);
    const lehr_span file = {(const char *)bytes + FUZZ_HEAD_BYTES, size - FUZZ_HEAD_BYTES};
    fuzz_readers[bytes[0] % reader_count].read((fuzz_input){context, bytes[1], file});
    const lehr_status status = lehr_take_status(context);
    const char *message = lehr_error_message(context);
    if (status != LEHR_OK && (is_seed || status == LEHR_ERROR_INTERNAL || !*message || strchr(message, '\n'))) {
        (void)fprintf(stderr, "%s: %s\n", is_seed ? "a seed is refused" : "this is no proper refusal", message);
        abort();
    }
    lehr_context_destroy(context);
}

int LLVMFuzzerTestOneInput(const uint8_t *bytes, size_t size) {
    if (size >= FUZZ_HEAD_BYTES)
        read_input(bytes, size, false);
    return 0;
}

/* Starting. */

void add_seed(unsigned options, lehr_span file) {
    const char head[FUZZ_HEAD_BYTES] = {(char)seeds.reader, (char)options};
    const lehr_span seed = joined_spans(folder, (lehr_span){head, sizeof head}, file);
    read_input((const uint8_t *)seed.bytes, seed.size, true);
    if (seeds.folder)
        scratch_write(folder, lehr_format(&folder->arena, "%s/seed-%d", seeds.folder, seeds.count++), seed.bytes,
                      seed.size);
}

void add_text_seed(unsigned options, const char *text) {
    char *bytes = lehr_arena_string(&folder->arena, text);
    for (size_t i = 0; text[i]; i++)
        bytes[i] = (char)(text[i] == '\'' ? '"' : text[i] == '^' ? '\0' : text[i]);
    add_seed(options, (lehr_span){bytes, strlen(text)});
}

static void remove_folder(void) { scratch_destroy(folder); }

/* LEHR_FUZZ_SEEDS is the full path of a folder for the seeds. Making them also writes the files that never change. */
int LLVMFuzzerInitialize(int *argc, char ***argv) {
    (void)argc, (void)argv;
    folder = scratch_create();
    require(atexit(remove_folder) == 0);
    while (fuzz_readers[reader_count].read)
        reader_count++;
    seeds.folder = getenv("LEHR_FUZZ_SEEDS");
    for (seeds.reader = 0; seeds.reader < reader_count; seeds.reader++)
        fuzz_readers[seeds.reader].make_seeds(folder);
    return 0;
}
