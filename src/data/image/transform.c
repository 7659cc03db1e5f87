/* Which part of a picture the model sees, and at what size. */
#include <inttypes.h>
#include <math.h>

#include "base/integers.h"
#include "data/image/picture.h"
#include "data/normalize.h"

enum { BOX_ATTEMPTS = 10 };

#define WIDEST_BOX (4.0 / 3)

static bool is_extent(const int64_t sides[2]) {
    return sides[0] >= 0 && sides[0] <= LEHR_MAX_OUTPUT_SIDE && sides[1] >= 0 &&
           sides[1] <= (sides[0] ? LEHR_MAX_OUTPUT_SIDE : 0);
}

static const char *fault_of(const lehr_image_options *o) {
    if (o->channels != 1 && o->channels != 3)
        return "channels must be 1 or 3";
    if (!is_extent(o->resize) || !is_extent(o->crop) || o->padding < 0 || o->padding > LEHR_MAX_OUTPUT_SIDE)
        return "resize, crop and padding must be from 0 to 16384";
    if (o->interpolation < LEHR_BILINEAR || o->interpolation > LEHR_LANCZOS)
        return "interpolation must be bilinear, bicubic or Lanczos";
    if (!(o->min_area >= 0 && o->min_area <= 1))
        return "min_area must be from 0 to 1";
    if (o->min_area > 0 && o->padding > 0)
        return "min_area and padding are two ways to crop at random; keep one";
    if (o->min_area > 0 && o->crop[0] && !o->resize[0])
        return "with min_area and crop, set resize too, so that evaluation sees the images at a like scale";
    return NULL;
}

bool lehr_complete_image_options(lehr_context *context, const lehr_image_options *given, lehr_image_options *o) {
    *o = given ? *given : (lehr_image_options){0};
    o->channels = o->channels ? o->channels : 3;
    const char *fault = fault_of(o);
    if (fault)
        lehr_fail(context, LEHR_ERROR_ARGUMENT, "the options for images are wrong: %s", fault);
    if (!o->crop[0]) {
        o->crop[0] = o->resize[0];
        o->crop[1] = o->resize[1];
    }
    o->crop[1] = o->crop[1] ? o->crop[1] : o->crop[0];
    return !lehr_failed(context) && lehr_check_normalization(context, o->normalization);
}

lehr_extent lehr_output_extent(const lehr_image_options *o, const lehr_picture *p) {
    return o->crop[0] ? (lehr_extent){o->crop[0], o->crop[1]} : (lehr_extent){p->height, p->width};
}

static lehr_extent resized_extent(const lehr_image_options *o, const lehr_picture *p) {
    if (!o->resize[0])
        return (lehr_extent){p->height, p->width};
    if (o->resize[1])
        return (lehr_extent){o->resize[0], o->resize[1]};
    const int64_t shorter = lehr_min(p->height, p->width);
    return (lehr_extent){o->resize[0] * p->height / shorter, o->resize[0] * p->width / shorter};
}

static int64_t draw_between(lehr_random *random, int64_t a, int64_t b) {
    return lehr_min(a, b) + lehr_random_below(random, lehr_max(a, b) - lehr_min(a, b) + 1);
}

/* `slack` is how much longer the picture is than the crop. torchvision rounds a half to the even pixel. */
static int64_t place_crop(int64_t slack, int64_t padding, bool floors, lehr_random *random) {
    if (random)
        return draw_between(random, -padding, slack + padding);
    return slack / 2 + (!floors && slack > 0 && slack % 4 == 3);
}

static void narrow(lehr_picture *p, int64_t height, int64_t width, lehr_random *random) {
    p->origin += place_crop(p->height - height, 0, false, random) * p->row_bytes;
    p->origin += place_crop(p->width - width, 0, false, random) * p->column_bytes;
    p->height = height;
    p->width = width;
}

/* The box of RandomResizedCrop: its area is uniform, and so is the logarithm of its aspect. */
static void narrow_at_random(lehr_picture *p, double min_area, lehr_random *random) {
    for (int attempt = 0; attempt < BOX_ATTEMPTS; attempt++) {
        const double area = (double)(p->height * p->width) * (min_area + (1 - min_area) * lehr_random_uniform(random));
        const double aspect = pow(WIDEST_BOX, 2 * lehr_random_uniform(random) - 1);
        const int64_t height = llround(sqrt(area / aspect)), width = llround(sqrt(area * aspect));
        if (height > 0 && height <= p->height && width > 0 && width <= p->width) {
            narrow(p, height, width, random);
            return;
        }
    }
    narrow(p, lehr_min(p->height, llround((double)p->width * WIDEST_BOX)),
           lehr_min(p->width, llround((double)p->height * WIDEST_BOX)), NULL);
}

bool lehr_transform_picture(const lehr_image_options *o, lehr_picture p, lehr_random *random, void *out,
                            lehr_error *error) {
    lehr_window window = {
        .scaled = resized_extent(o, &p), .out = lehr_output_extent(o, &p), .interpolation = o->interpolation};
    if (random && o->min_area > 0) {
        narrow_at_random(&p, o->min_area, random);
        window.scaled = window.out;
    } else {
        window.top = place_crop(window.scaled.height - window.out.height, o->padding, o->floors_center, random);
        window.left = place_crop(window.scaled.width - window.out.width, o->padding, o->floors_center, random);
    }
    if (random && o->flip && lehr_random_below(random, 2)) { /* as likely as the mirror image of the crop */
        p.origin += (p.width - 1) * p.column_bytes;
        p.column_bytes = -p.column_bytes;
    }
    return lehr_resample(&p, &window, out, error);
}
