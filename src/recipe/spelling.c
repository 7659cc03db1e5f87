#include "recipe/spelling.h"

#include <ctype.h>
#include <stdbool.h>
#include <string.h>

#include "base/integers.h"

enum { MAX_LENGTH = 63 };

static bool same(char a, char b) { return tolower((unsigned char)a) == tolower((unsigned char)b); }

/* The edit distance, with transpositions, ignoring case. */
static int64_t distance(const char *a, int m, const char *b, int n) {
    int64_t cost[MAX_LENGTH + 1][MAX_LENGTH + 1];
    for (int i = 0; i <= m; i++) {
        for (int j = 0; j <= n; j++) {
            if (i == 0 || j == 0) {
                cost[i][j] = i + j;
                continue;
            }
            const int64_t changed = cost[i - 1][j - 1] + !same(a[i - 1], b[j - 1]);
            cost[i][j] = lehr_min(changed, 1 + lehr_min(cost[i - 1][j], cost[i][j - 1]));
            if (i > 1 && j > 1 && same(a[i - 1], b[j - 2]) && same(a[i - 2], b[j - 1]))
                cost[i][j] = lehr_min(cost[i][j], cost[i - 2][j - 2] + 1);
        }
    }
    return cost[m][n];
}

/* A name is near if at most a third of its letters differ, or if one name contains the other, like "output" and
 * "out". */
const char *lehr_nearest_name(const char *word, const char *const *names, int count) {
    const int m = (int)strnlen(word, MAX_LENGTH);
    const char *nearest = NULL;
    int64_t least = INT64_MAX;
    for (int i = 0; i < count; i++) {
        const int n = (int)strnlen(names[i], MAX_LENGTH);
        const int64_t slips = distance(word, m, names[i], n);
        const bool nested = lehr_min(m, n) >= 3 && (strcasestr(word, names[i]) || strcasestr(names[i], word));
        if (slips < least && (nested || slips <= lehr_max(1, lehr_max(m, n) / 3))) {
            nearest = names[i];
            least = slips;
        }
    }
    return nearest;
}

const char *lehr_likely_remedy(const char *text, const char *remedy) {
    static const char unseen[] = "it holds a no-break space or an invisible character, so type it anew";
    static const char curly[] = "it has curly quotes, so use straight ones";
    static const struct {
        const char *mark, *remedy;
    } pasted[] = {
        {"\u00a0", unseen}, {"\u200b", unseen}, {"\u202f", unseen}, {"\u3000", unseen},
        {"\ufeff", unseen}, {"\u201c", curly},  {"\u2018", curly},  {"```", "it is a Markdown fence, so remove it"},
    };
    for (size_t i = 0; i < sizeof pasted / sizeof *pasted; i++)
        if (strstr(text, pasted[i].mark))
            return pasted[i].remedy;
    return remedy;
}
