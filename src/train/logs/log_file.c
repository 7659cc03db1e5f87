#include "train/logs/log_file.h"

#include <errno.h>
#include <float.h>
#include <langinfo.h>
#include <math.h>
#include <string.h>
#include <unistd.h>

static bool refuse(const lehr_log_file *file) { return lehr_file_error(file->error, "write", file->path, errno); }

bool lehr_log_file_open(lehr_log_file *file, const char *path, const char *mode, lehr_error *error) {
    *file = (lehr_log_file){path, fopen(path, mode), error};
    return file->stream || refuse(file);
}

bool lehr_log_file_append(lehr_log_file *file, const void *bytes, size_t size) {
    return !file->stream || (fwrite(bytes, 1, size, file->stream) == size && fflush(file->stream) == 0) || refuse(file);
}

bool lehr_log_file_sync(lehr_log_file *file) {
    return !file->stream || fsync(fileno(file->stream)) == 0 || refuse(file);
}

void lehr_log_file_close(lehr_log_file *file) {
    if (file->stream && fclose(file->stream) != 0)
        refuse(file);
    file->stream = NULL;
}

const char *lehr_decimal_text(char text[LEHR_NUMBER_BYTES], double number, int digits) {
    (void)snprintf(text, LEHR_NUMBER_BYTES, "%.*g", digits, isfinite(number) ? number : NAN);
    const char *point = nl_langinfo(RADIXCHAR); /* localeconv is not for threads */
    char *place = strstr(text, point);
    if (place) {
        *place = '.';
        memmove(place + 1, place + strlen(point), strlen(place + strlen(point)) + 1);
    }
    return text;
}

int lehr_digits_for(double number, double scale, int digits) {
    const double magnitude = floor(log10(fabs(number))), finer = scale != 0 ? magnitude - floor(log10(fabs(scale))) : 0;
    return (int)fmax(digits, isfinite(magnitude) ? fmin(fmax(digits + finer, magnitude + 1), DBL_DIG) : 0);
}
