/* Windows bitmaps: indices into a palette, plain or in runs, or colours as fields of bits. Numbers are little-endian,
 * and the bottom row comes first unless the height is negative. */
#include <stdlib.h>
#include <string.h>

#include "base/integers.h"
#include "data/image/decoder.h"

/* Places in the file. The oldest header, OS/2's, has sizes of two bytes and ends after the bits of a pixel. */
enum { DATA_AT = 10, HEADER_AT = 14, WIDTH_AT = 18, COMPRESSION_AT = 30, COLOURS_AT = 46, MASKS_AT = 54 };
enum { OS2_HEADER_BYTES = 12, ALPHA_HEADER_BYTES = 56 };
enum { PLAIN, RUNS_OF_8, RUNS_OF_4, FIELDS, FIELDS_WITH_ALPHA = 6 };
enum { END_OF_ROW, END_OF_IMAGE, SKIP };

typedef struct {
    lehr_decoder *decoder;
    int64_t height, width;
    bool is_top_first;
    uint32_t bits, compression;
    uint32_t masks[LEHR_DECODED_BYTES];
    uint8_t palette[UINT8_MAX + 1][LEHR_DECODED_BYTES];
    size_t data;
} bitmap;

/* 0 beyond the end. */
static uint32_t number_at(lehr_span file, size_t place, int bytes) {
    uint32_t number = 0;
    for (int i = bytes - 1; place + (size_t)bytes <= file.size && i >= 0; i--)
        number = number << 8 | (uint8_t)file.bytes[place + (size_t)i];
    return number;
}

static void read_palette(bitmap *b, lehr_span file, uint32_t header_bytes) {
    const bool is_os2 = header_bytes == OS2_HEADER_BYTES;
    const uint32_t count = is_os2 ? 0 : number_at(file, COLOURS_AT, 4);
    for (size_t i = 0; i < (size_t)1 << b->bits && (count == 0 || i < count); i++)
        for (size_t channel = 0; channel < 3; channel++)
            b->palette[i][2 - channel] =
                (uint8_t)number_at(file, HEADER_AT + header_bytes + i * (is_os2 ? 3 : 4) + channel, 1);
}

static void read_masks(bitmap *b, lehr_span file, uint32_t header_bytes) {
    static const uint32_t of_16[] = {0x7C00, 0x3E0, 0x1F}, of_more[] = {0xFF0000, 0xFF00, 0xFF};
    memcpy(b->masks, b->bits == 16 ? of_16 : of_more, sizeof of_16);
    const bool has_alpha = header_bytes >= ALPHA_HEADER_BYTES || b->compression == FIELDS_WITH_ALPHA;
    for (size_t i = 0; b->compression != PLAIN && i < (has_alpha ? 4U : 3U); i++)
        b->masks[i] = number_at(file, MASKS_AT + 4 * i, 4);
}

static bool is_known_kind(const bitmap *b) {
    if (b->compression == RUNS_OF_8 || b->compression == RUNS_OF_4)
        return b->bits == (b->compression == RUNS_OF_8 ? 8 : 4);
    if (b->compression == FIELDS || b->compression == FIELDS_WITH_ALPHA)
        return b->bits == 16 || b->bits == 24 || b->bits == 32;
    return b->compression == PLAIN && b->bits > 0 && b->bits <= 32 && (8 % b->bits == 0 || b->bits % 8 == 0);
}

static bool read_header(bitmap *b) {
    const lehr_span file = b->decoder->file;
    const uint32_t header_bytes = number_at(file, HEADER_AT, 4);
    const int size_bytes = header_bytes == OS2_HEADER_BYTES ? 2 : 4;
    const int64_t height = (int32_t)number_at(file, WIDTH_AT + (size_t)size_bytes, size_bytes);
    b->width = (int32_t)number_at(file, WIDTH_AT, size_bytes);
    b->height = llabs(height);
    b->is_top_first = height < 0;
    b->bits = number_at(file, WIDTH_AT + 2 * (size_t)size_bytes + 2, 2);
    b->compression = header_bytes == OS2_HEADER_BYTES ? PLAIN : number_at(file, COMPRESSION_AT, 4);
    b->data = number_at(file, DATA_AT, 4);
    if (b->data < HEADER_AT + (size_t)header_bytes || !is_known_kind(b))
        return lehr_refuse_image(b->decoder, "its BMP header is damaged, or of a kind that lehr does not read");
    (b->bits <= 8 ? read_palette : read_masks)(b, file, header_bytes);
    return lehr_check_pixels(b->decoder, b->height, b->width);
}

static uint8_t *pixel_at(const bitmap *b, int64_t row, int64_t x) {
    return lehr_pixel_at(b->decoder, b->is_top_first ? row : b->height - 1 - row, x);
}

/* The `i`th of the indices that are packed into the bytes from `place` on, highest bits first. */
static uint32_t index_at(const bitmap *b, size_t place, int64_t i) {
    const uint32_t byte = number_at(b->decoder->file, place + (size_t)(i * b->bits / 8), 1);
    return byte >> (8 - b->bits - i * b->bits % 8) & ((1U << b->bits) - 1);
}

static void paint(const bitmap *b, int64_t row, int64_t x, uint32_t index) {
    if (x < b->width && row < b->height)
        memcpy(pixel_at(b, row, x), b->palette[index], LEHR_DECODED_BYTES);
}

/* Gives the alpha. */
static uint8_t paint_fields(const bitmap *b, uint8_t *pixel, uint32_t fields) {
    for (int channel = 0; channel < LEHR_DECODED_BYTES; channel++)
        pixel[channel] =
            b->masks[channel] ? (uint8_t)((uint64_t)(fields & b->masks[channel]) * UINT8_MAX / b->masks[channel]) : 0;
    return pixel[3];
}

/* Many writers declare an alpha and leave it at 0, so an image that is all transparent counts as opaque. */
static bool read_rows(const bitmap *b) {
    lehr_decoder *d = b->decoder;
    const size_t stride = (size_t)(b->width * b->bits + 31) / 32 * 4, pixel_bytes = b->bits / 8;
    if (b->data + (size_t)(b->height - 1) * stride + (size_t)(b->width * b->bits + 7) / 8 > d->file.size)
        return lehr_refuse_image(d, "it is cut off");
    if (!lehr_allocate_pixels(d, b->height, b->width))
        return false;
    bool has_alpha = false;
    for (int64_t row = 0; row < b->height; row++) {
        const size_t start = b->data + (size_t)row * stride;
        for (int64_t x = 0; x < b->width; x++) {
            if (b->bits <= 8)
                paint(b, row, x, index_at(b, start, x));
            else
                has_alpha |= paint_fields(b, pixel_at(b, row, x),
                                          number_at(d->file, start + (size_t)x * pixel_bytes, (int)pixel_bytes)) > 0;
        }
    }
    if (has_alpha)
        lehr_lay_on_white(d);
    return true;
}

/* A few bytes can describe a huge image, so what is painted is doubled, and not painted pixel by pixel. */
static void paint_background(const bitmap *b) {
    uint8_t *pixels = lehr_pixel_at(b->decoder, 0, 0);
    const int64_t bytes = b->height * b->width * LEHR_DECODED_BYTES;
    memcpy(pixels, b->palette[0], LEHR_DECODED_BYTES);
    for (int64_t done = LEHR_DECODED_BYTES; done < bytes; done *= 2)
        memcpy(pixels + done, pixels, (size_t)lehr_min(done, bytes - done));
}

/* Pairs of bytes: a count and the indices to repeat, or 0 and then a command or a count of indices that follow. */
static bool read_runs(const bitmap *b) {
    const lehr_span file = b->decoder->file;
    if (!lehr_allocate_pixels(b->decoder, b->height, b->width))
        return false;
    paint_background(b);
    int64_t row = 0, x = 0;
    for (size_t at = b->data; row < b->height && !(row == b->height - 1 && x >= b->width); at += 2) {
        const uint32_t count = number_at(file, at, 1), code = number_at(file, at + 1, 1);
        const size_t following = count > 0 || code < SKIP ? 0 : code == SKIP ? 2 : (code * b->bits + 15) / 16 * 2;
        if (at + 2 + following > file.size)
            return lehr_refuse_image(b->decoder, "it is cut off");
        if (count == 0 && code == END_OF_IMAGE)
            break;
        for (uint32_t i = 0; i < count; i++)
            paint(b, row, x++, index_at(b, at + 1, i % (8 / b->bits)));
        for (uint32_t i = 0; count == 0 && code > SKIP && i < code; i++)
            paint(b, row, x++, index_at(b, at + 2, i));
        if (count == 0 && code <= SKIP) {
            x = code == SKIP ? x + number_at(file, at + 2, 1) : 0;
            row += code == SKIP ? number_at(file, at + 3, 1) : 1;
        }
        at += following;
    }
    return true;
}

bool lehr_decode_bmp(lehr_decoder *d) {
    bitmap b = {.decoder = d};
    return read_header(&b) && (b.compression == RUNS_OF_8 || b.compression == RUNS_OF_4 ? read_runs : read_rows)(&b);
}
