#include "support/datasets.h"

#include <stdio.h>
#include <string.h>

#include <archive.h>
#include <archive_entry.h>
#include <jansson.h>
#include <jpeglib.h>
#include <png.h>

enum { CIFAR_PIXELS = 3072 };

lehr_batch try_samples(const workspace *w, const lehr_dataset *data, lehr_ints indices, lehr_batch like) {
    if (!data) {
        fail_msg("%s", lehr_error_message(w->context));
        return like;
    }
    like.inputs = lehr_tensor_create(w->context, data->input_dtype, LEHR_INTS(0));
    like.targets = lehr_tensor_create(w->context, data->target_dtype, LEHR_INTS(0));
    lehr_check(w->context, data->load(data->user, indices.at, indices.count, like));
    return like;
}

lehr_batch all_samples(const workspace *w, const lehr_dataset *data) {
    const int count = data ? (int)data->count : 0;
    int64_t *indices = LEHR_NEW(&w->files->arena, int64_t, count);
    for (int i = 0; i < count; i++)
        indices[i] = i;
    const lehr_batch batch = try_samples(w, data, (lehr_ints){count, indices}, (lehr_batch){0});
    expect_ok(w, lehr_take_status(w->context));
    return batch;
}

lehr_tensor *prepared_inputs(const workspace *w, const lehr_dataset *data, lehr_batch batch) {
    lehr_set_backend(w->context, LEHR_BACKEND_EAGER);
    lehr_graph *g = lehr_begin(w->context);
    lehr_tensor *prepared = output_of(g, data->prepare(data->user, g, lehr_input(g, batch.inputs)));
    run_step(g);
    return prepared;
}

bool same_tensors(const lehr_tensor *a, const lehr_tensor *b) {
    const lehr_ints x = lehr_tensor_shape(a), y = lehr_tensor_shape(b);
    return a && b && lehr_tensor_dtype(a) == lehr_tensor_dtype(b) && x.count == y.count &&
           memcmp(x.at, y.at, (size_t)x.count * sizeof *x.at) == 0 &&
           memcmp(lehr_tensor_data(a), lehr_tensor_data(b), lehr_tensor_bytes(a)) == 0;
}

lehr_span read_span(scratch *s, const char *name) {
    lehr_span span;
    span.bytes = scratch_read(s, name, &span.size);
    return span;
}

lehr_span joined_spans(scratch *s, lehr_span a, lehr_span b) {
    char *both = LEHR_NEW(&s->arena, char, a.size + b.size);
    memcpy(mempcpy(both, a.bytes, a.size), b.bytes, b.size);
    return (lehr_span){both, a.size + b.size};
}

/* Images. */

/* A directory with one entry. It is big-endian for a JPEG, and little-endian for a PNG. */
#define EXIF_BIG "Exif\0\0MM\0*\0\0\0\x08\0\x01\x01\x12\0\x03\0\0\0\x01\0?\0\0\0\0\0\0"
#define EXIF_LITTLE "II*\0\x08\0\0\0\x01\0\x12\x01\x03\0\x01\0\0\0?\0\0\0\0\0\0\0"

static uint8_t *exif_of(scratch *s, lehr_span pattern, int orientation) {
    uint8_t *exif = lehr_arena_copy(&s->arena, pattern.bytes, pattern.size);
    for (size_t i = 0; i < pattern.size; i++)
        exif[i] = exif[i] == '?' ? (uint8_t)orientation : exif[i];
    return exif;
}

const char *write_png(scratch *s, const char *name, test_image image) {
    static const int types[] = {0, PNG_COLOR_TYPE_GRAY, PNG_COLOR_TYPE_GA, PNG_COLOR_TYPE_RGB, PNG_COLOR_TYPE_RGBA};
    const char *path = scratch_write_text(s, name, "");
    FILE *file = fopen(path, "wb");
    png_structp png = png_create_write_struct(PNG_LIBPNG_VER_STRING, NULL, NULL, NULL);
    png_infop info = png_create_info_struct(png);
    png_init_io(png, file);
    png_set_IHDR(png, info, (png_uint_32)image.width, (png_uint_32)image.height, image.is_wide ? 16 : 8,
                 types[image.channels], image.is_spread, PNG_COMPRESSION_TYPE_DEFAULT, PNG_FILTER_TYPE_DEFAULT);
    if (image.orientation)
        png_set_eXIf_1(png, info, sizeof EXIF_LITTLE - 1, exif_of(s, LITERAL(EXIF_LITTLE), image.orientation));
    png_write_info(png, info);
    for (int passes = png_set_interlace_handling(png); passes > 0; passes--)
        for (size_t y = 0; y < (size_t)image.height; y++)
            png_write_row(png, image.pixels + y * png_get_rowbytes(png, info));
    png_write_end(png, NULL);
    png_destroy_write_struct(&png, &info);
    assert_true(file && fclose(file) == 0);
    return path;
}

const char *write_jpeg(scratch *s, const char *name, test_image image) {
    const char *path = scratch_write_text(s, name, "");
    FILE *file = fopen(path, "wb");
    struct jpeg_error_mgr errors;
    struct jpeg_compress_struct jpeg = {.err = jpeg_std_error(&errors)};
    jpeg_create_compress(&jpeg);
    jpeg_stdio_dest(&jpeg, file);
    jpeg.image_height = (JDIMENSION)image.height;
    jpeg.image_width = (JDIMENSION)image.width;
    jpeg.input_components = image.channels;
    jpeg.in_color_space = image.channels == 1 ? JCS_GRAYSCALE : image.channels == 3 ? JCS_RGB : JCS_CMYK;
    jpeg_set_defaults(&jpeg);
    jpeg_set_quality(&jpeg, 100, TRUE);
    if (image.is_spread)
        jpeg_simple_progression(&jpeg);
    jpeg_start_compress(&jpeg, TRUE);
    if (image.orientation)
        jpeg_write_marker(&jpeg, JPEG_APP0 + 1, exif_of(s, LITERAL(EXIF_BIG), image.orientation), sizeof EXIF_BIG - 1);
    for (int64_t y = 0; y < image.height; y++)
        jpeg_write_scanlines(&jpeg, &(JSAMPROW){(JSAMPROW)image.pixels + y * image.width * image.channels}, 1);
    jpeg_finish_compress(&jpeg);
    jpeg_destroy_compress(&jpeg);
    assert_true(file && fclose(file) == 0);
    return path;
}

/* Arrays and archives. */

lehr_span npy_bytes(scratch *s, const char *header, const void *elements, size_t size) {
    const char *dict = lehr_format(&s->arena, "{%s, }  \n", header);
    const char start[] = {'\x93', 'N', 'U', 'M', 'P', 'Y', 1, 0, (char)strlen(dict), 0};
    return joined_spans(s, joined_spans(s, (lehr_span){start, sizeof start}, (lehr_span){dict, strlen(dict)}),
                        (lehr_span){elements, size});
}

const char *write_archive(scratch *s, const char *name, const char *const *members) {
    struct archive *archive = archive_write_new();
    assert_int_equal((strstr(name, ".tar") ? archive_write_set_format_ustar : archive_write_set_format_zip)(archive),
                     0);
    if (strstr(name, ".gz"))
        assert_int_equal(archive_write_add_filter_gzip(archive), 0);
    if (strstr(name, ".npz"))
        assert_int_equal(archive_write_set_options(archive, "zip:compression=store,zip:zip64"), 0);
    const char *path = scratch_write_text(s, name, "");
    assert_int_equal(archive_write_open_filename(archive, path), 0);
    for (; *members; members++) {
        const lehr_span bytes = read_span(s, *members);
        struct archive_entry *entry = archive_entry_new();
        archive_entry_set_pathname(entry, *members);
        archive_entry_set_filetype(entry, AE_IFREG);
        archive_entry_set_size(entry, (la_int64_t)bytes.size);
        assert_int_equal(archive_write_header(archive, entry), 0);
        assert_int_equal(archive_write_data(archive, bytes.bytes, bytes.size), bytes.size);
        archive_entry_free(entry);
    }
    assert_int_equal(archive_write_free(archive), 0);
    return path;
}

uint8_t cifar_pixel(int image, int place) { return (uint8_t)(image * 19 + place * 7 + place / 256); }

/* As Python 2 wrote it. */
static lehr_span pickled_batch(scratch *s, const char *pixels, int first) {
    const lehr_span head =
        LITERAL("\x80\x02}q\x01(U\x04"
                "dataq\x02"
                "cnumpy.core.multiarray\n_reconstruct\nq\x03"
                "cnumpy\nndarray\nq\x04K\x00\x85U\x01"
                "b\x87Rq\x05(K\x01K\x02M\x00\x0c\x86"
                "cnumpy\ndtype\nq\x06U\x02u1K\x00K\x01\x87Rq\x07(K\x03U\x01|NNNJ\xff\xff\xff\xffJ\xff"
                "\xff\xff\xffK\x00tb\x89T\x00\x18\x00\x00");
    const char labels[] = {'K', (char)(first % 10), 'K', (char)((first + 1) % 10), 'e', 'u', '.'};
    const lehr_span data = joined_spans(s, head, (lehr_span){pixels, (size_t)2 * CIFAR_PIXELS});
    return joined_spans(s, joined_spans(s, data, LITERAL("tbU\x06labelsq\x08]q\t(")),
                        (lehr_span){labels, sizeof labels});
}

void write_cifar10(scratch *s, const char *folder, bool as_pickles) {
    for (int batch = 0; batch < 6; batch++) {
        char pixels[2][CIFAR_PIXELS], records[2][1 + CIFAR_PIXELS];
        for (int i = 0; i < 2; i++) {
            records[i][0] = (char)((2 * batch + i) % 10);
            for (int place = 0; place < CIFAR_PIXELS; place++)
                records[i][1 + place] = pixels[i][place] = (char)cifar_pixel(2 * batch + i, place);
        }
        const lehr_span bytes =
            as_pickles ? pickled_batch(s, (char *)pixels, 2 * batch) : (lehr_span){(char *)records, sizeof records};
        const char *name = batch < 5 ? lehr_format(&s->arena, "data_batch_%d", batch + 1) : "test_batch";
        scratch_write(s, lehr_format(&s->arena, "%s/%s%s", folder, name, as_pickles ? "" : ".bin"), bytes.bytes,
                      bytes.size);
    }
    const lehr_span names = as_pickles
                                ? LITERAL("\x80\x02}U\x0blabel_names](U\001aU\001bU\001cU\001dU\001eU\001fU\001gU"
                                          "\001hU\001iU\001jes.")
                                : LITERAL("a\nb\nc\nd\ne\nf\ng\nh\ni\nj\n\n");
    scratch_write(s, lehr_format(&s->arena, "%s/batches.meta%s", folder, as_pickles ? "" : ".txt"), names.bytes,
                  names.size);
}

/* Tokenizers. */

const char *write_tokenizer(scratch *s, const char *name, const char *changes) {
    json_t *root =
        json_loads("{\"added_tokens\": [{\"id\": 262, \"content\": \"<|endoftext|>\"}], \"normalizer\": null,"
                   " \"pre_tokenizer\": {\"type\": \"ByteLevel\", \"add_prefix_space\": false},"
                   " \"decoder\": {\"type\": \"ByteLevel\"}, \"model\": {\"type\": \"BPE\","
                   " \"vocab\": {\"Ġt\": 256, \"he\": 257, \"Ġthe\": 258, \"aa\": 259, \"12\": 260, \"ĊĊ\": 261},"
                   " \"merges\": [\"Ġ t\", \"h e\", \"Ġt he\", \"a a\", \"1 2\", \"Ċ Ċ\"]}}",
                   0, NULL);
    json_t *vocab = json_object_get(json_object_get(root, "model"), "vocab");
    for (int byte = 0, next = 0x100; byte < 0x100; byte++) {
        const int letter = (byte >= '!' && byte <= '~') || (byte >= 0xA1 && byte != 0xAD) ? byte : next++;
        const char one[] = {(char)letter, 0}, two[] = {(char)(0xC0 | letter >> 6), (char)(0x80 | (letter & 0x3F)), 0};
        assert_int_equal(json_object_set_new(vocab, letter < 0x80 ? one : two, json_integer(byte)), 0);
    }
    json_t *changed = json_loads(changes, 0, NULL);
    assert_int_equal(json_object_update_recursive(root, changed), 0);
    const char *path = scratch_write_text(s, name, "");
    assert_int_equal(json_dump_file(root, path, JSON_COMPACT), 0);
    json_decref(changed);
    json_decref(root);
    return path;
}
