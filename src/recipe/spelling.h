/* What to tell someone who mistyped something. */
#ifndef LEHR_RECIPE_SPELLING_H
#define LEHR_RECIPE_SPELLING_H

/* The name that `word` most likely was meant to be, or NULL if none is near. */
const char *lehr_nearest_name(const char *word, const char *const *names, int count);
/* `remedy`, unless the text has one of the marks that pasting from a web page or a word processor leaves. */
const char *lehr_likely_remedy(const char *text, const char *remedy);

#endif
