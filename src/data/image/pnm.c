/* Netpbm's PGM and PPM: a mark, the width, the height and the largest value as text, and then the values. Those are
 * text too after P2 and P3, and big-endian after P5 and P6. */
#include <ctype.h>

#include "data/image/decoder.h"

enum { MARK_BYTES = 2, MAX_NUMBER = 1 << 30 };

typedef struct {
    const uint8_t *at, *end;
} reader;

/* -1 if there is none. */
static int64_t take_decimal(reader *r) {
    for (bool is_comment = false; r->at < r->end && (is_comment || *r->at == '#' || isspace(*r->at)); r->at++)
        is_comment = (is_comment || *r->at == '#') && *r->at != '\n' && *r->at != '\r';
    const uint8_t *first = r->at;
    int64_t number = 0;
    while (r->at < r->end && isdigit(*r->at) && number < MAX_NUMBER)
        number = 10 * number + (*r->at++ - '0');
    return r->at > first && number < MAX_NUMBER ? number : -1;
}

static int64_t take_binary(reader *r, int bytes) {
    r->at += bytes;
    return bytes == 2 ? r->at[-2] << 8 | r->at[-1] : r->at[-1];
}

bool lehr_decode_pnm(lehr_decoder *d) {
    const char kind = d->file.bytes[1];
    reader r = {(const uint8_t *)d->file.bytes + MARK_BYTES, (const uint8_t *)d->file.bytes + d->file.size};
    const int64_t width = take_decimal(&r), height = take_decimal(&r), largest = take_decimal(&r);
    if (width < 0 || height < 0 || largest < 1 || largest > UINT16_MAX || r.at == r.end)
        return lehr_refuse_image(d, "its Netpbm header is cut off or damaged");
    r.at++;
    const bool is_text = kind == '2' || kind == '3';
    const int channels = kind == '3' || kind == '6' ? 3 : 1, bytes = largest > UINT8_MAX && !is_text ? 2 : 1;
    if (!lehr_check_pixels(d, height, width))
        return false;
    if (height * width * channels * bytes > r.end - r.at)
        return lehr_refuse_image(d, "it is cut off");
    if (!lehr_allocate_pixels(d, height, width))
        return false;
    for (uint8_t *pixel = d->pixels; pixel < lehr_pixel_at(d, height, 0); pixel += LEHR_DECODED_BYTES) {
        for (int channel = 0; channel < channels; channel++) {
            const int64_t value = is_text ? take_decimal(&r) : take_binary(&r, bytes);
            if (value < 0 || value > largest)
                return lehr_refuse_image(d, "its Netpbm data is cut off or damaged");
            pixel[channel] = (uint8_t)((value * UINT8_MAX + largest / 2) / largest);
        }
        if (channels == 1)
            pixel[1] = pixel[2] = pixel[0];
    }
    return true;
}
