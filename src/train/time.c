/* Times such as "2ep". */
#include <math.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>

#include <lehr/train.h>

#include "base/arena.h"

static const struct {
    const char *suffix;
    lehr_time_unit unit;
} units[] = {{"", LEHR_EPOCHS}, {"ep", LEHR_EPOCHS}, {"ba", LEHR_BATCHES}};

bool lehr_parse_time(const char *text, lehr_time *time) {
    char *suffix;
    const double amount = strtod(text, &suffix);
    const bool is_decimal = suffix > text && suffix <= text + strspn(text, "0123456789.eE+-");
    if (!is_decimal || !isfinite(amount) || amount < 0 || amount != floor(amount))
        return false;
    suffix += strspn(suffix, " ");
    for (int i = 0; i < LEHR_LENGTH(units); i++) {
        if (strcasecmp(suffix, units[i].suffix) == 0) {
            *time = (lehr_time){amount, units[i].unit};
            return true;
        }
    }
    return false;
}
