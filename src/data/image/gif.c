/* The first frame of a GIF. */
#include <string.h>

#include <gif_lib.h>

#include "base/integers.h"
#include "data/image/decoder.h"

static int read_bytes(GifFileType *gif, GifByteType *bytes, int wanted) {
    lehr_span *unread = gif->UserData;
    const size_t size = (size_t)lehr_min(wanted, (int64_t)unread->size);
    memcpy(bytes, unread->bytes, size);
    *unread = (lehr_span){unread->bytes + size, unread->size - size};
    return (int)size;
}

static bool refuse(const lehr_decoder *d, int code) {
    if (code == D_GIF_ERR_NOT_ENOUGH_MEM)
        return lehr_error_no_memory(d->error, 1);
    return lehr_refuse_image(d, code == D_GIF_ERR_READ_FAILED ? "it is cut off" : "its GIF data is damaged");
}

static bool read_extension(GifFileType *gif, GraphicsControlBlock *control) {
    int code;
    GifByteType *block; /* its size, and then its bytes */
    if (DGifGetExtension(gif, &code, &block) != GIF_OK)
        return false;
    if (code == GRAPHICS_EXT_FUNC_CODE && block)
        (void)DGifExtensionToGCB(block[0], block + 1, control);
    while (block)
        if (DGifGetExtensionNext(gif, &block) != GIF_OK)
            return false;
    return true;
}

static bool find_frame(GifFileType *gif, GraphicsControlBlock *control) {
    GifRecordType type = UNDEFINED_RECORD_TYPE;
    while (DGifGetRecordType(gif, &type) == GIF_OK && type == EXTENSION_RECORD_TYPE)
        if (!read_extension(gif, control))
            return false;
    return type == IMAGE_DESC_RECORD_TYPE && DGifGetImageDesc(gif) == GIF_OK;
}

/* The indices go to the start of the row, and become colours from its end on. */
static bool read_row(GifFileType *gif, int transparent, uint8_t *row) {
    const ColorMapObject *palette = gif->Image.ColorMap ? gif->Image.ColorMap : gif->SColorMap;
    if (!palette || DGifGetLine(gif, row, gif->Image.Width) != GIF_OK)
        return false;
    for (int64_t x = gif->Image.Width - 1; x >= 0; x--) {
        const int index = row[x];
        const GifColorType colour = index == transparent          ? (GifColorType){UINT8_MAX, UINT8_MAX, UINT8_MAX}
                                    : index < palette->ColorCount ? palette->Colors[index]
                                                                  : (GifColorType){0};
        memcpy(row + x * LEHR_DECODED_BYTES, (uint8_t[]){colour.Red, colour.Green, colour.Blue, UINT8_MAX},
               LEHR_DECODED_BYTES);
    }
    return true;
}

static bool read_frame(lehr_decoder *d, GifFileType *gif) {
    /* One pass over all rows, and the four of an interlaced image. */
    static const struct { int first, step; } passes[] = {{0, 1}, {0, 8}, {4, 8}, {2, 4}, {1, 2}};
    GraphicsControlBlock control = {.TransparentColor = NO_TRANSPARENT_COLOR};
    if (!find_frame(gif, &control) || gif->Image.Width < 1 || gif->Image.Height < 1)
        return refuse(d, gif->Error);
    const GifImageDesc frame = gif->Image;
    const int64_t height = lehr_max(gif->SHeight, frame.Top + frame.Height);
    const int64_t width = lehr_max(gif->SWidth, frame.Left + frame.Width);
    if (!lehr_check_pixels(d, height, width) || !lehr_allocate_pixels(d, height, width))
        return false;
    memset(d->pixels, UINT8_MAX, (size_t)(height * width * LEHR_DECODED_BYTES));
    for (int pass = frame.Interlace; pass < (frame.Interlace ? LEHR_LENGTH(passes) : 1); pass++)
        for (int y = passes[pass].first; y < frame.Height; y += passes[pass].step)
            if (!read_row(gif, control.TransparentColor, lehr_pixel_at(d, frame.Top + y, frame.Left)))
                return refuse(d, gif->Error);
    return true;
}

bool lehr_decode_gif(lehr_decoder *d) {
    lehr_span unread = d->file;
    int code = 0;
    GifFileType *gif = DGifOpen(&unread, read_bytes, &code);
    if (!gif)
        return refuse(d, code);
    const bool ok = read_frame(d, gif);
    (void)DGifCloseFile(gif, &code);
    return ok;
}
