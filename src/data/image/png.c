#include <string.h>

#include <png.h>

#include "data/image/decoder.h"

static void on_error(png_structp png, png_const_charp cause) {
    lehr_refuse_image(png_get_error_ptr(png), cause);
    png_longjmp(png, 1);
}

/* They are about chunks that do not hold pixels. */
static void on_warning(png_structp png, png_const_charp warning) { (void)png, (void)warning; }

static void read_bytes(png_structp png, png_bytep bytes, size_t size) {
    lehr_span *unread = png_get_io_ptr(png);
    if (size > unread->size)
        png_error(png, "it is cut off");
    memcpy(bytes, unread->bytes, size);
    *unread = (lehr_span){unread->bytes + size, unread->size - size};
}

/* Texts and profiles are not used, and could unpack to a thousand times the file's size. */
static void skip_all_but_pixels_and_exif(png_structp png) {
    png_set_keep_unknown_chunks(png, PNG_HANDLE_CHUNK_NEVER, NULL, -1);
    png_set_keep_unknown_chunks(png, PNG_HANDLE_CHUNK_AS_DEFAULT, (png_const_bytep) "eXIf", 1);
}

static bool read_pixels(lehr_decoder *d, png_structp png, png_infop info) {
    skip_all_but_pixels_and_exif(png);
    png_set_user_limits(png, PNG_UINT_31_MAX, PNG_UINT_31_MAX); /* lehr's own come with a message that names them */
    png_read_info(png, info);
    const int64_t height = png_get_image_height(png, info), width = png_get_image_width(png, info);
    if (!lehr_check_pixels(d, height, width) || !lehr_allocate_pixels(d, height, width))
        return false;
    png_set_expand(png);
    png_set_scale_16(png);
    png_set_gray_to_rgb(png);
    png_set_add_alpha(png, UINT16_MAX, PNG_FILLER_AFTER);
    const int passes = png_set_interlace_handling(png);
    png_read_update_info(png, info);
    for (int pass = 0; pass < passes; pass++)
        for (int64_t y = 0; y < d->height; y++)
            png_read_row(png, d->pixels + y * d->width * LEHR_DECODED_BYTES, NULL);
    png_read_end(png, info);
    png_bytep exif;
    png_uint_32 exif_bytes;
    if (png_get_eXIf_1(png, info, &exif_bytes, &exif))
        lehr_read_exif(d, exif, exif_bytes);
    lehr_lay_on_white(d);
    return true;
}

static bool read_or_escape(lehr_decoder *d, png_structp png, png_infop info) {
    if (setjmp(png_jmpbuf(png)) != 0)
        return false;
    return read_pixels(d, png, info);
}

bool lehr_decode_png(lehr_decoder *d) {
    lehr_span unread = d->file;
    png_structp png = png_create_read_struct(PNG_LIBPNG_VER_STRING, d, on_error, on_warning);
    png_infop info = png_create_info_struct(png);
    png_set_read_fn(png, &unread, read_bytes);
    const bool ok = info ? read_or_escape(d, png, info) : lehr_error_no_memory(d->error, 1);
    png_destroy_read_struct(&png, &info, NULL);
    return ok;
}
