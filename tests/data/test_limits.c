/* Each limit of docs/limits.md, through the command, under caps on its memory and its processor time. */
#include <string.h>
#include <unistd.h>

#include <archive.h>
#include <archive_entry.h>
#include <zlib.h>

#include "support/command.h"
#include "support/datasets.h"

#define RECIPE                                                                                                         \
    "batch_size: 1\nmax_duration: 1ba\nbackend: eager\nout: run\nmodel: {name: mlp, widths: [1, 1]}\ndata.path: f\n"
#define TOKENS "model={name: embedhead, vocab_size: 263, hidden_size: 1}"
#define PICTURES "data={name: images, path: p, channels: 1, resize: 8, eval_fraction: 0}", "model=mnist_model"

/* ASan reserves terabytes, so there its own watch takes the place of the cap on memory. */
#ifdef LEHR_SANITIZE
#define CAPS "ulimit -t 30; export ASAN_OPTIONS=$ASAN_OPTIONS:quarantine_size_mb=16:hard_rss_limit_mb=768"
#else
#define CAPS "ulimit -t 10; ulimit -d 524288"
#endif

static const char capped[] = CAPS "; exec \"$0\" \"$@\"";

#define capped_train(s, ...) scratch_run(s, "sh", "-ec", capped, LEHR_COMMAND, "train", "r.yaml", __VA_ARGS__)
#define expect_refusal(s, message, ...) expect_one_line(capped_train(s, __VA_ARGS__), 1, message)

static scratch *with_recipe(void **state) {
    scratch_write_text(*state, "r.yaml", RECIPE);
    return *state;
}

static lehr_span repeated(scratch *s, lehr_span head, lehr_span part, size_t times, lehr_span tail) {
    char *bytes = LEHR_NEW(&s->arena, char, head.size + times * part.size + tail.size + 1);
    char *end = mempcpy(bytes, head.bytes, head.size);
    for (size_t i = 0; i < times; i++)
        end = mempcpy(end, part.bytes, part.size);
    return lehr_span_between(bytes, mempcpy(end, tail.bytes, tail.size));
}

#define REPEATED(s, head, part, times, tail) repeated(s, LITERAL(head), LITERAL(part), times, LITERAL(tail))

/* The # in the part stands for its number. */
static lehr_span numbered(scratch *s, const char *head, const char *part, int times, const char *tail) {
    const int before = (int)strcspn(part, "#");
    lehr_text text = {.arena = &s->arena};
    lehr_append(&text, "%s", head);
    for (int i = 0; i < times; i++)
        lehr_append(&text, "%.*s%d%s", before, part, i, part + before + 1);
    lehr_append(&text, "%s", tail);
    return (lehr_span){text.chars, text.length};
}

static void write_span(scratch *s, const char *name, lehr_span bytes) {
    scratch_write(s, name, bytes.bytes, bytes.size);
}

/* The rest is zeros, which take no room on the disk. */
static void write_sparse(scratch *s, const char *name, const char *start, off_t size) {
    assert_int_equal(truncate(scratch_write_text(s, name, start), size), 0);
}

static void recipes(void **state) {
    scratch *s = *state;
    const struct {
        lehr_span text;
        const char *message;
    } cases[] = {
        {REPEATED(s, "#", " ", 1 << 20, ""), "larger than the limit of 1048576 bytes"},
        {REPEATED(s, "a: ", "[", 500000, ""), "16 levels deep"},
        {REPEATED(s, "a", ".a", 16, ": 1"), "16 levels deep"},
        {REPEATED(s, "a: [", "1,", 4095, "]"), "4096 settings"},
        {LITERAL("a: &a [1,1,1,1,1,1,1,1]\nb: &b [*a,*a,*a,*a,*a,*a,*a,*a]\nc: &c [*b,*b,*b,*b,*b,*b,*b,*b]\n"
                 "d: [*c,*c,*c,*c,*c,*c,*c,*c]"),
         "4096 settings"},
        {joined_spans(s, REPEATED(s, RECIPE "data.count: &n ", "0", 900000, "1\n"),
                      REPEATED(s, "data.name: synthetic\ndata.input_shape: [", "*n,", 4000, "]")),
         "aliases of a recipe may repeat 1048576 bytes"},
        {REPEATED(s, "", "a", 257, ": 1"), "longer than 256 bytes"},
    };
    for (int c = 0; c < LEHR_LENGTH(cases); c++) {
        write_span(s, "r.yaml", cases[c].text);
        expect_one_line(capped_train(s, NULL), 2, cases[c].message);
    }
}

static void write_safetensors(scratch *s, const char *name, lehr_span header) {
    write_span(s, name, joined_spans(s, (lehr_span){(char *)&(uint64_t){header.size}, sizeof(uint64_t)}, header));
}

static void json(void **state) {
    scratch *s = with_recipe(state);
    const struct {
        lehr_span text;
        const char *message;
    } cases[] = {
        {REPEATED(s, "{\"a\":", "[", 1000000, ""), "nested past the limit of 2048 levels"},
        {REPEATED(s, "{\"a\\\"\":[", "{},", 1 << 22, "0]}"), "more than the limit of 8388608 values"},
    };
    for (int c = 0; c < LEHR_LENGTH(cases); c++) {
        write_span(s, "f", cases[c].text);
        expect_refusal(s, cases[c].message, "data.name=jsonl");
        expect_refusal(s, cases[c].message, "data.name=text", "data.tokenizer=f");
        write_safetensors(s, "f", cases[c].text);
        expect_refusal(s, cases[c].message, "data.name=arrays");
    }
    write_span(s, "f", REPEATED(s, "{\"text\": \"ab\", \"more\": \"", ",", 1 << 23, ",\"}"));
    expect_success(capped_train(s, "data.name=jsonl", TOKENS));
    write_sparse(s, "f", REPEATED(s, "{\"text\"", " ", 4096, "").bytes, (256 << 20) + 1);
    expect_refusal(s, "longer than the limit of 256 MiB", "data.name=jsonl");
    expect_refusal(s, "larger than the limit of 268435456 bytes", "data.name=text", "data.tokenizer=f");
}

#ifndef LEHR_SANITIZE
/* This shows that the cap holds, too. */
static void a_lack_of_memory_is_not_blamed_on_the_file(void **state) {
    scratch *s = with_recipe(state);
    write_safetensors(s, "f", REPEATED(s, "{\"a\":[", "{},", 4000000, "0]}"));
    expect_refusal(s, "out of memory", "data.name=arrays");
}
#endif

static void models(void **state) {
    scratch *s = with_recipe(state);
    scratch_write(s, "m/model.safetensors", &(uint64_t){100000001}, sizeof(uint64_t));
    expect_refusal(s, "a header of 100000001 bytes, and the limit is 100000000", "model.pretrained=m");
    lehr_text index = {.arena = &s->arena};
    for (int i = 0; i < 200000; i++)
        lehr_append(&index, "%s\"%d\": \"%d\"", i ? "," : "{\"weight_map\": {", i, i);
    scratch_write_text(s, "index.json", lehr_format(&s->arena, "%s}}", index.chars));
    expect_refusal(s, "cannot read ./0", "model.pretrained=./index.json");
    scratch_write_text(s, "m/config.json", "{\"model_type\": \"gpt2\", \"n_layer\": 1025}");
    expect_refusal(s, "n_layer is 1025; make it a whole number from 1 to 1024", "model={pretrained: m}");
    scratch_write_text(s, "m/config.json", "{\"model_type\": \"llama\", \"hidden_size\": 16777217}");
    expect_refusal(s, "from 1 to 16777216", "model={pretrained: m}");
}

static void tokenizers(void **state) {
    scratch *s = with_recipe(state);
    write_sparse(s, "f", REPEATED(s, "", "w", 4096, "").bytes, (64 << 20) + 4097);
    write_tokenizer(s, "t", "{}");
    expect_refusal(s, "a word of 67108865 bytes, and the limit is 67108864", "data.name=text", "data.tokenizer=t");
    write_tokenizer(s, "t", "{\"model\": {\"vocab\": {\"x\": 4194304}}}");
    expect_refusal(s, "from 0 to 4194303", "data.name=text", "data.tokenizer=t");

    const char *token = "{\"id\": 262, \"content\": \"a#\"},", *last = "{\"id\": 0, \"content\": \"b\"}]}";
    write_tokenizer(s, "t", numbered(s, "{\"added_tokens\": [", token, 50000, last).bytes);
    write_span(s, "f", REPEATED(s, "", "a1", 200000, ""));
    expect_success(capped_train(s, "data.name=text", "data.tokenizer=t", "data.eval_fraction=0", TOKENS));
}

static void tables(void **state) {
    scratch *s = with_recipe(state);
    write_span(s, "f", REPEATED(s, "a", ",a", 1 << 20, ""));
    expect_refusal(s, "more than 1048576 columns", "data.name=csv");
    write_span(s, "f", numbered(s, "x,y\n", "0,c#\n", (1 << 20) + 1, ""));
    expect_refusal(s, "f:1048578: column y has more than the limit of 1048576 classes", "data.name=csv",
                   "loss=cross_entropy");

    write_span(s, "f", repeated(s, numbered(s, "", "c#,", 150000, "y\n"), LITERAL("1,"), 150000, LITERAL("1")));
    expect_success(capped_train(s, "data.name=csv", "data.eval_path=f", "model.widths=[150000,1]"));
}

/* A zip whose one member, with a name of 12 bytes, is empty but claims 2^36 + 1 of them. */
#define ZIP64 "\1\0\x10\0\1\0\0\0\x10\0\0\0\0\0\0\0\0\0\0\0"
#define ZIP_ENTRY "\x2d\0\0\0\x08\0\0\0\0\0\0\0\0\0\xff\xff\xff\xff\xff\xff\xff\xff\x0c\0\x14\0"
#define BOASTING_ZIP(name)                                                                                             \
    "PK\3\4" ZIP_ENTRY name ZIP64 "PK\1\2\x2d\0" ZIP_ENTRY "\0\0\0\0\0\0\0\0\0\0\0\0\0\0" name ZIP64                   \
    "PK\5\6\0\0\0\0\1\0\1\0\x4e\0\0\0\x3e\0\0\0\0\0"

static void arrays(void **state) {
#define NPY(shape) npy_bytes(s, "'descr': '|u1', 'fortran_order': False, 'shape': " shape, "\0", 1)
    scratch *s = with_recipe(state);
    const struct {
        const char *name;
        lehr_span bytes;
        const char *data, *message;
    } cases[] = {
        {"x.npy", REPEATED(s, "\x93NUMPY\2\0\1\0\1\0", " ", 65537, ""), "data={name: arrays, path: .}",
         "a header of 65537 bytes, and the limit is 65536"},
        {"x.npy", NPY("(1,1,1,1,1,1,1,1,1,1,1)"), "data={name: arrays, path: .}", "has 11 axes; use at most 10"},
        {"x.npy", NPY("(9999999999, 9999999999)"), "data={name: arrays, path: .}", "overflows"},
        {"x.npy", NPY("(9999999999,)"), "data={name: arrays, path: .}", "is cut off"},
        {"f", LITERAL(BOASTING_ZIP("12345678.npy")), "data={name: arrays, path: f, inputs: 12345678}",
         "more than the limit of 68719476736 bytes"},
        {"f", LITERAL(BOASTING_ZIP("data_batch_1")), "data.name=cifar10", "more than the limit of 536870912 bytes"},
        {"data_batch_1", REPEATED(s, "", "\x98", (1 << 21) + 1, ""), "data={name: cifar10, path: .}",
         "more than the limit of 2097152 operations"},
        {"train-images-idx3-ubyte", LITERAL("\0\0\x08\2\0\0\0\5\xff\xff\xff\xff"), "data.path=.",
         "the limit is 16 GiB"},
        {"train-images-idx3-ubyte", LITERAL("\0\0\x08\2\0\0\0\4\xff\xff\xff\xff"), "data.path=.", "is cut off"},
    };
    scratch_write_text(s, "train-labels-idx1-ubyte", "");
    for (int c = 0; c < LEHR_LENGTH(cases); c++) {
        write_span(s, cases[c].name, cases[c].bytes);
        expect_refusal(s, cases[c].message, cases[c].data);
    }
    write_safetensors(s, "f",
                      LITERAL("{\"x\":{\"dtype\":\"U8\",\"shape\":[0,1,1,1,1,1,1,1,1,1,1],\"data_offsets\":[0,0]}}"));
    expect_refusal(s, "with 11 axes", "data.name=arrays");
}

/* 8 GiB, as gzip's members of 1 MiB each. */
static void a_gzip_bomb_is_not_unpacked_past_the_limit(void **state) {
    scratch *s = with_recipe(state);
    gzFile packed = gzopen(scratch_path(s, "f"), "wb");
    assert_true(gzwrite(packed, LEHR_NEW(&s->arena, char, 1 << 20), 1 << 20) > 0 && gzclose(packed) == Z_OK);
    write_span(s, "f", repeated(s, LITERAL(""), read_span(s, "f"), 8192, LITERAL("")));
    scratch_setenv(s, "TMPDIR", s->path);
    expect_refusal(s, "unpacks to more than the limit of 536870912 bytes", "data.name=cifar10");
}

/* Images. */

static lehr_span png_chunk(scratch *s, lehr_span type_and_data) {
    const uint32_t length = __builtin_bswap32((uint32_t)type_and_data.size - 4);
    const uint32_t checksum =
        __builtin_bswap32((uint32_t)crc32_z(0, (const Bytef *)type_and_data.bytes, type_and_data.size));
    return repeated(s, (lehr_span){(const char *)&length, 4}, type_and_data, 1,
                    (lehr_span){(const char *)&checksum, 4});
}

enum { PNG_SIGNATURE_BYTES = 8, PNG_HEAD_BYTES = 33 };

/* The file with a part, so many times, in the place of its bytes from `start` to `end`. */
static lehr_span spliced(scratch *s, lehr_span file, size_t start, size_t end, lehr_span part, size_t times) {
    return repeated(s, (lehr_span){file.bytes, start}, part, times, (lehr_span){file.bytes + end, file.size - end});
}

static size_t place_of(lehr_span file, const char *marker) {
    return (size_t)((const char *)memmem(file.bytes, file.size, marker, strlen(marker)) - file.bytes);
}

static void images(void **state) {
    scratch *s = with_recipe(state);
    const test_image dot = {1, 1, 1, .pixels = (const uint8_t *)"\x80", .is_spread = true};
    const lehr_span png = read_span(s, write_png(s, "f", dot)), jpeg = read_span(s, write_jpeg(s, "f", dot));
    const size_t sides = place_of(jpeg, "\xff\xc2") + 5, scan = place_of(jpeg, "\xff\xda");
    const lehr_span first_scan = {jpeg.bytes + scan,
                                  place_of((lehr_span){jpeg.bytes + scan, jpeg.size - scan}, "\xff\xc4")};
    const struct {
        lehr_span bytes;
        const char *message;
    } cases[] = {
        {spliced(s, jpeg, sides, sides + 4, LITERAL("\x3d\xc4"), 2),
         "15812 x 15812 pixels, and the limit is 250000000"},
        {spliced(s, png, PNG_SIGNATURE_BYTES, PNG_HEAD_BYTES,
                 png_chunk(s, LITERAL("IHDR\0\x0f\x42\x41\0\0\0\1\x08\0\0\0\0")), 1),
         "1000001 x 1 pixels"},
        {spliced(s, jpeg, scan, scan, first_scan, 500), "more than 500 progressive scans"},
    };
    for (int c = 0; c < LEHR_LENGTH(cases); c++) {
        write_span(s, "p/a/1.png", cases[c].bytes);
        expect_refusal(s, cases[c].message, PICTURES);
    }
    write_sparse(s, "p/a/1.png", "\x89PNG", (1 << 30) + 1);
    expect_refusal(s, "larger than the limit of 1073741824 bytes", PICTURES);

    enum { TEXT_BYTES = 7000000, PACKED_BYTES = 10000 };
    uLongf size = PACKED_BYTES;
    Bytef *packed = LEHR_NEW(&s->arena, Bytef, size);
    assert_int_equal(compress(packed, &size, (const Bytef *)REPEATED(s, "", "a", TEXT_BYTES, "").bytes, TEXT_BYTES),
                     Z_OK);
    const lehr_span comment =
        png_chunk(s, joined_spans(s, LITERAL("zTXtComment\0\0"), (lehr_span){(char *)packed, size}));
    write_span(s, "p/a/1.png", spliced(s, png, PNG_HEAD_BYTES, PNG_HEAD_BYTES, comment, 900));
    write_span(s, "p/b/1.jpg", spliced(s, jpeg, scan, scan, LITERAL("\xff\xe1\0\2"), 500000));
    expect_success(capped_train(s, PICTURES, "batch_size=2"));
}

/* Archives. */

static void add_member(struct archive *archive, const char *name, const char *link, lehr_span bytes) {
    struct archive_entry *entry = archive_entry_new();
    archive_entry_set_pathname(entry, name);
    archive_entry_set_mode(entry, (link ? AE_IFLNK : AE_IFREG) | 0700);
    archive_entry_set_symlink(entry, link);
    archive_entry_set_size(entry, (la_int64_t)bytes.size);
    assert_int_equal(archive_write_header(archive, entry), 0);
    assert_int_equal(archive_write_data(archive, bytes.bytes, bytes.size), bytes.size);
    archive_entry_free(entry);
}

/* Each name leads from the folder "in", where the archive, TMPDIR and the process are, to the scratch folder. */
static void an_archive_writes_nothing_whatever_its_names(void **state) {
    scratch *s = *state;
    const char *names[] = {"../train.bin", scratch_path(s, "test.bin"), "link/fine_label_names.txt", "a/../../b"};
    scratch_setenv(s, "TMPDIR", scratch_path(s, "in"));
    for (int is_zip = 0; is_zip < 2; is_zip++) {
        struct archive *archive = archive_write_new();
        assert_int_equal((is_zip ? archive_write_set_format_zip : archive_write_set_format_pax)(archive), 0);
        assert_int_equal(archive_write_open_filename(archive, scratch_write_text(s, "in/f", "")), 0);
        add_member(archive, "link", s->path, LITERAL(""));
        for (int i = 0; i < LEHR_LENGTH(names); i++)
            add_member(archive, names[i], NULL, REPEATED(s, "", "\7", 3074, ""));
        assert_int_equal(archive_write_free(archive), 0);

        const workspace w = {open_context(LEHR_BACKEND_EAGER), s};
        assert_int_equal(chdir(scratch_path(s, "in")), 0);
        assert_holds(all_samples(&w, lehr_cifar_dataset(w.context, "f", 100, true)).targets, 7);
        assert_holds(all_samples(&w, lehr_cifar_dataset(w.context, "f", 100, false)).targets, 7);
        assert_int_equal(chdir("/"), 0);
        close_context(w.context);
        assert_int_equal(scratch_find(s, "*", NULL), 1);
        assert_int_equal(scratch_find(s, "in/*", NULL), 1);
    }
}

int main(void) {
    const struct CMUnitTest tests[] = {
        scratch_test(recipes),
        scratch_test(json),
#ifndef LEHR_SANITIZE
        scratch_test(a_lack_of_memory_is_not_blamed_on_the_file),
#endif
        scratch_test(models),
        scratch_test(tokenizers),
        scratch_test(tables),
        scratch_test(arrays),
        scratch_test(a_gzip_bomb_is_not_unpacked_past_the_limit),
        scratch_test(images),
        scratch_test(an_archive_writes_nothing_whatever_its_names),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
