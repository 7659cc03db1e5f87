#include <stdio.h>
#include <string.h>

#include <jpeglib.h>
/* It needs jpeglib.h before it. */
#include <jerror.h>

#include "data/image/decoder.h"

/* Each scan is a pass over the whole image, and real files have a dozen. */
enum { MAX_SCANS = 500, EXIF_MARKER = JPEG_APP0 + 1, LENGTH_BYTES = 2 };

typedef struct {
    struct jpeg_decompress_struct jpeg;
    struct jpeg_error_mgr errors;
    struct jpeg_progress_mgr progress;
    lehr_decoder *decoder;
    jmp_buf escape;
} reader;

_Noreturn static void leave(j_common_ptr jpeg, const char *cause) {
    reader *r = jpeg->client_data;
    lehr_refuse_image(r->decoder, cause);
    longjmp(r->escape, 1);
}

static void on_error(j_common_ptr jpeg) {
    char cause[JMSG_LENGTH_MAX];
    jpeg->err->format_message(jpeg, cause);
    leave(jpeg, cause);
}

/* Where pixels are missing, libjpeg would only warn, and make them grey. */
static void on_message(j_common_ptr jpeg, int level) {
    const int code = jpeg->err->msg_code;
    if (level < 0 && (code == JWRN_JPEG_EOF || code == JWRN_HIT_MARKER || code == JWRN_HUFF_BAD_CODE))
        on_error(jpeg);
}

static void on_progress(j_common_ptr jpeg) {
    if (((j_decompress_ptr)jpeg)->input_scan_number > MAX_SCANS)
        leave(jpeg, "it has more than 500 progressive scans");
}

/* The whole file is at hand. To have libjpeg save the markers would take time as the square of their number. */
static boolean read_exif_marker(j_decompress_ptr jpeg) {
    static const char head[] = "Exif\0";
    const size_t start = LENGTH_BYTES + sizeof head, left = jpeg->src->bytes_in_buffer;
    const uint8_t *marker = jpeg->src->next_input_byte;
    const size_t size = left < LENGTH_BYTES ? SIZE_MAX : (size_t)marker[0] << 8 | marker[1];
    if (size > left)
        leave((j_common_ptr)jpeg, "it is cut off");
    if (size > start && memcmp(marker + LENGTH_BYTES, head, sizeof head) == 0)
        lehr_read_exif(((reader *)jpeg->client_data)->decoder, marker + start, size - start);
    jpeg->src->skip_input_data(jpeg, (long)size);
    return TRUE;
}

/* Adobe's programs, and nearly all others after them, store each ink inverted. */
static void inks_to_light(uint8_t *pixel, int64_t count, bool inverted) {
    const int inverter = inverted ? 0 : UINT8_MAX;
    for (int64_t i = 0; i < count; i++, pixel += LEHR_DECODED_BYTES)
        for (int channel = 0; channel < 3; channel++)
            pixel[channel] = lehr_blend(pixel[channel] ^ inverter, pixel[3] ^ inverter);
}

/* Leaving out the fine frequencies makes a camera's photograph several times quicker to read. */
static void choose_scale(struct jpeg_decompress_struct *jpeg, double ample_side) {
    const double shorter = jpeg->image_height < jpeg->image_width ? jpeg->image_height : jpeg->image_width;
    while (jpeg->scale_denom < DCTSIZE && shorter / (2 * jpeg->scale_denom) >= ample_side)
        jpeg->scale_denom *= 2;
    jpeg_calc_output_dimensions(jpeg);
}

static bool read_pixels(reader *r) {
    struct jpeg_decompress_struct *jpeg = &r->jpeg;
    lehr_decoder *d = r->decoder;
    jpeg_create_decompress(jpeg);
    jpeg->progress = &r->progress;
    jpeg_mem_src(jpeg, (const unsigned char *)d->file.bytes, d->file.size);
    jpeg_set_marker_processor(jpeg, EXIF_MARKER, read_exif_marker);
    (void)jpeg_read_header(jpeg, TRUE);
    const bool has_inks = jpeg->out_color_space == JCS_CMYK;
    jpeg->out_color_space = has_inks ? JCS_CMYK : JCS_EXT_RGBX;
    choose_scale(jpeg, d->ample_side);
    if (!lehr_check_pixels(d, jpeg->image_height, jpeg->image_width) ||
        !lehr_allocate_pixels(d, jpeg->output_height, jpeg->output_width))
        return false;
    (void)jpeg_start_decompress(jpeg);
    while (jpeg->output_scanline < jpeg->output_height)
        (void)jpeg_read_scanlines(jpeg, &(JSAMPROW){d->pixels + jpeg->output_scanline * d->width * LEHR_DECODED_BYTES},
                                  1);
    if (has_inks)
        inks_to_light(d->pixels, d->height * d->width, jpeg->saw_Adobe_marker);
    return true;
}

static bool read_or_escape(reader *r) {
    if (setjmp(r->escape) != 0)
        return false;
    return read_pixels(r);
}

bool lehr_decode_jpeg(lehr_decoder *d) {
    reader r = {.progress.progress_monitor = on_progress, .decoder = d};
    r.jpeg.err = jpeg_std_error(&r.errors);
    r.jpeg.client_data = &r;
    r.errors.error_exit = on_error;
    r.errors.emit_message = on_message;
    const bool ok = read_or_escape(&r);
    jpeg_destroy_decompress(&r.jpeg);
    return ok;
}
