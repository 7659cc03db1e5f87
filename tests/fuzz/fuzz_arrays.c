/* Binary data: .npy, archives, IDX, pickles, CIFAR and images. */
#include <string.h>

#include <zlib.h>

#include "fuzz/harness.h"
#include "support/image_files.h"

#define NPY(s, descr, order, shape, elements)                                                                          \
    npy_bytes(s, "'descr': '" descr "', 'fortran_order': " order ", 'shape': " shape, elements, sizeof(elements) - 1)

/* .npy and .npz. */

enum { TOKEN_INPUTS = 1, REAL_TARGETS = 2, AS_TARGETS = 4 };

static void read_arrays(fuzz_input in, const char *path, const char *targets) {
    const lehr_array_options options = {"x", targets, in.options & TOKEN_INPUTS, in.options & REAL_TARGETS};
    load_some(in, lehr_array_dataset(in.context, path, &options));
}

static void read_npy(fuzz_input in) {
    put_file(in, "x.npy", in.file);
    read_arrays(in, path_of(in, "."), in.options & AS_TARGETS ? "x" : "y");
}

static void seed_npy(scratch *s) {
    const lehr_span labels = NPY(s, "|u1", "False", "(2,)", "\1\0");
    scratch_write(s, "y.npy", labels.bytes, labels.size);
    add_seed(0, NPY(s, "|u1", "False", "(2, 2, 1, 3)", "twelve bytes"));
    add_seed(0, NPY(s, ">f2", "True", "(2L, 2L)", "\x3c\0\0\1\x7c\0\xc0\0"));
    add_seed(TOKEN_INPUTS | AS_TARGETS, NPY(s, "<i2", "True", "(1, 2, 1)", "\7\0\x9c\xff"));
    add_seed(REAL_TARGETS | AS_TARGETS, NPY(s, "<f8", "False", "(1,)", "\0\0\0\0\0\0\xf0\x3f"));
}

/* The checksums guard only the members' bytes, which read_npy gets directly. */
static void read_npz(fuzz_input in) { read_arrays(in, put_file(in, "a.npz", in.file), "y"); }

static void seed_npz(scratch *s) {
    scratch_write(s, "x.npy", read_span(s, "y.npy").bytes, read_span(s, "y.npy").size);
    add_seed(0, read_span(s, write_archive(s, "seed.npz", NAMES("y.npy", "x.npy", "y.npy"))));
    add_seed(0, read_span(s, write_archive(s, "seed.zip", NAMES("x.npy", "y.npy"))));
}

/* IDX. */

static void read_idx(fuzz_input in) {
    const char *path = put_file(in, "a.idx", in.file);
    const bool is_labels = in.options & AS_TARGETS;
    load_some(in, lehr_idx_dataset(in.context, is_labels ? path_of(in, "images.idx") : path,
                                   is_labels ? path : path_of(in, "labels.idx")));
}

static void seed_idx(scratch *s) {
    const lehr_span images = LITERAL("\0\0\x08\3\0\0\0\2\0\0\0\1\0\0\0\2\1\2\3\4");
    const lehr_span labels = LITERAL("\0\0\x0b\1\0\0\0\2\0\1\0\0");
    scratch_write(s, "images.idx", images.bytes, images.size);
    scratch_write(s, "labels.idx", labels.bytes, labels.size);
    add_seed(0, images);
    add_seed(AS_TARGETS, labels);
    add_seed(AS_TARGETS, LITERAL("\0\0\x0d\1\0\0\0\2\x3f\x80\0\0\0\0\0\0"));
    gzFile packed = gzopen(scratch_path(s, "seed.gz"), "wb0");
    require(gzwrite(packed, images.bytes, (unsigned)images.size) > 0 && gzclose(packed) == Z_OK);
    add_seed(0, read_span(s, "seed.gz"));
}

/* CIFAR. */

enum { PIXELS = 3072 };

#define IMAGE "<image>"

/* A word stands for an image's bytes, so that the changes go to what is around them. */
static lehr_span with_pixels(fuzz_input in) {
    const char *word = memmem(in.file.bytes, in.file.size, IMAGE, strlen(IMAGE));
    if (!word)
        return in.file;
    const size_t before = (size_t)(word - in.file.bytes), after = in.file.size - before - LITERAL(IMAGE).size;
    char *bytes = LEHR_NEW(&in.context->arena, char, before + PIXELS + after);
    memcpy((char *)mempcpy(bytes, in.file.bytes, before) + PIXELS, in.file.bytes + in.file.size - after, after);
    return (lehr_span){bytes, before + PIXELS + after};
}

/* Each in a folder of its own, where a batch lies beside any names. */
static const char *const cifar_files[] = {"0/test_batch", "1/test_batch.bin", "2/batches.meta", "3/batches.meta.txt"};

static void read_cifar(fuzz_input in) {
    const char *name = cifar_files[in.options % LEHR_LENGTH(cifar_files)];
    put_file(in, name, with_pixels(in));
    load_some(in, lehr_cifar_dataset(in.context, path_of(in, (char[]){*name, '\0'}), 10, false));
}

/* NumPy's array in protocols 2 and 5, and labels as a list and as an array in Python 3's protocol 2. */
static void seed_cifar(scratch *s) {
    for (int i = 0; i < LEHR_LENGTH(cifar_files); i++)
        scratch_write(s, i == 0 ? cifar_files[0] : lehr_format(&s->arena, "%d/test_batch.bin", i),
                      (char[1 + PIXELS]){0}, 1 + PIXELS);
    add_seed(0,
             LITERAL("\x80\2}q\1(U\4datacm\n_reconstruct\n)R(K\1K\1M\0\x0c\x86q\2cm\ndtype\nU\2u1\x85R(K\3U\1|Ntb\x89"
                     "T\0\x0c\0\0" IMAGE "tbU\6labels](J\7\0\0\0eu."));
    add_seed(
        0, LITERAL("\x80\5\x95\0\0\0\0\0\0\0\0}\x94(C\4data\x8c\1m\x8c\x0b_frombuffer\x93(\x96\0\x0c\0\0\0\0\0\0" IMAGE
                   "\x98\x8c\1m\x8c\5dtype\x93\x94\x8c\2u1\x85R\x8a\1\1M\0\x0c\x86\x8c\1FtR"
                   "cm\nencode\n\x94X\6\0\0\0labels\x85Rcm\n_reconstruct\n)R(K\1K\1\x85h\1U\2i2\x85R\x88"
                   "j\2\0\0\0X\2\0\0\0\3\0\x85Rtbu."));
    add_seed(1, LITERAL("\x09" IMAGE));
    add_seed(2, LITERAL("\x80\2}U\x0blabel_names](U\1xr\1\0\0\0h\1h\1h\1h\1h\1h\1h\1h\1eU\1yas."));
    add_seed(3, LITERAL("a\nb\nc\nd\ne\nf\ng\nh\ni\r\nj\n\n"));
}

static void read_cifar_archive(fuzz_input in) {
    load_some(in, lehr_cifar_dataset(in.context, put_file(in, "cifar", in.file), 10, false));
}

static void seed_cifar_archives(scratch *s) {
    add_seed(0, read_span(s, write_archive(s, "seed.tar.gz", NAMES(cifar_files[3], cifar_files[0]))));
    add_seed(0, read_span(s, write_archive(s, "seed.zip", NAMES(cifar_files[1], cifar_files[2]))));
}

/* Images. */

enum { GREY = 1, RESIZED = 2, CROPPED = 4, RANDOM_BOX = 8 };

static void mend_png_checksums(uint8_t *bytes, size_t size) {
    enum { SIGNATURE_BYTES = 8, WORD = 4, FRAME_BYTES = 3 * WORD };
    for (size_t at = SIGNATURE_BYTES, length = 0; at + FRAME_BYTES <= size; at += FRAME_BYTES + length) {
        length = (size_t)bytes[at] << 24 | (size_t)bytes[at + 1] << 16 | (size_t)bytes[at + 2] << 8 | bytes[at + 3];
        if (length > size - at - FRAME_BYTES)
            return;
        const uint32_t checksum = __builtin_bswap32((uint32_t)crc32_z(0, bytes + at + WORD, WORD + length));
        memcpy(bytes + at + WORD + WORD + length, &checksum, WORD);
    }
}

static void read_picture(fuzz_input in) {
    uint8_t *bytes = lehr_arena_copy(&in.context->arena, in.file.bytes, in.file.size);
    if (lehr_span_starts_with(in.file, "\x89PNG"))
        mend_png_checksums(bytes, in.file.size);
    put_file(in, "pictures/a/1.png", (lehr_span){(const char *)bytes, in.file.size});
    const lehr_image_options options = {
        .channels = in.options & GREY ? 1 : 3,
        .resize = {in.options & RESIZED ? 2 : 0},
        .crop = {3, in.options & CROPPED ? 1 : 0},
        .min_area = in.options & RANDOM_BOX ? 0.2 : 0,
        .flip = true,
    };
    load_some(in, lehr_image_folder(in.context, path_of(in, "pictures"), NULL, &options));
}

static void seed_pictures(scratch *s) {
    const uint8_t *pixels = LEHR_NEW(&s->arena, uint8_t, 9 * 8 * 4);
    for (int channels = 1; channels <= 4; channels++) {
        const test_image image = {channels + 1, 3, channels, pixels, 2 * channels, channels == 2, channels > 2};
        add_seed(channels % 2 ? RESIZED | RANDOM_BOX : GREY | CROPPED,
                 read_span(s, write_png(s, "pictures/a/1.png", image)));
        const test_image photo = {9, 8, channels, pixels, 2 * channels - 1, .is_spread = channels == 3};
        if (channels != 2)
            add_seed(channels + 1, read_span(s, write_jpeg(s, "seed.jpg", photo)));
    }
    for (unsigned i = 0; image_files[i].kind; i++)
        add_seed(i % RANDOM_BOX, image_files[i].bytes);
}

const fuzz_reader fuzz_readers[] = {{read_npy, seed_npy},
                                    {read_npz, seed_npz},
                                    {read_idx, seed_idx},
                                    {read_cifar, seed_cifar},
                                    {read_cifar_archive, seed_cifar_archives},
                                    {read_picture, seed_pictures},
                                    {0}};
