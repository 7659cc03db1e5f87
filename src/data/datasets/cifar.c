/* CIFAR-10 and CIFAR-100: in the binary or the Python form, as a folder or as an archive. */
#include <string.h>

#include "data/datasets/known_sets.h"
#include "data/formats/archive.h"
#include "data/formats/pickle.h"
#include "runtime/context.h"

enum { CHANNELS = 3, SIDE = 32, PIXELS = CHANNELS * SIDE * SIDE, RECORD_BYTES = 1 + PIXELS };
enum { MAX_BATCHES = 5, MAX_UNPACKED_BYTES = 512 << 20 };

#define BINARY ".bin"

typedef struct {
    int classes;
    const char *title;
    const char *places[4];                   /* within a root folder */
    const char *batches[2][MAX_BATCHES + 1]; /* for evaluation and for training; the binary ones end in .bin */
    int label_bytes, label_place;            /* of a binary record */
    const char *label_key;
    const char *names_text, *names_pickle, *names_key;
} edition;

#define CIFAR_100                                                                                                      \
    "CIFAR-100", {"cifar-100-binary", "cifar-100-python", "cifar-100-binary.tar.gz", "cifar-100-python.tar.gz"},       \
        {{"test"}, {"train"}}, 2

static const edition editions[] = {
    {10,
     "CIFAR-10",
     {"cifar-10-batches-bin", "cifar-10-batches-py", "cifar-10-binary.tar.gz", "cifar-10-python.tar.gz"},
     {{"test_batch"}, {"data_batch_1", "data_batch_2", "data_batch_3", "data_batch_4", "data_batch_5"}},
     1,
     0,
     "labels",
     "batches.meta.txt",
     "batches.meta",
     "label_names"},
    {100, CIFAR_100, 1, "fine_labels", "fine_label_names.txt", "meta", "fine_label_names"},
    {20, CIFAR_100, 0, "coarse_labels", "coarse_label_names.txt", "meta", "coarse_label_names"},
};

typedef struct {
    const char *name;
    lehr_store *store;
    lehr_span bytes;
    bool is_pickle;
} part;

typedef struct {
    lehr_context *context;
    const edition *edition;
    const char *const *batch_names;
    part batches[MAX_BATCHES], names;
    lehr_store *records; /* a label and the pixels, for each image */
    lehr_arena scratch;
} reader;

/* Finding the files. */

static bool has_first_batch(lehr_arena *arena, const edition *e, const char *folder) {
    for (int training = 0; training < 2; training++)
        if (lehr_is_file(lehr_format(arena, "%s/%s", folder, e->batches[training][0])) ||
            lehr_is_file(lehr_format(arena, "%s/%s" BINARY, folder, e->batches[training][0])))
            return true;
    return false;
}

/* The archive, or the folder with the batches; NULL if there is none. */
static const char *locate(lehr_arena *arena, const edition *e, const char *path) {
    for (int i = -1; i < LEHR_LENGTH(e->places); i++) {
        const char *place = i < 0 ? path : lehr_format(arena, "%s/%s", path, e->places[i]);
        if (lehr_is_file(place) || has_first_batch(arena, e, place))
            return place;
    }
    return NULL;
}

bool lehr_holds_cifar10(lehr_context *context, const char *path) { return locate(&context->arena, &editions[0], path); }
bool lehr_holds_cifar100(lehr_context *context, const char *path) {
    return locate(&context->arena, &editions[1], path);
}

/* The part that a file of this name is, if it is still missing; else NULL. */
static part *claim(reader *r, const char *file, const char *place) {
    part *found = NULL;
    bool is_pickle = strcmp(file, r->edition->names_pickle) == 0;
    if (is_pickle || strcmp(file, r->edition->names_text) == 0)
        found = &r->names;
    for (int i = 0; !found && r->batch_names[i]; i++) {
        const size_t length = strlen(r->batch_names[i]);
        if (strncmp(file, r->batch_names[i], length) == 0 && (!file[length] || strcmp(file + length, BINARY) == 0)) {
            found = &r->batches[i];
            is_pickle = !file[length];
        }
    }
    if (!found || found->name)
        return NULL;
    *found = (part){.name = lehr_format(&r->context->arena, "%s/%s", place, file), .is_pickle = is_pickle};
    return found;
}

static void open_file(reader *r, const char *folder, const char *file) {
    part *p = lehr_is_file(lehr_format(&r->scratch, "%s/%s", folder, file)) ? claim(r, file, folder) : NULL;
    if (p && (p->store = lehr_store_open(r->context, p->name)))
        p->bytes = p->store->span;
}

static void open_folder(reader *r, const char *folder) {
    for (int i = 0; r->batch_names[i]; i++) {
        open_file(r, folder, lehr_format(&r->scratch, "%s" BINARY, r->batch_names[i]));
        open_file(r, folder, r->batch_names[i]);
    }
    open_file(r, folder, r->edition->names_text);
    open_file(r, folder, r->edition->names_pickle);
}

static void open_archive(reader *r, const char *path) {
    lehr_archive archive;
    const bool is_open = lehr_archive_open(&archive, r->context, path, MAX_UNPACKED_BYTES);
    while (is_open && lehr_archive_next(&archive)) {
        part *p = claim(r, lehr_file_name(archive.member), path);
        if (p)
            p->store = lehr_archive_read(&archive, &p->bytes);
    }
    lehr_archive_close(&archive);
}

/* Reading them. */

static bool add_record(reader *r, const part *p, double label, const void *pixels) {
    if (!(label >= 0 && label < r->edition->classes && label == (int)label))
        return lehr_fail(r->context, LEHR_ERROR_FILE,
                         "%s has the label %g, where %s has 0 to %d; check that it is that dataset's", p->name, label,
                         r->edition->title, r->edition->classes - 1);
    return lehr_store_append(r->records, &(uint8_t){(uint8_t)label}, 1) &&
           lehr_store_append(r->records, pixels, PIXELS);
}

static bool read_binary(reader *r, const part *p) {
    const size_t label_bytes = (size_t)r->edition->label_bytes, record_bytes = label_bytes + PIXELS;
    if (p->bytes.size == 0 || p->bytes.size % record_bytes != 0)
        return lehr_fail(r->context, LEHR_ERROR_FILE,
                         "%s has %zu bytes, which is no whole number of %s's records of %zu; fetch it again", p->name,
                         p->bytes.size, r->edition->title, record_bytes);
    bool ok = true;
    for (const char *at = p->bytes.bytes; ok && at < p->bytes.bytes + p->bytes.size; at += record_bytes)
        ok = add_record(r, p, (uint8_t)at[r->edition->label_place], at + label_bytes);
    return ok;
}

static bool view_entry(reader *r, const part *p, const lehr_pickled *dict, const char *key, lehr_array *array) {
    *array = (lehr_array){.name = lehr_format(&r->scratch, "\"%s\" of %s", key, p->name), .store = p->store};
    return lehr_pickled_array(&r->scratch, lehr_pickled_entry(dict, key), array);
}

static bool read_pickle(reader *r, const part *p) {
    const lehr_pickled *dict = lehr_unpickle(&r->scratch, p->name, p->bytes);
    lehr_array images, labels;
    if (!dict || !view_entry(r, p, dict, "data", &images) || !view_entry(r, p, dict, r->edition->label_key, &labels))
        return false;
    if (images.rank != 2 || images.shape[1] != PIXELS || images.element.kind != LEHR_UNSIGNED ||
        images.element.bytes != 1 || labels.rank != 1 || labels.shape[0] != images.shape[0])
        return lehr_fail(r->context, LEHR_ERROR_FILE,
                         "%s has data of %s and labels of %s, not uint8 of [N,3072] and [N]; check that it is %s's",
                         p->name, lehr_ints_text(&r->scratch, (lehr_ints){images.rank, images.shape}),
                         lehr_ints_text(&r->scratch, (lehr_ints){labels.rank, labels.shape}), r->edition->title);
    bool ok = true;
    for (int64_t i = 0; ok && i < images.shape[0]; i++) {
        uint8_t pixels[PIXELS];
        double label;
        lehr_read_row(&images, i, LEHR_U8, pixels);
        lehr_read_row(&labels, i, LEHR_F64, &label);
        ok = add_record(r, p, label, pixels);
    }
    return ok;
}

static bool read_batches(reader *r, const char *place) {
    for (int i = 0; r->batch_names[i] && !lehr_failed(r->context); i++) {
        if (!r->batches[i].store)
            return lehr_fail(r->context, LEHR_ERROR_FILE, "%s has no %s or %s" BINARY "; check that it is all of %s",
                             place, r->batch_names[i], r->batch_names[i], r->edition->title);
        (r->batches[i].is_pickle ? read_pickle : read_binary)(r, &r->batches[i]);
        lehr_arena_reset(&r->scratch);
    }
    return !lehr_failed(r->context) && lehr_store_finish(r->records);
}

/* NULL unless the dataset comes with a name for each class. */
static const char *const *read_names(reader *r) {
    lehr_arena *arena = &r->context->arena;
    LEHR_LIST(const char *) names = {0};
    if (r->names.is_pickle) {
        const lehr_pickled *dict = lehr_unpickle(&r->scratch, r->names.name, r->names.bytes);
        const lehr_pickled *list = lehr_pickled_entry(dict, r->edition->names_key);
        for (int i = 0; list && i < list->items.count; i++)
            if (list->items.at[i]->kind == LEHR_PICKLED_STRING)
                LEHR_PUSH(arena, names, lehr_format(arena, "%.*s", LEHR_SHOW(list->items.at[i]->string)));
    } else if (r->names.store) {
        char *text = LEHR_NEW(arena, char, r->names.bytes.size + 1), *rest;
        if (text)
            memcpy(text, r->names.bytes.bytes, r->names.bytes.size);
        for (char *line = text ? strtok_r(text, "\r\n", &rest) : NULL; line; line = strtok_r(NULL, "\r\n", &rest))
            LEHR_PUSH(arena, names, line);
    }
    return names.count == r->edition->classes ? names.at : NULL;
}

static lehr_dataset *dataset_of(reader *r, const char *place) {
    const int64_t count = (int64_t)(r->records->span.size / RECORD_BYTES);
    const char *start = r->records->span.bytes;
    const lehr_element byte = {.kind = LEHR_UNSIGNED, .bytes = 1};
    const lehr_array labels = {r->records->name, r->records, start, byte, 1, {count}, {RECORD_BYTES}};
    const lehr_array images = {labels.name,
                               r->records,
                               start + 1,
                               byte,
                               4,
                               {count, CHANNELS, SIDE, SIDE},
                               {RECORD_BYTES, PIXELS / CHANNELS, SIDE, 1}};
    const char *const *names = read_names(r);
    lehr_dataset *dataset = lehr_pair_arrays(place, &images, LEHR_U8, &labels, LEHR_I64);
    if (dataset) {
        dataset->classes = r->edition->classes;
        dataset->class_names = names;
    }
    return dataset;
}

static lehr_dataset *read_edition(lehr_context *context, const edition *e, const char *path, bool training) {
    const char *place = locate(&context->arena, e, path);
    if (!place) {
        lehr_fail(context, LEHR_ERROR_FILE,
                  "there is no %s at %s; name its archive or its folder, or fetch it there with data.download=true",
                  e->title, path);
        return NULL;
    }
    reader r = {context, e, e->batches[training], .records = lehr_store_create(context, place),
                .scratch.error = &context->error};
    (lehr_is_file(place) ? open_archive : open_folder)(&r, place);
    lehr_dataset *dataset = read_batches(&r, place) ? dataset_of(&r, place) : NULL;
    for (int i = 0; i < MAX_BATCHES; i++)
        lehr_store_clear(r.batches[i].store);
    lehr_store_clear(r.names.store);
    lehr_arena_release(&r.scratch);
    return dataset;
}

lehr_dataset *lehr_cifar_dataset(lehr_context *context, const char *path, int classes, bool training) {
    for (int i = 0; i < LEHR_LENGTH(editions) && !lehr_failed(context); i++)
        if (editions[i].classes == classes)
            return read_edition(context, &editions[i], path ? path : "", training);
    lehr_fail(context, LEHR_ERROR_ARGUMENT, "cifar_dataset: classes is %d; use 10, 100 or 20", classes);
    return NULL;
}
