/* Suggestions for mistyped names. */
#ifndef LEHR_RECIPE_SPELLING_H
#define LEHR_RECIPE_SPELLING_H

/* The name that `word` most likely was meant to be, or NULL if none is near. */
const char *lehr_nearest_name(const char *word, const char *const *names, int count);
/* Returns `remedy`, or other advice if the text has characters that pasting from a web page or a word processor
 * leaves. */
const char *lehr_likely_remedy(const char *text, const char *remedy);

#endif
