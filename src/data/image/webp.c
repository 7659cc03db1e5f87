#include <string.h>

#include <webp/demux.h>

#include "data/image/decoder.h"

/* Some writers keep the head that EXIF data has in a JPEG. */
static void read_orientation(lehr_decoder *d, const WebPDemuxer *chunks) {
    static const char head[] = "Exif\0";
    WebPChunkIterator exif;
    if (WebPDemuxGetChunk(chunks, "EXIF", 1, &exif)) {
        const bool has_head = exif.chunk.size >= sizeof head && memcmp(exif.chunk.bytes, head, sizeof head) == 0;
        const size_t start = has_head ? sizeof head : 0;
        lehr_read_exif(d, exif.chunk.bytes + start, exif.chunk.size - start);
    }
    WebPDemuxReleaseChunkIterator(&exif);
}

/* To libwebp, a still image is an animation of one frame. */
static bool read_first_frame(lehr_decoder *d, WebPAnimDecoder *frames) {
    WebPAnimInfo info;
    uint8_t *rgba;
    int milliseconds;
    if (!frames || !WebPAnimDecoderGetInfo(frames, &info) || !WebPAnimDecoderGetNext(frames, &rgba, &milliseconds))
        return lehr_refuse_image(d, "its WebP data is cut off or damaged");
    if (!lehr_allocate_pixels(d, info.canvas_height, info.canvas_width))
        return false;
    memcpy(d->pixels, rgba, (size_t)(d->height * d->width * LEHR_DECODED_BYTES));
    lehr_lay_on_white(d);
    read_orientation(d, WebPAnimDecoderGetDemuxer(frames));
    return true;
}

bool lehr_decode_webp(lehr_decoder *d) {
    const WebPData file = {(const uint8_t *)d->file.bytes, d->file.size};
    int width, height;
    if (!WebPGetInfo(file.bytes, file.size, &width, &height))
        return lehr_refuse_image(d, "its WebP header is cut off or damaged");
    if (!lehr_check_pixels(d, height, width))
        return false;
    WebPAnimDecoder *frames = WebPAnimDecoderNew(&file, NULL);
    const bool ok = read_first_frame(d, frames);
    WebPAnimDecoderDelete(frames);
    return ok;
}
