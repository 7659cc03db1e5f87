/* Scaling a picture, one row of the result at a time: first down the columns, and then along that row. */
#include <math.h>
#include <string.h>

#include "base/integers.h"
#include "data/image/picture.h"

/* The pixels that make one of the result, along one axis. */
typedef struct {
    int64_t first, count;
    float *weights;
} taps;

/* The window's positions that lie on the picture. */
typedef struct {
    int64_t begin, end;
} range;

static range covered(int64_t offset, int64_t out, int64_t scaled) {
    const int64_t begin = lehr_bound(-offset, 0, out);
    return (range){begin, lehr_bound(scaled - offset, begin, out)};
}

static double triangle(double x) { return fmax(1 - fabs(x), 0); }

/* Keys' cubic, with a = -1/2. */
static double cubic(double x) {
    x = fabs(x);
    return x < 1 ? (1.5 * x - 2.5) * x * x + 1 : x < 2 ? ((-0.5 * x + 2.5) * x - 4) * x + 2 : 0;
}

static double sinc(double x) { return x == 0 ? 1 : sin(M_PI * x) / (M_PI * x); }
static double lanczos(double x) { return fabs(x) < 3 ? sinc(x) * sinc(x / 3) : 0; }

typedef struct {
    double (*weight)(double x);
    double support;
} filter;

static const filter filters[] = {
    [LEHR_BILINEAR] = {triangle, 1}, [LEHR_BICUBIC] = {cubic, 2}, [LEHR_LANCZOS] = {lanczos, 3}};

static bool make_taps(lehr_arena *arena, const filter *f, taps *t, int64_t position, int64_t source, int64_t scaled) {
    const double scale = (double)source / (double)scaled, stretch = fmax(scale, 1), radius = f->support * stretch;
    const double centre = ((double)position + 0.5) * scale;
    t->first = lehr_max((int64_t)(centre - radius + 0.5), 0);
    t->count = lehr_min((int64_t)(centre + radius + 0.5), source) - t->first;
    t->weights = LEHR_NEW(arena, float, t->count);
    const double start = (double)t->first + 0.5 - centre;
    double total = 0;
    for (int64_t k = 0; k < t->count; k++)
        total += f->weight((start + (double)k) / stretch);
    for (int64_t k = 0; t->weights && k < t->count; k++)
        t->weights[k] = (float)(f->weight((start + (double)k) / stretch) / total);
    return t->weights != NULL;
}

/* Along an axis that keeps its size every filter copies, so the narrowest one serves. */
static const taps *taps_along(lehr_arena *arena, lehr_interpolation interpolation, range r, int64_t offset,
                              int64_t source, int64_t scaled) {
    const filter *f = &filters[source == scaled ? LEHR_BILINEAR : interpolation];
    taps *all = LEHR_NEW(arena, taps, r.end);
    for (int64_t i = r.begin; all && i < r.end; i++)
        if (!make_taps(arena, f, &all[i], offset + i, source, scaled))
            return NULL;
    return all;
}

static void sum_rows(const lehr_picture *p, const char *plane, const taps *down, range needed, float *restrict sums) {
    const int64_t step = p->column_bytes;
    memset(sums + needed.begin, 0, (size_t)(needed.end - needed.begin) * sizeof *sums);
    for (int64_t k = 0; k < down->count; k++) {
        const char *row = plane + (down->first + k) * p->row_bytes;
        const float weight = down->weights[k];
        if (p->dtype == LEHR_U8)
            for (int64_t x = needed.begin; x < needed.end; x++)
                sums[x] += weight * (float)(uint8_t)row[x * step];
        else
            for (int64_t x = needed.begin; x < needed.end; x++)
                sums[x] += weight * *(const float *)(row + x * step);
    }
}

static void sum_columns(lehr_dtype dtype, const float *sums, const taps *across, range columns, void *row) {
    for (int64_t x = columns.begin; x < columns.end; x++) {
        float total = 0;
        for (int64_t k = 0; k < across[x].count; k++)
            total += across[x].weights[k] * sums[across[x].first + k];
        if (dtype == LEHR_U8)
            ((uint8_t *)row)[x] = (uint8_t)lehr_bound((int64_t)(total + 0.5F), 0, UINT8_MAX);
        else
            ((float *)row)[x] = total;
    }
}

static char *row_of(const lehr_picture *p, const lehr_window *w, void *out, int64_t channel, int64_t y) {
    return (char *)out + (size_t)((channel * w->out.height + y) * w->out.width) * lehr_dtype_bytes(p->dtype);
}

static bool scale(const lehr_picture *p, const lehr_window *w, range rows, range columns, void *out,
                  lehr_error *error) {
    lehr_arena arena = {.error = error};
    const taps *down = taps_along(&arena, w->interpolation, rows, w->top, p->height, w->scaled.height);
    const taps *across = taps_along(&arena, w->interpolation, columns, w->left, p->width, w->scaled.width);
    float *sums = LEHR_NEW(&arena, float, p->width);
    const bool ok = down && across && sums;
    for (int64_t y = rows.begin; ok && y < rows.end; y++) {
        const taps *last = &across[columns.end - 1];
        const range needed = {across[columns.begin].first, last->first + last->count};
        for (int64_t channel = 0; channel < p->channels; channel++) {
            sum_rows(p, p->origin + channel * p->channel_bytes, &down[y], needed, sums);
            sum_columns(p->dtype, sums, across, columns, row_of(p, w, out, channel, y));
        }
    }
    lehr_arena_release(&arena);
    return ok;
}

static void copy_row(const char *from, int64_t step, lehr_dtype dtype, int64_t count, char *restrict to) {
    if (step == (int64_t)lehr_dtype_bytes(dtype))
        memcpy(to, from, (size_t)(count * step));
    else if (dtype == LEHR_U8)
        for (int64_t x = 0; x < count; x++)
            to[x] = from[x * step];
    else
        for (int64_t x = 0; x < count; x++)
            ((float *)to)[x] = *(const float *)(from + x * step);
}

static void copy(const lehr_picture *p, const lehr_window *w, range rows, range columns, void *out) {
    const char *corner = p->origin + (w->left + columns.begin) * p->column_bytes;
    const size_t indent = (size_t)columns.begin * lehr_dtype_bytes(p->dtype);
    for (int64_t channel = 0; channel < p->channels; channel++)
        for (int64_t y = rows.begin; y < rows.end; y++)
            copy_row(corner + channel * p->channel_bytes + (w->top + y) * p->row_bytes, p->column_bytes, p->dtype,
                     columns.end - columns.begin, row_of(p, w, out, channel, y) + indent);
}

/* A filter with negative weights overshoots at an edge. Pillow scales the rows first and clips them to bytes, so the
 * result is its own only in that order. */
static bool scale_in_two_passes(const lehr_picture *p, const lehr_window *w, void *out, lehr_error *error) {
    const int64_t bytes = (int64_t)lehr_dtype_bytes(p->dtype), width = w->out.width;
    const lehr_window across = {{p->height, w->scaled.width}, 0, w->left, {p->height, width}, w->interpolation};
    const lehr_window down = {{w->scaled.height, width}, w->top, 0, w->out, w->interpolation};
    lehr_arena arena = {.error = error};
    char *pixels = LEHR_NEW(&arena, char, p->channels * p->height * width * bytes);
    const lehr_picture between = {pixels,        p->dtype, p->channels, p->height, width, p->height * width * bytes,
                                  width * bytes, bytes};
    const bool ok = pixels && lehr_resample(p, &across, pixels, error) && lehr_resample(&between, &down, out, error);
    lehr_arena_release(&arena);
    return ok;
}

bool lehr_resample(const lehr_picture *p, const lehr_window *w, void *out, lehr_error *error) {
    const range rows = covered(w->top, w->out.height, w->scaled.height);
    const range columns = covered(w->left, w->out.width, w->scaled.width);
    memset(out, 0, (size_t)(p->channels * w->out.height * w->out.width) * lehr_dtype_bytes(p->dtype));
    if (rows.begin == rows.end || columns.begin == columns.end)
        return true;
    if (w->interpolation != LEHR_BILINEAR && w->scaled.height != p->height && w->scaled.width != p->width)
        return scale_in_two_passes(p, w, out, error);
    if (w->scaled.height != p->height || w->scaled.width != p->width)
        return scale(p, w, rows, columns, out, error);
    copy(p, w, rows, columns, out);
    return true;
}
